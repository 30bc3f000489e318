"""Runs seeded random graphs until its input ends, and checks each against a serial evaluation."""

import random
import select
import sys

import numpy

import fallow


def combine(seed, size, *inputs, nests=False):
    total = seed + sum(int(part.sum()) for each in inputs for part in each)
    if nests:
        return fallow.current_executor().task(combine, total, size)
    return (numpy.arange(size) * 31 + total) % 1009


def check_one(executor, seed):
    pick = random.Random(seed)
    refs, values = [executor.put(numpy.arange(50_000))], [numpy.arange(50_000)]
    for number in range(40):
        chosen = [pick.randrange(len(refs)) for _ in range(pick.randrange(4))]
        size, nests = pick.choice([3, 20_000, 200_000]), pick.random() < 0.1
        refs.append(executor.task(combine, number, size, [refs[n] for n in chosen], nests=nests))
        values.append(combine(number, size, [values[n] for n in chosen]))
        if pick.random() < 0.4:
            dropped = pick.randrange(len(refs))
            del refs[dropped], values[dropped]
    for ref, value in zip(refs[::-1], values[::-1]):
        assert numpy.array_equal(ref.result(), value), f"graph {seed} has a wrong result"


with fallow.Executor(4, transport=sys.argv[1], spread=True, memory="512M", retries=100) as made:
    graphs = 0
    while not select.select([sys.stdin], [], [], 0)[0]:
        check_one(made, graphs := graphs + 1)
        print(graphs, flush=True)
