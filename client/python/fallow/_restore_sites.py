"""Tells one computation's checkpoints from another's, where a task runs several."""

from __future__ import annotations

import dis
import functools
import numbers
import os
import threading
import types
from typing import Iterator

from ._streams import digest_of

_WORKER = os.path.join(os.path.dirname(__file__), "_worker.py")


class _OnThread(threading.local):
    """A task that waits for others keeps its thread."""

    def __init__(self) -> None:
        # For each frame that has led to a restore: from how far, and that restore's tag.
        self.restores: dict[tuple[int, types.CodeType], tuple[int, int]] = {}


_on_thread = _OnThread()


def _up_to_task(frame: types.FrameType | None) -> Iterator[types.FrameType]:
    while frame is not None and frame.f_code.co_filename != _WORKER:
        yield frame
        frame = frame.f_back


@functools.lru_cache(maxsize=256)
def _loop_variables(code: types.CodeType) -> tuple[str, ...]:
    names: list[str] = []
    is_target = False
    for step in dis.get_instructions(code):
        if is_target and step.opname.startswith(("STORE_FAST", "STORE_DEREF")):
            stored = step.argval if isinstance(step.argval, tuple) else [step.argval]
            names += stored[: step.opname.count("STORE")]
        else:
            is_target = step.opname == "FOR_ITER" or is_target and "UNPACK" in step.opname
    return tuple(names)


def _is_key(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_is_key, value))
    return isinstance(value, (numbers.Number, str, os.PathLike))


def tag_of_restore(caller: types.FrameType) -> int:
    """The next try may skip a computation whose result is in a file or a cache. So a restore is
    known by the calls that led to it, with their plain arguments and loop variables."""
    frames = list(_up_to_task(caller))
    facts: list[object] = []
    for frame in frames:
        code = frame.f_code
        count = 0 if frame is frames[-1] else code.co_argcount + code.co_kwonlyargcount
        names = code.co_varnames[:count] + _loop_variables(code)
        values = map(frame.f_locals.get, names) if names else ()
        facts += code.co_name, frame.f_lineno, list(filter(_is_key, values))
    return int.from_bytes(digest_of(*facts)[:8], "little") | 1


def note_restore(caller: types.FrameType, tag: int, is_first: bool) -> None:
    restores = _on_thread.restores
    if is_first:
        restores.clear()
    for distance, frame in enumerate(_up_to_task(caller)):
        key = id(frame), frame.f_code
        if key not in restores or distance <= restores[key][0]:
            restores[key] = distance, tag
        if "checkpoint" in frame.f_code.co_names:  # Those that have called it have their own.
            return


def tag_of_checkpoint(caller: types.FrameType) -> int:
    """That of the nearest restore."""
    restores = _on_thread.restores
    keys = ((id(frame), frame.f_code) for frame in _up_to_task(caller))
    return next((restores[key][1] for key in keys if key in restores), 0)
