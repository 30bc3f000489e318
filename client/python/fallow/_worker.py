"""What a Python worker does with the bytes of its calls."""

from __future__ import annotations

import faulthandler
import os
import pickle
import sys
import traceback
import types
from typing import Any

import cloudpickle

from . import _native
from ._pickling import HEAD, PROTOCOL, SCALARS, main_globals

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
        data = cloudpickle.dumps(error, PROTOCOL)
    except Exception:
        data = b""
    where = f"on worker {os.getpid()} of {os.uname().nodename}:\n{_describe(error)}"
    return pickle.dumps((False, (data, summary, where)), PROTOCOL)


class Worker:
    def __init__(self) -> None:
        self._head = b""
        self._function: Any = None
        # The globals that the initializer made, which the caller's own must not replace.
        self._own: list[str] = []

    def start(self, data: memoryview) -> bytes:
        """Returns what went wrong."""
        faulthandler.enable()
        if not data:
            return b""
        try:
            initializer, arguments = _load(data)
            brought = dict(main_globals())
            initializer(*arguments)
        except BaseException as error:
            text = _describe(error).encode(errors="backslashreplace")[-_LONGEST_PROBLEM:]
            return b"the initializer failed:\n" + text
        fixed = SCALARS | {types.FunctionType, types.ModuleType, type}
        self._own = [
            name
            for name, value in main_globals().items()
            if name not in brought or brought[name] is not value or type(value) not in fixed
        ]
        return b""

    def call(self, data: memoryview) -> bytes:
        try:
            args, kwargs = self._unpack(data)
            result = self._function(*args, **kwargs)
            dumps = pickle.dumps if type(result) in SCALARS else cloudpickle.dumps
            reply: bytes = dumps((True, result), PROTOCOL)
            return reply
        except BaseException as error:
            return _dump_failure(error)

    def _unpack(self, data: memoryview) -> Any:
        length, may_be_kept = HEAD.unpack_from(data)
        end = HEAD.size + length
        space = main_globals()
        own = {name: space[name] for name in self._own if name in space} if self._own else None
        try:
            head = bytes(data[:end]) if may_be_kept else b""
            if not head or head != self._head:
                self._head = b""
                self._function = _load(data[HEAD.size : end])
                self._head = head
            return _load(data[end:])
        finally:
            if own:
                space.update(own)


def main() -> None:
    del sys.argv[1:]
    worker = Worker()
    _native.serve(worker.start, worker.call)
