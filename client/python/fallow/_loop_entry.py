"""Finds the loop that a checkpoint is saved in, so that its next try can act on coming to it."""

from __future__ import annotations

import bisect
import dis
import functools
import inspect
import itertools
import numbers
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

    def is_in(self, frame: types.FrameType) -> bool:
        return _name_of(frame.f_code) == self.function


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
def _steps_and_lines(code: types.CodeType) -> tuple[list[dis.Instruction], dict[int, int]]:
    steps, starts = list(dis.get_instructions(code)), dict(dis.findlinestarts(code))
    lines, line = {}, code.co_firstlineno
    for step in steps:
        line = lines[step.offset] = starts.get(step.offset) or line
    return steps, lines


@functools.lru_cache(maxsize=256)
def _loops_of(code: types.CodeType) -> list[range]:
    steps, lines = _steps_and_lines(code)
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


def stored_next(code: types.CodeType, offset: int) -> list[str]:
    """The variables that the statement at that offset assigns."""
    steps, lines = _steps_and_lines(code)
    names: list[str] = []
    line = None
    for step in (each for each in steps if each.offset >= offset):
        if step.opname in ("POP_TOP", "RETURN_VALUE") or names and lines[step.offset] != line:
            break
        names, line = names + names_in(step, "STORE"), lines[step.offset]
    return names


class Shape(NamedTuple):
    """Of a loop. A `while` has only a span."""

    span: range = range(0)
    head: range = range(0)
    """The offsets at which it takes its next item."""
    targets: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    """The variables that its iterable is made from."""
    sole_input: str = ""
    """One that is the iterable, and that the function has no other use for from there on."""


@functools.lru_cache(maxsize=256)
def _shape_of(code: types.CodeType, span: range) -> Shape:
    steps, lines = _steps_and_lines(code)
    later = [each for each in steps if each.offset >= span.start and each.opname != "EXTENDED_ARG"]
    if later[0].opname != "FOR_ITER":
        return Shape(span)
    rest = (each for each in later[1:] if not each.opname.startswith("UNPACK"))
    stores = list(itertools.takewhile(lambda each: names_in(each, "STORE"), rest))
    stores = [each for each in stores if lines[each.offset] == lines[stores[0].offset]]
    targets = tuple(name for each in stores for name in names_in(each, "STORE"))
    earlier = (each for each in reversed(steps) if each.offset < span.start)
    header = list(itertools.takewhile(lambda s: lines[s.offset] >= lines[later[0].offset], earlier))
    inputs = tuple(name for each in header for name in names_in(each, "LOAD"))
    reused = {name for each in later for name in names_in(each, "LOAD")} | set(code.co_cellvars)
    is_sole = len(header) == 2 and len(inputs) == 1 and inputs[0] not in reused
    head = range(span.start, (stores or later)[-1 if stores else 0].offset + 1)
    return Shape(span, head, targets, inputs, inputs[0] if is_sole else "")


Position = tuple[object, ...]


def position_in(frame: types.FrameType, shape: Shape) -> Position:
    """The loop's targets that can tell its steps apart."""
    values = map(frame.f_locals.get, shape.targets)
    keys = (each for each in values if isinstance(each, (numbers.Integral, str)))
    return tuple(each if isinstance(each, str) else int(each) for each in keys)


class Place(NamedTuple):
    """Where a checkpoint is saved."""

    outer: Loop | None
    inner: Loop
    """Outside any loop, the call that saves it."""
    frame: types.FrameType
    rebound: frozenset[str] = frozenset()
    """The variables that the inner one sets."""
    unrestored: frozenset[str] = frozenset()
    shape: Shape = Shape()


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
    variables = _stored_in(code, span), _unrestored_in(code, span)
    return Place(outer, inner, frame, *variables, _shape_of(code, span))


def on_reaching(
    loop: Loop,
    frames: list[types.FrameType],
    action: Callable[[types.FrameType], None],
    on_line: Callable[[types.FrameType], None],
) -> None:
    """Runs the action as one of these frames, or one that they call, comes to the loop or past it.

    If none does, it runs as the last of them returns. Until then, `on_line` sees the user's lines.
    """
    outer = sys.gettrace()
    if getattr(outer, "loop", None) == loop:  # Objects that take turns in it. The last one counts.
        vars(outer).update(action=action, on_line=on_line)
        return
    frames = frames.copy()
    before = [frame.f_trace for frame in frames]

    def trace(frame: types.FrameType, event: str, _: object) -> Any:
        has_loop = loop.is_in(frame)
        is_there = has_loop and (event == "return" or frame.f_lasti >= loop.start)
        if sys.gettrace() is not trace:
            frame.f_trace = None
            return None
        frame.f_trace_opcodes = has_loop  # A loop may draw on the line on which it begins.
        if is_there or event in ("line", "return"):
            vars(trace)["on_line"](frame)
        if is_there or event == "return" and frame is frames[-1]:
            sys.settrace(outer)
            for each, own in zip(frames, before):
                each.f_trace, each.f_trace_opcodes = own, False
            frame.f_trace, frame.f_trace_opcodes = frame.f_trace if frame in frames else None, False
            frames.clear()
            vars(trace)["action"](frame)
            return None
        return trace if has_loop or is_own(frame.f_globals.get("__name__")) else None

    vars(trace).update(loop=loop, action=action, on_line=on_line)
    for frame in frames:
        frame.f_trace, frame.f_trace_opcodes = trace, True
    sys.settrace(trace)
