"""One call of a joblib `Parallel`, as a map. So joblib's timing of batches changes no result."""

from __future__ import annotations

import functools
import importlib
import os
import types
import weakref
from concurrent.futures import Future
from typing import Any

import joblib
from joblib.parallel import ThreadingBackend

from ._adapter import AdapterExecutor
from ._names import name_of
from ._values import SHARED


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
    def __init__(self, name: str, held: tuple[Any, ...]) -> None:
        self.__qualname__ = name  # For errors.
        self.held = held

    def __call__(self, function: Any, args: Any, kwargs: Any) -> object:
        _confine_nested_loops()
        return (self.held[0] if function is None else function)(*args, **kwargs)


def _is_large(value: Any) -> bool:
    """Whether it is a large array, sparse matrix or data frame."""
    package = type(value).__module__.partition(".")[0]
    if package == "scipy":
        value = getattr(value, "data", None)
    if package not in ("numpy", "scipy", "pandas") or type(value).__name__ == "memmap":
        return False
    size = getattr(value, "size", 0)
    return isinstance(size, int) and size * getattr(value, "itemsize", 8) >= SHARED


# An executor sends nothing again for the same object, unless that has changed.
_last_tasks: weakref.WeakKeyDictionary[AdapterExecutor, Any] = weakref.WeakKeyDictionary()


class Loop:
    """Its task holds the first call's function and large arguments. Workers keep what a task
    holds, and an argument that is part of that is not sent."""

    def __init__(self, executor: AdapterExecutor, first: Any) -> None:
        function, args, kwargs = first
        is_plain = isinstance(function, (types.FunctionType, types.BuiltinFunctionType))
        self._executor = executor
        self._function = function if is_plain else None
        self._name = f"the loop of {name_of(function)}"
        self._place = 0
        self._hold(list(filter(_is_large, [*args, *kwargs.values()])))

    def submit(self, calls: list[Any]) -> Future[list[Any]]:
        place, self._place = self._place, self._place + len(calls)
        if place <= 1 < self._place:
            _, args, kwargs = calls[1 - place]
            given = set(map(id, [*args, *kwargs.values()]))
            if not given.issuperset(map(id, self._large)):
                self._hold([value for value in self._large if id(value) in given])
        usual = self._function
        return self._submit(place, [(None if f is usual else f, a, k) for f, a, k in calls])

    def _hold(self, large: list[object]) -> None:
        held = self._function, *large
        task: Any = _last_tasks.get(self._executor)
        is_same = task and list(map(id, task.held)) == list(map(id, held))
        if not is_same or task.__qualname__ != self._name:
            task = _last_tasks[self._executor] = _Task(self._name, held)
        self._large, self._submit = large, self._executor.chunk_submitter(task)
