"""Passes on what the workers print, log and warn of."""

from __future__ import annotations

import codecs
import locale
import sys

from . import _records, _relay


class Output:
    """Writes through `sys.stdout`, so that it keeps its order with what the script prints."""

    def __init__(self) -> None:
        self._failure: BaseException | None = None
        self._receiver = _relay.Receiver()
        make = codecs.getincrementaldecoder(locale.getpreferredencoding(False))
        self._decoder = make(errors="replace")

    def write(self, data: bytes) -> None:
        for is_message, part in self._receiver.split(data):
            try:
                _records.deliver(part) if is_message else self._print(part)
            except BaseException as failure:  # A handler may even call sys.exit().
                self._failure = self._failure or failure

    def _print(self, data: bytes) -> None:
        stream = sys.stdout
        if hasattr(stream, "buffer"):
            stream.flush()
            stream.buffer.write(data)
        elif stream is not None:  # A notebook's, say.
            stream.write(self._decoder.decode(data))
        if stream is not None:
            stream.flush()

    def check(self) -> None:
        """Raises what a plain loop's `print`, or its call to a logger, would have."""
        if self._failure:
            failure, self._failure = self._failure, None
            raise failure
