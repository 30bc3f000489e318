"""Times checkpoints, each beside a call that returns the same value, in alternating runs."""

import statistics
import time
import timeit
from typing import Any

import numpy

import fallow

ROUNDS = 9


def time_question() -> tuple[float, float]:
    ours, bare = (
        timeit.timeit(each, number=10**6) for each in (fallow.should_checkpoint, globals)
    )
    return ours * 1000, bare * 1000


def time_checkpoints(size: int, count: int) -> float:
    state = numpy.ones(size, numpy.uint8)
    start = time.perf_counter()
    for _ in range(count):
        fallow.checkpoint(state)
    return (time.perf_counter() - start) / count


def make_state(size: int) -> Any:
    return numpy.zeros(size, numpy.uint8)


def time_results(executor: fallow.Executor, size: int, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        executor.submit(make_state, size).result()
    return (time.perf_counter() - start) / count


def main() -> None:
    with fallow.Executor(1, memory="2G") as executor:
        ours, bare = executor.submit(time_question).result()
        print(f"should_checkpoint: {ours:.0f} ns; a call of a built-in function: {bare:.0f} ns")
        print("A checkpoint, a call that returns as much, and their ratio")
        for size, count in (1 << 10, 200), (1 << 20, 50), (1 << 28, 2):
            pairs = [
                (
                    executor.submit(time_checkpoints, size, count).result(),
                    time_results(executor, size, count),
                )
                for _ in range(ROUNDS)
            ]
            mine, other = (1000 * statistics.median(each) for each in zip(*pairs))
            ratio = statistics.median(one / two for one, two in pairs)
            print(f"  {size:>10} bytes {mine:9.3f} ms {other:9.3f} ms {ratio:6.2f}", flush=True)


if __name__ == "__main__":
    main()
