"""Factorises a covariance matrix in blocks that stay on the nodes: cholesky.py [SIZE [BLOCK]]."""

import sys
from typing import Any

import numpy

import fallow


def covariance(rows: Any, columns: Any) -> Any:
    """Of a process whose values are more alike the nearer they are."""
    return numpy.exp(-abs(rows[:, None] - columns) / 50)


def solve(diagonal: Any, block: Any) -> Any:
    return numpy.linalg.solve(diagonal, block.T).T


def update(block: Any, left: Any, right: Any) -> Any:
    return block - left @ right.T


def factorise(executor: fallow.Executor, spans: list[Any]) -> dict[tuple[int, int], fallow.Ref]:
    """The loops of the serial algorithm. Each step returns at once, and runs when it can."""
    count = len(spans)
    blocks = {
        (i, j): executor.task(covariance, spans[i], spans[j])
        for i in range(count)
        for j in range(i + 1)
    }
    for k in range(count):
        blocks[k, k] = executor.task(numpy.linalg.cholesky, blocks[k, k])
        for i in range(k + 1, count):
            blocks[i, k] = executor.task(solve, blocks[k, k], blocks[i, k])
            for j in range(k + 1, i + 1):
                blocks[i, j] = executor.task(update, blocks[i, j], blocks[i, k], blocks[j, k])
    return blocks


def main(size: int = 2000, block: int = 250) -> None:
    points = numpy.arange(size)
    spans = numpy.split(points, range(block, size, block))
    lower = numpy.zeros((size, size))
    with fallow.Executor() as executor:
        for (i, j), ref in factorise(executor, spans).items():
            lower[numpy.ix_(spans[i], spans[j])] = ref.result()
    error = abs(lower - numpy.linalg.cholesky(covariance(points, points))).max()
    print(f"{size} rows in blocks of {block}; the largest difference from NumPy is {error:.1e}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
