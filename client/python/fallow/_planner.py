"""Turns a capture into the plan that goes with its calls."""

from __future__ import annotations

import functools
import sys
import types
from typing import Any, Iterator, Mapping, NamedTuple

from . import _nans, _native
from ._capture import ABSENT, Capture, Unpicklable
from ._global_views import GlobalViews
from ._modules import is_own, own_users_of
from ._names import name_of_task
from ._pickler import Pickler, key_of_class
from ._plan import HEAD, SPAN_BYTES, Data, PartOrder, Plan, Roots
from ._reach import Reach, attributes_of, definition_of, is_made_by_import
from ._streams import by_key
from ._surroundings import read_settings, settings_of
from ._values import Blob, Part, Value, serials
from ._wrappers import CACHED

_LONGEST_IN_CALL = 2048
_MOST_COVERED = 64
_MAY_LOG = {"asyncio", "concurrent", "http", "multiprocessing", "warnings", "_warnings"}


class Start(NamedTuple):
    """What later calls need of the initializer."""

    lasting: Reach
    roots: Roots
    read: frozenset[int] = frozenset()
    """The numbers of those that are globals. What the initializer has made may refer to them."""
    as_sent: tuple[Value, ...] = ()
    """Each root, as the initializer has had it."""


class Given(NamedTuple):
    """What a call's arguments add to its plan."""

    roots: frozenset[int] = frozenset()
    """The numbers of the initializer's objects that are among them."""
    memory: frozenset[Value] = frozenset()
    """What they share with globals that have only a part of it."""


class Prepared:
    """A plan, with all that must last for as long as a call has it."""

    def __init__(
        self, capture: Capture, reach: Reach, start: Start, given: Given, lends: bool
    ) -> None:
        """`reach` is the arguments'."""
        self._start, self._roots, self._given = start, start.roots, given
        self._lends, self._store = lends, capture.store
        self._blobs: list[Blob] = []
        self._owners: dict[int, tuple[int, object]] = {}
        self.caches: dict[Any, bool] = {}
        """Whether the code of each may make a generator, or draw from one."""
        reach = Reach(reach)
        reach.update(capture.task.reach)
        capture.follow(reach, is_strict=True)
        reach.update(start.lasting)
        plan = _nans.dumps(self._make_plan(capture, reach))

        # By id, the objects that an argument must not become a copy of.
        roots = dict.fromkeys(map(id, start.roots.objects))
        self.shared = tuple(filter(None, [roots, *(part.places for part in self._parts)]))

        if lends and len(plan) > _LONGEST_IN_CALL:
            self._lend(Blob(plan, capture.store))
            plan = b""
        spans = bytes(SPAN_BYTES * len(self._blobs))
        self.data = HEAD.pack(next(serials), len(plan), len(self._blobs)) + spans + plan
        buffers = [blob.memory for blob in self._blobs]
        # A result may be of a class that the script has dropped by then.
        name = name_of_task(capture.task.value)
        held = types.SimpleNamespace(classes=reach.classes, name=name, blobs=self._blobs)
        self.head = _native.Head(self.data, HEAD.size, buffers, held)

        modules = _modules_used_by(reach)
        self.settings = settings_of(modules)
        self.shared_generators = _shared_generators_of(reach)
        self.has_context = bool(self.settings or self.shared_generators or self.generators)
        # These may make generators on the worker.
        self.has_context |= reach.imports_by_name() or bool(reach.unimported()) or capture.has_cache
        self.has_context |= bool(capture.files)  # Each call must flush them.
        self.makes_tasks = reach.makes_tasks()
        self.has_context |= self.makes_tasks  # Their streams follow from its own.
        task_part = next(part for part in self._parts if capture.task in part.values)
        self.has_small_task = isinstance(task_part.data, bytes) and not task_part.buffers
        self._last_settings: tuple[object, bytes] = None, b""

        self.codes: dict[str, _native.Code] = {}
        """For the graph, by the name of the method."""
        self.carried = Reach()
        """What another task needs of the script, to read the result."""
        self.carried.classes, self.carried.modules = reach.classes, reach.modules
        self.covered: set[Reach | None] = {None, self.carried}
        self._reached = reach.key()

    def covers(self, carried: Reach | None) -> bool:
        """Whether it has all that is needed to read such a value."""
        if carried is not None and carried not in self.covered:
            if not all(map(frozenset.issubset, carried.key(), self._reached)):
                return False
            if len(self.covered) > _MOST_COVERED:
                self.covered = {None, self.carried}
            self.covered.add(carried)
        return True

    def pickled_settings(self) -> bytes:
        if (values := read_settings(self.settings)) != self._last_settings[0]:
            self._last_settings = values, Pickler().dumps(values)
        return self._last_settings[1]

    def place_of(self, value: object) -> tuple[int, int] | None:
        """Of an object that the worker gets with the plan."""
        for number, part in enumerate(self._parts):
            if (place := part.places.get(id(value))) is not None:
                return number, place
        return None

    @functools.cached_property
    def views(self) -> GlobalViews:
        return GlobalViews([value for part in self._parts for value in part.values], self._store)

    def has_any_of(self, objects: Mapping[int, object]) -> bool:
        return any(not part.places.keys().isdisjoint(objects.keys()) for part in self._parts)

    def _make_plan(self, capture: Capture, reach: Reach) -> Plan:
        scalars, absent, files = [], [], []
        variables: dict[Value, list[tuple[int | None, Any]]] = {}
        # What was found last goes first, since unpickling the rest may need it.
        for variable in reversed(capture.follow(reach)):
            place = self._number_of(variable.owner), variable.name
            content = capture.content(variable)
            if isinstance(content, Value):
                variables.setdefault(content, []).append(place)
            elif content is ABSENT:
                absent.append(place)
            elif not isinstance(content, Unpicklable):
                scalars.append((*place, content))
            else:
                files += [(*place, content.path)] if content.path else []
                variables |= {content.declarations: []} if content.declarations else {}
        variables.setdefault(capture.task, []).append((None, None))
        variables |= {value: [] for value in self._given.memory}
        held = (self._roots.numbers_among(value.objects) for value in variables)
        needed = self._given.roots.union(*held)
        for number in (roots := needed | self._start.read):
            try:
                value = capture.watch(self._roots.objects[number])
            except Exception:
                if number in needed:
                    raise
                continue
            variables.setdefault(value, []).append((self._number_of(self._roots), number))
        self._parts = capture.store.parts_of(variables)
        self._parts.sort(key=lambda part: any(value.has_own_instances for value in part.values))
        self.generators = list({id(g): g for v in variables for g in v.generators}.values())

        # By key, the numbers of those that belong to one input, as in generators[i].
        numbers = {id(generator): number for number, generator in enumerate(self.generators)}
        self.keyed: dict[object, list[int]] = {}
        for value in variables if self.generators[1:] else ():
            containers = {id(value.value): value.value} | value.objects if value.generators else {}
            for key, some in by_key(containers.values()).items():
                self.keyed.setdefault(key, []).extend(
                    numbers[id(g)] for g in some if id(g) in numbers
                )

        # The numbers of those that a bound method's object, or a partial's arguments, bring along.
        self.bound: list[int] = []
        if capture.task.generators and not isinstance(capture.task.value, types.FunctionType):
            self.bound = [numbers[id(generator)] for generator in capture.task.generators]

        own = sorted(filter(is_own, reach.modules | {"__main__"}))
        for name in own:
            self._number_of(sys.modules[name])
        attributes = {self._number_of(kind): attributes_of(kind) for kind in reach.classes}
        imported = list(filter(is_made_by_import, reach.classes))
        modules = None
        has_more = reach.uses_packages() or reach.imports_by_name() or reach.unimported()
        if own != ["__main__"] or has_more:
            digest, blob = capture.store.modules()
            modules = digest, self._lend(blob)
        return Plan(
            modules=modules,
            imports=[*own, *sorted(reach.submodules())],
            companions=own_users_of(reach.uses_packages()),
            classes=_classes_in_order(capture, reach.classes),
            owners=Pickler().dumps([owner for _, owner in self._owners.values()]),
            attributes=attributes,
            definitions={self._number_of(kind): definition_of(kind) for kind in imported},
            scalars=scalars,
            absent=absent,
            files=files,
            sets_umask=reach.sets_umask(),
            parts=[self._order_for(part, capture, variables) for part in self._parts],
            generators=[place for place in map(self.place_of, self.generators) if place],
            unnamed_roots=roots - needed,
            changed_roots=frozenset(
                n
                for n, value in enumerate(self._start.as_sent)
                if n in roots and not value.is_current()
            ),
        )

    def _order_for(
        self, part: Part, capture: Capture, variables: Mapping[Value, list[Any]]
    ) -> PartOrder:
        # A worker keeps a cached function's results for as long as they would be the same.
        reached = []
        for value in part.values:
            if value.has_cache:
                reached.append(capture.follow(reach := Reach(value.reach)))
                may_draw = bool(_shared_generators_of(reach))
                caches = [each for each in value.objects.values() if type(each) is CACHED]
                self.caches |= {each: may_draw or self.caches.get(each, False) for each in caches}
        version = b"".join(map(capture.version_of, reached))
        inputs = {variable.name for some in reached for variable in some}
        data = self._lend(part.data) if isinstance(part.data, Blob) else part.data
        buffers = [self._lend(blob) for blob in part.buffers]
        places = [variables[value] for value in part.values]
        return PartOrder((part.serial, version), data, buffers, places, inputs)

    def _number_of(self, owner: object) -> int:
        return self._owners.setdefault(id(owner), (len(self._owners), owner))[0]

    def _lend(self, blob: Blob) -> Data:
        if not self._lends:
            return bytes(blob.memory)
        self._blobs.append(blob)
        return (len(self._blobs) - 1, *blob.name) if blob.name else len(self._blobs) - 1


def _modules_used_by(reach: Reach) -> set[str]:
    """A package may use NumPy, draw or log where we do not look."""
    packages = reach.uses_packages()
    modules = {name.partition(".")[0] for name in reach.modules} | {"numpy" for _ in packages}
    modules |= {"random" for _ in packages - {"numpy"} | modules & {"statistics"}}
    return modules | {"logging" for _ in packages | modules & _MAY_LOG}


def _shared_generators_of(reach: Reach) -> list[str]:
    modules = _modules_used_by(reach)
    if not reach.uses_packages() - {"numpy"} and not reach.may_use_numpys_generator():
        modules.discard("numpy")  # Seeding it takes longer than a call.
    return sorted(modules & {"numpy", "random"})


def _classes_in_order(capture: Capture, classes: set[type]) -> list[tuple[int, bytes]]:
    """Those that go by value, each after those that it is made from."""
    seen: set[type] = set()
    kinds = sorted(classes, key=_place_among_classes)
    return [entry for kind in kinds for entry in _with_its_makings(capture, kind, seen)]


def _place_among_classes(kind: type) -> tuple[int, int]:
    """So that `__subclasses__` has the caller's order."""
    return len(kind.__mro__), type.__subclasses__(kind.__bases__[0]).index(kind)


def _with_its_makings(capture: Capture, kind: type, seen: set[type]) -> Iterator[tuple[int, bytes]]:
    if kind not in seen and not is_made_by_import(kind):
        seen.add(kind)
        data, reach = capture.class_itself(kind)
        for other in (*kind.__bases__, type(kind), *reach.classes):
            yield from _with_its_makings(capture, other, seen)
        yield key_of_class(kind), data
