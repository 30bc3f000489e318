"""What a Python worker does with the bytes of its calls."""

from __future__ import annotations

import builtins
import contextlib
import faulthandler
import io
import itertools
import os
import pickle
import sys
import types
from typing import Any, Callable, Iterable, Iterator, cast

from . import _dask, _inputs, _nans, _native, _nested
from ._arrays import CopyOnWrite
from ._cached_draws import CachedDraws
from ._checkpoints import ActorCall
from ._files import OpenFiles, refuse_open_archives
from ._group import leave_group, rank_in_group
from ._lazy_generators import refuse_lazy_generators
from ._pickler import dump_on_worker, dump_reply
from ._plan import HEAD, SPAN_BYTES, Data, Extras
from ._reach import SCALARS
from ._results import describe, dump_failure, dump_result, summarize
from ._script import Script
from ._streams import Streams, WorkerStreams, digest_of, held_among, restore, shared_generator
from ._streams import swap_streams
from ._surroundings import Surroundings, apply_settings, importing, read_settings
from ._suspension import restore_generators, save_generators, set_aside
from ._wrappers import CacheState, on_miss, state_of_cache

# What a message from the start of a worker has room for.
_LONGEST_PROBLEM = 4000
_LONGEST_SUMMARY = 500
_PICKLE_BEGINS = pickle.PROTO[0]


def _dump_failure(error: BaseException) -> bytes:
    return dump_failure(error, f"on worker {os.getpid()} of {os.uname().nodename}")


def _flusher() -> Callable[[], object]:
    """Lines are written whole even if PYTHONUNBUFFERED is set, and the rest after each task."""
    output, errors = streams = cast(list[io.TextIOWrapper], [sys.stdout, sys.stderr])
    was_unbuffered = errors.write_through
    for stream in streams:
        stream.reconfigure(line_buffering=True, write_through=False)

    def flush_both() -> None:
        output.flush()
        errors.flush()

    return flush_both if was_unbuffered else output.flush


def _never() -> bool:
    return False


class Worker:
    def __init__(self) -> None:
        self.script = Script(self._on_import)
        self._streams = WorkerStreams()
        self._draws: CachedDraws | None = None
        on_miss.append(self._miss)
        self._own_settings: dict[int, object] = {}
        self._flush = _flusher()
        self._files = OpenFiles()
        self._modules_seen = len(sys.modules)
        self._data = memoryview(b"")
        # While the guard holds, all is as the plan of this number wants it.
        self._serial = 0
        self._guard: Callable[[], bool] = _never
        self._settings: tuple[bytes, dict[int, object]] = b"", {}
        self._children: Iterator[int] | None = None
        self._may_make_tasks = False
        self._has_made_tasks = False
        # Of a task that waits, for as long as the worker is as it left it.
        self._set_aside: Callable[[], None] | None = None
        self._was_actors = False
        self.has_started = False
        self.actor: list[Any] | None = None
        """Of the running call, as `run_task` has it."""
        self._actor_call: ActorCall | None = None
        self._actors_streams: Streams | None = None

    def start(self, data: memoryview) -> bytes:
        """Returns what went wrong."""
        try:
            interpreter, call, self.policy = pickle.loads(data)
            self.has_initializer = call is not None
            interpreter.apply()
            self.script.importer.callers_environment = interpreter.environment
            self._surroundings = Surroundings()
            if call is not None:
                with self.script.importer.keeping_all():
                    self._initialize(memoryview(call))
                self._surroundings = Surroundings()
        except BaseException as error:
            text = describe(error).encode(errors="backslashreplace")[-_LONGEST_PROBLEM:]
            return b"the initializer failed:\n" + text
        finally:
            self._flush()
        self.has_started = True
        return b""

    def _initialize(self, data: memoryview) -> None:
        args, _, extras = self._unpack(data)
        self._enter(extras, 0, args, {})
        namespaces, settings = self.script.namespaces(), read_settings()
        self._streams.before_initializer()
        self.script.task(*args)
        self._streams.after_initializer(self.script.keep_what_was_written(namespaces, self._fetch))
        self._own_settings = {n: v for n, v in read_settings().items() if settings.get(n, v) != v}
        self._settings = b"", {}
        self._files.find_all()
        refuse_open_archives()

    def call(self, data: memoryview) -> bytes | list[Any]:
        script = self.script
        try:
            args, kwargs, extras = self._unpack(data)
            if kwargs is None:
                result: object = self._run_chunk(args, extras)
            else:
                if extras or script.scalars:
                    self._enter(extras, 0, args, kwargs)
                result = script.task(*args, **kwargs)
                if script.unset:
                    self._check_unset(args, kwargs)
            if len(sys.modules) != self._modules_seen or self._files.open:
                self._after_task()
            return dump_reply((True, result))
        except BaseException as error:
            leave_group()
            return _dump_failure(error)
        finally:
            try:
                self._flush()
            except ValueError:  # A task has closed it.
                pass

    def run_task(
        self, data: memoryview, inputs: tuple[Any, ...], actor: list[Any] | None
    ) -> bytes | list[Any] | tuple[bytes, bytes]:
        """`actor` is empty, or has the object, its random state, how many checkpoints its
        constructor has asked for, and digests of the members that it made. A tuple is a failure."""
        try:
            _inputs.received = inputs
            args, kwargs, extras = self._unpack(data, actor is not None)
            _inputs.received = ()
            if kwargs is None:
                result: object = self._run_chunk(args, extras)
            else:
                if extras or self.script.scalars:
                    self._enter(extras, 0, args, kwargs)
                self._may_make_tasks, self._children, self._actors_streams = True, None, None
                try:
                    if actor is None:
                        result = self.script.task(*args, **kwargs)
                        if self.script.unset:
                            self._check_unset(args, kwargs)
                    else:
                        result = self._run_in_actor(actor, args, kwargs, bool(extras))
                finally:
                    if self._children is not None or (actor and self._has_made_tasks):
                        _nested.executor_of_worker().shutdown()
            if len(sys.modules) != self._modules_seen or self._files.open:
                self._after_task()
            if actor:
                swap_streams(actor[2])
            return dump_result(result, actor[0] if actor else None)
        except BaseException as error:
            summary = summarize(error)[:_LONGEST_SUMMARY].encode(errors="backslashreplace")
            return summary, _dump_failure(error)
        finally:
            _inputs.received, self._may_make_tasks = (), False
            try:
                self._flush()
            except ValueError:  # A task has closed it.
                pass

    def _run_in_actor(self, actor: list[Any], args: Any, kwargs: Any, may_draw: bool) -> object:
        """Its draws go on from call to call, so that a seed in its constructor governs them all."""
        streams = self._actors_streams = actor[2] if actor else Streams()
        self.actor = actor
        try:
            if not actor:
                made, call = self.script.task(*args, **kwargs), self.actor_call()
                made, as_made = call.end_constructor(self, made)
                actor[:] = made, [], streams, call.restores, as_made
                return None
            if may_draw:
                restore_generators(actor[1])
            result = getattr(actor[0], args[0])(*args[1:], **kwargs)
            if self._actor_call is not None:
                self._actor_call.end_method(self, actor[0], actor[3] == 1, actor[4])
            return result
        finally:
            self.actor = self._actor_call = None
            if may_draw and actor:
                actor[1] = save_generators()
                self._leave_generators_to(actor[0])
            self._was_actors = True
            if self._guard is _never:
                self.script.leave_to_actor(False)

    @property
    def files(self) -> OpenFiles:
        return self._files

    def actor_call(self) -> ActorCall:
        self._actor_call = self._actor_call or ActorCall()
        return self._actor_call

    def other_streams(self) -> list[tuple[object, Any]]:
        """The generators that the plan does not name, each with a key that it has on any worker."""
        others = self._streams.others()
        keyed: list[tuple[object, Any]] = [((d, self._streams.call), each) for each, d in others]
        return keyed + (self._draws.streams() if self._draws else [])

    def next_child(self) -> int | None:
        """The number of the running task's next task, if it has made any."""
        if self._children is None or not self._may_make_tasks:
            return None
        self.go_on_from_child(number := next(self._children))
        return number

    def go_on_from_child(self, number: int) -> None:
        self.numbers_of_children()
        self._children = itertools.count(number)

    def _leave_generators_to(self, actor: object) -> None:
        # These take long to make again, so it pays to look for them.
        made_here = self._streams.adopted() + (self._draws.held() if self._draws else [])
        if (is_held := bool(held_among(made_here, actor))) or self.script.generators:
            self.script.leave_generators(is_held)
            self._guard = _never

    def numbers_of_children(self) -> Iterator[int]:
        """They stand for the numbers of the script's calls, from which streams are derived."""
        if not self._may_make_tasks:
            raise RuntimeError(
                "only a task can make tasks, and this is another kind of call. Start it with `task`"
            )
        if self._children is None:
            self._has_made_tasks = True
            streams = Streams() if self._actors_streams is None else self._actors_streams
            streams.offset = int.from_bytes(digest_of(self._streams.call), "big")
            swap_streams(streams)
            self._children = itertools.count(streams.offset)
        return self._children

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Around a task's request to the graph. Other calls may come before the answer does."""
        own = self._data, self._children, self._may_make_tasks, self._streams.call, _inputs.received
        take_back: list[Callable[[], None]] = []
        serial, self._serial = self._serial, 0
        settings, draws = read_settings(), self._draws
        of_actor, self.actor, self._actor_call = (self.actor, self._actor_call), None, None
        self._set_aside = lambda: take_back.append(set_aside(self.script, settings))
        self._may_make_tasks, _inputs.received = False, ()
        self._flush()
        try:
            yield
        finally:
            if take_back:
                self._make_way()
                take_back[0]()
            self._draws = draws
            self.actor, self._actor_call = of_actor
            self._set_aside, self._serial = None, 0 if take_back else serial
            (
                self._data,
                self._children,
                self._may_make_tasks,
                self._streams.call,
                _inputs.received,
            ) = own

    def _make_way(self) -> None:
        """Before the state of the last call is undone."""
        if self._set_aside is not None:
            self._set_aside()
        elif self._was_actors:
            self.script.leave_to_actor(True)
        self._set_aside, self._was_actors = None, False

    def _after_task(self) -> None:
        if len(sys.modules) != self._modules_seen:
            self.script.importer.check_versions()
            self._modules_seen = len(sys.modules)
            self._files.find_all()
        self._files.flush()

    def _on_import(self, generators: list[Any]) -> None:
        """Of an own module, by a task."""
        self._serial = self._modules_seen = 0
        self._guard = _never
        self._streams.adopt(generators)

    def _run_chunk(self, chunk: list[Any], extras: Any) -> list[object]:
        """Other results than scalars are pickled at once, since the next call may reset them."""
        results, script = [], self.script
        for offset, args in enumerate(chunk):
            if offset and not self._guard():
                self._install()
            if extras or script.scalars:
                self._enter(extras, offset, args, {})
            result = script.task(*args)
            if script.unset:
                self._check_unset(args, {})
            results.append(result if type(result) in SCALARS else [dump_on_worker(result)])
        return results

    def _check_unset(self, args: Any, kwargs: Any) -> None:
        shared = [*self.script.generators, *(each for each, _ in self._streams.others())]
        given = *args, *kwargs.values()
        refuse_lazy_generators(self.script.unset, shared, given, self._streams.call)

    def _miss(self, cache: Any, args: Any, kwargs: Any) -> object:
        draws = self._draws or CachedDraws(self._streams.call, (), self.script.name_of)
        return draws.miss(cache, args, kwargs)

    def _watch_caches(self, caches: Any, shared: Iterable[str], args: tuple[Any, ...]) -> None:
        uses = [seeds[0] for seeds in caches.values() if seeds]
        call = self._streams.call, rank_in_group(), uses
        self._draws = CachedDraws(call, args, self.script.name_of)
        for place, seeds in caches.items():
            state = state_of_cache(self.script.object_at(place))
            state.set_may_draw(seeds is not None)
            if seeds is not None:
                state.code_may_draw = seeds[2]
                generators = [*map(shared_generator, shared), *self.script.generators]
                self._draws.watch(state, [*zip(generators, seeds[1]), *self._streams.others()])

    def _enter(self, fields: Any, offset: int, args: Any, kwargs: Any) -> None:
        self._draws = None
        extras = Extras(*fields or (0, 0, {}, None, [], {}))
        if self.script.set_scalars(extras.scalars):
            self._watch()
        repeated = [] if offset else extras.repeated
        self._streams.call = extras.number, extras.place + offset
        if not (extras.context or repeated or self._streams.has_own):
            return
        settings, shared, (*seeds, last) = extras.context or (self._settings[0], {}, [{}])
        caches: Any = last
        if settings != self._settings[0]:
            self._settings = settings, _nans.loads(settings) | self._own_settings
        if extras.context:
            apply_settings(self._settings[1])
        generators = [*zip(self.script.generators, seeds), *repeated]
        place = extras.place + offset, rank_in_group()
        for name in shared if caches and any(caches.values()) else ():
            shared_generator(name)  # A miss may be the first to import it.
        self._streams.begin_call(shared, generators, extras.number, place)
        if caches or shared and CacheState.has_any:  # An argument may be a cached function, too.
            self._watch_caches(caches, shared, (*args, *kwargs.values()))
        for number, state in extras.own.get(offset, ()):
            restore(self.script.generators[number], state)

    def _install(self) -> None:
        serial, length, spans = HEAD.unpack_from(self._data)
        if serial != self._serial:
            self._make_way()
        self._serial, self._draws = 0, None
        open_paths = self._files.paths() if self._files.open else None
        self._surroundings.restore()
        if not self.script.is_ready_for(serial):
            start = HEAD.size + spans * SPAN_BYTES
            plan = self._data[start : start + length] if length else self._fetch(spans - 1)
            self._streams.drop_adopted()
            self.script.install(serial, _nans.loads(plan), self._fetch)
            self._surroundings.restore()
        if open_paths:
            self._files.note_reset(open_paths)
        self.script.importer.check_versions()
        self._watch()
        self._serial = serial

    def _watch(self) -> None:
        checks = self.script.checks()
        self._guard = _never if checks is None else self._surroundings.guard(*checks)

    def _fetch(self, data: Data) -> Any:
        if isinstance(data, bytes):
            return data
        if isinstance(data, tuple) and (descriptor := _native.open_shared(*data[1:])) >= 0:
            with open(descriptor, "rb"):
                return CopyOnWrite(descriptor)
        start = HEAD.size + (data if isinstance(data, int) else data[0]) * SPAN_BYTES
        return _native.borrow(self._data[start : start + SPAN_BYTES])

    def _unpack(self, data: memoryview, may_write: bool = False) -> Any:
        self._data = data
        try:
            serial, length, spans = HEAD.unpack_from(data)
            if serial != self._serial or not self._guard():
                self._install()
            tail = data[HEAD.size + spans * SPAN_BYTES + length :]
            if plain := _native.load_plain(tail):
                if _inputs.received:
                    return _inputs.fill_plain(plain[0], may_write), *plain[1:]
                return plain
            if tail[0] == _PICKLE_BEGINS:
                return pickle.loads(tail)
            if not self._surroundings.has_errors_for_warnings:
                return self._load_arguments(tail)
            with importing():
                return self._load_arguments(tail)
        except ModuleNotFoundError as missing:
            raise ModuleNotFoundError(
                f"{missing} on {os.uname().nodename}. An installed package must be on a file "
                "system that the node has, in a folder that was in sys.path when the Executor was "
                "made",
                name=missing.name,
            ) from None

    def _load_arguments(self, tail: memoryview) -> Any:
        buffers = None
        if tail[:1] == _inputs.BUFFERS_MARK:
            buffers = _inputs.read_buffers(_inputs.BUFFERS_HEAD.unpack_from(tail)[1])
            tail = tail[_inputs.BUFFERS_HEAD.size :]
        if tail[:1] == b"A":
            end = 9 + int.from_bytes(tail[1:9], "little")
            return (*_nans.loads(tail[end:], buffers), _nans.loads(tail[9:end]))
        if tail[:1] != b"S":
            return _nans.loads(tail)
        return _SharingUnpickler(io.BytesIO(tail[1:]), self.script).load()


class _SharingUnpickler(_nans.Unpickler):
    def __init__(self, file: io.BytesIO, script: Script) -> None:
        super().__init__(file)
        self._script = script

    def persistent_load(self, place: Any) -> Any:
        is_nan = place is None or isinstance(place, str)
        return super().persistent_load(place) if is_nan else self._script.object_at(place)


def main(kind: type[Worker] = Worker) -> None:
    sys.modules["__main__"] = types.ModuleType("__main__")
    vars(sys.modules["__main__"])["__builtins__"] = builtins
    _dask.is_on_worker = True
    faulthandler.enable()  # First, so that the library's handler sees a crash before it does.
    worker = _nested.worker = kind()
    _native.set_task_hook(worker.run_task)
    _native.serve(worker.start, worker.call)
