"""multiprocessing.Pool's methods, on an executor."""

from __future__ import annotations

import concurrent.futures
import contextlib
import enum
import threading
import traceback
import warnings
from concurrent.futures import Future
from typing import Any, Callable, Iterable, Iterator, Mapping, NoReturn, Optional, Sized, TypeVar

from ._adapter import SEQUENCES, AdapterExecutor, failed
from ._errors import Error, ErrorCode
from ._pickler import Pickler
from ._pool_results import AsyncResult, IMapIterator, MapResult
from ._threads import join_interruptibly

T = TypeVar("T")
Result = TypeVar("Result", bound=AsyncResult[Any])
Callback = Optional[Callable[[Any], object]]

# As in multiprocessing.
_CHUNKS_PER_WORKER = 4
# How far `imap` reads ahead of the workers.
_RUNNING_PER_WORKER = 8


def _have_generators(items: Any) -> bool:
    """A chunk's calls share one copy, so the pool's size would change their draws."""
    if type(items) not in (list, tuple):
        return False
    pickler = Pickler(lambda _: None)
    with contextlib.suppress(Exception):  # Its call will say why.
        pickler.dump_pieces([items[0], items[-1]])
    return bool(pickler.generators)


class _State(enum.Enum):
    INIT = enum.auto()
    RUN = enum.auto()
    CLOSE = enum.auto()
    TERMINATE = enum.auto()


class Pool:
    """A `multiprocessing.Pool` whose workers are leased.

    `options` are those of `fallow.Executor`. `context` is ignored.
    """

    __module__ = "fallow"
    _state = _State.INIT

    def __init__(
        self,
        processes: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[object] = (),
        maxtasksperchild: int | None = None,
        context: object = None,
        **options: Any,
    ) -> None:
        if processes is not None and processes < 1:
            raise ValueError("Number of processes must be at least 1")
        if maxtasksperchild is not None:
            if not isinstance(maxtasksperchild, int) or maxtasksperchild <= 0:
                raise ValueError("maxtasksperchild must be a positive int or None")
        self._executor = AdapterExecutor(
            processes, initializer, initargs, max_tasks_per_child=maxtasksperchild, **options
        )
        # Libraries read it.
        self._processes = self._executor._max_workers
        # Scripts count on callbacks running one at a time, and never in their own thread.
        self._callbacks = concurrent.futures.ThreadPoolExecutor(1, "fallow-callbacks")
        self._feeders: set[threading.Thread] = set()
        self._state = _State.RUN

    def apply(
        self, func: Callable[..., T], args: Iterable[Any] = (), kwds: Mapping[str, Any] = {}
    ) -> T:
        self._check_running()
        return self._executor.submit(func, *args, **kwds).result()

    def apply_async(
        self,
        func: Callable[..., T],
        args: Iterable[Any] = (),
        kwds: Mapping[str, Any] = {},
        callback: Callback = None,
        error_callback: Callback = None,
    ) -> AsyncResult[T]:
        self._check_running()
        try:
            future = self._executor.submit(func, *args, **kwds)
        except Exception as error:
            future = failed(error)
        return self._with_callbacks(AsyncResult([future]), callback, error_callback)

    def map(
        self, func: Callable[[Any], T], iterable: Iterable[Any], chunksize: int | None = None
    ) -> list[T]:
        return self.map_async(func, iterable, chunksize).get()

    def map_async(
        self,
        func: Callable[[Any], T],
        iterable: Iterable[Any],
        chunksize: int | None = None,
        callback: Callback = None,
        error_callback: Callback = None,
    ) -> MapResult[T]:
        result = self._map(func, iterable, chunksize, star=False)
        return self._with_callbacks(result, callback, error_callback)

    def starmap(
        self,
        func: Callable[..., T],
        iterable: Iterable[Iterable[Any]],
        chunksize: int | None = None,
    ) -> list[T]:
        return self.starmap_async(func, iterable, chunksize).get()

    def starmap_async(
        self,
        func: Callable[..., T],
        iterable: Iterable[Iterable[Any]],
        chunksize: int | None = None,
        callback: Callback = None,
        error_callback: Callback = None,
    ) -> MapResult[T]:
        result = self._map(func, iterable, chunksize, star=True)
        return self._with_callbacks(result, callback, error_callback)

    def imap(
        self, func: Callable[[Any], T], iterable: Iterable[Any], chunksize: int = 1
    ) -> IMapIterator[T]:
        return self._imap(func, iterable, chunksize, in_order=True)

    def imap_unordered(
        self, func: Callable[[Any], T], iterable: Iterable[Any], chunksize: int = 1
    ) -> IMapIterator[T]:
        return self._imap(func, iterable, chunksize, in_order=False)

    def close(self) -> None:
        """Takes no more work, and gives the cores back once the rest has ended."""
        if self._state is _State.RUN:
            self._state = _State.CLOSE
            self._release_if_fed()

    def terminate(self) -> None:
        """Stops the workers now. A result that was not ready raises `fallow.Error`."""
        self._state = _State.TERMINATE
        self._executor.abort()

    def join(self) -> None:
        if self._state is _State.RUN:
            raise ValueError("Pool is still running")
        # Once terminated, a feeder that waits for its iterable has nothing more to do.
        for feeder in list(self._feeders) if self._state is _State.CLOSE else ():
            join_interruptibly(feeder)
        self._executor.shutdown()
        self._callbacks.shutdown()

    def __enter__(self) -> Pool:
        self._check_running()
        return self

    def __exit__(self, *_: object) -> None:
        self.terminate()

    def __del__(self, warn: Callable[..., None] = warnings.warn) -> None:
        if self._state is _State.RUN:
            warn(f"unclosed running multiprocessing pool {self!r}", ResourceWarning, source=self)

    def __reduce__(self) -> NoReturn:
        raise NotImplementedError("pool objects cannot be passed between processes or pickled")

    def __repr__(self) -> str:
        return f"<fallow.Pool state={self._state.name} pool_size={self._processes}>"

    def _check_running(self) -> None:
        if self._state is not _State.RUN:
            raise ValueError("Pool not running")

    def _map(
        self, func: Callable[..., T], iterable: Iterable[Any], chunksize: int | None, star: bool
    ) -> MapResult[T]:
        self._check_running()
        items: Any = iterable if isinstance(iterable, Sized) else list(iterable)
        if len(items) == 0:
            return MapResult([])
        if chunksize is None:
            chunks = len(items) if _have_generators(items) else self._processes * _CHUNKS_PER_WORKER
            chunksize = -(-len(items) // chunks)
        _check_chunksize(chunksize)
        return MapResult(list(self._executor.submit_chunks(func, items, chunksize, star)))

    def _imap(
        self, func: Callable[[Any], T], iterable: Iterable[Any], chunksize: int, in_order: bool
    ) -> IMapIterator[T]:
        self._check_running()
        _check_chunksize(chunksize)
        if chunksize == 1 and type(iterable) in SEQUENCES:
            futures = self._executor.submit_each(func, iterable, in_order)
        else:
            futures = self._executor.submit_chunks(func, iterable, chunksize, False, is_lazy=True)
        results: IMapIterator[T] = IMapIterator(in_order, self._processes * _RUNNING_PER_WORKER)

        def feed() -> None:
            try:
                results._feed(self._until_terminated(futures))
            finally:
                self._feeders.discard(feeder)
                self._release_if_fed()

        feeder = threading.Thread(target=feed, name="fallow-feeder", daemon=True)
        self._feeders.add(feeder)
        feeder.start()
        return results

    def _until_terminated(self, futures: Iterator[Future[T]]) -> Iterator[Future[T]]:
        for future in futures:
            if self._state is _State.TERMINATE:
                yield failed(Error(ErrorCode.LEASE_ENDED, "the pool was terminated"))
                return
            yield future

    def _release_if_fed(self) -> None:
        if self._state is _State.CLOSE and not self._feeders:
            self._executor.shutdown(wait=False)

    def _with_callbacks(self, result: Result, on_value: Callback, on_error: Callback) -> Result:
        def call_back(is_wanted: bool) -> None:
            try:
                error = result._error()
                if is_wanted and error is None and on_value:
                    on_value(result._value())
                elif is_wanted and error is not None and on_error:
                    on_error(error)
            except BaseException:  # It must not leave the result, or later ones, unready.
                traceback.print_exc()
            finally:
                assert result._called_back
                result._called_back.set()

        def hand_over() -> None:
            try:
                self._callbacks.submit(lambda: call_back(self._state is not _State.TERMINATE))
            except RuntimeError:  # The interpreter is exiting.
                call_back(False)

        if result._futures and (on_value or on_error):
            result._when_done(hand_over)
        return result


def _check_chunksize(chunksize: int) -> None:
    if chunksize < 1:
        raise ValueError(f"Chunksize must be 1+, not {chunksize}")
