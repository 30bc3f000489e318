"""Passes on what the workers print."""

from __future__ import annotations

import codecs
import locale
import sys


class Output:
    """Writes through `sys.stdout`, so that it keeps its order with what the script prints."""

    def __init__(self) -> None:
        self._failure: Exception | None = None
        make = codecs.getincrementaldecoder(locale.getpreferredencoding(False))
        self._decoder = make(errors="replace")

    def write(self, data: bytes) -> None:
        stream = sys.stdout
        try:
            if hasattr(stream, "buffer"):
                stream.flush()
                stream.buffer.write(data)
            elif stream is not None:  # A notebook's, say.
                stream.write(self._decoder.decode(data))
            if stream is not None:
                stream.flush()
        except Exception as failure:
            self._failure = self._failure or failure

    def check(self) -> None:
        """Raises what a plain loop's `print` would have."""
        if self._failure:
            failure, self._failure = self._failure, None
            raise failure
