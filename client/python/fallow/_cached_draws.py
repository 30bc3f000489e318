"""On a worker: keeps a task's random numbers from depending on what its caches hold already."""

from __future__ import annotations

import numbers
import threading
from typing import Any, Callable, Container

from ._streams import digest_of, has_only_drawn, held_generators, integers_among, is_seeded_with
from ._streams import reseed, restore, resume_stream, save, state_of
from ._wrappers import CacheState, Held

# Each task seeds them all, so a cache with more starts afresh.
_MOST_HELD = 64


class CachedDraws:
    """Of one call. A miss draws from its key's stream, and leaves the call's where they were."""

    def __init__(self, call: object, args: Any, name_of: Callable[[object], object]) -> None:
        self._call, self._name_of = call, name_of
        self._integers = integers_among(args)
        self._thread = threading.get_ident()
        self._generators: dict[int, Any] = {}
        self._seeds: dict[CacheState, dict[int, object]] = {}
        self._held: dict[int, Held] = {}
        # The last known state of each generator, for as long as the task has not seeded it.
        self._states: dict[int, object] = {}
        # Those that are running, each with its key and with the states to go back to.
        self._misses: list[tuple[object, dict[int, object]]] = []
        self._has_own_result = False

    def watch(self, cache: CacheState, seeds: list[tuple[Any, object]]) -> None:
        if cache.is_tasks_own or len(cache.held) > _MOST_HELD:
            cache.reset()
        cache.is_cleared = False
        self._seeds[cache] = {id(generator): seed for generator, seed in seeds}
        for generator, _ in seeds:
            if id(generator) not in self._generators:
                self._generators[id(generator)] = generator
                self._states[id(generator)] = save(generator)
        for held in cache.held.values():
            self._share(held)

    def held(self) -> list[object]:
        """The generators in the caches' results."""
        return [each.generator for each in self._held.values()]

    def streams(self) -> list[tuple[object, object]]:
        """The same, each with a key that it has on any worker."""
        return [(self._stream_key(each), each.generator) for each in self._held.values()]

    def _stream_key(self, held: Held) -> object:
        return digest_of(held.digest, self._call)

    def _share(self, held: Held) -> None:
        generator, key = held.generator, id(held.generator)
        self._generators[key], self._held[key] = generator, held
        if held.seeds & self._integers:
            restore(generator, held.state)
        else:
            reseed(generator, held.digest, self._call)
            self._states[key] = save(generator)
        resume_stream(self._stream_key(held), generator)

    def miss(self, cache: CacheState, args: Any, kwargs: dict[str, object]) -> object:
        if threading.get_ident() != self._thread:  # The task may be drawing meanwhile.
            before = self._states_except(())
            result = cache.function(*args, **kwargs)
            return self._keep(cache, result, (*args, *kwargs.values()), before)
        if not self._misses:
            for number, state in list(self._states.items()):
                if has_only_drawn(self._generators[number], state):
                    self._states[number] = save(self._generators[number])
                else:
                    del self._states[number]
        key = None if cache.is_cleared else self._key_of((args, *kwargs.items()))
        seeds, saved = self._seeds.get(cache), {}
        key = key and seeds is not None and (getattr(cache.function, "__qualname__", ""), key)
        for number in list(self._states) if key else ():
            saved[number] = self._divert(number, key, (seeds or {}).get(number))
        before = self._states_except(saved)
        self._misses.append((key, saved))
        try:
            result = cache.function(*args, **kwargs)
        finally:
            self._misses.pop()
            for number, state in saved.items():
                restore(self._generators[number], state)
        return self._keep(cache, result, (*args, *kwargs.values()), before)

    def _states_except(self, skipped: Container[int]) -> dict[int, object]:
        return {n: state_of(each) for n, each in list(self._generators.items()) if n not in skipped}

    def _divert(self, number: int, key: object, seed: object) -> object:
        state = save(generator := self._generators[number])
        reseed(generator, self._held[number].digest if number in self._held else seed, key)
        return state

    def _keep(
        self, cache: CacheState, result: object, given: tuple[Any, ...], before: dict[int, object]
    ) -> object:
        # If it has drawn from the task's streams, what is computed from now on may be made of it.
        self._has_own_result |= any(state_of(self._generators[n]) != s for n, s in before.items())
        found = held_generators(result)
        cache.is_tasks_own |= self._has_own_result or cache.is_cleared and bool(found)
        old = held_generators(given) if found else []
        for generator in () if cache.is_cleared else found:
            if (number := id(generator)) not in self._generators and generator not in old:
                seeds = {each for each in integers_among(given) if is_seeded_with(generator, each)}
                self._share(Held(generator, save(generator), digest_of(state_of(generator)), seeds))
                for outer, saved in self._misses if number in self._states else ():
                    saved |= {number: self._divert(number, outer, None)} if outer else {}
            if number in self._held:
                cache.held[number] = self._held[number]
        return result

    def _key_of(self, value: Any) -> object:
        """The same on each worker. None for an object that only this task has."""
        if isinstance(value, tuple):
            parts = list(map(self._key_of, value))
            return None if None in parts else parts
        if issubclass(kind := type(value), numbers.Number):
            return hash(value), bool(value == -1)  # Its hash is that of -2.
        if "<" not in (name := getattr(value, "__qualname__", "<")):
            return name
        is_by_id = value is not None and not any("__hash__" in vars(k) for k in kind.__mro__[:-1])
        return self._name_of(value) if is_by_id or " at 0x" in repr(value) else repr(value)
