"""A parameter sweep on leased cores: the peak of an SIR epidemic, over a grid of its two rates."""

import csv
import itertools
import sys

import fallow


def peak_of(infection: float, recovery: float) -> float:
    susceptible, infected, step = 0.9999, 0.0001, 0.01
    peak = infected
    for _ in range(40_000):
        new = infection * susceptible * infected * step
        susceptible, infected = susceptible - new, infected + new - recovery * infected * step
        peak = max(peak, infected)
    return peak


def main() -> None:
    grid = list(itertools.product([0.3, 0.4, 0.5, 0.6, 0.8, 1.0], [0.05, 0.1, 0.15, 0.2]))
    table = csv.writer(sys.stdout)
    table.writerow(["infection", "recovery", "peak"])
    with fallow.Executor(max_workers=8) as executor:
        for point, peak in zip(grid, executor.map(peak_of, *zip(*grid))):
            table.writerow([*point, f"{peak:.4f}"])


if __name__ == "__main__":
    main()
