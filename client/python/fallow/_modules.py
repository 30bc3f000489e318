"""Which modules are the user's own, and what a worker is told of those and of installed ones."""

from __future__ import annotations

import functools
import hashlib
import importlib.machinery
import os
import sys
import sysconfig
import types
from typing import NamedTuple

import cloudpickle

_STANDARD = os.path.join(os.path.realpath(sysconfig.get_path("stdlib")), "")
_PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages"})


class Source(NamedTuple):
    """One of the user's own modules."""

    digest: bytes
    text: bytes
    file: str | None
    search_path: list[str] | None


def _origin(module: object) -> str:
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
    if name == "__main__" or _kind_of(name, _origin(module)) == "own":
        return True
    by_value = cloudpickle.list_registry_pickle_by_value()
    return any(f"{name}.".startswith(f"{package}.") for package in by_value)


def is_standard(name: str) -> bool:
    package = name.partition(".")[0]
    if package in sys.modules:
        return _kind_of(package, _origin(sys.modules[package])) == "standard"
    return package in getattr(sys, "stdlib_module_names", ())


def module_of(function: types.FunctionType) -> str | None:
    """The imported module whose globals it has."""
    name = function.__globals__.get("__name__")
    space = getattr(sys.modules.get(name or ""), "__dict__", None)
    return name if space is function.__globals__ else None


def installed_versions() -> dict[str, str]:
    """Of the packages that have been imported."""
    versions = {}
    for name, module in sys.modules.copy().items():
        if "." not in name and _kind_of(name, origin := _origin(module)) == "installed":
            version = vars(module).get("__version__")
            if not isinstance(version, str):
                version = _distributions(_folder_above(name, origin)).get(name.lower())
            if version:
                versions[name] = version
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


def source_of(name: str) -> Source | None:
    """None for the script, and for a module that has only what the caller sends of its contents."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if name not in _sources or (spec is not None and _sources[name][0] is not spec):
        spec = spec or _find_unimported(name)
        _sources[name] = spec, _read(name, spec) if spec and name != "__main__" else None
    return _sources[name][1]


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


def own_sources() -> dict[str, Source | None]:
    """Of those that the caller has imported, and those that `source_of` has found."""
    imported = [name for name in sys.modules.copy() if is_own(name) and name != "__main__"]
    found = {name: source for name, (_, source) in _sources.items() if source}
    return found | {name: source_of(name) for name in imported}
