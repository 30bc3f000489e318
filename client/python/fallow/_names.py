"""What errors call a task. native/call_names.hpp finds the name again from a call's input."""

from __future__ import annotations

import functools
import os
import types

from ._plan import apply

_LONGEST = 255


def name_of(function: object) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    if isinstance(function, types.FunctionType) and function.__name__ == "<lambda>":
        code = function.__code__
        return f"<lambda> at {os.path.basename(code.co_filename)}:{code.co_firstlineno}"
    try:
        # Not through __getattr__, which is the user's code.
        name = object.__getattribute__(function, "__qualname__")
    except AttributeError:
        is_known = isinstance(function, (type, types.MethodType))
        name = getattr(function, "__qualname__", None) if is_known else None
    return name if isinstance(name, str) and name else type(function).__qualname__


def name_of_task(function: object) -> bytes:
    """Empty for `apply`, whose calls each have a suffix."""
    name = "" if function is apply else name_of(function)
    return name.encode(errors="backslashreplace")[:_LONGEST]


def name_as_suffix(function: object) -> bytes:
    """To follow a pickle, whose reader stops before it."""
    name = name_of_task(function)
    return name + bytes([len(name)])
