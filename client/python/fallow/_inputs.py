"""The arguments of a call that are not in its pickle: Refs, futures, actors and shared arrays."""

from __future__ import annotations

import collections
import functools
import pickle
import struct
import threading
import time
import weakref
from concurrent.futures import Future
from typing import Any, Callable, NamedTuple, Sequence, cast

from . import _native
from ._actors import Actor
from ._pickler import Pickler
from ._reach import SCALARS, Reach
from ._results import as_writable, load, same
from ._sharing import numpys
from ._streams import count_as_given, next_argument_seed, next_later_use
from ._values import SHARED

# Begins the arguments of a call with shared buffers, and says how many of its inputs those are.
BUFFERS_MARK = b"I"
BUFFERS_HEAD = struct.Struct("<cI")

_WAS_USED = "_fallow_was_used"
_MOST_SEEN = 64
_KEPT_FOR = 10.0


class Dependent(NamedTuple):
    """The rest of a call that only the graph can make."""

    pieces: bytes | list[Any]
    inputs: Sequence[Future[Any]] = ()
    buffers: Sequence[pickle.PickleBuffer] = ()


class SharedBuffers:
    """An executor's. An array that is passed again is put, and then goes once to each node."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._seen: collections.OrderedDict[object, weakref.ref[Any]] = collections.OrderedDict()
        self._copies: dict[object, tuple[Any, Any, float]] = {}

    def is_repeated(self, buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        array, root = numpys("ndarray"), cast(Any, raw.obj)
        if not isinstance(root, array):
            return False
        key = _native.address_of(raw), len(raw)
        while isinstance(root.base, array):  # A buffer below it may have no weak references.
            root = root.base
        with self._lock:
            before = self._seen.pop(key, None)
            if before is not None and before() is root:
                self._seen[key] = before
                return True
            self._seen[key] = weakref.ref(root, lambda _: self._copies.pop(key, None))
            if len(self._seen) > _MOST_SEEN:
                self._copies.pop(self._seen.popitem(last=False)[0], None)
        return False

    def ref_of(self, buffer: pickle.PickleBuffer, graph: _native.Graph) -> Any:
        raw = buffer.raw()
        key = _native.address_of(raw), len(raw)
        ref, copy, _ = self._copies.get(key, (None, None, 0))
        if ref is None or ref._graph is not graph or not _native.have_same_bytes(raw, copy):
            ref = graph.put([raw], None)
            copy = graph.get(ref._id, None)
        self._copies[key] = ref, copy, time.monotonic()
        return ref

    def expire(self, kept_for: float = _KEPT_FOR) -> None:
        for key, (*_, used) in list(self._copies.items()):
            if time.monotonic() >= used + kept_for:
                self._copies.pop(key, None)


class ArgumentPickler(Pickler):
    def __init__(
        self, has_graph: bool, shared: SharedBuffers | None, may_write: bool = False
    ) -> None:
        """Without a graph it waits for the futures that it meets.

        With `may_write`, the call has the arrays of its inputs as if they were its own copies.
        """
        inputs: list[Future[Any]] = []
        buffers: list[pickle.PickleBuffer] = []
        # A second try must decide as the first has.
        decided: dict[tuple[int, int], bool] = {}

        def is_in_band(buffer: pickle.PickleBuffer) -> bool:
            raw = buffer.raw()
            if len(raw) < SHARED or shared is None or not has_graph:
                return True
            key = _native.address_of(raw), len(raw)
            if key not in decided:
                decided[key] = shared.is_repeated(buffer)
            buffers.extend([buffer] * decided[key])
            return not decided[key]

        def start_again() -> None:
            inputs.clear()
            buffers.clear()

        super().__init__(is_in_band, start_again)
        self.inputs, self.buffers = inputs, buffers
        self._has_graph, self._may_write = has_graph, may_write

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _STAND_INS):
            return self._reduce_input(value)
        if value is read_input or value is read_actor or value is same:
            return NotImplemented  # The task does not use Fallow for that.
        return super().reducer_override(value)

    def count_uses(self) -> None:
        for future in self.inputs:
            setattr(future, _WAS_USED, True)

    def _reduce_input(self, value: Any) -> Any:
        if not self._has_graph:
            return value.__reduce__() if type(value) is Actor else (same, (value.result(),))
        self.inputs.append(value._ref if type(value) is Actor else value)
        if type(value) is Actor:
            return read_actor, (len(self.inputs) - 1, value._kind)
        return read_input, (len(self.inputs) - 1, self._may_write, _use_of(value))


_STAND_INS = Future, Actor


def _use_of(future: Future[Any]) -> int:
    # The script's copies may go to tasks too, and only one of all may draw the first numbers.
    are_given = [next_argument_seed(each)[1] for each, *_ in getattr(future, "_used", ())]
    return next_later_use() if hasattr(future, _WAS_USED) or any(are_given) else 0


def note_read(ref: Any) -> None:
    """The script has read it."""
    for generator, _, owners_use in ref._used:
        if owners_use or hasattr(ref, _WAS_USED):
            count_as_given(generator)


def count_read(future: Future[Any]) -> int:
    """A task that reads a result may draw from it, as one that is given it may."""
    use = _use_of(future)
    setattr(future, _WAS_USED, True)
    return use


def binds_inputs(function: Any) -> bool:
    """Whether it is a `partial` of Refs, futures or actors, which must travel as arguments."""
    return type(function) is functools.partial and any(
        isinstance(each, _STAND_INS) for each in (*function.args, *function.keywords.values())
    )


def may_be_edited(future: Future[Any]) -> bool:
    """Whether the script may have its result, and could have changed that in place."""
    if not getattr(future, "_may_be_edited", True) or not future.done() or future.cancelled():
        return False
    return future.exception() is None and type(future.result()) not in SCALARS


def carried_by(future: Future[Any]) -> Reach | None:
    """What a task that reads its value needs of the script."""
    carried: Reach | None = getattr(future, "_carried", _ANY_CLASS)
    if carried is _ANY_CLASS or not may_be_edited(future):
        return carried
    both = Reach()
    both.update(carried or _ANY_CLASS)
    both.add_any_class()
    return both


_ANY_CLASS = Reach()
_ANY_CLASS.add_any_class()


# On a worker.

received: Sequence[Any] = ()
"""The inputs of the call that is being unpacked."""


def read_input(number: int, is_writable: bool, use: int) -> Any:
    return load(received[number], is_writable, use)


def read_actor(number: int, kind: Callable[..., object]) -> Actor:
    from ._nested import executor_of_worker

    return executor_of_worker().borrow_actor(received[number], kind)


def read_buffers(count: int) -> list[Any]:
    return [memoryview(as_writable(data)) for data in received[len(received) - count :]]


def fill_plain(args: tuple[Any, ...], may_write: bool) -> list[Any]:
    inputs = iter(received)
    return [load(next(inputs), may_write, 0) if each is ... else each for each in args]
