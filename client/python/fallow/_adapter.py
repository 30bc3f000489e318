"""What the adapters need of an executor, beyond its public methods."""

from __future__ import annotations

import atexit
import os
import weakref
from concurrent.futures import Future
from typing import Any, Callable, Iterable, Iterator

from ._executor import Executor, _chunks, _may_reuse_items
from ._futures import Collector

# It takes the place of the chunk's first call in its map, and the arguments of each call.
SubmitChunk = Callable[[int, list[Any]], Future[list[Any]]]


def failed(error: BaseException) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_exception(error)
    return future


class AdapterExecutor(Executor):
    """Like the pools that it stands in for, it does not keep the script from ending."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._release_default()  # It is not Dask's scheduler, so Dask's settings stay as they are.

    def chunk_submitter(self, fn: Callable[..., object]) -> SubmitChunk:
        """Takes the script's state now, as `map` does. Every error goes into a future."""
        try:
            task = self._encoder.task(fn)
        except Exception as error:
            failure = failed(error)
            return lambda *_: failure

        def submit(place: int, chunk: list[Any]) -> Future[list[Any]]:
            try:
                return self._start(*task.encode(chunk, None, place), True)
            except Exception as error:
                return failed(error)

        return submit

    def submit_chunks(
        self, fn: Callable[..., object], inputs: Iterable[Any], size: int, star: bool
    ) -> Iterator[Future[list[Any]]]:
        """As `map`, but a chunk that fails does not stop the others.

        A chunk is submitted when its future is asked for. With `star`, each input holds a call's
        arguments.
        """
        submit = self.chunk_submitter(fn)

        def futures() -> Iterator[Future[list[Any]]]:
            try:
                arguments = map(tuple, inputs) if star else zip(inputs)
                for place, chunk in _chunks(arguments, size, _may_reuse_items(inputs)):
                    yield submit(place, chunk)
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
