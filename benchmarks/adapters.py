"""Times fallow.Pool and the joblib back end, each beside what it replaces, in alternating runs."""

import functools
import multiprocessing
import statistics
import time
from typing import Any, Callable

import joblib
import numpy

import fallow.joblib

WORKERS = 2
ROUNDS = 7
TABLE = numpy.ones(100_000_000 // 8)
BLOCKS = [numpy.ones(10_000_000 // 8) for _ in range(20)]
ROWS = numpy.ones((10_000, 10))


def corner(table: Any, index: int = 0) -> Any:
    return table[index]


def square(n: int) -> int:
    return n * n


def loop(function: Callable[..., object], inputs: Any, backend: str) -> object:
    return joblib.Parallel(WORKERS, backend)(joblib.delayed(function)(each) for each in inputs)


POOL_CASES: dict[str, Callable[[Any], object]] = {
    "1,000 calls of apply": lambda pool: [pool.apply(abs, [n]) for n in range(1000)],
    "map of 10 small inputs, 100 times": lambda pool: [
        pool.map(abs, range(10)) for _ in range(100)
    ],
    "map of 1,000,000 small inputs": lambda pool: pool.map(square, range(1_000_000)),
    "imap of 10,000 small inputs": lambda pool: list(pool.imap(abs, range(10_000))),
    "map of 20 arrays of 10 MB": lambda pool: pool.map(corner, BLOCKS),
    "100 MB to 50 tasks": lambda pool: pool.map(functools.partial(corner, TABLE), range(50)),
}
JOBLIB_CASES: dict[str, Callable[[str], object]] = {
    "10 small inputs, 20 times": lambda name: [loop(abs, range(10), name) for _ in range(20)],
    "100,000 small inputs": lambda name: loop(abs, range(100_000), name),
    "10,000 arrays of 80 bytes": lambda name: loop(corner, ROWS, name),
    "20 arrays of 10 MB": lambda name: loop(corner, BLOCKS, name),
    "100 MB to 50 tasks": lambda name: loop(corner, [TABLE] * 50, name),
}


def compare(cases: dict[str, Callable[[Any], object]], ours: object, theirs: object) -> None:
    for name, case in cases.items():
        assert case(ours) == case(theirs)
        times: tuple[list[float], list[float]] = [], []
        for _ in range(ROUNDS):
            for subject, taken in zip((ours, theirs), times):
                start = time.perf_counter()
                case(subject)
                taken.append(time.perf_counter() - start)
        mine, other = (1000 * statistics.median(taken) for taken in times)
        print(f"  {name:36} {mine:8.1f} ms {other:8.1f} ms {mine / other:6.2f}", flush=True)


def main() -> None:
    print("fallow.Pool, multiprocessing.Pool, and their ratio")
    with multiprocessing.Pool(WORKERS) as theirs, fallow.Pool(WORKERS) as ours:
        compare(POOL_CASES, ours, theirs)
    print(f"joblib {joblib.__version__}: fallow, loky, and their ratio")
    compare(JOBLIB_CASES, "fallow", "loky")


if __name__ == "__main__":
    main()
