"""Python calls as bytes. docs/protocol.md has the layout."""

from __future__ import annotations

import functools
import operator
import pickle
import struct
import sys
import types
from typing import Any, NamedTuple

import cloudpickle

from ._pickler import PROTOCOL, dump_for_worker, is_importable

# Before a function: its length, whether a worker may use it again for the same bytes, and whether
# its one argument is a list of the arguments of many calls.
HEAD = struct.Struct("<Q??")
SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
_MOST_KEPT = 256
_MODULES = frozenset({types.ModuleType})
_NAMED = frozenset({types.BuiltinFunctionType, type})


class Dumped(NamedTuple):
    """Stands for a function that is pickled already."""

    head: bytes


def dump_for_map(function: object, takes_chunks: bool) -> Dumped:
    head = dump_function(function)
    return Dumped(HEAD.pack(*HEAD.unpack_from(head)[:2], takes_chunks) + head[HEAD.size :])


def dump_arguments(args: tuple[object, ...], kwargs: dict[str, object]) -> bytes:
    if not kwargs and SCALARS.issuperset(map(type, args)):
        return pickle.dumps((args, kwargs), PROTOCOL)
    return dump_for_worker((args, kwargs))


# Pickling a function costs several calls' time. So it is done again only if anything that the
# function holds is another object now, or is of a kind that can change.
_kept: dict[int, tuple[list[object], bytes]] = {}


def dump_function(function: object) -> bytes:
    if type(function) is Dumped:
        return function.head
    facts: list[object] = []
    is_fixed = _note(function, facts, 0)
    key = id(facts[0]) if is_fixed else 0
    before, head = _kept.get(key, ([], b""))
    if is_fixed and len(before) == len(facts) and all(map(operator.is_, before, facts)):
        return head
    data = dump_for_worker(function)
    # As in a process pool, each call gets its own copy of an object's state.
    has_no_state = isinstance(function, types.FunctionType) and not function.__closure__
    head = HEAD.pack(len(data), is_fixed or has_no_state, False) + data
    if is_fixed and len(data) < 65536 and not cloudpickle.list_registry_pickle_by_value():
        if len(_kept) == _MOST_KEPT:
            _kept.clear()
        _kept[key] = facts, head
    return head


@functools.lru_cache(_MOST_KEPT)
def _names_in(code: types.CodeType) -> tuple[str, ...]:
    inner = (_names_in(part) for part in code.co_consts if isinstance(part, types.CodeType))
    return tuple(sorted(set(code.co_names).union(*inner)))


def _note(value: Any, facts: list[object], depth: int) -> bool:
    """Adds the objects that decide how `value` is pickled. False if they are not all fixed."""
    is_function = isinstance(value, types.FunctionType)
    if is_function and not is_importable(value):
        return depth < 8 and _note_function(value, facts, depth + 1)
    facts.append(value)
    # Exactly these: an object of a subclass may have state.
    kind = type(value)
    if kind is tuple:
        return len(value) < 32 and depth < 8 and all(_note(v, facts, depth + 1) for v in value)
    if kind in _MODULES:
        return sys.modules.get(value.__name__) is value
    if kind in _NAMED:
        return is_importable(value)
    return kind in SCALARS or is_function


def _note_function(function: types.FunctionType, facts: list[object], depth: int) -> bool:
    space = function.__globals__
    facts += function.__code__, space, function.__qualname__
    if function.__kwdefaults__ or function.__dict__:
        return False
    held: list[object] = [function.__defaults__]
    try:
        for cell in function.__closure__ or ():
            held.append(cell.cell_contents)
    except ValueError:
        return False
    for name in _names_in(function.__code__):
        if name in space:
            facts.append(name)
            held.append(space[name])
    for value in held:
        if type(value) in SCALARS or value is function:
            facts.append(value)
        elif not _note(value, facts, depth):
            return False
    return True
