"""A Python round trip beside a process pool's and Dask's. docs/performance.md has the method."""

import concurrent.futures
import functools
import logging
import math
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from typing import Any, Callable

import distributed
import numpy

import fallow

ROUNDS = 21
FIRST_RESULT = """
import time
start = time.perf_counter()
import {}
executor = {}
executor.submit(abs, 1).result()
print(time.perf_counter() - start)
executor.shutdown()
"""


def increment(value: int) -> int:
    return value + 1


def add_first(value: int, array: Any) -> int:
    return value + int(array[0])


def time_run(submit: Callable[..., Any], trips: int) -> float:
    """The median, in microseconds."""
    time.sleep(0.02)  # Until the others' workers have gone to sleep.
    samples = []
    for value in range(trips):
        start = time.perf_counter()
        result = submit(increment, value).result()
        samples.append(time.perf_counter() - start)
        assert result == value + 1
    return 1e6 * statistics.median(samples)


def time_map(run: Callable[..., Any], count: int) -> float:
    """For each item, in microseconds."""
    time.sleep(0.02)
    start = time.perf_counter()
    assert sum(run(increment, range(count))) == count * (count + 1) // 2
    return 1e6 * (time.perf_counter() - start) / count


def time_first_result(modules: str, executor: str) -> float:
    """From a new script's imports, in microseconds."""
    script = FIRST_RESULT.format(modules, executor)
    return 1e6 * float(subprocess.check_output([sys.executable, "-c", script]))


def print_table(title: str, rounds: list[dict[str, float]]) -> None:
    print(f"{title:20} {'MEDIAN':>12} {'TO THE POOL':>12}  QUARTILES")
    for name in rounds[0]:
        median = statistics.median(times[name] for times in rounds)
        ratios = [times[name] / times["ProcessPoolExecutor"] for times in rounds]
        low, ratio, high = statistics.quantiles(ratios)
        print(f"{name:20} {median:9.2f} us {ratio:12.3f}  {low:.3f} to {high:.3f}")


def main(workers_cpu: int) -> None:
    # Every worker is on the core that Fallow's has. Dask's scheduler shares the caller's.
    pin = os.sched_setaffinity
    context = multiprocessing.get_context("spawn")
    pool = concurrent.futures.ProcessPoolExecutor(1, context, pin, (0, {workers_cpu}))
    dask: Any = distributed.Client(  # type: ignore[no-untyped-call]
        n_workers=1,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        silence_logs=logging.ERROR,
    )
    ones = numpy.ones(10)
    with pool, dask, fallow.Executor(1) as executor:
        dask.run(pin, 0, {workers_cpu})
        peers: dict[str, tuple[Callable[..., Any], int]] = {
            "ProcessPoolExecutor": (pool.submit, 300),
            "fallow.Executor": (executor.submit, 2000),
            "  with a list": (lambda _, x: executor.submit(math.fsum, [x, 1]), 2000),
            "  with a closure": (lambda _, x: executor.submit(lambda: x + 1), 500),
            "  with an array": (lambda _, x: executor.submit(add_first, x, ones), 500),
            "Dask distributed": (lambda *call: dask.submit(*call, pure=False), 20),
        }
        rounds = [{name: time_run(*peer) for name, peer in peers.items()} for _ in range(ROUNDS)]
        print_table("ROUND TRIP", rounds)
        maps: dict[str, tuple[Callable[..., Any], int]] = {
            "ProcessPoolExecutor": (pool.map, 1000),
            "fallow.Executor": (executor.map, 20000),
            "  imap": (executor.imap, 20000),
            "  chunks of 100": (functools.partial(executor.map, chunksize=100), 20000),
        }
        rounds = [{name: time_map(*peer) for name, peer in maps.items()} for _ in range(ROUNDS)]
        print_table("AN ITEM OF A MAP", rounds)
    spawning = 'concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))'
    starts = {
        "ProcessPoolExecutor": ("concurrent.futures, multiprocessing", spawning),
        "  that forks": ("concurrent.futures, multiprocessing", spawning.replace("spawn", "fork")),
        "fallow.Executor": ("fallow", "fallow.Executor(1)"),
    }
    rounds = [{name: time_first_result(*way) for name, way in starts.items()} for _ in range(9)]
    print_table("A FIRST RESULT", rounds)


if __name__ == "__main__":
    main(int(sys.argv[1]))
