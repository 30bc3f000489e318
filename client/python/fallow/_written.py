"""On a worker: what its initializer has written, which the caller's values do not replace."""

from __future__ import annotations

import hashlib
import types
from typing import Any, Iterator, Optional

from ._pickler import dump_on_worker

# The keys that were written in a dict or an object. None is all of the value.
Tree = Optional[dict[Any, "Tree"]]
# By the keys that lead to each, its digests from before and after the initializer. A dict that was
# empty has none, since the script's keys can be added to it.
Filled = dict[tuple[Any, ...], set[Optional[bytes]]]

_DEEPEST = 8


def entries_of(value: object) -> dict[Any, Any] | None:
    if isinstance(value, dict):
        return value
    is_open = not isinstance(value, (type, types.ModuleType, list, set, bytearray))
    return getattr(value, "__dict__", None) if is_open and not hasattr(value, "dtype") else None


def differ(before: object, after: object) -> bool:
    try:
        return dump_on_worker(before) != dump_on_worker(after)
    except Exception:
        return True


def find_written(before: object, after: object, depth: int = 0) -> Tree:
    """For two that differ."""
    old, new = entries_of(before), entries_of(after)
    is_filled = isinstance(before, dict) and not before
    if (
        old is None
        or new is None
        or type(before) is not type(after)
        or is_filled
        or depth > _DEEPEST
    ):
        return None
    tree: dict[Any, Tree] = dict.fromkeys(old.keys() ^ new.keys())
    for key in old.keys() & new.keys():
        if differ(old[key], new[key]):
            tree[key] = find_written(old[key], new[key], depth + 1)
    return tree or None


def _is_table(value: object) -> bool:
    """Or an array."""
    return any(hasattr(type(value), name) for name in ("dtype", "dtypes", "tocsr"))


def digest_of_value(value: Any) -> bytes | None:
    try:  # A copy of a table has one layout, whatever has been read from it.
        return hashlib.sha256(dump_on_worker(value.copy() if _is_table(value) else value)).digest()
    except Exception:
        return None


def written_places(tree: Tree, space: Any, key: object) -> Iterator[tuple[Any, object]]:
    """A mapping and a key for each value that was written as a whole."""
    if key in space and tree is None:
        yield space, key
    for name, inner in (tree or {}).items() if key in space else ():
        yield from written_places(inner, entries_of(space[key]) or {}, name)


def find_filled(tree: Tree, before: Any, after: object, originals: set[int]) -> Filled:
    """Those that were written in place, and as a whole."""
    if tree is None or _is_table(before):
        if id(after) not in originals or type(before) is not type(after):
            return {}
        is_empty_dict = isinstance(before, dict) and not before
        return {(): set() if is_empty_dict else {digest_of_value(before), digest_of_value(after)}}
    old, new = entries_of(before) or {}, entries_of(after) or {}
    found: Filled = {}
    for key in tree.keys() & old.keys() & new.keys():
        inner = find_filled(tree[key], old[key], new[key], originals)
        found |= {(key, *path): digests for path, digests in inner.items()}
    return found


def _at(value: object, path: tuple[Any, ...]) -> Any:
    for key in path:
        value = (entries_of(value) or {}).get(key)
    return value


def _by_keys(tree: Tree, path: tuple[Any, ...], own: dict[Any, Any]) -> Tree:
    if tree is None:
        return dict.fromkeys(own)
    return {**tree, path[0]: _by_keys(tree[path[0]], path[1:], own)} if path else tree


def merge_keys(tree: Tree, filled: Filled, own: object, callers: object) -> Tree:
    """A dict that was empty is the worker's as a whole, until the script adds to it."""
    for path, digests in filled.items():
        if not digests and isinstance(now := _at(callers, path), dict) and now:
            tree = _by_keys(tree, path, _at(own, path) or {})
    return tree


def find_conflict(filled: Filled, own: object, callers: object) -> tuple[Any, ...] | None:
    """The path to one that the script has changed too."""
    for path, digests in filled.items():
        now, kind = _at(callers, path), type(_at(own, path))
        if digests and isinstance(now, kind) and digest_of_value(now) not in digests:
            return path
    return None


def fill(target: Any, source: Any) -> None:
    """Gives it the contents of one that was written as a whole."""
    if target is source:
        return
    if hasattr(target, "dtype") and getattr(target, "shape", None) == source.shape:
        target[...] = source
    elif isinstance(target, (list, bytearray)):
        target[:] = source
    elif isinstance(target, set):
        target.clear()
        target.update(source)
    elif (entries := entries_of(target)) is not None:
        entries.clear()
        entries.update(entries_of(source) or {})


def carry_over(tree: dict[Any, Tree], source: object, target: object) -> Iterator[object]:
    """Copies what was written from the value in use to the caller's new one, and gives it."""
    old, new = entries_of(source), entries_of(target)
    if old is None or new is None:
        return
    for key, inner in tree.items():
        if key not in old:
            new.pop(key, None)
        elif inner is None or key not in new:
            new[key] = old[key]
            yield old[key]
        else:
            yield from carry_over(inner, old[key], new[key])
