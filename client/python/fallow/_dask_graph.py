"""Runs a Dask graph as tasks, so that its intermediate results stay on the nodes."""

from __future__ import annotations

import collections
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Callable, Mapping, NamedTuple

import dask.callbacks
import dask.core
import dask.local
import dask.order

from ._dask_store import is_data, split_off_stores
from ._streams import counting_apart

if TYPE_CHECKING:
    from ._executor import Executor

# How many of its own nodes the script leaves waiting, so that the workers stay busy.
_AHEAD_PER_WORKER = 16


class _Graph(NamedTuple):
    nodes: dict[Any, Any]
    needs: dict[Any, set[Any]]
    run: Callable[..., object]
    own: set[Any]
    """The keys of the nodes that the script runs."""


def _run_node(node: Any, inputs: dict[Any, object]) -> Any:
    return node(inputs)


def _read(graph: Any) -> _Graph:
    graph = dict(graph if isinstance(graph, Mapping) else graph.__dask_graph__())
    # Since 2024.12 a node is an object, where it was a tuple.
    convert = getattr(dask.local, "convert_legacy_graph", None)
    nodes, own = split_off_stores(convert(graph) if convert else graph)
    if convert:
        needs = {key: set(node.dependencies) for key, node in nodes.items()}
    else:
        needs = {key: dask.core.get_dependencies(nodes, key) for key in nodes}
    waiting = list(own)
    while waiting:  # A target must not come back from a worker as a copy.
        data = {each for each in needs[waiting.pop()] - own if is_data(nodes[each])}
        own |= data
        waiting += data
    run: Any = _run_node if convert else dask.core._execute_task
    return _Graph(nodes, needs, run, own)


def _needed_for(keys: list[Any], needs: dict[Any, set[Any]], rank: Mapping[Any, int]) -> list[Any]:
    """Each after those that it depends on, and otherwise in Dask's order."""
    ordered: dict[Any, None] = {}
    stack = [(key, False) for key in sorted(keys, key=rank.__getitem__, reverse=True)]
    while stack:
        key, has_inputs = stack.pop()
        if has_inputs:
            ordered[key] = None
        elif key not in ordered:
            stack.append((key, True))
            inputs = sorted(needs[key] - ordered.keys(), key=rank.__getitem__, reverse=True)
            stack += [(each, False) for each in inputs]
    return list(ordered)


def _submit(executor: Executor, graph: _Graph, wanted: list[Any]) -> dict[Any, Future[Any]]:
    nodes, needs, run, own = graph
    ordered = _needed_for(wanted, needs, dask.order.order(nodes))
    users = collections.Counter([*wanted, *(each for key in ordered for each in needs[key])])
    task, refs = executor._encoder.task(run), dict[Any, Future[Any]]()
    task.may_write = True
    waiting: collections.deque[tuple[Any, Any, Future[Any]]] = collections.deque()

    def run_own(leaving: int) -> None:
        while len(waiting) > leaving:
            node, inputs, future = waiting[0]
            future.set_result(run(node, {each: inputs[each].result() for each in inputs}))
            waiting.popleft()

    try:
        for place, key in enumerate(ordered):
            inputs = {each: refs[each] for each in needs[key]}
            if key in own or inputs and inputs.keys() <= own and is_data(nodes[key]):
                own.add(key)
                refs[key] = Future()
                waiting.append((nodes[key], inputs, refs[key]))
                run_own(_AHEAD_PER_WORKER * executor._max_workers)
            else:
                encoded = task.encode((nodes[key], inputs), {}, place)
                refs[key] = executor._add(executor._open_graph(), *encoded, is_lazy=True)
            for each in inputs:
                users[each] -= 1
                if not users[each]:
                    del refs[each]
        run_own(0)
        return refs.copy()
    finally:
        refs.clear()
        while waiting:
            waiting.pop()[2].cancel()


def _compute_with_callbacks(executor: Executor, graph: _Graph, keys: Any, **options: Any) -> Any:
    def submit(function: Any, batch: list[Any]) -> Future[Any]:
        is_own = not graph.own.isdisjoint(call[0] for call in batch)
        runner: Any = dask.local.synchronous_executor if is_own else executor
        future: Future[Any] = runner.submit(function, batch)
        return future

    return dask.local.get_async(submit, executor._max_workers, graph.nodes, keys, **options)


@counting_apart()
def compute(executor: Executor, graph: Any, keys: Any, **options: Any) -> Any:
    # Callbacks, such as a progress bar or a cache, are handed each result.
    if dask.callbacks.Callback.active or options.get("callbacks") or options.get("cache"):
        return _compute_with_callbacks(executor, _read(graph), keys, **options)
    refs = _submit(executor, _read(graph), list(dask.core.flatten([keys])))
    try:
        return dask.local.nested_get(keys, {key: refs[key].result() for key in refs})
    finally:
        refs.clear()  # That cancels what has not started.
