"""cloudpickle, taught to leave out the globals and the class attributes of the user's own code.

`_capture` sends those, as they are at `submit`, for all that a call's pickles reach.
"""

from __future__ import annotations

import contextlib
import copyreg
import enum
import functools
import importlib
import marshal
import operator
import os
import pickle
import pkgutil
import sys
import types
import weakref
from typing import Any, Callable

import cloudpickle

from . import _arrays, _nans, _sets
from ._instances import PROTOCOL as PROTOCOL
from ._instances import reduce_with_its_dict, reducer_for, set_attributes
from ._modules import is_own, is_standard, module_of
from ._native import dump_plain, is_plain_data
from ._reach import Reach, attributes_of, is_importable, is_made_by_import
from ._sharing import Sharing, find_sharing, is_view, numpys
from ._streams import is_generator, reduce_shared_generator
from ._structures import is_of_layout, layout_of, reduce_unnamed
from ._unlisted import is_unlisted, reduce_unlisted, unlisted_module_of
from ._wrappers import CACHED, is_dispatcher, reduce_cache, reduce_dispatcher

# A longer piece of a pickle is the contents of one string or buffer.
_LARGEST_FRAME = 1 << 18
_LONGEST_SEARCHED = 2048

_SETS = set, frozenset
_FUNCTION_STATE = (
    "__defaults__ __kwdefaults__ __dict__ __module__ __qualname__ __doc__ __annotations__".split()
)

# The classes that have gone by value, under the same keys at the caller and on its workers.
_classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
_keys: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()
# For each function, the size of its cache when it was last tried, and whether it could be pickled.
_trials: weakref.WeakKeyDictionary[Any, tuple[int, bool]] = weakref.WeakKeyDictionary()


# What installed modules define, which so lives as long as we do: each with its module's name; and
# the types whose instances need no help: each with whether they have a dict that pickle fills.
_by_name: dict[int, tuple[object, str]] = {}
_ordinary_types: dict[type, bool] = dict.fromkeys([slice, range, complex], False)


def key_of_class(kind: type) -> int:
    if kind not in _keys:
        # They must differ from those that a worker was given, and from those of stored results.
        register_class(int.from_bytes(os.urandom(8), "little") >> 1, kind)
    return _keys[kind]


def register_class(key: int, kind: type) -> None:
    _classes[key], _keys[kind] = kind, key


def lend_key(key: int, kind: type) -> None:
    """Another process's key, for reading its results."""
    _classes[key] = kind


def known_classes() -> list[type]:
    return list(_keys)


def forget_class(key: int) -> None:
    del _keys[_classes.pop(key)]


def find_class(key: int) -> type | None:
    return _classes.get(key)


def _make_function(
    code: types.CodeType, home: str | types.ModuleType, name: str, cells: tuple[Any, ...] | None
) -> object:
    module = importlib.import_module(home) if isinstance(home, str) else home
    return types.FunctionType(code, vars(module), name, None, cells)


def _make_cell() -> object:
    return types.CellType()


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


def _has_own_reduce(kind: Any) -> bool:
    is_default = kind.__reduce__ is object.__reduce__ and kind.__reduce_ex__ is object.__reduce_ex__
    return not is_default and is_own(kind.__module__)


def _has_set(code: types.CodeType) -> bool:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return frozenset in map(type, code.co_consts) or any(map(_has_set, inner))


def _import_home_of(kind: type) -> None:
    """A package may name a module that it imports only on demand, as NumPy 2 does `numpy.rec`."""
    name = str(kind.__module__)
    if name not in sys.modules and (package := name.partition(".")[0]) in sys.modules:
        with contextlib.suppress(ImportError):
            is_own(package) or importlib.import_module(name)


def _true_home_of(value: object) -> str | None:
    """If it names its module by an alias, which exists only once that has been imported."""
    name = getattr(value, "__module__", None)
    if not isinstance(name, str) or is_own(name) or is_standard(name.partition(".")[0]):
        return None
    home = getattr(getattr(sys.modules.get(name), "__spec__", None), "name", name)
    return home if home != name and home in sys.modules and is_importable(value) else None


def _leads_to_more(value: object) -> bool:
    """Whether `Reach` has to see each instance of its type."""
    is_getter = isinstance(value, (operator.attrgetter, operator.methodcaller))
    return is_getter or hasattr(type(value), "cache_info") or isinstance(value, types.ModuleType)


def _is_of_numpy(kind: type) -> bool:
    """Its own types, which a pickle does not name."""
    return kind.__module__ in ("numpy", "numpy.dtypes") and is_made_by_import(kind)


class Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    """For the caller. It notes what it meets."""

    def __init__(
        self,
        buffer_callback: Callable[[Any], object] | None = None,
        on_restart: Callable[[], object] = tuple,
    ) -> None:
        # Pickle writes a large buffer as it is, so that keeping each piece copies nothing.
        self._pieces: list[Any] = []
        self._plain_types: dict[type, bool] = {}  # The same as `_ordinary_types`, for the others.
        self.dispatch_table = _reducers()
        super().__init__(
            types.SimpleNamespace(write=self._pieces.append), PROTOCOL, buffer_callback
        )
        self.generators: list[Any] = []
        self.views: list[Any] = []
        """Those of the last pickle, with other arrays as plain ones."""
        self._sharing: Sharing | None = None
        self._mark = b""
        self._may_have_set = False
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
        self.views = []
        self.dump(value)
        # Only now is it known which views share their contents, and whether there is a NaN.
        sharing = find_sharing(self.views, self) if self.views else None
        has_nans = False
        for piece in self._pieces:
            if type(piece) is bytes and len(piece) < _LARGEST_FRAME:
                has_nans = has_nans or not self._mark and _nans.may_be_in(piece)
                # The bytes of arrays take longer to search than the objects do.
                is_long = len(piece) > _LONGEST_SEARCHED and bool(self.views)
                self._may_have_set = self._may_have_set or is_long or _sets.may_be_in(piece)
        if has_nans:
            self.name_nans(_nans.namer())
        if sharing or has_nans:
            self._sharing, self.generators = sharing, []
            self.clear_memo()
            self._on_restart()
            self._pieces.clear()
            self.dump(value)
        if self._may_have_set:
            self._add_layouts_of_sets()
        pieces = [self._mark, *self._pieces] if self._mark else self._pieces.copy()
        self._pieces.clear()
        self._sharing = None
        return pieces

    def _add_layouts_of_sets(self) -> None:
        sets = [each for _, each in self.memo.copy().values() if issubclass(type(each), _SETS)]
        if layouts := sets and list(_sets.layouts_of(sets)):
            # The two pickles become one. Each STOP is replaced, since a frame has counted it.
            self._pieces[-1] = self._pieces[-1][:-1] + pickle.MARK
            self.dump(_sets.Arrangement(layouts))
            self._pieces[-1] = self._pieces[-1][:-1] + pickle.POP_MARK + pickle.STOP

    def name_nans(self, persistent_id: Callable[[object], object]) -> None:
        self.persistent_id, self._mark = persistent_id, _nans.MARK

    def note(self, value: object) -> None:
        if isinstance(value, type):
            _import_home_of(value)
        self.reach.add(value)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if (has_dict := _ordinary_types.get(kind)) is None:
            if known := _by_name.get(id(value)):
                self.installed.add(known[1])
                return NotImplemented
            has_dict = self._plain_types.get(kind)
        if has_dict is None:
            if kind is numpys("ndarray") or is_view(kind):
                is_plain = kind is numpys("ndarray") or not isinstance(value, numpys("ndarray"))
                if parts := self.reduce_shared(value) if is_plain else self._reduce_own(value):
                    return parts
            if (parts := self.reduce(value)) is not NotImplemented:
                return parts
            has_dict = _ordinary_types.get(kind) or self._plain_types.get(kind)
        # Two references are its own and this call's.
        if has_dict and sys.getrefcount(getattr(value, "__dict__", None)) > 2:
            return NotImplemented if kind in self.dispatch_table else reduce_with_its_dict(value)
        return NotImplemented

    def reduce_shared(self, view: Any) -> Any:
        """None if it shares its contents with nothing."""
        if self._sharing:
            return self._sharing.reduce(view)
        self.views.append(view)
        return None

    def _reduce_own(self, array: Any) -> Any:
        """For an array of another class, which may have its own pickling."""
        if _arrays.is_reduced_to_plain(reducer_for(array)) or _arrays.is_mapped(array):
            return None
        return self.reduce_shared(numpys("asarray")(array)) and _arrays.reduce_as_view(array)

    def reduce(self, value: Any) -> Any:
        """As if it shared nothing with any other object."""
        kind = type(value)
        if kind.__name__ == "ndarray" and kind.__module__ == "numpy":
            if value.base is not None and (parts := self.reduce_view(value)) is not NotImplemented:
                return parts
            return (_arrays.reduce_dense if value.flags.forc else _arrays.reduce_strided)(value)
        if kind in _ordinary_types or kind in self._plain_types:
            return NotImplemented
        if known := _by_name.get(id(value)):
            self.installed.add(known[1])
            return NotImplemented
        if isinstance(value, types.CellType):
            return _reduce_cell(value)
        if isinstance(value, types.CodeType):
            return _reduce_code(value)
        if is_unlisted(value):
            return reduce_unlisted(value)
        self.note(value)
        if callable(value) and (home := _true_home_of(value)):
            return pkgutil.resolve_name, (f"{home}:{value.__qualname__}",)
        if issubclass(kind, type):
            return reduce_unnamed(value) or self.reduce_class(value)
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
        if _has_own_reduce(kind):  # That may not name the class, and yet run the script's code.
            self.note(kind)
        if reducer := reducer_for(value):
            return reducer(value)
        if issubclass(kind, _SETS):
            self._may_have_set = True
        elif not (kind.__module__ == "builtins" or is_view(kind) or _leads_to_more(value)):
            is_installed = id(kind) in _by_name or _is_of_numpy(kind)
            known_types = _ordinary_types if is_installed else self._plain_types
            known_types[kind] = bool(kind.__dictoffset__) and not hasattr(kind, "__setstate__")
        return NotImplemented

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
        return _make_function, arguments, state, None, None, set_attributes

    def dumps_class(self, kind: type) -> bytes:
        """The class itself, less `attributes_of` it."""
        # Its reducer would send one by name whose module is imported here, but has no source.
        reduce = sys.modules[cloudpickle.CloudPickler.__module__]._dynamic_class_reduce
        make, arguments, (state, rest), *_, set_state = reduce(kind)
        for name in [*attributes_of(kind), *(name for name in state if is_of_layout(kind, name))]:
            state.pop(name, None)
        arguments[3].update(layout_of(kind))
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
        return _make_cell, (), {"cell_contents": cell.cell_contents}, None, None, set_attributes
    except ValueError:
        return _make_cell, ()


def _reduce_code(code: types.CodeType) -> Any:
    """It is several times as quick as cloudpickle's, and workers have the same Python.

    But it sorts the items of a set.
    """
    try:
        return NotImplemented if _has_set(code) else (marshal.loads, (marshal.dumps(code),))
    except ValueError:  # A tool has put other objects among its constants.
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
        _import_home_of(kind)
        return cloudpickle.CloudPickler.reducer_override(self, kind)

    def reduce_function(self, function: Any) -> Any:
        if is_importable(function) and function.__module__ != "__main__":
            return function.__qualname__
        return super().reduce_function(function)


def dump_on_worker(value: object) -> bytes:
    return _nans.dumps(value) if is_plain_data(value, ()) else WorkerPickler().dumps(value)


def dump_reply(value: tuple[bool, object]) -> bytes | list[Any]:
    return dump_plain(value, ()) or WorkerPickler().dump_pieces(value)
