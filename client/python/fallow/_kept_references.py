"""On a worker: where the initializer's values refer to the script's, as a model does to its config.

Each call has its own copy of the script's objects, so these references must follow.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
import operator
import types
from typing import Any, Callable, Iterator, Mapping

from ._plan import ROOTS
from ._reach import SCALARS
from ._streams import held_generators, is_generator
from ._written import Tree, digest_of_value, entries_of

_MOST_SEARCHED = 100_000
_DEEPEST = 4
_CODE = type, types.ModuleType, types.CodeType, types.BuiltinFunctionType

Path = tuple[Any, ...]
# Reads a reference, and sets it.
Slot = tuple[Callable[[], object], Callable[[object], object]]


def _children(value: Any) -> Mapping[Any, Any]:
    return dict(enumerate(value)) if type(value) in (list, tuple) else entries_of(value) or {}


def _can_change(value: object) -> bool:
    is_fixed = type(value) in SCALARS or isinstance(value, (tuple, frozenset, types.FunctionType))
    return not (is_fixed or isinstance(value, _CODE) or is_generator(value))


def _find_originals(written: dict[Any, Tree]) -> dict[int, tuple[Path, bool]]:
    """The script's objects that the initializer had, each with whether it has written in it."""
    found: dict[int, tuple[Path, bool]] = {}
    queue: list[tuple[Path, object, Tree]] = [((), ROOTS, written)]
    for path, value, tree in itertools.islice(queue, _MOST_SEARCHED):
        if tree is None or id(value) in found or isinstance(value, _CODE):
            continue
        if path and _can_change(value):
            found[id(value)] = path, bool(tree)
        for key, each in _children(value).items() if len(path) <= _DEEPEST else ():
            if type(each) not in SCALARS:
                queue.append(((*path, key), each, tree.get(key, {})))
    return found


def _item(holder: Any, key: object) -> Slot:
    get, put = operator.getitem, operator.setitem
    return functools.partial(get, holder, key), functools.partial(put, holder, key)


def _attribute(holder: object, name: str) -> Slot:
    put = functools.partial(object.__setattr__, holder, name)
    return functools.partial(getattr, holder, name), put


def _references_of(holder: Any) -> Iterator[tuple[object, Slot | None]]:
    """Each with the way to change it, if there is one."""
    if isinstance(holder, types.CellType):
        yield from (
            (each, _attribute(holder, "cell_contents")) for each in gc.get_referents(holder)
        )
    elif isinstance(holder, types.FunctionType):
        yield from ((each, None) for each in (holder.__closure__, holder.__defaults__))
    elif hasattr(type(holder), "dtype"):
        yield getattr(holder, "base", None), None
    elif type(holder) is list or isinstance(holder, dict):
        pairs = holder.items() if isinstance(holder, dict) else enumerate(holder)
        yield from ((each, _item(holder, key)) for key, each in pairs if type(each) not in SCALARS)
    elif not isinstance(holder, _CODE):
        space = getattr(holder, "__dict__", None)
        yield space, None
        held = set(map(id, space.values())) if isinstance(space, dict) else ()
        yield from ((each, None) for each in gc.get_referents(holder) if id(each) not in held)


class _Reference:
    def __init__(self, path: Path, original: object, slot: Slot | None, is_checked: bool) -> None:
        self._path, self._slot, self._target = path, slot, original
        # Only a whole variable's object is known to be the same one in the script.
        is_checked &= (slot is None or len(path) > 1) and not held_generators(original)
        self._digest = digest_of_value(original) if is_checked else None

    def follow(self, changed_roots: frozenset[int]) -> None:
        now: Any = ROOTS
        for key in self._path:
            now = _children(now).get(key)
        if now is self._target:
            return
        is_checked = self._digest is not None and self._path[0] in changed_roots
        if is_checked and self._digest != digest_of_value(now):
            raise RuntimeError(
                f"what the initializer has made refers to a {type(self._target).__name__} of the"
                " script's, which the script has changed since. A task cannot see that change."
                " Make a new executor, or pass the new value as an argument"
            )
        with contextlib.suppress(LookupError, AttributeError, ValueError):  # A task has removed it.
            if self._slot and self._slot[0]() is self._target:
                self._slot[1](now)
        self._target = now


def find_references(
    written: list[tuple[Any, object]], written_in_roots: dict[Any, Tree]
) -> list[Callable[[frozenset[int]], None]]:
    """`written` has a mapping and a key for each of the initializer's values. Gives what to call
    once a plan has been installed."""
    originals = _find_originals(written_in_roots)
    queue: list[tuple[Any, Slot | None]] = [
        (space[key], _item(space, key) if isinstance(space, dict) else None)
        for space, key in (written if originals else ())
    ]
    found: list[Callable[[frozenset[int]], None]] = []
    seen: set[int] = set()
    for value, slot in itertools.islice(queue, _MOST_SEARCHED):
        if id(value) in originals:
            path, is_written = originals[id(value)]
            found.append(_Reference(path, value, slot, not is_written).follow)
        elif id(value) not in seen and not (type(value) is dict and "__builtins__" in value):
            seen.add(id(value))
            queue += itertools.islice(_references_of(value), max(_MOST_SEARCHED - len(queue), 0))
    return found
