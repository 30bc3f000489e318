"""Python calls as bytes, at the caller. docs/protocol.md has the layout."""

from __future__ import annotations

import contextvars
import functools
import itertools
import os
import pickle
import threading
import types
from typing import Any, Callable, Iterator, Sequence, Union

from . import _nans, _native
from ._capture import Capture, Captures
from ._inputs import ArgumentPickler, Dependent, SharedBuffers, binds_inputs, carried_by
from ._modules import forget_unimported
from ._names import name_as_suffix
from ._pickler import PROTOCOL, Pickler
from ._plan import Roots, apply
from ._native import dump_plain, is_plain_data
from ._planner import Given, Prepared, Start
from ._reach import SCALARS, Reach
from ._script import LateArguments
from ._streams import has_shared_generator, is_generator, keys_among, next_seed, save
from ._streams import next_argument_seed, number_of_use, shared_generator, take
from ._surroundings import Interpreter, read_earlier, read_settings
from ._values import LARGE, Store, Value
from ._wrappers import CACHED, state_of_cache

# A plan, and the rest of the call: its bytes, or their pieces.
Encoded = tuple[Prepared, Union[bytes, list[Any], Dependent]]

_MOST_PLANS = 64
_NO_REACH: frozenset[str] = frozenset()
_NO_PLAIN: tuple[object, Callable[[], bool], Any] = object(), bool, None
_NOTHING_GIVEN = Given()


def _may_be_written(value: object) -> bool:
    is_code = isinstance(value, (type, types.ModuleType, types.FunctionType, CACHED))
    return type(value) not in SCALARS and not is_code and not is_generator(value)


def _call_with(function: Any, keywords: dict[str, object], *args: object) -> object:
    return function(*args, **keywords)


def _seeds_of_caches(plan: Prepared) -> dict[object, object]:
    """By each cache's place, the number of this use, its seeds, and whether its code may draw."""
    places: dict[object, object] = {}
    for cache in sorted(plan.caches, key=lambda each: getattr(each, "__qualname__", "")):
        places[plan.place_of(cache)] = None
        if plan.shared_generators or plan.generators:
            state = state_of_cache(cache)
            known, state.uses = state.seeds, state.uses + 1
            for old in list(known)[: -_MOST_PLANS - len(plan.generators)]:
                if not isinstance(old, str) and old not in plan.generators:
                    del known[old]
            for name in set(plan.shared_generators) - known.keys():
                is_there = has_shared_generator(name)
                known[name] = next_seed(shared_generator(name)) if is_there else os.urandom(16)
            known |= {each: next_seed(each) for each in plan.generators if each not in known}
            seeds = [known[each] for each in (*plan.shared_generators, *plan.generators)]
            places[plan.place_of(cache)] = number_of_use(state.uses), seeds, plan.caches[cache]
    return places


class _SharingPickler(ArgumentPickler):
    """An argument that is also part of a global stays one object with it, or a view of it."""

    def __init__(self, plan: Prepared, task: Task) -> None:
        super().__init__(task.has_graph, None, task.may_write)
        self._plan, self._is_single = plan, task.is_single
        name_of = _nans.namer()
        self.name_nans(lambda value: name_of(value) or plan.place_of(value))

    def reduce_shared(self, view: Any) -> Any:
        return self._plan.views.reduce(view, not self._is_single) or super().reduce_shared(view)

    def dump_each(self, chunk: list[Any], size: int) -> list[LateArguments]:
        """Nothing if its calls have so much in common that this would be many times its size."""
        calls, room = [], 4 * size + LARGE * len(chunk)
        for args in chunk:
            self.clear_memo()
            calls.append(LateArguments(data := b"S" + self.dumps(args)))
            if (room := room - len(data)) < 0:
                return []
        return calls


class Task:
    """A function with the script as it is now, for one `submit` or all of a map's calls."""

    def __init__(self, encoder: Encoder, capture: Capture, scalars: dict[str, object]) -> None:
        if capture.files:
            capture.flush_files()
        self.is_single = False
        self.has_graph = True
        """Whether its calls may be `Dependent`."""
        self.may_write = False
        """Whether they may write to the arrays of their inputs."""
        self._encoder = encoder
        self.capture = capture
        self._number = next(encoder.numbers)
        self._scalars = scalars
        self._needs_no_extras = not encoder.needs_extras(capture.plans[_NO_REACH], scalars)
        self._context: tuple[Prepared | None, Any] = None, None
        self._settings: dict[int, object] = {}
        self._seeds: dict[int, tuple[bytes, int]] = {}

    def read_context(self) -> None:
        """For calls that are encoded later."""
        self._settings = read_settings()
        self._extras(self.capture.plans[_NO_REACH], 0, [], ([], None))

    def encode(self, args: Any, kwargs: dict[str, object] | None, place: int = 0) -> Encoded:
        """With no `kwargs`, `args` has those of many calls. `place` is the first's in its map."""
        plan = self.capture.plans[_NO_REACH]
        if self._needs_no_extras and (data := dump_plain((args, kwargs, None), plan.shared)):
            return plan, data
        if not plan.makes_tasks and is_plain_data((args, kwargs), plan.shared):
            return plan, _nans.dumps((args, kwargs, self._extras(plan, place, [], (args, kwargs))))

        pickler = ArgumentPickler(self.has_graph, self._encoder.buffers, self.may_write)
        return self.finish(pickler, pickler.dump_pieces((args, kwargs)), (args, kwargs), place)

    def encode_for_actor(
        self, args: Any, kwargs: dict[str, object], held: Reach | None
    ) -> tuple[Encoded, Reach | None]:
        """An actor may keep any argument, so `held`, their reach, goes with all later calls."""
        self.is_single = self.may_write = True
        pickler = ArgumentPickler(True, self._encoder.buffers, True)
        data = pickler.dump_pieces((args, kwargs))
        pickler.reach.update(held or Reach())
        encoded = self.finish(pickler, data, (args, kwargs), 0)
        reach = pickler.whole_reach()
        return encoded, None if self.capture.plans[_NO_REACH].covers(reach) else reach

    def makes_tasks(self) -> bool:
        return bool(self.capture.plans[_NO_REACH].makes_tasks)

    def encode_whole(self, args: Any, kwargs: dict[str, object]) -> tuple[Prepared, Any]:
        """For a call that the graph cannot make. It waits for the futures among the arguments."""
        self.has_graph = False
        return self.encode(args, kwargs)

    def encode_single(self, args: Any, kwargs: dict[str, object]) -> Encoded:
        self.is_single = True
        return self.encode(args, kwargs)

    def finish(
        self, pickler: ArgumentPickler, data: list[Any], arguments: tuple[Any, Any], place: int
    ) -> Encoded:
        for carried in set(map(carried_by, pickler.inputs)) if pickler.inputs else ():
            if carried and not self.capture.plans[_NO_REACH].covers(carried):
                pickler.reach.update(carried)
        plan = self._encoder.plan_for(self.capture, pickler)
        views = pickler.views and plan.views.among(pickler.views)
        if views and (missing := list(plan.views.missing_for(views))):
            plan = self._encoder.plan_for(self.capture, pickler, missing)
        seeds = [(g, next_argument_seed(g)) for g in pickler.generators if not plan.place_of(g)]
        # A generator is the call's own as it is, unless an earlier call has had that very state.
        repeated = [(generator, seed) for generator, seed in seeds if seed[1] > 0]
        extras = self._extras(plan, place, repeated, arguments)
        shares = views and any(plan.views.reduce(view, False) for view in views)
        if repeated or shares or plan.has_any_of(pickler.memo.copy()):
            if arguments[1] is None and not (repeated or pickler.inputs or plan.makes_tasks):
                size = sum(memoryview(each).nbytes for each in (*data, *pickler.buffers))
                if calls := _SharingPickler(plan, self).dump_each(arguments[0], size):
                    return plan, _nans.dumps((calls, None, extras))
            pickler = _SharingPickler(plan, self)
            pieces = [b"S", *pickler.dump_pieces((*arguments, extras))]
            if self.capture.task.value is apply:
                pieces.append(name_as_suffix(arguments[0][0]))
        else:
            rest = _nans.dumps(extras)
            pieces = [b"A" + len(rest).to_bytes(8, "little") + rest, *data]
        if seeds:
            self._encoder.on_given([generator for generator, seed in seeds if seed[1] == 0])
        if pickler.inputs or pickler.buffers or plan.makes_tasks and self.has_graph:
            pickler.count_uses()
            return plan, Dependent(pieces, pickler.inputs, pickler.buffers)
        return plan, pieces

    def _extras(self, plan: Prepared, place: int, repeated: list[Any], arguments: Any) -> object:
        """The fields of an `Extras`, or None."""
        if not (repeated or self._encoder.needs_extras(plan, self._scalars)):
            return None
        if plan.has_context and self._context[0] is not plan:
            self._states = list(map(save, plan.generators)) if plan.keyed or plan.bound else []
            shared = {
                name: self._seed_of(shared_generator(name)) if has_shared_generator(name) else None
                for name in plan.shared_generators
            }
            seeds = [*map(self._seed_of, plan.generators), plan.caches and _seeds_of_caches(plan)]
            self._context = plan, (self._pickled_settings(plan), shared, seeds)
        context = self._context[1] if plan.has_context else None
        own = self._own_generators(plan, *arguments) if plan.keyed else {}
        if plan.bound and self.is_single:
            own[0] = own.get(0, []) + self._bound_generators(plan)
        return self._number, place, self._scalars, context, repeated, own

    def _pickled_settings(self, plan: Prepared) -> bytes:
        if not self._settings:
            return plan.pickled_settings()
        (context := contextvars.copy_context()).run(read_earlier.set, self._settings)
        return context.run(plan.pickled_settings)

    def _seed_of(self, generator: object) -> tuple[bytes, int]:
        if id(generator) not in self._seeds:
            self._seeds[id(generator)] = next_seed(generator)
        return self._seeds[id(generator)]

    def _bound_generators(self, plan: Prepared) -> list[Any]:
        """`submit(model.run)` is the same as `submit(Model.run, model)`."""
        seeds = self._context[1][2]
        return [
            (number, self._states[number])
            for number in plan.bound
            if seeds[number][1] == 0 and take(plan.generators[number], seeds[number])
        ]

    def _own_generators(self, plan: Prepared, args: Any, kwargs: Any) -> dict[int, list[Any]]:
        """One that an argument picks from many is the call's own, as if it were an argument."""
        seeds, own = self._context[1][2], {}
        for offset, given in enumerate(args if kwargs is None else [(*args, *kwargs.values())]):
            own[offset] = [
                (number, self._states[number])
                for key in keys_among(given, plan.keyed)
                for number in plan.keyed[key]
                if take(plan.generators[number], seeds[number])
            ]
        return own


class Encoder:
    """An executor's. Any thread may use it."""

    def __init__(self) -> None:
        forget_unimported()
        self._captures = Captures()
        self._start = Start(Reach(), Roots())
        self.numbers: Iterator[int] = itertools.count()
        self.has_initializer = False
        self._lock = threading.RLock()
        self._lends = False
        self.buffers: SharedBuffers | None = SharedBuffers()
        # The last function with its guard and its plan, if its calls need no extras or numbers.
        self._plain = _NO_PLAIN

    def encode_start(
        self, initializer: Callable[..., object] | None, args: tuple[Any, ...], policy: object
    ) -> bytes:
        """It comes first, and has all that it needs in itself."""
        call = None
        if initializer is not None:
            read = self.task(initializer).capture.mutable_values()
            roots = Roots(filter(_may_be_written, [*read, *args]))
            self._start = Start(Reach(), roots, roots.numbers_among(set(map(id, read))))
            self.clear()
            task = self.task(initializer)
            plan, tail = task.encode_whole(args, {})
            call = plan.data + (tail if isinstance(tail, bytes) else b"".join(tail))
            pickler = ArgumentPickler(False, None)
            pickler.dumps(args)
            as_sent = tuple(Value(each, Store()) for each in roots.objects)
            self._start = self._start._replace(as_sent=as_sent)
            self._start.lasting.update(task.capture.lasting_reach())
            self._start.lasting.update(pickler.whole_reach())
            self.has_initializer = True
            self.clear()
        return pickle.dumps((Interpreter.of_caller(), call, policy), PROTOCOL)

    def on_given(self, generators: list[Any]) -> None:
        """A task has copies of them. Those of the script are left as they are."""

    def needs_extras(self, plan: Prepared, scalars: dict[str, object]) -> bool:
        """Whatever the call's arguments are."""
        return bool(plan.has_context or scalars or self.has_initializer)

    def lend_from(self, allocate: Callable[[int], Any], graph: Callable[[], Any] | None) -> None:
        self._lends = True
        self._captures.store.allocate, self._captures.store.graph = allocate, graph

    def task(self, function: object) -> Task:
        with self._lock:
            capture = self._captures.latest_for(function)
            if capture is not None and (scalars := capture.changed_scalars(function)) is not None:
                return Task(self, capture, scalars)
            return self._capture(function)

    def mapping(self, function: Any, iterables: Any) -> tuple[Task, Iterator[tuple[Any, ...]]]:
        """A map's task, and the arguments of its calls."""
        inputs = zip(*iterables)
        if not binds_inputs(function):
            return self.task(function), inputs
        bound, keywords = function.args, function.keywords
        task = self.task(functools.partial(_call_with, function.func))
        return task, ((keywords, *bound, *args) for args in inputs)

    def plain_plan(self, function: object) -> Prepared | None:
        """That of its calls with plain arguments, if it is known that they need nothing more."""
        last, is_unchanged, plan = self._plain
        if function is last and is_unchanged():
            return plan  # type: ignore[no-any-return]
        with self._lock:
            capture = self._captures.latest_for(function)
            if capture is None or function is not capture.task.value:
                return None
            plan = capture.plans[_NO_REACH]
            if self.needs_extras(plan, {}) or capture.changed_scalars(function) != {}:
                return None
            self._plain = function, capture.guard(), plan
            return plan  # type: ignore[no-any-return]

    def encode(self, function: Any, args: Any, kwargs: dict[str, object]) -> Encoded:
        """For one call."""
        last, is_unchanged, plan = self._plain
        call = args, kwargs, None
        if function is last and (data := dump_plain(call, plan.shared)) and is_unchanged():
            return plan, data
        if binds_inputs(function):
            return self.encode(function.func, (*function.args, *args), function.keywords | kwargs)
        with self._lock:
            self._plain = _NO_PLAIN
            capture = self._captures.latest_for(function)
            if capture is not None and (scalars := capture.changed_scalars(function)) is not None:
                plan = capture.plans[_NO_REACH]
                if function is capture.task.value and is_plain_data(call, plan.shared):
                    if not self.needs_extras(plan, scalars):
                        self._plain = function, capture.guard(), plan
                        return plan, _nans.dumps(call)
                return Task(self, capture, scalars).encode_single(args, kwargs)
            # A closure that a loop makes afresh is quicker to pickle than to capture.
            if (
                capture
                and capture.plans[_NO_REACH].has_small_task
                and not capture.task.snapshot.matches(function)
            ):
                arguments: tuple[Any, Any] = (function, args, kwargs), {}
                pickler = ArgumentPickler(True, None)
                pickled = pickler.dumps(arguments)
                if len(pickled) < LARGE and not pickler.generators and not capture.task.has_cache:
                    pieces = [pickled + name_as_suffix(function)]
                    return self.task(apply).finish(pickler, pieces, arguments, 0)
            return self._capture(function).encode_single(args, kwargs)

    def _capture(self, function: object) -> Task:
        self._plain = _NO_PLAIN
        capture = Capture(function, self._captures.store)
        capture.plans[_NO_REACH] = Prepared(
            capture, Reach(), self._start, _NOTHING_GIVEN, self._lends
        )
        self._captures.keep(capture)
        return Task(self, capture, {})

    def plan_for(
        self, capture: Capture, of_arguments: Pickler, memory: Sequence[Any] = ()
    ) -> Prepared:
        key, roots, given = of_arguments.key_of_reach(), self._start.roots, _NOTHING_GIVEN
        with self._lock:
            if roots.objects or memory:
                numbers = roots.numbers_among(of_arguments.memo.copy())
                given = Given(numbers, frozenset(map(capture.watch_memory, memory)))
                key = (key, given) if any(given) else key
            plan: Prepared | None = capture.plans.get(key)
            if plan is None:
                if len(capture.plans) > _MOST_PLANS:
                    capture.plans = {_NO_REACH: capture.plans[_NO_REACH]}
                plan = Prepared(
                    capture, of_arguments.whole_reach(), self._start, given, self._lends
                )
                capture.plans[key] = plan
            return plan

    def tidy(self) -> None:
        _native.collect_garbage()
        if self.buffers:
            self.buffers.expire()

    def clear(self) -> None:
        with self._lock:
            self._plain = _NO_PLAIN
            self._captures.clear()
            if self.buffers:
                self.buffers.expire(0)
            _native.collect_garbage()
