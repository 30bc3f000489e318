"""fallow.current_executor: tasks that make tasks."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import copy
import functools
from typing import TYPE_CHECKING, Any, Callable, ContextManager, Iterable, Iterator

from ._actors import Actor
from ._calls import Encoder
from ._errors import Error
from ._inputs import count_read
from ._refs import Ref
from ._streams import digest_of, next_later_use, reseed, state_of
from ._tasks import Graph, TaskSubmitter

if TYPE_CHECKING:
    from ._worker import Worker

# An actor may keep an executor for ever.
_MOST_CANCELLED = 1 << 20

worker: Worker | None = None
"""Set on a worker."""


class _TasksGraph(Graph):
    """The graph as a task reaches it. Other tasks may run on the worker during each request."""

    def __init__(self, waiting: Callable[[], ContextManager[object]]) -> None:
        super().__init__()
        for name in "submit_plain submit put get wait join status cancel".split():
            setattr(self, name, self._waiting_in(getattr(self, name), waiting))

    def count_read(self, ref: Ref) -> int:
        return count_read(ref)

    @staticmethod
    def _waiting_in(request: Any, waiting: Callable[[], ContextManager[object]]) -> Any:
        def run(*args: object) -> object:
            with waiting():
                return request(*args)

        return run


class _TasksEncoder(Encoder):
    """What the initializer has written stays on its worker, so it is not sent."""

    def __init__(self, on: Worker) -> None:
        super().__init__()
        self._worker = on
        self.buffers = None
        self._changes = 0

    def follow_sources(self) -> None:
        """Its plans have the sources of the time when they were made."""
        if self._changes != (changes := self._worker.script.importer.changes):
            self._changes = changes
            self.clear()

    def on_given(self, generators: list[Any]) -> None:
        """The task that has them draws the next numbers, so this one goes on with others."""
        for generator in generators:
            reseed(generator, digest_of(state_of(generator)), next_later_use())

    def _capture(self, function: object) -> Any:
        with self._worker.script.hiding_what_was_written():
            return super()._capture(function)


class TaskExecutor(TaskSubmitter, concurrent.futures.Executor):
    """A task's way to the executor that runs it. Shutting it down only waits."""

    _encoder: _TasksEncoder

    def __init__(self, on: Worker) -> None:
        self._worker = on
        self._graph = _TasksGraph(on.waiting)
        self._encoder = _TasksEncoder(on)
        self._encoder.has_initializer = on.has_initializer
        self._policy = on.policy
        self._started: collections.deque[int] = collections.deque(maxlen=_MOST_CANCELLED)

    def afresh(self) -> TaskExecutor:
        """One that has started nothing."""
        other = copy.copy(self)
        other._started = collections.deque(maxlen=_MOST_CANCELLED)
        return other

    def task(self, fn: Callable[..., object], /, *args: Any, **kwargs: Any) -> Ref:
        ref = super().task(fn, *args, **kwargs)
        self._started.append(ref._id)
        return ref

    submit = task

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        while cancel_futures and self._started:
            with contextlib.suppress(Error):  # It has ended, and its Ref has gone.
                self._graph.cancel(self._started.pop())
        self._started.clear()
        if wait:
            self._graph.join()

    def map(self, fn: Callable[..., Any], *iterables: Iterable[Any], **_: Any) -> Iterator[Any]:
        refs = [self.submit(fn, *args) for args in zip(*iterables)][::-1]

        def results() -> Iterator[Any]:
            while refs:
                yield refs.pop().result()

        return results()

    def borrow_actor(self, number: int, kind: Callable[..., object]) -> Actor:
        return Actor(self, self._graph.borrow(number, None), kind)

    def _open_graph(self) -> Any:
        self._encoder.numbers = self._worker.numbers_of_children()
        self._encoder.follow_sources()
        return self._graph


@functools.cache
def executor_of_worker() -> TaskExecutor:
    if worker is None:
        raise RuntimeError("current_executor is for a task, and this is the script itself")
    return TaskExecutor(worker)


def current_executor() -> TaskExecutor:
    """In a task: has `put`, `task`, `actor`, `submit` and `map`, on the lease that runs the task.

    While the task waits for a result, its worker runs other tasks.
    """
    if worker is not None:
        worker.numbers_of_children()  # It raises in a call that is no task.
    return executor_of_worker().afresh()
