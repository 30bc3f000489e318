"""Dask's default shuffle goes through a folder in /tmp, which workers on other nodes do not see."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any

# Dask has renamed the setting. Bags and data frames both follow it.
_OLD_KEY, _NEW_KEY = "shuffle", "dataframe.shuffle.method"

is_on_worker = False
_default = contextlib.ExitStack()
_users = 0
_folders: set[str] = set()


def hold_default() -> None:
    """Has Dask shuffle with tasks until `release_default`, as its own distributed Client does."""
    global _users
    _users += 1
    config = getattr(sys.modules.get("dask"), "config", None)
    if config and not config.get(_OLD_KEY, None) and not config.get(_NEW_KEY, None):
        is_new = "method" in config.get("dataframe.shuffle", {})
        _default.enter_context(config.set({_NEW_KEY if is_new else _OLD_KEY: "tasks"}))


def release_default() -> None:
    global _users
    _users -= 1
    if _users == 0:
        _default.close()
        while _folders:
            import shutil

            shutil.rmtree(_folders.pop(), ignore_errors=True)


def reduce_shuffle_folder(folder: Any) -> Any:
    """For a graph that was built with the other default.

    A partd.File makes its folder afresh wherever it is unpickled, so a mark tells whether that is
    the first one. A new folder moves to the working directory, which nodes are likelier to share.
    """
    if not hasattr(folder, "fallow_mark"):
        import tempfile

        name = f".fallow-shuffle-{os.urandom(16).hex()}"
        is_new = os.path.dirname(folder.path) == tempfile.gettempdir() and not os.listdir(
            folder.path
        )
        with contextlib.suppress(OSError):
            if is_on_worker and is_new:
                os.mkdir(name)
                os.rmdir(folder.path)
                folder.path = os.path.abspath(name)
        folder._explicitly_given_path = True  # Or it would go with this object.
        folder.fallow_mark = os.path.join(folder.path, name)
        open(folder.fallow_mark, "x").close()
    return _open_shuffle_folder, (type(folder), folder.__getstate__(), folder.fallow_mark)


def _open_shuffle_folder(kind: type, state: object, mark: str) -> object:
    if is_on_worker and not os.path.exists(mark):
        raise FileNotFoundError(
            f"Dask shuffles through {os.path.dirname(mark)}, which the workers do not share. "
            "Import dask before the Executor is made and build the graph after that, pass "
            "shuffle='tasks', or set Dask's temporary_directory to a shared folder"
        )
    if not is_on_worker and os.path.basename(mark) == os.path.basename(os.path.dirname(mark)):
        _folders.add(os.path.dirname(mark))
    folder: Any = object.__new__(kind)
    folder.__setstate__(state)
    folder.fallow_mark = mark
    return folder
