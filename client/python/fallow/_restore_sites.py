"""Tells one computation's checkpoints from another's, where a task runs several."""

from __future__ import annotations

import contextlib
import dis
import functools
import numbers
import os
import threading
import types
import weakref
from typing import Callable, Iterator

from ._loop_entry import calls_before, names_in
from ._streams import digest_of

_WORKER = os.path.join(os.path.dirname(__file__), "_worker.py")


FrameKey = tuple[int, types.CodeType]


class Restore:
    """One computation of the running call."""

    def __init__(self, frames: list[types.FrameType], tag: int, section: int) -> None:
        self.tag, self.section = tag, section
        self.site = frames[0].f_code, calls_before(frames[0])
        self.offsets = {key_of(frame): frame.f_lasti for frame in frames}
        self.follows_another = False
        """Whether the same call of its function has restored before, at another place."""
        self.saving_sites: set[int] = set()
        self.given: dict[object, Callable[[], object]] = {}
        """What may be restored in place: the default's parts by number, and arguments by name."""
        self.variables: set[int] = set()
        """The ids of the objects that its function had."""
        self.count_emptied = 0
        """Files that are emptied from there on are its own."""
        self.later_checkpoint: Callable[[], bytearray | None] = lambda: None
        """The one that it was given, while its loop passes over the steps before that."""


class _OnThread(threading.local):
    """A task that waits for others keeps its thread."""

    def __init__(self) -> None:
        self.sections: list[Restore] = []
        # The restore that each frame has led to, and from how far.
        self.by_frame: dict[FrameKey, tuple[int, Restore]] = {}
        self.by_object: dict[int, tuple[weakref.ref[object], Restore]] = {}


_on_thread = _OnThread()


def up_to_task(frame: types.FrameType | None) -> Iterator[types.FrameType]:
    while frame is not None and frame.f_code.co_filename != _WORKER:
        yield frame
        frame = frame.f_back


@functools.lru_cache(maxsize=256)
def _loop_variables(code: types.CodeType) -> tuple[str, ...]:
    names: list[str] = []
    is_target = False
    for step in dis.get_instructions(code):
        if is_target and step.opname.startswith(("STORE_FAST", "STORE_DEREF")):
            names += names_in(step, "STORE")
        else:
            is_target = step.opname == "FOR_ITER" or is_target and "UNPACK" in step.opname
    return tuple(names)


def _is_key(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_is_key, value))
    return isinstance(value, (numbers.Number, str, os.PathLike))


def key_of(frame: types.FrameType) -> FrameKey:
    return id(frame), frame.f_code


@functools.lru_cache(maxsize=256)
def _arguments_replaced(code: types.CodeType, offset: int, line: int) -> list[str]:
    """Those that the function does not read after that line, until it has set them."""
    first_uses: dict[str, str] = {}
    starts, at = dict(dis.findlinestarts(code)), line
    for step in dis.get_instructions(code):
        at = starts.get(step.offset) or at
        for verb in ("LOAD", "STORE") if step.offset > offset else ():
            for name in names_in(step, verb) if verb == "STORE" or at != line else ():
                first_uses.setdefault(name, verb)
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return [name for name in arguments if first_uses.get(name) != "LOAD"]


def arguments_replaced(frame: types.FrameType) -> dict[str, object]:
    """Those for which a function that is calling `restore` may take the checkpoint's instead."""
    names = _arguments_replaced(frame.f_code, frame.f_lasti, frame.f_lineno)
    variables = frame.f_locals if names else {}
    return {name: variables[name] for name in names if name in variables}


def _object_of(frame: types.FrameType) -> object:
    """Of a method."""
    return frame.f_locals.get("self") if frame.f_code.co_varnames[:1] == ("self",) else None


def tag_of_restore(frames: list[types.FrameType]) -> int:
    """The next try may skip a computation whose result is in a file or a cache. So a restore is
    known by the calls that led to it, with their plain arguments and loop variables."""
    facts: list[object] = []
    for frame in frames:
        code = frame.f_code
        count = 0 if frame is frames[-1] else code.co_argcount + code.co_kwonlyargcount
        names = code.co_varnames[:count] + _loop_variables(code)
        values = map(frame.f_locals.get, names) if names else ()
        facts += code.co_name, frame.f_lineno, calls_before(frame), list(filter(_is_key, values))
    return int.from_bytes(digest_of(*facts)[:8], "little") | 1


def note_restore(frames: list[types.FrameType], tag: int, section: int) -> Restore:
    own = _on_thread
    if section == 1:
        own.by_frame.clear()
        own.by_object.clear()
    own.sections[section - 1 :] = [restore := Restore(frames, tag, section)]
    distance, last = own.by_frame.get(key_of(frames[0]), (1, restore))
    restore.follows_another = distance == 0 and last.site[1] < restore.site[1]
    owner = _object_of(frames[0])
    with contextlib.suppress(TypeError):  # It may have no weak references.
        own.by_object[id(owner)] = weakref.ref(owner), restore
    for distance, frame in enumerate(frames):
        if distance <= own.by_frame.get(key_of(frame), (distance,))[0]:
            own.by_frame[key_of(frame)] = distance, restore
        if "checkpoint" in frame.f_code.co_names:  # Those that have called it have their own.
            break
    return restore


def restore_of_checkpoint(frames: list[types.FrameType]) -> Restore | None:
    """That of the nearest function, or object, that has made one."""
    for frame in frames:
        distance, restore = _on_thread.by_frame.get(key_of(frame), (1, None))
        if distance > 0 and _on_thread.by_object:
            held, of_object = _on_thread.by_object.get(id(owner := _object_of(frame)), (None, None))
            restore = of_object if held is not None and held() is owner else restore
        if restore is not None:
            restore.saving_sites |= {calls_before(frame)} if distance == 0 else set()
            if restore.follows_another and len(restore.saving_sites) > 1:
                raise RuntimeError(
                    "this function restores twice and saves twice, and each checkpoint would"
                    " replace the other. Restore and save one tuple with all of its state"
                )
            return restore
    return None


def objects_of_others(restore: Restore | None) -> set[int]:
    """The ids of the objects that have other checkpoints than this."""
    owners = _on_thread.by_object.items()
    return {key for key, (held, its) in owners if its is not restore and held() is not None}


def has_only_peers_after(restore: Restore) -> bool:
    """Those of objects of one kind take turns. Any others began inside it, and have ended."""
    later = _on_thread.sections[restore.section :]
    is_own = any(each is restore for _, each in _on_thread.by_object.values()) if later else False
    return is_own and all(each.site == restore.site for each in later)
