"""What a Python worker does with the bytes of its calls."""

from __future__ import annotations

import dis
import faulthandler
import os
import pickle
import sys
import traceback
import types
from typing import Any

from . import _native
from ._group import leave_group
from ._pickler import PROTOCOL, dump_for_caller, main_globals
from ._pickling import HEAD, SCALARS

# What a message from the start of a worker has room for.
_LONGEST_PROBLEM = 4000


def _load(data: memoryview) -> Any:
    try:
        return pickle.loads(data)
    except ModuleNotFoundError as missing:
        raise ModuleNotFoundError(
            f"{missing} on {os.uname().nodename}. It must be on a file system that the node has, "
            "in a folder that was in sys.path when the Executor was made; or pass it to "
            "cloudpickle.register_pickle_by_value",
            name=missing.name,
        ) from None


def _describe(error: BaseException) -> str:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def _dump_failure(error: BaseException) -> bytes:
    summary = "".join(traceback.format_exception_only(type(error), error)).strip()
    try:
        data = dump_for_caller(error)
    except Exception:
        data = b""
    where = f"on worker {os.getpid()} of {os.uname().nodename}:\n{_describe(error)}"
    return pickle.dumps((False, (data, summary, where)), PROTOCOL)


def _globals_set_by(function: object) -> set[str]:
    steps = dis.get_instructions(function) if isinstance(function, types.FunctionType) else ()
    return {step.argval for step in steps if step.opname == "STORE_GLOBAL"}


class Worker:
    def __init__(self) -> None:
        self._head = b""
        self._function: Any = None
        # The globals that the initializer made, which the caller's own must not replace.
        self._own: set[str] = set()

    def start(self, data: memoryview) -> bytes:
        """Returns what went wrong."""
        faulthandler.enable()
        try:
            sys.argv[:], initializer, arguments = _load(data)
            if initializer is None:
                return b""
            brought = dict(main_globals())
            initializer(*arguments)
        except BaseException as error:
            text = _describe(error).encode(errors="backslashreplace")[-_LONGEST_PROBLEM:]
            return b"the initializer failed:\n" + text
        fixed = SCALARS | {types.FunctionType, types.ModuleType, type}
        made = {
            name
            for name, value in main_globals().items()
            if name not in brought or brought[name] is not value or type(value) not in fixed
        }
        self._own = made | _globals_set_by(initializer)
        return b""

    def call(self, data: memoryview) -> bytes:
        try:
            (args, kwargs), takes_chunks = self._unpack(data)
            if takes_chunks:
                result = [self._function(*arguments) for arguments in args[0]]
            else:
                result = self._function(*args, **kwargs)
            if type(result) in SCALARS:
                return pickle.dumps((True, result), PROTOCOL)
            return dump_for_caller((True, result))
        except BaseException as error:
            leave_group()
            return _dump_failure(error)

    def _unpack(self, data: memoryview) -> tuple[Any, bool]:
        length, may_be_kept, takes_chunks = HEAD.unpack_from(data)
        end = HEAD.size + length
        space = main_globals()
        kept = {name: space[name] for name in self._own if name in space} if self._own else None
        try:
            head = bytes(data[:end])
            is_same = head == self._head
            if not is_same or not may_be_kept:
                # A script's globals last for as long as the same function comes.
                kept = dict(space) if is_same else kept
                self._head = b""
                self._function = _load(data[HEAD.size : end])
                self._head = head
            return _load(data[end:]), takes_chunks
        finally:
            if kept:
                space.update(kept)


def main() -> None:
    sys.modules["__main__"] = types.ModuleType("__main__")
    worker = Worker()
    _native.serve(worker.start, worker.call)
