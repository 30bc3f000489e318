"""Gives each call its own stream of every random generator that it shares with other calls."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import enum
import hashlib
import importlib
import itertools
import numbers
import os
import pickle
import random
import sys
import threading
import types
from typing import Any, Container, Iterable, Iterator

from . import _native

# The generators behind random.gauss and numpy.random.rand: a module, and a name in it.
SHARED = {"random": ("random", "_inst"), "numpy": ("numpy.random.mtrand", "_rand")}
_MOST_TRACKED = 4096
_DEPTH = 3


def shared_generator(name: str) -> Any:
    module, attribute = SHARED[name]
    return getattr(importlib.import_module(module), attribute)


def has_shared_generator(name: str) -> bool:
    return SHARED[name][0] in sys.modules


def is_generator(value: object) -> bool:
    if isinstance(value, random.Random):
        return not isinstance(value, random.SystemRandom)
    module: Any = sys.modules.get("numpy.random")
    if not hasattr(module, "RandomState"):  # It is not imported, or not yet whole.
        return False
    kinds = module.Generator, module.RandomState, module.BitGenerator, module.SeedSequence
    return isinstance(value, kinds)


def reduce_shared_generator(generator: object) -> Any:
    """A copy would not follow random.seed or numpy.random.seed."""
    for name in SHARED:
        if has_shared_generator(name) and generator is shared_generator(name):
            return shared_generator, (name,)
    return NotImplemented


def _bits_of(generator: Any) -> Any:
    return getattr(generator, "_bit_generator", generator)


def _words_of(twister: Any) -> Any:
    import ctypes

    return (ctypes.c_uint32 * 625).from_address(twister.ctypes.state_address)


def state_of(generator: Any) -> object:
    if isinstance(generator, random.Random):
        return generator.getstate()
    bits = _bits_of(generator)
    if type(bits).__name__ == "MT19937":  # Its `state` takes ten times as long.
        return bytes(_words_of(bits))
    return pickle.dumps(bits.state)


def digest_of(*parts: object) -> bytes:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()


def reseed(generator: Any, *parts: object) -> None:
    seed = digest_of(*parts)
    if isinstance(generator, random.Random):
        generator.seed(int.from_bytes(seed, "little"))
    elif hasattr(generator, "n_children_spawned"):  # As a seed it stays the same.
        state = generator.state | {"n_children_spawned": int.from_bytes(seed[:4], "little") >> 1}
        generator.__init__(state.pop("entropy"), **state)
    elif hasattr(generator, "seed") and type(_bits_of(generator)).__name__ == "MT19937":
        generator.seed(sys.modules["numpy"].frombuffer(seed, "<u4"))
    else:  # This also renews what `spawn` makes its children from.
        _bits_of(generator).__init__(int.from_bytes(seed, "little"))


def _mark(generator: Any) -> None:
    """Tells a generator that has been given the same seed again from one that was left alone.

    It flips the lowest bit of a Mersenne Twister's first word. Once that word has been drawn, no
    number depends on the bit. The other generators cannot be seeded in place.
    """
    if isinstance(generator, random.Random):
        _native.mark_twister(generator)
    elif type(bits := _bits_of(generator)).__name__ == "MT19937":
        with bits.lock:
            words = _words_of(bits)
            words[0] ^= words[624] != 0


class _Stream:
    def __init__(self, generator: object, state: object) -> None:
        self.generator = generator
        self.digest = hashlib.blake2b(pickle.dumps(state, 5), digest_size=16).digest()
        _mark(generator)
        self.state = state_of(generator)
        self.calls = 0
        self.is_taken = False


class Streams(collections.OrderedDict[int, _Stream]):
    """Of the generators that one caller has passed on."""

    offset = 0
    """Of the task that makes the calls. Another may pass on a generator in the same state."""


# For all executors, or two of them would repeat each other.
_streams = Streams()
_lock = threading.Lock()


def swap_streams(new: Streams) -> Streams:
    """On a worker, each task that makes tasks counts its own calls. Gives the last one's counts."""
    global _streams
    with _lock:
        old, _streams = _streams, new
    return old


def number_of_use(earlier_uses: int) -> int:
    """0 for the first. No other caller's later ones have the same."""
    return earlier_uses and earlier_uses + _streams.offset


def next_seed(generator: object) -> tuple[bytes, int]:
    """Its state's digest, and the number of this use of that state. It draws nothing."""
    with _lock:
        state, stream = state_of(generator), _streams.pop(id(generator), None)
        if stream is None or stream.state != state:
            stream = _Stream(generator, state)
        _streams[id(generator)] = stream
        if len(_streams) > _MOST_TRACKED:
            _forget_one()
        stream.calls += 1
        return stream.digest, number_of_use(stream.calls - 1)


_uses_in_graph = contextvars.ContextVar[dict[int, list[object]]]("uses_in_graph")


@contextlib.contextmanager
def counting_apart() -> Iterator[None]:
    """A Dask graph holds its generators, and must give the same values each time it is computed."""
    token = _uses_in_graph.set({})
    try:
        yield
    finally:
        _uses_in_graph.reset(token)


def next_argument_seed(generator: object) -> tuple[bytes, int]:
    if (in_graph := _uses_in_graph.get(None)) is None:
        return next_seed(generator)
    uses = in_graph.setdefault(id(generator), [])
    uses.append(generator)
    return digest_of(state_of(generator)), len(uses) - 1


def by_key(containers: Iterable[object]) -> dict[object, list[Any]]:
    """The generators that a task gets with `generators[key]` or `models[key].generator`."""
    found: dict[object, list[Any]] = {}
    for container in containers:
        if type(container) in (list, tuple, dict):
            items: Any = container
            pairs = items.items() if type(items) is dict else enumerate(items)
            held = {key: some for key, item in pairs if (some := _generators_in(item))}
            # Not the fields of one object, nor one generator under many keys.
            if len({id(some[0]) for some in held.values()}) == len(items) > 1:
                for key, some in held.items():
                    found.setdefault(key, []).extend(some)
    return found


def keys_among(arguments: Iterable[Any], known: Container[object]) -> list[object]:
    """The arguments that are such keys, or else their items and fields that are."""
    for _ in range(_DEPTH):
        keys = [each for each in arguments if _may_be_key(each) and each in known]
        if keys:
            return keys
        arguments = [part for each in arguments for part in _parts_of(each)]
    return []


def _may_be_key(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_may_be_key, value))
    return isinstance(value, (str, numbers.Number, enum.Enum))


def _parts_of(value: Any) -> Iterable[Any]:
    if isinstance(value, (type, types.ModuleType)):
        return ()
    parts = value if isinstance(value, (list, tuple, dict)) else getattr(value, "__dict__", ())
    return itertools.islice(parts.values() if isinstance(parts, dict) else parts, 64)


def _generators_in(value: Any, depth: int = _DEPTH) -> list[Any]:
    if is_generator(value):
        return [value]
    parts = _parts_of(value) if depth else ()
    return [each for part in parts for each in _generators_in(part, depth - 1)]


def _saver_of(generator: Any) -> Any:
    return generator if hasattr(generator, "seed") else _bits_of(generator)


def save(generator: Any) -> object:
    is_sequence = hasattr(generator, "n_children_spawned")
    return generator.state if is_sequence else _saver_of(generator).__getstate__()


def restore(generator: Any, state: Any) -> None:
    if hasattr(generator, "n_children_spawned"):
        generator.__init__(**state)
    else:
        _saver_of(generator).__setstate__(state)


def take(generator: object, seed: tuple[bytes, int]) -> bool:
    """Whether this is the first call to have that state for its own."""
    with _lock:
        stream = _streams.get(id(generator))
        if stream is None or stream.digest != seed[0] or stream.is_taken:
            return False
        stream.is_taken = True
        return True


def _forget_one() -> None:
    """One that nothing else holds, if there is one among the oldest: the others may come again."""
    for _ in range(8):
        key, stream = _streams.popitem(last=False)
        if sys.getrefcount(stream.generator) <= 2:
            return
        _streams[key] = stream


class WorkerStreams:
    """Seeds a worker's generators for each call."""

    def __init__(self) -> None:
        self._before: dict[str, object] = {}
        # Those that the initializer has made or seeded, with the state that it left them in.
        self._own: dict[int, tuple[object, bytes]] = {}
        self.has_own = False
        # Those of modules that only tasks have imported.
        self._adopted: list[tuple[object, bytes]] = []
        self._cached: collections.deque[tuple[object, bytes]] = collections.deque(maxlen=16)
        self.call = 0, 0
        """The number and the place of the one that is running."""

    def adopt(self, generators: list[Any]) -> None:
        for generator in generators:
            self._adopted.append((generator, digest_of(state_of(generator))))
            reseed(*self._adopted[-1], self.call)

    def adopt_cached(self, generator: object) -> None:
        self._cached.append((generator, digest_of(state_of(generator))))
        reseed(*self._cached[-1], self.call)

    def drop_adopted(self) -> None:
        self._adopted.clear()

    def before_initializer(self) -> None:
        names = filter(has_shared_generator, SHARED)
        self._before = {name: state_of(shared_generator(name)) for name in names}

    def after_initializer(self, written: list[object]) -> None:
        generators = list(filter(is_generator, written))
        for name in filter(has_shared_generator, SHARED):
            if state_of(shared_generator(name)) != self._before.get(name):
                generators.append(shared_generator(name))
        self._own = {id(each): (each, digest_of(state_of(each))) for each in generators}
        self.has_own = bool(self._own)

    def begin_call(
        self, shared: dict[str, object], seeds: list[tuple[Any, object]], number: int, place: object
    ) -> None:
        for name, seed in shared.items():
            if seed is not None or has_shared_generator(name):
                # What the caller has not even imported, it has not seeded.
                seeds.append((shared_generator(name), seed or os.urandom(16)))
        for generator, seed in seeds:
            if id(generator) not in self._own:
                reseed(generator, seed, place)
        for generator, digest in (*self._adopted, *self._cached):
            reseed(generator, digest, self.call)
        for generator, digest in self._own.values():
            reseed(generator, digest, number, place)
