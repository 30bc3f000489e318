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
from typing import Any, Callable, Container, Iterator, NamedTuple

from . import _native
from ._structures import is_ctypes

# Past this many, arrays whose bounds overlap are taken to share memory.
_MOST_COMPARED = 32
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
    """Whether an instance may be one. Other arrays than NumPy's plain ones are reduced to those."""
    if kind.__name__ == "ndarray":
        return kind.__module__ == "numpy"
    return kind in _OF_DICTS or kind is memoryview or is_ctypes(kind)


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


def _bounds(array: Any) -> tuple[int, int]:
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides)]
    start = address_of(array) + sum(reach for reach in reaches if reach < 0)
    return start, start + sum(map(abs, reaches)) + array.itemsize


def _overlapping(arrays: list[Any]) -> Iterator[list[Any]]:
    group: list[Any] = []
    end = 0
    for array in sorted(arrays, key=_bounds):
        start, stop = _bounds(array)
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


def _regions_of(root: Any, arrays: list[Any]) -> Iterator[_Region]:
    """The parts of it that several of these use. A pickle brings no more of it than those."""
    import numpy

    whole = numpy.asarray(root) if isinstance(root, numpy.ndarray) else numpy.frombuffer(root, "u1")
    if not (whole.flags.forc and whole.flags.writeable) or whole.dtype.kind == "T":
        return
    whole = whole.ravel("K") if whole.dtype.hasobject else whole.ravel("K").view("u1")
    first, size = address_of(whole), whole.itemsize
    for group in _overlapping(arrays):
        pairs = itertools.combinations(group, 2)
        shares = (numpy.may_share_memory(*pair, _MOST_WORK) for pair in pairs)
        if len(group) > _MOST_COMPARED or any(shares):
            start, end = _bounds(group[0])[0], max(_bounds(array)[1] for array in group)
            memory = whole[(start - first) // size : -((first - end) // size)]
            yield _Region(*_bounds(memory), memory)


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
            if type(view) in _OF_DICTS:
                return _OF_DICTS[type(view)], (_base_of(view),)
            if not is_array:
                return _reduce_buffer(view, root)
            return _reduce_array(view, root, _native.address_of(root)) if view.size else None
        if not (is_array and view.size and (regions := self._regions.get(id(root)))):
            return None
        start, end = _bounds(view)
        region = regions[bisect.bisect(regions, (start + 1,)) - 1]
        if view is region.memory:
            return _reduce_objects(view) if view.dtype.hasobject else None
        is_inside = region.start <= start and end <= region.end
        return _reduce_array(view, region.memory, region.start) if is_inside else None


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
    array = numpys("ndarray")
    by_root: dict[int, list[Any]] = {}
    for view in views:
        if type(view) is array and view.size:
            by_root.setdefault(id(root_of(view)), []).append(view)
    regions = {}
    for key, some in by_root.items():
        if some[1:] and key not in roots and (found := list(_regions_of(root_of(some[0]), some))):
            regions[key] = found
    return Sharing(roots, regions) if roots or regions else None


def _reduce_array(array: Any, memory: object, start: int) -> Any:
    layout = array.shape, array.dtype, array.strides
    return _make_array, (memory, address_of(array) - start, layout, array.flags.writeable)


def _make_array(memory: Any, offset: int, layout: tuple[Any, ...], is_writable: bool) -> object:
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
