"""The files that the user's code leaves open for writing."""

from __future__ import annotations

import builtins
import contextlib
import functools
import gc
import io
import os
import sys
import weakref
from typing import Any, Callable, Iterable

_MOST_EMPTIED = 32
_BUFFERED = io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom
# These write their last part only when they are closed.
_ARCHIVES = "gzip", "bz2", "lzma", "zipfile", "tarfile"
_ARCHIVE_CLASSES = "GzipFile", "BZ2File", "LZMAFile", "ZipFile", "TarFile"


def _is_open_on_disk(file: io.IOBase) -> bool:
    try:
        return file.writable() and file.fileno() > 2
    except ValueError:  # It is closed, or has no descriptor.
        return False


def size_of(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return 0


def buffered_among(values: Iterable[Any]) -> list[io.IOBase]:
    """The files that are open for writing, and may hold back what they were given."""
    return [each for each in values if type(each) in _BUFFERED and _is_open_on_disk(each)]


def path_written_by(value: Any) -> str:
    """Of an open file or an SQLite connection; otherwise empty."""
    path = ""
    if isinstance(value, (*_BUFFERED, io.FileIO)) and _is_open_on_disk(value):
        path = os.readlink(f"/proc/self/fd/{value.fileno()}")
    elif (sqlite3 := sys.modules.get("sqlite3")) and isinstance(value, sqlite3.Connection):
        with contextlib.suppress(sqlite3.Error):  # It is closed, or another thread's.
            cursor = sqlite3.Connection.cursor(value)
            cursor.row_factory = None
            path = os.fsdecode(cursor.execute("pragma database_list").fetchone()[2])
    return path if os.path.isfile(path) else ""


def use_callers_file(value: Any, name: object, path: str) -> None:
    """A module's import on a worker may have chosen another name, as by the time of day."""
    if (own := path_written_by(value)) in ("", path):
        return
    if not isinstance(value, io.IOBase):
        raise RuntimeError(
            f"{name!r} is connected to {path} in the script, and to {own} on the worker, which "
            "imported its module again. Connect within the task, or in the initializer"
        )
    value.flush()
    with io.FileIO(path, "a") as callers:
        os.dup2(callers.fileno(), value.fileno(), inheritable=False)


def refuse_open_archives() -> None:
    modules = zip(map(sys.modules.get, _ARCHIVES), _ARCHIVE_CLASSES)
    kinds = {getattr(module, name) for module, name in modules if module}
    for archive in (each for each in gc.get_objects() if type(each) in kinds):
        parts = vars(archive).values()
        if not getattr(archive, "closed", False) and any(
            type(part) in _BUFFERED and _is_open_on_disk(part) for part in parts
        ):
            raise RuntimeError(
                f"it leaves a {type(archive).__name__} open for writing, and a worker never closes "
                "it. Open and close the file within each task"
            )


class OpenFiles:
    """A worker's. Nothing else would flush them, since it is killed and never exits."""

    def __init__(self) -> None:
        self.open: dict[weakref.ref[io.IOBase], str] = {}
        """Each with its path, if it was opened with mode "w"."""
        self.emptied: dict[str, int] = {}
        """The last paths that were opened so, each with `count_emptied` after that."""
        self.count_emptied = 0
        self._cuts: dict[str, tuple[int, int]] = {}
        self._logs: set[str] = set()
        self._dropped: set[str] = set()
        for module in (builtins, io):
            vars(module)["open"] = functools.partial(self._open, module.open)

    def find_all(self) -> None:
        """Also those that were opened in some other way."""
        for file in buffered_among(gc.get_objects()):
            self.open.setdefault(weakref.ref(file, self._forget), "")

    def flush(self) -> None:
        for reference in list(self.open):
            if (file := reference()) is not None and _is_open_on_disk(file):
                file.flush()
            else:
                self._forget(reference)

    def paths(self) -> set[str]:
        self.flush()
        return set(self.open.values())

    def note_reset(self, paths_before: set[str]) -> None:
        """Undoing a task's changes has closed some, which the next task may want to start anew."""
        self._dropped |= paths_before - self.paths()

    def take_over(self, path: str, size: int) -> None:
        """Of a file that an earlier try began. What lies past that size is removed if this try
        appends to it. Until then it stays, since that try may have written the file anew."""
        self._note_emptied(path)
        if (found := size_of(path)) > size:
            self._cuts[path] = size, found

    def size_to_keep(self, path: str) -> int:
        size, found = self._cuts.get(path, (0, -1))
        return size if (now := size_of(path)) == found else now

    def _note_emptied(self, path: str) -> None:
        self.count_emptied += 1
        self.emptied.pop(path, None)
        self.emptied[path] = self.count_emptied
        if len(self.emptied) > _MOST_EMPTIED:
            del self.emptied[next(iter(self.emptied))]

    def _cut(self, path: str, is_appended_to: bool) -> None:
        if path in self._cuts:
            if is_appended_to and (size := self.size_to_keep(path)) < size_of(path):
                os.truncate(path, size)
            del self._cuts[path]

    def _forget(self, reference: weakref.ref[io.IOBase]) -> None:
        self.open.pop(reference, None)

    def _open(self, real: Callable[..., Any], file: Any, mode: str = "r", *a: Any, **k: Any) -> Any:
        if mode in ("r", "rb"):
            return real(file, mode, *a, **k)
        is_path = isinstance(file, (str, bytes, os.PathLike))
        if is_path and self._cuts and "r" not in mode:
            self._cut(os.path.abspath(os.fsdecode(file)), "a" in mode)
        path = os.path.abspath(os.fsdecode(file)) if is_path and "w" in mode else ""
        if path and sys._getframe(1).f_globals.get("__name__") == "logging":
            # Each task sets its handlers up again, where a loop would do that once.
            mode = mode.replace("w", "a") if path in self._logs else mode
            self._logs.add(path)
        elif path and path in self._dropped and os.path.isfile(path):
            raise RuntimeError(
                f"opening {path} with mode 'w' would erase what an earlier task wrote to it. That "
                "task left it open in a global, and globals are reset between tasks. Open it in "
                "the initializer, or with mode 'a'"
            )
        opened = real(file, mode, *a, **k)
        self.open[weakref.ref(opened, self._forget)] = path
        if path:
            self._note_emptied(path)
        return opened
