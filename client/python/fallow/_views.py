from __future__ import annotations

import sys
from typing import Any


_PLAIN_ARRAYS = frozenset({"ndarray", "memmap", "matrix", "recarray"})


def refuse_more_than_numbers(data: Any, name: str) -> None:
    """A mask, labels or units would be dropped in silence."""
    kind, numpy = type(data), sys.modules.get("numpy")
    if isinstance(data, (list, tuple)):
        for item in {
            type(item): item for item in data if not isinstance(item, (list, tuple))
        }.values():
            refuse_more_than_numbers(item, name)
        for item in data:
            if isinstance(item, (list, tuple)):
                refuse_more_than_numbers(item, name)
    elif numpy is None or kind is numpy.ndarray or isinstance(data, numpy.generic):
        return
    elif hasattr(kind, "__array__") and not (
        kind.__module__.startswith("numpy") and kind.__name__ in _PLAIN_ARRAYS
    ):
        raise TypeError(
            f"{name} is of type {kind.__name__}, and only its numbers would be used, with no mask, "
            "labels or units. Pass a plain array, such as numpy.asarray gives; allgather takes any "
            "object"
        )


def message_view_of(data: Any, name: str) -> memoryview:
    """For memory that another rank reads or writes, knowing nothing of its type."""
    if not getattr(getattr(data, "dtype", None), "isnative", True):
        raise TypeError(f"{name} is not in this machine's byte order. Convert it with astype")
    return view_of(data, name)


def view_of(data: Any, name: str) -> memoryview:
    dtype = getattr(data, "dtype", None)
    if dtype is not None:
        refuse_more_than_numbers(data, name)
    if getattr(dtype, "hasobject", False):
        raise TypeError(f"{name} holds Python objects. Give the array a dtype of numbers")
    if getattr(dtype, "kind", "") in ("m", "M"):  # Times have no buffer format.
        data = data.view("i8")
    try:
        view = memoryview(data.encode() if isinstance(data, str) else data)
    except TypeError:
        kind = type(data).__name__
        raise TypeError(f"{name} is of type {kind}. Pass an array, bytes or a Buffer") from None
    if view.format == "O":
        raise TypeError(f"{name} holds Python objects. Give the array a dtype of numbers")
    if not view.c_contiguous and name == "out":
        raise ValueError("out is not C-contiguous. Pass an array that is, and copy from that")
    if not view.c_contiguous:
        raise ValueError(f"{name} is not C-contiguous. Pass it through numpy.ascontiguousarray")
    if name == "out" and view.readonly:
        raise ValueError("out is read-only. Pass an array, a bytearray or a Buffer")
    return view
