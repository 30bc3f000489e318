"""Pickles the wrappers of functools, with the state that they hide: caches and dispatchers."""

from __future__ import annotations

import functools
import gc
import sys
import types
from typing import Any, Callable, NamedTuple, cast

from ._native import is_plain_data

_FRAMES_OF_A_MISS = 6

on_miss: list[Callable[[CacheState, Any, Any], object]] = []
"""On a worker, what calls a cached function that may have to do with random numbers."""

CACHED: Any = type(functools.cache(abs))
_DISPATCHER_CODE = functools.singledispatch(abs).__code__  # type: ignore[attr-defined]


class Held(NamedTuple):
    """A generator in a cached result, as it was made."""

    generator: Any
    state: object
    digest: bytes
    seeds: set[object]
    """Those of the function's arguments that it was seeded with."""


class CacheState:
    """Stands in for `cache_clear`. A worker's results must go too, even if we have none."""

    has_any = False
    """Whether this process has been sent a cached function."""

    def __init__(self, cache: Any) -> None:
        self._cache, self.function = cache, cache.__wrapped__
        self.count = 0
        self.seeds: dict[object, object] = {}
        """At the caller: by generator, what its misses on all workers derive their streams from."""
        self.uses = 0
        """By a `submit` or a map of any executor, since it was cleared."""
        # The rest is for a worker.
        self.held: dict[int, Held] = {}
        self.is_cleared = False
        self.is_tasks_own = False
        """Whether it has a result that another task would not get."""
        self.code_may_draw = True
        """If not, only the code of an argument can."""
        self.results: list[Any] = []
        self.target: Any = None

    def __call__(self) -> None:
        self.count += 1
        self.seeds, self.uses, self.held, self.is_cleared = {}, 0, {}, True
        CACHED.cache_clear(self._cache)

    def reset(self) -> None:
        """To the caller's results."""
        self()
        for args, kwargs, result in self.results:
            self._call(lambda *_, **__: result)
            self._cache(*args, **kwargs)
        self.is_cleared = self.is_tasks_own = False
        self.set_may_draw(True)

    def set_may_draw(self, may_draw: bool) -> None:
        """If not, a miss takes no more time or stack than in the script."""
        self._call(self._miss if may_draw and on_miss else self.function)

    def _call(self, function: Callable[..., object]) -> None:
        self.target.__setstate__((function, (), {}, None))

    def _miss(self, /, *args: object, **kwargs: object) -> object:
        sys.setrecursionlimit(sys.getrecursionlimit() + _FRAMES_OF_A_MISS)
        try:
            if not self.code_may_draw and is_plain_data((args, kwargs), ()):
                return self.function(*args, **kwargs)
            return on_miss[0](self, args, kwargs)
        finally:
            sys.setrecursionlimit(sys.getrecursionlimit() - _FRAMES_OF_A_MISS)


def state_of_cache(cache: Any) -> CacheState:
    if not isinstance(cache.cache_clear, CacheState):
        cache.cache_clear = CacheState(cache)
    return cast(CacheState, cache.cache_clear)


def reduce_cache(cache: Any, has_results: bool) -> tuple[object, ...]:
    results = _results_of(cache) if has_results else []
    parameters = cache.cache_parameters()
    return _make_cache, (cache.__wrapped__, parameters, results, state_of_cache(cache).count)


def _make_cache(
    function: Callable[..., object], parameters: dict[str, Any], results: list[Any], _clears: int
) -> object:
    target = functools.partial(function)
    cache = functools.update_wrapper(functools.lru_cache(**parameters)(target), function)
    setattr(cache, "cache_clear", state := CacheState(cache))
    state.target, state.results = target, results
    state.reset()
    CacheState.has_any = True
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
