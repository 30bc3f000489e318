"""Durable state: from clients, from calls and from the shell."""
import json
import os
import signal
import subprocess
import sys

import pytest

from agents import agent_of, fallow, kill_agent, lines_in
from harness import ROOT, eventually, suspend
from linearizability import Operation, is_linearizable
from test_python import package, run, write  # noqa: F401

PROGRAMS = ROOT / "tests/system/programs"


def test_the_commands(site):
    def state(*words, **options):
        return site.run("fallow", "state", *words, **options).stdout

    assert state("get", "s", "k", status=1) == b""
    state("put", "s", "é '; DROP", "a\nb")
    state("put", "s", "raw", input=b"\0\xff")
    state("put", "s", "empty", "")
    state("put", "other", "k", "v")
    kill_agent(site)
    assert [state("get", "s", key) for key in ("é '; DROP", "raw", "empty")] == [
        b"a\nb\n",
        b"\0\xff",
        b"\n",
    ]
    assert state("list", "s").decode() == "empty\nraw\né '; DROP\n"
    assert state("list", "s", "r") == b"raw\n"
    assert state("add", "s", "n") + state("add", "s", "n", "-5") == b"1\n-4\n"
    assert "no whole number" in site.run("fallow", "state", "add", "s", "raw", status=2).said
    state("put", "s", "n", "1", "--if-absent", status=1)
    state("put", "s", "n", "1", "--if=-4")
    state("watch", "s", "n", "--timeout=10ms", status=124)
    assert state("watch", "s", "n", "--from=0") == b"1\n"
    state("delete", "s", "n")
    state("get", "s", "n", status=1)
    too_large = site.run("fallow", "state", "put", "s", "k", input=bytes(17 << 20), status=1)
    assert "16 MiB" in too_large.said


def test_lines_of_a_batch_use_it_though_no_agent_runs(cluster):
    line = "fallow state lock s n -- fallow state add s n".split()
    assert fallow(cluster, "run", "--array=1-12", "--", *line)
    assert fallow(cluster, "state", "get", "s", "n") == "78\n"
    fallow(cluster, "deploy", "echo", cluster.probe, "echo")
    kill_agent(cluster)
    line = "fallow state lock s n -- fallow invoke @echo --input {}".split()
    (cluster.folder / "input").write_text("text")
    assert fallow(cluster, "run", "--workers=1", "--values=input", "--", *line) == "text"


def test_python_values_keep_their_types(site):
    script = """
        import concurrent.futures, dataclasses, numpy, pytest, threading
        @dataclasses.dataclass
        class Best:
            score: float
        state = fallow.State("s")
        for value in b"", "é\\udc80", 10**30, -0.0, True, None, {1: (2,)}, Best(1.5):
            state.put("k", value)
            assert repr(state.get("k", "absent")) == repr(value)
        assert state.compare_and_set("k", Best(1.5), numpy.arange(3))
        assert not state.compare_and_set("k", None, 1)
        assert state.compare_and_set("k", numpy.arange(3), numpy.int64(4)) and state.add("k") == 5
        assert state.delete("k") and not state.delete("k") and state.get("k", 7) == 7
        changes = state.watch("k", timeout=60)
        assert next(changes) is None
        threading.Timer(0.05, state.put, ("k", "set")).start()
        assert next(changes) == "set"
        with state.lock("k") as first, pytest.raises(concurrent.futures.TimeoutError):
            state.lock("k", timeout=0.01)
        assert state.lock("k").fence > first.fence
        state.put("best", Best(2.5))
    """
    run(site, script)
    assert run(site, "print(fallow.State('s').get('best'))").stdout == b"Best(score=2.5)\n"


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_c_and_cpp_calls_use_it(cluster, transport):
    cluster.compile((PROGRAMS / "uses_state.c").read_text(), "c.so", "-Wall", "-Werror")
    tour = "invoke", "c.so", "tour", "--transport", transport
    assert fallow(cluster, *tour, input=bytes(3_000_000)) == "1 0 7 2 7"
    if transport == "shm":
        flags = f"-I{cluster.prefix}/include -L{cluster.prefix}/lib -Wl,-rpath,{cluster.prefix}/lib"
        cluster.run("c++", "-std=c++20", PROGRAMS / "uses_agent.cpp", *flags.split(), "-lfallow")
        cluster.executor("second")
        fallow(cluster, "deploy", "echo", cluster.probe, "echo")
        assert cluster.run("./a.out").stdout == b"42 40 100000 10 none hello"


def test_a_call_that_runs_again_changes_nothing_twice(cluster):
    script = """
        state = fallow.State("s")
        def crash_once(name):
            if not os.path.exists(name):
                open(name, "w").close()
                os.abort()
        def work(number):
            ticket = state.add("tickets")
            state.put(f"worker {os.getpid()}", number)
            assert state.compare_and_set(f"owner {number}", None, os.getpid())
            state.add("pids", os.getpid())
            crash_once(f"a{number}")
            with state.lock("list"):
                seen = state.get("list", [])
                crash_once(f"b{number}")
                state.put("list", [*seen, number])
                crash_once(f"c{number}")
            while not state.compare_and_set("n", n := state.get("n"), (n or 0) + 1):
                pass
            crash_once(f"d{number}")
            open(f"pid{number}", "w").write(str(os.getpid()))
            return ticket
        with fallow.Executor(2, retries=9) as executor:
            tickets = [executor.task(work, 0), *(executor.submit(work, n) for n in (1, 2))]
            assert sorted(each.result() for each in tickets) == [1, 2, 3]
        assert sorted(state.get("list")) == [0, 1, 2]
        assert state.get("n") == state.get("tickets") == 3
        pids = [int(open(f"pid{n}").read()) for n in range(3)]
        assert [state.get(f"owner {n}") for n in range(3)] == pids
        assert state.get("pids") == sum(pids)

        def parent():
            tasks = [fallow.current_executor().task(state.add, "leaves") for _ in range(4)]
            tickets = [each.result() for each in tasks]
            crash_once("f")
            return sorted(tickets)
        with fallow.Executor(2, retries=1) as executor:
            assert executor.task(parent).result() == [1, 2, 3, 4]
            assert executor.task(parent).result() == [5, 6, 7, 8]

        def wander():
            state.add(f"count {os.getpid()}")
            crash_once("e")
        with fallow.Executor(1, retries=1) as executor:
            assert "makes other changes" in str(executor.submit(wander).exception())
    """
    run(cluster, script)


HOLDER = """
    state = fallow.State("s")
    with state.lock("k") as lock:
        print(lock.fence, flush=True)
        input()
        state.put("k", "late")
"""


def start_holder(site):
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    holder = site.start("holder", sys.executable, write(site, HOLDER), **pipes)
    return holder, int(holder.stdout.readline())


def take_lock(site, *words, **options):
    command = "state", "lock", "s", "k", *words, "--", "printenv", "FALLOW_FENCE"
    return fallow(site, *command, **options)


def test_a_lock_outlasts_the_agent_and_ends_with_its_holder(site):
    holder, fence = start_holder(site)
    kill_agent(site)
    take_lock(site, "--timeout=1.5s", status=124)
    holder.kill()
    assert int(take_lock(site)) > fence


def test_no_two_hold_a_lock_while_agents_are_killed(site):
    script = """
        while not os.path.exists("stop"):
            with fallow.State("s").lock("k"):
                os.mkdir("inside")
                time.sleep(0.002)
                os.rmdir("inside")
                print(flush=True)
    """
    words = sys.executable, write(site, script)
    takers = [site.start("taker", *words, stdout=subprocess.PIPE) for _ in range(3)]
    for _ in range(8):
        for taker in takers:
            os.read(taker.stdout.fileno(), 65536)
        fallow(site, "batches")
        kill_agent(site)
    (site.folder / "stop").touch()
    assert [each.wait(60) for each in takers] == [0] * 3


def test_the_commands_lock_lasts_as_long_as_its_command(site):
    script = "touch in; until [ -e go ]; do sleep 0.02; done"
    first = site.start("lock", "fallow", "state", "lock", "s", "k", "--", "sh", "-c", script)
    eventually((site.folder / "in").exists)
    first.kill()
    take_lock(site, "--timeout=0.2s", status=124)
    (site.folder / "go").touch()
    take_lock(site)


def test_a_holder_that_was_out_of_reach_cannot_write(site):
    holder, fence = start_holder(site)
    suspend(holder.pid)
    assert int(take_lock(site)) > fence
    holder.send_signal(signal.SIGCONT)
    holder.communicate(b"\n")
    assert "has passed to another" in holder.log.read_text()
    fallow(site, "state", "get", "s", "k", status=1)


CALLER = """
    import json, random
    chance, state = random.Random(sys.argv[1]), fallow.State("s")
    while not os.path.exists("stop"):
        name = chance.choice("get get put delete add add compare_and_set".split())
        count = {"put": 1, "add": 1, "compare_and_set": 2}.get(name, 0)
        key, arguments = chance.choice("ab"), [chance.randrange(4) for _ in range(count)]
        began = time.monotonic_ns()
        result = getattr(state, name)(key, *arguments)
        print(json.dumps([key, began, time.monotonic_ns(), name, arguments, result]), flush=True)
"""


def test_histories_under_kills_are_linearizable(site):
    script, names = write(site, CALLER), [f"history{seed}" for seed in range(4)]
    callers = [
        site.start("caller", sys.executable, script, name, stdout=(site.folder / name).open("w"))
        for name in names
    ]
    for turn in range(12):
        sizes = {name: (site.folder / name).stat().st_size + 2000 for name in names}
        eventually(lambda: all((site.folder / n).stat().st_size > sizes[n] for n in names))
        os.kill(pid := agent_of(site)["pid"], signal.SIGKILL if turn % 4 else signal.SIGTERM)
        eventually(lambda: (site.run("fallow", "batches"), agent_of(site))[1].get("pid") != pid)
    (site.folder / "stop").touch()
    assert [each.wait(60) for each in callers] == [0] * 4
    histories = [list(map(json.loads, lines_in(site, name))) for name in names]
    for key in "ab":
        assert is_linearizable([[Operation(*r[1:]) for r in h if r[0] == key] for h in histories])


def test_the_checker_finds_a_stale_read_and_an_add_that_counts_twice():
    put, add = Operation(0, 1, "put", [1], None), Operation(0, 1, "add", [1], 1)
    assert is_linearizable([[put], [Operation(1, 3, "get", [], None)]])
    assert not is_linearizable([[put], [Operation(2, 3, "get", [], None)]])
    assert not is_linearizable([[add], [Operation(2, 3, "get", [], 2)]])
