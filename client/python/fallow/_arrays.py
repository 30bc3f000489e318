"""NumPy arrays that are more than their values: views of each other, and mapped files."""

from __future__ import annotations

import itertools
import mmap
import os
from typing import Any, Iterable, Iterator

# Past this many, arrays whose bounds overlap are taken to share memory.
_MOST_COMPARED = 32


def root_of(array: Any) -> Any:
    """The array whose memory it uses."""
    while hasattr(array.base, "dtype") and hasattr(array.base, "base"):
        array = array.base
    return array


def _address(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


def _bounds(array: Any) -> tuple[int, int]:
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides)]
    start = _address(array) + sum(reach for reach in reaches if reach < 0)
    return start, start + sum(map(abs, reaches)) + array.itemsize


def _make_view(memory: Any, offset: int, layout: tuple[Any, ...], is_writable: bool) -> object:
    import numpy

    shape, dtype, strides = layout
    view: Any = numpy.ndarray(shape, dtype, memory, offset, strides)
    view.flags.writeable &= is_writable
    return view


def _view_in(memory: object, start: int, array: Any) -> tuple[object, ...]:
    layout = array.shape, array.dtype, array.strides
    return _make_view, (memory, _address(array) - start, layout, array.flags.writeable)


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


def reduce_views(arrays: Iterable[Any]) -> dict[int, object]:
    """By id, for those that share memory. They do so again when unpickled, and bring no more."""
    import numpy

    by_root: dict[int, list[Any]] = {}
    for array in arrays:
        root = root_of(array)
        if array.size and root.flags.forc and root.flags.writeable and not root.dtype.hasobject:
            by_root.setdefault(id(root), []).append(array)
    parts: dict[int, object] = {}
    for group in (group for each in by_root.values() if each[1:] for group in _overlapping(each)):
        pairs = itertools.combinations(group, 2)
        if len(group) > _MOST_COMPARED or any(itertools.starmap(numpy.shares_memory, pairs)):
            root, start = numpy.asarray(root_of(group[0])), _bounds(group[0])[0]
            end = max(_bounds(array)[1] for array in group)
            memory = root.ravel("K").view("u1")[start - _address(root) : end - _address(root)]
            parts.update({id(array): _view_in(memory, start, array) for array in group})
    return parts


def _transposed(array: Any, axes: list[int]) -> object:
    return array.transpose(axes)


def reduce_dense(array: Any) -> Any:
    """Pickling an ordinary dtype takes longer than all the rest of a small array."""
    dtype = array.dtype
    if dtype.isbuiltin != 1 or dtype.kind not in "biufc":
        return NotImplemented
    make, arguments, *rest = array.__reduce_ex__(5)
    return make, tuple([dtype.char if each is dtype else each for each in arguments]), *rest


def reduce_strided(array: Any) -> Any:
    """NumPy would copy it in C order, and the order in memory decides how a sum is rounded."""
    axes = sorted(range(array.ndim), key=lambda axis: -abs(int(array.strides[axis])))
    if 0 in array.strides:
        axes.sort()
    if axes == sorted(axes) and array.dtype.isnative:  # NumPy would also swap the bytes.
        return NotImplemented
    return _transposed, (array.transpose(axes).copy(), list(map(axes.index, range(array.ndim))))


def _map_again(path: str, offset: int, layout: tuple[Any, ...], is_plain: bool) -> object:
    import numpy

    whole = numpy.memmap(path, mode="r+")
    view = numpy.ndarray.__new__(numpy.memmap, layout[0], layout[1], whole, offset, layout[2])
    vars(view).update(vars(whole))
    return numpy.asarray(view) if is_plain else view


def _read_only(array: Any) -> object:
    array.flags.writeable = False
    return array


def _is_unlinked(array: Any) -> bool:
    """Of the file that it maps, whose name another file may have by now."""
    address = _address(array)
    with open("/proc/self/maps", "rb") as maps:
        for line in maps:
            start, _, end = line.partition(b" ")[0].partition(b"-")
            if int(start, 16) <= address < int(end, 16):
                return line.endswith(b" (deleted)\n") or b"/.nfs" in line
    return False


def reduce_mapped(array: Any) -> Any:
    """What a task writes to mapped memory must reach its file, or else be an error."""
    root = root_of(array)
    memory = root.base.obj if isinstance(root.base, memoryview) else root.base
    if not (isinstance(memory, mmap.mmap) and array.size and array.flags.writeable):
        return NotImplemented
    if not hasattr(root, "mode"):  # Shared memory, which another node cannot map.
        return _read_only, (array.copy(),)
    if root.mode not in ("r+", "w+") or not os.path.isfile(root.filename or ""):
        return NotImplemented
    if _is_unlinked(array):
        return _read_only, (array.copy(),)
    root.flush()
    offset = root.offset + _address(array) - _address(root)
    layout = array.shape, array.dtype, array.strides
    return _map_again, (str(root.filename), offset, layout, not hasattr(array, "mode"))
