"""The script as it is at `submit`: all that a task reaches, and nothing else."""

from __future__ import annotations

import collections
import functools
import gc
import io
import sys
import types
from typing import Any, Callable, Iterable, NamedTuple, cast

from . import _native
from ._databases import connection_of, database_of
from ._files import buffered_among, path_written_by
from ._foreign import Declarations, is_foreign
from ._ids import IdTables
from ._modules import is_own, module_of
from ._pickler import Pickler
from ._plan import Member, space_of
from ._reach import SCALARS, Reach, Variable, is_made_by_import
from ._streams import digest_of
from ._values import Store, Value

ABSENT = object()
_MOST_CAPTURES = 64
_DEEPEST_MEMBER = 4


def _is_small(value: object) -> bool:
    return type(value) in SCALARS and sys.getsizeof(value) <= 1024


def _is_overwritten(value: object) -> bool:
    """Of a module's file: the script's next write would replace what tasks have added."""
    if not isinstance(value, io.IOBase) or value.closed or not value.writable():
        return False
    return "a" not in getattr(value, "mode", "a") and value.seekable() and value.fileno() > 2


def _are_all(subclasses: dict[type, list[type]]) -> bool:
    return all(type.__subclasses__(kind) == known for kind, known in subclasses.items())


def _name_in(error: Exception, name: object) -> None:
    error.args = (f"{error}. It is in {name!r}, which the task uses",)


def _unpicklable_in(function: object) -> str | None:
    """The variable of an enclosing function."""
    if isinstance(function, types.FunctionType):
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            try:
                Pickler(lambda _: None).dumps(cell)
            except Exception:
                return name
    return None


class Unpicklable(NamedTuple):
    """The worker keeps what its own import has made, but for the members."""

    members: list[Variable]
    path: str
    """Of the file that it writes, if any."""
    declarations: Value | None
    """Brings the state of it that can be sent."""


class Capture:
    """A function and what it reaches. Each variable is read once, so all calls see one moment."""

    def __init__(self, function: object, store: Store) -> None:
        self.store = store
        try:
            self.task = store.value_of(function)
        except Exception as error:
            if name := _unpicklable_in(function):
                _name_in(error, name)
            raise
        self.plans: dict[object, Any] = {}
        self.has_cache = self.task.has_cache
        self.files: set[io.IOBase] = set()
        """Those that its tasks may append to."""
        self._contents: dict[tuple[int, object], object] = {}
        self._classes: dict[type, tuple[bytes, Reach]] = {}
        self._values: dict[int, Value] = {}
        # The script's other globals change all the time, so those that count are watched by name.
        self._globals: list[tuple[dict[str, Any], str, object]] = []
        self._memory: dict[tuple[int, int], Value] = {}
        self._modules: set[str] = set()
        self._namespaces: dict[int, _native.Bindings] = {}
        self._subclasses: dict[type, list[type]] = {}

    def changed_scalars(self, function: object) -> dict[str, object] | None:
        """The script's small globals that have other values by now, as a loop's variable has.

        None if anything else has changed, so that it takes another capture.
        """
        changed = self._rebound() if self.task.matches(function) else None
        if changed is None or not self._values:
            return changed
        return changed if all(map(Value.is_current, self._values.values())) else None

    def guard(self) -> Callable[[], bool]:
        """Tells quickly that nothing at all has changed."""
        snapshots = [value.snapshot for value in (self.task, *self._values.values())]
        names = [entry[:2] if entry[2] is ABSENT else entry[:] for entry in self._globals]
        guard = _native.guard(-1, list(self._namespaces.values()), snapshots, names)
        subclasses = self._subclasses  # It must not keep all of this.
        return (lambda: guard() and _are_all(subclasses)) if subclasses else guard

    def is_outdated(self) -> bool:
        """As far as is known without a look into the values."""
        return self._rebound() is None or any(value.has_changed for value in self._values.values())

    def _rebound(self) -> dict[str, object] | None:
        changed = {}
        for space, name, held in self._globals:
            if (value := space.get(name, ABSENT)) is not held:
                is_scripts = space is vars(sys.modules["__main__"])
                if self.has_cache or not (is_scripts and _is_small(held) and _is_small(value)):
                    return None
                changed[name] = value
        for bindings in self._namespaces.values():
            if not bindings.are_unchanged():
                return None
        return changed if not self._subclasses or _are_all(self._subclasses) else None

    def flush_files(self) -> None:
        """What the script has written so far must come before what its tasks write."""
        for file in buffered_among(self.files.copy()):
            file.flush()

    def content(self, variable: Variable) -> object:
        """A Value, a small scalar, ABSENT, or Unpicklable."""
        return self._contents[variable.key]

    def watch(self, held: object) -> Value:
        """Of an object that no variable has."""
        value = self.store.value_of(held)
        return self._values.setdefault(value.serial, value)

    def watch_memory(self, array: Any) -> Value:
        key = _native.address_of(array), array.nbytes
        if key not in self._memory:
            self._memory[key] = self.watch(array)
        return self._memory[key]

    def mutable_values(self) -> list[object]:
        """What an initializer may write to: the variables' values, and what it is bound to."""
        return [*(value.value for value in self._values.values()), *_bound_to(self.task.value)]

    def class_itself(self, kind: type) -> tuple[bytes, Reach]:
        if kind not in self._classes:
            pickler = Pickler()
            self._classes[kind] = pickler.dumps_class(kind), pickler.whole_reach()
        return self._classes[kind]

    def follow(self, reach: Reach, is_strict: bool = False) -> list[Variable]:
        """Adds to `reach` all that its variables reach, and gives them in the order found."""
        found: dict[object, Variable] = {}
        members: list[Variable] = []
        id_tables: list[Variable] = []
        while True:
            before = reach.key(), len(found)
            for kind in [kind for kind in reach.classes if not is_made_by_import(kind)]:
                reach.update(self.class_itself(kind)[1])
            reach.add_subclasses()
            if not is_strict:
                reach.add_what_is_found_by_name()
            for name in reach.submodules():
                reach.add(sys.modules[name])
            for variable in [*reach.variables(), *members, *id_tables]:
                if variable.key not in found:
                    found[variable.key] = variable
                    content = self._read(variable, is_strict)
                    if isinstance(content, Unpicklable):
                        members += content.members
                        content = content.declarations
                    if isinstance(content, Value):
                        reach.update(content.reach)
            if (reach.key(), len(found)) == before:
                # Their objects may reach more, and so it takes another round.
                tables = self._id_tables(found.values()) if reach.calls_id() else []
                if all(variable.key in found for variable in tables):
                    break
                found = {key: each for key, each in found.items() if each not in id_tables}
                id_tables = tables
        for namespace in [*reach.classes, *map(vars, reach.whole_namespaces())]:
            self._watch(namespace)
            self.files.update(buffered_among(list(space_of(namespace).values())))
        for kind in reach.asked_for_subclasses():
            self._subclasses.setdefault(kind, type.__subclasses__(kind))
        for kind in reach.extensible_classes():
            self._watch(kind)
        self.flush_files()
        for name in filter(is_own, reach.modules - self._modules):  # It may be imported anew.
            self._modules.add(name)
            self._globals.append((sys.modules, name, sys.modules[name]))
        if reach.looks_at_all_modules() or reach.unimported():
            self._watch(sys.modules)
        return list(found.values())

    def _watch(self, namespace: object) -> None:
        if id(namespace) not in self._namespaces:
            self._namespaces[id(namespace)] = _native.Bindings([namespace])

    def _read(self, variable: Variable, is_strict: bool) -> object:
        if variable.key in self._contents:
            return self._contents[variable.key]
        space: Any = space_of(variable.owner)
        content = value = space.get(variable.name, ABSENT)
        if not isinstance(variable.owner, type):
            self._globals.append((space, variable.name, value))
        if value is not ABSENT and not _is_small(value):
            try:
                content = self.store.value_of(value)
                self.has_cache |= content.has_cache
                if content is not self.task:
                    self._values[content.serial] = content
            except Exception as error:
                if (variable.is_required or _is_overwritten(value)) and is_strict:
                    _name_in(error, variable.name)
                    raise
                members = self._members(variable, value)
                content = Unpicklable(members, path_written_by(value), self._state(variable, value))
        self._contents[variable.key] = content
        return content

    def _state(self, variable: Variable, value: object) -> Value | None:
        if variable.owner is sys.modules["__main__"] or variable.is_required:
            return None
        if is_foreign(value):
            return self.watch(Declarations(variable.owner, variable.name, value))
        if connection := connection_of(value):
            return self.watch(database_of(variable.owner, variable.name, connection))
        return None

    def _id_tables(self, variables: Iterable[Variable]) -> list[Variable]:
        """One that stands for the tables keyed by `id` among these, if there are any."""
        values = {self.task, *(v for v in map(self.content, variables) if isinstance(v, Value))}
        variable = Variable(sys.modules["__main__"], tuple(sorted(v.serial for v in values)))
        if variable.key not in self._contents:
            found = IdTables({key: each for v in values for key, each in v.objects.items()})
            try:
                state = self.watch(found) if found.tables else None
            except Exception as error:
                error.args = (f"{error}. Its `id` is a key of a table that the task uses",)
                raise
            self._contents[variable.key] = Unpicklable([], "", state)
        return [variable] if cast(Unpicklable, self.content(variable)).declarations else []

    def _members(self, variable: Variable, value: Any) -> list[Variable]:
        """Of a module's settings, say, that hold a lock."""
        is_own_object = is_own(type(value).__module__) or type(value) is types.SimpleNamespace
        is_open = type(value) is dict or (is_own_object and hasattr(value, "__dict__"))
        if not is_open or variable.is_required or variable.owner is sys.modules["__main__"]:
            return []
        member = Member(variable.owner, variable.name, value)
        self._watch(member.space)
        self.files.update(buffered_among(member.space.values()))
        names = list(member.space) if member.depth < _DEEPEST_MEMBER else []
        return [Variable(member, name) for name in names if type(name) in SCALARS]

    def version_of(self, variables: list[Variable]) -> bytes:
        """It changes with any of them."""
        versions = []
        for variable in variables:
            content = self.content(variable)
            if not isinstance(content, Unpicklable):
                versions.append(repr((variable.name, getattr(content, "serial", [content]))))
        return digest_of(sorted(versions))

    def lasting_reach(self) -> Reach:
        """Of an initializer: what the objects that it makes may use during later calls."""
        whole, reach, task = Reach(self.task.reach), Reach(), self.task.value
        self.follow(whole)
        for value in self._values.values():
            reach.update(value.reach)
        reach.classes |= whole.classes
        if isinstance(task, types.FunctionType) and is_own(module := module_of(task)):
            for code in task.__code__.co_consts:
                if isinstance(code, types.CodeType):
                    reach.add_code(code, str(module))
        else:
            reach.update(self.task.reach)
        return reach


class Captures:
    """An executor's latest, one for each function."""

    def __init__(self) -> None:
        self.store = Store()
        self._latest: collections.OrderedDict[int, Capture] = collections.OrderedDict()

    def latest_for(self, function: Any) -> Capture | None:
        return self._latest.get(_key_of(function))

    def keep(self, capture: Capture) -> None:
        """Once it has read its variables, since until then the old ones keep the copies alive."""
        key = _key_of(capture.task.value)
        for old in [
            old for old, other in self._latest.items() if old == key or other.is_outdated()
        ]:
            del self._latest[old]
        self._latest[key] = capture
        if len(self._latest) > _MOST_CAPTURES:
            self._latest.popitem(last=False)

    def clear(self) -> None:
        self._latest.clear()


def _bound_to(function: Any) -> list[object]:
    if isinstance(function, functools.partial):
        return [*_bound_to(function.func), *function.args, *function.keywords.values()]
    if isinstance(function, types.FunctionType):
        return gc.get_referents(*function.__closure__ or ())
    return [getattr(function, "__self__", function)]


def _key_of(function: Any) -> int:
    """Callables that a loop makes afresh have one key, and so replace each other."""
    if isinstance(function, types.FunctionType):
        return id(function.__code__)
    if isinstance(function, types.MethodType):
        return _key_of(function.__func__)
    if isinstance(function, functools.partial):
        return _key_of(function.func)
    is_named = isinstance(function, type) or hasattr(function, "__wrapped__")
    is_named |= isinstance(getattr(function, "__self__", None), types.ModuleType)
    return id(function if is_named else type(function))
