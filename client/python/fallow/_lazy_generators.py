"""On a worker: finds a generator that is made on first use, and so anew for each task."""

from __future__ import annotations

import dis
import functools
import types
from typing import Any, Iterable, Mapping

from ._modules import is_own
from ._streams import held_generators, integers_among, is_generator, is_seeded_with, is_unseeded

_LONGEST_TEST = 4
_LOADS_OF_TARGET = {"STORE_GLOBAL": 0, "STORE_ATTR": 1, "STORE_SUBSCR": 2}

Unset = list[tuple[Mapping[Any, Any], str]]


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


def find_unset(values: list[Any], spaces: Iterable[Mapping[Any, Any]]) -> Unset:
    """The variables that the functions among the values would set on first use."""
    names: set[str] = set()
    for value in values:
        if isinstance(value, (property, classmethod, staticmethod)):
            value = value.fget if isinstance(value, property) else value.__func__
        if isinstance(value, types.FunctionType):
            names |= _set_on_first_use(value.__code__)
    if not names:
        return []
    spaces = [*spaces, *(vars(value) for value in values if _is_own_object(value))]
    spaces += [value for value in values if type(value) is dict]
    return [(space, name) for space in spaces for name in names if space.get(name) is None]


def _is_own_object(value: object) -> bool:
    return is_own(type(value).__module__) and hasattr(value, "__dict__")


def refuse_lazy_generators(unset: Unset, shared: list[Any], args: Any) -> None:
    for space, name in unset:
        if (value := space.get(name)) is not None and (
            is_generator(value) or _is_own_object(value)
        ):
            for generator in held_generators(value):
                is_own_seed = any(is_seeded_with(generator, each) for each in integers_among(args))
                if not (is_own_seed or generator in shared or is_unseeded(generator)):
                    raise RuntimeError(
                        f"the task seeds a generator in {name!r} on first use. Each task would do"
                        " that anew, and draw the same numbers. Make the generator at the top level"
                        " or in the initializer, and each task gets its own stream"
                    )
