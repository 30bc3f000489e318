"""Batches that the user's agent runs, with or without this process."""

from __future__ import annotations

import concurrent.futures
import math
import os
import time
from typing import Any, Callable, Iterable, Iterator

from . import _native, _portable
from ._errors import Error, ErrorCode
from ._options import Seconds, to_seconds
from ._stored import StoredCalls

_TOOLS, _FILES, _PYTHON = range(3)
_CANCEL, _RETRY, _REMOVE = range(3)
_PAGE = 4096


def _deadline_after(timeout: Seconds | None) -> float:
    return math.inf if timeout is None else time.monotonic() + to_seconds(timeout)


class Batch:
    """A detached batch, by its name. Any process of its user's may have one."""

    __module__ = "fallow"

    def __init__(self, name: str) -> None:
        self.name = name
        self.status()

    def __repr__(self) -> str:
        return f"fallow.Batch({self.name!r})"

    def __str__(self) -> str:
        return self.name

    def status(self) -> _native.BatchStatus:
        """Has `state`, `total`, `done`, `failed`, `workers`, `reason` and `has_ended`."""
        return _native.get_batch(self.name, 0)

    def wait(self, timeout: Seconds | None = None) -> _native.BatchStatus:
        """Returns its status once it has ended."""
        deadline, status = _deadline_after(timeout), self.status()
        while not status.has_ended:
            status = self._await(status.total + 1, deadline)
        return status

    def results(
        self, timeout: Seconds | None = None, *, return_exceptions: bool = False
    ) -> Iterator[Any]:
        """In the order of the inputs, waiting for each. For `fallow run`, what each has printed."""
        status = self.status()
        if status._kind == _FILES:
            raise ValueError(f"the results of {self.name!r} are the files in its output folder")
        return self._results(status, _deadline_after(timeout), return_exceptions)

    def cancel(self) -> None:
        """Stops it. What is done stays."""
        _native.change_batch(self.name, _CANCEL)

    def retry(self) -> None:
        """Runs the items that have failed or have not run."""
        _native.change_batch(self.name, _RETRY)

    def remove(self) -> None:
        """Forgets it, with its results. It must have ended."""
        _native.change_batch(self.name, _REMOVE)

    def _await(self, finished: int, deadline: float) -> _native.BatchStatus:
        if time.monotonic() >= deadline:
            raise concurrent.futures.TimeoutError(f"{self.name!r} has not ended, and goes on")
        return _native.get_batch(self.name, finished)

    def _results(
        self, status: _native.BatchStatus, deadline: float, return_exceptions: bool
    ) -> Iterator[Any]:
        classes = _portable.adopt_classes(status._folder)
        for item in self._items(status, deadline):
            try:
                result = self._outcome(status, *item)
            except Exception as error:
                if not return_exceptions or item[1] is None:
                    raise
                result = error
            yield result
        del classes

    def _items(self, status: _native.BatchStatus, deadline: float) -> Iterator[tuple[Any, ...]]:
        folder, wanted, start, most = status._folder, 0, 0, _PAGE
        while wanted < status.total:
            before = wanted
            items = _native.read_items(status, start, most)
            if self.status()._folder != folder:
                raise Error(
                    ErrorCode.CANCELLED, f"{self.name!r} has been replaced by another batch"
                )
            for index, number, *rest in items:
                if index != wanted:
                    break
                yield number, *rest
                wanted, start = wanted + 1, number + 1
            most = min(_PAGE, 1 + 4 * (wanted - before))
            if wanted == before and status.has_ended:
                why = status.reason or f"it is {status.state}"
                text = f"{self.name!r} has no result after its first {wanted}: {why}. Retry it"
                raise Error(ErrorCode.CANCELLED, text)
            if wanted == before:
                status = self._await(status.done + status.failed + 1, deadline)

    def _outcome(
        self,
        status: _native.BatchStatus,
        number: int,
        failure: str | None,
        is_in_file: bool,
        data: bytes,
    ) -> Any:
        is_python = status._kind == _PYTHON
        if failure is not None and not (is_python and data):
            raise Error(ErrorCode.FUNCTION_FAILED, f"item {number} of {self.name!r}: {failure}")
        if is_in_file:
            with open(os.fsdecode(data), "rb") as file:
                data = file.read()
        return _portable.load_result(data, status._folder) if is_python else data


def detach(
    fn: Callable[..., object],
    *iterables: Iterable[Any],
    name: str | None = None,
    max_workers: int | None = None,
    initializer: Callable[..., object] | None = None,
    initargs: Iterable[object] = (),
    timeout: Seconds | None = None,
    retries: int = 0,
    repeatable: bool = True,
    **options: Any,
) -> Batch:
    """As `Executor.map`, but the agent makes the calls. It returns once they are on disk."""
    if not iterables:
        raise TypeError("give the inputs after the function, as for `map`")
    options.setdefault("wait", math.inf)
    policy = timeout, retries, repeatable
    calls = StoredCalls("serve_detached", max_workers, initializer, initargs, policy, options)
    label = calls.write(*calls.encoder.mapping(fn, iterables))
    return Batch(calls.draft.submit(name or "", label, calls.setup))
