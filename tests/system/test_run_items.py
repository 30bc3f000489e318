"""The items of `fallow run`: ranges, tables and commands; tags, halting and the job log."""

import csv
import datetime
import socket
import sys

import pytest


def run(site, *words, **options):
    return site.run("fallow", "run", *words, **options)


def lines_of(done):
    return done.stdout.decode().splitlines()


def job_log(site):
    with (site.folder / "log.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_values_of_a_spreadsheet_reach_the_tool_as_text(cluster):
    values = ["$(touch hacked); `id` *", "two\nlines", '"{}" {#}', "", "é 😀", "=1+1"]
    with (cluster.folder / "t.txt").open("w", encoding="utf-16", newline="") as file:
        csv.writer(file, "excel-tab").writerows([("id", "text"), *enumerate(values)])
    words = "--table", "t.txt", "--in-order", "--joblog", "log.csv"
    done = run(cluster, *words, "--", "printf", "%s:%s|", "{id}", "{text}")
    assert done.stdout.decode() == "".join(f"{n}:{text}|" for n, text in enumerate(values))
    assert not (cluster.folder / "hacked").exists()
    assert [row["number"] for row in job_log(cluster)] == list("123456")


def test_an_array_resumes_by_its_numbers_even_if_the_commands_are_alike(cluster):
    script = "echo $SLURM_ARRAY_TASK_ID $#; test $SLURM_ARRAY_TASK_ID != 2"
    rest = "--output-dir=out", "--resume", "--joblog=log.csv", "--no-append", "--", "sh", "-c"
    done = run(cluster, "--array=2-6:2", *rest, script, status=1)
    assert "item 2: 'sh' exited with status 1" in done.said
    assert len(lines_of(run(cluster, "--array=0-6:2", "--dry-run", *rest, script))) == 2
    assert "3 of 4 done (2 before)" in run(cluster, "--array=0-6:2", *rest, script, status=1).said
    outputs = {path.name: path.read_text() for path in (cluster.folder / "out").glob("*.out")}
    assert outputs == {f"{n}.out": f"{n} 0\n" for n in (0, 2, 4, 6)}
    logged = sorted((row["number"], row["status"]) for row in job_log(cluster))
    assert logged == [("0", "0"), ("2", "1"), ("2", "1"), ("4", "0"), ("6", "0")]


def test_an_arrays_limit_holds(cluster):
    script = "mkdir busy && sleep 0.05 && rmdir busy && echo $0"
    done = run(cluster, "--array=1-4%1", "--workers=2", "--", "sh", "-c", script)
    assert lines_of(done) == list("1234")


def test_tags_start_every_line_of_a_product(cluster):
    lists = "--values", "a,b", "--each-line", "-"
    script = 'printf "$0\\n$1"; echo oh >&2'
    done = run(cluster, *lists, "--tag", "--in-order", "--", "sh", "-c", script, input=b"x\n")
    assert done.stdout == b"a x\ta\na x\tx\nb x\tb\nb x\tx\n"
    assert done.said == "a x\toh\nb x\toh\n"


def test_a_file_of_commands_goes_to_bash_unchanged(cluster):
    text = b"#!/bin/bash\r\necho {1..3} {} | tr 2 x\r\n\r\n  # no\r\nexit 3\r\n"
    done = run(cluster, "--commands", "-", input=text, status=1)
    assert done.stdout == b"1 x 3 {}\n"
    assert "1 of 2 done" in done.said and "line 5 ('exit 3')" in done.said


def test_a_dry_run_prints_what_a_shell_would_run_and_touches_nothing(site):
    words = "--values", "it's $HOME,a  b", "--output-dir=out", "--resume", "--joblog=log.csv"
    done = run(site, *words, "--dry-run", "--", "printf", "[%s]")
    assert site.run("sh", input=done.stdout).stdout == b"[it's $HOME][a  b]"
    assert done.said == "" and not {"out", "log.csv"} & {p.name for p in site.folder.iterdir()}


@pytest.mark.parametrize("options", [[], ["--in-order"], ["--output-dir=out"]])
def test_a_million_items_stop_after_so_many_failures(cluster, options):
    words = "--array=1-1000000", "--workers=1", "--max-failures=2", *options
    done = run(cluster, *words, "--", "sh", "-c", "echo $0 >>ran; test $(($0 % 3)) != 0", status=1)
    assert (cluster.folder / "ran").read_text().split() == list("123456")
    assert "stopped after 2 failures, with 999994 not started" in done.said


def test_halting_soon_lets_running_items_end_and_halting_now_does_not(cluster):
    script = "if test $0 = 1; then until test -e failed; do sleep 0.01; done; sleep $1; echo ended"
    script += "; else touch failed; false; fi"
    words = "--array=1-9", "--workers=2", "--", "sh", "-c", script, "{}"
    done = run(cluster, "--halt=soon,fail=1", "--in-order", *words, "0.3", status=1)
    assert done.stdout == b"ended\n" and "stopped after" in done.said
    done = run(cluster, "--halt=now,fail=10%", *words, "3600", status=1)
    assert done.stdout == b"" and "stopped after 1 failure, with 7 not started" in done.said


def test_a_map_stops_too(cluster):
    (cluster.folder / "c").write_text("c")
    words = "a", "b", "c", "--output-dir=out", "--max-failures=2"
    done = cluster.run("fallow", "map", cluster.probe, "echo", *words, status=1)
    assert "stopped after 2 failures, with 1 not started" in done.said
    assert not (cluster.folder / "out/c").exists()


def test_the_job_log_has_each_items_own_use_and_no_formula(cluster):
    script = "import sys, time; b'x' * (100 << 20 if sys.argv[1] == '=big' else 1); time.sleep(0.1)"
    words = "--workers=1", "--joblog=log.csv", "--values"
    run(cluster, *words, "=big,@small", "--", sys.executable, "-c", script)
    big, small = job_log(cluster)
    assert (big["values"], small["values"]) == ("'=big", "'@small")
    assert int(small["peak_memory_bytes"]) < 100 << 20 < int(big["peak_memory_bytes"])
    assert big["node"] == socket.gethostname() and float(big["cpu_seconds"]) > 0
    start, end = (datetime.datetime.fromisoformat(big[key][:-1]) for key in ("start", "end"))
    assert (end - start).total_seconds() == pytest.approx(float(big["seconds"]), abs=0.002)
    assert float(big["seconds"]) >= 0.1
    run(cluster, "--timeout=200ms", *words, "3600", "--", "sleep", status=1)
    assert [(row["status"], row["command"]) for row in job_log(cluster)] == [("124", "sleep 3600")]


@pytest.mark.parametrize(
    "words, said",
    [
        ("--table t.csv -- touch {smaple}", "Did you mean {sample}?"),
        ("--table t.csv --joblog t.csv -- touch {sample}", "is no job log"),
        ("--table none -- touch", "cannot read 'none'"),
        ("--array 3-1 -- touch", "goes backwards"),
        ("--array 1 --no-header -- touch", "need --table"),
        ("--array 1 --halt 1 -- touch", "soon,fail=3"),
        ("--commands t.csv -- touch", "nothing after --"),
        ("--array 1", "write it as"),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(site, words, said):
    (site.folder / "t.csv").write_text("sample\na\n")
    done = run(site, *words.split(), status=2)
    assert said in done.said and "private cluster" not in done.said
    assert (site.folder / "t.csv").read_text() == "sample\na\n"
