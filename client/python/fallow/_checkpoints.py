"""fallow.checkpoint and fallow.restore: from where a task goes on after it has lost its worker."""

from __future__ import annotations

import contextlib
import functools
import sys
import types
import weakref
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

from . import _native, _nested
from ._catching_up import OUTER_DRAWS, EarlyDraws, Goal, LoopWatch
from ._files import size_of
from ._fingerprints import Fingerprint, is_constant, members_of
from ._in_place import parts_of, set_in_place
from ._inspector import WorkerInspector, copy_bytes
from ._left_out import Expected, Scope, expect
from ._loop_entry import Loop, may_have_yielded, on_reaching, place_among
from ._pickler import WorkerPickler
from ._restore_sites import Restore, arguments_replaced, has_only_peers_after, key_of, note_restore
from ._restore_sites import objects_of_others, restore_of_checkpoint, tag_of_restore, up_to_task
from ._results import ValuePickler, load
from ._streams import SHARED, Streams, has_shared_generator, resume_streams, save, shared_generator
from ._streams import restore as restore_generator
from ._streams import comes_after, is_generator, state_of, swap_streams

if TYPE_CHECKING:
    from ._worker import Worker


class _Draws(NamedTuple):
    """Where a task's random streams stand, so that it goes on with the same numbers."""

    shared: dict[str, object]
    of_script: list[object]
    others: list[tuple[object, object]]
    children: tuple[int, int, list[Any]] | None


class _Saved(NamedTuple):
    value: object
    is_of_method: bool
    is_object: bool
    """It is an actor's whole object, and not what its constructor asks for."""
    draws: _Draws
    in_place: dict[Any, object] = {}
    """The parts of the value that are the very objects which its restore was given, by their keys
    there. For an actor, those that are its members, by name."""
    loop: Loop | None = None
    expected: tuple[Loop, Expected] | None = None
    refusal: str = ""
    """Why no try can go on from it."""


def _scripts_generator(number: int) -> object:
    assert _nested.worker is not None
    return _nested.worker.script.generators[number]


class _Pickler(ValuePickler, WorkerPickler):
    def __init__(self, worker: Worker) -> None:
        super().__init__(False)
        self._numbers = {id(each): n for n, each in enumerate(worker.script.generators)}

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._numbers:  # A copy would draw the same numbers as the global.
            return _scripts_generator, (self._numbers[id(value)],)
        return super().reducer_override(value)


def _shared_generators() -> dict[str, Any]:
    return {name: shared_generator(name) for name in filter(has_shared_generator, SHARED)}


def _save_draws(worker: Worker) -> _Draws:
    children = None
    if (number := worker.next_child()) is not None:
        swap_streams(streams := swap_streams(Streams()))
        children = number, streams.later_uses, list(streams.values())
    return _Draws(
        {name: save(each) for name, each in _shared_generators().items()},
        list(map(save, worker.script.generators)),
        [(key, save(each)) for key, each in worker.other_streams()],
        children,
    )


def _all_generators(worker: Worker) -> list[Any]:
    others = (each for _, each in worker.other_streams())
    return [*_shared_generators().values(), *worker.script.generators, *others]


def _restore_draws(worker: Worker, draws: _Draws) -> None:
    for name, state in draws.shared.items():
        restore_generator(shared_generator(name), state)
    for generator, state in zip(worker.script.generators, draws.of_script):
        restore_generator(generator, state)
    resume_streams(draws.others, worker.other_streams())
    if draws.children is not None:
        number, later_uses, tracked = draws.children
        worker.go_on_from_child(number)
        swap_streams(streams := swap_streams(Streams()))
        streams.clear()
        streams.update((id(each.generator), each) for each in tracked)
        streams.later_uses = later_uses


def _dump(worker: Worker, saved: _Saved) -> list[Any]:
    return _Pickler(worker).dump_value(saved)


def _digests_of_members(worker: Worker, actor: object) -> dict[str, int]:
    fixed = set(map(id, _all_generators(worker)))
    return {name: Fingerprint(each, fixed).digest for name, each in members_of(actor).items()}


class ActorCall:
    """What a call of an actor has done about the actor's own checkpoint."""

    def __init__(self) -> None:
        self.restores = 0
        self.restored: _Saved | None = None
        self.at_checkpoint: tuple[_native.Snapshot, object] | None = None
        self._saved_members: set[str] = set()

    def note_checkpoint(self, worker: Worker, actor: object, members: set[str]) -> None:
        self._saved_members = members
        snapshot = _native.Snapshot(actor, WorkerInspector().reader_for, copy_bytes, ())
        self.at_checkpoint = snapshot, self._random_state(worker)

    @staticmethod
    def _random_state(worker: Worker) -> object:
        return list(map(state_of, _shared_generators().values()))

    def end_constructor(self, worker: Worker, made: object) -> tuple[object, dict[str, int]]:
        """Gives the actor's object, and digests of the members that are as its constructor makes
        them in any try."""
        if (saved := self.restored) is None:
            return made, _digests_of_members(worker, made) if self.restores else {}
        _restore_draws(worker, saved.draws)
        if saved.is_object:
            return saved.value, {}
        for name, member in saved.in_place.items():
            object.__setattr__(made, name, member)
        digests = _digests_of_members(worker, made)
        return made, {name: each for name, each in digests.items() if name not in saved.in_place}

    def _has_all_members(self, worker: Worker, actor: object, as_made: dict[str, int]) -> bool:
        """Whether each is in the checkpoint, or will come from the constructor."""
        members, fixed = members_of(actor), set(map(id, _all_generators(worker)))
        return all(
            name in members and Fingerprint(members[name], fixed).digest == as_made.get(name)
            for name in (members.keys() | as_made.keys()) - self._saved_members
        )

    def end_method(
        self, worker: Worker, actor: object, has_one_restore: bool, as_made: dict[str, int]
    ) -> None:
        """The actor comes back as this call leaves it. If its checkpoint does not say how that is,
        the whole object is saved. If that cannot be, the call will run again instead."""
        if self.at_checkpoint is None:
            return
        snapshot, drawn = self.at_checkpoint
        is_unchanged = snapshot.matches(actor) and drawn == self._random_state(worker)
        if is_unchanged and has_one_restore and not self.restores:
            if self._has_all_members(worker, actor, as_made):
                return
        data: list[Any] = []
        with contextlib.suppress(Exception):
            data = _dump(worker, _Saved(actor, True, True, _save_draws(worker)))
        _native.should_checkpoint()  # Its cost is counted from here.
        _native.save_checkpoint(data, 0, True, False)


def _running_worker() -> Worker | None:
    worker = _nested.worker
    return worker if worker is not None and worker.has_started else None


def _reference_to(value: object) -> Callable[[], object]:
    """The task may drop a large default for its next state."""
    try:
        return weakref.ref(value)
    except TypeError:
        return lambda: value


def _given_to_restore(default: object, frame: types.FrameType) -> dict[object, object]:
    """The objects that its caller may have too."""
    unshared = [object()]  # With one holder, like an item that was made for the default.
    parts = [*parts_of(default, 1 if isinstance(default, (tuple, list, dict)) else 0), *unshared]
    counts = list(map(sys.getrefcount, parts))
    counts[0] -= 1  # Both `restore` and this function have it.
    given: dict[object, object] = {n: parts[n] for n, its in enumerate(counts) if its > counts[-1]}
    given.update(arguments_replaced(frame).items())
    return {k: v for k, v in given.items() if not isinstance(v, tuple) and not is_constant(v)}


def _with_its_place(
    worker: Worker, saved: _Saved, own: Restore, frames: list[types.FrameType]
) -> _Saved:
    # From the last frame that it has in common with its restore.
    count = next((n for n, each in enumerate(frames, 1) if key_of(each) in own.offsets), 0)
    outside = [(each, own.offsets.get(key_of(each), -1)) for each in frames[:count]]
    parts = set(map(id, parts_of(saved.value)))
    given = {key: each for key, held in own.given.items() if (each := held()) is not None}
    saved = saved._replace(in_place={k: each for k, each in given.items() if id(each) in parts})
    if not outside:
        return saved
    if may_have_yielded(*outside[-1]):
        name = outside[-1][0].f_code.co_name
        refusal = f"{name} would not yield its earlier values. Save and restore in its consumer"
        return saved._replace(value=None, in_place={}, refusal=refusal)
    place = place_among(outside[::-1])
    scope = Scope(
        frames[frames.index(place.frame) :],
        len(frames) - count,
        place.rebound,
        place.unrestored,
        own.variables.union(map(id, given.values())),
        set(map(id, saved.in_place.values())),
        objects_of_others(own),
        place.shape,
        own.count_emptied,
    )
    expected = expect(scope, saved.value, worker.files)
    return saved._replace(loop=place.outer, expected=(place.inner, expected))


def checkpoint(value: object) -> None:
    """In a task: saves the value with the client, for `restore` if the task has to start again."""
    if not (worker := _running_worker()):
        return
    frames = list(up_to_task(sys._getframe(1)))
    saved = _Saved(value, bool(worker.actor), False, _save_draws(worker))
    if own := restore_of_checkpoint(frames):
        if data := own.later_checkpoint():  # It is sent all the same, as a group's ranks must.
            return _native.save_checkpoint([data], own.tag, False, has_only_peers_after(own))
        saved = _with_its_place(worker, saved, own, frames)
    elif worker.actor:
        parts, members = set(map(id, parts_of(value, 1))), members_of(worker.actor[0])
        saved = saved._replace(in_place={k: v for k, v in members.items() if id(v) in parts})
    keeps_later = own is not None and has_only_peers_after(own)
    _native.save_checkpoint(_dump(worker, saved), own.tag if own else 0, False, keeps_later)
    if worker.actor and worker.actor[3]:
        worker.actor_call().note_checkpoint(worker, worker.actor[0], set(saved.in_place))


def _start_again(own: Restore, reason: str) -> None:
    """It does not return, since this try has already taken up the checkpoint."""
    message = f"fallow: a task cannot go on from its checkpoint, and starts again: {reason}"
    print(message, file=sys.stderr, flush=True)
    _native.start_again(own.section)


class _Resumption:
    """Sets the random streams as the task comes to its loop, so that what it draws before that is
    the same in each try. Then it checks the task's state at the place of the checkpoint."""

    def __init__(
        self, worker: Worker, saved: _Saved, own: Restore, value: object, data: bytearray
    ) -> None:
        assert saved.expected is not None
        self._worker, self._own, self._draws, self._data = worker, own, saved.draws, data
        self._outer, (self._inner, self._expected) = saved.loop, saved.expected
        parts = list(parts_of(value, 1))
        self._part_ids = set(map(id, parts))
        self._restored = {id(each): _reference_to(each) for each in parts if not is_constant(each)}
        self._sizes = {path: size_of(path) for path in self._expected.sizes}
        generators = list(filter(is_generator, parts))
        self._early = EarlyDraws(lambda: _all_generators(worker) + generators)
        self._in_outer: EarlyDraws | None = None
        self._is_behind = False

    def begin(self, frames: list[types.FrameType]) -> None:
        if self._outer is None:
            return self._at_outer_loop(frames[0])
        action = self._at_inner_loop if self._outer == self._inner else self._at_outer_loop
        on_reaching(self._outer, frames, action, self._early.on_line)

    def _set_streams(self) -> list[tuple[Any, object]]:
        """Gives those that this has changed, with their states before."""
        before = [(each, state_of(each), save(each)) for each in _all_generators(self._worker)]
        _restore_draws(self._worker, self._draws)
        changed = [(each, saved) for each, state, saved in before if state_of(each) != state]
        self._is_behind |= bool(changed) or len(before) != len(_all_generators(self._worker))
        return changed

    def _at_outer_loop(self, frame: types.FrameType) -> None:
        self._set_streams()
        self._in_outer = EarlyDraws(functools.partial(_all_generators, self._worker))
        frames = list(up_to_task(frame))
        on_reaching(self._inner, frames, self._at_inner_loop, self._in_outer.on_line)

    def _find_difference(self, frame: types.FrameType) -> str:
        ids = {key for key, held in self._restored.items() if held() is not None}
        frames = list(up_to_task(frame))
        return self._expected.find_difference(frames, ids, objects_of_others(self._own))

    def _at_inner_loop(self, frame: types.FrameType) -> None:
        expected, fail = self._expected, functools.partial(_start_again, self._own)
        changed = self._set_streams() if self._outer is not None else []
        if self._outer is not None and self._in_outer is not None:
            # Only a seed takes a stream back, and then the round draws what it drew before.
            for each, state in changed:
                first = self._in_outer.first_states.get(id(each), state)
                if not (comes_after(each, first) and comes_after(each, state)):
                    fail(OUTER_DRAWS)
        must_draw = bool(changed) and self._in_outer is not None
        is_at_loop = self._inner.is_in(frame) and frame.f_lasti in expected.shape.span
        repeats = is_at_loop and expected.repeats_steps(frame)
        difference = self._find_difference(frame)
        if reason := (
            ("" if repeats else difference)
            or expected.find_other_draw(list(up_to_task(frame)), self._early.variables)
            or (OUTER_DRAWS if must_draw and not is_at_loop else "")
            or expected.take_up_files(self._worker.files, self._sizes)
        ):
            fail(reason)
        if is_at_loop and (difference or must_draw or self._is_behind and expected.shape.head):
            self._watch(frame, changed if repeats else [], repeats, must_draw)

    def _watch(
        self,
        frame: types.FrameType,
        unset: list[tuple[Any, object]],
        repeats: bool,
        must_draw: bool,
    ) -> None:
        expected, generators = self._expected, _all_generators(self._worker)
        carried = expected.rebound.difference(expected.shape.targets)
        names = [k for k, v in frame.f_locals.items() if k in carried and id(v) in self._part_ids]

        def digest_of_state() -> int:
            parts = [held() for held in self._restored.values()]
            return Fingerprint(
                [*map(frame.f_locals.get, names), *parts], set(map(id, generators))
            ).digest

        digest = digest_of_state()
        goal = Goal(
            expected.position,
            generators,
            list(map(state_of, generators)),
            functools.partial(_restore_draws, self._worker, self._draws),
            functools.partial(self._find_difference, frame),
            lambda: digest_of_state() != digest,
            functools.partial(_start_again, self._own),
            must_draw,
        )
        for generator, state in unset:
            restore_generator(generator, state)
        watch, resumption = LoopWatch(frame, expected.shape, goal, repeats), weakref.ref(self)

        def later_checkpoint() -> bytearray | None:
            return held._data if (held := resumption()) and watch.is_repeating() else None

        self._own.later_checkpoint = later_checkpoint


def restore(default: Any = None) -> Any:
    """What an earlier try of this task has saved last, or else `default`."""
    if not (worker := _running_worker()):
        return default
    frames = list(up_to_task(sys._getframe(1))) or [sys._getframe(0)]
    section, data = _native.restore_checkpoint(tag := tag_of_restore(frames))
    own, given = note_restore(frames, tag, section), _given_to_restore(default, frames[0])
    own.given = {key: _reference_to(each) for key, each in given.items()}
    own.count_emptied = worker.files.count_emptied
    own.variables = set(map(id, frames[0].f_locals.values()))
    if worker.actor is not None:
        worker.actor_call().restores += 1
    if not data:
        return default
    saved: _Saved = load(data)
    if saved.is_of_method and not worker.actor:
        worker.actor_call().restored = saved
        return default if saved.is_object else saved.value
    if saved.refusal:
        _start_again(own, saved.refusal)
    # What the task has been changing in place is set in place, as its caller may have it.
    copies = {id(copy): (given[k], copy) for k, copy in saved.in_place.items() if k in given}
    value, is_set = set_in_place(saved.value, list(copies.values()))
    if not is_set:
        _start_again(own, "an object that it was given cannot be restored in place. Give it a copy")
    if saved.expected is None:
        _restore_draws(worker, saved.draws)
    else:
        _Resumption(worker, saved, own, value, data).begin(frames)
    return value
