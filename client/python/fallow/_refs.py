"""fallow.Ref: a future whose value stays where it is until somebody asks for it."""

from __future__ import annotations

import concurrent.futures
import functools
import threading
from concurrent.futures._base import CANCELLED_AND_NOTIFIED, FINISHED, PENDING
from typing import TYPE_CHECKING, Any, Callable, NoReturn, TypeVar

from . import _native
from ._errors import Error, RemoteTraceback
from ._inputs import note_read
from ._reach import SCALARS, Reach
from ._results import Used, load

T = TypeVar("T")

_PENDING, _RUNNING, _SUCCEEDED, _FAILED, _CANCELLED = range(5)
_UNREAD: Any = object()

if TYPE_CHECKING:
    _Future = concurrent.futures.Future[T]
else:
    _Future = concurrent.futures.Future


class Ref(_native.Handle, _Future):  # type: ignore[type-arg]
    """The result of a task, or a value that was put. As an argument it stands for that value.

    Waiting for it moves no data: only `result` does. The value is freed with the last reference.
    """

    __module__ = "fallow"

    _state: str = PENDING
    _waiters: list[Any]
    _result: Any = _UNREAD
    _exception: BaseException | None = None
    _convert: Callable[[Any], object] | None = None
    _used: tuple[Used, ...] = ()
    _held: Reach | None = None
    """Of an actor: what its arguments so far need of the script."""

    def __init__(self) -> None:
        raise TypeError("a Ref comes from an executor's task or put")

    def result(self, timeout: float | None = None) -> Any:
        try:
            if self._result is _UNREAD and self._exception is None:
                self._read(timeout)
            if self._exception is None:
                return self._result
            raise self._exception
        finally:
            del self  # A traceback must not keep the task alive.

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if self._exception is None and self._result is _UNREAD:
            if not self._graph.wait(self._id, timeout):
                raise concurrent.futures.TimeoutError()
            if self._graph.status(self._id) != _SUCCEEDED:
                self._read(timeout)
        return self._exception

    def done(self) -> bool:
        return bool(self._graph.status(self._id) >= _SUCCEEDED)

    def running(self) -> bool:
        return bool(self._graph.status(self._id) == _RUNNING)

    def cancelled(self) -> bool:
        return bool(self._graph.status(self._id) == _CANCELLED)

    def cancel(self) -> bool:
        """Cancels the task, and those that depend on it, unless it has started."""
        is_cancelled: bool = self._graph.cancel(self._id)
        if is_cancelled and "_condition" in vars(self):
            self._settle()
        return is_cancelled

    def __repr__(self) -> str:
        return f"<fallow.Ref {self._id:x}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Ref can reach a task only among its arguments")

    def _read(self, timeout: float | None) -> None:
        graph, number, data = self._graph, self._id, None
        try:
            if (data := graph.get(number, timeout)) is None:
                raise concurrent.futures.TimeoutError()
            value = load(data, True, graph.count_read(self), self)
            self._result = value if self._convert is None else self._convert(value)
            self._may_be_edited = type(value) not in SCALARS
            if self._used:
                note_read(self)
        except BaseException as error:
            # A timeout, Ctrl-C or a failure to fetch is the reader's, and not the task's outcome.
            is_tasks = isinstance(error, Exception) or type(error.__cause__) is RemoteTraceback
            if data is None:
                status = graph.status(number) if type(error) is Error else _PENDING
                if status == _CANCELLED:
                    raise concurrent.futures.CancelledError() from None
                is_tasks = status == _FAILED
            if not is_tasks:
                raise
            self._exception = error
        finally:
            del self  # A traceback must not keep the task alive.

    # What `wait`, `as_completed` and callbacks use. A Ref that none of them sees has no need of it.

    @functools.cached_property
    def _condition(self) -> threading.Condition:
        space, condition = vars(self), threading.Condition()
        space.setdefault("_waiters", [])
        space.setdefault("_done_callbacks", [])
        if space.setdefault("_condition", condition) is condition:
            self._settle() if self.done() else self._graph.watcher.add(self)
        found: threading.Condition = space["_condition"]
        return found

    def _settle(self) -> None:
        status = self._graph.status(self._id)
        with self._condition:
            if self._state != PENDING:
                return
            self._state = CANCELLED_AND_NOTIFIED if status == _CANCELLED else FINISHED
            for waiter in self._waiters:
                tell = {_FAILED: waiter.add_exception, _CANCELLED: waiter.add_cancelled}
                tell.get(status, waiter.add_result)(self)
        self._invoke_callbacks()  # type: ignore[attr-defined]
        self._done_callbacks: list[Any] = []  # They may hold it.


_native.set_ref_type(Ref)


class Watcher:
    """Tells Refs with waiters or callbacks of their end. It has a thread while there are any."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._refs: dict[int, Ref] = {}
        self.thread: threading.Thread | None = None

    def add(self, ref: Ref) -> None:
        with self._lock:
            self._refs[ref._id] = ref
            ref._graph.watch(ref._id)
            if self.thread is None:
                self.thread = threading.Thread(
                    target=self._run, args=[ref._graph], name="fallow-refs", daemon=True
                )
                self.thread.start()

    def join(self) -> None:
        thread = self.thread
        if thread is not None and thread is not threading.current_thread():
            thread.join()

    def _run(self, graph: _native.Graph) -> None:
        while True:
            for number in graph.collect(60):
                try:
                    self._refs.pop(number)._settle()
                except BaseException:  # A callback's sys.exit() must not leave other Refs hanging.
                    import traceback

                    traceback.print_exc()
            with self._lock:
                if not self._refs:
                    self.thread = None
                    return
