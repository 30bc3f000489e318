"""On a worker: what its initializer has written, which the caller's values do not replace."""

from __future__ import annotations

import hashlib
import types
from typing import Any, Iterator, Optional

from ._pickler import dump_on_worker

# The keys that were written in a dict or an object. None is all of the value.
Tree = Optional[dict[Any, "Tree"]]
# By the keys that lead to each, its digests from before and after the initializer.
Tables = dict[tuple[Any, ...], set[Optional[bytes]]]

_DEEPEST = 8


def _entries(value: object) -> dict[Any, Any] | None:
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
    old, new = _entries(before), _entries(after)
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
    """Or an array. What was written in one cannot be merged with the script's changes."""
    return any(hasattr(type(value), name) for name in ("dtype", "dtypes", "tocsr"))


def _digest_of(table: Any) -> bytes | None:
    try:  # A copy has one layout, whatever has been read from it.
        return hashlib.sha256(dump_on_worker(table.copy())).digest()
    except Exception:
        return None


def find_tables(tree: Tree, before: Any, after: object, originals: set[int]) -> Tables:
    """Those that were written in place."""
    if _is_table(before):
        return {(): {_digest_of(before), _digest_of(after)}} if id(after) in originals else {}
    old, new = _entries(before) or {}, _entries(after) or {}
    found: Tables = {}
    for key in (tree or {}).keys() & old.keys() & new.keys():
        inner = find_tables((tree or {})[key], old[key], new[key], originals)
        found |= {(key, *path): digests for path, digests in inner.items()}
    return found


def check_tables(tables: Tables, value: object, name: object) -> None:
    for path, digests in tables.items():
        table = value
        for key in path:
            table = (_entries(table) or {}).get(key)
        if _is_table(table) and _digest_of(table) not in digests:
            raise RuntimeError(
                f"the initializer wrote into {'.'.join(map(str, (name, *path)))!r}, and the script"
                " has changed it since. A task cannot see both changes. Make the initializer's"
                " change in the script, or let it write to a variable of its own"
            )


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
    elif (entries := _entries(target)) is not None:
        entries.clear()
        entries.update(_entries(source) or {})


def carry_over(tree: dict[Any, Tree], source: object, target: object) -> Iterator[object]:
    """Copies what was written from the value in use to the caller's new one, and gives it."""
    old, new = _entries(source), _entries(target)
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
