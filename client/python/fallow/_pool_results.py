"""What the methods of a Pool return."""

from __future__ import annotations

import collections
import concurrent.futures
import itertools
import multiprocessing
import threading
import time
from concurrent.futures import Future
from typing import Any, Callable, Generic, Iterator, TypeVar

T = TypeVar("T")


def _deadline(timeout: float | None) -> Callable[[], float | None]:
    """Gives a function that tells the time left."""
    end = time.monotonic() + (timeout or 0)
    return lambda: None if timeout is None else max(0, end - time.monotonic())


class AsyncResult(Generic[T]):
    """Of `apply_async`. As in multiprocessing, it is ready only once its callback has returned."""

    def __init__(self, futures: list[Future[Any]]) -> None:
        self._futures = futures
        self._called_back: threading.Event | None = None

    def ready(self) -> bool:
        if self._called_back:
            return self._called_back.is_set()
        return all(future.done() for future in reversed(self._futures))

    def successful(self) -> bool:
        if not self.ready():
            raise ValueError(f"{self!r} not ready")
        return self._error() is None

    def wait(self, timeout: float | None = None) -> None:
        self._wait(timeout)

    def get(self, timeout: float | None = None) -> T:
        if not self._wait(timeout):
            raise multiprocessing.TimeoutError
        return self._value()

    def _wait(self, timeout: float | None) -> bool:
        if self._called_back:
            return self._called_back.wait(timeout)
        left = _deadline(timeout)
        try:
            for future in self._futures:
                future.exception(left())
        except concurrent.futures.TimeoutError:
            return False
        return True

    def _error(self) -> BaseException | None:
        errors = (future.exception() for future in self._futures)
        return next((error for error in errors if error is not None), None)

    def _value(self) -> T:
        value: T = self._futures[0].result()
        return value

    def _when_done(self, notify: Callable[[], object]) -> None:
        """Whoever is notified must set `_called_back`."""
        self._called_back = threading.Event()
        ended, last = itertools.count(1), len(self._futures)
        for future in self._futures:
            future.add_done_callback(lambda _: next(ended) == last and notify())


class MapResult(AsyncResult[list[T]]):
    """Of `map_async`. It is ready when all chunks have ended, and raises the first one's error."""

    _joined: list[T] | None = None

    def _value(self) -> list[T]:
        if self._joined is None:
            joined: list[T] = []
            for future in self._futures:
                joined += future.result()
            self._joined = joined
        return self._joined


class IMapIterator(Iterator[T]):
    """Of `imap` and `imap_unordered`. It goes on after an item that raises."""

    def __init__(self, in_order: bool, most_running: int) -> None:
        self._in_order = in_order
        self._most_running = most_running
        self._lock = threading.RLock()
        self._has_room = threading.Condition(self._lock)
        self._has_result = threading.Condition(self._lock)
        # In order, all that have been submitted. Otherwise, those that have ended.
        self._chunks: collections.deque[Future[list[T]]] = collections.deque()
        self._items: collections.deque[T] = collections.deque()
        self._running = 0
        self._is_fed = False

    def next(self, timeout: float | None = None) -> T:
        with self._lock:
            if not self._items:
                if not self._has_result.wait_for(self._can_go_on, timeout):
                    raise multiprocessing.TimeoutError
            if not self._items:
                if not self._chunks:
                    raise StopIteration
                try:
                    self._items.extend(self._chunks.popleft().result())
                except StopIteration as error:  # The caller would take it for the end.
                    raise RuntimeError("a task raised StopIteration") from error
            return self._items.popleft()

    __next__ = next

    def _can_go_on(self) -> bool:
        if self._chunks:
            return bool(self._items) or self._chunks[0].done()
        return bool(self._items) or self._is_fed and not self._running

    def _feed(self, futures: Iterator[Future[list[T]]]) -> None:
        """Reads the inputs as the workers get through them, whether or not results are read."""
        try:
            for future in futures:
                with self._lock:
                    self._running += 1
                    if self._in_order:
                        self._chunks.append(future)
                future.add_done_callback(self._on_end)
                with self._lock:
                    self._has_room.wait_for(lambda: self._running < self._most_running)
        finally:
            with self._lock:
                self._is_fed = True
                self._has_result.notify_all()

    def _on_end(self, future: Future[list[T]]) -> None:
        with self._lock:
            self._running -= 1
            if not self._in_order:
                self._chunks.append(future)
            self._has_result.notify_all()
            if self._running <= self._most_running // 2:  # Waking it for each costs more.
                self._has_room.notify()
