"""Finds the nodes of `dask.array.store` that a worker cannot run, as it has only a copy of the
target. Dask fuses such a node with those that compute its block, so they are taken apart again."""

from __future__ import annotations

import sys
from typing import Any, Iterator

_STORES = "store_chunk", "load_store_chunk", "load_chunk"
_ZARR_ON_DISK = "LocalStore", "DirectoryStore", "NestedDirectoryStore"


def _function_of(node: Any) -> Any:
    return node[0] if type(node) is tuple and node else getattr(node, "func", None)


def _is_store(node: Any) -> bool:
    function, module = _function_of(node), sys.modules["dask.array.core"]
    return any(function is getattr(module, name, module) for name in _STORES)


def _is_fused(node: Any) -> bool:
    return getattr(_function_of(node), "__name__", None) == "_execute_subgraph"


def _is_object(node: Any) -> bool:
    """Since Dask 2024.12, a node is one. Before that, it was made of tuples and lists."""
    return type(node).__module__ == "dask._task_spec"


def _has_store(node: Any) -> bool:
    if _is_object(node):
        parts = node.args[0].values() if _is_fused(node) else getattr(node, "args", ())
    elif type(node) in (tuple, list):
        parts = node
    else:
        return False
    return _is_store(node) or any(map(_has_store, parts))


def is_data(node: Any) -> bool:
    """Or another name for a node."""
    return type(node) is not list and not callable(_function_of(node))


def _split_fused(key: Any, node: Any) -> Iterator[tuple[Any, Any]]:
    spec = sys.modules["dask._task_spec"]
    inner, last, names, *given = node.args
    keys = {name: f"{name}-in-{key}" for name in (*inner, *names)}
    for name, value in zip(names, given):
        if isinstance(value, spec.TaskRef):
            value = spec.Alias(keys[name], value.key)
        elif not isinstance(value, spec.GraphNode):
            value = spec.DataNode(keys[name], value)
        yield keys[name], value
    for name, part in inner.items():
        yield keys[name], part.substitute(keys, key=keys[name])
    yield key, spec.Alias(key, keys[last])


def _split_tuple(key: Any, node: Any) -> Iterator[tuple[Any, Any]]:
    parts = list(node)
    for number, part in enumerate(parts):
        if type(part) in (tuple, list) and not is_data(part):
            parts[number] = f"{number}-in-{key}"
            yield parts[number], part
    yield key, type(node)(parts)


def _value_of(argument: Any, nodes: dict[Any, Any]) -> Any:
    while _is_object(argument) and is_data(argument) and not hasattr(argument, "value"):
        argument = nodes[getattr(argument, "target", argument.key)]
    return getattr(argument, "value", None) if _is_object(argument) else argument


def _is_for_workers(store: Any, nodes: dict[Any, Any]) -> bool:
    """Whether its target is a file that any process may write. A lock holds only in one."""
    if _function_of(store).__name__ == "load_chunk":  # For that, a copy is as good.
        return not (store.kwargs.get("lock", True) if _is_object(store) else store[3])
    if _is_object(store):
        target, lock = _value_of(store.args[1], nodes), store.kwargs.get("lock", True)
    else:
        target, lock = store[2], store[4]
    if type(target).__module__.startswith("zarr."):
        return not lock and type(getattr(target, "store", None)).__name__ in _ZARR_ON_DISK
    return not lock and type(target).__name__ == "memmap" and target.mode in ("r+", "w+")


def split_off_stores(graph: dict[Any, Any]) -> tuple[dict[Any, Any], set[Any]]:
    """Gives the graph to run, and the keys in it that the script must run."""
    if "dask.array.core" not in sys.modules:
        return graph, set()
    waiting = [key for key, node in graph.items() if _has_store(node)]
    nodes, stores = dict(graph), set()
    while waiting:
        node = nodes[key := waiting.pop()]
        if _is_object(node):
            parts = dict(_split_fused(key, node)) if _is_fused(node) else {}
        else:
            parts = dict(_split_tuple(key, node))
        nodes.update(parts)
        waiting += [each for each in parts if each != key and _has_store(parts[each])]
        if _is_store(node) or not parts:
            stores.add(key)
    own = {k for k in stores if not (_is_store(nodes[k]) and _is_for_workers(nodes[k], nodes))}
    return nodes if own else graph, own
