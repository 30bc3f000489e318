"""Shows a Snapshot what the pickler would see of each object."""

from __future__ import annotations

import copyreg
import enum
import operator
import pickle
import sys
import types
from typing import Any, Callable

from ._modules import module_of
from ._pickler import PROTOCOL, Pickler, WorkerPickler
from ._sharing import is_view, root_of
from ._streams import is_generator
from ._unlisted import is_unlisted
from ._wrappers import CACHED, is_dispatcher

_CLASS_AND_DICT = operator.attrgetter("__class__", "__dict__")
_WRAPPED = operator.attrgetter("__wrapped__")
_FUNCTIONS = (types.FunctionType, CACHED)
_FIXED = (type, types.ModuleType, types.CodeType, enum.Enum)


def is_plain_instance(value: object) -> bool:
    """Whether its __dict__ is all of its state."""
    kind = type(value)
    return (
        hasattr(value, "__dict__")
        and not isinstance(value, (type, dict, list, tuple, set, frozenset, str, bytes, int, float))
        and all(
            getattr(kind, name, None) is getattr(object, name, None)
            for name in ("__reduce__", "__reduce_ex__", "__getstate__", "__getnewargs__")
        )
        and not copyreg._slotnames(kind)  # type: ignore[attr-defined]
        and kind not in Pickler.dispatch_table
    )


class Inspector:
    """For the caller. It raises for what cannot be pickled."""

    def __init__(self, pickler: Pickler | None = None) -> None:
        self.pickler = pickler or Pickler()
        self.has_cache = False
        self.roots: list[object] = []
        """What the views among them are views of."""
        self.instance_types: dict[type, bool] = {}
        """Whether each is plain."""

    def reader_for(self, value: Any) -> Callable[[Any], object] | bool | None:
        kind = type(value)
        if self.instance_types.get(kind):
            return _CLASS_AND_DICT
        is_fixed = isinstance(value, _FIXED) and not is_unlisted(value)
        if _is_dtype(value) and value.names:
            return _fields_of
        if is_fixed or kind is object or _is_dtype(value):
            self.pickler.note(value)
            self.pickler.note(kind)
            return None
        # It is tied to whatever has the same root. A reader may have made it, so it is not kept.
        if is_view(kind) and (root := root_of(value)) is not value:
            self.roots.append(root)
        parts = self.pickler.reduce(value)
        is_by_name = isinstance(parts, str) or (kind in _FUNCTIONS and parts is NotImplemented)
        if is_by_name or is_generator(value):  # Each call gives that a new state.
            return None
        if isinstance(value, types.FunctionType) and module_of(value) and not is_dispatcher(value):
            return True
        self.has_cache |= kind is CACHED
        if self._reduce(value) is None:  # It goes by name.
            pickle.dumps(value, PROTOCOL)  # The name may lead nowhere, as a made ufunc's does.
            self.pickler.note(kind)
            return None
        self.instance_types[kind] = parts is NotImplemented and is_plain_instance(value)
        return _CLASS_AND_DICT if self.instance_types[kind] else self._reduce

    def _reduce(self, value: Any) -> object:
        parts = self.pickler.reduce(value)
        if parts is NotImplemented:
            reducer = self.pickler.dispatch_table.get(type(value))
            parts = reducer(value) if reducer else value.__reduce_ex__(PROTOCOL)
        if isinstance(parts, str):
            return None
        # No pickle of an array has this in all cases.
        is_writable = _is_numpys(value, "ndarray") and value.flags.writeable
        return (is_writable, *parts[:3], *(items and list(items) for items in parts[3:5]))


class WorkerInspector(Inspector):
    """What cannot be pickled is taken to stay as it is, and a cache's results are not state."""

    def __init__(self) -> None:
        super().__init__(WorkerPickler())

    def reader_for(self, value: Any) -> Callable[[Any], object] | bool | None:
        try:
            return _WRAPPED if type(value) is CACHED else super().reader_for(value)
        except Exception:
            return None


def _is_numpys(value: object, kind: str) -> bool:
    return isinstance(value, getattr(sys.modules.get("numpy"), kind, ()))


def _is_dtype(value: object) -> bool:
    """All arrays of a type share one, which must not tie them together."""
    return _is_numpys(value, "dtype")


def _fields_of(dtype: Any) -> object:
    """Their names are all that can change in a dtype."""
    return [(name, dtype[name].base) for name in dtype.names]


def copy_bytes(buffer: Any) -> bytes:
    return bytes(pickle.PickleBuffer(buffer).raw())
