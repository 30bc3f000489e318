"""Results, and values that are put, as bytes. docs/protocol.md has the layout."""

from __future__ import annotations

import contextlib
import os
import pickle
import struct
import traceback
import types
from typing import Any, Iterable, cast

import cloudpickle

from . import _nans, _native
from ._errors import Error, RemoteTraceback
from ._instances import reduce_error
from ._pickler import PROTOCOL, Pickler, WorkerPickler, dump_on_worker
from ._reach import Reach, is_importable
from ._streams import digest_of, held_among, next_argument_seed, reseed, state_of

# The mark, whether the buffers must be writable, the length of the pickle, and how many follow it.
_HEAD = struct.Struct("<c?QQ")
_MARK = b"B"
_ALIGNMENT = 64
_GENERATORS = object()
_HELD = -1
_READ_ONLY = "builtins", "numpy"
# A process may have only some 65,000 mappings.
_WORTH_A_MAPPING = 1 << 22
_PACKAGE = os.path.dirname(__file__)

Used = tuple[object, object, int]
"""A generator of a value that the script has read, with its state and its owner's use of it."""


def same(value: object) -> object:
    return value


class ValuePickler(Pickler):
    """For a value that tasks will read. The generators in it follow it.

    With `counts_uses`, each has a number, which is 0 unless its owner has given it out before,
    or `actor` may still draw from it. Those in `used` keep theirs, unless they have changed.
    """

    def __init__(self, counts_uses: bool, actor: object = None, used: Iterable[Used] = ()) -> None:
        self._counts_uses, self._actor = counts_uses, actor
        self._uses = {id(each): use for each, state, use in used if state_of(each) == state}
        self.buffers: list[pickle.PickleBuffer] = []
        self._modules: set[str] = set()
        super().__init__(self.buffers.append, self.buffers.clear)

    def reducer_override(self, value: Any) -> Any:
        if value is _GENERATORS:
            held = held_among(self.generators, self._actor)
            uses = [self._use_of(each) or _HELD * (id(each) in held) for each in self.generators]
            return list, (list(zip(self.generators, uses)),)
        self._modules.add(type(value).__module__)
        return super().reducer_override(value)

    def _use_of(self, generator: object) -> int:
        if self._counts_uses and id(generator) not in self._uses:  # It may pickle twice.
            self._uses[id(generator)] = next_argument_seed(generator)[1]
        return self._uses.get(id(generator), 0)

    def dump_value(self, value: object) -> list[Any]:
        data = self.dumps((value, _GENERATORS))
        raws = [buffer.raw() for buffer in self.buffers]
        # SciPy's and pandas' objects write to their arrays even where the user only reads.
        reach = Reach()
        reach.modules = {name for name in self._modules if not name.startswith(_READ_ONLY)}
        head = _HEAD.pack(_MARK, bool(raws and reach.uses_packages()), len(data), len(raws))
        pieces: list[Any] = [head + struct.pack(f"<{len(raws)}Q", *map(len, raws)), data]
        end = len(pieces[0]) + len(data)
        for raw in raws:
            pieces += bytes(-end % _ALIGNMENT), raw
            end += -end % _ALIGNMENT + len(raw)
        return pieces


class _ResultPickler(ValuePickler, WorkerPickler):
    """Its reader may be another task, which has none of the globals that this one has."""

    def reduce_function(self, function: Any) -> Any:
        if not isinstance(function, types.FunctionType) or (
            is_importable(function) and function.__module__ != "__main__"
        ):
            return super().reduce_function(function)
        return cloudpickle.CloudPickler.reducer_override(self, function)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _native.Handle):  # Of a task that this one has made.
            return same, (value.result(),)  # type: ignore[attr-defined]
        return super().reducer_override(value)


def dump_result(
    value: object, actor: object = None, used: Iterable[Used] = ()
) -> bytes | list[Any]:
    data = _native.dump_plain((True, value), ())
    return data or _ResultPickler(actor is not None, actor, used).dump_value(value)


def dump_to_put(value: object) -> tuple[bytes | list[Any], Reach | None, list[Any]]:
    """With what a task that reads it needs of the script, and the generators in it."""
    if data := _native.dump_plain((True, value), ()):
        return data, None, []
    pickler = ValuePickler(True)
    return pickler.dump_value(value), pickler.whole_reach(), pickler.generators


def is_dump_of(pieces: bytes | list[Any], data: Any) -> bool:
    view, end = memoryview(data), 0
    for piece in [pieces] if isinstance(pieces, bytes) else pieces:
        start, end = end, end + memoryview(piece).nbytes
        if not _native.have_same_bytes(piece, view[start:end]):
            return False
    return end == len(view)


def describe(error: BaseException) -> str:
    frames = error.__traceback__
    while frames and os.path.dirname(frames.tb_frame.f_code.co_filename) == _PACKAGE:
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


class _InPart:
    """An exception keeps its type, though what it holds may arrive only as a `repr`."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> Any:
        return reduce_error(self._error, self._as_sent)

    @staticmethod
    def _as_sent(value: object) -> object:
        try:
            dump_on_worker(value)
        except Exception:
            return repr(value)
        return value


def summarize(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(type(error), error)).strip()


class Failure(bytes):
    """A reply that has an exception."""

    text: str


def dump_failure(error: BaseException, where: str) -> bytes:
    summary, data = summarize(error), b""
    for form in error, _InPart(error):
        with contextlib.suppress(Exception):
            data = data or dump_on_worker(form)
    text = f"{where}:\n{describe(error)}"
    failure = Failure(pickle.dumps((False, (data, summary, text)), PROTOCOL))
    failure.text = text
    return failure


def as_writable(data: Any) -> Any:
    """What is written to it is the reader's alone."""
    if type(data) is bytearray:
        return data
    is_large = len(memoryview(data)) >= _WORTH_A_MAPPING
    return data.writable() if is_large and type(data) is _native.MappedValue else bytearray(data)


def _unprotected(data: Any) -> Any:
    """Some of NumPy writes even to a read-only array, which must not end the worker."""
    if type(data) is _native.MappedValue:
        with contextlib.suppress(Error):  # It would count against `ulimit -d`.
            return memoryview(cast(Any, data.writable())).toreadonly()
    return data


def _load_with_buffers(data: Any, is_writable: bool, use: int | None, reader: Any) -> Any:
    _, must_be_writable, length, count = _HEAD.unpack_from(data)
    view = memoryview(as_writable(data) if is_writable or must_be_writable else _unprotected(data))
    start = _HEAD.size + 8 * count
    end, buffers = start + length, []
    for size in struct.unpack_from(f"<{count}Q", view, _HEAD.size):
        end += -end % _ALIGNMENT + size
        buffers.append(view[end - size : end])
    value, generators = _nans.loads(view[start : start + length], buffers)
    for generator, owners_use in generators:
        if use is not None and (use or owners_use):
            reseed(generator, digest_of(state_of(generator)), owners_use, use)
        elif use is None and reader is not None:
            reader._used += ((generator, state_of(generator), owners_use),)
    return value


def load(reply: Any, is_writable: bool = True, use: int | None = None, reader: Any = None) -> Any:
    """Gives the value, or raises the exception.

    `use` is None for the script, and 0 for the first call that has it. Each later one gets its own
    random streams. `reader` is the Ref that keeps the value.
    """
    outcome = _native.load_plain(reply)
    if outcome is None and memoryview(reply)[:1] == _MARK:
        return _load_with_buffers(reply, is_writable, use, reader)
    has_succeeded, value = outcome or _nans.loads(reply)
    if has_succeeded:
        return value
    data, summary, where = value
    try:
        error = _nans.loads(data)
    except Exception:
        error = None
    if not isinstance(error, BaseException):
        error = RuntimeError(f"{summary} (which cannot be pickled)")
    raise error from RemoteTraceback(where)
