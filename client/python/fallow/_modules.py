"""Which modules are the user's own, and what a worker is told of those and of installed ones."""

from __future__ import annotations

import contextlib
import copy
import functools
import hashlib
import importlib.machinery
import os
import sys
import types
from typing import Any, NamedTuple

import cloudpickle

_STANDARD = os.path.join(os.path.dirname(os.path.realpath(os.__file__)), "")
_PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages"})


class Setting(NamedTuple):
    """What a module's top level may have looked at, when the caller ran it."""

    directory: str
    argv: list[str]
    environment: dict[str, str]
    data: dict[str, dict[str, object]] = {}
    """The small, plain globals of the own modules that it names."""


class Source(NamedTuple):
    """One of the user's own modules."""

    digest: bytes
    text: bytes
    file: str | None
    search_path: list[str] | None
    setting: Setting | None = None


def origin_of(module: object) -> str:
    """Its file, or a namespace package's folder. It never runs a module's __getattr__."""
    space = getattr(module, "__dict__", {})
    origin = space.get("__file__") or next(iter(space.get("__path__") or ()), "")
    return origin if isinstance(origin, str) else ""


def _folder_above(name: str, origin: str) -> str:
    """The entry of sys.path in which it was found."""
    depth = name.count(".") + 1 + os.path.basename(origin).startswith("__init__.")
    return os.path.normpath(os.path.join(origin, *[os.pardir] * depth))


@functools.lru_cache(256)
def _distributions(folder: str) -> dict[str, str]:
    try:
        names = [name for name in os.listdir(folder) if name.endswith((".dist-info", ".egg-info"))]
    except OSError:
        return {}
    return {name.partition("-")[0].lower(): os.path.splitext(name)[0] for name in sorted(names)}


@functools.lru_cache(16384)
def _kind_of(name: str, origin: str) -> str:
    path = os.path.realpath(origin)
    package = name.partition(".")[0]
    if not origin or package in ("fallow", "cloudpickle"):
        return "standard"
    if _PACKAGE_FOLDERS.intersection(origin.split(os.sep) + path.split(os.sep)):
        return "installed"
    if path.startswith(_STANDARD):
        return "standard"
    is_code = origin.endswith(".py") or not os.path.splitext(origin)[1]
    is_listed = package.lower() in _distributions(_folder_above(name, origin))
    return "own" if is_code and not is_listed else "installed"


def is_own(name: str | None) -> bool:
    """Whether it is the script, or a module that was imported from outside of any installation."""
    module = sys.modules.get(name or "")
    if name is None or module is None:
        return False
    if name == "__main__" or _kind_of(name, origin_of(module)) == "own":
        return True
    by_value = cloudpickle.list_registry_pickle_by_value()
    return any(f"{name}.".startswith(f"{package}.") for package in by_value)


def is_standard(name: str) -> bool:
    package = name.partition(".")[0]
    if package in sys.modules:
        return _kind_of(package, origin_of(sys.modules[package])) == "standard"
    return package in getattr(sys, "stdlib_module_names", ())


def module_of(function: types.FunctionType) -> str | None:
    """The imported module whose globals it has."""
    name = function.__globals__.get("__name__")
    space = getattr(sys.modules.get(name or ""), "__dict__", None)
    return name if space is function.__globals__ else None


def installed_versions() -> dict[tuple[str, bool], str]:
    """Of the packages that have been imported, by name and by whether the package says so itself.

    The two may be written differently, and some packages say so only once they are asked.
    """
    versions = {}
    for name, module in sys.modules.copy().items():
        if "." not in name and _kind_of(name, origin := origin_of(module)) == "installed":
            if isinstance(version := vars(module).get("__version__"), str):
                versions[name, True] = version
            elif version := _distributions(_folder_above(name, origin)).get(name.lower()):
                versions[name, False] = version
    return versions


def _read(name: str, spec: importlib.machinery.ModuleSpec) -> Source | None:
    folders = spec.submodule_search_locations
    text = b""
    try:
        if spec.has_location and spec.origin:
            # The loader, since the file may be in a zip archive.
            read = getattr(spec.loader, "get_data", None)
            with open(os.devnull if read else spec.origin, "rb") as file:
                text = read(spec.origin) if read else file.read()
        compile(text, name, "exec", dont_inherit=True)
    except (OSError, SyntaxError, ValueError):  # It was deleted or half saved after its import.
        return None
    origin = spec.origin if spec.has_location else None
    return Source(hashlib.sha256(text).digest(), text, origin, folders and list(folders))


# Each is read once for each time that the caller runs it, so saving its file changes nothing.
_sources: dict[str, tuple[object, Source | None]] = {}

received: dict[str, Source | None] = {}
"""On a worker: what it imports, and so what its tasks send on, whatever the files have by now."""


def source_of(name: str) -> Source | None:
    """None for the script, and for a module that has only what the caller sends of its contents."""
    if name in received:
        return received[name]
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if name not in _sources or (spec is not None and _sources[name][0] is not spec):
        spec = spec or _find_unimported(name)
        _sources[name] = spec, _read(name, spec) if spec and name != "__main__" else None
    return _sources[name][1]


def forget_unimported() -> None:
    """The script cannot reload what only its tasks import, so a new executor reads that again."""
    for name in _sources.keys() - sys.modules.keys():
        _sources.pop(name, None)


def _find_unimported(name: str) -> importlib.machinery.ModuleSpec | None:
    path = None
    if parent := name.rpartition(".")[0]:
        source = source_of(parent) if parent not in sys.modules or is_own(parent) else None
        if not source or source.search_path is None:
            return None
        path = source.search_path
    is_new = name not in sys.modules and name not in sys.builtin_module_names
    spec = importlib.machinery.PathFinder.find_spec(name, path) if is_new else None
    origin = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
    return spec if origin and _kind_of(name, origin) == "own" else None


def find_own(name: str, path: Any) -> Source | None:
    """From this machine's files."""
    is_built_in = name in sys.builtin_module_names
    spec = None if is_built_in else importlib.machinery.PathFinder.find_spec(name, path)
    is_found = spec and spec.has_location and _kind_of(name, spec.origin) == "own"
    return _read(name, spec) if spec and is_found else None


def modules_in(package: str) -> list[str]:
    """Those of one of the user's own packages; or with "", those beside the script."""
    import pkgutil

    if not package:
        names = (each.name for each in pkgutil.iter_modules([sys.path[0] or os.getcwd()]))
        return [name for name in names if name not in sys.modules and find_own(name, None)]
    source = source_of(package) if package not in sys.modules or is_own(package) else None
    folders = source.search_path if source else None
    return [f"{package}.{each.name}" for each in pkgutil.iter_modules(folders or [])]


def own_users_of(packages: set[str]) -> list[str]:
    """The own modules that have imported any of these, in the caller's order."""

    def is_theirs(value: object) -> bool:
        is_named = isinstance(value, (types.FunctionType, type))
        name = (
            value.__name__ if isinstance(value, types.ModuleType) else is_named and value.__module__
        )
        return str(name).partition(".")[0] in packages

    own = filter(source_of, own_modules()) if packages else ()
    return [name for name in own if any(map(is_theirs, list(vars(sys.modules[name]).values())))]


def own_modules() -> list[str]:
    """Those that are imported, but for the script."""
    return [name for name in sys.modules.copy() if name != "__main__" and is_own(name)]


def is_plain(value: Any, depth: int = 4) -> bool:
    if type(value) in (dict, list, tuple):
        parts = [*value, *value.values()] if type(value) is dict else value
        return len(value) <= 64 and depth > 0 and all(is_plain(each, depth - 1) for each in parts)
    path = getattr(sys.modules.get("pathlib"), "PosixPath", None)
    is_scalar = type(value) in (type(None), bool, int, float, str, path)
    return is_scalar and sys.getsizeof(value) <= 1024


def _data_named_in(text: bytes) -> dict[str, dict[str, object]]:
    data = {}
    for name in _sources.copy():
        space = getattr(sys.modules.get(name), "__dict__", {})
        is_whole = space and not getattr(space.get("__spec__"), "_initializing", False)
        if is_whole and name.rpartition(".")[2].encode() in text:
            plain = {k: v for k, v in space.copy().items() if k[:2] != "__" and is_plain(v)}
            data[name] = copy.deepcopy(plain)
    return data


_last_setting = Setting("", [], {})


def _record(name: str, spec: importlib.machinery.ModuleSpec, is_about_to_run: bool) -> None:
    global _last_setting
    with contextlib.suppress(OSError):
        now = Setting(os.getcwd(), list(sys.argv), dict(os.environ))
        _last_setting = _last_setting if now == _last_setting else now
    source = _read(name, spec)
    data = _data_named_in(source.text) if source and is_about_to_run else {}
    data.pop(name, None)
    _sources[name] = spec, source and source._replace(setting=_last_setting._replace(data=data))


def _was_saved_since_import(spec: importlib.machinery.ModuleSpec) -> bool:
    """An import brings the bytecode file up to date, where it can."""
    try:
        saved = os.stat(spec.origin or "").st_mtime
        is_newer = saved > os.stat(spec.cached or "").st_mtime
        return is_newer and not sys.dont_write_bytecode and os.access(spec.cached or "", os.W_OK)
    except OSError:
        return False


class _Recorder:
    """Finds what Python's own finder would, and reads the user's modules as they are imported."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> object:
        spec = importlib.machinery.PathFinder.find_spec(name, path, target)
        if spec and spec.has_location and _kind_of(name, spec.origin) == "own":
            _record(name, spec, True)
        return spec


def record_imports() -> None:
    """Those that came before, and all from now on."""
    for name, module in sys.modules.copy().items():
        spec = getattr(module, "__dict__", {}).get("__spec__")
        if spec and name != "__main__" and is_own(name):
            _sources[name] = spec, None
            if not _was_saved_since_import(spec):
                _record(name, spec, False)
    finders: list[Any] = sys.meta_path
    if importlib.machinery.PathFinder in finders:
        finders.insert(finders.index(importlib.machinery.PathFinder), _Recorder)


def own_sources() -> dict[str, Source | None]:
    """Of those that the caller has imported, and those that `source_of` has found."""
    found = {name: source for name, (_, source) in _sources.items() if source}
    return found | received | {name: source_of(name) for name in own_modules()}
