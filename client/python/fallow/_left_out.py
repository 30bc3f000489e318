"""Finds state that a computation has changed, and that its checkpoint does not bring back.

A checkpoint has digests of the objects in the computation's variables. The next try must have the
same as it comes to the place of that checkpoint. Setting them instead would be wrong for a loop
that passes over its finished steps and builds them up again.
"""

from __future__ import annotations

import inspect
import os
import sys
import types
from typing import Container, Iterator, NamedTuple

from ._files import OpenFiles
from ._fingerprints import Fingerprint, is_constant
from ._modules import is_own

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


def _is_plain(value: object) -> bool:
    """Such a variable may hold a time or the first step, which differ between tries."""
    return all(map(_is_plain, value)) if isinstance(value, tuple) else is_constant(value)


def _size_of(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return 0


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


class Expected(NamedTuple):
    """What the next try must find."""

    digests: dict[Variable, int]
    rebound: frozenset[str]
    sizes: dict[str, int]
    """Of the files that were opened with mode "w"."""
    open_paths: set[str]

    def find_difference(
        self,
        frames: list[types.FrameType],
        restored: Container[int],
        fixed: Container[int],
        files: OpenFiles,
    ) -> str:
        for key, value in _variables_of(frames):
            if key in self.digests and id(value) not in restored:
                if Fingerprint(value, fixed, self.rebound).digest != self.digests[key]:
                    return f"{key[2]!r} in {key[1]} is not as it was then. Save and restore it too"
        for path, size in self.sizes.items():
            is_open, now = path in self.open_paths, _size_of(path)
            if now != size if is_open else now < size and path in files.emptied:
                return f"{path} is not as it was then. Write it after the loop"
        return ""


def expect(scope: Scope, value: object, files: OpenFiles) -> Expected:
    own: dict[Variable, Fingerprint] = {}
    of_callers: dict[Variable, Fingerprint] = {}
    for key, each in _variables_of(scope.frames):
        is_loops = key[0] == len(scope.frames) and key[2] in scope.rebound
        is_left_out = is_loops and key[2] in scope.unrestored
        is_exempt = is_loops and id(each) not in scope.given or _is_plain(each)
        if (is_left_out or not is_exempt) and id(each) not in scope.in_place:
            found = Fingerprint(each, scope.fixed, scope.rebound)
            (own if key[0] > scope.callers else of_callers)[key] = found
    if of_callers:  # Only those count that have something which the computation can change.
        reached = [Fingerprint(value, scope.fixed), *own.values()]
        ids = scope.given.union(*(each.objects for each in reached))
        own.update((k, each) for k, each in of_callers.items() if not ids.isdisjoint(each.objects))
    for frame in scope.frames:
        _drop_copy_of_variables(frame)
    open_paths = files.paths()
    sizes = {path: _size_of(path) for path in {*files.emptied, *open_paths} if path}
    return Expected({k: each.digest for k, each in own.items()}, scope.rebound, sizes, open_paths)
