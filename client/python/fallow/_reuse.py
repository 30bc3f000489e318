"""Keeps an executor from one joblib loop to the next, since workers take a while to import."""

from __future__ import annotations

import os
import sys
import threading
import warnings
from concurrent.futures import Future
from typing import Any

from ._adapter import AdapterExecutor


def _surroundings() -> object:
    """What an executor takes from the script when it is made, but for the directory."""
    # Libraries change the filters all the time, and only errors change a result.
    is_strict = any(action == "error" for action, *_ in warnings.filters)
    environment = os.environ._data.copy()  # type: ignore[attr-defined]
    return environment, list(sys.path), is_strict and list(warnings.filters)


class ReusableExecutor:
    """Loops that overlap share one, or the second might wait for cores that the first holds."""

    def __init__(self, size: int, options: dict[str, Any], key: object) -> None:
        self._size = size
        self._options = options
        self._key = key
        self._surroundings = _surroundings()
        self._executor: AdapterExecutor | None = None
        self._users = 0
        self._timer: threading.Timer | None = None
        self._abandoned: list[Future[Any]] = []

    @classmethod
    def acquire(cls, size: int, options: dict[str, Any], owner: object) -> ReusableExecutor:
        """An initializer's work is kept only for the same `owner`."""
        key = [os.getcwd(), owner if "initializer" in options else None] + [
            (name, id(value) if name.startswith("init") else repr(value))
            for name, value in sorted(options.items())
        ]
        with _lock:
            for other in [other for other in _all if not other._users]:
                if (other._key, other._size, other._surroundings) != (key, size, _surroundings()):
                    other._end()
            found = next((other for other in _all if other._key == key), None)
            found = found or cls(size, options, key)
            found.get()
            found._users += 1
            if found._timer:
                found._timer.cancel()
            _all.add(found)
            return found

    def get(self) -> AdapterExecutor:
        with _lock:
            if self._executor is None:
                self._executor = AdapterExecutor(self._size, **self._options)
            return self._executor

    def abandon(self, futures: list[Future[Any]], is_alone: bool) -> None:
        """Those that have started are stopped with their workers, once nobody else needs these."""
        running = [future for future in futures if not future.cancel()]
        with _lock:
            self._abandoned += running
            if is_alone and self._users == 1:
                self._stop_abandoned()

    def release(self, keep_for: float) -> None:
        with _lock:
            self._users -= 1
            if not self._users:
                self._stop_abandoned()
                self._timer = threading.Timer(keep_for, self._expire)
                self._timer.daemon = True
                self._timer.start()

    def _stop_abandoned(self) -> None:
        futures, self._abandoned = self._abandoned, []
        if not all(future.done() for future in futures):
            self._stop()

    def _expire(self) -> None:
        with _lock:
            if not self._users and self._timer is threading.current_thread():
                self._end()

    def _end(self) -> None:
        _all.discard(self)
        if self._timer:
            self._timer.cancel()
        self._stop()

    def _stop(self) -> None:
        executor, self._executor = self._executor, None
        if executor:
            executor.abort()


_lock = threading.RLock()
_all: set[ReusableExecutor] = set()
os.register_at_fork(after_in_child=_all.clear)
