"""What a Python task sees of its script, and what the script sees of its tasks."""

import os
import shutil
import subprocess
import sys

import pytest

from harness import BUILD, ROOT, TOOLS, with_mounts
from needs import need
from scripts import MODULE, make_script
from test_python import package, run, write  # noqa: F401 (package is a fixture)
from test_python_modules import DATABASE_IN_MEMORY
from test_python_values import VIEWS_AND_ATTRIBUTES


def compare_with_a_plain_loop(site, python, seeds):
    (site.folder / "own.py").write_text(MODULE)
    for seed in seeds:
        (site.folder / "made.py").write_text(make_script(seed))
        plain, leased = (
            site.run(python, "made.py", mode).stdout.decode().splitlines()
            for mode in ("plain", "fallow")
        )
        assert len(plain) >= 150
        assert leased == plain, f"seed {seed}"


def build_package_for(site, python):
    folder = site.folder / "site-packages/fallow"
    built = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(site.prefix / "lib/fallow/python/fallow", folder, ignore=built)
    # With no path of this checkout or of this test, ccache has it from the last time.
    sources = sorted(path.relative_to(ROOT) for path in ROOT.glob("client/python/native/*.cpp"))
    unit = BUILD / f"{python.parents[1].name}.cpp"
    unit.write_text("".join(f'#include "{path}"\n' for path in sources))
    flags = site.run(python, "-m", "pybind11", "--includes").stdout.decode().split()
    flags += '-I. -Icommon/include -Iclient/include -DFALLOW_VERSION="0" -std=c++20'.split()
    flags += "-fPIC", "-fvisibility=hidden", "-c", os.path.relpath(unit, ROOT)
    subprocess.run(["ccache", "c++", *flags, "-o", site.folder / "all.o"], cwd=ROOT, check=True)
    libraries = [BUILD / "common/libfallow_base.a", site.prefix / "lib/libfallow.so", "-lfmt"]
    link = ["-shared", f"-Wl,-rpath,{site.prefix}/lib", "all.o", *libraries]
    site.run("c++", *link, "-o", folder / "_native.so")
    return str(folder.parent)


def test_generated_scripts_give_what_a_plain_loop_gives(cluster):
    compare_with_a_plain_loop(cluster, sys.executable, range(2))


LARGE_CONTAINERS = """
    table, row, bag = {n: n / 2 for n in range(2000)}, list(range(2000)), set(range(2000))
    records = [{"id": n, "tags": ([n],)} for n in range(100)]
    index = {"rows": records, "first": records[0], "by": lambda: 1}
    def look():
        nested = index["rows"], index["first"] is records[0]
        return list(table.items()), list(row), sorted(bag), nested
    def spoil(n):
        table[n], row[n] = "spoilt", None
        bag.discard(n)
        records[n]["tags"][0].append("spoilt")
    changes = [
        "table[7] += 1", "table[7] = table.pop(7)", "table.setdefault('new', 1)", "table.popitem()",
        "table |= {8: -1}", "row[5] = 5.0", "row.reverse()", "row.pop()", "bag.remove(9)",
        "bag.add(9)", "bag ^= {1, -1}", "records[9]['id'] = 0", "records[9]['tags'][0][0] = 1",
        "index['first'] = dict(records[0])", "table.clear()", "row.clear()", "bag.clear()",
    ]
    with fallow.Executor(1) as executor:
        for change in changes:
            list(executor.map(spoil, [3, 4] if row else []))
            assert executor.submit(look).result() == look()
            exec(change)
            assert repr(executor.submit(look).result()) == repr(look()), change
"""


TASKS = """
    import concurrent.futures, pickle

    class Block:
        def __init__(self, data):
            self.data = data

        def __reduce_ex__(self, protocol):
            return Block, (pickle.PickleBuffer(self.data),)

    small, large = Block(bytearray(100_000)), Block(bytearray(2_000_000))

    def depth(left):
        if left == 0:
            return len(small.data) + len(large.data)
        return 1 + fallow.current_executor().task(depth, left - 1).result()

    with fallow.Executor(1) as executor:
        names = executor.actor(list)
        names.append(executor.task(depth, 3))
        size = executor.task(lambda block: len(block.data), executor.task(Block, bytes(500_000)))
        assert not concurrent.futures.wait([size]).not_done
        assert executor.task(sum, [size, names.pop()]).result() == 2_600_003
"""


@pytest.mark.parametrize("age", ["oldest", "newest"])
def test_they_do_so_on_every_supported_python(cluster, age):
    python = TOOLS / f"{age}-python/bin/python"
    need(python.exists(), f"{python}, which ./dev test installs")
    cluster.env["PYTHONPATH"] = build_package_for(cluster, python)
    compare_with_a_plain_loop(cluster, python, [10])
    for script in (LARGE_CONTAINERS, VIEWS_AND_ATTRIBUTES, DATABASE_IN_MEMORY, TASKS):
        run(cluster, script, python)


def test_any_change_to_a_large_container_is_sent_and_a_tasks_is_undone(cluster):
    run(cluster, LARGE_CONTAINERS)


def test_what_the_initializer_wrote_stays_and_what_it_read_does_not(cluster):
    run(
        cluster,
        """
        scale, cache, config = 1, {}, {"size": 1, "handle": None}
        class Model:
            weights = None
        def load():
            cache["pid"] = os.getpid() * scale
            config["handle"] = open(os.devnull)
            Model.weights = [scale]
        def look():
            is_own = cache["pid"] == os.getpid()
            return scale, is_own, config["size"], config["handle"].name, Model.weights
        with fallow.Executor(2, load, max_tasks_per_child=3) as executor:
            for scale in range(1, 9):
                config["size"] = -scale
                assert executor.submit(look).result() == (scale, True, -scale, os.devnull, [1])
        """,
    )


def test_a_file_that_the_initializer_opened_has_all_that_tasks_wrote(cluster):
    run(
        cluster,
        """
        def start():
            global log
            log = open("log", "a")
        with fallow.Executor(2, start) as executor:
            list(executor.map(lambda row: print(row, file=log), range(100)))
        assert sorted(map(int, open("log"))) == list(range(100))
        """,
    )


def test_a_module_that_is_saved_during_a_map_does_not_change_it(cluster):
    (cluster.folder / "model.py").write_text("def f(x):\n    import part\n    return x * part.K\n")
    (cluster.folder / "part.py").write_text("K = 2\n")
    run(
        cluster,
        """
        import importlib, model, pathlib
        with fallow.Executor(2, max_tasks_per_child=1) as executor:
            results = executor.map(model.f, range(6))
            pathlib.Path("model.py").write_text("def f(x): return 'edited'")
            pathlib.Path("part.py").unlink()
            assert list(results) == [0, 2, 4, 6, 8, 10]
            assert executor.submit(model.f, 1).result() == 2
            importlib.reload(model)
            assert executor.submit(model.f, 1).result() == "edited"
        """,
    )


@pytest.mark.root
def test_an_installed_package_of_another_version_is_an_error(site):
    packages, others = site.folder / "site-packages", site.folder / "on-the-node"
    for folder, version in ((packages, "1.0"), (others, "2.0")):
        folder.mkdir()
        (folder / "solver.py").write_text(f"__version__ = '{version}'\ndef solve(): return 1\n")
    site.manager()
    site.executor(under=with_mounts(f"mount --bind {others} {packages}"))
    script = """
        sys.path.append("site-packages")
        import solver
        fallow.Executor(1).submit(lambda: solver.solve()).result()
        """
    said = run(site, script, status=1).said
    assert "the package solver is 2.0 on" in said and "1.0 at the caller" in said


def test_the_callers_warning_filters_hold(cluster):
    script = write(
        cluster,
        """
        import numpy
        with fallow.Executor(1) as executor:
            print(repr(executor.submit(lambda: numpy.log(numpy.zeros(1))[0]).exception()))
        """,
    )
    assert b"RuntimeWarning" in cluster.run(sys.executable, "-Werror", script).stdout
    assert cluster.run(sys.executable, script).stdout == b"None\n"


def test_a_tasks_seed_governs_its_draws(cluster):
    run(
        cluster,
        """
        import numpy, random, scipy.stats
        from numpy.random import rand
        from random import gauss
        def draw(seed):
            random.seed(seed)
            numpy.random.seed(seed)
            return gauss(0, 1), rand(), scipy.stats.norm.rvs(), scipy.stats.expon(2).rvs()
        with fallow.Executor(2) as executor:
            assert list(executor.map(draw, range(8))) == list(map(draw, range(8)))
        """,
    )


def test_each_call_has_its_own_stream_and_a_rerun_gives_the_same(cluster):
    script = write(
        cluster,
        """
        import numpy, random
        random.seed(1)
        numpy.random.seed(2)
        modern, plain, given = numpy.random.default_rng(3), random.Random(4), random.Random(5)
        def draw(other):
            generators = random, numpy.random, modern, plain, other
            return [generator.random() for generator in generators]
        with fallow.Executor(int(sys.argv[1])) as executor:
            rows = list(executor.map(draw, [given] * 20))
            rows += executor.map(draw, [given] * 20, chunksize=4)
            rows += [executor.submit(draw, given).result() for _ in range(20)]
        print(*(number for row in rows for number in row))
        """,
    )
    one, two = (cluster.run(sys.executable, script, workers).stdout.split() for workers in "12")
    assert one == two
    assert len(set(one)) == 300


def test_generators_that_are_made_for_each_call_give_the_plain_loops_numbers(cluster):
    run(
        cluster,
        """
        import numpy
        make = lambda: map(numpy.random.default_rng, numpy.random.SeedSequence(1).spawn(6))
        with fallow.Executor(2) as executor:
            assert list(executor.map(lambda g: g.random(), make())) == [g.random() for g in make()]
        """,
    )


def test_a_map_that_is_given_up_does_not_run_the_rest_of_a_batch(cluster):
    run(
        cluster,
        """
        import os, time
        def step(i):
            if i >= 3000:
                open(f"slow{i}", "w").close()
                while not os.path.exists("go"):
                    time.sleep(0.001)
                time.sleep(0.002)
        with fallow.Executor(1) as executor:
            results = executor.map(step, range(3100))
            while not os.path.exists("slow3000"):
                pass
            executor.shutdown(wait=False, cancel_futures=True)
            open("go", "w").close()
        assert sum(name.startswith("slow") for name in os.listdir()) < 20
        """,
    )


def test_a_generator_that_an_input_picks_from_many_gives_the_plain_loops_numbers(cluster):
    run(
        cluster,
        """
        import numpy, random, types
        def make():
            global modern, models, sequences
            modern = [numpy.random.default_rng(seed) for seed in range(4)]
            models = {i: types.SimpleNamespace(generator=random.Random(i)) for i in range(4)}
            sequences = numpy.random.SeedSequence(1).spawn(4)
        def draw(i):
            spawned = numpy.random.default_rng(sequences[i].spawn(2)[1])
            return modern[i].random(), models[i].generator.random(), spawned.random()
        make()
        expected = list(map(draw, range(4)))
        with fallow.Executor(2) as executor:
            for size in (1, 3):
                make()
                assert list(executor.map(draw, range(4), chunksize=size)) == expected
            for wrap, pick in [
                (lambda i: (i, 0.5), lambda job: job[0]),
                (lambda i: {"run": i, "beta": 0.5}, lambda job: job["run"]),
                (lambda i: [types.SimpleNamespace(run=i)], lambda job: job[0].run),
            ]:
                make()
                jobs = map(wrap, range(4))
                assert list(executor.map(lambda job: draw(pick(job)), jobs)) == expected
            again = [*executor.map(draw, [0, 0, 1]), executor.submit(draw, 0).result()]
        assert len({number for row in expected + again for number in row}) == 24
        """,
    )


@pytest.mark.root
def test_dask_groups_and_shuffles_on_nodes_that_share_no_tmp(site):
    site.manager()
    for name in "ab":
        (site.folder / name).mkdir()
        site.executor(name, cores=1, env={"TMPDIR": str(site.folder / name)})
    run(
        site,
        """
        import collections, dask.bag, dask.dataframe, pandas
        words = [f"w{i % 13}" for i in range(400)]
        with fallow.Executor(2, min_workers=2) as executor:
            assert len(set(executor.map(hash, ["text"] * 50))) == 1
            groups = dask.bag.from_sequence(words, npartitions=8).groupby(lambda word: word)
            found = sorted((word, len(group)) for word, group in groups.compute(scheduler=executor))
            assert found == sorted(collections.Counter(words).items())
            frame = dask.dataframe.from_pandas(pandas.DataFrame({"word": words}), npartitions=8)
            assert sorted(frame.shuffle("word").compute(scheduler=executor).word) == sorted(words)
        """,
    )


def test_a_large_global_is_held_once_and_no_task_changes_it_for_another(cluster):
    run(
        cluster,
        """
        import numpy, resource
        peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
        grid = numpy.ones(4 << 20)
        def take(i):
            grid[i % 3] += 1
            return grid[:3].sum()
        with fallow.Executor(2) as executor:
            before = peak()
            futures = [executor.submit(take, i) for i in range(40)]
            grid[0] = 11
            assert executor.submit(take, 0).result() == 14
            assert [future.result() for future in futures] == [4] * 40
            assert peak() - before < 4 * grid.nbytes
        """,
    )


def test_copies_of_globals_go_when_their_calls_have_ended(cluster):
    run(
        cluster,
        """
        import numpy
        resident = lambda: int(open("/proc/self/statm").read().split()[1]) * 4096
        with fallow.Executor(1) as executor:
            sizes = []
            for step in range(40):
                grid = numpy.full(1 << 20, step)
                total, there = executor.submit(lambda: (grid.sum(), resident())).result()
                assert total == step << 20
                sizes.append((resident(), there))
        for early, late in zip(sizes[5], sizes[-1]):
            assert late - early < 5 * grid.nbytes, sizes
        """,
    )


def test_every_exception_comes_back_as_one(cluster):
    run(
        cluster,
        """
        class Empty(Exception):
            def __len__(self):
                return 0
        class Particular(Exception):
            def __init__(self, row, *, column):
                super().__init__(f"{row}:{column}")
                self.row = row
        def throw(make):
            raise make()
        with fallow.Executor(1) as executor:
            makers = [Empty, SystemExit, KeyboardInterrupt, GeneratorExit, StopIteration]
            for make in [*makers, lambda: Particular(1, column=2)]:
                try:
                    executor.submit(throw, make).result()
                except BaseException as error:
                    assert (type(error), error.args) == (type(make()), make().args)
                    assert vars(error) == vars(make())
                else:
                    sys.exit(f"{make} was not raised")
        """,
    )


def test_all_that_tasks_print_reaches_standard_output_before_their_results(cluster):
    done = run(
        cluster,
        """
        def rows(first):
            for row in range(first, first + 5000):
                print(row, "x" * 100)
        with fallow.Executor(2) as executor:
            list(executor.map(rows, range(0, 20000, 5000)))
            print("done")
        """,
    )
    *lines, last = done.stdout.decode().splitlines()
    assert last == "done"
    assert sorted(lines) == sorted(f"{row} {'x' * 100}" for row in range(20000))


def test_lines_stay_whole_when_python_is_unbuffered(cluster):
    done = run(
        cluster,
        """
        def row(i):
            print(i, i * i, "out")
            print(i, i * i, "error", file=sys.stderr)
        with fallow.Executor(2, environment={"PYTHONUNBUFFERED": "1"}) as executor:
            list(executor.map(row, range(2000)))
            executor.submit(lambda: print("unfinished", end="", file=sys.stderr)).result()
        """,
    )
    for text, word in (done.stdout, "out"), (done.stderr, "error"):
        lines = {line.rpartition("] ")[2] for line in text.decode().splitlines()}
        assert {f"{i} {i * i} {word}" for i in range(2000)} <= lines
    assert b"unfinished" in done.stderr


def test_the_scripts_additions_to_what_the_initializer_has_filled_are_never_lost(cluster):
    run(
        cluster,
        """
        import collections
        state, nested = {}, {"cache": {}, "size": 1}
        names, bag, queue = ["x"], set(), collections.deque()
        def load():
            state["table"], nested["cache"]["a"] = [1, 2], 1
            names.append("a"), bag.add("a"), queue.append("a")
        with fallow.Executor(1, load) as executor:
            look = lambda: executor.submit(lambda: (state, nested["cache"])).result()
            assert look() == ({"table": [1, 2]}, {"a": 1})
            for state["alpha"] in 10, 100:
                nested["cache"]["b"] = state["alpha"]
                assert look() == (state | {"table": [1, 2]}, {"a": 1, "b": state["alpha"]})
            del state["alpha"]
            assert look()[0] == {"table": [1, 2]}
            tasks = {"names": lambda: names, "bag": lambda: bag, "queue": lambda: queue}
            assert [len(executor.submit(task).result()) for task in tasks.values()] == [2, 1, 1]
            names.append("b"), bag.add("b"), queue.append("b")
            assert look()[0] == {"table": [1, 2]}
            for name, task in tasks.items():
                assert f"wrote into {name!r}" in str(executor.submit(task).exception())
        """,
    )


def test_what_the_initializer_makes_refers_to_the_scripts_objects_as_in_a_plain_run(cluster):
    run(
        cluster,
        """
        import functools, numpy, types
        config = types.SimpleNamespace(scale=1, solver={"steps": 1})
        weights, bound = numpy.ones(10_000), [1]
        class Model:
            def __init__(self, config):
                self.config, self.parts = config, [weights, config.solver]
            def run(self):
                return self.config.scale, self.parts[0][5], self.parts[1]["steps"]
        def load():
            global model, total
            model, total = Model(config), functools.partial(sum, bound)
        def sweep(scale):
            config.scale = config.solver["steps"] = scale
            return model.run(), model.config is config
        with fallow.Executor(1, load) as executor:
            run = lambda: executor.submit(lambda: (*model.run(), total())).result()
            for config.scale in 1, 5:
                weights[:] = config.scale
                assert run() == (config.scale, config.scale, 1, 1)
            assert list(executor.map(sweep, [7, 8])) == [((n, 5, n), True) for n in (7, 8)]
            assert run() == (5, 5, 1, 1)
            # The first may be another dict by now, and the second is held where it cannot be set.
            for held, key in (config.solver, "steps"), (bound, 0):
                held[key] = 2
                assert "changed since" in str(executor.submit(lambda: model.run()).exception())
                held[key] = 1
                assert run() == (5, 5, 1, 1)
        """,
    )


def test_a_task_finds_the_subclasses_that_there_are_at_submit(cluster):
    run(
        cluster,
        """
        class Model: pass
        class Linear(Model): pass
        def names(*_): return [kind.__name__ for kind in Model.__subclasses__()]
        with fallow.Executor(1) as executor:
            assert [executor.submit(names).result() for _ in range(3)] == [["Linear"]] * 3
            class Cubic(Model): pass
            assert executor.submit(names).result() == ["Linear", "Cubic"]
            class Spline(Model): pass
            assert list(executor.map(names, [0])) == [["Linear", "Cubic", "Spline"]]
        """,
    )


def test_a_table_that_both_the_initializer_and_the_script_change_is_an_error(cluster):
    run(
        cluster,
        """
        import numpy, pandas
        table, array = pandas.DataFrame({"x": [1.0, 2.0], "dose": 1.0}), numpy.zeros(10_000)
        config = {"grid": numpy.zeros(2), "replaced": numpy.zeros(2), "size": 0}
        def load():
            table["square"] = table.x**2
            array[0] = config["grid"][0] = 7
            config["replaced"] = numpy.ones(2)
        tasks = {
            "table": lambda: (table.square * table.dose).sum(),
            "array": lambda: array.sum(),
            "config.grid": lambda: config["grid"].sum() + config["replaced"].sum(),
        }
        with fallow.Executor(1, load) as executor:
            for config["size"] in range(2):
                config["replaced"] += 1
                table.sum(), table["x"]
                assert [executor.submit(task).result() for task in tasks.values()] == [5, 7, 9]
            table["dose"], array[1], config["grid"][1] = 2.0, 1, 1
            for name, task in [*tasks.items()] * 2:
                assert f"wrote into {name!r}" in str(executor.submit(task).exception())
            table["dose"], array[1] = 1.0, 0
            assert executor.submit(tasks["array"]).result() == 7
        """,
    )
