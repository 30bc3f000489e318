"""The workers of detached calls and of named functions. docs/agent.md has the layout."""

from __future__ import annotations

import inspect
import json
import pickle
import struct
from typing import Any

from . import _records, _relay
from ._results import Failure, describe, load
from ._worker import Worker, main

# The input's format, the call's place, and the input's length.
_INPUT_ENDING = struct.Struct("<cQQ")
_REPLY_ENDING = struct.Struct("<Ic")
_LONGEST_FAILURE = 8000


def _reply(form: bytes, pieces: bytes | list[Any], failure: str = "") -> list[Any]:
    text = failure.encode(errors="backslashreplace")[-_LONGEST_FAILURE:]
    ending = text + _REPLY_ENDING.pack(len(text), form)
    return [pieces, ending] if isinstance(pieces, bytes) else [*pieces, ending]


def _as_list(value: Any) -> Any:
    if type(value).__module__ != "numpy" or not hasattr(value, "dtype"):
        raise TypeError(
            f"the function has returned a {type(value).__name__}, which only Python can take. "
            "Return bytes, text, or what JSON can hold"
        )
    return (value.astype(str) if value.dtype.kind in "mM" else value).tolist()


class DetachedWorker(Worker):
    def start(self, data: memoryview) -> bytes:
        _relay.make_sender = _records.Printer
        return super().start(data)

    def call(self, data: memoryview) -> list[Any]:
        reply = super().call(data)
        return _reply(b"e", reply, reply.text) if type(reply) is Failure else _reply(b"p", reply)


class NamedWorker(DetachedWorker):
    """A call is the stored one, which has no arguments, and then the input."""

    def call(self, data: memoryview) -> list[Any]:
        end = len(data) - _INPUT_ENDING.size
        form, self._place, length = _INPUT_ENDING.unpack_from(data, end)
        self._input: Any = bytes(data[end - length : end])
        self._form: bytes = form
        try:
            if form == b"j":
                self._input = json.loads(self._input)
        except (ValueError, RecursionError) as error:
            return _reply(b"o", b"", f"the input is not JSON: {error}")
        reply = super().call(data[: end - length])
        if form == b"p" or reply[-1].endswith(b"e"):
            return reply
        try:
            return self._convert(load(b"".join(reply[:-1])))
        except Exception as error:
            return _reply(b"e", b"", describe(error))

    def _convert(self, result: object) -> list[Any]:
        if isinstance(result, (bytes, bytearray)):
            return _reply(b"b", bytes(result))
        if self._form != b"j" and (result is None or isinstance(result, str)):
            return _reply(b"t", (result or "").encode(errors="surrogateescape"))
        text = json.dumps(result, default=_as_list, allow_nan=False)
        return _reply(b"j", text.encode() + b"\n")

    def _unpack(self, data: memoryview, may_write: bool = False) -> Any:
        args, kwargs, extras = super()._unpack(data, may_write)
        if not self.has_started:
            return args, kwargs, extras
        if self._form == b"p":
            args, kwargs = pickle.loads(self._input)
        elif self._input != b"" or self._needs_an_argument():
            args = (self._input,)
        return args, kwargs, extras and (extras[0], self._place, *extras[2:])

    def _needs_an_argument(self) -> bool:
        try:
            inspect.signature(self.script.task).bind()
        except (TypeError, ValueError):
            return True
        return False


def serve_detached() -> None:
    main(DetachedWorker)


def serve_named() -> None:
    main(NamedWorker)
