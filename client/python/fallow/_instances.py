"""How to pickle the instances that would otherwise fail, or lose some of their state."""

from __future__ import annotations

import contextvars
import copyreg
import dataclasses
import functools
import itertools
import os
import sys
import threading
import types
from typing import Any, Callable

from . import _arrays, _dask, _tables
from ._foreign import is_foreign
from ._modules import is_own
from ._sharing import reduce_memoryview

PROTOCOL = 5

Reducer = Callable[[Any], Any]

# The dataclasses module knows these by identity, and before 3.0 cloudpickle copies them.
_SENTINELS = {
    id(value): name
    for name, value in vars(dataclasses).items()
    if type(value).__module__ == "dataclasses"
}
_DROP_ATTRIBUTES = frozenset(
    "ndarray defaultdict Counter date datetime time timedelta Decimal Fraction".split()
)
_HOOKS = "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"

# Each plain object() that has been sent, with its key. It has nothing but its identity.
_markers: dict[int, tuple[object, object]] = {}
_marker_ids: dict[object, int] = {}
_new_keys = itertools.count()
_MOST_MARKERS = 65536


def _find_marker(key: object, new: object = None) -> object:
    if key not in _marker_ids:
        if len(_markers) >= _MOST_MARKERS:
            del _markers[_marker_ids.pop(next(iter(_marker_ids)))]
        marker = new or object()
        _markers[id(marker)], _marker_ids[key] = (marker, key), id(marker)
    return _markers[_marker_ids[key]][0]


def _reduce_marker(marker: object) -> Any:
    if id(marker) not in _markers:
        _find_marker((os.getpid(), next(_new_keys)), marker)
    return _find_marker, (_markers[id(marker)][1],)


def _make_variable(name: str, *value: object) -> object:
    return contextvars.ContextVar(name, **dict(zip(["default"], value)))


def _reduce_variable(variable: Any) -> Any:
    try:
        return _make_variable, (variable.name, variable.get())
    except LookupError:
        return _make_variable, (variable.name,)


def set_attributes(value: object, attributes: dict[str, object]) -> None:
    for name, attribute in attributes.items():
        setattr(value, name, attribute)


def _rebuild_error(kind: type[BaseException], arguments: tuple[object, ...]) -> BaseException:
    """The `args` of an exception need not be what its own __init__ takes."""
    error = kind.__new__(kind, *arguments)
    base: Any = next(base for base in kind.__mro__ if not _is_in_python(base, "__init__"))
    base.__init__(error, *arguments)
    return error


def _is_in_python(kind: type, method: str) -> bool:
    return isinstance(getattr(kind, method, None), types.FunctionType)


def _set_fields(error: BaseException, fields: dict[str, object]) -> None:
    for name, value in fields.items():
        object.__setattr__(error, name, value)  # Its own may refuse, as a frozen dataclass's does.


def reduce_error(error: BaseException, convert: Callable[[object], object] | None = None) -> Any:
    """With its slots, which its own way of pickling leaves to an __init__ that we do not run."""
    kind: Any = type(error)
    base: Any = next(base for base in kind.__mro__ if not _is_in_python(base, "__reduce__"))
    _, arguments, *state = base.__reduce__(error)
    slots = [name for name in copyreg._slotnames(kind) if hasattr(error, name)]  # type: ignore
    fields = dict(*state) | {name: getattr(error, name) for name in slots}
    if convert:
        arguments = tuple(map(convert, arguments))
        fields = {name: convert(value) for name, value in fields.items()}
    setter = None if _is_in_python(kind, "__setstate__") else _set_fields
    return _rebuild_error, (kind, arguments), fields or None, None, None, setter


def _set_state_and_attributes(value: Any, parts: tuple[object, dict[str, object]]) -> None:
    if parts[0] is not None:
        value.__setstate__(parts[0])
    vars(value).update(parts[1])


def _reduce_with(value: Any, attributes: dict[str, object]) -> Any:
    """For attributes that its type's way of pickling knows nothing of."""
    if not attributes:
        return NotImplemented
    make, arguments, state, items, pairs = (*value.__reduce_ex__(PROTOCOL), *[None] * 3)[:5]
    return make, arguments, (state, attributes), items, pairs, _set_state_and_attributes


def _reduce_table(table: Any) -> Any:
    """A DataFrame or a Series keeps its own state and its accessors among its attributes."""
    kind = type(table)
    added = {k: v for k, v in vars(table).items() if k[:1] != "_" and not hasattr(kind, k)}
    return _reduce_with(table, added)


def _refuse_foreign(value: object) -> Any:
    raise TypeError(
        "a ctypes library or function cannot be sent. Load it in a module or the initializer"
    )


def _reduce_singleton(value: object) -> Any:
    if value is os.environ:
        return getattr, (os, "environ")
    name = _SENTINELS.get(id(value))
    return (getattr, (dataclasses, name)) if name else NotImplemented


_BY_TYPE: dict[type, Reducer] = {
    object: _reduce_marker,
    memoryview: reduce_memoryview,
    contextvars.ContextVar: _reduce_variable,
    threading.local: lambda v: (type(v), (), dict(vars(v)), None, None, set_attributes),
    functools.singledispatchmethod: lambda v: (type(v), (v.func,), {"dispatcher": v.dispatcher}),
    functools.cached_property: lambda v: (type(v), (v.func,), {"attrname": v.attrname}),
}


def reducer_for(value: object) -> Reducer | None:
    """None if no instance of its type needs any help."""
    kind: Any = type(value)
    package = str(kind.__module__).partition(".")[0]
    if kind in _BY_TYPE:
        return _BY_TYPE[kind]
    if package in ("dataclasses", "os"):
        return _reduce_singleton
    if is_foreign(value):
        return _refuse_foreign
    if kind.__module__ == "partd.file":
        return _dask.reduce_shuffle_folder
    if package == "pandas" and (reducer := _tables.reducer_for(kind)):
        return reducer
    if hasattr(kind, "_internal_names_set") and hasattr(kind, "__setstate__"):
        return _reduce_table
    if kind.__reduce__ is object.__reduce__:
        return None
    if issubclass(kind, BaseException):
        has_hook = _is_in_python(kind, "__reduce__") or _is_in_python(kind, "__reduce_ex__")
        return reduce_error if _is_in_python(kind, "__init__") and not has_hook else None
    if package != "numpy" and not is_own(kind.__module__):
        return None
    # The class whose way of pickling it has.
    base = next(base for base in kind.__mro__ if any(hook in vars(base) for hook in _HOOKS))
    if base.__module__.startswith("numpy") and (reducer := _arrays.reducer_for(kind, base)):
        return reducer
    if base.__name__ in _DROP_ATTRIBUTES and kind is not base and not is_own(base.__module__):
        return lambda value: _reduce_with(value, dict(getattr(value, "__dict__", {})))
    return None


def reduce_with_its_dict(value: Any) -> Any:
    """For one whose `__dict__` something else holds too. Pickle would give it a copy of that."""
    if isinstance(parts := value.__reduce_ex__(PROTOCOL), str):
        return parts
    make, arguments, state, items, pairs = (*parts, *[None] * 3)[:5]
    space = getattr(value, "__dict__", None)
    if space is None or parts[5:] or not (state is space or state is None and not space):
        return parts
    return make, arguments, space, items, pairs, _set_dict


def _set_dict(value: object, space: dict[Any, object]) -> None:
    if type(space) is dict:  # As pickle does, since other names are slower to look up.
        items = [(sys.intern(k) if type(k) is str else k, v) for k, v in space.items()]
        space.clear()
        space.update(items)
    try:
        object.__setattr__(value, "__dict__", space)
    except AttributeError:  # A SimpleNamespace's can be set only from C.
        import ctypes

        words = ctypes.py_object(value), ctypes.py_object(space), None
        ctypes.pythonapi.PyObject_GenericSetDict(*words)
