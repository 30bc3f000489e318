"""Views of arrays, buffers and dicts.

One rule holds for all: a view is pickled as a copy, unless the same pickle has something else with
the same contents. Then the contents go once, and it is a view of them again.
"""

from __future__ import annotations

import bisect
import collections
import gc
import itertools
import sys
import types
from typing import Any, Callable, Container, Iterable, Iterator, NamedTuple

from . import _native
from ._structures import is_ctypes

# Past this many pairs, arrays whose bounds overlap are taken to share memory.
_MOST_COMPARED = 500
_MOST_WORK = 100_000


def _make_proxy(mapping: Any) -> object:
    return types.MappingProxyType(mapping)


# How each is made from its dict.
_OF_DICTS: dict[type, Callable[[Any], object]] = {types.MappingProxyType: _make_proxy} | {
    type(getattr(kind(), name)()): getattr(kind, name)
    for kind in (dict, collections.OrderedDict)
    for name in ("keys", "values", "items")
}


def is_view(kind: type) -> bool:
    """Whether an instance may be one."""
    is_array = issubclass(kind, numpys("ndarray"))
    return is_array or kind in _OF_DICTS or kind is memoryview or is_ctypes(kind)


def numpys(name: str) -> Any:
    """Without importing it. Until then there is a stand-in that nothing is an instance of."""
    return getattr(sys.modules.get("numpy"), name, ())


def _base_of(view: Any) -> Any:
    kind = type(view)
    if kind in _OF_DICTS:
        return gc.get_referents(view)[0]
    if is_ctypes(kind):
        if view._b_base_ is not None:
            return view._b_base_
        held = view._objects.values() if type(view._objects) is dict else [view._objects]
        return next((each for each in held if type(each) is memoryview), None)
    # A structured row, or what `as_strided` puts between two arrays.
    return view.base if isinstance(view, numpys("void")) or kind.__name__ == "DummyArray" else None


def root_of(view: Any) -> Any:
    """The array, buffer or dict whose contents it shows, which may be itself."""
    root, array = view, numpys("ndarray")
    while view is not None:
        kind = type(view)
        if kind is array or issubclass(kind, array):
            root, view = view, view.base
        elif kind is memoryview:
            view = view.obj
        elif kind is bytearray or kind is bytes:
            return view if kind is bytearray else root
        elif kind in _OF_DICTS:
            root = view = _base_of(view)
        else:
            is_root = issubclass(kind, bytearray) or kind.__module__ == "array" or is_ctypes(kind)
            root, view = view if is_root else root, _base_of(view)
    return root


def address_of(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


def bounds_of(array: Any) -> tuple[int, int]:
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides)]
    start = address_of(array) + sum(reach for reach in reaches if reach < 0)
    return start, start + sum(map(abs, reaches)) + array.itemsize


def overlapping(arrays: list[Any]) -> Iterator[list[Any]]:
    group: list[Any] = []
    end = 0
    for array in sorted(arrays, key=bounds_of):
        start, stop = bounds_of(array)
        if start >= end and group:
            yield group
            group = []
        group.append(array)
        end = max(end, stop)
    yield group


class _Region(NamedTuple):
    start: int
    end: int
    memory: Any


def by_root(objects: Iterable[object]) -> dict[int, list[Any]]:
    """The arrays among them."""
    found: dict[int, list[Any]] = {}
    array = numpys("ndarray")
    for each in objects:
        if issubclass(type(each), array) and array.size.__get__(each):
            found.setdefault(id(root_of(each)), []).append(each)
    return found


def share_memory(pairs: Iterable[tuple[Any, Any]]) -> bool:
    import numpy

    return any(
        count == _MOST_COMPARED
        or numpy.may_share_memory(numpy.asarray(one), numpy.asarray(other), _MOST_WORK)
        for count, (one, other) in enumerate(pairs)
    )


def memory_between(root: Any, start: int, end: int) -> Any:
    """A flat view of as much of that as it has, or None if nothing can write to such a view."""
    import numpy

    whole = numpy.asarray(root) if isinstance(root, numpy.ndarray) else numpy.frombuffer(root, "u1")
    if not (whole.flags.forc and whole.flags.writeable) or whole.dtype.kind == "T":
        return None
    whole = whole.ravel("K") if whole.dtype.hasobject else whole.ravel("K").view("u1")
    first, size = address_of(whole), whole.itemsize
    return whole[max(start - first, 0) // size : -((first - end) // size)]


def _regions_of(root: Any, arrays: list[Any]) -> Iterator[_Region]:
    """The parts of it that several of these use. A pickle brings no more of it than those."""
    for group in overlapping(arrays):
        if share_memory(itertools.combinations(group, 2)):
            start, end = bounds_of(group[0])[0], max(bounds_of(array)[1] for array in group)
            if (memory := memory_between(root, start, end)) is not None:
                yield _Region(*bounds_of(memory), memory)


class Sharing:
    """What the views in one pickle share."""

    def __init__(self, roots: Container[int], regions: dict[int, list[_Region]]) -> None:
        self._roots = roots
        """The ids of the dicts and buffers that are in the pickle themselves."""
        self._regions = regions

    def reduce(self, view: Any) -> Any:
        """None if it shares nothing."""
        root, is_array = root_of(view), type(view) is numpys("ndarray")
        if id(root) in self._roots and root is not view:
            return reduce_on(view, root)
        if not (is_array and view.size and (regions := self._regions.get(id(root)))):
            return None
        start, end = bounds_of(view)
        region = regions[bisect.bisect(regions, (start + 1,)) - 1]
        if view is region.memory:
            return _reduce_objects(view) if view.dtype.hasobject else None
        is_inside = region.start <= start and end <= region.end
        return reduce_on(view, region.memory) if is_inside else None


def _may_show_pickled(view: Any) -> bool:
    """Whether its root may be a dict or a buffer that is in the pickle itself."""
    if getattr(view, "base", view) is None:
        return False
    root = root_of(view)
    if type(root) is bytearray:  # An unpickled array's is held only by that and by this function.
        return sys.getrefcount(root) > 3
    return root is not view and not isinstance(root, numpys("ndarray"))


def find_sharing(views: list[Any], pickler: Any) -> Sharing | None:
    """Among those that a first try has met."""
    roots = {id(root_of(view)) for view in views if _may_show_pickled(view)}
    if roots:
        roots &= pickler.memo.copy().keys()
    elif len(views) == 1:
        return None
    regions = {}
    for key, some in by_root(views).items():
        if some[1:] and key not in roots and (found := list(_regions_of(root_of(some[0]), some))):
            regions[key] = found
    return Sharing(roots, regions) if roots or regions else None


def reduce_on(view: Any, memory: object) -> Any:
    """As a view of the dict or the buffer that it shows, or None if it cannot be made one."""
    if type(view) in _OF_DICTS:
        return _OF_DICTS[type(view)], (_base_of(view),)
    if type(view) is not numpys("ndarray"):
        return _reduce_buffer(view, memory)
    offset, layout = address_of(view) - _native.address_of(memory), (
        view.shape,
        view.dtype,
        view.strides,
    )
    return (make_array, (memory, offset, layout, view.flags.writeable)) if view.size else None


def make_array(memory: Any, offset: int, layout: tuple[Any, ...], is_writable: bool) -> object:
    import numpy

    shape, dtype, strides = layout
    view: Any = numpy.ndarray(shape, dtype, memory, offset, strides)
    view.flags.writeable &= is_writable
    return view


def _reduce_objects(array: Any) -> Any:
    """It has its memory before its items are made, since they may hold views of it."""
    return numpys("empty"), (array.shape, array.dtype), array.copy(), None, None, _fill


def _fill(array: Any, items: object) -> None:
    array[...] = items


def _reduce_buffer(view: Any, root: object) -> Any:
    """For a memoryview, or a part of a ctypes object."""
    if not memoryview(view).c_contiguous:
        return None
    offset = _native.address_of(view) - _native.address_of(root)
    if type(view) is memoryview:
        return reduce_memoryview(view, root, offset)
    return _make_ctypes, (type(view), root, offset)


def _make_ctypes(kind: Any, memory: object, offset: int) -> object:
    return kind.from_buffer(memory, offset)


def reduce_memoryview(view: memoryview, memory: object = None, offset: int = 0) -> Any:
    """cloudpickle would turn it into bytes."""
    if len(view.format) > 1 or not view.nbytes:  # A cast cannot make these.
        return NotImplemented
    layout = view.nbytes, view.format, view.shape, view.readonly
    return _make_memoryview, (bytearray(view) if memory is None else memory, offset, *layout)


def _make_memoryview(
    memory: Any, offset: int, size: int, code: str, shape: Any, is_read_only: bool
) -> object:
    view = memoryview(memory).cast("B")[offset : offset + size].cast(code, shape)
    return view.toreadonly() if is_read_only else view
