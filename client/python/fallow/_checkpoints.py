"""fallow.checkpoint and fallow.restore: from where a task goes on after it has lost its worker."""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

from . import _native, _nested
from ._inspector import WorkerInspector, copy_bytes
from ._loop_entry import Loop, on_reaching, outermost_loop
from ._pickler import WorkerPickler
from ._reach import SCALARS
from ._restore_sites import has_only_peers_after, key_of, note_restore, restore_of_checkpoint
from ._restore_sites import tag_of_restore, up_to_task
from ._results import ValuePickler, load
from ._streams import SHARED, Streams, has_shared_generator, resume_streams, save, shared_generator
from ._streams import restore as restore_generator
from ._streams import is_generator, state_of, swap_streams
from ._written import can_fill, fill

if TYPE_CHECKING:
    from ._worker import Worker

_ONLY_IN_CHECKPOINT = 3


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
    in_place: tuple[int | None, ...] = ()
    """Where the value has the very objects that its restore had as the default."""
    loop: Loop | None = None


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


class ActorCall:
    """What a call of an actor has done about the actor's own checkpoint."""

    def __init__(self) -> None:
        self.restores = 0
        self.restored: _Saved | None = None
        self.at_checkpoint: tuple[_native.Snapshot, object] | None = None

    def note_checkpoint(self, worker: Worker, actor: object) -> None:
        snapshot = _native.Snapshot(actor, WorkerInspector().reader_for, copy_bytes, ())
        self.at_checkpoint = snapshot, self._random_state(worker)

    @staticmethod
    def _random_state(worker: Worker) -> object:
        return list(map(state_of, _shared_generators().values()))

    def end_constructor(self, worker: Worker, made: object) -> object:
        """Gives the actor's object."""
        if self.restored is None:
            return made
        _restore_draws(worker, self.restored.draws)
        return self.restored.value if self.restored.is_object else made

    def end_method(self, worker: Worker, actor: object, has_one_restore: bool) -> None:
        """The actor comes back as this call leaves it. If its checkpoint does not say how that is,
        the whole object is saved. If that cannot be, the call will run again instead."""
        if self.at_checkpoint is None:
            return
        snapshot, drawn = self.at_checkpoint
        is_unchanged = snapshot.matches(actor) and drawn == self._random_state(worker)
        if is_unchanged and has_one_restore and not self.restores:
            return
        data: list[Any] = []
        with contextlib.suppress(Exception):
            data = _dump(worker, _Saved(actor, True, True, _save_draws(worker)))
        _native.should_checkpoint()  # Its cost is counted from here.
        _native.save_checkpoint(data, 0, True, False)


def _running_worker() -> Worker | None:
    worker = _nested.worker
    return worker if worker is not None and worker.has_started else None


def _items_of(value: Any) -> dict[int | None, Any]:
    return dict(enumerate(value)) if isinstance(value, tuple) else {None: value}


def _reference_to(value: object) -> Callable[[], object]:
    """The task may drop a large default for its next state."""
    try:
        return weakref.ref(value)
    except TypeError:
        return lambda: value


def _into_default(saved: _Saved, default: object) -> object:
    """What the task has been changing in place is set in place, as its caller may have it."""
    items, given = _items_of(saved.value), _items_of(default)
    for place in saved.in_place:
        target = given.get(place)
        if is_generator(target):
            restore_generator(target, save(items[place]))
        elif can_fill(target, items[place]):
            # Only `items` and the saved value have it. Any other holder would keep the copy.
            if sys.getrefcount(items[place]) > _ONLY_IN_CHECKPOINT:
                continue
            fill(target, items[place])
        else:
            continue
        items[place] = target
    if not saved.in_place or not isinstance(saved.value, tuple):
        return items.get(None, saved.value)
    return tuple.__new__(type(saved.value), items.values())


def checkpoint(value: object) -> None:
    """In a task: saves the value with the client, for `restore` if the task has to start again."""
    if not (worker := _running_worker()):
        return
    frames = list(up_to_task(sys._getframe(1)))
    saved = _Saved(value, bool(worker.actor), False, _save_draws(worker))
    if own := restore_of_checkpoint(frames):
        items = _items_of(value)
        in_place = [at for at, held in own.given.items() if at in items and items[at] is held()]
        # From the last frame that it has in common with its restore.
        count = next((n for n, each in enumerate(frames, 1) if key_of(each) in own.offsets), 0)
        outside = [(each, own.offsets.get(key_of(each), -1)) for each in frames[:count]]
        saved = saved._replace(in_place=tuple(in_place), loop=outermost_loop(outside[::-1]))
    keeps_later = own is not None and has_only_peers_after(own)
    _native.save_checkpoint(_dump(worker, saved), own.tag if own else 0, False, keeps_later)
    if worker.actor and worker.actor[3]:
        worker.actor_call().note_checkpoint(worker, worker.actor[0])


def restore(default: Any = None) -> Any:
    """What an earlier try of this task has saved last, or else `default`."""
    if not (worker := _running_worker()):
        return default
    frames = list(up_to_task(sys._getframe(1))) or [sys._getframe(0)]
    section, data = _native.restore_checkpoint(tag := tag_of_restore(frames))
    changeable = {at: each for at, each in _items_of(default).items() if type(each) not in SCALARS}
    note_restore(frames, tag, section).given = {a: _reference_to(v) for a, v in changeable.items()}
    if worker.actor is not None:
        worker.actor_call().restores += 1
    if not data:
        return default
    saved: _Saved = load(data)
    if saved.is_of_method and not worker.actor:
        worker.actor_call().restored = saved
        return default if saved.is_object else saved.value
    # What the task draws before its loop, it has drawn from the streams as they are now.
    go_on = functools.partial(_restore_draws, worker, saved.draws)
    go_on() if saved.loop is None else on_reaching(saved.loop, frames, go_on)
    return _into_default(saved, default)
