"""The joblib back end, with Debian's joblib and the current one."""

import sys

import pytest

from adapters import MISHAP, current_python, python_of, with_each_release
from test_python import package, run  # noqa: F401

START = """
    import joblib, numpy, fallow.joblib, json, subprocess
    from joblib import Parallel, delayed
    def outcome(call, *args):
        try:
            return call(*args)
        except Exception as error:
            return type(error).__name__
    def pids(**options):
        return set(Parallel(2, **options)(delayed(os.getpid)() for _ in range(20)))
    def leases():
        return json.loads(subprocess.check_output(["fallow", "leases", "--json"]))
"""


def lines(site, script, interpreter):
    return run(site, START + script, interpreter).stdout.decode().splitlines()


@with_each_release("debian", "current")
def test_loops_give_what_a_plain_loop_gives(cluster, release):
    script = """
    joblib.parallel_backend("fallow", n_jobs=2)
    def work(n, scale=1):
        return n * scale + offset
    for offset in (1, 2):
        calls = [delayed(work)(n, scale=3) for n in range(3000)]
        print(Parallel()(calls) == [n * 3 + offset for n in range(3000)])

    table = numpy.arange(300_000.0)
    def spoil(values, n):
        values[n] += 1
        return values[: n + 1].sum()
    for _ in range(2):
        sums = Parallel(batch_size=1)(delayed(spoil)(table, n) for n in range(20))
        print(sums == [table[: n + 1].sum() + 1 for n in range(20)])
        table[0] = 7

    draws = []
    for size in (1, 7):
        numpy.random.seed(1)
        draws.append(Parallel(batch_size=size)(delayed(numpy.random.rand)() for _ in range(20)))
    print(draws[0] == draws[1], len(set(draws[0])))

    os.mkdir("other"), os.chdir("other")
    print(Parallel()([delayed(os.getcwd)()]) == [os.getcwd()], os.getpid() in pids())
    """
    assert lines(cluster, script, python_of(release)) == [*["True"] * 4, "True 20", "True False"]


@with_each_release("debian")
def test_a_call_has_what_its_inputs_gave_and_no_other_calls_changes(cluster, release):
    script = """
    import decimal, functools, types
    def first(values, n=0):
        return int(values[0]) + n
    def refilled(buffer, every=1):
        for n in range(150):
            buffer[0] = n // every
            yield delayed(first)(buffer, n=n)
    def reseeded(generator):
        for n in range(150):
            generator.seed(n)
            yield delayed(lambda given: given.rand())(generator)
    def read_globals():
        return level, table[0]
    def with_globals(every):
        global level, table
        table = [0]
        for n in range(150):
            level, table[0] = n // every, n // 70
            yield delayed(read_globals)()
    def filled(buffer, n):
        buffer[0] = n
        return buffer
    def through_a_view(row, view):
        view[0] = 1
        return row[0]
    def third(n):
        return decimal.Decimal(n) / 3
    decimal.getcontext().prec = 5
    large, grid = numpy.zeros(140_000), numpy.zeros((20, 2))
    for inputs in (
        *(functools.partial(refilled, each) for each in ([0], numpy.zeros(3), large)),
        lambda: refilled([0], 100),
        lambda: (delayed(lambda: n)() for n in range(150)),
        lambda: (delayed(lambda given, n=n: len(given) + n)(grid) for n in range(150)),
        lambda: (delayed(lambda row: numpy.shares_memory(row, grid))(row) for row in grid),
        lambda: (delayed(through_a_view)(row, row[:1]) for row in numpy.zeros((20, 2))),
        lambda: (delayed(first)(filled(large, n)) for n in range(20)),
        lambda: reseeded(numpy.random.RandomState()),
        lambda: with_globals(1),
        lambda: with_globals(40),
        lambda: (delayed(abs if n < 20 else third)(n) for n in range(40)),
    ):
        serial = Parallel(1)(inputs())
        for options in {}, {"batch_size": 7, "pre_dispatch": "all"}:
            assert Parallel(2, "fallow", **options)(inputs()) == serial, (serial, options)

    def spoil(box, n):
        (values := getattr(box, "values", box))[0] += 1
        return first(values)
    boxes = [[0], large, types.SimpleNamespace(values=[0])]
    if sys.executable.startswith("/usr"):
        import pandas
        boxes.append(pandas.DataFrame(large))
    large[0] = 0
    for box in boxes:
        bound = functools.partial(spoil, box)
        for call in lambda n: delayed(spoil)(box, n), delayed(bound):
            assert Parallel(2, "fallow", batch_size=9)(map(call, range(90))) == [1] * 90, box

    with Parallel(2, "fallow") as parallel:
        for name in "ab":
            os.mkdir(name), os.chdir(name)
            os.environ["NAME"] = name
            seen = parallel([delayed(os.getcwd)(), delayed(os.getenv)("NAME")])
            assert seen == [os.getcwd(), name]
        print(len(leases()))
    """
    assert lines(cluster, script, python_of(release)) == ["1"]


@pytest.mark.long
def test_a_task_has_scikit_learns_config(cluster):
    script = """
    import sklearn
    def look():
        return sklearn.get_config()["working_memory"]
    with sklearn.config_context(working_memory=7):
        print(set(Parallel(2, "fallow")(delayed(look)() for _ in range(20))))
    """
    assert lines(cluster, script, sys.executable) == ["{7}"]


@with_each_release("debian")
def test_an_error_ends_its_loop_and_no_other(cluster, release):
    script = """
    import threading
    def broken():
        yield from (delayed(abs)(n) for n in range(50))
        raise KeyError
    with joblib.parallel_backend("fallow"), Parallel(2, timeout=60) as parallel:
        print(outcome(parallel, [delayed(int)("x"), delayed(time.sleep)(1000)]))
        print(outcome(parallel, [delayed(id)(threading.Lock())]), outcome(parallel, broken()))
        try:
            parallel([delayed(os.abort)()])
        except fallow.Error as error:
            print(str(error).partition(" on ")[0], parallel(delayed(abs)(-n) for n in (1, 2)))
    print(outcome(Parallel(2, "fallow", timeout=0.1), [delayed(time.sleep)(1000)] * 2), leases())
    with joblib.parallel_backend("fallow", memroy="1G"):
        print(outcome(pids))
    """
    assert lines(cluster, script, python_of(release)) == [
        "ValueError",
        "TypeError KeyError",
        "'the loop of abort' [1, 2]",
        "TimeoutError []",
        "TypeError",
    ]


@with_each_release("current")
def test_nested_and_overlapping_loops_use_the_cores_of_one(cluster, release):
    script = """
    import threading
    def place():
        return os.getpid(), threading.get_ident()
    def inner(backend):
        return set(Parallel(8, backend)(delayed(place)() for _ in range(8))) == {place()}
    def inputs():
        for _ in range(8):
            yield delayed(len)(pids(backend="fallow"))
    with joblib.parallel_backend("fallow", max_workers=2):
        print(Parallel()(delayed(inner)(backend) for backend in (None, "fallow")))
        print(set(Parallel()(inputs())) <= {1, 2})
        with Parallel() as outer:
            print(Parallel(3, "fallow")([delayed(abs)(-1)]), outer([delayed(abs)(-2)]))
            print(len(leases()), joblib.effective_n_jobs(-1))
    """
    assert lines(cluster, script, python_of(release)) == ["[True, True]", "True", "[1] [2]", "1 2"]


def test_workers_are_kept_between_loops_and_then_given_back(cluster):
    script = """
    with joblib.parallel_backend("fallow", inner_max_num_threads=3):
        print(len(set.union(*(pids() for _ in range(5)))) <= 2)
        print(Parallel(2)([delayed(os.getenv)("OMP_NUM_THREADS")]))
    with joblib.parallel_backend("fallow", idle_worker_timeout=0.1):
        pids()
    while leases():
        time.sleep(0.02)
    """
    assert lines(cluster, script, current_python()) == ["True", "['3']"]


def test_generators_can_be_chained_and_dropped(cluster):
    script = """
    def loop(function, inputs, kind="generator"):
        return Parallel(2, "fallow", kind)(delayed(function)(each) for each in inputs)
    print(list(loop(str, loop(abs, range(-200, 0)))) == [str(n) for n in range(200, 0, -1)])
    results = loop(time.sleep, [1000, 0], "generator_unordered")
    print(next(results))
    results.close()
    print(list(loop(abs, [-1, -2, -3])))
    """
    assert lines(cluster, script, current_python()) == ["True", "None", "[1, 2, 3]"]


@with_each_release("current")
def test_a_loop_outlasts_a_crash_and_a_reclaim(cluster, release):
    script = """
    def square(n):
        if n in (5, 15):
            mishap("crash" if n == 5 else "reclaim")
        return n * n
    with joblib.parallel_backend("fallow", n_jobs=2, retries=1):
        squares = Parallel()(delayed(square)(n) for n in range(20))
    print(squares == [n * n for n in range(20)], os.path.exists("crash"))
    """
    assert lines(cluster, MISHAP + script, python_of(release)) == ["True True"]


def test_the_search_finds_what_it_finds_in_one_process(cluster):
    example = cluster.prefix / "share/fallow/examples/hyperparameters.py"
    leased, alone = (
        cluster.run(sys.executable, example, "--candidates=3", f"--workers={workers}").stdout
        for workers in (2, 1)
    )
    assert leased == alone and float(leased.split()[-1]) > 0.95
    assert '"event":"started"' in (cluster.folder / "audit.jsonl").read_text()
