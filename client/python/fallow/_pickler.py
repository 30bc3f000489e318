"""cloudpickle, taught to leave out the globals and the class attributes of the user's own code.

`_capture` sends those, as they are at `submit`, for all that a call's pickles reach.
"""

from __future__ import annotations

import contextvars
import copyreg
import dataclasses
import enum
import functools
import importlib
import itertools
import marshal
import os
import sys
import threading
import types
import weakref
from typing import Any, Callable, Container

import cloudpickle

from . import _arrays, _dask, _nans
from ._foreign import is_foreign
from ._modules import is_own, module_of
from ._native import dump_plain, is_plain_data
from ._reach import Reach, attributes_of, is_importable, is_made_by_import
from ._streams import is_generator, reduce_shared_generator
from ._unlisted import is_unlisted, reduce_unlisted, unlisted_module_of
from ._wrappers import CACHED, is_dispatcher, reduce_cache, reduce_dispatcher

PROTOCOL = 5
# A longer piece of a pickle is the contents of one string or buffer.
_LARGEST_FRAME = 1 << 18

# The dataclasses module knows these by identity, and before 3.0 cloudpickle copies them.
_SENTINELS = {
    id(value): name
    for name, value in vars(dataclasses).items()
    if type(value).__module__ == "dataclasses"
}
_DROP_ATTRIBUTES = frozenset(
    "ndarray defaultdict Counter date datetime time timedelta Decimal Fraction".split()
)
_HOOKS = frozenset({"__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"})
_FUNCTION_STATE = (
    "__defaults__ __kwdefaults__ __dict__ __module__ __qualname__ __doc__ __annotations__".split()
)

# The classes that have gone by value, under the same keys at the caller and on its workers.
_classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
_keys: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()
_new_keys = itertools.count()
# For each function, the size of its cache when it was last tried, and whether it could be pickled.
_trials: weakref.WeakKeyDictionary[Any, tuple[int, bool]] = weakref.WeakKeyDictionary()


# What installed modules define, which so lives as long as we do: each with its module's name; and
# the types whose instances need no help.
_by_name: dict[int, tuple[object, str]] = {}
_ordinary_types: set[type] = set()


# Each plain object() that has been sent, with its key. It has nothing but its identity.
_markers: dict[int, tuple[object, object]] = {}
_marker_ids: dict[object, int] = {}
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


def key_of_class(kind: type) -> int:
    if kind not in _keys:
        # A worker's own executor must not use the keys that the worker was given.
        register_class(os.getpid() << 32 | next(_new_keys), kind)
    return _keys[kind]


def register_class(key: int, kind: type) -> None:
    _classes[key], _keys[kind] = kind, key


def forget_class(key: int) -> None:
    del _keys[_classes.pop(key)]


def find_class(key: int) -> type | None:
    return _classes.get(key)


def _make_function(
    code: types.CodeType, home: str | types.ModuleType, name: str, cells: tuple[Any, ...] | None
) -> object:
    module = importlib.import_module(home) if isinstance(home, str) else home
    return types.FunctionType(code, vars(module), name, None, cells)


def _set_attributes(value: object, attributes: dict[str, object]) -> None:
    for name, attribute in attributes.items():
        setattr(value, name, attribute)


def _make_cell() -> object:
    return types.CellType()


def _rebuild_error(kind: type[BaseException], arguments: tuple[object, ...]) -> BaseException:
    """The `args` of an exception need not be what its own __init__ takes."""
    error = kind.__new__(kind, *arguments)
    base: Any = next(base for base in kind.__mro__ if not _is_in_python(base, "__init__"))
    base.__init__(error, *arguments)
    return error


def _is_in_python(kind: type, method: str) -> bool:
    return isinstance(getattr(kind, method, None), types.FunctionType)


def _can_be_pickled(function: Any) -> bool:
    size = function.cache_info().currsize if type(function) is CACHED else 0
    if _trials.get(function, (-1,))[0] != size:
        _trials[function] = size, True
        try:
            Pickler(lambda _: None).dumps(function)
        except Exception:
            _trials[function] = size, False
    return _trials[function][1]


_merged: list[dict[type, Any]] = [{}, {}]


def _reducers() -> dict[type, Any]:
    """cloudpickle's table is a ChainMap, which runs Python code for each object."""
    if _merged[0] != copyreg.dispatch_table or not _merged[1]:
        _merged[:] = dict(copyreg.dispatch_table), dict(cloudpickle.CloudPickler.dispatch_table)
    return _merged[1]


def _may_have_nan(piece: object) -> bool:
    return type(piece) is bytes and len(piece) < _LARGEST_FRAME and _nans.may_be_in(piece)


class Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    """For the caller. It notes what it meets."""

    def __init__(
        self,
        buffer_callback: Callable[[Any], object] | None = None,
        on_restart: Callable[[], object] = tuple,
    ) -> None:
        # Pickle writes a large buffer as it is, so that keeping each piece copies nothing.
        self._pieces: list[Any] = []
        self._plain_types: set[type] = set()
        self.dispatch_table = _reducers()
        super().__init__(
            types.SimpleNamespace(write=self._pieces.append), PROTOCOL, buffer_callback
        )
        self.generators: list[Any] = []
        self.arrays: list[Any] = []
        self.held_twice: Container[int] = ()
        """The ids of dicts that may be an object's attributes, and are also held by themselves."""
        self._views: dict[int, object] = {}
        self._mark = b""
        self._on_restart: Callable[[], object] = on_restart
        self.installed: set[str] = set()
        """The modules of what goes by name, and is not in `reach`, which takes longer to fill."""

    @functools.cached_property
    def reach(self) -> Reach:
        return Reach()

    def whole_reach(self) -> Reach:
        self.reach.modules.update(self.installed)
        return self.reach

    def key_of_reach(self) -> object:
        return self.whole_reach().key() if "reach" in vars(self) else frozenset(self.installed)

    def dumps(self, value: object) -> bytes:
        return b"".join(self.dump_pieces(value))

    def dump_pieces(self, value: object) -> list[Any]:
        """Large arrays are among them uncopied, so use them before anything can change."""
        self.dump(value)
        # Only now is it known which arrays share memory, and whether there is a NaN.
        views = _arrays.reduce_views(self.arrays) if len(self.arrays) > 1 else None
        if has_nans := not self._mark and any(map(_may_have_nan, self._pieces)):
            self.name_nans(_nans.namer())
        if views or has_nans:
            self._views, self.generators = views or {}, []
            self.clear_memo()
            self._on_restart()
            self._pieces.clear()
            self.dump(value)
        pieces = [self._mark, *self._pieces] if self._mark else self._pieces.copy()
        self._pieces.clear()
        self.arrays = []
        return pieces

    def name_nans(self, persistent_id: Callable[[object], object]) -> None:
        self.persistent_id, self._mark = persistent_id, _nans.MARK

    def note(self, value: object) -> None:
        self.reach.add(value)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if known := _by_name.get(id(value)):
            self.installed.add(known[1])
            return NotImplemented
        if self.held_twice and _has_plain_namespace(value) and id(vars(value)) in self.held_twice:
            self.note(value)
            return _reduce_with_namespace(value)
        if kind in _ordinary_types or kind in self._plain_types:
            return NotImplemented
        if kind.__name__ == "ndarray" and kind.__module__ == "numpy":
            if value.base is not None and (parts := self.reduce_view(value)) is not NotImplemented:
                return parts
            self.arrays.append(value)
            if id(value) in self._views:
                return self._views[id(value)]
            return (_arrays.reduce_dense if value.flags.forc else _arrays.reduce_strided)(value)
        if isinstance(value, types.CellType):
            return _reduce_cell(value)
        if isinstance(value, types.CodeType):
            return _reduce_code(value)
        if is_unlisted(value):
            return reduce_unlisted(value)
        self.note(value)
        if issubclass(kind, type):
            return self.reduce_class(value)
        if kind in (types.FunctionType, CACHED):
            return self.reduce_function(value)
        if isinstance(value, types.BuiltinFunctionType) and is_importable(value):
            _by_name[id(value)] = value, value.__module__
        if issubclass(kind, types.ModuleType) and sys.modules.get(value.__name__) is value:
            return importlib.import_module, (value.__name__,)
        if is_generator(value):
            parts = reduce_shared_generator(value)
            self.reach.modules.add(kind.__module__)
            self.generators += [value] * (parts is NotImplemented)
            return parts
        return _reduce_instance(value, self._plain_types)

    def reduce_view(self, array: Any) -> Any:
        return _arrays.reduce_mapped(array)

    def reduce_class(self, kind: type) -> Any:
        if not is_made_by_import(kind):
            return find_class, (key_of_class(kind),)
        if is_own(kind.__module__):
            return NotImplemented
        parts = super().reducer_override(kind)
        if parts is NotImplemented:
            _by_name[id(kind)] = kind, kind.__module__
        return parts

    def reduce_function(self, function: Any) -> Any:
        module = getattr(function, "__module__", None)
        if not is_own(module) and is_importable(function):
            _by_name[id(function)] = function, str(module)
            return NotImplemented
        is_imported = module != "__main__" and is_importable(function)
        if is_imported and not _can_be_pickled(function):
            self.reach.add_all_of(str(module))  # There is no telling what it reads.
            return function.__qualname__
        if type(function) is CACHED:
            return reduce_cache(function, _can_be_pickled(function))
        if is_dispatcher(function):
            return reduce_dispatcher(function)
        home = module_of(function) or unlisted_module_of(function)
        if home is None or not isinstance(home, str) and not _can_be_pickled(home):
            return super().reducer_override(function)
        arguments = function.__code__, home, function.__name__, function.__closure__
        state = {name: getattr(function, name) for name in _FUNCTION_STATE}
        return _make_function, arguments, state, None, None, _set_attributes

    def dumps_class(self, kind: type) -> bytes:
        """The class itself, less `attributes_of` it."""
        # Its reducer would send one by name whose module is imported here, but has no source.
        reduce = sys.modules[cloudpickle.CloudPickler.__module__]._dynamic_class_reduce
        make, arguments, (state, rest), *_, set_state = reduce(kind)
        for name in attributes_of(kind):
            state.pop(name, None)
        if issubclass(kind, tuple) and kind.__bases__ == (tuple,):
            # cloudpickle 2.2.0 gives NamedTuple as the base, which takes no finished class.
            arguments = (*arguments[:2], kind.__bases__, *arguments[3:])
        state["__module__"] = kind.__module__  # Or it may be that of the metaclass.
        members = {}
        named: Any = kind.__members__ if isinstance(kind, enum.EnumMeta) else {}
        for name, member in named.items():
            members[name] = {k: v for k, v in vars(member).items() if not k.endswith("_")}
        self.name_nans(_nans.namer())  # The two pickles share a memo, which a second try clears.
        return self.dumps((make, arguments)) + self.dumps((set_state, (state, rest), members))


def _reduce_cell(cell: Any) -> Any:
    """Unlike cloudpickle's, it stays shared between the closures that have it."""
    try:
        return _make_cell, (), {"cell_contents": cell.cell_contents}, None, None, _set_attributes
    except ValueError:
        return _make_cell, ()


def _reduce_code(code: types.CodeType) -> Any:
    """It is several times as quick as cloudpickle's, and workers have the same Python."""
    try:
        return marshal.loads, (marshal.dumps(code),)
    except ValueError:  # A tool has put other objects among its constants.
        return NotImplemented


def _attributes_at_risk(value: Any) -> dict[str, object] | None:
    """Those that its type's way of pickling knows nothing of, or None if there can be none."""
    kind: Any = type(value)
    # A DataFrame or a Series, which keeps its own state and its accessors there too.
    if hasattr(kind, "_internal_names_set") and hasattr(kind, "__setstate__"):
        return {k: v for k, v in vars(value).items() if k[:1] != "_" and not hasattr(kind, k)}
    if kind.__name__ == "MaskedArray" and kind.__module__.startswith("numpy"):
        return {"_hardmask": True} if value.hardmask else {}
    if kind.__reduce__ is object.__reduce__ or not is_own(kind.__module__):
        return None
    base = next(base for base in kind.__mro__ if not _HOOKS.isdisjoint(vars(base)))
    drops = base.__name__ in _DROP_ATTRIBUTES and not is_own(base.__module__)
    return dict(getattr(value, "__dict__", {})) if drops else None


def _has_plain_namespace(value: Any) -> bool:
    kind: Any = type(value)
    return (
        kind.__dictoffset__ != 0
        and kind.__reduce__ is object.__reduce__
        and kind.__module__ != "builtins"
        and not isinstance(value, (type, types.ModuleType))
        and not any(_is_in_python(kind, hook) for hook in _HOOKS)
        and not copyreg._slotnames(kind)  # type: ignore[attr-defined]
        and kind not in _reducers()
    )


def _shares_its_attributes(value: Any) -> bool:
    """As after `self.__dict__ = self`, or `self.__dict__ = self.shared`."""
    space = object.__getattribute__(value, "__dict__")
    others = (each for base in type(value).__mro__[:-1] for each in vars(base).values())
    return space is value or any(space is each for each in others)


def _reduce_with_namespace(value: Any) -> Any:
    """Pickle would give it a copy of its dict."""
    make, arguments, _, items, pairs = (*value.__reduce_ex__(PROTOCOL), *[None] * 3)[:5]
    return make, arguments, vars(value), items, pairs, _set_namespace


def _set_namespace(value: object, space: dict[str, object]) -> None:
    object.__setattr__(value, "__dict__", space)


def _set_state_and_attributes(value: Any, parts: tuple[object, dict[str, object]]) -> None:
    if parts[0] is not None:
        value.__setstate__(parts[0])
    vars(value).update(parts[1])


def _reduce_instance(value: Any, plain_types: set[type]) -> Any:
    """Adds its type to `plain_types` if no instance needs any help."""
    kind = type(value)
    if id(value) in _SENTINELS:
        return getattr, (dataclasses, _SENTINELS[id(value)])
    if is_foreign(value):
        raise TypeError(
            "a ctypes library or function cannot be sent. Load it in a module or the initializer"
        )
    if value is os.environ:
        return getattr, (os, "environ")
    if kind is object:
        return _reduce_marker(value)
    if kind is threading.local:
        return kind, (), dict(vars(value)), None, None, _set_attributes
    if kind is contextvars.ContextVar:
        try:
            return _make_variable, (value.name, value.get())
        except LookupError:
            return _make_variable, (value.name,)
    if kind is functools.singledispatchmethod:
        return kind, (value.func,), {"dispatcher": value.dispatcher}
    if kind.__name__ == "memmap" and kind.__module__.startswith("numpy"):
        return _arrays.reduce_mapped(value)
    if kind is functools.cached_property:
        return kind, (value.func,), {"attrname": value.attrname}
    if issubclass(kind, BaseException) and _is_in_python(kind, "__init__"):
        if not _is_in_python(kind, "__reduce__") and not _is_in_python(kind, "__reduce_ex__"):
            parts = value.__reduce__()
            return (_rebuild_error, parts[:2], *parts[2:])
    if is_own(kind.__module__) and _has_plain_namespace(value) and _shares_its_attributes(value):
        return _reduce_with_namespace(value)
    if (attributes := _attributes_at_risk(value)) is not None:
        if not attributes:
            return NotImplemented
        make, arguments, state, items, pairs = (*value.__reduce_ex__(PROTOCOL), *[None] * 3)[:5]
        return make, arguments, (state, attributes), items, pairs, _set_state_and_attributes
    if kind.__module__ == "partd.file":
        return _dask.reduce_shuffle_folder(value)
    is_special = kind.__module__ in ("builtins", "dataclasses", "os") or issubclass(
        kind, BaseException
    )
    if (
        id(kind) in _by_name
        and not is_special
        or kind.__module__ == "numpy"
        and is_importable(kind)
    ):
        _ordinary_types.add(kind)
    elif (
        not is_special
        and not hasattr(kind, "cache_info")
        and not isinstance(value, types.ModuleType)
    ):
        plain_types.add(kind)
    return NotImplemented


class WorkerPickler(Pickler):
    """What the caller has sent goes by name, and what the task has made goes by value."""

    def note(self, value: object) -> None:
        pass

    def reduce_view(self, array: Any) -> Any:
        return NotImplemented  # Its file may be one that only this node has.

    def reduce_class(self, kind: type) -> Any:
        if kind in _keys:
            return find_class, (_keys[kind],)
        return cloudpickle.CloudPickler.reducer_override(self, kind)

    def reduce_function(self, function: Any) -> Any:
        if is_importable(function) and function.__module__ != "__main__":
            return function.__qualname__
        return super().reduce_function(function)


def dump_on_worker(value: object) -> bytes:
    return _nans.dumps(value) if is_plain_data(value, ()) else WorkerPickler().dumps(value)


def dump_reply(value: tuple[bool, object]) -> bytes | list[Any]:
    return dump_plain(value, ()) or WorkerPickler().dump_pieces(value)
