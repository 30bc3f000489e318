"""Futures of a lease's calls.

A thread that wants a result waits for it in the library, since a hand-over from another thread
would cost more than the call. A collector's own thread sees to those that nobody has asked for.
"""

from __future__ import annotations

import atexit
import concurrent.futures
import itertools
import os
import sys
import threading
import time
import traceback
from concurrent.futures._base import FINISHED, PENDING
from typing import Any, Callable, Iterable, Iterator, TypeVar

from . import _native
from ._errors import Error, ErrorCode, RemoteTraceback
from ._tasks import LeaseGraph
from ._threads import join_interruptibly

T = TypeVar("T")
Item = TypeVar("Item")

# While calls keep coming, the collector looks for new ones; after that they must wake it.
_TICK = 0.001
_STAYS_AWAKE = 0.05
_NAP = 60.0
_MAP_TICK = 0.01


class _Lock(type(threading.RLock())):  # type: ignore[misc]
    """For a Future's Condition, which takes a quarter of a round trip to make and to use."""

    def notify_all(self) -> None:
        """Nobody waits on it."""


class CallFuture(concurrent.futures.Future):  # type: ignore[type-arg]
    _state: str = PENDING
    _result: Any = None
    _exception: BaseException | None = None
    _may_be_edited = False

    def __init__(
        self, collector: Collector, call: _native.Call, read: Callable[[_native.Call], object]
    ) -> None:
        # As Future's own does.
        self._condition: Any = _Lock()
        self._waiters: list[Any] = []
        self._done_callbacks: list[Any] = []
        self._collector = collector
        self._call: _native.Call | None = call
        self._read = read
        self._tag = next(collector.tags)

    def result(self, timeout: float | None = None) -> Any:
        self._wait(timeout)
        self._may_be_edited = True
        if self._state is FINISHED and self._exception is None:
            return self._result
        # Future takes an exception that is false, as one with a __len__ may be, for none.
        if (error := self.exception(timeout)) is None:
            return self._result
        try:
            raise error
        finally:
            del self, error  # Its traceback must not keep the future alive.

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._wait(timeout)
        if self._state != FINISHED:  # It is cancelled, or another thread is reading its reply.
            if not self.cancelled() and concurrent.futures.wait([self], timeout).not_done:
                raise concurrent.futures.TimeoutError()
            if self.cancelled():
                raise concurrent.futures.CancelledError()
        return self._exception

    def running(self) -> bool:
        call = self._call
        return call is not None and call.has_a_worker()

    def cancel(self) -> bool:
        call = self._call
        with self._collector.cancelling:
            if call is None or not call.withdraw():
                return self.cancelled()
            self._collector.open.pop(self._tag, None)
        self._collector.unwatched.pop(self._tag, None)
        self._call = None
        super().cancel()
        self.set_running_or_notify_cancel()
        self._collector.rouse()
        return True

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        super().add_done_callback(fn)
        self._collector.watch_now(self._tag)

    def _reader(self) -> Callable[[], object]:
        """Gives the result once there is one, as it is before any other thread can edit it."""
        call = self._call
        return lambda: self._result if call is None else self._read(call)

    def _wait(self, timeout: float | None) -> None:
        call, collector = self._call, self._collector
        if call is None:
            return
        was_unwatched = collector.unwatched.pop(self._tag, None)
        try:
            if not call.wait(timeout):
                raise concurrent.futures.TimeoutError()
        except BaseException:
            if was_unwatched:
                collector.unwatched[self._tag] = call
                collector.rouse()
            raise
        self._settle(call)

    def _settle(self, call: _native.Call) -> None:
        collector = self._collector
        with collector.cancelling:
            if collector.open.pop(self._tag, None) is None:
                return
        self._call = None
        try:
            self._take(call, may_be_interrupted=True)
        finally:
            if collector.is_closing:
                collector.rouse()

    def _take(self, call: _native.Call, may_be_interrupted: bool) -> None:
        try:
            value = self._read(call)
        except BaseException as error:
            is_ours = not isinstance(error.__cause__, RemoteTraceback)
            if may_be_interrupted and isinstance(error, KeyboardInterrupt) and is_ours:
                # Ctrl-C is for the thread that reads, and is not the call's outcome.
                self._take(call, may_be_interrupted=False)
                raise
            self.set_exception(error)
            return
        with self._condition:  # As set_result does, less its checks.
            self._result, self._state = value, FINISHED
            for waiter in self._waiters:
                waiter.add_result(self)
        if self._done_callbacks:
            self._invoke_callbacks()  # type: ignore[attr-defined]


class Collector:
    """Holds a lease until it is closed and its calls have ended."""

    def __init__(
        self,
        lease: _native.Lease,
        on_end: Callable[[], object] = tuple,
        on_idle: Callable[[], object] = tuple,
    ) -> None:
        self._on_end, self._on_idle = on_end, on_idle
        self.graph: LeaseGraph | None = None
        self.saves_results = True
        """Whether those of tasks may be asked for after the lease has ended."""
        self.lease = lease
        self.tags = itertools.count(1)
        # Whoever takes a future out of `open` ends it, and whoever takes a call out of `unwatched`
        # sees that somebody will.
        self.open: dict[int, CallFuture] = {}
        self.unwatched: dict[int, _native.Call] = {}
        # Of maps whose calls have all been submitted, for as long as any is out.
        self.windows: set[_native.Window] = set()
        self.filling = 0
        """How many maps are still being submitted."""
        # A call that is withdrawn ends at once, and must not be taken for one that failed.
        self.cancelling = threading.RLock()
        self.is_closing = False
        self._pid = os.getpid()
        self._watch = _native.Watch(lease)
        self._watched: set[int] = set()
        self._bell = threading.Event()
        self._last_call = 0.0
        self._is_napping = False
        self._thread = threading.Thread(target=self._run, name="fallow-collector", daemon=True)
        _collectors.add(self)
        self._thread.start()

    def follow(self, call: _native.Call, read: Callable[[_native.Call], object]) -> CallFuture:
        future = CallFuture(self, call, read)
        self.open[future._tag] = future
        self.unwatched[future._tag] = call
        self._last_call = time.monotonic()
        if self._is_napping:
            self.rouse()
        return future

    def follow_map(self, window: _native.Window) -> None:
        self.windows.add(window)
        self.filling -= 1
        self.rouse()

    def open_graph(self) -> LeaseGraph:
        with self.cancelling:
            self.graph = self.graph or LeaseGraph(self.lease)
            return self.graph

    def is_busy(self) -> bool:
        return bool(self.open or self.filling or self.windows)

    def watch_now(self, tag: int) -> None:
        if self._start_watching(tag):
            self._bell.set()

    def rouse(self) -> None:
        self._is_napping = False
        self._bell.set()
        self._watch.ring(0)

    def close(self, wait: bool) -> None:
        """The lease is released once its calls have ended."""
        if self._pid != os.getpid():
            return
        self.is_closing = True
        self.rouse()
        own = self._thread, self.graph and self.graph.watcher.thread
        if wait and threading.current_thread() not in own:
            join_interruptibly(self._thread)

    def abort(self) -> None:
        """Releases the lease now, which fails its calls."""
        self.lease.release()
        self.close(wait=True)

    def _start_watching(self, tag: int) -> bool:
        call = self.unwatched.pop(tag, None)
        if call is not None:
            self._watched.add(tag)
            self._watch.add(call, tag)
        return call is not None

    def _run(self) -> None:
        while self._has_calls_out() or not self.is_closing:
            self._is_napping = time.monotonic() > self._last_call + _STAYS_AWAKE
            pause = (_MAP_TICK if self.windows else _NAP) if self._is_napping else _TICK
            for tag in list(self.unwatched):
                self._start_watching(tag)
            # A thread that reads a map's results keeps its workers fed by itself.
            if self._watched or [window for window in list(self.windows) if not window.was_read()]:
                for tag in self._watch.collect(pause):
                    self._collect(tag)
            elif self._bell.wait(pause):
                self._bell.clear()
            if pause == _NAP:
                self._on_idle()
        if self.graph:
            self.graph.finish(self.saves_results)
        self.lease.release()
        if self.graph:
            self.graph.watcher.join()
        self._on_end()
        self._on_end = self._on_idle = tuple  # What they belong to holds us.
        _collectors.discard(self)

    def _has_calls_out(self) -> bool:
        self.windows -= {window for window in list(self.windows) if not window.has_calls_out()}
        return self.is_busy()

    def _collect(self, tag: int) -> None:
        self._watched.discard(tag)
        future = self.open.get(tag)
        call = future._call if future else None
        if future and call:
            try:
                future._settle(call)
            except BaseException:  # A callback's sys.exit() must not leave other futures hanging.
                traceback.print_exc()


def group_replies(
    ended: tuple[list[_native.Call], int | None],
    read: Callable[[_native.Call], object] = _native.Call.size,
) -> list[_native.Call]:
    """If a rank has left the group, `read` gets to raise what its reply says."""
    calls, quitter = ended
    if quitter is None:
        return calls
    read(calls[quitter])
    raise Error(ErrorCode.GROUP_MISMATCH, f"rank {quitter} returned with a request not waited for")


def mapped(
    window: _native.Window,
    add: Callable[[Item], bool],
    inputs: Iterable[Item],
    take: Callable[[_native.Call], Iterable[T]],
) -> Iterator[T]:
    """Reads the inputs only as there is room. Closing it cancels the calls that are left."""
    items, has_room, failure = iter(inputs), True, None
    try:
        while True:
            try:
                for item in items if has_room else ():
                    if not (has_room := add(item)):
                        break
            except Exception as error:  # As in a plain loop, the earlier results come first.
                items, failure = iter(()), error
            if has_room and window.is_empty():
                break
            if call := window.next(None):
                yield from take(call)
            has_room = window.has_room()
        if failure is not None:
            raise failure
    finally:
        window.close()


_collectors: set[Collector] = set()


@atexit.register
def _finish() -> None:
    """As with the standard executors, calls that are out are waited for, unless Ctrl-C ends us."""
    is_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    try:
        for collector in [] if is_interrupted else list(_collectors):
            collector.saves_results = False
            collector.close(wait=True)
    finally:
        for collector in list(_collectors):
            collector.abort()


os.register_at_fork(after_in_child=_collectors.clear)
