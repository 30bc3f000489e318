"""Follows a try that has a checkpoint, until its random streams are certain to be the right ones.

A loop may go on after its last step, and then the streams must be set as it begins. Or it may pass
over its finished steps and draw their numbers again, and then they must be left alone.
"""

from __future__ import annotations

import enum
import inspect
import sys
import types
from typing import Any, Callable, NamedTuple

from ._loop_entry import Position, Shape, position_in, stored_next
from ._streams import save, state_of

# Of a loop's iterator, as it makes one item.
_MOST_LINES = 1000
_DRAWS_AGAIN = "its loop draws random numbers for finished steps. Begin it at the next step"
_DRAWN_BEFORE = "its iterator had drawn for the step that it saved. Save at the end of a step"
OUTER_DRAWS = "its outer loop has drawn random numbers again. Save in that loop"


class EarlyDraws:
    """Notes what a task draws on its way to a loop."""

    def __init__(self, generators: Callable[[], list[Any]]) -> None:
        self.variables: set[tuple[str, str]] = set()
        """Those that it has set from a draw, after their functions' names."""
        self.first_states: dict[int, object] = {}
        """Of each generator that has changed, by its id."""
        self._generators = generators
        self._states = {id(each): state_of(each) for each in generators()}
        self._offsets: dict[int, int] = {}
        self._seen: set[tuple[types.CodeType, int]] = set()

    def on_line(self, frame: types.FrameType) -> None:
        last = self._offsets.get(id(frame), frame.f_lasti)
        self._offsets[id(frame)] = frame.f_lasti
        if (frame.f_code, frame.f_lasti) in self._seen:  # A long set-up must stay quick.
            return
        self._seen.add((frame.f_code, frame.f_lasti))
        for generator in self._generators():
            if (state := state_of(generator)) != self._states.get(id(generator)):
                self._states[id(generator)] = state
                self.first_states.setdefault(id(generator), save(generator))
                self._note_variables(frame, last)

    def _note_variables(self, frame: types.FrameType | None, offset: int) -> None:
        while frame is not None:
            code, frame = frame.f_code, frame.f_back
            self.variables.update((code.co_name, name) for name in stored_next(code, offset))
            offset = frame.f_lasti if frame else 0


class Goal(NamedTuple):
    """What a loop is compared with."""

    position: Position
    """Of the step that saved the checkpoint."""
    generators: list[Any]
    states: list[object]
    set_streams: Callable[[], None]
    find_difference: Callable[[], str]
    """Among the task's variables."""
    has_worked: Callable[[], bool]
    """Whether what `restore` gave has changed."""
    start_again: Callable[[str], None]
    must_draw: bool
    """An outer loop seeds the streams, so they are lost if this is not the round that saved."""


class _Phase(enum.Enum):
    REPEATING = "it is before the step that saved, and the streams are not set"
    AT_STEP = "it is in that step, which must leave it as the checkpoint has it"
    GOING_ON = "the streams are set, and the next step that draws must be a new one"
    CONFIRMING = "its iterator must draw for its second item as for its first"
    DONE = "it is no longer traced"


class LoopWatch:
    """Traces the first steps of a loop that is about to begin."""

    def __init__(self, frame: types.FrameType, shape: Shape, goal: Goal, repeats: bool) -> None:
        self._frame, self._shape, self._goal = frame, shape, goal
        self._phase = _Phase.REPEATING if repeats else _Phase.GOING_ON
        self._difference = goal.find_difference() if repeats else ""
        self._position: Position = ()
        self._steps = 0
        self._is_fetching = bool(shape.head)
        # For the first two items, the lines at which the iterator has drawn.
        self._fetches: list[list[object]] = [[]]
        self._line: object = None
        self._lines_left = _MOST_LINES
        self._at_start = self._at_line = self._states()
        self._outer = sys.gettrace(), frame.f_trace
        frame.f_trace, frame.f_trace_opcodes = self._trace_loop, True
        sys.settrace(self._trace_call)

    def is_repeating(self) -> bool:
        """Whether the task is behind its checkpoint. One that has done new work starts again."""
        if self._phase not in (_Phase.REPEATING, _Phase.AT_STEP):
            return False
        if (self._difference or self._has_drawn()) and self._goal.has_worked():
            self._fail()
        return True

    def _states(self) -> list[object]:
        return list(map(state_of, self._goal.generators))

    def _has_drawn(self) -> bool:
        return self._states() != self._at_start

    def _fail(self) -> None:
        self._goal.start_again(self._difference or _DRAWS_AGAIN)

    def _end(self) -> None:
        self._phase = _Phase.DONE
        sys.settrace(self._outer[0])
        self._frame.f_trace, self._frame.f_trace_opcodes = self._outer[1], False
        del self._frame, self._goal  # They would keep the task's old state alive.

    def _trace_call(self, frame: types.FrameType, event: str, _: object) -> Any:
        code = frame.f_code
        is_iterator = code.co_flags & inspect.CO_GENERATOR or code.co_name == "__next__"
        is_wanted = self._phase in (_Phase.GOING_ON, _Phase.CONFIRMING) and self._steps < 2
        if not (is_iterator and is_wanted and self._is_fetching and self._lines_left):
            return None
        self._lines_left -= 1
        self._note_line((code, frame.f_lineno))
        return self._trace_call

    def _note_line(self, line: object) -> None:
        if (states := self._states()) != self._at_line:
            self._fetches[-1].append(self._line)
        self._line, self._at_line = line, states

    def _trace_loop(self, frame: types.FrameType, event: str, _: object) -> None:
        shape = self._shape
        if event == "return" and not frame.f_code.co_flags & inspect.CO_COROUTINE:
            self._on_exit()
        elif frame.f_lasti not in shape.span:
            self._on_exit()
        elif not shape.head:
            if event == "line" and self._has_drawn():
                self._end()
        elif self._is_fetching and frame.f_lasti >= shape.head.stop:
            self._on_step()
        elif not self._is_fetching and frame.f_lasti in shape.head:
            self._after_step()

    def _is_next(self) -> bool:
        now, then = self._position[:1], self._goal.position[:1]
        return bool(then) and isinstance(then[0], int) and now == (then[0] + 1,)

    def _catches_up(self) -> bool:
        """If each stream that it has drawn from is where it was then, this sets the others."""
        streams = zip(self._states(), self._at_start, self._goal.states)
        if not all(now in known for now, *known in streams) or not self.is_repeating():
            return False
        if self._difference and self._goal.find_difference():
            return False
        self._goal.set_streams()
        self._phase, self._at_start = _Phase.GOING_ON, self._states()
        return True

    def _on_step(self) -> None:
        self._is_fetching, self._steps = False, self._steps + 1
        self._position = position_in(self._frame, self._shape)
        if self._phase is not _Phase.REPEATING:
            if self._steps <= 2:
                self._note_line(None)
            is_same_step = self._steps == 1 and () != self._position == self._goal.position
            if is_same_step and self._has_drawn():
                self._goal.start_again(_DRAWN_BEFORE)
            if self._phase is _Phase.CONFIRMING:
                self._end() if self._fetches[0] == self._fetches[1] else self._fail()
        elif self._position == self._goal.position:
            if not self._catches_up():
                self._phase = _Phase.AT_STEP
        elif self._steps == 1 and self._is_next() and not self._catches_up():
            self._fail()

    def _after_step(self) -> None:
        self._is_fetching = True
        is_time_to_look = self._steps & (self._steps - 1) == 0  # It reads the whole state.
        if self._phase is _Phase.AT_STEP:
            self._end() if self._catches_up() else self._fail()
        elif self._phase is _Phase.REPEATING:
            if is_time_to_look:
                self.is_repeating()
        elif self._has_drawn():
            self._after_first_draw()
        elif is_time_to_look and self._goal.has_worked():
            self._end()
        if self._phase is not _Phase.DONE and self._steps == 1:
            self._fetches.append([])
            self._line, self._at_line, self._lines_left = None, self._states(), _MOST_LINES

    def _after_first_draw(self) -> None:
        if not self._is_next() and not self._goal.has_worked():
            self._fail()
        elif self._fetches[0]:
            self._phase = _Phase.CONFIRMING
        else:
            self._end()

    def _on_exit(self) -> None:
        if not self._is_fetching and self._shape.head and self._phase is not _Phase.REPEATING:
            self._after_step()
        if self._phase is _Phase.DONE:
            return
        if self._phase is _Phase.REPEATING and not self._difference and not self._has_drawn():
            self._goal.set_streams()
        elif self._phase is not _Phase.GOING_ON or self._shape.head and self._has_drawn():
            self._fail()
        elif self._has_drawn():
            return self._end()
        self._goal.start_again(OUTER_DRAWS) if self._goal.must_draw else self._end()
