"""Carries messages from a worker to its caller, among the bytes of its standard output.

They then keep their order with what a task prints, arrive before its result, and survive its
crash. Each piece is one line in one atomic write, which the executor never cuts.
"""

from __future__ import annotations

import binascii
import os
import select
from typing import Iterator

MARK = b"\0" + os.urandom(16).hex().encode()
"""Begins the pieces that are for this process. No text that a task happens to print has it."""

_ID_BYTES = 16
_PIECE_BYTES = select.PIPE_BUF - len(MARK) - _ID_BYTES - 2


class Sender:
    def __init__(self, callers_mark: bytes) -> None:
        self._mark = callers_mark
        self._pipe = os.dup(1)  # A task may redirect its standard output.

    def send(self, message: bytes) -> None:
        text = binascii.b2a_base64(message, newline=False)
        # Threads, and children that a task has forked, may send at the same time.
        start = self._mark + os.urandom(_ID_BYTES // 2).hex().encode()
        for at in range(0, len(text), _PIECE_BYTES):
            end = b"\n" if at + _PIECE_BYTES < len(text) else b".\n"
            os.write(self._pipe, start + text[at : at + _PIECE_BYTES] + end)


sender: Sender | None = None
"""Set in a worker."""
make_sender: type[Sender] = Sender


class Receiver:
    def __init__(self) -> None:
        self._unfinished: dict[bytes, list[bytes]] = {}

    def split(self, data: bytes) -> Iterator[tuple[bool, bytes]]:
        """Gives the output and the messages in order, each after whether it is a message."""
        output, *marked = data.split(MARK)
        if output:
            yield False, output
        for part in marked:
            piece, _, output = part.partition(b"\n")
            message = piece[:_ID_BYTES]
            self._unfinished.setdefault(message, []).append(piece[_ID_BYTES:].rstrip(b"."))
            if piece.endswith(b"."):
                yield True, binascii.a2b_base64(b"".join(self._unfinished.pop(message)))
            if output:
                yield False, output
