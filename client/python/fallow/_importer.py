"""On a worker: imports the user's own modules from what the caller has sent."""

from __future__ import annotations

import contextlib
import importlib.machinery
import importlib.util
import linecache
import os
import sys
import types
from typing import Any, Callable, Iterator, Mapping, Sequence

from . import _native
from ._errors import Error, ErrorCode
from ._inspector import WorkerInspector, copy_bytes
from ._modules import Setting, Source, find_own, installed_versions, received
from ._replay import replaying
from ._surroundings import set_variable


class _Loader:
    def __init__(self, importer: Importer, source: Source | None) -> None:
        self._importer = importer
        self.source = source
        self.has_source = source is not None

    def differs_from(self, source: Source) -> bool:
        return self.source is None or self.source[:-1] != source[:-1]

    def create_module(self, spec: object) -> None:
        pass

    def exec_module(self, module: types.ModuleType) -> None:
        if self.source and self.source.file:
            text, file = self.source.text, self.source.file
            # So that tracebacks show these lines, whatever the file has by now.
            lines = importlib.util.decode_source(text).splitlines(True)
            linecache.cache[str(file)] = len(text), None, lines, str(file)
            with self._importer.as_it_was(self.source.setting):
                exec(compile(text, str(file), "exec", dont_inherit=True), vars(module))
        self._importer.on_import(module)

    # For pkgutil and importlib.resources.
    def get_data(self, path: str) -> bytes:
        with open(path, "rb") as file:
            return file.read()

    def get_resource_reader(self, name: str) -> object:
        file = self.source.file if self.source else None
        loader: Any = importlib.machinery.SourceFileLoader(name, file or "")
        return loader.get_resource_reader(name)


class Importer:
    def __init__(self, on_tasks_import: Callable[[list[Any]], None]) -> None:
        self.on_tasks_import = on_tasks_import
        self.digest = b""
        self.callers_environment: dict[str, str] = {}
        self._failed: set[str] = set()
        self._keeps_all = False
        self._sources = received
        self.changes = 0
        """How often the caller has sent other sources."""
        self._versions: Mapping[tuple[str, bool], str] = {}
        self.modules_checked = 0
        self.of_tasks: dict[types.ModuleType, _native.Snapshot] = {}
        sys.meta_path.insert(0, self)

    @contextlib.contextmanager
    def keeping_all(self) -> Iterator[None]:
        """For modules that are imported for the caller's sake or an initializer's, not a task's."""
        before, self._keeps_all = self._keeps_all, True
        try:
            yield
        finally:
            self._keeps_all = before

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        # One whose name a task has computed. It too must be as new for the next task.
        if name not in self._sources and (found := find_own(name, path)):
            self._sources[name] = found
        if name not in self._sources:
            return None
        source = self._sources[name]
        loader: Any = _Loader(self, source)  # Its base class would take milliseconds to import.
        spec = importlib.machinery.ModuleSpec(name, loader)
        spec.submodule_search_locations = source.search_path if source else []
        if source and source.file:
            spec.origin, spec.has_location = source.file, True
        return spec

    def update(
        self, digest: bytes, sources: Mapping[str, Source | None], versions: Mapping[Any, str]
    ) -> bool:
        """Returns whether it had to run a module again, as the caller has."""
        self.changes += not sources.items() <= self._sources.items()
        self._sources.update(sources)
        self._versions, self.modules_checked = versions, 0
        stale = [name for name in sources if name in sys.modules and self._is_stale(name)]
        for name in stale:
            with replaying():
                importlib.reload(sys.modules[name])
        self.digest = digest
        return bool(stale)

    def import_as_caller_did(self, needed: list[str], others: list[str]) -> None:
        others = [name for name in others if name not in self._failed]
        if sys.modules.keys() >= {*needed, *others}:
            return
        with replaying():
            for name in others:
                try:
                    importlib.import_module(name)
                except Exception:  # It may be for the caller's machine alone.
                    self._failed.add(name)
            for name in needed:
                importlib.import_module(name)

    @contextlib.contextmanager
    def as_it_was(self, setting: Setting | None) -> Iterator[None]:
        """The script may have moved on between its import and its executor."""
        with contextlib.ExitStack() as undo:
            if setting:
                undo.callback(os.chdir, os.getcwd())
                with contextlib.suppress(OSError):
                    os.chdir(setting.directory)
                undo.callback(setattr, sys, "argv", sys.argv)
                sys.argv = list(setting.argv)
                then, now = setting.environment, self.callers_environment
                for name in {name for name, _ in then.items() ^ now.items()}:
                    undo.callback(set_variable, name, os.environ.get(name))
                    set_variable(name, then.get(name))
                for name, values in setting.data.items():
                    _lend_values(name, values, undo)
            yield

    def _is_stale(self, name: str) -> bool:
        loader = getattr(sys.modules[name].__spec__, "loader", None)
        source = self._sources[name]
        return isinstance(loader, _Loader) and source is not None and loader.differs_from(source)

    def check_versions(self) -> None:
        if len(sys.modules) == self.modules_checked:
            return
        for key, version in installed_versions().items() if self._versions else ():
            if self._versions.get(key, version) != version:
                raise Error(
                    ErrorCode.VERSION_MISMATCH,
                    f"the package {key[0]} is {version} on {os.uname().nodename}, and "
                    f"{self._versions[key]} at the caller. Use an environment that is on a shared "
                    "file system, and start the script again after an upgrade",
                )
        self.modules_checked = len(sys.modules)

    def on_import(self, module: types.ModuleType) -> None:
        if not self._keeps_all:
            inspector = WorkerInspector()
            snapshot = _native.Snapshot(_contents(module), inspector.reader_for, copy_bytes, ())
            self.of_tasks[module] = snapshot
            self.on_tasks_import(inspector.pickler.generators)

    def has_changed_module(self) -> bool:
        return not all(was.matches(_contents(module)) for module, was in self.of_tasks.items())

    def forget_tasks_modules(self) -> None:
        """A module that only a task has imported must be as new for the next."""
        for module in self.of_tasks:
            parent, _, child = module.__name__.rpartition(".")
            getattr(sys.modules.get(parent), "__dict__", {}).pop(child, None)
            sys.modules.pop(module.__name__, None)
        self.of_tasks.clear()


def _lend_values(module: str, values: dict[str, object], undo: contextlib.ExitStack) -> None:
    try:
        space = vars(importlib.import_module(module))
    except Exception:  # If the importing module needs it, that fails next.
        return
    for name in values.keys() & space.keys():
        if repr(space[name]) != repr(values[name]):
            undo.callback(space.__setitem__, name, space[name])
            space[name] = values[name]


def _contents(module: types.ModuleType) -> tuple[object, ...]:
    items = vars(module).items()
    return tuple(
        v for k, v in items if not k.startswith("__") and not isinstance(v, types.ModuleType)
    )
