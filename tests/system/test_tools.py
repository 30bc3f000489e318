"""A tool or a function runs as it would under srun, and is done only when all of it is."""

import os
import signal
import subprocess

import pytest

from harness import PATIENCE, as_user, eventually, suspend, with_mounts
from test_map import fallow_run, results, write


def shell(site, script, *options, lines=b"1\n", **run_options):
    return fallow_run(site, lines, *options, "--", "bash", "-c", script, **run_options)


def test_a_line_ends_when_its_children_have_and_leaves_no_zombie(cluster):
    script = "echo early > >(sleep 0.3; cat >late-$0); (sleep 0.3; echo last) &"
    assert shell(cluster, script, lines=b"1\n2\n").stdout == b"last\n" * 2
    assert {(cluster.folder / f"late-{line}").read_text() for line in "12"} == {"early\n"}
    script = "(true &); ps -o stat= --ppid $PPID | grep -c ^Z; true"
    counts = shell(cluster, script, "--workers=1", lines=b"x\n" * 20).stdout.split()
    assert max(map(int, counts)) <= 1


@pytest.mark.parametrize("options", [[], ["--output-dir", "out"]])
def test_output_may_be_larger_than_the_workers_memory(cluster, options):
    done = shell(cluster, "echo first; head -c 150M /dev/zero", "--memory=64M", *options)
    output = (cluster.folder / "out/1.out").read_bytes() if options else done.stdout
    assert output.startswith(b"first\n") and len(output) == 6 + (150 << 20)


def test_output_is_kept_after_a_crash_and_not_doubled_by_a_retry(cluster):
    script = "echo begun; [ -e tried ] || { touch tried; sleep 0.2; kill -9 $PPID; sleep 60; }"
    shell(cluster, script, "--output-dir=out", status=1)
    assert results(cluster)["1.out"] == "begun\n" and "status 125" in results(cluster)["1.status"]
    (cluster.folder / "tried").unlink()
    assert shell(cluster, script, "--retries=1").stdout == b"begun\n"


def test_it_has_the_callers_limits_and_nothing_of_the_workers(cluster):
    cluster.within = ["prlimit", "--stack=33554432:", "--core=4096:", "--nofile=77:"]
    script = "ulimit -Ss; ulimit -Sc; ulimit -Sn; echo $SLURM_CONF; ls /proc/$$/fd; true"
    script += "; [ $(ps -o pgid= $$) = $$ ]"
    said = shell(cluster, script, env={"SLURM_CONF": "/there"}).stdout.split()
    assert said == b"32768 4 77 /there 0 1 2".split()
    deep = "FALLOW_FUNCTION(f) { volatile char all[24 << 20]; return all[0] = 0; }"
    cluster.run("fallow", "invoke", cluster.compile(deep, "deep.so"), "f")


@pytest.mark.root
def test_a_sanitizer_build_starts_where_there_are_no_cgroups(site):
    write(site, **{"main.c": "int main(void) { return 0; }", "lines": "1"})
    site.run("cc", "-fsanitize=address", "main.c")
    site.folder.chmod(0o777)
    site.run(*as_user(65534), "fallow", "run", "--each-line", "lines", "--", "./a.out")


@pytest.mark.parametrize("cause", ["interrupt", "timeout", "reclaim"])
def test_it_may_clean_up_before_it_is_killed(cluster, cause):
    write(cluster, lines="1")
    script = "trap 'touch cleaned; exit 0' TERM; touch begun; sleep 600 & wait"
    options = ["--timeout=1s"] if cause == "timeout" else ["--not-repeatable"]
    command = ["fallow", "run", "--each-line=lines", "--output-dir=out", *options]
    process = cluster.start("run", *command, "--", "bash", "-c", script)
    eventually((cluster.folder / "begun").exists)
    if cause == "interrupt":
        process.send_signal(signal.SIGINT)
    if cause == "reclaim":
        cluster.run("fallow", "drain", "--all", "--now")
    assert process.wait(PATIENCE) != 0
    assert (cluster.folder / "cleaned").exists()
    assert "status 0" not in results(cluster).get("1.status", "")


@pytest.mark.root
def test_a_write_to_a_directory_that_the_node_lacks_fails(cluster):
    (cluster.folder / "login").mkdir()
    write(cluster, lines="1\n2\n3\n")
    there = with_mounts("mount -t tmpfs none login; mkdir login/work; cd login/work")
    command = ["fallow", "run", "--each-line", cluster.folder / "lines", "--", "touch"]
    said = cluster.run(*there, *command, status=1).said
    assert "0 of 3 done" in said and said.count("login/work") == 1


def test_a_client_that_is_short_of_descriptors_fails_no_line(site):
    site.manager()
    site.executor(cores=12)
    for limit in ("24:", "48:48"):
        site.within = ["prlimit", f"--nofile={limit}"]
        done = shell(site, "sleep 0.2; echo $0", "--workers=12", lines=b"x\n" * 24)
        assert done.stdout == b"x\n" * 24


def test_a_suspended_client_fails_no_repeatable_call(site):
    site.manager()
    executor = site.executor(heartbeat_timeout="5s", network__address="127.0.0.1")
    write(site, lines="a\nb\nc\nd\n")
    script = "touch begun; while [ ! -e go ]; do sleep 0.05; done; echo $0"
    command = ["fallow", "run", "--each-line=lines", "--in-order", "--", "sh", "-c", script]
    process = site.start("run", *command, stdout=subprocess.PIPE)
    eventually((site.folder / "begun").exists)
    suspend(process.pid)
    eventually(lambda: site.listing("nodes")[0]["leased_cores"] == 0)
    write(site, go="")
    process.send_signal(signal.SIGCONT)
    assert process.communicate(timeout=PATIENCE)[0] == b"a\nb\nc\nd\n" and process.returncode == 0
    assert "crash" not in executor.log.read_text()


def test_an_interrupted_ordered_run_prints_a_start_of_its_output_and_counts_the_rest(cluster):
    write(cluster, lines="0\n600\n0\n0\n601\n")
    words = ["--each-line=lines", "--in-order", "--workers=2", "--"]
    script = "touch begun$0; sleep $0; echo $0"
    process = cluster.start(
        "run",
        *["env", "--default-signal=INT", "fallow", "run", *words, "sh", "-c", script],
        stdout=subprocess.PIPE,
    )
    assert process.stdout.readline() == b"0\n"
    eventually(lambda: all((cluster.folder / f"begun{n}").exists() for n in (600, 601)))
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=PATIENCE)[0] == b""
    assert "2 more had ended" in process.log.read_text()


def test_all_that_a_function_prints_arrives(cluster):
    lease = cluster.lease()
    lease.call("shell", "seq 200000 >&2")
    lease.release()
    numbers = [line.split()[-1] for line in lease.log.read_text().splitlines()]
    assert numbers == [str(number) for number in range(1, 200001)]
    assert os.path.getsize(lease.log) > 1 << 20


@pytest.mark.root
def test_a_pipeline_that_loses_a_stage_for_lack_of_memory_fails(site):
    site.manager()
    site.executor(limits="cgroups")
    pipeline = "head -c 200M /dev/zero | tail | wc -c"
    assert "ran out of memory" in shell(site, pipeline, "--memory=64M", status=1).said
    assert (
        site.lease(memory="64M").failure(f"call shell {pipeline}; sleep 600").startswith("out_of")
    )
