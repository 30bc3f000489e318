"""One call of a joblib `Parallel`, as a map. So joblib's timing of batches changes no result."""

from __future__ import annotations

import contextlib
import dis
import functools
import importlib
import itertools
import os
import sys
import types
import weakref
from concurrent.futures import Future, InvalidStateError
from typing import Any, Callable, Iterator, NamedTuple, Union

import joblib
from joblib.parallel import ThreadingBackend

from . import _native
from ._adapter import SEQUENCES, AdapterExecutor, Submitter
from ._executor import _is_immutable
from ._names import name_of
from ._planner import Prepared
from ._reach import SCALARS
from ._sharing import numpys
from ._surroundings import read_settings
from ._values import LARGE, SHARED

# An argument's position or keyword, or None for the function.
_Slot = Union[int, str, None]

# After this many calls, a loop looks again at what its calls have in common.
_PERIOD = 64
_FUNCTIONS = types.FunctionType, types.BuiltinFunctionType
_SEQUENCES = {*SEQUENCES, *(type(iter(each)) for each in ([], (), range(0)))}


def own_cores() -> int:
    return len(os.sched_getaffinity(0))


class _NestedBackend(ThreadingBackend):  # type: ignore[misc]
    """A loop within a task has that worker's cores, and no more."""

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        return min(int(super().effective_n_jobs(n_jobs)), own_cores())


@functools.cache
def _confine_nested_loops() -> None:
    importlib.import_module("fallow.joblib")  # A task may name the back end.
    joblib.parallel_backend(_NestedBackend(nesting_level=1), n_jobs=None)


class _Task:
    """It holds what the calls have in common. Workers keep that, and undo a call's changes."""

    def __init__(self, name: str, held: dict[_Slot, Any]) -> None:
        self.__qualname__ = name  # For errors.
        self.held = held
        self._arguments = {slot: value for slot, value in held.items() if slot is not None}

    def __call__(
        self, args: Any, kwargs: Any = None, function: Any = None, is_whole: bool = False
    ) -> object:
        """None stands for the function that is held, and unless `is_whole`, for the arguments."""
        _confine_nested_loops()
        function = self.held[None] if function is None else function
        if self._arguments and not is_whole:
            args, kwargs = _filled(args, kwargs or {}, self._arguments)
        return function(*args, **kwargs) if kwargs else function(*args)


def _filled(args: Any, kwargs: Any, values: dict[Any, Any]) -> tuple[Any, Any]:
    args, kwargs = list(args), dict(kwargs)
    for slot, value in values.items():
        (args if type(slot) is int else kwargs)[slot] = value
    return tuple(args), kwargs


def _by_slot(function: Any, args: Any, kwargs: Any) -> dict[_Slot, Any]:
    return {None: function, **dict(enumerate(args)), **kwargs}


def _is_same(one: Any, other: Any) -> bool:
    """A lambda or a bound method is a new object for each call."""
    if one is other or type(one) is not type(other):
        return one is other
    if isinstance(one, types.FunctionType):
        return not (vars(one) or vars(other)) and _makings_of(one) == _makings_of(other)
    return isinstance(one, types.MethodType) and one == other


def _makings_of(function: Any) -> list[int]:
    parts = function.__code__, function.__globals__, function.__defaults__, function.__kwdefaults__
    return list(map(id, [*parts, *(function.__closure__ or ())]))


def _has_all(slots: dict[_Slot, Any], wanted: dict[_Slot, Any]) -> bool:
    return all(slot in slots and _is_same(slots[slot], value) for slot, value in wanted.items())


def _is_large(value: Any) -> bool:
    """Whether it is a large array, sparse matrix or data frame."""
    package = type(value).__module__.partition(".")[0]
    if package == "scipy":
        value = getattr(value, "data", None)
    if package not in ("numpy", "scipy", "pandas") or type(value).__name__ == "memmap":
        return False
    size = getattr(value, "size", 0)
    return isinstance(size, int) and size * getattr(value, "itemsize", 8) >= SHARED


def _is_small_array(value: Any) -> bool:
    """In ordinary memory, and of nothing but its bytes."""
    kind = numpys("ndarray")
    if type(value) is not kind or value.nbytes >= LARGE or value.dtype.hasobject:
        return False
    root = value if value.base is None else value.base
    return type(root) is kind and root.flags.owndata and value.flags.writeable


def _share_memory(arrays: list[Any], plan: Prepared) -> bool:
    """Whether they may, with each other or with a global."""
    shared: Any = plan.shared
    return (
        any(id(array) in ids for ids in shared for array in arrays)
        or bool(plan.views.among(arrays))
        or any(itertools.starmap(numpys("may_share_memory"), itertools.combinations(arrays, 2)))
    )


def _copied(args: Any, kwargs: Any, plan: Prepared) -> Any:
    """A call's arguments, if a copy of them is quick to make and as good as a pickle."""
    shared: Any = plan.shared
    if data := _native.dump_plain((args, kwargs), shared):
        return _native.load_plain(data)
    slots = itertools.chain(enumerate(args), kwargs.items())
    arrays = {slot: value for slot, value in slots if not _is_immutable(value)}
    values = list(arrays.values())
    if not all(map(_is_small_array, values)) or values and _share_memory(values, plan):
        return None
    return _filled(args, kwargs, {slot: value.copy("A") for slot, value in arrays.items()})


def _is_worth_holding(value: Any) -> bool:
    return sys.getsizeof(value) >= LARGE or not _is_immutable(value)


@functools.lru_cache(256)
def _only_calls_delayed(code: types.CodeType) -> bool:
    """As `(delayed(f)(x, y) for x in inputs)` does."""
    steps = [step.opname for step in dis.get_instructions(code)]
    calls = [name for name in steps if name.startswith("CALL") and "INTRINSIC" not in name]
    return (
        code.co_name == "<genexpr>"
        and "delayed" in code.co_names + code.co_freevars
        and (len(calls), steps.count("FOR_ITER")) == (2, 1)
        and not any(name.startswith(("BINARY", "STORE_GLOBAL", "STORE_DEREF")) for name in steps)
    )


def _may_change_the_script(source: Any) -> bool:
    """By giving its next item. If not, large arrays need no comparing after each."""
    if isinstance(source, types.GeneratorType) and _only_calls_delayed(source.gi_code):
        source = source.gi_frame and source.gi_frame.f_locals.get(".0")
    return type(source) not in _SEQUENCES


def _joined(parts: list[Future[list[Any]]]) -> Future[list[Any]]:
    whole: Future[list[Any]] = Future()
    results: list[Any] = []
    rest = iter(parts)

    def go_on(ended: Future[list[Any]]) -> None:
        with contextlib.suppress(InvalidStateError):  # It has been cancelled.
            for part in itertools.chain([ended], rest):
                if not part.done():
                    return part.add_done_callback(go_on)
                try:
                    results.extend(part.result())
                except BaseException as error:
                    return whole.set_exception(error)
            whole.set_result(results)

    go_on(next(rest))
    return whole


class _Started(NamedTuple):
    """A call that could not wait for its batch. Those after it have the same submitter."""

    future: Future[list[Any]]
    submitter: Submitter


# An executor sends nothing again for the same object, unless that has changed.
_last_tasks: weakref.WeakKeyDictionary[AdapterExecutor, _Task] = weakref.WeakKeyDictionary()


class Loop:
    """Each call has its arguments, and the script, as they were when the inputs gave it.

    joblib reads inputs ahead, and the calls of one pickle would share their objects. So a call
    waits for its batch only if all that it takes is immutable, copied, or held by the task.
    """

    def __init__(self, executor: AdapterExecutor, source: Iterator[Any]) -> None:
        self.running: set[Future[list[Any]]] = set()
        self._executor, self._settings = executor, read_settings()
        self._must_check = _may_change_the_script(source)
        self._taken = self._submitted = 0
        self._last: Any = None
        self._held: dict[_Slot, Any] = {}
        self._may_hold_any = True
        self._guard: Callable[[], bool]

    def take(self, call: Any) -> object:
        """Gives what stands for it in a batch."""
        function, args, kwargs = call
        place, last = self._taken, self._last
        self._taken, self._last = place + 1, call
        if (place == 1 or place % _PERIOD == 0) and self._choose_held(place, call, last):
            return self._start(place, call)
        if function is self._only_held and not kwargs and SCALARS.issuperset(map(type, args)):
            item = (args,)
        else:
            item = self._for_batch(call)
        if self._must_check and not (item and self._guard() or self._submitter.is_current()):
            self._hold(_plain_function(function))
            return self._start(place, call)
        return item or self._start(place, call)

    def submit(self, items: list[Any]) -> Future[list[Any]]:
        """Batches must come in the order of their items."""
        parts: list[Future[list[Any]]] = []
        for kind, run in itertools.groupby(items, type):
            some = list(run)
            if kind is _Started:
                parts += [started.future for started in some]
                self._of_batches: Submitter = some[-1].submitter
            else:
                parts.append(self._follow(self._of_batches(self._submitted, some)))
            self._submitted += len(some)
        return parts[0] if len(parts) == 1 else _joined(parts)

    def _for_batch(self, call: Any) -> Any:
        function, args, kwargs = call
        if function is not self._only_held:
            if None not in self._held or not _has_all(_by_slot(*call), self._held):
                return None
            args, kwargs = _filled(args, kwargs, dict.fromkeys(self._held.keys() - {None}))
        plan = self._submitter.plan()
        return plan and _copied(args, kwargs, plan)

    def _start(self, place: int, call: Any) -> _Started:
        function, args, kwargs = call
        held = self._held.copy()
        if _is_same(held.pop(None, None), function):
            function = None
        is_whole = not _has_all(_by_slot(*call), held)
        if not is_whole:
            args, kwargs = _filled(args, kwargs, dict.fromkeys(held))
        future = self._submitter(place, [(args, kwargs, function, is_whole)])
        return _Started(self._follow(future), self._submitter)

    def _follow(self, future: Future[list[Any]]) -> Future[list[Any]]:
        self.running.add(future)
        future.add_done_callback(self.running.discard)
        return future

    def _choose_held(self, place: int, call: Any, last: Any) -> bool:
        """Returns whether there is a new task."""
        slots, earlier = _by_slot(*call), _by_slot(*last or call)
        same = {s: v for s, v in slots.items() if s in earlier and _is_same(v, earlier[s])}
        large = _plain_function(same.get(None)) | {s: v for s, v in same.items() if _is_large(v)}
        held = large
        if place == 0:
            self._name = f"the loop of {name_of(call[0])}"
        elif place == 1:
            held = self._held if _has_all(slots, self._held) else large
        elif self._may_hold_any:
            held = large | {s: v for s, v in same.items() if _is_worth_holding(v)}
        if place and len(held) == len(self._held) and _has_all(held, self._held):
            return False
        self._hold(held)
        # A held generator would count as a global, which no call has for its own.
        if len(held) > len(large):
            if self._submitter.error or self._submitter.task.capture.task.generators:
                self._may_hold_any = False
                self._hold(large)
        return True

    def _hold(self, held: dict[_Slot, Any]) -> None:
        task = _last_tasks.get(self._executor)
        before = task.held if task else {}
        is_same = len(before) == len(held) and _has_all(before, held)
        if task is None or not is_same or task.__qualname__ != self._name:
            task = _last_tasks[self._executor] = _Task(self._name, held)
        self._held, self._submitter = held, Submitter(self._executor, task, self._settings)
        self._only_held = held.get(None, self) if len(held) == 1 else self
        self._guard = self._submitter.guard()


def _plain_function(function: object) -> dict[_Slot, Any]:
    """Any other callable has state, and so is like an argument."""
    return {None: function} if isinstance(function, _FUNCTIONS) else {}
