"""What the adapters need of an executor, beyond its public methods."""

from __future__ import annotations

import atexit
import os
import weakref
from concurrent.futures import Future
from typing import Any, Callable, Iterable, Iterator

from ._executor import Executor, _chunks, _may_reuse_items, _read_chunk
from ._futures import Collector


def failed(error: BaseException) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_exception(error)
    return future


class AdapterExecutor(Executor):
    """Like the pools that it stands in for, it does not keep the script from ending."""

    def submit_chunks(
        self, fn: Callable[..., object], inputs: Iterable[Any], size: int, star: bool
    ) -> Iterator[Future[list[Any]]]:
        """As `map`, but a chunk that fails does not stop the others.

        The script's state is taken now, and a chunk is submitted when its future is asked for.
        With `star`, each input holds a call's arguments.
        """
        try:
            task = self._encoder.task(fn)
        except Exception as error:
            return iter([failed(error)])

        def start(place: int, chunk: list[Any]) -> Future[list[Any]]:
            try:
                plan, tail = task.encode(chunk, None, place)
                with self._lock:
                    call = self._function().start_joined(plan.head, tail)
                    return self._collector.follow(call, _read_chunk)
            except Exception as error:
                return failed(error)

        def futures() -> Iterator[Future[list[Any]]]:
            try:
                arguments = map(tuple, inputs) if star else zip(inputs)
                for place, chunk in _chunks(arguments, size, _may_reuse_items(inputs)):
                    yield start(place, chunk)
            except Exception as error:
                yield failed(error)

        return futures()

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
