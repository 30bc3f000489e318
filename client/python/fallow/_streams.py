"""Gives each call its own stream of every random generator that it shares with other calls."""

from __future__ import annotations

import builtins
import collections
import contextlib
import contextvars
import copy
import enum
import gc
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
_MOST_SEARCHED = 10_000
# How far a Mersenne Twister is followed, in words: a little at first, as that is quick.
_DISTANCES = 1 << 11, 1 << 16, 1 << 21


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
        self.given: object = None
        """Its state when a task last got it as its own, until the script seeds it again."""


class Streams(collections.OrderedDict[int, _Stream]):
    """Of the generators that one caller has passed on."""

    offset = 0
    """Of the task that makes the calls. Another may pass on a generator in the same state."""
    later_uses = 0
    """Of values that it has passed on before."""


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
            given, stream = stream and stream.given, _Stream(generator, state)
            stream.given = given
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
        seed = next_seed(generator)
        return seed if seed[1] or take(generator, seed) else (seed[0], number_of_use(1 << 63))
    uses = in_graph.setdefault(id(generator), [])
    uses.append(generator)
    return digest_of(state_of(generator)), len(uses) - 1


def count_as_given(generator: object) -> None:
    """For a copy of one that tasks have had, or will have. Other copies get other streams."""
    next_seed(generator)
    calls = next_later_use() << 32
    with _lock:
        _streams[id(generator)].calls = calls


def next_later_use() -> int:
    """No other use has its number, since two values may hold a generator in the same state."""
    if (in_graph := _uses_in_graph.get(None)) is not None:
        in_graph.setdefault(0, []).append(None)
        return len(in_graph[0])
    with _lock:
        _streams.later_uses += 1
        return number_of_use(_streams.later_uses)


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


def integers_among(arguments: Iterable[Any]) -> set[object]:
    """With those among their items and fields."""
    found: set[object] = set()
    for _ in range(_DEPTH):
        found.update(each for each in arguments if isinstance(each, numbers.Integral))
        arguments = [part for each in arguments for part in _parts_of(each)]
    return found


def held_generators(value: object, most_searched: int | None = _MOST_SEARCHED) -> list[Any]:
    """At any depth, except those of `random` and `numpy.random`."""
    found, queue, seen = [], [value], {id(value)}
    for each in itertools.islice(queue, most_searched):
        if is_generator(each):
            found += [each] * (reduce_shared_generator(each) is NotImplemented)
        elif not issubclass(type(each), (type, types.ModuleType)):
            is_namespace = type(each) is dict and "__builtins__" in each
            for part in () if is_namespace else filter(gc.is_tracked, gc.get_referents(each)):
                if id(part) not in seen and part is not vars(builtins):
                    seen.add(id(part))
                    queue.append(part)
    return found


def held_among(generators: list[Any], owner: object) -> set[int]:
    """The ids of those that it can draw from."""
    held = {id(_bits_of(each)) for each in held_generators(owner, None)} if generators else ()
    return {id(each) for each in generators if id(_bits_of(each)) in held}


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
        # The earlier task draws the numbers that come next, too.
        if stream.given is not None and _distance(generator, stream.given):
            stream.given = save(generator) if _is_twister(generator) else stream.given
            return False
        stream.given = save(generator)
        return True


def _is_twister(generator: object) -> bool:
    is_pythons = getattr(type(generator), "getstate", None) is random.Random.getstate
    return is_pythons or type(_bits_of(generator)).__name__ == "MT19937"


def _core_of(state: Any) -> Any:
    """Of a saved state, without what NumPy keeps beside it."""
    state = state[0] if type(state) is tuple and type(state[0]) is dict else state
    return state.get("state", state) if type(state) is dict else state


def _twister_distance(old: Any, new: Any) -> int | None:
    old, new = ((*s["key"].tolist(), s["pos"]) if type(s) is dict else s[1] for s in (old, new))
    # The two ways to seed one leave these traces. The lowest bit may have been marked.
    third = (1812433253 * (new[1] ^ new[1] >> 30) + 2) % 2**32
    is_fresh = new[624] >= 623 and (new[0] >> 1 == 1 << 30 or new[2] == third)
    twister = random.Random(0)
    twister.setstate((3, new, None))
    words = twister.randbytes(16)
    for count in _DISTANCES[: 1 if is_fresh else None]:
        twister.setstate((3, old, None))
        if (place := twister.randbytes(4 * count).find(words)) >= 0:
            return place
    return None


def _distance(generator: Any, earlier: Any) -> int | None:
    """0 if it is in that saved state, more if it has drawn since, and None if it was seeded."""
    old, new = _core_of(earlier), _core_of(save(generator))
    if _is_twister(generator):
        return 0 if type(old) is tuple and old == new else _twister_distance(old, new)
    names = ("inc", "key", "entropy") if type(new) is dict else ()
    if any(repr(old.get(name)) != repr(new.get(name)) for name in names):
        return None
    return int(repr(old) != repr(new) and not hasattr(generator, "n_children_spawned"))


def has_only_drawn(generator: Any, earlier: object) -> bool:
    return _distance(generator, earlier) is not None


def comes_after(generator: Any, earlier: object) -> bool:
    """Whether it is certain that drawing leads from that saved state to its own."""
    return _is_twister(generator) and has_only_drawn(generator, earlier)


def _entropy_of(generator: Any) -> list[int]:
    sequence = getattr(_bits_of(generator), "_seed_seq", generator)
    entropy = getattr(sequence, "entropy", None)
    return [] if entropy is None else list(sys.modules["numpy"].ravel(entropy))


def is_unseeded(generator: object) -> bool:
    """As far as NumPy tells, which takes 128 bits from the system."""
    return any(int(each) >> 96 for each in _entropy_of(generator))


def is_seeded_with(generator: Any, seed: Any) -> bool:
    if not isinstance(seed, numbers.Integral):
        return False
    if (entropy := _entropy_of(generator)) or not hasattr(generator, "seed"):
        return seed in entropy
    with contextlib.suppress(ValueError):
        (fresh := copy.deepcopy(generator)).seed(int(seed))
        return has_only_drawn(generator, save(fresh))
    return False


def _forget_one() -> None:
    """One that nothing else holds, if there is one among the oldest: the others may come again."""
    for _ in range(8):
        key, stream = _streams.popitem(last=False)
        if sys.getrefcount(stream.generator) <= 2:
            return
        _streams[key] = stream


# The states in a checkpoint of generators that the task has not yet come to, by their keys.
_to_resume: dict[object, list[object]] = {}


def resume_streams(saved: list[tuple[object, object]], present: list[tuple[object, Any]]) -> None:
    _to_resume.clear()
    for key, state in saved:
        _to_resume.setdefault(key, []).append(state)
    for key, generator in present:
        resume_stream(key, generator)


def resume_stream(key: object, generator: object) -> None:
    if states := _to_resume.get(key):
        restore(generator, states.pop(0))


class WorkerStreams:
    """Seeds a worker's generators for each call."""

    def __init__(self) -> None:
        self._before: dict[str, object] = {}
        # Those that the initializer has made or seeded, with the state that it left them in.
        self._own: dict[int, tuple[object, bytes]] = {}
        self.has_own = False
        # Those of modules that only tasks have imported.
        self._adopted: list[tuple[object, bytes]] = []
        self.call = 0, 0
        """The number and the place of the one that is running."""

    def adopt(self, generators: list[Any]) -> None:
        for generator in generators:
            self._adopted.append((generator, digest_of(state_of(generator))))
            reseed(*self._adopted[-1], self.call)
            resume_stream((self._adopted[-1][1], self.call), generator)

    def others(self) -> list[tuple[object, bytes]]:
        """Those whose states the caller does not know, each with its own."""
        return [*self._adopted, *self._own.values()]

    def adopted(self) -> list[object]:
        return [generator for generator, _ in self._adopted]

    def drop_adopted(self) -> None:
        self._adopted.clear()

    def before_initializer(self) -> None:
        names = filter(has_shared_generator, SHARED)
        self._before = {name: state_of(shared_generator(name)) for name in names}

    def after_initializer(self, written: list[object]) -> None:
        generators = [each for value in written for each in held_generators(value)]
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
        for generator, digest in self._adopted:
            reseed(generator, digest, self.call)
        for generator, digest in self._own.values():
            reseed(generator, digest, number, place)
