"""On a worker: runs the top level of a module that the caller has run already.

The module makes its objects again, but what it did to the user's files and output is done.
"""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib.util
import io
import os
import stat
import subprocess
import sys
from typing import Any, Callable, Iterator

from . import _native
from ._modules import is_own

_WRITES = os.O_WRONLY | os.O_RDWR


def _leave_tables(action: int, table: str | None, *_: object) -> int:
    """SQLite can skip any change but a DELETE, which is therefore an error."""
    sqlite3 = sys.modules["sqlite3"]
    if action == sqlite3.SQLITE_DELETE and not str(table).startswith("sqlite_"):
        return int(sqlite3.SQLITE_DENY)
    changes = sqlite3.SQLITE_DELETE, sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE
    return int(sqlite3.SQLITE_IGNORE if action in changes else sqlite3.SQLITE_OK)


class _FileGuard:
    """Keeps the files that exist as they are. Those that the module makes here are its own."""

    def __init__(self) -> None:
        self.is_on = True
        self._made: set[tuple[int, int]] = set()
        self._diverted: list[tuple[Any, str]] = []
        self._connections: list[Any] = []

    def _mode_of_kept(self, path: Any, folder: int | None = None) -> int:
        try:
            status = os.stat(path, dir_fd=folder)
        except (OSError, TypeError, ValueError):
            return 0
        is_kept = self.is_on and (status.st_dev, status.st_ino) not in self._made
        return status.st_mode if is_kept and not isinstance(path, int) else 0

    def _note(self, path: Any, folder: int | None = None) -> None:
        with contextlib.suppress(OSError):
            status = os.stat(path, dir_fd=folder)
            self._made.add((status.st_dev, status.st_ino))

    def open(self, real: Callable[..., Any], file: Any, mode: str = "r", *a: Any, **k: Any) -> Any:
        if set(mode).isdisjoint("wxa") or isinstance(file, int):
            return real(file, mode, *a, **k)
        if not stat.S_ISREG(self._mode_of_kept(file)):
            opened = real(file, mode, *a, **k)
            self._note(opened.fileno())
            return opened
        with io.FileIO(_native.make_memfd("fallow-discarded")) as stand_in:
            opened = real(f"/proc/self/fd/{stand_in.fileno()}", mode.replace("x", "w"), *a, **k)
        self._diverted.append((opened, os.path.abspath(file)))
        return opened

    def open_descriptor(
        self, real: Callable[..., int], path: Any, flags: int, *a: Any, **k: Any
    ) -> int:
        mode = self._mode_of_kept(path, k.get("dir_fd"))
        if flags & os.O_TRUNC and flags & _WRITES and stat.S_ISREG(mode):
            return real(os.devnull, flags & _WRITES)
        descriptor = real(path, flags, *a, **k)
        if not mode:
            self._note(descriptor)
        return descriptor

    def mkdir(self, real: Callable[..., None], path: Any, *a: Any, **k: Any) -> None:
        if not self._mode_of_kept(path, k.get("dir_fd")):
            real(path, *a, **k)
            self._note(path, k.get("dir_fd"))

    def remove(self, real: Callable[..., None], path: Any, *a: Any, **k: Any) -> None:
        if not self._mode_of_kept(path, k.get("dir_fd")):
            real(path, *a, **k)

    def rename(self, real: Callable[..., None], src: Any, dst: Any, **k: Any) -> None:
        if self._mode_of_kept(src, k.get("src_dir_fd")):
            return
        if self._mode_of_kept(dst, k.get("dst_dir_fd")) and os.path.isfile(src):
            return os.unlink(src)
        real(src, dst, **k)

    def system(self, real: Callable[..., int], *a: Any, **k: Any) -> int:
        """A command whose output nobody reads is run for what it does."""
        return 0 if self._is_by_own_module() else real(*a, **k)

    def run(self, real: Callable[..., object], args: Any, *a: Any, **k: Any) -> object:
        is_read = k.get("capture_output") or k.get("stdout") == subprocess.PIPE
        if is_read or not self._is_by_own_module():
            return real(args, *a, **k)
        return subprocess.CompletedProcess(args, 0)

    def _is_by_own_module(self) -> bool:
        return self.is_on and is_own(sys._getframe(2).f_globals.get("__name__"))

    def connect(self, real: Callable[..., Any], database: Any, *a: Any, **k: Any) -> object:
        is_kept = stat.S_ISREG(self._mode_of_kept(database))
        connection = real(database, *a, **k)
        if is_kept:
            connection.set_authorizer(_leave_tables)
            self._connections.append(connection)
        return connection

    def end(self) -> None:
        """A file that is still open is one that tasks will add to."""
        self.is_on = False
        for connection in self._connections:
            with contextlib.suppress(Exception):  # It is closed.
                connection.set_authorizer(lambda *_: 0)
        for file, path in self._diverted:
            if not file.closed:
                file.flush()
                with open(path, "ab") as real:
                    os.dup2(real.fileno(), file.fileno(), inheritable=False)


@contextlib.contextmanager
def replaying() -> Iterator[None]:
    guard = _FileGuard()
    stand_ins: list[tuple[object, str, Callable[..., Any]]] = [
        (builtins, "open", guard.open),
        (io, "open", guard.open),
        (os, "open", guard.open_descriptor),
        (os, "mkdir", guard.mkdir),
        *[(os, name, guard.remove) for name in ("remove", "unlink", "rmdir")],
        *[(os, name, guard.rename) for name in ("rename", "replace")],
    ]
    stand_ins += [(os, "system", guard.system), (subprocess, "run", guard.run)]
    stand_ins += [(subprocess, name, guard.system) for name in ("call", "check_call")]
    if importlib.util.find_spec("_sqlite3"):
        stand_ins.append((importlib.import_module("sqlite3"), "connect", guard.connect))
    with contextlib.ExitStack() as undo:
        sys.stdout.flush()
        output = undo.enter_context(open(os.dup(1), "wb"))
        undo.callback(os.dup2, output.fileno(), 1)
        undo.callback(sys.stdout.flush)
        os.dup2(undo.enter_context(open(os.devnull, "wb")).fileno(), 1)
        undo.callback(guard.end)
        for module, name, method in stand_ins:
            real = getattr(module, name)
            undo.callback(setattr, module, name, real)
            setattr(module, name, functools.partial(method, real))
        yield
