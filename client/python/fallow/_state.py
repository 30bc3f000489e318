"""Durable state, which the user's agent keeps."""

from __future__ import annotations

import concurrent.futures
import numbers
import operator
import pickle
from typing import Any, Iterator, NoReturn

from . import _native, _portable
from ._options import Seconds, to_seconds

_GET, _KEYS, _WATCH, _LOCK, _UNLOCK, _PUT, _DELETE, _COMPARE_AND_SET, _ADD = range(1, 10)
_BYTES, _TEXT, _INTEGER, _REAL, _PICKLE = range(5)


def _encode(value: object) -> tuple[bytes, int]:
    """Plain values stay readable for the shell and for C."""
    if type(value) is bytes:
        return value, _BYTES
    if type(value) is str:
        return value.encode(errors="surrogatepass"), _TEXT
    is_number = type(value) is int or type(value).__module__ == "numpy"
    if is_number and isinstance(value, numbers.Integral) and hasattr(value, "__index__"):
        return b"%d" % operator.index(value), _INTEGER
    if isinstance(value, float) and (type(value) is float or is_number):
        return float.__repr__(value).encode(), _REAL
    return _portable.dumps(value), _PICKLE


def _decode(data: bytes | None, kind: int) -> Any:
    if data is None or kind == _BYTES:
        return data
    if kind == _TEXT:
        return data.decode(errors="surrogatepass")
    return pickle.loads(data) if kind == _PICKLE else int(data) if kind == _INTEGER else float(data)


def _are_equal(one: Any, other: Any) -> bool:
    try:
        return bool(one == other)
    except ValueError:  # They have arrays.
        return _encode(one) == _encode(other)


def _name_of(text: str, what: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a string, and not {type(text).__name__}")
    if "\0" in text:
        raise ValueError(f"{what} must have no NUL")
    return text.encode(errors="surrogateescape")


class State:
    """A named set of keys, for all of a user's processes and calls.

    Operations are linearizable, and on disk when they return.
    """

    __module__ = "fallow"

    def __init__(self, name: str) -> None:
        _name_of(name, "a state's name")
        self.name = name

    def __repr__(self) -> str:
        return f"fallow.State({self.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return State, (self.name,)

    def __contains__(self, key: str) -> bool:
        return self._use(_GET, key)[0]

    def get(self, key: str, default: Any = None) -> Any:
        _, data, kind, _ = self._use(_GET, key)
        return default if data is None else _decode(data, kind)

    def put(self, key: str, value: object) -> None:
        self._use(_PUT, key, *_encode(value))

    def delete(self, key: str) -> bool:
        """Returns whether it had a value."""
        return self._use(_DELETE, key)[0]

    def compare_and_set(self, key: str, expected: object, value: object) -> bool:
        """Puts `value` if the key's equals `expected`, which is None for a key that has none."""
        new = _encode(value)
        while True:
            _, data, kind, _ = self._use(_GET, key)
            if not _are_equal(_decode(data, kind), expected) and (data, kind) != _encode(expected):
                return False
            if self._use(_COMPARE_AND_SET, key, *new, expected=data)[0]:
                return True

    def add(self, key: str, amount: int = 1) -> int:
        """Adds to a whole number of 64 bits, which starts at 0. Returns the sum."""
        if not -(1 << 63) <= (amount := operator.index(amount)) < 1 << 63:
            raise OverflowError("the amount does not fit 64 bits")
        return self._use(_ADD, key, number=amount)[3]

    def keys(self, prefix: str = "") -> list[str]:
        """In the order of their bytes."""
        data = self._use(_KEYS, prefix)[1] or b""
        return data.decode(errors="surrogateescape").split("\0")[:-1]

    def watch(self, key: str, timeout: Seconds | None = None) -> Iterator[Any]:
        """Gives the value now, or None, and then whenever it differs from the last that it gave.

        Raises TimeoutError if it stays the same for `timeout`.
        """
        _, data, kind, _ = self._use(_GET, key)
        return self._changes(key, data, kind, timeout)

    def lock(self, key: str, timeout: Seconds | None = None) -> Lock:
        """Returns once it is held. Use it in a `with`."""
        if not (fence := self._use(_LOCK, key, timeout=timeout)[3]):
            raise concurrent.futures.TimeoutError(f"another still holds the lock {key!r}")
        return Lock(self, key, fence)

    def _changes(
        self, key: str, data: bytes | None, kind: int, timeout: Seconds | None
    ) -> Iterator[Any]:
        has_changed = True
        while has_changed:
            yield _decode(data, kind)
            has_changed, data, kind, _ = self._use(_WATCH, key, expected=data, timeout=timeout)
        raise concurrent.futures.TimeoutError(f"{key!r} has not changed")

    def _use(
        self,
        what: int,
        key: str,
        value: bytes | None = None,
        kind: int = _BYTES,
        expected: bytes | None = None,
        number: int = 0,
        timeout: Seconds | None = None,
    ) -> tuple[bool, bytes | None, int, int]:
        names = _name_of(self.name, "a state's name"), _name_of(key, "a key")
        seconds = -1 if timeout is None else max(to_seconds(timeout), 0)
        return _native.use_state(what, *names, value, kind, expected, number, seconds)


class Lock:
    """It also ends with its process, or with its call."""

    def __init__(self, state: State, key: str, fence: int) -> None:
        self._state, self._key = state, key
        self._is_held = True
        self.fence = fence
        """Above that of every earlier holder."""

    def release(self) -> None:
        """Raises if the lock had passed to another."""
        if self._is_held:
            self._is_held = False
            self._state._use(_UNLOCK, self._key, number=self.fence)

    def __enter__(self) -> Lock:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a lock cannot be sent. Send its `fence`")
