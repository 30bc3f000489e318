"""What a call tells a worker of the script. docs/protocol.md has the layout."""

from __future__ import annotations

import struct
from typing import Any, Container, Iterable, Mapping, NamedTuple, Union

# The plan's serial number, its length if it follows the spans, and how many spans there are.
HEAD = struct.Struct("<QII")
SPAN_BYTES = 32

# Small data as it is, or the number of the span with which a worker that lacks it gets it. Data
# that is also an object has that number and then the object's name.
Data = Union[bytes, int, tuple[int, ...]]


class PartOrder(NamedTuple):
    key: tuple[int, bytes]
    data: Data
    buffers: list[Data]
    # For each value, the number of its owner and its name there. The task itself has no owner.
    variables: list[list[tuple[int | None, Any]]]
    # The names of the variables that the results in its caches may depend on.
    inputs: set[object]


class Plan(NamedTuple):
    modules: tuple[bytes, Data] | None
    """Their digest, and the sources of the user's modules with the versions of the others."""
    imports: list[str]
    companions: list[str]
    """Own modules whose import may set up a package that the task uses."""
    classes: list[tuple[int, bytes]]
    owners: bytes
    """The modules, classes and objects that the variables are in."""
    attributes: dict[int, list[str]]
    """All that each class among them has."""
    definitions: dict[int, dict[str, str]]
    """Of the classes among them that a worker's own import makes."""
    scalars: list[tuple[int, Any, object]]
    absent: list[tuple[int, Any]]
    files: list[tuple[int, Any, str]]
    """Variables that cannot be sent, each with the path that it writes at the caller."""
    sets_umask: bool
    parts: list[PartOrder]
    generators: list[tuple[int, int]]
    """The number of a part, and of an object in it."""
    unnamed_roots: frozenset[int]
    """Those that the task can reach only through what the initializer has made."""
    changed_roots: frozenset[int]
    """Those that the script has changed since the initializer was sent."""


class Extras(NamedTuple):
    """What only some calls have."""

    number: int
    """Of its `submit` or map."""
    place: int
    """In that map."""
    scalars: dict[str, object]
    """Globals of the script, in place of the plan's."""
    context: tuple[bytes, dict[str, object], list[object]] | None
    """The libraries' settings, and the seeds for their generators and for the plan's.

    The last of the plan's is for its caches.
    """
    repeated: list[tuple[object, object]]
    """Generators among the arguments that need a seed."""
    own: dict[int, list[tuple[int, object]]]
    """For each call of a chunk, the numbers and states of the generators that are its own."""


def apply(function: Any, args: Any, kwargs: Any) -> Any:
    """The task of a call whose function goes with its arguments."""
    return function(*args, **kwargs)


ROOTS: dict[int, object] = {}
"""On a worker: the objects that its initializer was given, whatever names a task has for them."""


class Roots:
    """The same, at the caller."""

    def __init__(self, objects: Iterable[object] = ()) -> None:
        self.objects = list({id(each): each for each in objects}.values())

    def numbers_among(self, ids: Container[int]) -> frozenset[int]:
        return frozenset(n for n, each in enumerate(self.objects) if id(each) in ids)

    def __reduce__(self) -> tuple[object, ...]:
        return _roots_here, ()


def _roots_here() -> object:
    return ROOTS


class Member:
    """An object in a module that cannot be pickled as a whole, and that the worker has too."""

    def __init__(self, owner: object, name: object, value: object) -> None:
        self._path = owner, name
        self.space: dict[Any, Any] = value if isinstance(value, dict) else vars(value)
        self.depth: int = owner.depth + 1 if isinstance(owner, Member) else 0

    def __reduce__(self) -> tuple[object, ...]:
        return _find_member, self._path


def _find_member(owner: object, name: object) -> object:
    return space_of(space_of(owner)[name])


def space_of(owner: Any) -> Mapping[Any, Any]:
    if isinstance(owner, Member):
        return owner.space
    space: Mapping[Any, Any] = owner if isinstance(owner, dict) else vars(owner)
    return space
