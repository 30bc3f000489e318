"""What a Python worker does with the bytes of its calls."""

from __future__ import annotations

import builtins
import faulthandler
import io
import os
import pickle
import sys
import traceback
import types
from typing import Any, Callable

from . import _dask, _nans, _native
from ._files import OpenFiles, refuse_open_archives
from ._group import leave_group, rank_in_group
from ._pickler import PROTOCOL, dump_on_worker, dump_reply
from ._plan import HEAD, SPAN_BYTES, Data, Extras
from ._reach import SCALARS
from ._script import Script
from ._streams import WorkerStreams, restore
from ._surroundings import Surroundings, apply_settings, importing, read_settings
from ._wrappers import generator_listeners

# What a message from the start of a worker has room for.
_LONGEST_PROBLEM = 4000
_PICKLE_BEGINS = pickle.PROTO[0]


def _describe(error: BaseException) -> str:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def _dump_failure(error: BaseException) -> bytes:
    summary = "".join(traceback.format_exception_only(type(error), error)).strip()
    try:
        data = dump_on_worker(error)
    except Exception:
        data = b""
    where = f"on worker {os.getpid()} of {os.uname().nodename}:\n{_describe(error)}"
    return pickle.dumps((False, (data, summary, where)), PROTOCOL)


def _never() -> bool:
    return False


class Worker:
    def __init__(self) -> None:
        self._script = Script(self._on_import)
        self._streams = WorkerStreams()
        generator_listeners.append(self._streams.adopt_cached)
        self._own_settings: dict[int, object] = {}
        self._stdout = sys.stdout
        self._files = OpenFiles()
        self._modules_seen = len(sys.modules)
        self._data = memoryview(b"")
        # While the guard holds, all is as the plan of this number wants it.
        self._serial = 0
        self._guard: Callable[[], bool] = _never
        self._settings: tuple[bytes, dict[int, object]] = b"", {}

    def start(self, data: memoryview) -> bytes:
        """Returns what went wrong."""
        try:
            interpreter, call = pickle.loads(data)
            interpreter.apply()
            self._script.importer.callers_environment = interpreter.environment
            self._surroundings = Surroundings()
            if call is not None:
                with self._script.importer.keeping_all():
                    self._initialize(memoryview(call))
                self._surroundings = Surroundings()
        except BaseException as error:
            text = _describe(error).encode(errors="backslashreplace")[-_LONGEST_PROBLEM:]
            return b"the initializer failed:\n" + text
        finally:
            self._stdout.flush()
        return b""

    def _initialize(self, data: memoryview) -> None:
        args, _, extras = self._unpack(data)
        self._enter(extras, 0)
        namespaces, settings = self._script.namespaces(), read_settings()
        self._streams.before_initializer()
        self._script.task(*args)
        self._streams.after_initializer(self._script.keep_what_was_written(namespaces, self._fetch))
        self._own_settings = {n: v for n, v in read_settings().items() if settings.get(n, v) != v}
        self._settings = b"", {}
        self._files.find_all()
        refuse_open_archives()

    def call(self, data: memoryview) -> bytes | list[Any]:
        script = self._script
        try:
            args, kwargs, extras = self._unpack(data)
            if kwargs is None:
                result: object = self._run_chunk(args, extras)
            else:
                if extras or script.scalars:
                    self._enter(extras, 0)
                result = script.task(*args, **kwargs)
            if len(sys.modules) != self._modules_seen or self._files.open:
                self._after_task()
            return dump_reply((True, result))
        except BaseException as error:
            leave_group()
            return _dump_failure(error)
        finally:
            try:
                self._stdout.flush()
            except ValueError:  # A task has closed it.
                pass

    def _after_task(self) -> None:
        if len(sys.modules) != self._modules_seen:
            self._script.importer.check_versions()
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
        results, script = [], self._script
        for offset, args in enumerate(chunk):
            if offset and not self._guard():
                self._install()
            if extras or script.scalars:
                self._enter(extras, offset)
            result = script.task(*args)
            results.append(result if type(result) in SCALARS else [dump_on_worker(result)])
        return results

    def _enter(self, fields: Any, offset: int) -> None:
        extras = Extras(*fields or (0, 0, {}, None, [], {}))
        if self._script.set_scalars(extras.scalars):
            self._watch()
        repeated = [] if offset else extras.repeated
        self._streams.call = extras.number, extras.place + offset
        if not (extras.context or repeated or self._streams.has_own):
            return
        settings, shared, seeds = extras.context or (self._settings[0], {}, [])
        if settings != self._settings[0]:
            self._settings = settings, _nans.loads(settings) | self._own_settings
        if extras.context:
            apply_settings(self._settings[1])
        generators = [*zip(self._script.generators, seeds), *repeated]
        place = extras.place + offset, rank_in_group()
        self._streams.begin_call(shared, generators, extras.number, place)
        for number, state in extras.own.get(offset, ()):
            restore(self._script.generators[number], state)

    def _install(self) -> None:
        serial, length, spans = HEAD.unpack_from(self._data)
        self._serial = 0
        open_paths = self._files.paths() if self._files.open else None
        self._surroundings.restore()
        if not self._script.is_ready_for(serial):
            start = HEAD.size + spans * SPAN_BYTES
            plan = self._data[start : start + length] if length else self._fetch(spans - 1)
            self._streams.drop_adopted()
            self._script.install(serial, _nans.loads(plan), self._fetch)
            self._surroundings.restore()
        if open_paths:
            self._files.note_reset(open_paths)
        self._script.importer.check_versions()
        self._watch()
        self._serial = serial

    def _watch(self) -> None:
        checks = self._script.checks()
        self._guard = _never if checks is None else self._surroundings.guard(*checks)

    def _fetch(self, data: Data) -> Any:
        if isinstance(data, bytes):
            return data
        start = HEAD.size + data * SPAN_BYTES
        return _native.borrow(self._data[start : start + SPAN_BYTES])

    def _unpack(self, data: memoryview) -> Any:
        self._data = data
        try:
            serial, length, spans = HEAD.unpack_from(data)
            if serial != self._serial or not self._guard():
                self._install()
            tail = data[HEAD.size + spans * SPAN_BYTES + length :]
            if plain := _native.load_plain(tail):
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
        if tail[:1] == b"A":
            end = 9 + int.from_bytes(tail[1:9], "little")
            return (*_nans.loads(tail[end:]), _nans.loads(tail[9:end]))
        if tail[:1] != b"S":
            return _nans.loads(tail)
        return _SharingUnpickler(io.BytesIO(tail[1:]), self._script).load()


class _SharingUnpickler(_nans.Unpickler):
    def __init__(self, file: io.BytesIO, script: Script) -> None:
        super().__init__(file)
        self._script = script

    def persistent_load(self, place: Any) -> Any:
        is_nan = place is None or isinstance(place, str)
        return super().persistent_load(place) if is_nan else self._script.object_at(place)


def main() -> None:
    sys.modules["__main__"] = types.ModuleType("__main__")
    vars(sys.modules["__main__"])["__builtins__"] = builtins
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[attr-defined]
    _dask.is_on_worker = True
    faulthandler.enable()  # First, so that the library's handler sees a crash before it does.
    worker = Worker()
    _native.serve(worker.start, worker.call)
