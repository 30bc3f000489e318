"""Arguments that are views of a global. On the worker they are views of its copy."""

from __future__ import annotations

import bisect
import itertools
from typing import Any, Iterator, NamedTuple

from . import _native
from ._arrays import is_mapped
from ._sharing import address_of, bounds_of, by_root, make_array, memory_between, numpys
from ._sharing import overlapping, reduce_on, root_of, share_memory
from ._values import Blob, Store, Value


class _Group(NamedTuple):
    """Arrays whose bounds overlap."""

    start: int
    end: int
    arrays: list[Any]
    whole: Any
    """One of them that has all the memory between the bounds, or None."""


def _group_of(arrays: list[Any]) -> _Group:
    start, end = bounds_of(arrays[0])[0], max(bounds_of(array)[1] for array in arrays)
    plain = (a for a in arrays if type(a) is numpys("ndarray") and a.flags.writeable)
    whole = next((a for a in plain if a.nbytes == end - start and a.flags.forc), None)
    return _Group(start, end, arrays, whole)


class GlobalViews:
    """Knows the memory that a plan's values have."""

    def __init__(self, values: list[Value], store: Store) -> None:
        self._values, self._store = values, store
        self._objects = {key: each for value in values for key, each in value.objects.items()}
        self._copies: dict[int, Blob | None] = {}
        self._groups = {
            key: list(map(_group_of, overlapping(arrays)))
            for key, arrays in by_root(self._objects.values()).items()
            if not is_mapped(arrays[0])
        }

    def among(self, views: list[Any]) -> list[Any]:
        """Those that have the root of a global, and are not one themselves."""
        return [
            view
            for view in views
            if id(view) not in self._objects
            and ((key := id(root_of(view))) in self._groups or key in self._objects)
        ]

    def _near(self, root: int, start: int, end: int) -> list[_Group]:
        groups = self._groups.get(root, [])
        near = groups[max(bisect.bisect(groups, (start,)) - 1, 0) : bisect.bisect(groups, (end,))]
        return [group for group in near if group.end > start]

    def _holder_of(self, root: Any, start: int, end: int) -> Any:
        if id(root) in self._objects and not isinstance(root, numpys("ndarray")):
            return root
        near = self._near(id(root), start, end)
        return next((g.whole for g in near if g.start <= start and end <= g.end), None)

    def missing_for(self, views: list[Any]) -> Iterator[Any]:
        """The memory that must go with the globals, where none of them has all of a view's."""
        for key, arrays in by_root(views).items():
            root = root_of(arrays[0])
            for start, end, some, _ in map(_group_of, overlapping(arrays)):
                if self._holder_of(root, start, end) is not None:
                    continue
                near = self._near(key, start, end)
                if share_memory(itertools.product(some, [a for g in near for a in g.arrays])):
                    yield from _rounded(root, min(start, near[0].start), max(end, near[-1].end))

    def reduce(self, view: Any, may_have_changed: bool) -> Any:
        """None if it shares nothing with them. A map's input may have changed since its start."""
        root = root_of(view)
        if type(view) is not numpys("ndarray"):
            is_sent = root is not view and id(root) in self._objects
            return reduce_on(view, root) if is_sent and _is_dense(root) else None
        if not view.size or (holder := self._holder_of(root, *bounds_of(view))) is None:
            return None
        return None if may_have_changed and self._differs(view, holder) else reduce_on(view, holder)

    def _differs(self, view: Any, holder: Any) -> bool:
        if view.dtype.hasobject:  # Its items are globals, as they were.
            return False
        start = _native.address_of(holder)
        if id(holder) not in self._copies:
            is_as_sent = all(v.is_current() for v in self._values if id(holder) in v.objects)
            is_array = isinstance(holder, numpys("ndarray"))
            raw = memoryview(holder.ravel("K").view("u1") if is_array else holder).cast("B")
            self._copies[id(holder)] = self._store.blob_of(raw) if is_as_sent else None
        if (copy := self._copies[id(holder)]) is None:
            return True
        layout = view.shape, view.dtype, view.strides
        sent: Any = make_array(copy.memory, address_of(view) - start, layout, False)
        return not _native.have_same_bytes(view.ravel("K"), sent.ravel("K"))


def _is_dense(root: Any) -> bool:
    return not isinstance(root, numpys("ndarray")) or root.flags.forc and not is_mapped(root)


def _rounded(root: Any, start: int, end: int) -> list[Any]:
    """So that a window that slides needs a few plans, and not one for each call."""
    unit = 1 << (end - start).bit_length() - 1
    memory = memory_between(root, start // unit * unit, -(-end // unit) * unit)
    return [] if memory is None else [memory]
