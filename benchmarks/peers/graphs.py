"""The cases of `fallow-bench graphs`: graphs.py FALLOW [SYSTEM NODES SCALE].

Without a system it lists the peers and their versions. With one it times each case that it reads.
"""

# mypy: allow-untyped-calls, no-warn-return-any

import contextlib
import importlib.metadata
import importlib.util
import logging
import os
import sys
import time
from typing import Any, Callable, Iterator, NamedTuple

import numpy

WORKERS = min(len(os.sched_getaffinity(0)), 8) // 2 * 2 or 2
MEGA = 10**6


class System(NamedTuple):
    task: Callable[[Any], Callable[..., Any]]
    """Gives what submits the function."""
    put: Callable[[Any], Any]
    get: Callable[[list[Any]], list[Any]]
    actor: Callable[[type], Callable[[], Any]]
    """Gives what calls the `step` of a new one, and waits."""
    share: float = 1
    """Of the small tasks of a case, since a peer would take minutes for all."""
    scale: float = 1
    """Of the counts and sizes of all cases."""

    def count(self, tasks: float) -> int:
        return max(4, int(tasks * self.share * self.scale))


@contextlib.contextmanager
def with_fallow(nodes: int) -> Iterator[System]:
    import functools

    import fallow

    def actor(kind: type) -> Callable[[], Any]:
        step = executor.actor(kind).step
        return lambda: step().result()

    options = {"transport": "tcp", "spread": True} if nodes > 1 else {}
    with fallow.Executor(WORKERS, min_workers=WORKERS, **options) as executor:  # type: ignore
        yield System(
            lambda function: functools.partial(executor.task, function),
            executor.put,
            lambda refs: [ref.result() for ref in refs],
            actor,
        )


@contextlib.contextmanager
def with_ray(nodes: int) -> Iterator[System]:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray = importlib.import_module("ray")

    def actor(kind: type) -> Callable[[], Any]:
        handle = ray.remote(kind).remote()
        return lambda: ray.get(handle.step.remote())

    cluster = importlib.import_module("ray.cluster_utils").Cluster()
    try:
        for _ in range(nodes):
            cluster.add_node(
                num_cpus=WORKERS // nodes, object_store_memory=2 << 30, include_dashboard=False
            )
        ray.init(address=cluster.address, logging_level=logging.ERROR)
        yield System(lambda function: ray.remote(function).remote, ray.put, ray.get, actor, 0.1)
    finally:
        ray.shutdown()
        cluster.shutdown()


@contextlib.contextmanager
def with_distributed(nodes: int) -> Iterator[System]:
    import distributed

    def actor(kind: type) -> Callable[[], Any]:
        handle = client.submit(kind, actor=True).result()
        return lambda: handle.step().result()

    with distributed.Client(
        n_workers=WORKERS, threads_per_worker=1, dashboard_address=None, silence_logs=logging.ERROR
    ) as client:
        yield System(
            lambda function: lambda *args: client.submit(function, *args, pure=False),
            lambda value: client.scatter(value, hash=False),
            client.gather,
            actor,
            0.02,
        )


def increment(value: int) -> int:
    return value + 1


def sample(table: Any) -> float:
    return float(table[::512].sum())


def spin(seconds: float, *inputs: int) -> int:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass
    return 1 + max(inputs, default=0)


class Counter:
    count = 0

    def step(self) -> int:
        self.count += 1
        return self.count


def chain(system: System) -> float:
    count, submit, last = system.count(10_000), system.task(increment), 0
    start = time.perf_counter()
    for _ in range(count):
        last = submit(last)
    assert system.get([last]) == [count]
    return (time.perf_counter() - start) / count


def independent(system: System) -> float:
    count, submit = system.count(100_000), system.task(increment)
    start = time.perf_counter()
    assert sum(system.get([submit(n) for n in range(count)])) == count * (count + 1) // 2
    return (time.perf_counter() - start) / count


def actor(system: System) -> float:
    count, step = system.count(10_000), system.actor(Counter)
    step()
    start = time.perf_counter()
    assert [step() for _ in range(count)][-1] == count + 1
    return (time.perf_counter() - start) / count


def broadcast(system: System) -> float:
    table, submit = numpy.ones(int(100 * MEGA * system.scale) // 8), system.task(sample)
    start = time.perf_counter()
    shared = system.put(table)
    assert system.get([submit(shared) for _ in range(50)]) == [sample(table)] * 50
    return time.perf_counter() - start


def make_block(value: int, scale: float) -> Any:
    return numpy.full(int(64 * MEGA * scale) // 8, float(value))


def add_blocks(one: Any, other: Any) -> Any:
    return one + other


def reduction(system: System) -> float:
    make, add, take = system.task(make_block), system.task(add_blocks), system.task(sample)
    start = time.perf_counter()
    level = [make(value, system.scale) for value in range(16)]
    while level[1:]:
        level = [add(one, other) for one, other in zip(level[::2], level[1::2])]
    total = system.get([take(level.pop())])
    elapsed = time.perf_counter() - start
    assert total == [sample(make_block(sum(range(16)), system.scale))]
    return elapsed


def shortest_efficient_task(system: System, inputs_of: Callable[[int, int], range]) -> float:
    """Task Bench's METG: the time for a task at which half of the workers' time is work."""
    submit, before = system.task(spin), (0.0, 0.0)
    for seconds in (1e-6 * 2**power for power in range(16)):
        steps = max(int(16 * system.scale), system.count(min(2000, 0.05 / seconds)))
        start, row, tasks = time.perf_counter(), [submit(0.0)] * WORKERS, 0
        for step in range(steps):
            columns = [inputs_of(step, column) for column in range(WORKERS)]
            row = [
                submit(seconds, *{id(row[n]): row[n] for n in some}.values()) for some in columns
            ]
            tasks += WORKERS
        assert max(system.get(row)) == steps + 1
        each = (time.perf_counter() - start) * WORKERS / tasks
        if (efficiency := seconds / each) >= 0.5:
            return float(numpy.interp(0.5, [before[0], efficiency], [before[1], each]))
        before = efficiency, each
    return 0


def stencil(system: System) -> float:
    return shortest_efficient_task(system, lambda _, n: range(max(n - 1, 0), min(n + 2, WORKERS)))


def tree(system: System) -> float:
    return shortest_efficient_task(system, lambda _, n: range(n // 2, n // 2 + 1))


CASES = {
    case.__name__: case for case in (chain, independent, actor, broadcast, reduction, stencil, tree)
}
SYSTEMS = {"fallow": with_fallow, "ray": with_ray, "distributed": with_distributed}


def list_peers() -> None:
    if not importlib.util.find_spec("fallow"):
        sys.exit(f"{sys.executable} cannot import fallow. Set PYTHONPATH, or give --python")
    for name in list(SYSTEMS)[1:]:
        print(name, importlib.metadata.version(name)) if importlib.util.find_spec(name) else print(
            name
        )


def enter_cluster(program: str, name: str, nodes: int) -> None:
    if name == "fallow":
        before = [
            program,
            *f"local --nodes {nodes} --cores {WORKERS // nodes} --memory 8G --".split(),
        ]
    else:  # Ray would look for this machine's address, and listen there.
        before = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    os.execvp(before[0], [*before, sys.executable, *sys.argv, "entered"])


def serve(name: str, nodes: int, scale: float) -> None:
    with SYSTEMS[name](nodes) as system:
        for line in sys.stdin:
            seconds = CASES[line.strip()](system._replace(scale=scale))
            print("nanoseconds", 1e9 * seconds, flush=True)


if __name__ == "__main__":
    if not sys.argv[2:]:
        list_peers()
    elif not sys.argv[5:]:
        enter_cluster(sys.argv[1], sys.argv[2], int(sys.argv[3]))
    else:
        serve(sys.argv[2], int(sys.argv[3]), float(sys.argv[4]))
