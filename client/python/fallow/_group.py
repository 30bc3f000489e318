"""What the ranks of a group call do with each other."""

from __future__ import annotations

import array
from typing import Any, Callable, NamedTuple, Sequence, TypeVar, Union

from . import _nans
from ._native import address_of, perform
from ._orders import Order
from ._pickler import dump_on_worker
from ._views import message_view_of, refuse_more_than_numbers

T = TypeVar("T")
Operator = Union[str, Callable[[Any, Any], Any]]

# As <fallow/function.h> numbers them.
_ANY, _NOBODY, _RECORD = -100, -101, 256
_OPERATORS = "sum product min max and or xor".split()
_TYPES = "i1 u1 i2 u2 i4 u4 i8 u8 f4 f8".split()


class Status(NamedTuple):
    """What a receive got. `size` is in bytes."""

    source: int | None
    tag: int
    size: int


def _status(answer: tuple[int, int, int, int]) -> Status:
    return Status(None if answer[0] == _NOBODY else answer[0], *answer[1:3])


def _envelope(rank: int | None, tag: int) -> tuple[int, int]:
    if not -(2**31) <= tag < 2**31:
        raise ValueError(f"a tag is {tag}, and must be from 0 to {2**31 - 1}")
    return _NOBODY if rank is None else rank, tag


class Request:
    """A send or a receive that has begun. Wait for it before the function returns."""

    def __init__(self, number: int) -> None:
        self._answer = _NOBODY, 0, 0, number

    def wait(self) -> Status:
        return _status(self._ask(Order.WAIT))

    def ready(self) -> bool:
        """Whether `wait` would return at once."""
        return not self._ask(Order.TEST)[3]

    def _ask(self, what: int) -> tuple[int, int, int, int]:
        if self._answer[3]:
            self._answer = perform(what, number=self._answer[3])
        return self._answer


class Group:
    """In a function on a worker: the ranks of its call. Outside a group call there is one.

    Sends and receives take arrays, or anything else with the buffer protocol; None for a rank is
    nobody, as at a domain's edge. Reductions take numbers or arrays, and the other collectives any
    objects that can be pickled.
    """

    __module__ = "fallow"
    ANY = _ANY

    def __init__(self) -> None:
        self.rank, self.size = perform(Order.PLACE)[:2]

    def __reduce__(self) -> str:
        raise TypeError("a Group cannot be sent. Make one in the function that uses it")

    def send(self, data: object, to: int | None, tag: int = 0) -> None:
        view = message_view_of(data, "data")
        perform(Order.SEND, view, None, view.nbytes, *_envelope(to, tag))

    def recv(self, out: object, source: int | None = _ANY, tag: int = _ANY) -> Status:
        view = message_view_of(out, "out")
        return _status(perform(Order.RECV, None, view, view.nbytes, *_envelope(source, tag)))

    def isend(self, data: object, to: int | None, tag: int = 0) -> Request:
        view = message_view_of(data, "data")
        return Request(perform(Order.ISEND, view, None, view.nbytes, *_envelope(to, tag))[3])

    def irecv(self, out: object, source: int | None = _ANY, tag: int = _ANY) -> Request:
        view = message_view_of(out, "out")
        return Request(perform(Order.IRECV, None, view, view.nbytes, *_envelope(source, tag))[3])

    def exchange(
        self, data: object, to: int | None, out: object, source: int | None, tag: int = 0
    ) -> Status:
        """Sends and receives at once, so a ring of these cannot block itself."""
        sent, room = message_view_of(data, "data"), message_view_of(out, "out")
        if -sent.nbytes < address_of(sent) - address_of(room) < room.nbytes:
            data = sent.tobytes()  # The message may arrive before ours has left.
        request = self.irecv(out, source, tag)
        self.send(data, to, tag)
        return request.wait()

    def barrier(self) -> None:
        perform(Order.BARRIER)

    def broadcast(self, value: T, root: int = 0) -> T:
        """Gives the root's `value`."""
        block: list[T] = self._move(Order.BROADCAST, [value] if self.rank == root else [], 1, root)
        return value if self.rank == root else block[0]

    def scatter(self, values: Sequence[T] | None, root: int = 0) -> T:
        """The root has one value for each rank, and each gets its own."""
        given = self._one_each(values) if self.rank == root else []
        mine: T = self._move(Order.SCATTER, given, 1, root)[0]
        return mine

    def gather(self, value: T, root: int = 0) -> list[T] | None:
        """Gives the root every rank's value, and the others None."""
        return self._move(Order.GATHER, [value], self.size * (self.rank == root), root) or None

    def allgather(self, value: T) -> list[T]:
        return self._move(Order.ALLGATHER, [value], self.size, 0)

    def alltoall(self, values: Sequence[T]) -> list[T]:
        """Each rank has one value for each, and gets the one for itself from each."""
        return self._move(Order.ALLTOALL, self._one_each(values), self.size, 0)

    def reduce(self, value: Any, op: Operator = "sum", root: int = 0) -> Any:
        """Gives the root the result, and the others None."""
        result = _combine(Order.REDUCE, value, op, root)
        return result if self.rank == root else None

    def allreduce(self, value: Any, op: Operator = "sum") -> Any:
        """`op` is "sum", "product", "min", "max", "and", "or" or "xor"; or an associative
        `op(lower, higher)` that combines two flat arrays, element by element."""
        return _combine(Order.ALLREDUCE, value, op, 0)

    def scan(self, value: Any, op: Operator = "sum") -> Any:
        """Gives the result over the ranks up to this one."""
        return _combine(Order.SCAN, value, op, 0)

    def _one_each(self, values: Sequence[T] | None) -> Sequence[T]:
        if values is None or len(values) != self.size:
            raise ValueError(f"give one value for each of the {self.size} ranks")
        return values

    def _move(self, what: int, values: Sequence[Any], wanted: int, root: int) -> list[Any]:
        """Every value travels in a block that is as long as the longest."""
        pickles = [dump_on_worker(value) for value in values]
        longest = memoryview(array.array("Q", [max(map(len, pickles), default=0)]))
        kind, code = _TYPES.index("u8") + 1, _OPERATORS.index("max") + 1
        perform(Order.ALLREDUCE, longest, longest, 1, root, what, type=kind, op=code)
        each = longest[0]
        # Unpickling stops at a pickle's end.
        data = memoryview(b"".join(part.ljust(each) for part in pickles))
        if what == Order.BROADCAST and pickles:
            perform(what, data, memoryview(bytearray(data)), each, root)
            return []
        out = memoryview(bytearray(wanted * each))
        perform(what, out if what == Order.BROADCAST else data, out, each, root)
        return [_nans.loads(out[start : start + each]) for start in range(0, len(out), each)]


def _combine(what: int, value: Any, op: Operator, root: int) -> Any:
    import numpy

    refuse_more_than_numbers(value, "the value")
    result = numpy.array(value, order="C")
    if not result.dtype.isnative:
        return _combine(what, result.astype(result.dtype.newbyteorder("=")), op, root).astype(
            result.dtype
        )
    dtype = result.dtype
    if dtype.kind in "mMV" and len(set(Group().allgather(dtype))) > 1:
        raise TypeError(
            f"the ranks' values are not all of the type {dtype}. Convert them with astype"
        )
    if dtype.kind in "iu" and op in ("sum", "product") and not hasattr(value, "dtype"):
        _refuse_overflow(result, op)
    if dtype.hasobject or dtype.kind in "SU":
        raise TypeError("a reduction takes numbers, or arrays of them. For objects, use allgather")
    data = result.reshape(-1).view("u1").data
    if callable(op):
        combine = op

        def apply(left: memoryview, right: memoryview) -> None:
            higher = numpy.frombuffer(right, dtype)
            numpy.copyto(higher, combine(numpy.frombuffer(left, dtype), higher), "same_kind")

        # By its own name where it has one, so that ranks with other types are found out.
        name = f"{dtype.kind}{dtype.itemsize}"
        kind = _TYPES.index(name) + 1 if name in _TYPES else _RECORD + dtype.itemsize
        perform(what, data, data, result.size, root, type=kind, op=apply)
    else:
        name = _number_type(dtype, op)
        count = result.nbytes // int(name[1:])
        kind, code = _TYPES.index(name) + 1, _OPERATORS.index(op) + 1
        perform(what, data, data, count, root, type=kind, op=code)
    return result if isinstance(value, numpy.ndarray) else result.tolist()


def _refuse_overflow(values: Any, op: Operator) -> None:
    """Python's own integers never wrap around, as NumPy's do."""
    sizes = abs(values.astype(float))
    if op == "product":
        sizes = _combine(Order.ALLREDUCE, sizes.clip(1), op, 0)
    if (sizes * (Group().size if op == "sum" else 1) >= 2.0**63).any():
        raise OverflowError(f"the {op} may not fit 64 bits. Use floats, or allgather")


def _number_type(dtype: Any, op: str) -> str:
    if op not in _OPERATORS:
        raise ValueError(f"there is no operator {op!r}. There are: {', '.join(_OPERATORS)}")
    name = f"{dtype.kind}{dtype.itemsize}"
    if dtype.kind == "c" and op == "sum":
        name = f"f{dtype.itemsize // 2}"
    if dtype.kind == "b" and op != "sum":
        name = "u1"
    if name not in _TYPES or not dtype.isnative:
        raise TypeError(f"{op!r} is not for {dtype}. Convert the values, or give a function")
    return name


def rank_in_group() -> int:
    return perform(Order.PLACE)[0]


def leave_group() -> None:
    """The function has failed, and its reply says why."""
    perform(Order.QUIT)
