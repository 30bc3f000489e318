"""fallow.Executor. These run under `fallow local`, with two nodes of two cores."""

import asyncio
import concurrent.futures
import contextlib
import functools
import gc
import itertools
import os
import signal
import sys
import threading
import time
import traceback

import dask
import dask.array
import dask.bag
import numpy
import pytest

import fallow

PATIENCE = 90


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)


def held_at(gate):
    """A function that says that it has started, and lasts until the file is removed."""

    def hold():
        gate.touch()
        while gate.exists():
            time.sleep(0.002)
        return os.getpid()

    return hold


@pytest.fixture(scope="module")
def executor():
    with fallow.Executor(2, min_workers=2) as made:
        yield made


def test_lambdas_closures_and_objects_run_elsewhere(executor):
    class Scale:
        def __init__(self, factor):
            self.factor = factor

        def __call__(self, value):
            self.factor += 1
            return Scale(self.factor * value)

    assert isinstance(executor, concurrent.futures.Executor)
    assert executor.submit(os.getpid).result() in {worker.pid for worker in executor.workers}
    assert executor.submit(lambda a, fn=0: a - fn, 5, fn=3).result() == 2
    assert executor.submit(functools.partial(divmod, 7), 2).result() == (3, 1)
    # Each call gets a copy of its own.
    results = [executor.submit(Scale(2), 10).result() for _ in range(5)]
    assert [(type(result), result.factor) for result in results] == [(Scale, 30)] * 5
    large = numpy.arange(3_000_000)
    assert (executor.submit(numpy.negative, large).result() == -large).all()


def test_a_function_is_sent_as_it_is_now(executor):
    number, items = 1, [1]

    def inner():
        return number

    for value in (1, 2, 2.0, "three", (4, [5]), 1):
        number = items[0] = value
        for function in (inner, lambda: inner(), lambda: items[0], lambda given=value: given):
            assert repr(executor.submit(function).result()) == repr(value)


def test_an_exception_comes_back_with_its_traceback(executor):
    def deep():
        raise KeyError("lost")

    future = executor.submit(lambda: deep())
    with pytest.raises(KeyError, match="lost") as caught:
        future.result()
    assert future.exception() is caught.value
    text = "".join(traceback.format_exception(caught.value))
    assert 'in deep\n    raise KeyError("lost")' in text and "on worker" in text

    class Awkward(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")

    def awkward():
        raise Awkward(1, 2)

    error = executor.submit(awkward).exception()
    assert type(error) is Awkward and str(error) == "1 and 2"
    locked = executor.submit(lambda: exec("raise Exception(lock)", {"lock": threading.Lock()}))
    assert type(locked.exception()) is Exception and "_thread.lock" in str(locked.exception())
    assert isinstance(executor.submit(sys.exit, 3).exception(), SystemExit)
    assert "cannot pickle" in str(executor.submit(threading.Lock).exception())
    with pytest.raises(TypeError, match="cannot pickle"):
        executor.submit(id, threading.Lock())


def test_a_crash_or_a_timeout_fails_one_call(tmp_path):
    with fallow.Executor(1, timeout="1s") as executor:
        futures = [executor.submit(*call) for call in [(os.abort,), (signal.pause,), (abs, -1)]]
        assert futures[0].exception().code == fallow.ErrorCode.WORKER_CRASHED
        assert "SIGABRT" in str(futures[0].exception())
        assert futures[1].exception().code == fallow.ErrorCode.TIMED_OUT
        assert futures[2].result() == 1

    def flaky(marker=tmp_path / "tried"):
        return "again" if marker.exists() else (marker.touch(), os._exit(1))

    with fallow.Executor(1, retries=1) as executor:
        assert executor.submit(flaky).result() == "again"


def test_only_a_call_that_has_not_started_can_be_cancelled(tmp_path):
    gate = tmp_path / "gate"
    with fallow.Executor(1) as executor:
        running = executor.submit(held_at(gate))
        eventually(gate.exists)
        waiting = [executor.submit((tmp_path / str(i)).touch) for i in range(3)]
        called = []
        waiting[1].add_done_callback(called.append)
        assert running.running() and not running.cancel() and not waiting[1].running()
        assert waiting[1].cancel() and waiting[1].cancel() and called == [waiting[1]]
        assert concurrent.futures.wait(waiting[1:2], 0).done == {waiting[1]}
        with pytest.raises(concurrent.futures.CancelledError):
            waiting[1].result()
        with pytest.raises(concurrent.futures.TimeoutError):
            running.result(0.01)
        gate.unlink()
    assert running.done() and not running.cancel()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0", "2"]
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(abs, 1)


def test_shutdown_can_cancel_and_need_not_wait(tmp_path):
    gate = tmp_path / "gate"
    executor = fallow.Executor(1)
    futures = [executor.submit(held_at(gate)) for _ in range(4)]
    eventually(gate.exists)
    executor.shutdown(wait=False, cancel_futures=True)
    assert [future.cancelled() for future in futures] == [False, True, True, True]
    gate.unlink()
    pid = futures[0].result()
    eventually(lambda: not os.path.exists(f"/proc/{pid}"))


def test_an_executor_that_is_dropped_finishes_its_calls_and_gives_its_cores_back():
    future = fallow.Executor(1).submit(lambda: (time.sleep(0.1), os.getpid())[1])
    gc.collect()
    pid = future.result()
    eventually(lambda: not os.path.exists(f"/proc/{pid}"))


def test_futures_end_with_nobody_asking_for_their_results(executor, tmp_path):
    gate = tmp_path / "gate"
    time.sleep(0.2)  # Until the collector naps.
    slow = executor.submit(held_at(gate))
    eventually(gate.exists)
    time.sleep(0.2)
    quick = [executor.submit(abs, -i) for i in range(500)]
    order = concurrent.futures.as_completed([slow, *quick], PATIENCE)
    assert sorted(future.result() for future in itertools.islice(order, 500)) == list(range(500))
    assert concurrent.futures.wait([slow], 0.01).not_done == {slow}
    gate.unlink()
    assert list(order) == [slow]

    async def gather():
        loop = asyncio.get_running_loop()
        return await asyncio.gather(*(loop.run_in_executor(executor, pow, i, 2) for i in range(50)))

    assert asyncio.run(gather()) == [i * i for i in range(50)]


def test_neither_a_callback_that_exits_nor_ctrl_c_spoils_a_future(executor):
    executor.submit(time.sleep, 0.05).add_done_callback(sys.exit)
    assert not concurrent.futures.wait([executor.submit(time.sleep, 0.1)], PATIENCE).not_done

    class Interrupting:
        def __reduce__(self):
            return eval, (
                "1 if os.environ.pop('PRESSED', 0) == 0 else press()",
                {"os": os, "press": functools.partial(signal.default_int_handler, 2, None)},
            )

    os.environ["PRESSED"] = "1"
    future = executor.submit(lambda: (time.sleep(0.05), Interrupting())[1])
    with contextlib.suppress(KeyboardInterrupt):
        future.result()
    assert future.result() == 1 and "PRESSED" not in os.environ


def test_the_gil_is_free_while_a_thread_waits(executor, tmp_path):
    gate = tmp_path / "gate"
    future = executor.submit(held_at(gate))
    opener = threading.Timer(0.2, lambda: (eventually(gate.exists), gate.unlink()))
    opener.start()
    assert future.result(PATIENCE) > 0

    def use(salt):
        return [executor.submit(pow, i, salt).result() for i in range(300)]

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        assert list(threads.map(use, range(4))) == [[i**s for i in range(300)] for s in range(4)]


def test_map_and_imap(executor, tmp_path):
    for chunksize in (1, 7):
        powers = executor.map(pow, range(100), itertools.repeat(2), chunksize=chunksize)
        assert list(powers) == [i * i for i in range(100)]
    read = itertools.count()
    assert list(itertools.islice(executor.imap(str, read), 1000)) == list(map(str, range(1000)))
    assert next(read) < 70_000
    with pytest.raises(ZeroDivisionError):
        list(executor.imap(lambda i: 1 / i, [2, 1, 0, 1]))
    results = []
    with pytest.raises(ValueError, match="a bad row"):
        results.extend(executor.imap(abs, map(int, [*range(3000), "a bad row"])))
    assert results == list(range(3000))

    gate = tmp_path / "gate"
    results = executor.imap(lambda call: call(), [held_at(gate), str, list], in_order=False)
    assert [next(results), next(results)] == ["", []]
    eventually(gate.exists)
    gate.unlink()
    assert len(list(results)) == 1


def test_a_map_runs_whole_whether_or_not_its_results_are_read(tmp_path):
    def note(item):
        with open(tmp_path / "ran", "a") as file:
            print(item, file=file)
        return "x" * 5000 if item % 97 == 0 else 1 // (item - 700)

    with fallow.Executor(2) as executor:
        executor.map(note, range(1000, 2000))
        results = executor.map(note, range(1000))
    assert sorted(map(int, (tmp_path / "ran").read_text().split())) == list(range(2000))
    assert list(itertools.islice(results, 700)) == list(map(note, range(700)))
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_a_map_that_times_out_or_is_cancelled_starts_no_more(tmp_path):
    gate = tmp_path / "gate"
    with fallow.Executor(1) as executor:
        results = executor.map(lambda call: call(), [str, held_at(gate), list], timeout=5)
        assert next(results) == ""
        late = executor.map(os.mkdir, [tmp_path / "timed out"] * 1000, timeout=0.05)
        with pytest.raises(concurrent.futures.TimeoutError):
            next(late)
        executor.map(os.mkdir, [tmp_path / "cancelled"] * 1000)
        eventually(gate.exists)
        executor.shutdown(wait=False, cancel_futures=True)
        gate.unlink()
    assert list(tmp_path.iterdir()) == []


def test_dask_runs_its_graphs_on_it(executor):
    matrix = dask.array.arange(250_000, chunks=50_000).reshape(500, 500)
    product = (matrix @ matrix.T).sum(axis=0)
    assert (product.compute(scheduler=executor) == product.compute(scheduler="sync")).all()
    with dask.config.set(scheduler=executor):
        assert dask.bag.range(100, 10).map(lambda i: i * i).sum().compute() == 328_350
        pids = dask.compute(*(dask.delayed(os.getpid)() for _ in range(20)))
        assert set(pids) <= {worker.pid for worker in executor.workers}
        with pytest.raises(ZeroDivisionError):
            dask.delayed(divmod)(1, 0).compute()


def test_the_lease_is_renewed_while_work_remains_and_replaced_after_a_rest():
    with fallow.Executor(1, time_limit=3) as executor:
        pid = executor.submit(lambda: (time.sleep(4), os.getpid())[1]).result()
        eventually(lambda: not executor.workers)
        assert executor.submit(os.getpid).result() != pid


@pytest.mark.parametrize(
    "options, kind, said",
    [
        ({"max_workers": 0}, ValueError, "greater than 0"),
        ({"memroy": "1G"}, TypeError, "Did you mean 'memory'"),
        ({"memory": "lots"}, fallow.Error, "lots"),
        ({"memory": 4}, fallow.Error, "It is in bytes"),
        ({"cores_per_worker": "2"}, TypeError, "cores_per_worker cannot be '2'"),
        ({"cores_per_worker": 999}, fallow.Error, "can never fit"),
        ({"timeout": -1}, fallow.Error, "must not be negative"),
        (
            {"initializer": lambda: 1 / 0},
            fallow.Error,
            "initializer failed(.|\n)*ZeroDivisionError",
        ),
    ],
)
def test_bad_options_are_explained(options, kind, said):
    with pytest.raises(kind, match=said):
        fallow.Executor(**{"max_workers": 1, **options})
