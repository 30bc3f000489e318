"""fallow-bench: that it measures the right things and reports them whole. Never how fast."""

import csv
import io
import json
import os
import shutil
import statistics
import sys
from html.parser import HTMLParser
from itertools import pairwise

import pytest

from benchmark import bench, found, report_of
from needs import need
from slurm import Slurm

pytestmark = pytest.mark.alone


@pytest.fixture(autouse=True)
def two_cores():
    need(len(os.sched_getaffinity(0)) >= 2, "two cores")


def test_latency_reports_each_case_beside_its_baseline(site):
    report = report_of(site, "latency")
    cases = [(r["transport"].split(":")[0], r["worker"], r["bytes"]) for r in report["results"]]
    assert cases == [
        ("shm", "hot", 8),
        ("shm", "warm", 8),
        ("shm", "hot", 64 << 20),
        ("tcp", "hot", 8),
        ("fabric", "hot", 8),
    ]
    for result in report["results"]:
        low, high = result["median_interval_ns"]
        assert 0 < low <= result["median_ns"] <= high and result["baseline_median_ns"] > 0
        assert result["pairs"] >= 5 and len(result["ratio_quartiles"]) == 2
    hot = report["results"][0]
    assert hot["median_ns"] <= hot["p99_ns"]
    assert (hot["p999_ns"] is None) == (hot["samples"] < 5000)
    assert (
        report["client"]["kernel"] == report["nodes"][hot["node"]]["kernel"] == os.uname().release
    )
    assert "libfabric" in report["client"]
    assert "tcp ran within this machine, and crossed no wire" in report["cautions"]
    assert {"load", "busy cpus", "clock"} <= set(report["client"])
    assert {"commit", "flags"} <= set(report["versions"])
    assert hot["client_cpus"] != hot["worker_cpus"]
    assert "RDMA device" in report["skipped"]["verbs"]
    assert "RDMA device" in bench(site, "latency", "--transport", "verbs", status=1).said
    assert b"cache-line ping-pong" in bench(site, "latency", "--transport", "shm").stdout


@pytest.mark.parametrize(
    "transport",
    ["shm", *(pytest.param(name, marks=pytest.mark.long) for name in ("tcp", "fabric"))],
)
def test_every_experiment_gives_its_figures_over_each_transport(site, transport):
    words = [
        "all",
        "--transport",
        transport,
        "--max-size",
        "32K",
        "--fleet",
        "30",
        "--workers",
        "4",
        "--python",
        "false",
    ]
    report = report_of(site, *words)
    no_turn = report["skipped"].pop(f"The turn from hot to warm over {transport}", None)
    assert set(report["skipped"]) == {
        "srun",
        "graphs",
        "instructions",
        "Growth in workers and leases",
    }
    assert {r["transport"].split(":")[0] for r in report["results"]} == {transport, "gRPC over TLS"}
    sizes = [1, 8, 64, 512, 4096, 32768]
    for worker in ("hot", "warm", "cold"):
        for case in ("doing nothing", "every byte touched"):
            assert [r["bytes"] for r in found(report, case=case, worker=worker)] == sizes
    mpi = "MPI over " + ("shared memory" if transport == "shm" else "TCP")
    for peer in (mpi, "gRPC unary over TCP"):
        assert [r["bytes"] for r in found(report, experiment="peers", baseline=peer)] == sizes
    assert "Open MPI" in report["versions"]["mpi"]
    for case in ("read", "write"):
        assert [r["bytes"] for r in found(report, experiment="memory", case=case)] == sizes[1:]
    for case in ("ping-pong", "allreduce"):
        powers = [r["bytes"] for r in found(report, baseline=mpi, case=case)]
        assert powers == [8 << shift for shift in range(13)]
    if transport == "fabric":
        assert found(report, baseline="fi_pingpong")
    names = [r["case"] for r in found(report, experiment="workloads")]
    assert names == ["thumbnail", "compression", "pagerank", "bfs", "black_scholes"]
    assert [r["workers"] for r in found(report, experiment="scaling")][:2] == [1, 2]
    assert [r["baseline"] for r in found(report, experiment="sharing")] == ["perfect balance"]
    *tasks, verdict = found(report, experiment="offload")
    losses = [r["options"] for r in tasks if r["ratio_interval"][0] > 1]
    gains = [r["options"] for r in tasks if r["ratio_interval"][1] < 1]
    lasting = [options for options in gains if options > max(losses, default=0)]
    assert verdict.get("options") == min(lasting, default=None)
    steps = pairwise(found(report, case="a call after a pause"))
    quick, slow = max(steps, key=lambda step: step[1]["median_ns"] - step[0]["median_ns"])
    assert bool(no_turn) == (slow["median_interval_ns"][0] <= quick["median_interval_ns"][1])
    if not no_turn:
        turn = found(report, case="from hot to warm")[0]["turns_after_ns"]
        assert quick["pause_ns"] < turn < slow["pause_ns"]
    assert found(report, case="whole again after a restart")[0]["restart_ns"] > 0
    assert 0 < found(report, experiment="map")[0]["in_the_function_share"] <= 1
    hot, warm = found(report, experiment="cost")
    assert hot["held_core_seconds"] > hot["polling_core_seconds"] > warm["polling_core_seconds"]
    moved = found(report, experiment="bandwidth")[0]
    assert moved["rate_bytes_per_second"] == pytest.approx(2 * 32768e9 / moved["median_ns"])


@pytest.mark.parametrize("peer", ["", pytest.param("distributed", marks=pytest.mark.long)])
def test_graphs_of_tasks_are_timed_beside_the_peers_that_are_installed(site, peer):
    if not peer:  # As if it were not installed.
        (site.folder / "sitecustomize.py").write_text(
            "import sys; sys.modules['distributed'] = None"
        )
    path = f"PYTHONPATH={site.folder}:{site.prefix}/lib/fallow/python"
    report = report_of(site, "graphs", "--python", sys.executable, before=["env", path])
    assert len(report["results"]) >= (5 if peer else 7) and "graphs beside ray" in report["skipped"]
    assert all(r["median_ns"] > 0 and r.get("baseline", "") == peer for r in report["results"])


def test_repeats_make_one_report_that_another_can_be_compared_with(site):
    report = report_of(site, "throughput", "--transport", "shm", "--repeat", "2")
    (result,) = found(report, case="a map")
    assert result["invocations"] == 2 and result["pairs"] >= 10 and result["calls_per_second"] > 0
    (site.folder / "old.json").write_text("\ufeff" + json.dumps(report, indent=1), newline="\r\n")
    result["ratio"] = 2 * result["ratio_interval"][1]
    result["ratio_interval"] = [result["ratio"]] * 2
    (site.folder / "new.json").write_text(json.dumps(report))

    def compare(*names, status):
        done = site.run("fallow-bench", "compare", *names, status=status)
        return done.stdout.decode() + done.said

    assert "1 slower and 0 faster" in compare("old.json", "new.json", status=1)
    assert "0 slower and 1 faster" in compare("new.json", "old.json", status=0)
    (site.folder / "table").write_text("CASE MEDIAN")
    assert "Make one with --json" in compare("old.json", "table", status=2)


def test_a_busy_machine_is_a_caution(site):
    spin = ["timeout", "60", "sh", "-c", "while :; do :; done"]
    others = [site.start(f"spin{n}", *spin) for n in range(os.cpu_count() // 8 + 1)]
    cautions = report_of(site, "map", "--transport", "shm")["cautions"]
    for other in others:
        other.terminate()
    assert any("other work kept" in caution for caution in cautions)


def test_the_steps_of_a_cold_start_add_up_to_it(site):
    report = report_of(site, "cold", "--transport", "shm", "--samples")
    whole, *steps = [r["runs_ns"] for r in report["results"][:7]]
    assert whole == [[sum(run[0] for run in parts)] for parts in zip(*steps)]
    assert all(run[0] > 0 for step in steps for run in step)
    assert any(r["case"].startswith("a burst of") for r in report["results"])


def test_growth_compares_ten_times_the_calls_leases_and_workers(site):
    report = report_of(site, "growth", before="fallow local --cores 40 --memory 40G --".split())
    cases = [r["case"] for r in report["results"]]
    assert cases == ["each of 200000 calls in flight", "each of 40 leases", "each of 40 workers"]


@pytest.mark.root
def test_a_cold_start_is_timed_beside_a_real_srun(site):
    slurm = Slurm(site, conf="")
    assert found(report_of(site, "cold", "--transport", "shm"), baseline="srun /bin/true")
    assert slurm.queue() == []


def test_csv_and_json_hold_the_samples_that_the_summaries_come_from(site):
    words = ["map", "--transport", "shm"]
    (result,) = report_of(site, *words, "--samples")["results"]
    assert result["median_ns"] == statistics.median_high(sum(result["runs_ns"], []))
    assert "runs_ns" not in report_of(site, *words)["results"][0]

    def rows_of(*more):
        return list(csv.DictReader(io.StringIO(bench(site, *words, *more).stdout.decode())))

    (row,) = rows_of("--csv")
    assert (row["transport"], row["p99_ns"]) == ("shm", "") and float(
        row["in_the_function_share"]
    ) > 0
    samples = rows_of("--csv", "--samples")
    assert {s["side"] for s in samples} == {"fallow", "baseline"}
    assert all(float(s["ns"]) > 0 and s["case"] == row["case"] for s in samples)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]
        assert not any("nan" in (value or "") or "inf" in (value or "") for _, value in attributes)

    def handle_data(self, data):
        self.text += data


def test_a_browser_shows_the_report_with_its_plots_and_text_as_text(site):
    need(browser := shutil.which("chromium"), "Chromium")
    page = site.folder / "a <script>&é.html"
    page.write_text("x" * 1_000_000)
    bench(site, "sizes", "--transport", "shm", "--max-size", "64B", "--html", page)
    assert page.read_text().endswith("</html>\n")
    flags = """--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom
        --disable-background-networking --disable-component-update""".split()
    flags += [f"--user-data-dir={site.folder}/browser"] + ["--no-sandbox"] * (os.geteuid() == 0)
    shown = Page(site.run(browser, *flags, page.as_uri()).stdout.decode())
    assert (shown.tags.count("svg"), shown.tags.count("polyline")) == (2, 12)
    assert (
        "script" not in shown.tags and page.name in shown.text and os.uname().release in shown.text
    )
    assert all(link.startswith("#") for link in shown.links)


def test_the_page_outlasts_a_failing_output_and_a_failed_run_leaves_none(site):
    page = site.folder / "page.html"
    words = ["map", "--transport", "shm", "--html", page]
    bench(site, *words, "-w", "absent", status=1)
    assert not page.exists()
    full = ["sh", "-c", 'exec "$@" >/dev/full', "sh"]
    assert "standard output" in bench(site, *words, "--json", before=full, status=1).said
    assert page.read_text().endswith("</html>\n")
    assert "'latncy'" in bench(site, "latncy", status=2).said


def test_it_keeps_to_the_nodes_that_it_is_given(site):
    site.manager()
    for name in ("n1", "n2", "n3"):
        site.executor(name, cores=1)
    for words, node in ((["-w", "n2"], "n2"), (["-x", "n[1-2]"], "n3")):
        report = report_of(site, "scaling", *words)
        assert {r["node"] for r in report["results"]} == set(report["nodes"]) == {node}
    assert "no node 'n9'" in bench(site, "latency", "-w", "n9", status=1).said
    invoke = ["fallow", "invoke", site.probe, "echo", "--verbose"]
    assert " on n3" in site.run(*invoke, "--nodelist", "n[2-3]", "--exclude", "n2").said


def test_what_cannot_work_is_refused_before_any_work(site):
    for words, why in (
        (["--json", "--csv"], "not both"),
        (["--samples"], "--json or --csv"),
        (["--html", "/nowhere/page.html"], "/nowhere/page.html"),
        (["--html", "--json"], "give it a file"),
        (["--max-size", "2G"], "1G"),
        (["--nodelist", "n[1-"], "n[01-16]"),
    ):
        assert why in bench(site, "all", *words, status=2).said
    said = bench(
        site, "latency", before=["taskset", "-c", min(os.sched_getaffinity(0))], status=2
    ).said
    assert "two or more" in said
    skipped = report_of(site, "peers", "--transport=shm", "--max-size=1B", "--mpirun=false")[
        "skipped"
    ]
    assert "`false " in skipped["MPI beside shm"]
