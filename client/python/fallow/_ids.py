"""Dicts and sets that are keyed by `id`. On a worker, they are keyed by the ids of its copies."""

from __future__ import annotations

import gc
import itertools
from typing import Any, Iterable, Iterator, Mapping

# Objects lie above this, and ordinary numbers below. Some builds put large objects lower.
_LOWEST_ADDRESS = 1 << 40


def _numbers_in(keys: Iterable[object]) -> Iterator[int]:
    for key in keys:
        if type(key) is int:
            yield key
        elif type(key) is tuple:
            yield from _numbers_in(key)


def _find_objects(ids: set[int]) -> dict[int, object]:
    """Among all that are alive. The collector lists no array or string, but what holds them."""
    listed = gc.get_objects()
    held = gc.get_referents(*listed)
    unlisted = gc.get_referents(*itertools.filterfalse(gc.is_tracked, held))
    return {id(each): each for each in itertools.chain(listed, held, unlisted) if id(each) in ids}


class IdTables:
    """Unpickling this changes the keys of the tables that are in the same pickle."""

    def __init__(self, sent: Mapping[int, object]) -> None:
        """`sent` has, by id, the objects that a task gets."""
        tables = [each for each in sent.values() if isinstance(each, (dict, set))]
        keys = [{n for n in _numbers_in(table) if n % 8 == 0} for table in tables]
        numbers = set().union(*keys)
        self._objects = {number: sent[number] for number in numbers & sent.keys()}
        # The others go along, since they may be the task's arguments.
        if others := {n for n in numbers - self._objects.keys() if n > _LOWEST_ADDRESS}:
            self._objects |= _find_objects(others)
        self.tables = [table for table, some in zip(tables, keys) if some & self._objects.keys()]

    def __reduce__(self) -> tuple[object, ...]:
        return _change_keys, (self.tables, list(self._objects), list(self._objects.values()))


def _change_keys(tables: list[Any], ids: list[int], objects: list[object]) -> None:
    new_ids = dict(zip(ids, map(id, objects)))

    def changed(key: Any) -> object:
        if type(key) is tuple:
            return tuple(map(changed, key))
        return new_ids.get(key, key) if type(key) is int else key

    for table in tables:
        if isinstance(table, dict):
            items: Any = {changed(key): value for key, value in table.items()}
        else:
            items = list(map(changed, table))
        table.clear()
        table.update(items)
