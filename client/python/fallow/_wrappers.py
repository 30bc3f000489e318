"""Pickles the wrappers of functools, with the state that they hide: caches and dispatchers."""

from __future__ import annotations

import functools
import gc
import types
from typing import Any, Callable

from ._streams import is_generator

# On a worker. A generator that is made once, on first use, is as good as a global.
generator_listeners: list[Callable[[object], None]] = []

CACHED: Any = type(functools.cache(abs))
_DISPATCHER_CODE = functools.singledispatch(abs).__code__  # type: ignore[attr-defined]


class _Clear:
    """Stands in for `cache_clear`. A worker's results must go too, even if we have none."""

    def __init__(self, cache: Any) -> None:
        self._clear = types.MethodType(CACHED.cache_clear, cache)
        self.count = 0

    def __call__(self) -> None:
        self.count += 1
        self._clear()


def reduce_cache(cache: Any, has_results: bool) -> tuple[object, ...]:
    if not isinstance(cache.cache_clear, _Clear):
        cache.cache_clear = _Clear(cache)
    results = _results_of(cache) if has_results else []
    parameters = cache.cache_parameters()
    return _make_cache, (cache.__wrapped__, parameters, results, cache.cache_clear.count)


def _make_cache(
    function: Callable[..., object], parameters: dict[str, Any], results: list[Any], _clears: int
) -> object:
    known: list[object] = []

    def call(*args: object, **kwargs: object) -> object:
        if known:
            return known.pop()
        result = function(*args, **kwargs)
        if not (args or kwargs) and is_generator(result):
            for listener in generator_listeners:
                listener(result)
        return result

    # A recursive function must not get twice as deep.
    is_plain = not results and getattr(getattr(function, "__code__", None), "co_argcount", 1) > 0
    cache = functools.lru_cache(**parameters)(
        function if is_plain else functools.wraps(function)(call)
    )
    for args, kwargs, result in results:
        known[:] = [result]
        cache(*args, **kwargs)
    known.clear()
    functools.update_wrapper(cache, function)
    setattr(cache, "cache_clear", _Clear(cache))
    return cache


def version_of_cache(cache: Any) -> object:
    """It changes with each new result."""
    return cache.cache_info().misses, getattr(cache.cache_clear, "count", 0)


def _results_of(cache: Any) -> list[tuple[tuple[Any, ...], dict[str, Any], object]]:
    """The arguments and results in an lru_cache, which shows them only to the collector."""
    size, parameters = cache.cache_info().currsize, cache.cache_parameters()
    held = gc.get_referents(cache) if size else []
    tables = [part for part in held if type(part) is dict and part is not vars(cache)]
    # With a bound, the table leads to links, and each link's result comes after its key.
    after = {id(key): result for key, result in zip(held, held[1:])}
    mark = [part for part in held if type(part) is object][-1:]
    results = []
    for key, result in tables[-1].items() if tables else ():
        words = list(key) if type(key) is tuple else [key]
        cut = next((i for i, word in enumerate(words) if word is mark[0]), None)
        if parameters["typed"] and type(key) is tuple:
            words = words[: len(words) // 2 if cut is None else cut + 1 + _pairs(words, cut) * 2]
        named = [] if cut is None else words[cut + 1 :]
        result = result if parameters["maxsize"] is None else after[id(key)]
        results.append((tuple(words[:cut]), dict(zip(named[::2], named[1::2])), result))
    return results


def _pairs(typed_key: list[object], cut: int) -> int:
    return (len(typed_key) - 2 * cut - 1) // 3


def is_dispatcher(value: object) -> bool:
    return isinstance(value, types.FunctionType) and value.__code__ is _DISPATCHER_CODE


def reduce_dispatcher(dispatcher: Any) -> tuple[object, ...]:
    registry = dict(dispatcher.registry)
    return functools.singledispatch, (dispatcher.__wrapped__,), registry, None, None, _register


def _register(dispatcher: Any, registry: dict[type, object]) -> None:
    for kind, function in registry.items():
        dispatcher.register(kind, function)
