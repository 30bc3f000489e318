"""Python's tasks, objects and actors in whole scripts: with their globals, limits and faults."""

import contextlib
import os
import random
import select
import signal
import subprocess
import sys

import pytest

from harness import PATIENCE, ROOT, descendants, eventually, status_of
from test_python import package, run, write  # noqa: F401


@pytest.mark.parametrize("transport", ["shm", "tcp", "fabric"])
def test_random_graphs_give_a_serial_runs_results_while_workers_and_nodes_die(site, transport):
    site.client_config(heartbeat_timeout="2s")
    site.manager(heartbeat_timeout="2s")
    nodes = {name: site.executor(name, network__address="127.0.0.1") for name in "abc"}
    script = ROOT / "tests/system/programs/random_graph.py"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    load = site.start("load", sys.executable, script, transport, **pipes)
    pick = random.Random(1)

    def await_a_graph():
        while select.select([load.stdout], [], [], 0)[0] and load.stdout.readline():
            pass
        assert select.select([load.stdout], [], [], PATIENCE)[0], "a graph hangs"
        assert load.stdout.readline(), load.log.read_text()

    for fault in ["worker", "reclaim", "node"] * int(os.environ.get("FALLOW_CHAOS_ROUNDS", 1)):
        await_a_graph()
        name = pick.choice(sorted(nodes))
        if fault == "worker":
            family = [pid for node in nodes.values() for pid in descendants(node.pid)]
            workers = [pid for pid in family if "python" in status_of(pid).get("Name", "")]
            with contextlib.suppress(ProcessLookupError):
                os.kill(pick.choice(workers), signal.SIGKILL)
        elif fault == "reclaim":
            site.run("fallow", "drain", name, "--now")
            site.run("fallow", "resume", name)
        else:
            nodes[name].kill()
            nodes[name].wait()
            nodes[name] = site.executor(name, network__address="127.0.0.1")
    await_a_graph()
    load.stdin.close()
    assert load.wait(PATIENCE) == 0, load.log.read_text()


def test_a_task_that_waits_keeps_its_state_from_the_tasks_that_run_meanwhile(cluster):
    script = """
        import locale, numpy, random
        seen, grid, level = [], numpy.zeros(100_000), 0

        def spoil():
            global level
            found = list(seen), grid[0], level
            seen.append("child")
            grid[0], level = -1, -1
            random.seed(2)
            os.chdir("/")
            return found

        def parent():
            global level
            random.seed(1)
            seen.append("parent")
            grid[0], level = 1, 1
            os.environ["MINE"], directory = "yes", os.getcwd()
            locale.setlocale(locale.LC_NUMERIC, "C.UTF-8")
            found = fallow.current_executor().task(spoil).result()
            assert random.random() == random.Random(1).random() and os.getcwd() == directory
            assert locale.setlocale(locale.LC_NUMERIC) == "C.UTF-8"
            return found, (seen, grid[0], level, os.environ["MINE"])

        def draws():
            tasks = fallow.current_executor()
            return list(tasks.map(lambda _: random.random(), range(3)))

        with fallow.Executor(1) as executor:
            for _ in range(2):
                state = ["parent"], 1, 1
                assert executor.task(parent).result() == (state, (*state, "yes"))
                assert executor.task(spoil).result() == ([], 0, 0)
            assert len({n for _ in range(3) for n in executor.task(draws).result()}) == 9
    """
    run(cluster, script)


def test_a_task_may_wait_inside_a_solver_or_a_context_and_draws_the_same_each_time(cluster):
    script = """
        import decimal, numpy, scipy.integrate

        def solve(rate):
            def slope(y, _):
                return fallow.current_executor().task(float.__mul__, -rate, float(y[0])).result()

            with decimal.localcontext() as context, numpy.errstate(divide="raise"):
                context.prec = int(rate) + 5
                end = scipy.integrate.odeint(slope, 1, [0, 0.1], rtol=1e-4)[-1, 0]
                assert (decimal.getcontext().prec, numpy.geterr()["divide"]) == (rate + 5, "raise")
            return end

        def draw(depth):
            if depth == 0:
                return numpy.random.rand()
            children = [fallow.current_executor().task(draw, depth - 1) for _ in range(2)]
            return [children[0].result(), fallow.current_executor().task(draw, 0), children[1]]

        trees = []
        for workers in 1, 2:
            with fallow.Executor(workers, min_workers=workers) as executor:
                numpy.random.seed(0)
                trees.append(executor.task(draw, 4).result())
                ends = list(executor.map(solve, [1.0, 2.0, 3.0]))
                assert numpy.allclose(ends, numpy.exp([-0.1, -0.2, -0.3]), rtol=1e-3), ends
        assert trees[0] == trees[1] and len(set(str(trees[0]).split())) == 31
    """
    run(cluster, script)


def test_an_actor_keeps_the_globals_that_it_holds_and_its_seed_governs_its_draws(cluster):
    script = """
        import numpy, random
        START, NAMES, rate = numpy.zeros(100_000), [], 1

        class Model:
            def __init__(self):
                self.weights, self.names = START, NAMES
                random.seed(5)

            def step(self):
                self.weights += rate
                return self.weights[0], list(self.names), random.random()

        def other():
            NAMES.append("other")
            return START[0]

        with fallow.Executor(1) as executor:
            model, own, total = executor.actor(Model), random.Random(5), 0
            for rate in 1, 2, 3:
                assert executor.task(other).result() == 0
                for _ in range(2):
                    assert model.step().result() == (total := total + rate, [], own.random())
    """
    run(cluster, script)


def test_a_tasks_children_get_the_modules_that_the_script_sent(cluster):
    script = """
        import importlib, pathlib
        sys.dont_write_bytecode = True
        early, late = (pathlib.Path(sys.path[0], name + ".py") for name in ("early", "late"))
        early.write_text("def value(): return 1")
        late.write_text("VALUE = 2")
        module = importlib.import_module("early")

        def leaf():
            import late
            return module.value(), late.VALUE

        def parent():
            return fallow.current_executor().task(leaf).result()

        with fallow.Executor(1) as executor:
            assert executor.task(leaf).result() == (1, 2)
            early.write_text("def value(): return 10")
            late.write_text("VALUE = 20")
            assert [executor.task(each).result() for each in (parent, leaf)] == [(1, 2)] * 2
            early.unlink()
            assert executor.task(parent).result() == (1, 2)
            importlib.import_module("late")
            assert [executor.task(each).result() for each in (parent, leaf)] == [(1, 20)] * 2
    """
    run(cluster, script)


def test_a_shared_generator_that_an_actor_keeps_goes_on_whatever_runs_between_its_calls(cluster):
    write(cluster, "import random; GENERATOR = random.Random(1)", "late.py")
    script = """
        import copy, functools, numpy, random
        GENERATOR, MODEL = numpy.random.default_rng(1), {"generator": random.Random(1)}

        @functools.cache
        def cached():
            return random.Random(1)

        def imported():
            import late
            return late.GENERATOR

        class Sampler:
            def __init__(self, find):
                self.generator = find()
                self.twin = copy.deepcopy(self.generator)

            def draw(self):
                return self.generator.random(), self.twin.random()

        with fallow.Executor(1) as executor:
            for find in lambda: GENERATOR, lambda: MODEL["generator"], cached, imported:
                samplers, draws = [executor.actor(Sampler, find) for _ in range(2)], set()
                for sampler in samplers * 3:
                    for _ in range(2):
                        drawn, expected = sampler.draw().result()
                        assert drawn == expected, find
                        draws.add(drawn)
                    draws.add(executor.task(lambda find: find().random(), find).result())
                assert len(draws) == 18, find
    """
    run(cluster, script)


def test_a_module_with_a_computed_name_is_read_once_for_all_workers(cluster):
    script = """
        import importlib
        def save(value):
            with open("plugin.py", "w") as file:
                print("VALUE =", value, file=file)
        def load(name):
            return importlib.import_module(name).VALUE
        save(1)
        with fallow.Executor(1, max_tasks_per_child=1) as executor:
            assert executor.task(load, "plugin").result() == 1
            save(222)
            assert executor.task(load, "plugin").result() == 1
    """
    run(cluster, script)


def test_a_lost_result_that_comes_out_otherwise_is_not_mixed_with_the_first(cluster):
    script = """
        import numpy, signal
        def seeded():
            return numpy.random.rand(100_000)

        def unseeded():
            return numpy.random.default_rng().random(100_000)

        with fallow.Executor(1) as executor:
            same, other, unused = map(executor.task, [seeded, unseeded, unseeded])
            first, _ = [executor.task(numpy.sum, each).result() for each in (same, other)]
            assert unused.exception() is None
            executor.task(signal.raise_signal, signal.SIGKILL).exception()
            assert same.result().sum() == first and len(unused.result()) == 100_000
            print(executor.task(numpy.sum, other).exception())
    """
    assert "the result of 'unseeded' was lost" in run(cluster, script).stdout.decode()


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_large_global_is_held_once_on_each_node(cluster, transport):
    cluster.executor("other")
    script = f"""
        import numpy
        table = numpy.ones(1_000_000)

        def look():
            total, table[0] = table.sum(), 7
            start = table.__array_interface__["data"][0]
            line = next(m for m in open("/proc/self/maps") if m.startswith(f"{{start:x}}-"))
            return total, line.split()[4]

        with fallow.Executor(4, min_workers=4, transport="{transport}") as executor:
            for total in 1_000_000, 1_000_000, 1_000_001:
                table[1] = total - 999_999
                totals, files = zip(*executor.call_group(look))
                assert set(totals) == {{total}}
                print(len(set(files)))
    """
    assert set(run(cluster, script).stdout.split()) == {b"1" if transport == "shm" else b"2"}


def test_objects_spill_to_disk_and_one_that_cannot_fit_is_named_with_the_limit(cluster):
    script = """
        import numpy
        with fallow.Executor(2, min_workers=2, memory="200M") as executor:
            blocks = [executor.task(numpy.full, 4_000_000, n) for n in range(8)]
            executor.task(len, blocks).result()
            assert executor.task(lambda: numpy.ones(18_000_000).sum()).result() == 18_000_000
        with fallow.Executor(1, memory="200M") as executor:
            blocks = [executor.task(numpy.full, 4_000_000, n) for n in range(10)]
            pid = executor.task(lambda *_: os.getpid(), blocks).result()
            sums = [executor.task(numpy.sum, block) for block in blocks]
            assert [each.result() for each in sums] == [4_000_000 * n for n in range(10)]
            assert executor.workers[0].pid == pid
        with fallow.Executor(1, memory="200M", environment={"TMPDIR": "/proc"}) as executor:
            error = executor.task(numpy.zeros, 15_000_000).exception()
            print(error.code.name, error)
    """
    said = run(cluster, script).stdout.decode()
    assert said.startswith("OUT_OF_MEMORY")
    assert "an object of 114.4 MiB does not fit" in said and "up to 100 MiB" in said


def test_a_lease_that_holds_an_object_or_an_actor_is_renewed(cluster):
    script = """
        import numpy
        with fallow.Executor(1, time_limit=1) as executor:
            block = executor.task(lambda: numpy.full(100_000, os.getpid()))
            counts = executor.actor(list, [1])
            time.sleep(2.5)
            assert counts.pop().result() == 1
            assert block.result()[0] == executor.task(os.getpid).result()
    """
    run(cluster, script)


def test_ctrl_c_ends_a_wait_for_a_ref_and_the_graph_with_it(cluster):
    script = """
        def hold():
            open("held", "w").close()
            time.sleep(600)

        with fallow.Executor(1) as executor:
            executor.task(lambda: fallow.current_executor().task(hold).result()).result()
    """
    client = cluster.start("client", sys.executable, write(cluster, script))
    eventually((cluster.folder / "held").exists)
    client.send_signal(signal.SIGINT)
    assert client.wait(PATIENCE) == -signal.SIGINT
    eventually(lambda: not cluster.listing("leases"))


def test_the_blocked_factorisation_is_numpys(cluster):
    example = cluster.prefix / "share/fallow/examples/cholesky.py"
    said = cluster.run(sys.executable, example, 600, 150).stdout.decode()
    assert float(said.split()[-1]) < 1e-10
