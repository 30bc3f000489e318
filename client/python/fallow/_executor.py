from __future__ import annotations

import concurrent.futures
import itertools
import os
import pickle
import sys
import threading
import time
import weakref
from types import TracebackType
from typing import TYPE_CHECKING, Any, Callable, Iterable, Iterator, Literal, TypeVar

from . import _native
from ._errors import RemoteTraceback
from ._futures import Collector, call_group, mapped
from ._memory import Memory
from ._options import Seconds, read_options, to_seconds
from ._pickler import dump_for_worker
from ._pickling import dump_arguments, dump_for_map, dump_function

if TYPE_CHECKING:
    from typing_extensions import ParamSpec

    P = ParamSpec("P")

T = TypeVar("T")

# Any Python can run this, to say that it is the wrong one.
_BOOTSTRAP = """
import sys
version = "%d.%d" % sys.version_info[:2]
if version != sys.argv[1]:
    sys.exit("%s is Python %s on the node, and Python %s at the caller. Use one that is on a "
             "shared file system" % (sys.executable, version, sys.argv[1]))
sys.path[:] = sys.argv[2:]
try:
    from fallow._worker import main
except ImportError as error:
    sys.exit("%s on the node. The caller's Python and its packages must be on a file system that "
             "the node has" % error)
main()
"""
# A lease that is this near its end, for want of work, is replaced rather than renewed.
_TOO_LATE = 0.25


def _worker_command() -> list[bytes]:
    path = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
    path.append(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    version = "{}.{}".format(*sys.version_info)
    return [os.fsencode(word) for word in [sys.executable, "-u", "-c", _BOOTSTRAP, version, *path]]


def _read(call: _native.Call) -> Any:
    has_succeeded, value = pickle.loads(call.data())
    if has_succeeded:
        return value
    data, summary, where = value
    try:
        error = pickle.loads(data)
    except Exception:
        error = RuntimeError(f"{summary} (which cannot be pickled)")
    raise error from RemoteTraceback(where)


class Executor(concurrent.futures.Executor):
    """Runs Python functions on up to `max_workers` leased cores, and starts with the first.

    `timeout`, `retries` and `repeatable` hold for each call. `options` are a lease's, such as
    `memory="4G"`, `cores_per_worker`, `min_workers`, `account` and `partition`. `mp_context` is
    ignored: it lets this stand in for a process pool.
    """

    __module__ = "fallow"

    def __init__(
        self,
        max_workers: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[object] = (),
        *,
        timeout: Seconds | None = None,
        retries: int = 0,
        repeatable: bool = True,
        mp_context: object = None,
        **options: Any,
    ) -> None:
        if max_workers is not None and max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        # Dask reads it.
        self._max_workers = max_workers or len(os.sched_getaffinity(0))
        self._options = read_options({"min_workers": 1, **options})
        self._options["workers"] = self._max_workers
        self._options["init"] = dump_for_worker((sys.argv, initializer, tuple(initargs)))
        self._policy = to_seconds(timeout), retries, repeatable
        self._command = _worker_command()
        self._lock = threading.RLock()
        self._is_shut_down = False
        self._attached: Memory | None = None
        self._take_lease()

    def submit(
        self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> concurrent.futures.Future[T]:
        """Pickles the function and its arguments now, and never waits for a worker."""
        head, tail = dump_function(fn), dump_arguments(args, kwargs)
        with self._lock:
            call = self._function().start_joined(head, tail)
            return self._collector.follow(call, _read)

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[T]:
        """As a process pool's, it submits every input at once. For long inputs, see `imap`."""
        if chunksize < 1:
            raise ValueError("chunksize must be at least 1")
        dumped: Any = dump_for_map(fn, takes_chunks=chunksize > 1)
        if chunksize == 1:
            return super().map(dumped, *iterables, timeout=timeout)
        inputs = zip(*iterables)
        chunks = iter(lambda: list(itertools.islice(inputs, chunksize)), [])
        parts = super().map(dumped, chunks, timeout=timeout)
        return (result for part in parts for result in part)

    def imap(
        self, fn: Callable[..., T], *iterables: Iterable[Any], in_order: bool = True
    ) -> Iterator[T]:
        """A lazy `map` in bounded memory, which can also give the results as they finish."""
        head = dump_function(fn)

        def results() -> Iterator[T]:
            with self._lock:
                window = _native.Window(self._function(), in_order)

            def add(arguments: tuple[Any, ...]) -> None:
                window.add_joined(head, dump_arguments(arguments, {}))

            yield from mapped(window, add, zip(*iterables), _read)

        return results()

    def call_group(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> list[T]:
        """Runs it on all `max_workers` at once, as the ranks of a Group. Gives their results."""
        data = memoryview(dump_function(fn) + dump_arguments(args, kwargs))
        with self._lock:
            function = self._function()
        return [_read(call) for call in call_group(function, data, _read)]

    def attach(self, memory: Memory) -> None:
        """Lets the functions read and write it, through `fallow.Attached()`."""
        with self._lock:
            self._function()
            self._collector.lease.attach(memory._memory)
            self._attached = memory

    @property
    def workers(self) -> list[_native.Worker]:
        """Those that can take calls now."""
        return self._collector.lease.workers()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Gives the cores back once the calls that were submitted have ended."""
        with self._lock:
            self._is_shut_down = True
        for future in reversed(list(self._collector.open.values())) if cancel_futures else ():
            future.cancel()
        try:
            self._collector.close(wait)
        except KeyboardInterrupt:
            self._collector.abort()
            raise

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        frames: TracebackType | None,
    ) -> Literal[False]:
        if isinstance(error, KeyboardInterrupt):
            self._collector.abort()
        self.shutdown()
        return False

    def _take_lease(self) -> None:
        lease = _native.Lease(self._options, self._command, "")
        self._remote = lease.function(None, *self._policy)
        self._collector = Collector(lease)
        if self._attached and self._attached.wait_for_notice(0) is None:
            lease.attach(self._attached._memory)
        self._check_at = 0.0
        weakref.finalize(self, self._collector.close, False).atexit = False

    def _function(self) -> _native.Function:
        if self._is_shut_down or self._collector.is_closing:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if time.monotonic() >= self._check_at:
            left = self._collector.lease.time_left()
            self._check_at = time.monotonic() + (left - _TOO_LATE) / 2
            if left == 0 or (left < _TOO_LATE and not self._collector.open):
                spent = self._collector
                spent.lease.release()
                self._take_lease()
                spent.close(wait=False)
        return self._remote
