"""Finds the loop that a checkpoint is saved in, so that its next try can act on coming to it."""

from __future__ import annotations

import dis
import functools
import sys
import types
from typing import Any, Callable, Iterable, NamedTuple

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


def outermost_loop(frames: Iterable[tuple[types.FrameType, int]]) -> Loop | None:
    """`frames` are outermost first, each with an offset that the loop must not contain."""
    for frame, outside in frames:
        loops = _loops_of(frame.f_code)
        if starts := [
            each.start for each in loops if frame.f_lasti in each and outside not in each
        ]:
            return Loop(_name_of(frame.f_code), min(starts))
    return None


def on_reaching(loop: Loop, frames: list[types.FrameType], action: Callable[[], None]) -> None:
    """Runs the action as one of these frames, or one that they call, comes to the loop or past it.

    If none does, it runs as the last of them returns.
    """
    outer = sys.gettrace()
    if getattr(outer, "loop", None) == loop:  # Objects that take turns in it. The last one counts.
        vars(outer)["action"] = action
        return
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
            vars(trace)["action"]()
        return trace if has_loop and frames else None

    vars(trace).update(loop=loop, action=action)
    for frame in frames:
        frame.f_trace, frame.f_trace_opcodes = trace, True
    sys.settrace(trace)
