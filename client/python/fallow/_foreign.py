"""A ctypes library in one of the user's modules. Each worker has loaded its own."""

from __future__ import annotations

import functools
import hashlib
import importlib
import os
import sys
from typing import Any

from ._plan import space_of
from ._reach import is_importable

_LINK_MAP = 2  # RTLD_DI_LINKMAP
# They may differ between nodes, as for any program.
_SYSTEMS = ("/usr/lib", "/lib")


def is_foreign(value: object) -> bool:
    """A library, or one of its functions."""
    ctypes = sys.modules.get("ctypes")
    return ctypes is not None and isinstance(value, (ctypes.CDLL, ctypes._CFuncPtr))


def _library_of(value: Any) -> Any:
    library = (value._objects or {}).get("0") if callable(value) else value
    return library if isinstance(library, sys.modules["ctypes"].CDLL) else None


@functools.cache
def _digest_of(handle: int) -> str:
    """Of the file that was loaded, or nothing if it does not count."""
    ctypes = sys.modules["ctypes"]
    link = ctypes.POINTER(ctypes.c_size_t)()
    ctypes.CDLL("libdl.so.2").dlinfo(ctypes.c_void_p(handle), _LINK_MAP, ctypes.byref(link))
    with open("/proc/self/maps", "rb") as maps:
        for line in maps:
            span, *_, path = os.fsdecode(line[:-1]).split(maxsplit=5)
            start, end = (int(address, 16) for address in span.split("-"))
            if start <= link[2] < end:  # Its dynamic section.
                break
    if path.startswith(_SYSTEMS) or os.path.realpath(sys.executable) == path:
        return ""
    if not os.path.exists(path):  # The kernel has added " (deleted)".
        return "replaced"
    with open(path, "rb") as file:
        return hashlib.sha256(file.read()).hexdigest()


def _describe(kind: Any) -> Any:
    """A type or a list of them, in a form that every process agrees on."""
    ctypes = sys.modules["ctypes"]
    if kind is None or isinstance(kind, (list, tuple)):
        return kind and list(map(_describe, kind))
    if is_importable(kind) and kind.__module__ != "__main__":
        return "named", kind.__module__, kind.__qualname__
    if isinstance(kind, type) and issubclass(kind, (ctypes._Pointer, ctypes.Array)):
        return "holding", _describe(getattr(kind, "_type_")), getattr(kind, "_length_", None)
    if hasattr(kind, "_dtype_") and (kind._dtype_ is None or kind._dtype_.names is None):
        dtype = None if kind._dtype_ is None else kind._dtype_.str
        return "ndpointer", dtype, kind._ndim_, kind._shape_, kind._flags_
    return "other", getattr(kind, "__name__", "")


def _make(description: Any) -> Any:
    if description is None or isinstance(description, list):
        return description and list(map(_make, description))
    form, *parts = description
    if form == "named":
        return functools.reduce(getattr, parts[1].split("."), importlib.import_module(parts[0]))
    if form == "holding":
        inner = _make(parts[0])
        return sys.modules["ctypes"].POINTER(inner) if parts[1] is None else inner * parts[1]
    if form == "ndpointer":
        return importlib.import_module("numpy.ctypeslib").ndpointer(*parts)
    raise ImportError(
        f"the script has declared a ctypes function with {parts[0]!r}, which cannot be sent. "
        "Declare it in the module that loads the library"
    )


class Declarations:
    """Unpickling this gives the worker's library the types that the caller's has now."""

    def __init__(self, owner: object, name: object, value: object) -> None:
        self._place, self._value = (owner, name), value

    def __reduce__(self) -> tuple[object, ...]:
        value, library = self._value, _library_of(self._value)
        functions = vars(value) if value is library else {"": value}
        defaults = {"restype": sys.modules["ctypes"].c_int, "argtypes": None, "errcheck": None}
        declared = [
            (symbol, attribute, _describe(getattr(function, attribute)))
            for symbol, function in functions.items()
            for attribute, default in defaults.items()
            if is_foreign(function) and getattr(function, attribute) is not default
        ]
        digest = "" if library is None else _digest_of(library._handle)
        return _declare, (*self._place, digest, declared)


def _declare(owner: object, name: object, digest: str, declared: list[Any]) -> None:
    value = space_of(owner).get(name)
    if not is_foreign(value):  # Its module loads it on first use.
        return
    library = _library_of(value)
    if digest and library is not None and _digest_of(library._handle) not in ("", digest):
        raise ImportError(
            f"the library {library._name!r} on {os.uname().nodename} is not the one that the "
            "script has loaded. If you have built it again, start the script again"
        )
    for symbol, attribute, description in declared:
        function = getattr(value, symbol) if symbol else value
        if _describe(getattr(function, attribute)) != description:
            setattr(function, attribute, _make(description))
