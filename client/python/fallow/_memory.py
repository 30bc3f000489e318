"""Memory that is leased without cores, at the client and in a function."""

from __future__ import annotations

import abc
import operator
from typing import Any, TypeVar, overload

from . import _native
from ._options import MEMORY_READERS, Seconds, read_options, to_seconds
from ._orders import Order
from ._views import view_of

Out = TypeVar("Out")


class _Addressed(abc.ABC):
    @property
    @abc.abstractmethod
    def size(self) -> int:
        """In bytes."""

    @overload
    def read(self, offset: int, out: int) -> bytearray:  # type: ignore[misc]
        ...

    @overload
    def read(self, offset: int, out: Out) -> Out:
        ...

    def read(self, offset: int, out: Any) -> Any:
        """Fills an array or a buffer from the byte at `offset`. A size gives a new bytearray."""
        if hasattr(out, "__index__") and not hasattr(out, "__len__"):
            if self.size == 0:
                raise ValueError("the lease has no memory. Lease some, and attach it")
            if not 0 <= out <= self.size:
                raise ValueError(f"{out} bytes cannot be read from memory of {self.size}")
            out = bytearray(operator.index(out))
        self._read(_checked(offset), view_of(out, "out"))
        return out

    def write(self, offset: int, data: object) -> None:
        """Returns once the bytes are there, for any later read to see."""
        self._write(_checked(offset), view_of(data, "data"))

    @abc.abstractmethod
    def _read(self, offset: int, into: memoryview) -> None:
        ...

    @abc.abstractmethod
    def _write(self, offset: int, data: memoryview) -> None:
        ...


def _checked(offset: int) -> int:
    if not 0 <= operator.index(offset) < 2**64:
        raise ValueError(f"{offset} is no offset. Give the number of bytes from the start")
    return operator.index(offset)


class Memory(_Addressed):
    """Leases `size` bytes, such as "8G", which start as zeros.

    `options` are `parts`, `headroom`, and a lease's `time_limit`, `wait`, `transport`, `account`,
    `partition`, `nodes` and `exclude`.
    """

    __module__ = "fallow"

    def __init__(self, size: int | str, **options: Any) -> None:
        self._memory = _native.Memory(read_options({"size": size, **options}, MEMORY_READERS))

    @property
    def size(self) -> int:
        return self._memory.size()

    @property
    def id(self) -> str:
        """What `fallow leases` calls it."""
        return self._memory.id()

    def buffer(self, size: int) -> _native.Buffer:
        """Memory here that an RDMA device reaches without a copy, and is told of only once."""
        if size < 0:
            raise ValueError("a size must not be negative")
        return self._memory.buffer(size)

    def wait_for_notice(self, timeout: Seconds | None = None) -> float | None:
        """The seconds until the site takes it back, once it has said so; None at the timeout."""
        return self._memory.wait_for_notice(None if timeout is None else to_seconds(timeout))

    def extend(self, more: Seconds) -> None:
        self._memory.extend(to_seconds(more))

    def release(self) -> None:
        self._memory.release()

    def __enter__(self) -> Memory:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def __reduce__(self) -> str:
        raise TypeError("a Memory cannot be sent. Attach it, and use fallow.Attached() there")

    def _read(self, offset: int, into: memoryview) -> None:
        self._memory.read(offset, into)

    def _write(self, offset: int, data: memoryview) -> None:
        self._memory.write(offset, data)


class Attached(_Addressed):
    """In a function on a worker: the memory that is attached to its lease."""

    __module__ = "fallow"

    @property
    def size(self) -> int:
        """0 if there is none."""
        return _native.perform(Order.ATTACHED)[3]

    def _read(self, offset: int, into: memoryview) -> None:
        _native.perform(Order.READ, None, into, into.nbytes, number=offset)

    def _write(self, offset: int, data: memoryview) -> None:
        _native.perform(Order.WRITE, data, None, data.nbytes, number=offset)
