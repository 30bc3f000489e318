"""On a worker: finds a generator that is made on first use, and so anew for each task."""

from __future__ import annotations

import dis
import functools
import types
from typing import Any, Iterable, Mapping, NamedTuple

from ._modules import is_own
from ._streams import held_generators, integers_among, is_generator, is_seeded_with, is_unseeded

_LONGEST_TEST = 4
_LOADS_OF_TARGET = {"STORE_GLOBAL": 0, "STORE_ATTR": 1, "STORE_SUBSCR": 2}
_MOST_REMEMBERED = 65536

_first_calls: dict[object, tuple[int, int]] = {}


class Unset(NamedTuple):
    space: Mapping[Any, Any]
    name: str
    key: tuple[object, bool] | None
    """Of an object that may be only one task's, with whether the task is its method."""


@functools.lru_cache(4096)
def _set_on_first_use(code: types.CodeType) -> frozenset[str]:
    """The names that it tests, and then assigns."""
    steps, tested, names = list(dis.get_instructions(code)), set(), set()
    for at, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_CONST"):
            after = [each.opname for each in steps[at + 1 : at + 1 + _LONGEST_TEST]]
            is_test = after[:1] == ["POP_TOP"] or any("_IF_" in name for name in after)
            tested |= {step.argval} if is_test and isinstance(step.argval, str) else set()
        elif step.opname in _LOADS_OF_TARGET:
            name = steps[at - 1].argval if step.opname == "STORE_SUBSCR" else step.argval
            if isinstance(name, str) and name in tested:
                loads = [each.argval for each in steps[:at] if each.opname.startswith("LOAD")]
                has_no_seed = loads[-1 - _LOADS_OF_TARGET[step.opname] :][0] == "Random"
                names |= set() if has_no_seed else {name}
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return frozenset(names).union(*map(_set_on_first_use, inner))


def _names_set_on_first_use(value: Any) -> frozenset[str]:
    if isinstance(value, functools.cached_property):
        return frozenset([value.attrname or ""])
    if isinstance(value, (property, classmethod, staticmethod)):
        value = value.fget if isinstance(value, property) else value.__func__
    is_function = isinstance(value, types.FunctionType)
    return _set_on_first_use(value.__code__) if is_function else frozenset()


def find_unset(
    values: list[Any],
    spaces: Iterable[Mapping[Any, Any]],
    task: object,
    inner: Iterable[tuple[object, object]],
) -> list[Unset]:
    """The variables that the functions among the values would set on first use.

    `inner` has the objects within the values, each with a key that lasts from task to task.
    """
    if not (names := frozenset[str]().union(*map(_names_set_on_first_use, values))):
        return []
    shared = [*spaces, *(vars(value) for value in values if _is_own_object(value))]
    shared += [value for value in values if type(value) is dict]
    bound = getattr(task, "__self__", None)
    keyed = [(vars(each), (key, each is bound)) for key, each in inner if _is_own_object(each)]
    return [
        Unset(space, name, key)
        for space, key in [*((space, None) for space in shared), *keyed]
        for name in names
        if space.get(name) is None
    ]


def _is_own_object(value: object) -> bool:
    is_instance = not isinstance(value, type) and hasattr(value, "__dict__")
    return is_instance and is_own(type(value).__module__)


def _may_repeat_a_task(unset: Unset, call: tuple[int, int]) -> bool:
    if unset.key is None or unset.key[1] and call[1] > 0:
        return True
    if len(_first_calls) > _MOST_REMEMBERED:
        _first_calls.clear()
    return _first_calls.setdefault((unset.key, unset.name), call) != call


def refuse_lazy_generators(
    unset: list[Unset], shared: list[Any], args: Any, call: tuple[int, int]
) -> None:
    for each in unset:
        value = each.space.get(each.name)
        if value is None or not (is_generator(value) or _is_own_object(value)):
            continue
        for generator in held_generators(value):
            is_own_seed = any(is_seeded_with(generator, seed) for seed in integers_among(args))
            if is_own_seed or generator in shared or is_unseeded(generator):
                continue
            if _may_repeat_a_task(each, call):
                raise RuntimeError(
                    f"the task seeds a generator in {each.name!r} on first use. Each task would do"
                    " that anew, and draw the same numbers. Make the generator at the top level"
                    " or in the initializer, and each task gets its own stream"
                )
