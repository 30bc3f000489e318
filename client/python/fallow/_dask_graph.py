"""Runs a Dask graph as tasks, so that its intermediate results stay on the nodes."""

from __future__ import annotations

import collections
from typing import TYPE_CHECKING, Any, Callable, Mapping

import dask.callbacks
import dask.core
import dask.local
import dask.order

from ._refs import Ref
from ._streams import counting_apart

if TYPE_CHECKING:
    from ._executor import Executor


def _run_node(node: Any, inputs: dict[Any, object]) -> Any:
    return node(inputs)


def _read(graph: Any) -> tuple[dict[Any, Any], dict[Any, set[Any]], Callable[..., object]]:
    """Its nodes, what each depends on, and the function that runs one."""
    graph = dict(graph if isinstance(graph, Mapping) else graph.__dask_graph__())
    # Since 2024.12 a node is an object, where it was a tuple.
    if convert := getattr(dask.local, "convert_legacy_graph", None):
        nodes = convert(graph)
        return nodes, {key: set(node.dependencies) for key, node in nodes.items()}, _run_node
    needs = {key: dask.core.get_dependencies(graph, key) for key in graph}
    return graph, needs, dask.core._execute_task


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


def _submit(executor: Executor, graph: Any, wanted: list[Any]) -> dict[Any, Ref]:
    nodes, needs, run = _read(graph)
    ordered = _needed_for(wanted, needs, dask.order.order(nodes))
    users = collections.Counter([*wanted, *(each for key in ordered for each in needs[key])])
    task, refs = executor._encoder.task(run), dict[Any, Ref]()
    task.may_write = True
    try:
        for place, key in enumerate(ordered):
            inputs = {each: refs[each] for each in needs[key]}
            encoded = task.encode((nodes[key], inputs), {}, place)
            refs[key] = executor._add(executor._open_graph(), *encoded, is_lazy=True)
            for each in inputs:
                users[each] -= 1
                if not users[each]:
                    del refs[each]
        return refs.copy()
    finally:
        refs.clear()


@counting_apart()
def compute(executor: Executor, graph: Any, keys: Any, **options: Any) -> Any:
    # Callbacks, such as a progress bar or a cache, are handed each result.
    if dask.callbacks.Callback.active or options.get("callbacks") or options.get("cache"):
        return dask.local.get_async(executor.submit, executor._max_workers, graph, keys, **options)
    refs = _submit(executor, graph, list(dask.core.flatten([keys])))
    try:
        return dask.local.nested_get(keys, {key: refs[key].result() for key in refs})
    finally:
        refs.clear()  # That cancels what has not started.
