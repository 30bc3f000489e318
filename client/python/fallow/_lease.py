"""Native functions, from a library or an image."""

from __future__ import annotations

import concurrent.futures
import math
import os
import weakref
from typing import TYPE_CHECKING, Any, Iterable, Iterator, Sequence, overload

from . import _native
from ._futures import Collector, group_replies, mapped
from ._memory import Memory
from ._options import Seconds, read_options, to_seconds
from ._views import view_of

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray


class Function:
    """Calls a native function on whichever of a lease's workers is free.

    The input is the bytes of an array, or of anything else with the buffer protocol, or a string in
    UTF-8. Given `out`, a call writes its reply there and gives its size in bytes.
    """

    __module__ = "fallow"

    def __init__(self, lease: Lease, function: _native.Function) -> None:
        self._lease = lease
        self._function = function

    @overload
    def __call__(self, data: object = b"") -> _native.Buffer:
        ...

    @overload
    def __call__(self, data: object, out: object) -> int:
        ...

    def __call__(self, data: object = b"", out: object = None) -> _native.Buffer | int:
        call = self._start(data, out)
        try:
            call.wait(None)
            return call.buffer() if out is None else call.size()
        finally:
            del call  # After Ctrl-C, it must not go on writing to `out`.

    def submit(self, data: object = b"", out: object = None) -> concurrent.futures.Future[Any]:
        """Leave `data` and `out` alone until the future is done."""
        read = _native.Call.buffer if out is None else _native.Call.size
        collector = self._lease._collector
        if collector.is_closing:
            raise RuntimeError("the lease has been released")
        return collector.follow(self._start(data, out), read)

    def map(self, inputs: Iterable[object], in_order: bool = True) -> Iterator[_native.Buffer]:
        """Lazy, and in bounded memory. An input is borrowed until its reply has been given."""
        window = _native.Window(self._function, in_order, False)
        yield from mapped(
            window,
            lambda data: window.add(view_of(data, "an input")),
            inputs,
            lambda call: [call.buffer()],
        )

    def call_group(self, data: object = b"") -> list[_native.Buffer]:
        """Calls it on every worker at once, as the ranks of a group, and gives their replies."""
        ended = self._function.call_group(view_of(data, "data"))
        return [call.buffer() for call in group_replies(ended)]

    def _start(self, data: object, out: object) -> _native.Call:
        return self._function.start(
            view_of(data, "data"), None if out is None else view_of(out, "out")
        )


class Lease:
    """Workers that run `code`: a shared library, or an image as "oci:PATH" or "docker://NAME".

    `options` are those of an Executor. The lease is renewed while it has calls.
    """

    __module__ = "fallow"

    def __init__(
        self,
        code: str | os.PathLike[str],
        workers: int = 1,
        *,
        init: bytes = b"",
        shared: bool = False,
        **options: Any,
    ) -> None:
        if not os.fspath(code):
            raise ValueError("code is empty. Give the path of a shared library, or an image")
        own = {"code": os.fsencode(code), "workers": workers, "init": init, "shared": shared}
        self._hold(_native.Lease({**read_options(options), **own}, [], ""))

    @classmethod
    def join(cls, token: str) -> Lease:
        """Becomes a guest of a shared lease."""
        lease = cls.__new__(cls)
        lease._hold(_native.Lease({}, [], token + " "))
        return lease

    def _hold(self, lease: _native.Lease) -> None:
        self._lease = lease
        self._collector = Collector(lease)
        weakref.finalize(self, self._collector.close, False).atexit = False

    def function(
        self,
        name: str,
        *,
        timeout: Seconds | None = None,
        retries: int = 0,
        repeatable: bool = True,
    ) -> Function:
        return Function(self, self._lease.function(name, to_seconds(timeout), retries, repeatable))

    def buffer(self, size: int) -> _native.Buffer:
        """It is not initialised, and outlives the lease as ordinary memory."""
        if size < 0:
            raise ValueError("a size must not be negative")
        return self._lease.buffer(size)

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike = float) -> NDArray[Any]:
        """As numpy.empty, but in a buffer: workers reach the array without a copy."""
        import numpy

        if numpy.dtype(dtype).hasobject:
            raise TypeError("a worker cannot use Python objects. Give a dtype of numbers")
        count = int(math.prod(shape) if isinstance(shape, Iterable) else shape)
        memory: Any = self.buffer(count * numpy.dtype(dtype).itemsize)
        return numpy.ndarray(shape, dtype, memory)

    def attach(self, memory: Memory) -> None:
        """Lets the lease's functions read and write it."""
        self._lease.attach(memory._memory)
        self._attached = memory  # Or it would be released with its last name.

    @property
    def id(self) -> str:
        """What `fallow leases` calls it."""
        return self._lease.id()

    @property
    def token(self) -> str:
        """Lets your other processes join a `shared` lease. Keep it secret."""
        return self._lease.token()

    @property
    def workers(self) -> list[_native.Worker]:
        """Those that can take calls now."""
        return self._lease.workers()

    @property
    def ready_workers(self) -> int:
        """How many of them have no call from this process."""
        return self._lease.ready_workers()

    def release(self) -> None:
        """Gives the cores back. Unfinished calls fail."""
        self._collector.abort()

    def __enter__(self) -> Lease:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()
