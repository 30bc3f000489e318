"""fallow.Pool, beside multiprocessing.Pool and a plain loop."""

import pytest

from adapters import MISHAP
from test_python import package, run  # noqa: F401

SAME_IN_BOTH = """
    import itertools, multiprocessing, threading
    def load(value):
        global offset
        offset = value
    def square(n):
        if n < 0:
            raise KeyError(n)
        return n * n + offset
    def add(*terms, scale=1):
        return sum(terms) * scale
    def touch(n):
        square(n)
        open(f"{sys.argv[1]}-{n}", "x").close()
    def outcome(call, *args):
        try:
            return call(*args)
        except Exception as error:
            return type(error).__module__, type(error).__name__
    def broken():
        yield from range(3)
        raise OSError
    def reused():
        item = [0]
        for item[0] in range(5):
            yield item

    make = {"ours": fallow.Pool, "theirs": multiprocessing.Pool}[sys.argv[1]]
    with make(2, load, [1]) as pool:
        print(pool.map(square, range(1000)) == [n * n + 1 for n in range(1000)])
        print(pool.map(square, iter(range(7)), 3), pool.map(square, []), pool.map(len, {"ab": 1}))
        print(pool.starmap(add, [(), [1], range(4)]))
        print(pool.apply(add, (1, 2), {"scale": 3}), outcome(pool.apply, square, [-1]))
        print(list(pool.imap(square, range(9), 2)), sorted(pool.imap_unordered(square, range(9))))
        print(list(pool.imap(sum, reused())))
        for inputs in ([1, -1, 2], broken(), [1, threading.Lock(), 2]):
            results = pool.imap(square, inputs)
            print([outcome(next, results) for _ in range(5)])
        many = [*range(300), -1, *range(300), threading.Lock(), -2, *range(50)]
        results = pool.imap(square, many)
        print([outcome(next, results) for _ in range(len(many) + 1)])
        print(sorted(pool.imap_unordered(square, range(2000))) == pool.map(square, range(2000)))
        print(pool.map(len, [[n] * n for n in range(9)] * 200, 600))
        print(outcome(pool.map, touch, [-1, *range(20)], 1))
        print(sum(os.path.exists(f"{sys.argv[1]}-{n}") for n in range(20)))

        seen = []
        def note(value):
            time.sleep(0.01)
            seen.append((repr(value), threading.current_thread() is threading.main_thread()))
        for result in (
            lambda: pool.apply_async(square, [2], callback=note),
            lambda: pool.apply_async(square, [-2], error_callback=note),
            lambda: pool.map_async(square, [1, 2], callback=note),
            lambda: pool.starmap_async(square, [[1], [-2]], None, print, note),
        ):
            (result := result()).wait()
            print(result.ready(), result.successful(), seen.pop(), outcome(result.get))
        print(outcome(pool.apply_async(id, [threading.Lock()]).get))

        print(list(itertools.islice(pool.imap(square, itertools.count()), 3)))
        slow = pool.apply_async(time.sleep, [1000])
        print(outcome(slow.get, 0.01), outcome(slow.successful), slow.ready(), outcome(pool.join))
        print(outcome(pool.imap(time.sleep, [1000]).next, 0.01))
    print(outcome(pool.map, square, [1]), pool.join(), outcome(make, 0))

    pool = make(1, load, [0], 2)
    print(len({pool.apply(os.getpid) for _ in range(4)}))
    unread = pool.imap_unordered(touch, range(100, 102))
    pool.close()
    pool.join()
    print(os.path.exists(f"{sys.argv[1]}-101"), list(unread))
"""


def test_a_script_prints_the_same_as_with_multiprocessing(cluster):
    ours, theirs = (
        run(cluster, f"\n    sys.argv.append({name!r})" + SAME_IN_BOTH).stdout.decode()
        for name in ("ours", "theirs")
    )
    assert ours.splitlines() == theirs.splitlines()
    assert ours.startswith("True\n[1, 2, 5, 10, 17, 26, 37] [] [2]\n")


def test_what_hangs_multiprocessing_or_cuts_it_short_is_an_error(cluster):
    done = run(
        cluster,
        """
        def work(n):
            return os.abort() if n == 1 else next(iter(())) if n == 2 else n
        def outcome(call):
            try:
                return call()
            except Exception as error:
                return error.code.name if isinstance(error, fallow.Error) else error
        with fallow.Pool(2) as pool:
            results = pool.imap(work, range(4))
            print(*(outcome(results.next) for _ in range(4)), sep=", ")
            print(pool.apply_async(abs, [-1], callback=lambda _: 1 / 0).get())
            slow = pool.apply_async(time.sleep, [1000], error_callback=print)
            endless = pool.imap(time.sleep, iter(lambda: 1000, 0))
        print(outcome(slow.get), outcome(endless.next))
        """,
    )
    assert done.stdout.decode().splitlines() == [
        "0, WORKER_CRASHED, a task raised StopIteration, 3",
        "1",
        "LEASE_ENDED LEASE_ENDED",
    ]
    assert "ZeroDivisionError" in done.said


@pytest.mark.parametrize("ending", ["", "del pool"])
def test_a_pool_does_not_keep_its_script_from_ending(cluster, ending):
    script = f"pool = fallow.Pool(1)\nprint(pool.apply_async(time.sleep, [1000]).ready())\n{ending}"
    assert run(cluster, script).stdout == b"False\n"


def test_a_map_outlasts_a_crash_and_a_reclaim(cluster):
    script = """
    def square(n):
        if n in (5, 15):
            mishap("crash" if n == 5 else "reclaim")
        return n * n
    with fallow.Pool(2, retries=1) as pool:
        print(pool.map(square, range(20)) == [n * n for n in range(20)], os.path.exists("crash"))
    """
    assert run(cluster, MISHAP + script).stdout == b"True True\n"


def test_short_tasks_have_the_scripts_directory_and_settings(cluster):
    script = """
        import ctypes, decimal
        def wander(n):
            if n % 1000 == 998:
                [os.chdir, lambda _: ctypes.CDLL(None).chdir(b"/")][n // 1000 % 2]("/")
            return os.getcwd() if n % 1000 == 999 else None
        decimal.getcontext().prec = 3
        with fallow.Pool(1) as pool:
            print(set(pool.map(wander, range(100_000))) == {None, os.getcwd()})
            print(*pool.imap(lambda n: decimal.Decimal(n) / 3, [1]))
        """
    assert run(cluster, script).stdout == b"True\n0.333\n"


def test_what_a_task_changes_in_its_own_function_is_undone(cluster):
    script = """
        def make(count=0):
            def task(n, default=0):
                nonlocal count
                seen = count, default, len(vars(task))
                count += n == 0
                if n == 2:
                    task.__defaults__ = (1,)
                if n == 4:
                    task.mark = 1
                return seen
            return task
        with fallow.Pool(1) as pool:
            print(set(pool.map(make(), range(6), 6)))
        """
    assert run(cluster, script).stdout == b"{(0, 0, 0)}\n"


def test_tasks_can_use_a_managers_proxies(cluster):
    script = """
        import multiprocessing
        with multiprocessing.Manager() as manager, fallow.Pool(2) as pool:
            pool.map((seen := manager.list()).append, range(4))
            print(sorted(seen))
        """
    assert run(cluster, script).stdout == b"[0, 1, 2, 3]\n"


def test_a_seeded_map_does_not_depend_on_the_workers(cluster):
    script = """
        import random
        for workers in (1, 2):
            random.seed(1)
            with fallow.Pool(workers) as pool:
                print(*pool.map(lambda _: random.random(), range(20)), end=" ")
                print(*pool.map(random.Random.random, [random.Random(2)] * 20))
        """
    one, two = run(cluster, script).stdout.splitlines()
    assert one == two and len(set(one.split())) == 40


def test_importing_fallow_imports_no_adapter(site):
    names = "multiprocessing joblib dask parsl fallow._pool".split()
    assert run(site, f"print(sys.modules.keys() & {names})").stdout == b"set()\n"
