"""Keeps the order of a set, which follows from the size and the history of its hash table.

No method of a set can bring those about, so this writes the table. CPython's `setobject.h` has the
layout. A copy whose items have other hashes, as objects with other ids have, keeps its own order.
"""

from __future__ import annotations

import array
import functools
import itertools
import operator
import pickle
from typing import Any, Iterable, Iterator

_SMALL_TABLE = 8
_SLOT_BYTES = 16
_SIGNS = pickle.EMPTY_SET + pickle.MEMOIZE, pickle.FROZENSET + pickle.MEMOIZE
_EMPTY, _USED, _REMOVED = range(3)


def may_be_in(data: bytes) -> bool:
    """One byte is much quicker to look for than two."""
    return 0x8F in data and _SIGNS[0] in data or 0x91 in data and _SIGNS[1] in data


@functools.cache
def _set_object() -> Any:
    import ctypes

    words = [(name, ctypes.c_ssize_t) for name in "fill used mask table hash finger".split()]
    small = "small", ctypes.c_byte * (_SLOT_BYTES * _SMALL_TABLE)
    fields = [("head", ctypes.c_byte * object.__basicsize__), *words, small]
    kind = type(
        "SetObject", (ctypes.Structure,), {"_fields_": [*fields, ("weak", ctypes.c_void_p)]}
    )
    if ctypes.sizeof(kind) != set.__basicsize__:
        raise RuntimeError("Fallow does not know the sets of this Python. Upgrade Fallow")
    return kind


def _table_of(some: object) -> array.array[int]:
    """The address and the hash of each slot's item."""
    import ctypes

    head = [_set_object().from_address(id(some))]
    # These run no Python code, so no other thread can free the table between the steps.
    slots = map(operator.add, map(operator.attrgetter("mask"), head), [1])
    tables, sizes = map(operator.attrgetter("table"), head), map(_SLOT_BYTES.__mul__, slots)
    return array.array("q", next(map(vars(ctypes)["_string_at"], tables, sizes)))


@functools.cache
def _removed() -> int:
    """The address that marks the slot of an item that was removed."""
    some = {0}
    some.remove(0)
    return _table_of(some)[0]


def _items_of(some: Any) -> list[object]:
    base: Any = set if isinstance(some, set) else frozenset
    return list(base.__iter__(some))


def layouts_of(sets: Iterable[object]) -> Iterator[tuple[object, ...]]:
    """Of those that differ from what pickle makes, which adds the items in turn."""
    for some in sets:
        items, table = _items_of(some), _table_of(some)
        finger = _set_object().from_address(id(some)).finger
        if finger or table != _table_of(set(items)):
            states = {0: _EMPTY, _removed(): _REMOVED}
            slots = bytes(map(states.get, table[::2], itertools.repeat(_USED)))
            hashes = itertools.compress(table[1::2], map(_USED.__eq__, slots))
            yield some, items, slots, hash(tuple(hashes)), finger


def _arrange(some: Any, items: list[object], slots: bytes, digest: int, finger: int) -> None:
    # It has the copies of numbers that were unpickled first, and a `__setstate__` may change it.
    own = {item: item for item in _items_of(some)}
    hashes = tuple(map(hash, items))
    if hash(hashes) != digest or own.keys() != set(items) or len(own) != slots.count(_USED):
        return
    table = array.array("q", bytes(_SLOT_BYTES * len(slots)))
    entries = zip(map(id, map(own.get, items)), hashes)
    for slot in itertools.compress(itertools.count(0, 2), slots):
        is_used = slots[slot // 2] == _USED
        table[slot], table[slot + 1] = next(entries) if is_used else (_removed(), -1)
    _replace_table(some, table, len(slots) - slots.count(_EMPTY), finger)


def _replace_table(some: object, table: array.array[int], fill: int, finger: int) -> None:
    """With one that has the same objects, so that their reference counts stay as they are."""
    import ctypes

    allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(
        ("PyMem_Malloc", ctypes.pythonapi)
    )
    free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_Free", ctypes.pythonapi))
    head, count = _set_object().from_address(id(some)), len(table) // 2
    old, small = head.table, ctypes.addressof(head.small)
    new = small if count == _SMALL_TABLE else allocate(_SLOT_BYTES * count)
    if not new:
        raise MemoryError
    # The garbage collector may look at the set between any two steps, and then finds it empty.
    head.mask = -1
    ctypes.memmove(new, table.buffer_info()[0], _SLOT_BYTES * count)
    head.table, head.fill, head.finger = new, fill, finger
    head.mask = count - 1
    if old != small:
        free(old)


class Arrangement:
    """Unpickling this arranges the sets that are in the same pickle."""

    def __init__(self, layouts: list[tuple[object, ...]]) -> None:
        self._layouts = layouts

    def __reduce__(self) -> tuple[object, ...]:
        return _arrange_all, (self._layouts,)


def _arrange_all(layouts: list[Any]) -> None:
    for layout in layouts:
        _arrange(*layout)
