"""Finds state that a computation has changed, and that its checkpoint does not bring back.

A checkpoint has digests of the objects in the computation's variables. The next try must have the
same as it comes to the place of that checkpoint. Setting them instead would be wrong for a loop
that passes over its finished steps and builds them up again.
"""

from __future__ import annotations

import inspect
import io
import os
import sys
import types
import weakref
from typing import Container, Iterator, NamedTuple, cast

from ._files import OpenFiles, size_of
from ._fingerprints import Fingerprint, is_constant
from ._loop_entry import Position, Shape, position_in
from ._modules import is_own

_LARGEST_PLAIN = 1 << 16

Variable = tuple[int, str, str]
"""The depth of its frame, its function's name, and its own."""


def _variables_of(frames: list[types.FrameType]) -> Iterator[tuple[Variable, object]]:
    """The innermost frame comes first. A library's own affairs do not count."""
    for depth, frame in zip(range(len(frames), 0, -1), frames):
        if is_own(frame.f_globals.get("__name__")):
            for name, value in list(frame.f_locals.items()):
                if name.isidentifier():  # A comprehension's iterator has a number.
                    yield (depth, frame.f_code.co_name, name), value


def _drop_copy_of_variables(frame: types.FrameType) -> None:
    """Before Python 3.13, reading `f_locals` makes one, which would keep an old state alive."""
    copy = frame.f_locals
    is_copy = isinstance(copy, dict) and frame.f_code.co_flags & inspect.CO_OPTIMIZED
    if is_copy and sys.getrefcount(copy) <= 3:  # The function has not kept its `locals()`.
        for name in frame.f_code.co_varnames + frame.f_code.co_cellvars:
            copy.pop(name, None)


def _not_as_it_was(key: Variable) -> str:
    return f"{key[2]!r} in {key[1]} is not as it was then. Save and restore it too"


def _is_plain(value: object) -> bool:
    """Such a variable may hold a time or the first step, which differ between tries."""
    return all(map(_is_plain, value)) if isinstance(value, tuple) else is_constant(value)


def _inputs_of(frame: types.FrameType, shape: Shape, rebound: frozenset[str]) -> int | None:
    """A digest that two tries share only if the loop has the same items in both."""
    values = tuple(map(frame.f_locals.get, shape.inputs))
    is_known = rebound.isdisjoint(shape.inputs) and _is_plain(values)
    return Fingerprint(values).digest if is_known else None


def _remainders(frame: types.FrameType, shape: Shape) -> list[int]:
    """Digests of the list that a loop has yet to go through, with and without its present item."""
    items = frame.f_locals.get(shape.sole_input)
    if type(items) is not list or len(shape.targets) != 1:
        return []
    item = frame.f_locals.get(shape.targets[0])
    places = [n for n, each in enumerate(items) if each is item]
    return [Fingerprint(items[places[0] + n :]).digest for n in (0, 1) if len(places) == 1]


def _text_files(files: OpenFiles) -> Iterator[tuple[weakref.ref[io.IOBase], str, str]]:
    """Those that are open, with their paths and modes."""
    for reference in list(files.open):
        if isinstance(file := reference(), io.TextIOWrapper) and isinstance(
            file.name, (str, os.PathLike)
        ):
            yield reference, os.path.abspath(file.name), file.mode


class Scope(NamedTuple):
    """Which variables count at a checkpoint."""

    frames: list[types.FrameType]
    """From that of its loop up to the task's."""
    callers: int
    """How many of them only wait for the computation."""
    rebound: frozenset[str]
    """The loop's own variables, which are the checkpoint's, or hold nothing between steps."""
    unrestored: frozenset[str]
    """Those among them that are neither."""
    given: set[int]
    """The ids of the objects that its restore had, which count under any name."""
    in_place: set[int]
    fixed: set[int]
    shape: Shape
    count_emptied: int
    """Of files, at its restore."""


class Expected(NamedTuple):
    """What the next try must find."""

    digests: dict[Variable, int]
    rebound: frozenset[str]
    sizes: dict[str, int]
    """Of the files that were opened with mode "w"."""
    open_paths: set[str]
    logs: set[str]
    """Those among them that have text, and only grow."""
    begun: set[str]
    """Those that the computation itself has opened so, and closed."""
    plain: dict[Variable, int]
    """Digests of numbers and strings, which count only if the next try draws them."""
    shape: Shape
    position: Position
    inputs: int | None
    remainders: list[int]

    def repeats_steps(self, frame: types.FrameType) -> bool:
        """Whether the loop that is about to begin has the items that it had then."""
        is_known = self.inputs is not None and bool(self.position)
        return is_known and self.inputs == _inputs_of(frame, self.shape, self.rebound)

    def find_other_draw(
        self, frames: list[types.FrameType], drawn: Container[tuple[str, str]]
    ) -> str:
        for key, value in _variables_of(frames):
            if (
                key[1:] in drawn
                and key in self.plain
                and Fingerprint(value).digest != self.plain[key]
            ):
                return _not_as_it_was(key)
        return ""

    def find_difference(
        self,
        frames: list[types.FrameType],
        restored: Container[int],
        fixed: Container[int],
    ) -> str:
        for key, value in _variables_of(frames):
            if key in self.digests and id(value) not in restored:
                digest = Fingerprint(value, fixed, self.rebound).digest
                is_items = key[0] == len(frames) and key[2] == self.shape.sole_input
                if digest != self.digests[key] and not (is_items and digest in self.remainders):
                    return _not_as_it_was(key)
        return ""

    def take_up_files(self, files: OpenFiles, sizes_at_restore: dict[str, int]) -> str:
        """A log that the last try began and this one appends to loses the rows that it will write
        again. Gives a reason if a file is not as it was."""
        files.flush()
        for reference, path, mode in _text_files(files):
            if path in self.logs and mode.startswith("a"):
                if self.sizes[path] <= size_of(path) == sizes_at_restore[path]:
                    cast(io.IOBase, reference()).truncate(self.sizes[path])
                    cast(io.IOBase, reference()).seek(0, os.SEEK_END)
                    files.open[reference] = path
        for path, size in self.sizes.items():
            is_open, now = path in self.open_paths, size_of(path)
            if now != size if is_open else now < size and path in files.emptied:
                return f"{path} is not as it was then. Write it after the loop"
        for path in self.begun:
            if size_of(path) == sizes_at_restore[path]:
                files.take_over(path, self.sizes[path])
        return ""


def expect(scope: Scope, value: object, files: OpenFiles) -> Expected:
    own: dict[Variable, Fingerprint] = {}
    of_callers: dict[Variable, Fingerprint] = {}
    plain: dict[Variable, int] = {}
    for key, each in _variables_of(scope.frames):
        is_loops = key[0] == len(scope.frames) and key[2] in scope.rebound
        is_left_out = is_loops and key[2] in scope.unrestored
        is_exempt = is_loops and id(each) not in scope.given or _is_plain(each)
        if (is_left_out or not is_exempt) and id(each) not in scope.in_place:
            found = Fingerprint(each, scope.fixed, scope.rebound)
            (own if key[0] > scope.callers else of_callers)[key] = found
        elif not is_loops and _is_plain(each) and sys.getsizeof(each) <= _LARGEST_PLAIN:
            plain[key] = Fingerprint(each).digest
    if of_callers:  # Only those count that have something which the computation can change.
        reached = [Fingerprint(value, scope.fixed), *own.values()]
        ids = scope.given.union(*(each.objects for each in reached))
        own.update((k, each) for k, each in of_callers.items() if not ids.isdisjoint(each.objects))
    loop = scope.frames[0], scope.shape
    steps = position_in(*loop), _inputs_of(*loop, scope.rebound), _remainders(*loop)
    for frame in scope.frames:
        _drop_copy_of_variables(frame)
    open_paths = files.paths()
    sizes = {path: files.size_to_keep(path) for path in {*files.emptied, *open_paths} if path}
    logs = {path for _, path, mode in _text_files(files) if path in open_paths and "+" not in mode}
    digests = {key: each.digest for key, each in own.items()}
    begun = {path for path, at in files.emptied.items() if at > scope.count_emptied} - open_paths
    of_files = sizes, open_paths, logs, begun
    return Expected(digests, scope.rebound, *of_files, plain, scope.shape, *steps)
