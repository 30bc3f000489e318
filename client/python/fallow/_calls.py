"""Python calls as bytes, at the caller. docs/protocol.md has the layout."""

from __future__ import annotations

import itertools
import pickle
import threading
from typing import Any, Callable

from ._capture import Capture, Captures
from ._pickler import PROTOCOL, Pickler
from ._plan import apply
from ._planner import Prepared
from ._reach import SCALARS, Reach
from ._streams import has_shared_generator, next_seed, shared_generator
from ._surroundings import Interpreter
from ._values import LARGE

_MOST_PLANS = 64
_NO_REACH: frozenset[str] = frozenset()


class _SharingPickler(Pickler):
    """An argument that is also part of a global stays one object with it."""

    def __init__(self, plan: Prepared) -> None:
        self.persistent_id = plan.place_of
        super().__init__()


class Task:
    """A function with the script as it is now, for one `submit` or all of a map's calls."""

    __slots__ = "_encoder", "capture", "_number", "_scalars", "_context"

    def __init__(self, encoder: Encoder, capture: Capture, scalars: dict[str, object]) -> None:
        self._encoder = encoder
        self.capture = capture
        self._number = next(encoder.numbers)
        self._scalars = scalars
        self._context: tuple[Prepared | None, Any] = None, None

    def encode(
        self, args: Any, kwargs: dict[str, object] | None, place: int = 0
    ) -> tuple[Prepared, bytes]:
        """With no `kwargs`, `args` has those of many calls. `place` is the first's in its map."""
        if kwargs == {} and SCALARS.issuperset(map(type, args)):
            plan = self.capture.plans[_NO_REACH]
            return plan, pickle.dumps((args, kwargs, self._extras(plan, place, [])), PROTOCOL)

        pickler = Pickler()
        return self.finish(pickler, pickler.dumps((args, kwargs)), (args, kwargs), place)

    def finish(
        self, pickler: Pickler, data: bytes, arguments: tuple[Any, Any], place: int
    ) -> tuple[Prepared, bytes]:
        plan = self._encoder.plan_for(self.capture, pickler)
        seeds = [(g, next_seed(g)) for g in pickler.generators if not plan.place_of(g)]
        # A generator is the call's own as it is, unless an earlier call has had that very state.
        repeated = [(generator, seed) for generator, seed in seeds if seed[1] > 0]
        extras = self._extras(plan, place, repeated)
        if repeated or plan.has_any_of(pickler.memo.copy()):
            return plan, b"S" + _SharingPickler(plan).dumps((*arguments, extras))
        rest = pickle.dumps(extras, PROTOCOL)
        return plan, b"".join([b"A", len(rest).to_bytes(8, "little"), rest, data])

    def _extras(self, plan: Prepared, place: int, repeated: list[Any]) -> object:
        """The fields of an `Extras`, or None."""
        if not (plan.has_context or self._scalars or repeated or self._encoder.has_initializer):
            return None
        if plan.has_context and self._context[0] is not plan:
            shared = {
                name: next_seed(shared_generator(name)) if has_shared_generator(name) else None
                for name in plan.shared_generators
            }
            self._context = plan, (
                plan.pickled_settings(),
                shared,
                list(map(next_seed, plan.generators)),
            )
        context = self._context[1] if plan.has_context else None
        return self._number, place, self._scalars, context, repeated


class Encoder:
    """An executor's. Any thread may use it."""

    def __init__(self) -> None:
        self._captures = Captures()
        self._lasting = Reach()
        self.numbers = itertools.count()
        self.has_initializer = False
        self._lock = threading.RLock()
        self._lends = False
        # The last one that was used, if its calls need no extras.
        self._plain: Capture | None = None

    def encode_start(
        self, initializer: Callable[..., object] | None, args: tuple[Any, ...]
    ) -> bytes:
        """It comes first, and has all that it needs in itself."""
        call = None
        if initializer is not None:
            task = self.task(initializer)
            plan, tail = task.encode(args, {})
            call = plan.data + tail
            pickler = Pickler()
            pickler.dumps(args)
            self._lasting = task.capture.lasting_reach()
            self._lasting.update(pickler.whole_reach())
            self.has_initializer = True
            self.clear()
        return pickle.dumps((Interpreter.of_caller(), call), PROTOCOL)

    def lend_from(self, allocate: Callable[[int], Any]) -> None:
        self._lends = True
        self._captures.store.allocate = allocate

    def task(self, function: object) -> Task:
        with self._lock:
            capture = self._captures.latest_for(function)
            if capture is not None and (scalars := capture.changed_scalars(function)) is not None:
                return Task(self, capture, scalars)
            return self._capture(function)

    def encode(
        self, function: object, args: Any, kwargs: dict[str, object]
    ) -> tuple[Prepared, bytes]:
        """For one call."""
        capture = self._plain
        if capture and not kwargs and SCALARS.issuperset(map(type, args)):
            if capture.changed_scalars(function) == {}:
                next(self.numbers)
                return capture.plans[_NO_REACH], pickle.dumps((args, kwargs, None), PROTOCOL)
        with self._lock:
            self._plain = None
            capture = self._captures.latest_for(function)
            if capture is not None and (scalars := capture.changed_scalars(function)) is not None:
                if not (scalars or self.has_initializer or capture.plans[_NO_REACH].has_context):
                    self._plain = capture
                return Task(self, capture, scalars).encode(args, kwargs)
            # A closure that a loop makes afresh is quicker to pickle than to capture.
            if (
                capture
                and capture.plans[_NO_REACH].has_small_task
                and not capture.task.snapshot.matches(function)
            ):
                arguments: tuple[Any, Any] = (function, args, kwargs), {}
                pickler = Pickler()
                data = pickler.dumps(arguments)
                if len(data) < LARGE and not pickler.generators and not capture.task.has_cache:
                    return self.task(apply).finish(pickler, data, arguments, 0)
            return self._capture(function).encode(args, kwargs)

    def _capture(self, function: object) -> Task:
        self._plain = None
        capture = Capture(function, self._captures.store)
        capture.plans[_NO_REACH] = Prepared(capture, Reach(), self._lasting, self._lends)
        self._captures.keep(capture)
        return Task(self, capture, {})

    def plan_for(self, capture: Capture, of_arguments: Pickler) -> Prepared:
        key = of_arguments.key_of_reach()
        with self._lock:
            plan: Prepared | None = capture.plans.get(key)
            if plan is None:
                if len(capture.plans) > _MOST_PLANS:
                    capture.plans = {_NO_REACH: capture.plans[_NO_REACH]}
                plan = Prepared(capture, of_arguments.whole_reach(), self._lasting, self._lends)
                capture.plans[key] = plan
            return plan

    def clear(self) -> None:
        with self._lock:
            self._plain = None
            self._captures.clear()
