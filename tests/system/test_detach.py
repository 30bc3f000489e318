"""Batches that outlive their command, and their agent."""
import collections
import os
import random
import shutil
import subprocess
import sys
import time

import pytest

from agents import batch, fallow, kill_agent, lines_in
from harness import eventually, paths_below
from test_python import package, run  # noqa: F401

WAIT_FOR_GO = "until [ -e go ]; do sleep 0.02; done"


def detach(site, name, *words, script, **options):
    words = "run", "--detach", "--name", name, *words, "--", "sh", "-c", script
    assert fallow(site, *words, **options) == name + "\n"


def test_a_batch_has_its_own_list_script_directory_and_environment(cluster):
    work = cluster.folder / "my work"
    work.mkdir()
    (work / "list").write_bytes(b"a b\r\n$c\r\nlast\r\n")
    (work / "beside").write_text("neighbour")
    tool = work / "tool"
    tool.write_text(f'#!/bin/sh\n{WAIT_FOR_GO}\necho "$1 $WORD $(cat "${{0%/*}}/beside") $(umask)"')
    tool.chmod(0o755)
    words = "run", "--detach", "--workers=1", "--each-line", "list", "--", "./tool"
    name = fallow(cluster, *words, cwd=work, env={"WORD": "secret"}, umask=0o027).strip()
    (work / "list").unlink()
    (work / "new").write_text("#!/bin/sh\necho edited")
    (work / "new").chmod(0o755)
    (work / "new").rename(tool)
    kill_agent(cluster)
    fallow(cluster, "batches")
    eventually(lambda: list(work.glob(".fallow-*-tool")))
    kill_agent(cluster)
    (work / "go").touch()
    assert fallow(cluster, "wait", name) == ""
    expected = [f"{line} secret neighbour 0027" for line in ("a b", "$c", "last")]
    assert fallow(cluster, "logs", name).splitlines() == expected
    assert sorted(os.listdir(work)) == ["beside", "go", "tool"]
    state = cluster.folder / ".local/state/fallow"
    assert [path for path in (state, *paths_below(state)) if path.stat().st_mode & 0o077] == []


@pytest.mark.parametrize(
    "command", ["./job.sh", "env A=1 timeout 60 bash -euo pipefail job.sh", "nice ./job.sh"]
)
def test_a_script_that_is_overwritten_as_it_runs_gives_its_old_results(cluster, command):
    (script := cluster.folder / "job.sh").write_text(
        f"#!/bin/sh\necho >> ran; {WAIT_FOR_GO}\n{'#' * 20000}\necho old $1"
    )
    script.chmod(0o755)
    fallow(cluster, *"run --detach --name=b --workers=1 --array=1-2 --".split(), *command.split())
    eventually(lambda: lines_in(cluster, "ran"))
    script.write_text("#!/bin/sh\necho new")
    (cluster.folder / "go").touch()
    fallow(cluster, "wait", "b")
    assert fallow(cluster, "logs", "b") == "old 1\nold 2\n"


@pytest.mark.parametrize("folder", [[], ["--output-dir=out"]])
def test_kills_of_the_agent_lose_nothing_and_repeat_nothing_that_had_finished(cluster, folder):
    script = "echo $0 >> ran; seq $(($0 % 7 * $0 * 50)); sleep 0.02"
    detach(cluster, "b", "--array=1-120", *folder, script=script)
    chance, finished = random.Random(1), []
    for _ in range(6):
        time.sleep(chance.uniform(0, 0.3))
        finished.append((batch(cluster, "b")["done"], len(lines_in(cluster, "ran"))))
        kill_agent(cluster)
        batch(cluster, "b")
    fallow(cluster, "wait", "b")
    expected = "".join(f"{i}\n" for n in range(1, 121) for i in range(1, n % 7 * n * 50 + 1))
    assert fallow(cluster, "logs", "b") == expected
    ran = lines_in(cluster, "ran")
    assert set(ran) == set(map(str, range(1, 121)))
    for done, started in finished:
        assert len(set(ran[started:])) <= 120 - done


def test_an_item_that_is_not_repeatable_is_reported_when_it_is_cut_short(cluster):
    script = f"echo $0 >> ran; [ $0 != 2 ] || {WAIT_FOR_GO}; echo out $0"
    detach(cluster, "b", "--array=1-4", "--workers=1", "--not-repeatable", script=script)
    eventually(lambda: "2" in lines_in(cluster, "ran"))
    kill_agent(cluster)
    said = cluster.run("fallow", "wait", "b", status=1).said
    assert "item 2: it was cut short" in said and "3 of 4 done, and 1 failed" in said
    assert lines_in(cluster, "ran") == list("1234")
    (cluster.folder / "go").touch()
    fallow(cluster, "retry", "b")
    assert cluster.run("fallow", "wait", "b").said == ""
    assert lines_in(cluster, "ran") == list("12342")
    assert fallow(cluster, "logs", "b") == "out 1\nout 2\nout 3\nout 4\n"


def test_a_runner_that_is_stopped_does_not_keep_its_items_running(cluster):
    script = "mkdir busy || [ ! -d /proc/$(cat busy/pid) ] || exit 9; echo $$ > busy/pid; "
    detach(cluster, "b", "--array=1", script=f"trap '' TERM; {script}echo >> ran; {WAIT_FOR_GO}")
    eventually(lambda: lines_in(cluster, "ran"))
    kill_agent(cluster)
    eventually(lambda: batch(cluster, "b")["state"] == "failed" or lines_in(cluster, "ran")[1:])
    (cluster.folder / "go").touch()
    fallow(cluster, "wait", "b")


@pytest.mark.parametrize("folder", [[], ["--output-dir=out"]])
def test_a_checkpoint_and_the_output_before_it_outlast_the_agent(cluster, folder):
    script = """cd "$FALLOW_CHECKPOINT_DIR"; if [ -e step ]; then echo second half; exit; fi
        echo first half; touch step done; sleep 600"""
    (scratch := cluster.folder / "scratch").mkdir()
    detach(cluster, "b", "--array=5", *folder, script=script, env={"TMPDIR": str(scratch)})
    eventually(lambda: paths_below(cluster.folder / ".local", "checkpoints/5"))
    assert fallow(cluster, "logs", "b") == "first half\n"
    kill_agent(cluster)
    fallow(cluster, "wait", "b")
    assert fallow(cluster, "logs", "b", 5) == "first half\nsecond half\n"
    assert not paths_below(cluster.folder / ".local", "checkpoints/5")
    assert os.listdir(scratch) == []


def test_logs_follow_a_batch_and_an_item(cluster):
    script = f"echo begin $0; echo oh >&2; [ $0 != 1 ] || {WAIT_FOR_GO}; echo end $0"
    detach(cluster, "b", "--array=1-2", "--workers=2", script=script)
    one = cluster.start("one", "fallow", "logs", "-f", "b", 1, stdout=subprocess.PIPE)
    assert one.stdout.readline() == b"begin 1\n"
    assert "has not ended" in cluster.run("fallow", "wait", "b", "--timeout=0", status=124).said
    whole = cluster.start("all", "fallow", "logs", "-f", "--tag", "b", stdout=subprocess.PIPE)
    (cluster.folder / "go").touch()
    assert one.stdout.read() == b"end 1\n" and one.log.read_text() == "oh\n"
    lines = whole.stdout.read().decode().splitlines()
    assert sorted(lines) == ["1\tbegin 1", "1\tend 1", "2\tbegin 2", "2\tend 2"]
    assert "has no item 3" in cluster.run("fallow", "logs", "b", 3, status=2).said


def test_cancel_retry_and_remove(cluster):
    (scratch := cluster.folder / "scratch").mkdir()
    cluster.env["TMPDIR"] = str(scratch)
    script = f"echo $0 >> ran; [ $0 = 1 ] || {WAIT_FOR_GO}"
    detach(cluster, "b", "--array=1-3", "--workers=1", script=script)
    eventually(lambda: batch(cluster, "b")["done"] and "2" in lines_in(cluster, "ran"))
    for command in "remove", "retry":
        assert "has not ended" in cluster.run("fallow", command, "b", status=2).said
    again = "run", "--detach", "--name=b", "--array=1", "--", "true"
    assert "fallow remove b" in cluster.run("fallow", *again, status=2).said
    fallow(cluster, "cancel", "b")
    kill_agent(cluster)
    assert "was cancelled" in cluster.run("fallow", "wait", "b", status=130).said
    eventually(lambda: cluster.listing("leases") == [])
    assert os.listdir(scratch) == []
    (cluster.folder / "go").touch()
    fallow(cluster, "retry", "b")
    fallow(cluster, "wait", "b")
    assert collections.Counter(lines_in(cluster, "ran")) == {"1": 1, "2": 2, "3": 1}
    fallow(cluster, "remove", "b")
    assert cluster.listing("batches") == []
    assert os.listdir(cluster.folder / ".local/state/fallow/agent/files") == []
    assert "no batch 'b'" in cluster.run("fallow", "wait", "b", status=2).said


def test_what_is_wrong_is_said_before_it_detaches_or_by_wait(cluster):
    for words, text in [
        (["--name=x"], "Add --detach"),
        (["--detach", "--name=../x"], "cannot be a name"),
        (["--detach", "--signal=KILL"], "--signal cannot be"),
        (["--detach", "--memory=1K"], "a worker needs at least"),
    ]:
        assert (
            text in cluster.run("fallow", "run", "--array=1", *words, "--", "true", status=2).said
        )
    assert cluster.listing("batches") == []
    detach(cluster, "b", "--array=1", "--memory=1T", script="true")
    assert "1 TiB" in cluster.run("fallow", "wait", "b", status=1).said


def test_a_batch_waits_for_its_manager_and_for_cores(site):
    site.env |= {"FALLOW_MANAGER": site.address, "FALLOW_KEY_FILE": str(site.common["key_file"])}
    detach(site, "b", "--array=1", script="echo ran")
    eventually(lambda: "manager" in (batch(site, "b")["reason"] or ""))
    site.manager()
    site.executor()
    fallow(site, "wait", "b")
    assert fallow(site, "logs", "b") == "ran\n"


def test_a_batch_whose_lease_ends_takes_another(cluster):
    detach(cluster, "b", "--array=1", script=f"echo >> ran; {WAIT_FOR_GO}")
    eventually(lambda: lines_in(cluster, "ran"))
    fallow(cluster, "release", cluster.listing("leases")[0]["id"])
    eventually(lambda: lines_in(cluster, "ran")[1:])
    (cluster.folder / "go").touch()
    fallow(cluster, "wait", "b")


def test_a_batch_of_fallow_local_goes_on_in_the_cluster_of_whoever_waits(site):
    words = "fallow", "run", "--detach", "--name=b", "--array=1", "--", "sh", "-c", WAIT_FOR_GO
    fallow(site, "local", "--", *words)
    (site.folder / "go").touch()
    fallow(site, "local", "--", "fallow", "wait", "b")


def test_a_resumed_batch_skips_what_the_folder_has(cluster):
    words, script = ("--output-dir=out", "--resume"), "echo $0"
    fallow(cluster, "run", "--array=1-2", *words, "--", "sh", "-c", script)
    detach(cluster, "b", "--array=1-3", *words, script=script)
    assert "3 of 3 done (2 before)" in cluster.run("fallow", "wait", "b").said
    assert fallow(cluster, "logs", "b") == "1\n2\n3\n"


def test_results_that_another_run_has_replaced_or_that_are_gone_do_not_count(cluster):
    script = f"[ $0 != 3 ] || {WAIT_FOR_GO}; echo ours $0"
    detach(cluster, "b", "--array=1-3", "--output-dir=out", script=script)
    eventually(lambda: batch(cluster, "b")["done"] == 2)
    fallow(cluster, "agent", "stop")
    fallow(cluster, "run", "--array=1", "--output-dir=out", "--", "echo", "theirs")
    (cluster.folder / "go").touch()
    assert "item 1: it had finished, but" in cluster.run("fallow", "wait", "b", status=1).said
    for _ in range(2):
        fallow(cluster, "retry", "b")
        fallow(cluster, "wait", "b")
        assert fallow(cluster, "logs", "b") == "ours 1\nours 2\nours 3\n"
        (cluster.folder / "out/2.out").write_text("ours 7\n")
        assert "has been changed" in cluster.run("fallow", "logs", "b", status=1).said
        shutil.rmtree(cluster.folder / "out")


def test_a_map_has_its_own_copy_of_the_library(site):
    site.manager()
    site.compile("int copies(void) { return 2; }", "libdep.so")
    source = """int copies(void);
        FALLOW_FUNCTION(echo) {
          memcpy(fallow_reply(call, copies()), call->input, copies());
          return 0;
        }"""
    site.compile(source, "lib.so", "-L.", "-ldep", "-Wl,-rpath,$ORIGIN")
    for name in "abc":
        (site.folder / name).write_text(name * 3)
    words = "map", "lib.so", "echo", "a", "--files-from=-", "--output-dir=out", "--detach"
    name = fallow(site, *words, input=b"b\nc\nmissing\n").strip()
    (site.folder / "lib.so").unlink()
    site.compile("int copies(void) { return 1; }", "libdep.so")
    kill_agent(site)
    site.executor()
    assert "3 of 4 done, and 1 failed" in site.run("fallow", "wait", name, status=1).said
    assert [(site.folder / "out" / name).read_text() for name in "abc"] == ["aa", "bb", "cc"]


SWEEP = """
    import dataclasses, logging, numpy, random
    logging.basicConfig(level=logging.INFO)
    TABLE = numpy.arange(1_000_000)
    @dataclasses.dataclass
    class Result:
        seed: int
        total: int
        def doubled(self):
            return 2 * self.total
    def simulate(seed):
        while not os.path.exists("go"):
            time.sleep(0.02)
        print("seed", seed)
        logging.info("at %d", seed)
        if seed == 3:
            raise KeyError(seed)
        return Result(seed, int(TABLE[seed:].sum())), random.random(), TABLE * (seed == 1)
    fallow.detach(simulate, range(4), name="sweep")
"""


def test_python_results_are_read_by_a_later_process_that_lacks_the_script(cluster):
    run(cluster, SWEEP)
    kill_agent(cluster)
    (cluster.folder / "go").touch()
    reader = """
        import pytest
        batch = fallow.Batch("sweep")
        *good, bad = batch.results(return_exceptions=True)
        assert [each[0].doubled() for each in good] == [2 * sum(range(n, 10**6)) for n in range(3)]
        assert len({each[1] for each in good}) == 3 and good[1][2][77] == 77
        assert type(bad) is KeyError and "in simulate" in str(bad.__cause__)
        with pytest.raises(KeyError):
            list(batch.results())
        status = batch.wait()
        assert (status.state, status.done, status.failed, status.total) == ("failed", 3, 1, 4)
        with pytest.raises(fallow.Error, match="Did you mean 'sweep'"):
            fallow.Batch("sweeps")
    """
    run(cluster, reader)
    logs = cluster.run("fallow", "logs", "sweep")
    assert b"seed 2\n" in logs.stdout and "INFO root: at 2" in logs.said
    assert "KeyError: 3" in cluster.run("fallow", "logs", "sweep", 3).said


def test_a_result_of_an_own_modules_class_is_read_without_that_module(cluster):
    (cluster.folder / "model").mkdir()
    (cluster.folder / "model/fit.py").write_text("class Fit(list):\n    unit = 'm'")
    run(cluster, "import model.fit; fallow.detach(model.fit.Fit, ['ab'], name='b').wait()")
    shutil.rmtree(cluster.folder / "model")
    reader = "(fit,) = fallow.Batch('b').results(); print(fit, fit.unit)"
    assert run(cluster, reader).stdout == b"['a', 'b'] m\n"


def test_a_python_item_goes_on_from_its_checkpoint_under_the_next_agent(cluster):
    script = """
        def count(limit):
            counter = fallow.State("s")
            step, tickets = fallow.restore(default=(0, []))
            open("ran", "a").write(f"from {step}\\n")
            while step < limit:
                step, tickets = step + 1, [*tickets, counter.add("n")]
                if step == 2:
                    fallow.checkpoint((step, tickets))
                while step == 4 and not os.path.exists("go"):
                    time.sleep(0.02)
            return tickets
        fallow.detach(count, [5], name="b")
    """
    run(cluster, script)
    eventually(lambda: paths_below(cluster.folder / ".local", "checkpoints/0"))
    fallow(cluster, "state", "watch", "s", "n", "--from-absent")
    eventually(lambda: fallow(cluster, "state", "get", "s", "n") == "4\n")
    kill_agent(cluster)
    eventually(lambda: batch(cluster, "b") and lines_in(cluster, "ran")[1:])
    (cluster.folder / "go").touch()
    reader = "import fallow; print(*fallow.Batch('b').results())"
    assert cluster.run(sys.executable, "-c", reader).stdout == b"[1, 2, 3, 4, 5]\n"
    assert lines_in(cluster, "ran") == ["from 0", "from 2"]


def test_results_do_not_wait_for_a_batch_that_was_cancelled(cluster):
    script = """
        import concurrent.futures, pytest
        batch = fallow.detach(time.sleep, [0, 600])
        results = batch.results()
        assert next(results) is None
        with pytest.raises(concurrent.futures.TimeoutError):
            batch.wait(0.1)
        batch.cancel()
        with pytest.raises(fallow.Error, match="no result after its first 1"):
            next(results)
        batch.remove()
        for inputs in [], [1], [1, 2]:
            assert list(fallow.detach(abs, inputs, name="b").results()) == inputs
            fallow.Batch("b").remove()
    """
    run(cluster, script)
