"""Python and the commands, on small and large data, each beside what a user would pick instead.

interfaces.py BUILD_FOLDER TRANSPORT [WORD] runs the cases whose names have that word.
"""

import concurrent.futures
import multiprocessing
import os
import pathlib
import subprocess
import sys
import tempfile
import time
from typing import Any, Callable, Iterator

import numpy
import pandas  # type: ignore[import]

import fallow

Case = tuple[str, Callable[[], object], Callable[[], object]]

SECONDS = 2
generator = numpy.random.default_rng(1)
MATRIX = generator.random((3000, 2500))
LOOKUP = {f"word{n}": n for n in range(200_000)}
RECORDS = [{"id": n, "size": n / 3} for n in range(20_000)]


def same(value: Any) -> Any:
    return value


def row_sum(row: int) -> float:
    return float(MATRIX[row].sum())


def look_up(number: int) -> int:
    return LOOKUP[f"word{number}"]


def size_of(number: int) -> float:
    return RECORDS[number]["size"]


def draw(seed: int) -> float:
    return float(numpy.random.default_rng(seed).normal(size=1000).mean())


def refuse(number: int) -> None:
    raise ValueError(number)


def python_work() -> Iterator[tuple[str, Callable[[concurrent.futures.Executor], object]]]:
    """Run each before asking for the next."""

    def echo(value: object) -> Callable[[concurrent.futures.Executor], object]:
        return lambda executor: executor.submit(same, value).result()

    table = pandas.DataFrame({"x": generator.random(200_000), "kind": ["ab", "cd"] * 100_000})
    rows = list(generator.random((500, 2000)))
    yield "an array of 80 kB", echo(generator.random(10**4))
    yield "an array of 60 MB", echo(MATRIX.copy())
    yield "30 MB of bytes", echo(generator.bytes(30 * 10**6))
    yield "100,000 strings", echo([f"line {n}" for n in range(100_000)])
    yield "20,000 small dicts", echo([{"id": n, "score": n / 3} for n in range(20_000)])
    yield "5,000 objects", echo([pathlib.PurePath("data", str(n)) for n in range(5000)])
    yield "a table of 10 rows", echo(table.head(10).copy())
    yield "a table of 200,000 rows", echo(table)
    yield "an exception", lambda executor: executor.submit(refuse, 1).exception()
    yield "a map of 500 arrays", lambda executor: list(executor.map(same, rows))
    yield "a map of 500 seeded draws", lambda executor: list(executor.map(draw, range(500)))
    readers = {"a global array": row_sum, "a global dict": look_up, "global records": size_of}
    for name, task in readers.items():
        yield f"a map of 500 over {name}", lambda executor: list(executor.map(task, range(500)))
        yield f"100 submits over {name}", lambda executor: [
            future.result() for future in [executor.submit(task, n) for n in range(100)]
        ]


def python_cases(transport: str) -> Iterator[Case]:
    pool = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    pool.submit(int).result()
    with pool, fallow.Executor(1, transport=transport) as executor:
        for name, work in python_work():
            yield name, lambda: work(executor), lambda: work(pool)


def command_cases(build: pathlib.Path, transport: str) -> Iterator[Case]:
    def shell(line: str) -> Callable[[], object]:
        return lambda: subprocess.run(["sh", "-c", line], check=True, capture_output=True)

    os.mkdir("small")
    for number in range(2000):
        pathlib.Path("small", str(number)).write_bytes(generator.bytes(3000))
    pathlib.Path("large").write_bytes(generator.bytes(200 * 10**6))
    pathlib.Path("lines").write_text("".join(f"{n}\n" for n in range(500)))
    pathlib.Path("one").write_text("large\n")
    command = f"{build}/bin/fallow {{}} --transport {transport}".format
    run, code = command("run --workers 1"), f"{build}/lib/fallow/bench_plain.so copy"
    for name, ours, theirs in [
        ("run, 500 lines", f"{run} --each-line lines -- echo", "xargs -n1 echo <lines"),
        ("run, 200 MB of output", f"{run} --each-line one -- cat >out", "xargs cat <one >out"),
        (
            "run, 200 MB into a folder",
            f"{run} --each-line one --output-dir ran -- cat",
            "xargs cat <one >out",
        ),
        (
            "map, 2,000 small files",
            f"{command('map --workers 1')} {code} small/* --output-dir mapped",
            "mkdir -p copied; for file in small/*; do cat $file >copied/${file#*/}; done",
        ),
        ("invoke, 200 MB", f"{command('invoke')} {code} <large >out", "cat large | cat >out"),
    ]:
        yield name, shell(ours), shell(theirs)


def compare(name: str, *ways: Callable[[], object]) -> None:
    """In alternating turns, after one that does not count."""
    samples: list[list[float]] = [[], []]
    deadline = time.perf_counter() + SECONDS
    while len(samples[0]) < 5 or time.perf_counter() < deadline:
        for way, times in zip(ways, samples):
            turn_ends = time.perf_counter() + 0.02
            while (start := time.perf_counter()) < turn_ends:
                way()
                times.append(1000 * (time.perf_counter() - start))
    (median, p99), (other, other_p99) = (numpy.percentile(t[1:], [50, 99]) for t in samples)
    ratios = f"{median / other:6.2f} {p99 / other_p99:7.2f}"
    print(f"{name:36} {median:9.2f} {p99:9.2f} {other:9.2f} {ratios}", flush=True)


def main(build: str, transport: str, word: str = "") -> None:
    print(f"{transport + ', IN MS':36} {'MEDIAN':>9} {'P99':>9} {'THE OTHER':>9}  RATIO  AT P99")
    built = pathlib.Path(build).resolve()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for cases in (python_cases(transport), command_cases(built, transport)):
            for name, *ways in cases:
                if word in name:
                    compare(name, *ways)


if __name__ == "__main__":
    main(*sys.argv[1:])
