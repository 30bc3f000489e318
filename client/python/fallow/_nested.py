"""fallow.current_executor: tasks that make tasks."""

from __future__ import annotations

import concurrent.futures
import functools
from typing import TYPE_CHECKING, Any, Callable, ContextManager, Iterable, Iterator

from . import _native
from ._actors import Actor
from ._calls import Encoder
from ._refs import Ref
from ._results import dump_result
from ._tasks import TaskSubmitter

if TYPE_CHECKING:
    from ._worker import Worker

worker: Worker | None = None
"""Set on a worker."""


class _TasksGraph(_native.Graph):
    """The graph as a task reaches it. Other tasks may run on the worker during each request."""

    def __init__(self, waiting: Callable[[], ContextManager[object]]) -> None:
        super().__init__()
        for name in "submit_plain submit put get wait status cancel".split():
            setattr(self, name, self._waiting_in(getattr(self, name), waiting))

    @staticmethod
    def _waiting_in(request: Any, waiting: Callable[[], ContextManager[object]]) -> Any:
        def run(*args: object) -> object:
            with waiting():
                return request(*args)

        return run

    def adopt(self, future: concurrent.futures.Future[Any]) -> Ref:
        ref: Ref = self.put(dump_result(future.result()), None)
        return ref


class _TasksEncoder(Encoder):
    """What the initializer has written stays on its worker, so it is not sent."""

    def __init__(self, on: Worker) -> None:
        super().__init__()
        self._worker = on
        self.buffers = None

    def _capture(self, function: object) -> Any:
        with self._worker.script.hiding_what_was_written():
            return super()._capture(function)


class TaskExecutor(TaskSubmitter, concurrent.futures.Executor):
    """A task's way to the executor that runs it. Shutting it down does nothing."""

    def __init__(self, on: Worker) -> None:
        self._worker = on
        self._graph = _TasksGraph(on.waiting)
        self._encoder = _TasksEncoder(on)
        self._encoder.has_initializer = on.has_initializer
        self._policy = on.policy

    def submit(self, fn: Callable[..., object], /, *args: Any, **kwargs: Any) -> Any:
        return self.task(fn, *args, **kwargs)

    def map(self, fn: Callable[..., Any], *iterables: Iterable[Any], **_: Any) -> Iterator[Any]:
        refs = [self.task(fn, *args) for args in zip(*iterables)][::-1]

        def results() -> Iterator[Any]:
            while refs:
                yield refs.pop().result()

        return results()

    def borrow_actor(self, number: int, kind: Callable[..., object]) -> Actor:
        return Actor(self, self._graph.borrow(number, None), kind)

    def _open_graph(self) -> Any:
        self._encoder.numbers = self._worker.numbers_of_children()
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
    return executor_of_worker()
