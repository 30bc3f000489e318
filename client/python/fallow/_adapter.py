"""What the adapters need of an executor, beyond its public methods."""

from __future__ import annotations

import atexit
import itertools
import os
import weakref
from concurrent.futures import Future
from typing import Any, Callable, Iterable, Iterator

from . import _native
from ._executor import Executor, _NeedsGraph, _chunks, _may_reuse_items
from ._futures import Collector, mapped
from ._inputs import Dependent
from ._planner import Prepared
from ._results import load
from ._surroundings import read_earlier, read_settings

# Reading one of these never waits, and runs none of the user's code.
SEQUENCES = list, tuple, range
# From here on, a tuple for each call's argument costs more than the general pickler does.
_LONG_CHUNK = 512
# Batches are sized by how long the last calls took, which at first may be another function's.
_BEFORE_BATCHES = 256


def failed(error: BaseException) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_exception(error)
    return future


def _done(results: list[Any]) -> Future[list[Any]]:
    future: Future[list[Any]] = Future()
    future.set_result(results)
    return future


class _Singles:
    """A chunk whose calls have one argument each."""

    def __init__(self, items: Any) -> None:
        self._items = items

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[tuple[Any]]:
        return zip(self._items)

    def __reduce__(self) -> tuple[object, ...]:
        return zip, (self._items,)


class Submitter:
    """For a map's chunks, from any thread. It takes the script's state now, as `map` does."""

    def __init__(
        self, executor: Executor, fn: Callable[..., object], settings: dict[int, object]
    ) -> None:
        self._executor, self._fn, self._settings = executor, fn, settings
        self.error: Exception | None = None
        try:
            self.task = executor._encoder.task(fn)
        except Exception as error:
            self.error = error

    def __call__(self, place: int, chunk: Iterable[Any]) -> Future[list[Any]]:
        """`place` is the first call's in the map. Every error goes into the future."""
        if self.error:
            return failed(self.error)
        try:
            return self._executor._start(*self.encode(chunk, None, place), True)
        except Exception as error:
            return failed(error)

    def encode(self, args: Any, kwargs: dict[str, object] | None, place: int) -> tuple[Any, Any]:
        token = read_earlier.set(self._settings)
        try:
            return self.task.encode(args, kwargs, place)
        finally:
            read_earlier.reset(token)

    def is_current(self) -> bool:
        """Whether all that its calls have reached so far is as it was."""
        if self.error:
            return True
        with self._executor._encoder._lock:
            now, then = self.task.capture.changed_scalars(self._fn), self.task._scalars
        return now is not None and now.keys() == then.keys() and all(now[k] is then[k] for k in now)

    def guard(self) -> Callable[[], bool]:
        """Quicker, for calls with plain arguments. If it says no, ask `is_current`."""
        if self.error or self.task._scalars:
            return bool
        return self.task.capture.guard()

    def plan(self) -> Prepared | None:
        """That of its calls with plain arguments."""
        return None if self.error else self.task.capture.plans[frozenset()]


class AdapterExecutor(Executor):
    """Like the pools that it stands in for, it does not keep the script from ending."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._release_default()  # It is not Dask's scheduler, so Dask's settings stay as they are.

    def submit_chunks(
        self, fn: Callable[..., object], inputs: Any, size: int, star: bool, is_lazy: bool = False
    ) -> Iterator[Future[list[Any]]]:
        """As `map`, but a chunk that fails does not stop the others.

        A chunk is submitted when its future is asked for. With `star`, each input holds a call's
        arguments. With `is_lazy`, the futures may be asked for later, or by another thread.
        """
        submit = Submitter(self, fn, read_settings() if is_lazy else {})

        def futures() -> Iterator[Future[list[Any]]]:
            try:
                chunks: Iterator[tuple[int, Iterable[Any]]]
                if type(inputs) in SEQUENCES and size >= _LONG_CHUNK and not star:
                    places = range(0, len(inputs), size)
                    chunks = ((at, _Singles(inputs[at : at + size])) for at in places)
                else:
                    arguments = map(tuple, inputs) if star else zip(inputs)
                    chunks = _chunks(arguments, size, _may_reuse_items(inputs))
                yield from itertools.starmap(submit, chunks)
            except Exception as error:
                yield failed(error)

        return futures()

    def submit_each(
        self, fn: Callable[..., object], inputs: Iterable[Any], in_order: bool
    ) -> Iterator[Future[list[Any]]]:
        """The same with chunks of one, for inputs that never wait. Short calls go in batches."""
        submit, calls = Submitter(self, fn, read_settings()), enumerate(zip(inputs))

        def futures() -> Iterator[Future[list[Any]]]:
            for place, args in calls:
                yield submit(place, [args])
                if place == _BEFORE_BATCHES and not submit.error:
                    yield from self._in_batches(submit, calls, in_order)

        return futures()

    def _in_batches(
        self, submit: Submitter, calls: Iterator[tuple[int, Any]], in_order: bool
    ) -> Iterator[Future[list[Any]]]:
        """Its futures have ended. It stops after the first call that a window cannot make."""
        refused: list[tuple[int, Any]] = []
        out = 0

        def add(call: tuple[int, Any]) -> bool:
            nonlocal out
            refused.append(call)
            plan, tail = submit.encode(call[1], {}, call[0])
            if self._nests or type(tail) is Dependent:
                raise _NeedsGraph
            has_room = window.add_joined(plan.head, tail)
            refused.clear()
            out += 1
            return has_room

        def take(call: _native.Call) -> Iterator[Future[list[Any]]]:
            nonlocal out
            results: list[Any] = []
            for reply in None, *window.more_replies():
                out -= 1
                try:
                    results.append(load(reply or call.data()))
                except BaseException as error:
                    yield from [_done(results), failed(error)] if results else [failed(error)]
                    results = []
            if results:
                yield _done(results)

        try:
            with self._lock:
                window = _native.Window(self._function(), in_order, False)
            yield from mapped(window, add, calls, take)
        except Exception as error:
            yield from [failed(error)] * out
        yield from (submit(place, [args]) for place, args in refused)

    def abort(self) -> None:
        """Stops the workers now, which fails their calls."""
        self.shutdown(wait=False)
        self._collector.abort()

    def _take_lease(self) -> None:
        super()._take_lease()
        _collectors.add(self._collector)


# A collector outlives an executor that is dropped with calls out.
_collectors: weakref.WeakSet[Collector] = weakref.WeakSet()


@atexit.register
def _abort_all() -> None:
    for collector in list(_collectors):
        collector.abort()


os.register_at_fork(after_in_child=_collectors.clear)
