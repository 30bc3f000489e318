"""Pickles for a process that need not be the script, or one of its workers."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import pickle
import sys
from pathlib import Path
from typing import Any, Iterable

import cloudpickle

from . import _native
from ._modules import own_sources
from ._pickler import PROTOCOL, find_class, key_of_class, lend_key, known_classes
from ._reach import is_made_by_import
from ._results import load

_CLASSES = "classes"
_MODULES = "modules"


@functools.lru_cache(maxsize=None)
def _from_value(data: bytes) -> type:
    kind: type = pickle.loads(data)
    return kind


def _class_named(module: str, name: str, by_value: bytes) -> type:
    """This process's own class of that name, as with plain pickles; or else a copy of the other."""
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    if isinstance(found, type):
        return found
    same = [
        each for each in known_classes() if (each.__module__, each.__qualname__) == (module, name)
    ]
    if len(same) == 1:
        return same[0]
    if not by_value:
        raise pickle.UnpicklingError(f"define {name} here, since the class cannot be pickled")
    return _from_value(by_value)


def _describe(kind: type) -> tuple[str, str, bytes]:
    try:
        return kind.__module__, kind.__qualname__, cloudpickle.dumps(kind, PROTOCOL)
    except Exception:
        return kind.__module__, kind.__qualname__, b""


class _Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value.__module__ == "__main__":
            return _class_named, _describe(value)
        return super().reducer_override(value)


def dumps(value: object) -> bytes:
    if _native.is_plain_data(value, ()):
        return pickle.dumps(value, PROTOCOL)
    _Pickler(file := io.BytesIO(), PROTOCOL).dump(value)
    return file.getvalue()


def store_classes(folder: bytes, kinds: Iterable[type]) -> None:
    """Results name the script's classes by keys, which only the script knows."""
    table = {key_of_class(kind): _describe(kind) for kind in kinds if not is_made_by_import(kind)}
    Path(os.fsdecode(folder), _CLASSES).write_bytes(pickle.dumps(table, PROTOCOL))
    for name, source in own_sources().items():
        if source and name != "__main__" and "/" not in name:
            *parts, last = name.split(".") + ["__init__"] * (source.search_path is not None)
            path = Path(os.fsdecode(folder), _MODULES, *parts, last + ".py")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(source.text)


def load_result(data: bytes, folder: str) -> Any:
    """A reader that cannot import one of the script's own modules gets the stored copy."""
    try:
        return load(data)
    except ModuleNotFoundError:
        sys.path.append(
            copies := os.path.join(os.fsdecode(_native.stored_folder(folder)), _MODULES)
        )
    try:
        return load(data)
    finally:
        sys.path.remove(copies)


def adopt_classes(folder: str) -> list[type]:
    """Their keys hold for as long as the caller keeps them."""
    kinds = []
    with contextlib.suppress(FileNotFoundError):  # The function has just been replaced.
        data = Path(os.fsdecode(_native.stored_folder(folder)), _CLASSES).read_bytes()
        for key, description in pickle.loads(data).items():
            # It is an error only if a result needs it.
            with contextlib.suppress(Exception):
                kinds.append(find_class(key) or _class_named(*description))
                lend_key(key, kinds[-1])
    return kinds
