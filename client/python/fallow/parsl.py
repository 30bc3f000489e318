"""A Parsl executor whose workers are leased."""

from __future__ import annotations

import sys
from concurrent.futures import Future
from typing import Any, Callable

from parsl.executors.base import ParslExecutor
from parsl.executors.errors import InvalidResourceSpecification
from parsl.utils import RepresentationMixin

from ._adapter import AdapterExecutor

__all__ = ["FallowExecutor"]


class FallowExecutor(ParslExecutor, RepresentationMixin):  # type: ignore[misc]
    """Holds up to `max_workers` from `parsl.load` until its cleanup.

    `options` are those of `fallow.Executor`. The other arguments are as in Parsl's own executors.
    """

    def __init__(
        self,
        label: str = "fallow",
        max_workers: int | None = None,
        storage_access: list[Any] | None = None,
        working_dir: str | None = None,
        remote_monitoring_radio: Any = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self.label = label
        self.max_workers = max_workers
        self.storage_access = storage_access
        self.working_dir = working_dir
        self.remote_monitoring_radio = remote_monitoring_radio
        self._options = options
        self._executor: AdapterExecutor | None = None

    def start(self) -> None:
        super().start()
        self._executor = AdapterExecutor(self.max_workers, **self._options)

    def submit(
        self,
        func: Callable[..., Any],
        resource_specification: dict[str, Any],
        /,
        *args: Any,
        **kwargs: Any,
    ) -> Future[Any]:
        if resource_specification:
            raise InvalidResourceSpecification(
                set(resource_specification),
                "The workers of a FallowExecutor are all alike. Give it cores_per_worker or "
                "memory, and use one executor for each size",
            )
        if self._executor is None:
            raise RuntimeError("this FallowExecutor has not been started: pass it to parsl.load")
        return self._executor.submit(func, *args, **kwargs)

    def shutdown(self) -> None:
        """Waits for the apps that have been launched, unless Ctrl-C has brought us here."""
        error = sys.exc_info()[1] or getattr(sys, "last_value", None)
        try:
            if self._executor:
                self._executor.__exit__(None, error, None)
        finally:
            super().shutdown()
