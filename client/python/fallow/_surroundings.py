"""What a task has besides the script: its directory, environment, warning filters and settings."""

from __future__ import annotations

import contextlib
import contextvars
import importlib
import locale
import os
import pickle
import sys
import time
import warnings
import zlib
from typing import Any, Callable, Iterator, NamedTuple

import cloudpickle

from . import _logs, _native, _records, _relay


class _Category(type):
    """Stands for a warning's class, so that no package is imported for its filter's sake."""

    def __subclasscheck__(cls, other: type) -> bool:
        name = cls.__module__, cls.__name__
        return any((base.__module__, base.__qualname__) == name for base in other.__mro__)


def _category(module: str, name: str) -> Any:
    if module == "builtins":
        return getattr(sys.modules[module], name)
    return _Category(name, (Warning,), {"__module__": module})


class Interpreter(NamedTuple):
    """The caller's, when it makes an executor."""

    argv: list[str]
    filters: list[Any]
    recursion_limit: int
    locale: str
    environment: dict[str, str]
    package: str | None
    """Of a script that was started with -m."""
    mark: bytes
    auth_key: bytes
    """The proxies of a `multiprocessing.Manager` need it."""

    @classmethod
    def of_caller(cls) -> Interpreter:
        filters = [(*f[:2], (f[2].__module__, f[2].__qualname__), *f[3:]) for f in warnings.filters]
        language = locale.setlocale(locale.LC_ALL)
        package = getattr(sys.modules["__main__"], "__package__", None)
        limit = sys.getrecursionlimit()
        processes = sys.modules.get("multiprocessing.process")
        key = bytes(processes.current_process().authkey) if processes else b""
        return cls(sys.argv, filters, limit, language, dict(os.environ), package, _relay.MARK, key)

    def apply(self) -> None:
        sys.argv[:] = self.argv
        sys.modules["__main__"].__package__ = self.package
        _set_filters([(*f[:2], _category(*f[2]), *f[3:]) for f in self.filters])
        _records.start_forwarding(self.mark)
        sys.setrecursionlimit(self.recursion_limit)
        if self.auth_key:
            _stand_in_for_a_child(self.auth_key)
        with contextlib.suppress(locale.Error):  # The node may lack it, and so would a job.
            locale.setlocale(locale.LC_ALL, self.locale)
        # A worker is started with other values of these.
        for name in ("PYTHONHASHSEED", "PYTHONIOENCODING"):
            set_variable(name, self.environment.get(name))


def _stand_in_for_a_child(auth_key: bytes) -> None:
    """Scripts name files and pick seeds after `multiprocessing.current_process()`."""
    process = importlib.import_module("multiprocessing").current_process()
    process.authkey = auth_key
    process.name = f"FallowWorker-{os.uname().nodename}-{os.getpid()}"
    process._identity = (zlib.crc32(process.name.encode()),)


def set_variable(name: str, value: str | None) -> None:
    os.environ.pop(name, None) if value is None else os.environ.update({name: value})


def _set_filters(filters: list[Any]) -> None:
    warnings.resetwarnings()
    warnings.filters.extend(filters)  # type: ignore[attr-defined]


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """The caller has imported these modules already, and has had their warnings and records."""
    with warnings.catch_warnings(), _records.muted():
        warnings.simplefilter("ignore")
        yield


class Surroundings:
    """A worker's, as they are now. It undoes what tasks change."""

    def __init__(self) -> None:
        self._directory = os.open(".", os.O_PATH)
        os.umask(umask := os.umask(0o077))
        self._umask = umask
        self._locale = locale.setlocale(locale.LC_ALL)
        self._environment = dict(os.environb)
        self._variables = self._watch_variables()
        self._filters = list(warnings.filters)
        self._path = list(sys.path)
        self.has_errors_for_warnings = any(action == "error" for action, *_ in self._filters)

    def guard(
        self, bindings: _native.Bindings, snapshots: list[_native.Snapshot]
    ) -> Callable[[], bool]:
        """One that also holds only while there is nothing to restore."""
        lists = _native.Bindings([warnings.filters, sys.path])
        return _native.guard(self._directory, [bindings, self._variables, lists], snapshots, [])

    def restore(self) -> None:
        os.fchdir(self._directory)
        os.umask(self._umask)
        if locale.setlocale(locale.LC_ALL) != self._locale:
            locale.setlocale(locale.LC_ALL, self._locale)
        if not self._variables.are_unchanged():
            os.environb.clear()
            os.environb.update(self._environment)
            time.tzset()
            self._variables = self._watch_variables()
        if warnings.filters != self._filters:
            _set_filters(self._filters)
        if sys.path != self._path:
            sys.path[:] = self._path

    @staticmethod
    def _watch_variables() -> _native.Bindings:
        return _native.Bindings([os.environ._data])  # type: ignore[attr-defined]


class _Setting(NamedTuple):
    """A library's setting that changes results. A task has it as it was at `submit`."""

    module: str
    get: Callable[[Any], Any]
    put: Callable[[Any, Any], object]


def _get_context(decimal: Any) -> tuple[object, ...]:
    now = decimal.getcontext()
    traps = [signal for signal, is_set in now.traps.items() if is_set]
    return now.prec, now.rounding, now.Emin, now.Emax, now.capitals, now.clamp, None, traps


class _PandasOptions:
    """Reading them takes longer than a call, so it is done only when one has changed."""

    def __init__(self) -> None:
        self._flat: dict[str, object] = {}
        self._tables: _native.Bindings | None = None

    def get(self, pandas: Any) -> dict[str, object]:
        if self._tables is None or not self._tables.are_unchanged():
            flat, tables = {}, [("", pandas.options.d)]
            for prefix, table in tables:
                for name, value in table.items():
                    if type(value) is dict:
                        tables.append((f"{prefix}{name}.", value))
                    else:
                        flat[prefix + name] = value
            self._flat, self._tables = flat, _native.Bindings([table for _, table in tables])
        return self._flat


class _Options:
    """A library's options in nested dicts. They may be any objects, so they go as a pickle."""

    def __init__(self, name: str, is_local: Callable[[str, Any], bool] = lambda *_: False) -> None:
        self._name, self._is_local = name, is_local
        self._data = b""
        self._tables: _native.Bindings | None = None

    def get(self, module: Any) -> bytes:
        if self._tables is None or not self._tables.are_unchanged():
            root = getattr(module, self._name)
            tables = _watch_tables(root)
            sent = {key: value for key, value in root.items() if not self._is_local(key, value)}
            self._data, self._tables = cloudpickle.dumps(_picklable_part(sent)), tables
        return self._data

    def put(self, module: Any, data: bytes) -> None:
        root = getattr(module, self._name)
        options = pickle.loads(data)
        if defaults := getattr(module, "defaults", None):  # Of Dask's modules that only we import.
            options = module.merge(*defaults, options)
        options |= {key: value for key, value in root.items() if self._is_local(key, value)}
        root.clear()
        root.update(options)
        self._data, self._tables = data, _watch_tables(root)

    def as_setting(self, module: str) -> _Setting:
        return _Setting(module, self.get, self.put)


def _watch_tables(root: dict[str, Any]) -> _native.Bindings:
    tables: list[Any] = [root]
    for table in tables:
        if type(table) is dict:
            tables += [value for value in table.values() if type(value) in (dict, list)]
    return _native.Bindings(tables)


def _picklable_part(table: dict[str, Any]) -> dict[str, Any]:
    part = {}
    for key, value in table.items():
        with contextlib.suppress(Exception):
            if type(value) is dict:
                value = _picklable_part(value)
            elif not _native.is_plain_data(value, ()):
                cloudpickle.dumps(value)
            part[key] = value
    return part


def _is_dasks_own(key: str, value: object) -> bool:
    """What says where the script's graphs run. That of distributed may also hold its keys."""
    if key == "scheduler":
        return not isinstance(value, str) or "distributed" in value
    return key in ("distributed", "pool", "cache")


def _get_style(matplotlib: Any) -> dict[str, object]:
    return {k: v for k, v in dict.items(matplotlib.rcParams) if k not in ("backend", "interactive")}


_SETTINGS = [
    _Setting("decimal", _get_context, lambda m, value: m.setcontext(m.Context(*value))),
    _Setting("numpy", lambda m: m.geterr(), lambda m, value: m.seterr(**value)),
    _Setting("numpy", lambda m: m.get_printoptions(), lambda m, value: _put_printing(m, value)),
    _Setting("scipy.special", lambda m: m.geterr(), lambda m, value: m.seterr(**value)),
    _Setting("mpmath", lambda m: m.mp.prec, lambda m, value: setattr(m.mp, "prec", value)),
    _Setting("pandas", _PandasOptions().get, lambda m, value: _put_options(m, value)),
    _Options("config", _is_dasks_own).as_setting("dask.config"),
    _Options("OPTIONS").as_setting("xarray.core.options"),
    _Setting("sklearn", lambda m: m.get_config(), lambda m, value: m.set_config(**value)),
    _Setting("matplotlib", _get_style, lambda m, value: dict.update(m.rcParams, value)),
    _Setting("logging", lambda _: _logs.get_set_up(), lambda _, value: _logs.put_set_up(value)),
    _Setting(
        "logging",
        lambda _: _records.get_filter_state(),
        lambda _, value: _records.put_filter_state(value),
    ),
]


def _put_options(pandas: Any, options: dict[str, object]) -> None:
    for name, now in _PandasOptions().get(pandas).items():
        if options.get(name, now) != now:
            with importing():
                pandas.set_option(name, options[name])


def _put_printing(numpy: Any, options: dict[str, Any]) -> None:
    numpy.set_printoptions(**options)


def settings_of(modules: set[str]) -> list[int]:
    packages = (setting.module.partition(".")[0] for setting in _SETTINGS)
    return [number for number, package in enumerate(packages) if package in modules]


read_earlier = contextvars.ContextVar[dict[int, object]]("read_earlier")
"""For a thread that submits on behalf of another, since each thread has its own of some."""


def read_settings(numbers: list[int] | None = None) -> dict[int, object]:
    """Of those modules that have been imported."""
    values, earlier = {}, read_earlier.get(None)
    for number in range(len(_SETTINGS)) if numbers is None else numbers:
        if earlier and number in earlier:
            values[number] = earlier[number]
        elif module := sys.modules.get(_SETTINGS[number].module):
            values[number] = _SETTINGS[number].get(module)
    return values


def apply_settings(values: dict[int, object]) -> None:
    for number, value in values.items():
        name, get, put = _SETTINGS[number]
        module = sys.modules.get(name) or importlib.import_module(name)
        if get(module) != value:
            put(module, value)
