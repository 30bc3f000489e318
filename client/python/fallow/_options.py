"""A lease's options as people write them, made ready for the library."""

from __future__ import annotations

import datetime
import os
import shlex
from typing import Any, Callable, Mapping, Union

from . import _native

Seconds = Union[float, str, datetime.timedelta]


def to_seconds(value: Seconds | None) -> float:
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    return _native.parse_seconds(value) if isinstance(value, str) else value or 0


def _to_bytes(value: float | str) -> int:
    return _native.parse_bytes(value) if isinstance(value, str) else int(value)


def _to_names(value: Any) -> list[bytes]:
    names = [value] if isinstance(value, (str, bytes, os.PathLike)) else value
    return [os.fsencode(name) for name in names]


def _to_variables(value: Any) -> list[bytes]:
    is_mapping = isinstance(value, Mapping)
    return _to_names([f"{name}={text}" for name, text in value.items()] if is_mapping else value)


def _to_command(value: Any) -> bytes:
    """Text is for the node's shell, and a list has the very words."""
    if isinstance(value, (str, bytes)):
        return os.fsencode(value)
    return os.fsencode(shlex.join(map(os.fsdecode, _to_names(value))))


def _same(value: object) -> object:
    return value


_READERS: dict[str, Callable[[Any], object]] = {
    "account": _same,
    "call_length": to_seconds,
    "longest_pause": to_seconds,
    "container": os.fsencode,
    "cores_per_worker": _same,
    "environment": _to_variables,
    "exclude": _to_names,
    "hot_for": to_seconds,
    "memory": _to_bytes,
    "min_workers": _same,
    "mounts": _to_names,
    "needs": _to_names,
    "nodes": _to_names,
    "partition": _same,
    "sandbox": _same,
    "spread": _same,
    "start_timeout": to_seconds,
    "time_limit": to_seconds,
    "transport": _same,
    "variant": _same,
    "wait": to_seconds,
    "wait_for_debugger": _same,
    "wrapper": _to_command,
}


_SHARED = "account exclude nodes partition time_limit transport wait".split()
MEMORY_READERS = {name: _READERS[name] for name in _SHARED}
MEMORY_READERS.update(size=_to_bytes, parts=_same, headroom=_to_bytes)


def read_options(
    given: Mapping[str, object], readers: Mapping[str, Callable[[Any], object]] = _READERS
) -> dict[str, object]:
    for name in given.keys() - readers.keys():
        import difflib

        guess = "".join(
            f"Did you mean {n!r}? " for n in difflib.get_close_matches(name, readers, 1)
        )
        raise TypeError(f"there is no option {name!r}. {guess}There are: {', '.join(readers)}")
    return {name: readers[name](value) for name, value in given.items() if value is not None}
