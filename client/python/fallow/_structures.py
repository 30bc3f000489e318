"""The types of ctypes: arrays, pointers and structures."""

from __future__ import annotations

import operator
import sys
from typing import Any

_LAYOUT = frozenset("_fields_ _pack_ _align_ _layout_ _anonymous_ _type_ _length_".split())
_BASES = ("Structure", "Union", "Array", "_SimpleCData", "BigEndianStructure")


def is_ctypes(kind: type) -> bool:
    return type(kind) is not type and type(kind).__module__ in ("_ctypes", "ctypes._endian")


def reduce_unnamed(kind: Any) -> tuple[Any, tuple[Any, ...]] | None:
    """For a type that every process makes for itself, such as `c_int * 3`, and for a metaclass."""
    if not (is_ctypes(kind) or kind.__module__ == "_ctypes"):
        return None
    ctypes = sys.modules["ctypes"]
    for base in (getattr(ctypes, name) for name in _BASES):
        if kind is type(base):
            return type, (base,)
    if not isinstance(element := getattr(kind, "_type_", None), type):
        return None
    is_array = issubclass(kind, ctypes.Array)
    parts: Any = (
        (operator.mul, (element, kind._length_)) if is_array else (ctypes.POINTER, (element,))
    )
    return parts if parts[0](*parts[1]) is kind else None


def layout_of(kind: type) -> dict[str, object]:
    """The attributes that must be there when it is made."""
    return {k: v for k, v in vars(kind).items() if k in _LAYOUT} if is_ctypes(kind) else {}


def is_of_layout(kind: type, name: str) -> bool:
    """Whether an attribute is one of those, or is made from them."""
    return is_ctypes(kind) and (name in _LAYOUT or type(vars(kind).get(name)).__name__ == "CField")
