from __future__ import annotations

import collections
import concurrent.futures
import functools
import itertools
import numbers
import os
import sys
import threading
import time
import weakref
from types import TracebackType
from typing import TYPE_CHECKING, Any, Callable, Iterable, Iterator, Literal, NoReturn, TypeVar

from . import _dask, _nans, _native
from ._calls import Encoder, Task
from ._errors import Error, ErrorCode
from ._futures import Collector, group_replies, mapped
from ._inputs import Dependent
from ._memory import Memory
from ._options import Seconds, read_options, to_seconds
from ._output import Output
from ._planner import Prepared
from ._reach import SCALARS
from ._results import load
from ._tasks import LeaseGraph, TaskSubmitter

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
    from fallow.MODULE import FUNCTION as main
except ImportError as error:
    sys.exit("%s on the node. The caller's Python and its packages must be on a file system that "
             "the node has, and in a sandbox they must be among the mounts" % error)
main()
"""
# A lease that is this near its end, for want of work, is replaced rather than renewed.
_TOO_LATE = 0.25


def worker_command(module: str = "_worker", function: str = "main") -> list[bytes]:
    path = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
    path.append(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    version = "{}.{}".format(*sys.version_info)
    flags = ["-O"] * sys.flags.optimize + ["-b"] * sys.flags.bytes_warning
    flags += ["-B"] * sys.dont_write_bytecode + [f"-Xutf8={sys.flags.utf8_mode}"]
    script = _BOOTSTRAP.replace("MODULE", module).replace("FUNCTION", function)
    return list(map(os.fsencode, [sys.executable, *flags, "-c", script, version, *path]))


def _variables(given: Any) -> list[bytes]:
    """All workers must hash strings alike, or the order of a set would depend on the worker."""
    seed = os.environ.get("PYTHONHASHSEED", "")
    encoding = (
        f"{getattr(sys.stdout, 'encoding', None) or ''}:{getattr(sys.stdout, 'errors', None) or ''}"
    )
    ours = [f"PYTHONHASHSEED={seed if seed.isdigit() else 0}", f"PYTHONIOENCODING={encoding}"]
    return [*map(os.fsencode, ours), *given]


def lease_options(
    encoder: Encoder,
    max_workers: int | None,
    initializer: Callable[..., object] | None,
    initargs: Iterable[object],
    policy: tuple[float, int, bool],
    given: dict[str, Any],
) -> dict[str, Any]:
    """For workers that run the encoder's calls."""
    if max_workers is not None and max_workers <= 0:
        raise ValueError("max_workers must be greater than 0")
    if initializer is not None and not callable(initializer):
        raise TypeError("initializer must be a callable")
    options = read_options({"min_workers": 1, **given})
    options["workers"] = max_workers or len(os.sched_getaffinity(0))
    options["environment"] = _variables(options.get("environment", ()))
    options["init"] = encoder.encode_start(initializer, tuple(initargs), policy)
    return options


def _read(call: _native.Call) -> Any:
    return load(call.data())


def _read_batch(window: _native.Window, call: _native.Call) -> Iterator[Any]:
    """It holds the call, whose head keeps the classes that the replies may name."""
    yield _read(call)
    yield from map(load, window.more_replies())


def _unpack_chunk(results: list[Any]) -> list[Any]:
    return [_nans.loads(each[0]) if type(each) is list else each for each in results]


def _read_chunk(call: _native.Call) -> list[Any]:
    return _unpack_chunk(_read(call))


class _NeedsGraph(Exception):
    """A map has come to a call that its window cannot make. It has that call."""


def _may_reuse_items(iterable: Iterable[Any]) -> bool:
    return not hasattr(iterable, "__len__")


def _is_immutable(value: Any) -> bool:
    if type(value) is tuple:
        return SCALARS.issuperset(map(type, value)) or all(map(_is_immutable, value))
    return type(value) in SCALARS or isinstance(value, (numbers.Number, os.PathLike))


def _chunks(inputs: Iterator[Any], size: int, may_reuse: bool) -> Iterator[tuple[int, list[Any]]]:
    """Each with its place. An item that may be changed for the next one is pickled before that."""
    place = 0
    while True:
        chunk = [] if may_reuse else list(itertools.islice(inputs, size))
        for args in itertools.islice(inputs, size) if may_reuse else ():
            chunk.append(args)
            if not _is_immutable(args):
                break
        if not chunk:
            return
        yield place, chunk
        place += len(chunk)


def _in_order(
    futures: collections.deque[concurrent.futures.Future[T]],
    more: Iterator[concurrent.futures.Future[T]],
    deadline: float | None,
) -> Iterator[T]:
    try:
        while futures:
            result = [futures[0].result(None if deadline is None else deadline - time.monotonic())]
            futures.popleft()
            futures.extend(itertools.islice(more, 1))
            yield result.pop()  # So that we do not hold it meanwhile.
    finally:
        for future in reversed(futures):
            future.cancel()


def _as_they_end(
    first: collections.deque[concurrent.futures.Future[T]],
    more: Iterator[concurrent.futures.Future[T]],
) -> Iterator[T]:
    futures = {first.pop() for _ in range(len(first))}
    try:
        while futures:
            ended, _ = concurrent.futures.wait(futures, None, concurrent.futures.FIRST_COMPLETED)
            futures.remove(future := ended.pop())
            futures.update(itertools.islice(more, 1))
            yield future.result()
    finally:
        for future in futures:
            future.cancel()


def _all_in_order(
    window: _native.Window,
    rest: collections.deque[concurrent.futures.Future[Any]],
    deadline: float | None,
) -> Iterator[Any]:
    try:
        while not window.is_empty():
            left = None if deadline is None else max(0, deadline - time.monotonic())
            if call := window.next(left):
                yield from _read_batch(window, call)
            elif left == 0:
                raise concurrent.futures.TimeoutError()
        yield from _in_order(rest, iter(()), deadline)
    except Error as error:
        if error.code == ErrorCode.CANCELLED and error.__cause__ is None:
            raise concurrent.futures.CancelledError() from None
        raise
    finally:
        window.withdraw()
        for future in reversed(rest):
            future.cancel()


class Executor(TaskSubmitter, concurrent.futures.Executor):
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
        max_tasks_per_child: int | None = None,
        **options: Any,
    ) -> None:
        if max_tasks_per_child is not None and max_tasks_per_child <= 0:
            raise ValueError("max_tasks_per_child must be greater than 0")
        self._encoder = Encoder()
        self._policy = to_seconds(timeout), retries, repeatable
        self._options = lease_options(
            self._encoder, max_workers, initializer, initargs, self._policy, options
        )
        self._options["calls_per_worker"] = max_tasks_per_child
        # Dask reads it.
        self._max_workers: int = self._options["workers"]
        self._inheritance = _native.Inheritance()
        self._output = Output()
        self._command = worker_command()
        self._lock = threading.RLock()
        self._is_shut_down = False
        self._attached: Memory | None = None
        self._take_lease()
        _dask.hold_default()
        self._release_default = weakref.finalize(self, _dask.release_default)

    def submit(
        self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> concurrent.futures.Future[T]:
        """Pickles the function and its arguments now, and never waits for a worker."""
        plan, tail = self._encoder.encode(fn, args, kwargs)
        return self._start(plan, tail)

    def _start(
        self, plan: Prepared, tail: Any, is_chunk: bool = False
    ) -> concurrent.futures.Future[Any]:
        if type(tail) is Dependent or self._nests:
            ref = self._add(self._open_graph(), plan, tail, is_eager=True)
            if is_chunk:
                ref._convert = _unpack_chunk
            return ref
        with self._lock:
            call = self._function().start_joined(plan.head, tail)
            return self._collector.follow(call, _read_chunk if is_chunk else _read)

    def __call__(self, graph: Any, keys: Any, **options: Any) -> Any:
        """What Dask calls for `compute(scheduler=executor)`."""
        from ._dask_graph import compute

        return compute(self, graph, keys, **options)

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """As a process pool's, it submits every input at once, or keeps `buffersize` calls out."""
        if chunksize < 1 or (buffersize is not None and buffersize < 1):
            raise ValueError("chunksize and buffersize must be at least 1")
        deadline = None if timeout is None else time.monotonic() + timeout
        task, inputs = self._encoder.mapping(fn, iterables)
        chunksize = 1 if task.makes_tasks() else chunksize
        if chunksize == 1 and buffersize is None:
            return _all_in_order(*self._submit_all(task, inputs), deadline)

        def start(place: int, args: Any) -> concurrent.futures.Future[Any]:
            plan, tail = task.encode(args, {} if chunksize == 1 else None, place)
            return self._start(plan, tail, chunksize > 1)

        may_reuse = any(map(_may_reuse_items, iterables))
        calls = itertools.starmap(
            start, enumerate(inputs) if chunksize == 1 else _chunks(inputs, chunksize, may_reuse)
        )
        futures = collections.deque(itertools.islice(calls, buffersize))
        results = _in_order(futures, calls, deadline)
        return results if chunksize == 1 else (result for part in results for result in part)

    def _submit_all(
        self, task: Task, inputs: Iterator[Any]
    ) -> tuple[_native.Window, collections.deque[concurrent.futures.Future[Any]]]:
        """From the first call that needs the graph, each has a future."""
        rest: collections.deque[concurrent.futures.Future[Any]] = collections.deque()
        with self._lock:
            window, collector = _native.Window(self._function(), True, True), self._collector
            collector.filling += 1
        try:
            for place, args in enumerate(inputs):
                plan, tail = task.encode(args, {}, place)
                if rest or self._nests or isinstance(tail, Dependent):
                    window.flush()
                    rest.append(self._start(plan, tail))
                else:
                    window.add_joined(plan.head, tail)
        finally:
            window.flush()
            with self._lock:
                collector.follow_map(window)
        return window, rest

    def imap(
        self, fn: Callable[..., T], *iterables: Iterable[Any], in_order: bool = True
    ) -> Iterator[T]:
        """A lazy `map` in bounded memory, which can also give the results as they finish."""
        task, arguments = self._encoder.mapping(fn, iterables)
        task.read_context()

        def results() -> Iterator[T]:
            with self._lock:
                window = _native.Window(self._function(), in_order, False)

            def add(numbered: tuple[int, tuple[Any, ...]]) -> bool:
                plan, tail = task.encode(numbered[1], {}, numbered[0])
                if self._nests or isinstance(tail, Dependent):
                    raise _NeedsGraph(self._start(plan, tail))
                return window.add_joined(plan.head, tail)

            inputs = enumerate(arguments)
            try:
                return (
                    yield from mapped(window, add, inputs, functools.partial(_read_batch, window))
                )
            except _NeedsGraph as switch:
                first = list(switch.args)
            more = (self._start(*task.encode(args, {}, place)) for place, args in inputs)
            futures = collections.deque(
                [first.pop(), *itertools.islice(more, 2 * self._max_workers)]
            )
            yield from _in_order(futures, more, None) if in_order else _as_they_end(futures, more)

        return results()

    def call_group(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> list[T]:
        """Runs it on all `max_workers` at once, as the ranks of a Group. Gives their results."""
        plan, tail = self._encoder.task(fn).encode_whole(args, kwargs)
        with self._lock:
            function = self._function()
        ended = function.call_group_joined(plan.head, tail)
        return [_read(call) for call in group_replies(ended, _read)]

    def attach(self, memory: Memory) -> None:
        """Lets the functions read and write it, through `fallow.Attached()`."""
        with self._lock:
            self._function()
            self._collector.lease.attach(memory._memory)
            self._attached = memory

    @property
    def workers(self) -> list[_native.Worker]:
        """Those that are connected. One whose `paused` has a reason takes no calls."""
        return self._collector.lease.workers()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Gives the cores back once the calls that were submitted have ended."""
        with self._lock:
            self._is_shut_down = True
        for future in reversed(list(self._collector.open.values())) if cancel_futures else ():
            future.cancel()
        for window in list(self._collector.windows) if cancel_futures else ():
            window.withdraw()
        if cancel_futures and self._collector.graph:
            self._collector.graph.cancel_all()
        try:
            self._collector.close(wait)
        except KeyboardInterrupt:
            self._collector.abort()
            raise
        finally:
            self._release_default()
        self._output.check()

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

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "an Executor cannot be sent to a task. There, use `fallow.current_executor()`"
        )

    def _take_lease(self) -> None:
        write = self._output.write
        lease = _native.Lease(self._options, self._command, "", self._inheritance, write)
        self._remote = lease.function(None, *self._policy)
        self._collector = Collector(lease, self._encoder.clear, self._encoder.tidy)
        is_shared = self._options.get("shared")
        self._encoder.lend_from(lease.buffer, None if is_shared else self._collector.open_graph)
        if self._attached and self._attached.wait_for_notice(0) is None:
            lease.attach(self._attached._memory)
        self._check_at = 0.0
        weakref.finalize(self, self._collector.close, False).atexit = False

    def _open_graph(self) -> LeaseGraph:
        with self._lock:
            self._function()
            return self._collector.graph or self._collector.open_graph()

    def _function(self) -> _native.Function:
        if self._is_shut_down or self._collector.is_closing:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if time.monotonic() >= self._check_at:
            left = self._collector.lease.time_left()
            self._check_at = time.monotonic() + (left - _TOO_LATE) / 2
            if left == 0 or (left < _TOO_LATE and not self._collector.is_busy()):
                spent = self._collector
                spent.lease.release()
                self._take_lease()
                spent.close(wait=False)
        return self._remote
