"""fallow.checkpoint and fallow.restore: from where a task goes on after it has lost its worker."""

from __future__ import annotations

import contextlib
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _native, _nested
from ._inspector import WorkerInspector, copy_bytes
from ._pickler import WorkerPickler
from ._restore_sites import note_restore, tag_of_checkpoint, tag_of_restore
from ._results import ValuePickler, load
from ._streams import SHARED, Streams, has_shared_generator, resume_streams, save, shared_generator
from ._streams import restore as restore_generator
from ._streams import state_of, swap_streams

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


def _dump(worker: Worker, value: object, is_object: bool = False) -> list[Any]:
    return _Pickler(worker).dump_value(
        _Saved(value, bool(worker.actor), is_object, _save_draws(worker))
    )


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
            data = _dump(worker, actor, is_object=True)
        _native.should_checkpoint()  # Its cost is counted from here.
        _native.save_checkpoint(data, 0, True)


def _running_worker() -> Worker | None:
    worker = _nested.worker
    return worker if worker is not None and worker.has_started else None


def checkpoint(value: object) -> None:
    """In a task: saves the value with the client, for `restore` if the task has to start again."""
    if worker := _running_worker():
        _native.save_checkpoint(_dump(worker, value), tag_of_checkpoint(sys._getframe(1)), False)
        if worker.actor and worker.actor[3]:
            worker.actor_call().note_checkpoint(worker, worker.actor[0])


def restore(default: Any = None) -> Any:
    """What an earlier try of this task has saved last, or else `default`."""
    if not (worker := _running_worker()):
        return default
    section, data = _native.restore_checkpoint(tag := tag_of_restore(sys._getframe(1)))
    note_restore(sys._getframe(1), tag, section == 1)
    saved: _Saved | None = load(data) if data else None
    if worker.actor is not None:
        call = worker.actor_call()
        call.restores += 1
        if saved and saved.is_of_method and not worker.actor:
            call.restored = saved
    if saved is None or saved.is_object:
        return default
    _restore_draws(worker, saved.draws)
    return saved.value
