"""Modules that no import leads to, such as one loaded by its path. They are sent as objects."""

from __future__ import annotations

import gc
import sys
import types
import weakref
from typing import Any

from ._modules import is_own, origin_of

_OF_THE_IMPORT = frozenset({"__builtins__", "__loader__", "__spec__"})

_by_namespace: weakref.WeakValueDictionary[int, types.ModuleType] = weakref.WeakValueDictionary()
_without_module: weakref.WeakSet[types.FunctionType] = weakref.WeakSet()


def is_unlisted(value: object) -> bool:
    if not isinstance(value, types.ModuleType):
        return False
    listed = sys.modules.get(value.__name__)
    if listed is value:
        return False
    # Some packages put a wrapper in their own place.
    has_same_file = origin_of(listed) == origin_of(value) != ""
    return not has_same_file or is_own(value.__name__)


def unlisted_module_of(function: types.FunctionType) -> types.ModuleType | None:
    space = function.__globals__
    if id(space) not in _by_namespace and "__spec__" in space and function not in _without_module:
        for holder in gc.get_referrers(space):
            if is_unlisted(holder) and vars(holder) is space:
                return _by_namespace.setdefault(id(space), holder)
        _without_module.add(function)
    return _by_namespace.get(id(space))


def reduce_unlisted(module: types.ModuleType) -> Any:
    _by_namespace[id(vars(module))] = module
    state = {name: value for name, value in vars(module).items() if name not in _OF_THE_IMPORT}
    state.pop("__warningregistry__", None)
    return _make_module, (type(module), module.__name__), state, None, None, _fill


def _make_module(kind: type[types.ModuleType], name: str) -> types.ModuleType:
    module = types.ModuleType.__new__(kind)
    types.ModuleType.__init__(module, name)
    vars(module)["__builtins__"] = __builtins__
    _by_namespace[id(vars(module))] = module
    return module


def _fill(module: types.ModuleType, state: dict[str, object]) -> None:
    vars(module).update(state)
