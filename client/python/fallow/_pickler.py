"""cloudpickle, taught what it needs for calls that feel like a process pool's."""

from __future__ import annotations

import dataclasses
import functools
import io
import sys
import types
from typing import Any, Callable

import cloudpickle

PROTOCOL = 5

# The dataclasses module knows these by identity, and before 3.0 cloudpickle copies them.
_SENTINELS = {
    id(value): name
    for name, value in vars(dataclasses).items()
    if type(value).__module__ == "dataclasses"
}
_CACHED = type(functools.cache(abs))

# A class that has gone to a worker comes back by its key. By value, its methods would replace the
# caller's own, and they would bring their globals along.
_sent_classes: dict[int, type] = {}
_keys_of_classes: dict[type, int] = {}


def is_importable(value: Any) -> bool:
    module = sys.modules.get(value.__module__) if value.__module__ != "__main__" else None
    return module is not None and getattr(module, value.__qualname__, None) is value


def main_globals() -> dict[str, Any]:
    """On a worker, those of every function from the caller's main script."""
    return vars(sys.modules["__main__"])


def _receive_class(key: int, make: Callable[..., type], arguments: tuple[object, ...]) -> type:
    kind = make(*arguments)
    _keys_of_classes[kind] = key
    return kind


def _sent_class(key: int) -> type:
    return _sent_classes[key]


def _cache(function: Callable[..., object], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def _rebuild_error(kind: type[BaseException], arguments: tuple[object, ...]) -> BaseException:
    """The `args` of an exception need not be what its own __init__ takes."""
    error = kind.__new__(kind, *arguments)
    base: Any = next(base for base in kind.__mro__ if not _is_in_python(base, "__init__"))
    base.__init__(error, *arguments)
    return error


def _is_in_python(kind: type, method: str) -> bool:
    return isinstance(getattr(kind, method), types.FunctionType)


class _MainGlobals:
    def __reduce__(self) -> tuple[Callable[[], object], tuple[()]]:
        return main_globals, ()


class _Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if id(value) in _SENTINELS:
            return getattr, (dataclasses, _SENTINELS[id(value)])
        if kind is _CACHED and not is_importable(value):
            return _cache, (value.__wrapped__, value.cache_parameters())
        if kind is functools.cached_property:
            return kind, (value.func,), {"attrname": value.attrname}
        if issubclass(kind, BaseException) and _is_in_python(kind, "__init__"):
            if not _is_in_python(kind, "__reduce__") and not _is_in_python(kind, "__reduce_ex__"):
                parts = value.__reduce__()
                return (_rebuild_error, parts[:2], *parts[2:])
        return (
            self.reduce_class(value) if issubclass(kind, type) else super().reducer_override(value)
        )

    def reduce_class(self, value: type) -> Any:
        return super().reducer_override(value)


class _CallPickler(_Pickler):
    def reduce_class(self, value: type) -> Any:
        parts = super().reduce_class(value)
        if parts is NotImplemented or len(parts) == 2:  # It goes by name.
            return parts
        _sent_classes[id(value)] = value
        return (_receive_class, (id(value), *parts[:2]), *parts[2:])


class _ReplyPickler(_Pickler):
    def reduce_class(self, value: type) -> Any:
        if value in _keys_of_classes:
            return _sent_class, (_keys_of_classes[value],)
        return super().reduce_class(value)


def dump_for_worker(value: object) -> bytes:
    return _dump_with(_CallPickler, value)


def dump_for_rank(value: object) -> bytes:
    return _dump_with(_Pickler, value)


def _dump_with(kind: type[_Pickler], value: object) -> bytes:
    file = io.BytesIO()
    pickler = kind(file, PROTOCOL)
    # Left alone, cloudpickle would give an initializer globals that no later call sees.
    pickler.globals_ref[id(main_globals())] = _MainGlobals()
    pickler.dump(value)
    return file.getvalue()


def dump_for_caller(value: object) -> bytes:
    file = io.BytesIO()
    _ReplyPickler(file, PROTOCOL).dump(value)
    return file.getvalue()
