"""Sets a checkpoint's contents in the objects that a task had before it came to `restore`."""

from __future__ import annotations

import array
import collections
import contextlib
import itertools
from typing import Any, Iterator

from ._fingerprints import Fingerprint, is_constant, members_of
from ._pickler import PROTOCOL
from ._sharing import numpys
from ._streams import is_generator, restore, save

# How far into a checkpoint's value such an object is looked for.
_DEPTH = 3
_WIDTH = 64


def _items_of(value: Any) -> dict[Any, Any]:
    if isinstance(value, (tuple, list)):
        return dict(enumerate(value[:_WIDTH]))
    if is_constant(value) or isinstance(value, type) or callable(value):
        return {}
    items = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return dict(itertools.islice(items.items(), _WIDTH))


def parts_of(value: object, depth: int = _DEPTH) -> Iterator[object]:
    """Itself, and the objects near its top."""
    yield value
    for item in _items_of(value).values() if depth else ():
        yield from parts_of(item, depth - 1)


def _replace_parts(value: Any, others: dict[int, object], depth: int = _DEPTH) -> Any:
    """`others` has the ids of some of `parts_of` it."""
    if id(value) in others or not depth:
        return others.get(id(value), value)
    old = _items_of(value)
    new = {key: _replace_parts(item, others, depth - 1) for key, item in old.items()}
    changes = {key: item for key, item in new.items() if item is not old[key]}
    if changes and isinstance(value, tuple):
        return tuple.__new__(type(value), [changes.get(*pair) for pair in enumerate(value)])
    for key, item in changes.items():
        (value if isinstance(value, (list, dict)) else vars(value))[key] = item
    return value


def _set_items(target: Any, source: Any) -> None:
    if isinstance(target, (list, bytearray, array.array)):
        target[:] = source
    elif isinstance(target, (set, collections.deque)):
        target.clear()
        target.update(source) if isinstance(target, set) else target.extend(source)
    elif isinstance(target, dict):
        target.clear()
        for key, item in source.items():
            target[key] = item


def _set_contents(target: Any, source: Any) -> None:
    if is_generator(target):
        restore(target, save(source))
    elif hasattr(target, "__array__") and hasattr(target, "dtype") and not hasattr(target, "iloc"):
        target[...] = source
    elif hasattr(target, "__setstate__"):
        target.__setstate__(source.__reduce_ex__(PROTOCOL)[2])
        getattr(target, "_item_cache", {}).clear()  # A DataFrame's old columns.
    else:
        _set_items(target, source)
        members = members_of(source)
        # What its own __getstate__ leaves out is not gone.
        is_whole = getattr(type(target), "__getstate__", 0) is getattr(object, "__getstate__", 0)
        for name in members_of(target).keys() - members.keys() if is_whole else ():
            object.__delattr__(target, name)
        for name, member in members.items():
            object.__setattr__(target, name, member)


def _has_any(value: object, copies: list[object]) -> bool:
    """Or a view of one."""
    objects, kind = Fingerprint(value).objects, numpys("ndarray")
    arrays = [
        [each for each in some if isinstance(each, kind)] for some in (copies, objects.values())
    ]
    return any(id(each) in objects for each in copies) or any(
        numpys("may_share_memory")(*pair) for pair in itertools.product(*arrays)
    )


def set_in_place(value: object, pairs: list[tuple[Any, Any]]) -> tuple[object, bool]:
    """Each pair is an object and its copy in `value`. Gives the value with the objects instead,
    and whether that has worked."""
    if not (pairs := [(target, copy) for target, copy in pairs if target is not copy]):
        return value, True
    originals = {id(copy): target for target, copy in pairs}
    wanted = [Fingerprint(copy).digest for _, copy in pairs]
    for target, copy in pairs:
        with contextlib.suppress(Exception):  # It may be read-only, and as it should be.
            _set_contents(target, copy)
        _replace_parts(target, originals)
    value = _replace_parts(value, originals)
    is_set = wanted == [Fingerprint(target).digest for target, _ in pairs]
    return value, is_set and not _has_any(value, [copy for _, copy in pairs])
