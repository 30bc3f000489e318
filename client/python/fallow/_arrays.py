"""NumPy arrays that are more than their values: their layout, their class, and mapped files."""

from __future__ import annotations

import copyreg
import functools
import mmap
import operator
import os
from typing import Any, Callable

from ._sharing import address_of, root_of


def reducer_for(kind: type, base: type) -> Callable[[Any], Any] | None:
    """For a type that has the way of pickling of `base`, which is one of NumPy's."""
    import numpy

    if issubclass(kind, numpy.void):
        return _reduce_row
    if issubclass(kind, numpy.memmap):
        return reduce_mapped
    if base.__name__ in ("ndarray", "MaskedArray") and kind.__dictoffset__:
        return None if copyreg._slotnames(kind) else _reduce_subclass  # type: ignore[attr-defined]
    return None


def _reduce_row(row: Any) -> Any:
    """That of a structured array is a view of it."""
    import numpy

    return (operator.getitem, (numpy.asarray(row), ())) if row.dtype.names else NotImplemented


def is_reduced_to_plain(reducer: object) -> bool:
    return reducer is _reduce_subclass or reducer is reduce_mapped


def reduce_as_view(array: Any) -> Any:
    """For a class with its own pickling. That is given a copy, and so brings the attributes."""
    import numpy

    plain = numpy.asarray(array)
    copy = _view_with(plain.copy("K"), type(array))
    _take_attributes(copy, (array, {}))
    arrays = {k: v for k, v in getattr(array, "__dict__", {}).items() if type(v) is numpy.ndarray}
    return _view_with, (plain, type(array)), (copy, arrays), None, None, _take_attributes


def _view_with(array: Any, kind: type) -> object:
    return array.view(kind)


def _take_attributes(array: object, sources: tuple[object, dict[str, object]]) -> None:
    copy, kind = sources[0], type(array)
    if not isinstance(copy, kind):
        raise TypeError(
            f"a {kind.__name__} shares its memory with another array, but is unpickled as a"
            f" {type(copy).__name__}, which cannot. Use a copy of it"
        )
    getattr(array, "__dict__", {}).update(getattr(copy, "__dict__", {}), **sources[1])
    for name in copyreg._slotnames(kind):  # type: ignore[attr-defined]
        if hasattr(copy, name):
            object.__setattr__(array, name, getattr(copy, name))


def _reduce_subclass(array: Any) -> Any:
    """As a plain view and its attributes, such as a mask, so that each may share its memory."""
    import numpy

    arguments = numpy.asarray(array), type(array)
    return _view_as, arguments, _without_maps(vars(array)), None, None, _add_attributes


def _without_maps(attributes: dict[str, Any]) -> dict[str, object]:
    """A masked array takes over a memmap's attributes, in some dicts of its own too."""
    if attributes.get("_mmap") is None:
        return attributes
    inner = {k: _without_maps(v) for k, v in attributes.items() if type(v) is dict}
    return attributes | inner | {"_mmap": None}


@functools.cache
def _blank_subclass() -> type:
    import numpy

    return type("Blank", (numpy.ndarray,), {})


def _view_as(array: Any, kind: type) -> object:
    """Without running `__array_finalize__`, since the attributes follow."""
    view = array.view(_blank_subclass())
    view.__class__ = kind
    return view


def _add_attributes(array: object, attributes: dict[str, object]) -> None:
    vars(array).update(attributes)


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
    address = address_of(array)
    with open("/proc/self/maps", "rb") as maps:
        for line in maps:
            start, _, end = line.partition(b" ")[0].partition(b"-")
            if int(start, 16) <= address < int(end, 16):
                return line.endswith(b" (deleted)\n") or b"/.nfs" in line
    return False


class CopyOnWrite(mmap.mmap):
    """On a worker, holds globals. What a task writes there is as private as any other memory."""

    def __new__(cls, descriptor: int) -> CopyOnWrite:
        return super().__new__(cls, descriptor, 0, access=mmap.ACCESS_COPY)  # type: ignore


def is_mapped(array: Any) -> bool:
    """Whether other processes may see what is written to it."""
    base = getattr(root_of(array), "base", None)
    memory = base.obj if isinstance(base, memoryview) else base
    is_shared = isinstance(memory, mmap.mmap) and not isinstance(memory, CopyOnWrite)
    return is_shared and bool(array.size and array.flags.writeable)


def reduce_mapped(array: Any) -> Any:
    """What a task writes to mapped memory must reach its file, or else be an error."""
    if not is_mapped(array):
        return NotImplemented
    root = root_of(array)
    if not hasattr(root, "mode"):  # Shared memory, which another node cannot map.
        return _read_only, (array.copy(),)
    if root.mode not in ("r+", "w+") or not os.path.isfile(root.filename or ""):
        return NotImplemented
    if _is_unlinked(array):
        return _read_only, (array.copy(),)
    root.flush()
    offset = root.offset + address_of(array) - address_of(root)
    layout = array.shape, array.dtype, array.strides
    return _map_again, (str(root.filename), offset, layout, not hasattr(array, "mode"))
