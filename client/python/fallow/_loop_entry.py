"""Finds the loop that a checkpoint is saved in, so that its next try can act on coming to it."""

from __future__ import annotations

import bisect
import dis
import functools
import inspect
import re
import sys
import types
from typing import Any, Callable, NamedTuple

from ._modules import is_own

_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)


class Loop(NamedTuple):
    """The same on each worker."""

    function: tuple[str, int]
    start: int


def _name_of(code: types.CodeType) -> tuple[str, int]:
    return code.co_name, code.co_firstlineno


def _start_of(steps: list[dis.Instruction], lines: dict[int, int], body: range) -> int:
    """The first test of a `while` is a copy, which comes before its body."""
    inside = [step for step in steps if step.offset in body and step.opname != "EXTENDED_ARG"]
    if inside[0].opname == "FOR_ITER":
        return body.start
    first_line = min(lines[step.offset] for step in inside)
    earlier = (s.offset for s in steps if s.offset < body.start and lines[s.offset] < first_line)
    return max(earlier, default=0) + 1


@functools.lru_cache(maxsize=256)
def _loops_of(code: types.CodeType) -> list[range]:
    steps, starts = list(dis.get_instructions(code)), dict(dis.findlinestarts(code))
    lines, line = {}, code.co_firstlineno
    for step in steps:
        line = lines[step.offset] = starts.get(step.offset) or line
    # The jump that ends an `await` or a `yield from` is no loop.
    jumps = [step for step in steps if step.opcode in _JUMPS and "INTERRUPT" not in step.opname]
    bodies = [range(each.argval, each.offset + 1) for each in jumps if each.argval < each.offset]
    return [range(_start_of(steps, lines, body), body.stop) for body in bodies]


def _loops_around(frame: types.FrameType, outside: int) -> list[range]:
    """Outermost first. One with `continue` in it has several jumps back to its start."""
    stops: dict[int, int] = {}
    for each in _loops_of(frame.f_code):
        stops[each.start] = max(each.stop, stops.get(each.start, 0))
    loops = [range(*each) for each in sorted(stops.items())]
    return [each for each in loops if frame.f_lasti in each and outside not in each]


def names_in(step: dis.Instruction, verb: str) -> list[str]:
    """The variables that it does a LOAD or a STORE of. One step may do two things."""
    verbs = re.findall("(LOAD|STORE)_(?:FAST|DEREF|NAME|CLOSURE)", step.opname)
    names = step.argval if isinstance(step.argval, tuple) else [step.argval]
    return [name for name, its in zip(names, verbs) if its == verb]


@functools.lru_cache(maxsize=256)
def _stored_in(code: types.CodeType, span: range) -> frozenset[str]:
    steps = (step for step in dis.get_instructions(code) if step.offset in span)
    return frozenset(name for step in steps for name in names_in(step, "STORE"))


@functools.lru_cache(maxsize=256)
def _unrestored_in(code: types.CodeType, span: range) -> frozenset[str]:
    """The variables that a loop carries from step to step, and that no checkpoint can have set:
    outside the loop, the function gives them only constants."""
    first_uses: dict[str, str] = {}
    computed: set[str] = set()
    constants = 0  # On top of the stack.
    for step in dis.get_instructions(code):
        constants *= not step.is_jump_target
        if step.offset in span:
            for verb in "STORE", "LOAD":
                for name in names_in(step, verb):
                    first_uses.setdefault(name, verb)
        elif stored := names_in(step, "STORE"):
            computed.update(stored[constants:])
            constants = 0 if names_in(step, "LOAD") else max(constants - len(stored), 0)
        elif step.opname == "UNPACK_SEQUENCE":
            constants = constants and step.argval
        else:
            constants = int(step.opname in ("LOAD_CONST", "LOAD_SMALL_INT"))
    carried = {name for name in _stored_in(code, span) if first_uses[name] == "LOAD"}
    return frozenset(carried - computed - set(code.co_freevars + code.co_cellvars))


@functools.lru_cache(maxsize=256)
def _offsets_of(code: types.CodeType, prefix: str) -> list[int]:
    return [step.offset for step in dis.get_instructions(code) if step.opname.startswith(prefix)]


def calls_before(frame: types.FrameType) -> int:
    """Tells two calls on one line apart, wherever in its call the interpreter stands."""
    return bisect.bisect_right(_offsets_of(frame.f_code, "CALL"), frame.f_lasti)


def may_have_yielded(frame: types.FrameType, since: int) -> bool:
    """Whether it is a generator that can have given out values since it was at that offset."""
    if not frame.f_code.co_flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR):
        return False
    end = max([frame.f_lasti, *(each.stop for each in _loops_around(frame, since))])
    return any(since < offset <= end for offset in _offsets_of(frame.f_code, "YIELD"))


class Place(NamedTuple):
    """Where a checkpoint is saved."""

    outer: Loop | None
    inner: Loop
    """Outside any loop, the call that saves it."""
    frame: types.FrameType
    rebound: frozenset[str] = frozenset()
    """The variables that the inner one sets."""
    unrestored: frozenset[str] = frozenset()


def place_among(frames: list[tuple[types.FrameType, int]]) -> Place:
    """`frames` are outermost first, each with an offset that the loops must not contain."""
    loops = [(frame, each) for frame, outside in frames for each in _loops_around(frame, outside)]
    if not loops:
        frame = frames[0][0]
        call = max((at for at in _offsets_of(frame.f_code, "") if at <= frame.f_lasti), default=0)
        return Place(None, Loop(_name_of(frame.f_code), call), frame)
    own = [each for each in loops if is_own(each[0].f_globals.get("__name__"))]
    frame, span = own[-1] if own else loops[0]
    outer = Loop(_name_of(loops[0][0].f_code), loops[0][1].start)
    inner = Loop(_name_of(frame.f_code), span.start)
    code = frame.f_code
    return Place(outer, inner, frame, _stored_in(code, span), _unrestored_in(code, span))


def on_reaching(
    loop: Loop, frames: list[types.FrameType], action: Callable[[types.FrameType], None]
) -> None:
    """Runs the action as one of these frames, or one that they call, comes to the loop or past it.

    If none does, it runs as the last of them returns.
    """
    outer = sys.gettrace()
    if getattr(outer, "loop", None) == loop:  # Objects that take turns in it. The last one counts.
        vars(outer)["action"] = action
        return
    frames = frames.copy()
    before = [frame.f_trace for frame in frames]

    def trace(frame: types.FrameType, event: str, _: object) -> Any:
        has_loop = _name_of(frame.f_code) == loop.function
        frame.f_trace_opcodes = has_loop  # A loop may draw on the line on which it begins.
        is_there = has_loop and (event == "return" or frame.f_lasti >= loop.start)
        if sys.gettrace() is trace and (is_there or event == "return" and frame is frames[-1]):
            sys.settrace(outer)
            for each, own in zip(frames, before):
                each.f_trace, each.f_trace_opcodes = own, False
            frame.f_trace_opcodes = False
            frames.clear()
            vars(trace)["action"](frame)
        return trace if has_loop and frames else None

    vars(trace).update(loop=loop, action=action)
    for frame in frames:
        frame.f_trace, frame.f_trace_opcodes = trace, True
    sys.settrace(trace)
