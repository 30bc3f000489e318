"""On a worker: makes the script's globals, classes and modules what a call's plan says.

This is the one rule for what a task sees. It has the caller's values, as they were at `submit`,
except for what the initializer has written here. Whatever a task changes is undone for the next.
"""

from __future__ import annotations

import dis
import contextlib
import io
import pickle
import sys
import types
import weakref
from typing import Any, Callable, Iterator, Mapping

from . import _nans, _native
from ._databases import Contents
from ._files import use_callers_file
from ._importer import Importer
from ._kept_references import find_references
from ._lazy_generators import Unset, find_unset
from ._modules import is_own
from ._parts import Fetch, LoadedPart, Parts
from ._pickler import find_class, forget_class, register_class
from ._plan import ROOTS, PartOrder, Plan, space_of
from ._reach import attributes_of, definition_of
from ._surroundings import importing
from ._wrappers import CACHED, version_of_cache
from ._written import (
    Filled,
    Tree,
    carry_over,
    differ,
    fill,
    find_conflict,
    find_filled,
    find_written,
    merge_keys,
    written_places,
)

_ABSENT = object()


def _assign(owner: Any, name: Any, value: object) -> None:
    space: Any = space_of(owner)
    if space.get(name, _ABSENT) is value:
        return
    if isinstance(owner, type):
        delattr(owner, name) if value is _ABSENT else setattr(owner, name, value)
    elif value is _ABSENT:
        del space[name]
    else:
        space[name] = value


def _is_pythons_own(owner: object, name: object, value: object) -> bool:
    """Set as a side effect of an import, a warning, or pickling."""
    if isinstance(owner, types.ModuleType) and isinstance(value, types.ModuleType):
        return value.__name__ == f"{owner.__name__}.{name}"
    return name in ("__warningregistry__", "__slotnames__")


class LateArguments:
    """Those of one call of a chunk. They hold globals, which the call before may have spoilt."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    def __iter__(self) -> Iterator[object]:
        from ._nested import worker

        assert worker is not None
        return iter(worker._load_arguments(memoryview(self._data)))


class Script:
    def __init__(self, on_tasks_import: Callable[[list[Any]], None]) -> None:
        self.importer = Importer(on_tasks_import)
        self.scalars: dict[str, object] = {}
        """What the plan has for the globals that the last call has replaced."""
        self.task: Any = None
        self.generators: list[Any] = []
        self.unset: list[Unset] = []
        self._names: dict[int, object] = {}
        self._cache = Parts()
        self._plan: Plan | None = None
        self._serial = 0
        self._parts: list[LoadedPart] = []
        self._classes: list[type] = []
        # Each namespace of the plan, with what it had before.
        self._owners: list[tuple[Any, dict[Any, object]]] = []
        self._bindings = _native.Bindings([])
        # The same as the tasks found them, if the plan has a cache.
        self._as_installed: list[dict[Any, object]] = []
        self._inputs_of_caches: list[LoadedPart] = []
        self._caches: list[object] = []
        self._versions_of_caches: list[object] = []
        # By namespace and name. For a value that was written in part, also the one that is in use.
        self._written: dict[tuple[int, object], Tree] = {}
        self._in_use: dict[tuple[int, object], object] = {}
        self._filled: dict[tuple[int, object], Filled] = {}
        self._follow_references: list[Callable[[frozenset[int]], None]] = []
        self._conflicts = weakref.WeakKeyDictionary[LoadedPart, dict[int, tuple[Any, ...]]]()
        self._of_initializer: list[object] = []
        self._own_databases: list[tuple[object, str]] = []

    def is_ready_for(self, serial: int) -> bool:
        if self.importer.of_tasks and self.importer.has_changed_module():
            return False
        if serial != self._serial or not self._bindings.are_unchanged():
            return False
        if self._inputs_of_caches and self._may_have_spoilt_a_cache():
            return False
        for part in self._parts:
            if not part.renew():
                return False
        return True

    def _may_have_spoilt_a_cache(self) -> bool:
        """By a write to a large array. Looking for one takes time, so only a new result does."""
        if (versions := list(map(version_of_cache, self._caches))) != self._versions_of_caches:
            if any(part.has_written_pages() for part in self._inputs_of_caches):
                return True
            self._versions_of_caches = versions
        return False

    def checks(self) -> tuple[_native.Bindings, list[_native.Snapshot]] | None:
        """What stands for `is_ready_for`, unless that has more to do than to look."""
        if self.importer.of_tasks or any(part.mappings for part in self._parts):
            return None
        if self._plan and self._plan.sets_umask:
            return None
        return self._bindings, [part.snapshot for part in self._parts]

    def set_scalars(self, scalars: dict[str, object]) -> bool:
        """Returns whether it has changed anything."""
        if not scalars and not self.scalars:
            return False
        main = sys.modules["__main__"]
        for name, value in self.scalars.items():
            self._set(main, name, value)
        self.scalars = {name: vars(main).get(name, _ABSENT) for name in scalars}
        for name, value in scalars.items():
            self._set(main, name, value)
        self._watch()
        return True

    def _watch(self) -> None:
        spaces = [
            owner if isinstance(owner, type) else space_of(owner) for owner, _ in self._owners
        ]
        self._bindings = _native.Bindings(spaces)
        inputs = set().union(*(part.inputs for part in self._parts))
        self._as_installed = self.namespaces() if inputs else []
        self._inputs_of_caches = [part for part in self._parts if not inputs.isdisjoint(part.names)]

    def _changed_by_tasks(self) -> set[object]:
        parts = [p for p in self._inputs_of_caches if p.has_written_pages() or not p.renew()]
        changed: set[object] = {name for part in parts for name in part.names}
        for old, now in zip(self._as_installed, self.namespaces()):
            changed.update(_changed_names(old, now))
        return changed

    def install(self, serial: int, plan: Plan, fetch: Fetch) -> None:
        self._undo_task()
        with importing(), self.importer.keeping_all():
            self._import(plan, fetch)
            owners = pickle.loads(plan.owners)
            self._owners = [(owner, dict(space_of(owner))) for owner in owners]
            for number, definition in plan.definitions.items():
                _check_definition(owners[number], definition)
            for number, names in plan.attributes.items():
                for name in set(attributes_of(owners[number])).difference(names):
                    self._set(owners[number], name, _ABSENT)
            for number, name in plan.absent:
                self._set(owners[number], name, _ABSENT)
            for number, name, value in plan.scalars:
                self._set(owners[number], name, value)
            for number, name, path in plan.files:
                if (id(owners[number]), name) not in self._written:
                    use_callers_file(space_of(owners[number]).get(name), name, path)
            self._cache.make_room_for(plan.parts)
            for order in plan.parts:
                part = self._cache.get(order, fetch)
                if self._filled:
                    self._reconcile(order, part, owners, plan)
                self._install_part(order, part, owners)
        for follow in self._follow_references:
            follow(plan.changed_roots)
        self.generators = list(map(self.object_at, plan.generators))
        values = [value for part in self._parts for value in part.values]
        unset = find_unset(values, map(space_of, owners), self.task, self._inner_objects(plan))
        own = {(id(space_of(owner)), name) for owner, name in self._wholly_written()}
        self.unset = [each for each in unset if (id(each.space), each.name) not in own]
        with_caches = (each for part in self._parts if part.inputs for each in part.objects)
        self._caches = [each for each in with_caches if type(each) is CACHED]
        self._versions_of_caches = []
        self._watch()
        self._serial, self._plan = serial, plan

    def _inner_objects(self, plan: Plan) -> Iterator[tuple[object, object]]:
        for order, part in zip(plan.parts, self._parts):
            yield from (((order.key, at), each) for at, each in enumerate(part.objects))

    def set_aside(self) -> Callable[[], None]:
        """Keeps the running task's state from those that follow, until what it gives is called."""
        parts, task, generators, modules = (
            self._parts,
            self.task,
            self.generators,
            self.importer.of_tasks.copy(),
        )
        spaces = [(owner, dict(space_of(owner))) for owner, _ in self._owners]
        self._cache.forget(parts)
        self._serial = 0

        def take_back() -> None:
            self._undo_task()
            self._owners = [(owner, dict(space_of(owner))) for owner, _ in spaces]
            self._bind(spaces)
            for follow in self._follow_references:
                follow(frozenset())
            self._parts, self.task, self.generators = parts, task, generators
            self.importer.of_tasks.update(modules)
            sys.modules.update({module.__name__: module for module in modules})

        return take_back

    def leave_to_actor(self, is_replaced: bool) -> None:
        """An actor may have kept a global's value, which must not change under it."""
        kept = [p for p in self._parts if p.has_written_pages() or is_replaced and not p.mappings]
        if kept:
            self._cache.forget(kept)
            self._serial = 0

    def leave_generators(self, with_caches: bool) -> None:
        """Each call seeds those that it finds, so the next must not find one that an actor has."""
        places = self._plan.generators if self._plan and self._serial else ()
        with_generators = [self._parts[number] for number, _ in places]
        self._cache.forget(self._parts if with_caches else with_generators)
        self._serial = 0

    @contextlib.contextmanager
    def hiding_what_was_written(self) -> Iterator[None]:
        own = [(o, name, space_of(o).get(name, _ABSENT)) for o, name in self._wholly_written()]
        for owner, name, _ in own:
            _assign(owner, name, None)
        try:
            yield
        finally:
            for owner, name, value in own:
                _assign(owner, name, value)

    def object_at(self, place: tuple[int, int]) -> Any:
        return self._parts[place[0]].objects[place[1]]

    def name_of(self, value: object) -> object:
        """Of an object among the globals, the same on each worker. None for any other."""
        for part in () if self._names else self._parts:
            name = min(map(str, part.names))
            self._names |= {id(each): (name, at) for at, each in enumerate(part.objects)}
        return self._names.get(id(value))

    def _undo_task(self) -> None:
        if self._as_installed:
            self._cache.drop_caches_of(self._changed_by_tasks())
        self._uninstall()
        # What their top levels did to the script's state has just been undone.
        self.importer.forget_tasks_modules()

    def _bind(self, spaces: list[tuple[Any, dict[Any, object]]]) -> None:
        for owner, before in spaces:
            now = space_of(owner)
            for name in now.keys() | before.keys():
                if not _is_pythons_own(owner, name, now.get(name)):
                    self._set(owner, name, before.get(name, _ABSENT))

    def _uninstall(self) -> None:
        self._serial, self._parts, self.task, self.generators = 0, [], None, []
        self._caches, self.unset, self._names = [], [], {}
        self._bindings, self._as_installed, self._inputs_of_caches = _native.Bindings([]), [], []
        self._bind(self._owners)
        self._owners, self.scalars = [], {}

    def _import(self, plan: Plan, fetch: Fetch) -> None:
        if plan.modules and plan.modules[0] != self.importer.digest:
            own = [(o, name, space_of(o).get(name, _ABSENT)) for o, name in self._wholly_written()]
            if self.importer.update(plan.modules[0], *pickle.loads(fetch(plan.modules[1]))):
                self._cache.clear()
                for owner, name, value in own:
                    _assign(owner, name, value)
        self.importer.import_as_caller_did(plan.imports, plan.companions)
        self._classes = _make_classes(plan.classes)

    def _wholly_written(self) -> list[tuple[Any, object]]:
        owners = {id(owner): owner for owner in self._of_initializer}
        return [(owners[key], name) for (key, name), tree in self._written.items() if tree is None]

    def _set(self, owner: object, name: object, value: object) -> None:
        if self._written.get((id(owner), name), ()) is not None:
            _assign(owner, name, value)

    def _reconcile(self, order: PartOrder, part: LoadedPart, owners: list[Any], plan: Plan) -> None:
        """The initializer and the script may have changed the same value."""
        is_new = part not in self._conflicts  # Later it has what was written.
        conflicts = self._conflicts.setdefault(part, {})
        used = None
        for number, (value, places) in enumerate(zip(part.values, order.variables)):
            keys = [(id(owners[n]), name) for n, name in places if n is not None]
            for key in self._filled.keys() & keys if is_new else ():
                filled, own = self._filled[key], self._in_use[key]
                self._written[key] = merge_keys(self._written[key], filled, own, value)
                # Two copies of one value may have different pickles.
                has_changed = any(name in plan.changed_roots for _, name in keys)
                if has_changed and (path := find_conflict(filled, own, value)) is not None:
                    conflicts[number] = path
            if number in conflicts and any(name not in plan.unnamed_roots for _, name in keys):
                name = next((name for _, name in keys if isinstance(name, str)), "initargs")
                used = ".".join(map(str, (name, *conflicts[number])))
        if used is not None:
            raise RuntimeError(
                f"the initializer wrote into {used!r}, and the script has changed it since. A task"
                " cannot see both changes. Make the initializer's change in the script, or let it"
                " write to a variable of its own"
            )

    def _install_part(self, order: PartOrder, part: LoadedPart, owners: list[Any]) -> None:
        self._parts.append(part)
        carried: list[object] = []
        is_in_use = True
        for value, places in zip(part.values, order.variables):
            if isinstance(value, Contents) and (id(value.owner), value.name) not in self._written:
                is_in_use &= not value.fill(self._own_databases)
            keys = [(id(ROOTS), name) for n, name in places if n is not None and owners[n] is ROOTS]
            for key in [key for key in keys if self._written.get(key, ()) is None][:1]:
                # What holds the caller's copy gets the contents, and names get the worker's own.
                fill(value, self._in_use[key])
                carried.append(value)
                value, is_in_use = self._in_use[key], False
            for number, name in places:
                if number is None:
                    self.task = value
                    continue
                key = id(owners[number]), name
                if tree := self._written.get(key):
                    carried += carry_over(tree, self._in_use[key], value)
                    is_in_use &= self._in_use[key] is value
                    self._in_use[key] = value
                self._set(owners[number], name, value)
        if not is_in_use:
            part.remember(carried)

    def keep_what_was_written(self, before: list[dict[Any, object]], fetch: Fetch) -> list[object]:
        """Call it once the initializer has run. Gives the values that are now the worker's own."""
        assert self._plan is not None
        owners = [owner for owner, _ in self._owners]
        for order, part in zip(self._plan.parts, self._parts):
            # It must last, since an object whose dict a snapshot holds has another pickle.
            fresh = None if part.renew() else LoadedPart(order, fetch)
            originals = fresh.values if fresh else []
            for original, value, places in zip(originals, part.values, order.variables):
                if isinstance(value, Contents):
                    self._own_databases += value.changes()
                elif differ(original, value):
                    tree = find_written(original, value)
                    filled = find_filled(tree, original, value, set(map(id, part.objects)))
                    for key in [(id(owners[n]), name) for n, name in places if n is not None]:
                        self._written[key], self._in_use[key] = tree, value
                        self._filled |= {key: filled} if filled else {}
        for owner, old in zip(owners, before):
            now = space_of(owner)
            for name in _changed_names(old, now) | _assigned_by(self.task, now):
                self._written[id(owner), name] = None
                if now.get(name) is not old.get(name):
                    self._filled.pop((id(owner), name), None)
        self._of_initializer, self._owners, self._serial = owners, [], 0
        self._cache.clear()
        spaces = {id(owner): space_of(owner) for owner in owners}
        written = self._written.items()
        own = [p for (key, name), t in written for p in written_places(t, spaces[key], name)]
        in_roots = {name: tree for (key, name), tree in written if key == id(ROOTS)}
        self._follow_references = find_references(own, in_roots)
        return [space[key] for space, key in own]

    def namespaces(self) -> list[dict[Any, object]]:
        return [dict(space_of(owner)) for owner, _ in self._owners]


def _changed_names(old: Mapping[Any, object], now: Mapping[Any, object]) -> set[Any]:
    names = now.keys() | old.keys()
    return {name for name in names if now.get(name, _ABSENT) is not old.get(name, _ABSENT)}


def _check_definition(kind: type, callers: dict[str, str]) -> None:
    own = definition_of(kind)
    for name in sorted(own.keys() | callers.keys()):
        if own.get(name) != callers.get(name):
            raise ImportError(
                f"{kind.__module__}.{kind.__qualname__} has {callers.get(name)} for {name} in the"
                f" script, but {own.get(name)} on a worker. Its module may read a file that has"
                " changed since: reload the module, or run the script again"
            )


def _assigned_by(function: object, namespace: object) -> set[str]:
    """An assignment of the value that a global has already leaves no other trace."""
    if not isinstance(function, types.FunctionType) or function.__globals__ is not namespace:
        return set()
    return {step.argval for step in dis.get_instructions(function) if step.opname == "STORE_GLOBAL"}


@contextlib.contextmanager
def _without_hooks(bases: tuple[Any, ...]) -> Iterator[None]:
    """The user's `__init_subclass__` has run at the caller, with keywords that we do not have."""
    kinds = {kind for base in bases for kind in getattr(base, "__mro__", ())}
    with contextlib.ExitStack() as undo:
        for kind in kinds:
            if is_own(kind.__module__) and (hook := vars(kind).get("__init_subclass__")):
                undo.callback(setattr, kind, "__init_subclass__", hook)
                delattr(kind, "__init_subclass__")
        yield


def _make_classes(orders: list[tuple[int, bytes]]) -> list[type]:
    classes = []
    unfinished: dict[int, tuple[Any, _nans.Unpickler]] = {}
    try:
        for key, data in orders:
            if (kind := find_class(key)) is None:
                unpickler = _nans.Unpickler(io.BytesIO(data))
                make, arguments = unpickler.load()
                with _without_hooks([part for part in arguments if type(part) is tuple][0]):
                    register_class(key, kind := make(*arguments))
                unfinished[key] = kind, unpickler
            classes.append(kind)
        for made, unpickler in unfinished.values():
            set_state, state, members = unpickler.load()
            set_state(made, state)
            for name, attributes in members.items():
                vars(made[name]).update(attributes)
    except BaseException:
        for key in unfinished:  # Or a later call would take them for whole.
            forget_class(key)
        raise
    return classes
