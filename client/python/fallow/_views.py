from __future__ import annotations

from typing import Any


def view_of(data: Any, name: str) -> memoryview:
    dtype = getattr(data, "dtype", None)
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
