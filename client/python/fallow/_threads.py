"""Waiting for the library's own threads."""

from __future__ import annotations

import threading

_LOOKS_FOR_SIGNALS = 0.1


def join_interruptibly(thread: threading.Thread) -> None:
    """A plain `join` sleeps through a Ctrl-C that comes just before it blocks."""
    while thread.is_alive():
        thread.join(_LOOKS_FOR_SIGNALS)
