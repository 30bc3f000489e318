"""A cluster of dask.distributed whose workers run on leased cores."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import copy
import functools
import ipaddress
import logging
import socket
import time
from typing import Any, Awaitable, Callable, Mapping

import dask.config
import distributed
import psutil
from distributed import Status
from distributed.deploy.spec import ProcessInterface, SpecCluster

from . import _dask_worker
from ._adapter import AdapterExecutor
from ._errors import Error, ErrorCode
from ._options import read_options

__all__ = ["Cluster"]

logger = logging.getLogger(__name__)

# Each worker is a lease, and Dask would ask for one for each task that waits.
_DEFAULT_MAXIMUM = 256
_PAUSE_AFTER_LOSS = 0.5
_MOST_FAILED_STARTS = 3
# These say nothing about the worker or its tasks.
_TAKEN_AWAY = {ErrorCode.RECLAIMED, ErrorCode.NODE_LOST, ErrorCode.LEASE_ENDED}
_NOT_NOW = {ErrorCode.NO_CAPACITY, ErrorCode.UNREACHABLE}


def _own_address() -> str:
    """One that the nodes are likely to reach. Many machines give their own name to loopback."""
    addresses = []
    with contextlib.suppress(OSError):
        addresses.append(socket.gethostbyname(socket.gethostname()))
    interfaces = psutil.net_if_addrs()
    for name, state in psutil.net_if_stats().items():
        if state.isup:
            addresses += [a.address for a in interfaces.get(name, ()) if a.family == socket.AF_INET]
    return next((a for a in addresses if not ipaddress.ip_address(a).is_loopback), "127.0.0.1")


class _Scheduler(distributed.Scheduler):
    def __init__(self, stop_worker: Callable[[object], Awaitable[None]], **options: Any) -> None:
        self._stop_worker = stop_worker
        # By a worker's name, the tasks that it had when it went, with their deaths until then.
        self._interrupted: dict[object, list[tuple[Any, int]]] = {}
        super().__init__(**options)

    def start_http_server(
        self, routes: Any, dashboard_address: Any, *args: Any, **more: Any
    ) -> None:
        """It has no authentication, so there is none unless it was asked for."""
        if dashboard_address is not None:
            super().start_http_server(routes, dashboard_address, *args, **more)

    async def remove_worker(self, address: str, **options: Any) -> Any:
        if worker := self.workers.get(address):
            self._interrupted[worker.name] = [(task, task.suspicious) for task in worker.processing]
        return await super().remove_worker(address, **options)

    def identity(self, *args: Any, **options: Any) -> Any:
        """A client restarts only a worker that has a nanny. We do that job for ours."""
        identity = super().identity(*args, **options)
        for worker in identity["workers"].values():
            worker["nanny"] = worker["nanny"] or self.address
        return identity

    async def restart(self, *_: Any, timeout: float = 30, **options: Any) -> None:
        """In Dask 2022, the base class does not call `restart_workers`."""
        names, wait = self._names_of(None), options.pop("wait_for_workers", True)
        await super().restart(timeout=timeout, wait_for_workers=False, **options)
        if not hasattr(distributed.Scheduler, "restart_workers"):
            await self._replace(names)
        if wait:
            await self._wait_until_back(names, timeout, may_raise=True)

    async def restart_workers(
        self,
        workers: list[str] | None = None,
        *,
        timeout: float | None = 30,
        wait_for_workers: bool = True,
        on_error: str = "raise",
        **_: object,
    ) -> dict[str, str]:
        await self._replace(names := self._names_of(workers))
        if not wait_for_workers:
            return dict.fromkeys(names, "OK")
        return await self._wait_until_back(names, timeout, on_error == "raise")

    async def broadcast(self, *args: Any, msg: dict[str, Any], **options: Any) -> Any:
        """It is how a client of Dask 2022 restarts some workers."""
        if msg["op"] == "restart" and options.get("nanny"):
            return await self.restart_workers(options["workers"], timeout=msg["timeout"])
        return await super().broadcast(*args, msg=msg, **options)

    def _names_of(self, addresses: list[str] | None) -> dict[str, object]:
        if unknown := set(addresses or ()) - self.workers.keys():
            raise ValueError(f"the cluster has no worker {', '.join(map(str, unknown))}")
        return {a: self.workers[a].name for a in (self.workers if addresses is None else addresses)}

    async def _replace(self, names: dict[str, object]) -> None:
        for name in names.values():
            await self.note_end(name, may_blame_tasks=False)
        await asyncio.gather(*map(self._stop_worker, names.values()))

    async def _wait_until_back(
        self, names: dict[str, object], timeout: float | None, may_raise: bool
    ) -> dict[str, str]:
        start = time.monotonic()
        while missing := [address for address in names if names[address] not in self.aliases]:
            if timeout is not None and time.monotonic() > start + timeout:
                break
            await asyncio.sleep(0.05)
        if missing and may_raise:
            raise TimeoutError(
                f"{len(missing)} of {len(names)} workers were not back after {timeout} s. They "
                "may be waiting for free cores: pass a longer timeout"
            )
        return {address: "timed out" if address in missing else "OK" for address in names}

    async def note_end(self, name: object, may_blame_tasks: bool) -> bool:
        """Returns whether that worker had joined. Dask fails a task that sees too many die."""
        if address := self.aliases.get(name):  # A lost node closes no connection.
            await self.remove_worker(address, stimulus_id=f"fallow-worker-ended-{name}")
        interrupted = self._interrupted.pop(name, None)
        for task, deaths in [] if may_blame_tasks else interrupted or []:
            task.suspicious = min(task.suspicious, deaths)
        return interrupted is not None


class _LeasedWorker(ProcessInterface):
    """Keeps one worker of Dask running until it is closed. It has a lease to itself, since a
    lease cannot shrink."""

    def __init__(self, address: str, name: object, cluster: Cluster, **_: object) -> None:
        super().__init__()
        self._scheduler_address = address
        self._name = name
        self._owner = cluster
        self._executor: concurrent.futures.Future[AdapterExecutor] | None = None

    async def start(self) -> None:
        self._owner._failures.pop(self._name, None)  # Names are used again.
        self._supervisor = asyncio.ensure_future(self._supervise())
        await super().start()

    async def close(self) -> None:
        self._supervisor.cancel()
        if self._owner.status == self._owner.scheduler.status == Status.running:
            await self._owner.scheduler.retire_workers(names=[self._name], close_workers=False)
        await self._release()
        await self._owner.scheduler.note_end(self._name, may_blame_tasks=False)
        await super().close()

    async def _release(self) -> None:
        made, self._executor = self._executor, None
        if made and not made.cancel():
            with contextlib.suppress(Exception):  # Whoever waited for it has had the error.
                executor = await asyncio.wrap_future(made)
                await asyncio.to_thread(executor.abort)

    async def _run_once(self) -> None:
        if self._executor is None:
            self._executor = self._owner._leasing.submit(self._owner._lease)
        executor = await asyncio.wrap_future(self._executor)
        # It may have to take a new lease, which blocks.
        submitted: concurrent.futures.Future[Any] = self._owner._leasing.submit(
            lambda: executor.submit(_dask_worker.serve, self._scheduler_address, self._name)
        )
        call: concurrent.futures.Future[None] = await asyncio.wrap_future(submitted)
        await asyncio.wrap_future(call)

    async def _supervise(self) -> None:
        owner, failed_starts = self._owner, 0
        while owner.scheduler.status == Status.running:
            error = None
            try:
                await self._run_once()
            except Exception as failure:
                error = failure
            code = error.code if isinstance(error, Error) else None
            had_joined = await owner.scheduler.note_end(self._name, code not in _TAKEN_AWAY)
            if had_joined:
                failed_starts = 0
                if error and code not in _TAKEN_AWAY:
                    logger.warning("Dask worker %s is replaced: %s", self._name, error)
            elif error and code not in _TAKEN_AWAY:
                failed_starts += not (owner._has_started and code in _NOT_NOW)
                if failed_starts >= (_MOST_FAILED_STARTS if owner._has_started else 1):
                    await self._release()
                    return owner._note_failure(self._name, error)
            if code == ErrorCode.NO_CAPACITY or self._executor and self._executor.exception():
                await self._release()
            await asyncio.sleep(_PAUSE_AFTER_LOSS)
        await self._release()


class Cluster(SpecCluster):
    """A scheduler in this process, and workers on leased cores. All connections use mutual TLS.

    It returns once the first of `n_workers` has joined. `options` are those of a lease, such as
    `cores_per_worker`, `memory` and `partition`.
    """

    loop: Any
    scheduler: Any

    def __init__(
        self,
        n_workers: int = 0,
        *,
        threads_per_worker: int | None = None,
        host: str | None = None,
        interface: str | None = None,
        dashboard_address: str | None = None,
        security: Any = None,
        scheduler_options: Mapping[str, Any] = {},
        worker_options: Mapping[str, Any] = {},
        silence_logs: int = logging.WARNING,
        name: str | None = None,
        asynchronous: bool = False,
        loop: Any = None,
        **options: Any,
    ) -> None:
        self.status = Status.created  # For __del__, should we raise.
        if n_workers < 0:
            raise ValueError("n_workers must not be negative")
        lease: dict[str, Any] = read_options(options)
        if security is None or security is True:
            security = distributed.Security.temporary()
        if not getattr(security, "require_encryption", False):
            raise ValueError(
                "without TLS, any user of the cluster could run code as you. Leave `security` out, "
                "or pass a distributed.Security with require_encryption=True"
            )
        shared = {"security": security, "protocol": "tls", "interface": interface}
        scheduler = shared | {
            "host": host or (None if interface else _own_address()),
            "port": 0,
            "dashboard": dashboard_address is not None,
            "dashboard_address": dashboard_address,
        }
        # SpecCluster reads these to scale by cores or memory.
        size = {"nthreads": threads_per_worker or lease.get("cores_per_worker", 1)}
        size |= {"memory_limit": lease["memory"]} if "memory" in lease else {}
        worker = shared | size | {"silence_logs": silence_logs, "death_timeout": 30}
        self._worker_settings = copy.deepcopy(dask.config.config), worker | dict(worker_options)
        # Dask would wait for a paused worker, and for the data that it has.
        self._lease_options = {"longest_pause": 0} | options | {"min_workers": 0}
        self._leasing = concurrent.futures.ThreadPoolExecutor(1, "fallow-dask")
        self._first_size = n_workers
        self._has_started = False
        self._failures: dict[object, Exception] = {}
        super().__init__(
            scheduler={
                "cls": functools.partial(_Scheduler, self._stop_worker),
                "options": scheduler | dict(scheduler_options),
            },
            worker={"cls": functools.partial(_LeasedWorker, cluster=self), "options": size},
            security=security,
            silence_logs=silence_logs,
            name=name,
            asynchronous=asynchronous,
            loop=loop,
        )

    def adapt(self, *args: Any, **options: Any) -> Any:
        if len(args) < 3 and not any(name.startswith("maximum") for name in options):
            options["maximum"] = max(_DEFAULT_MAXIMUM, options.get("minimum") or 0)
        return super().adapt(*args, **options)

    def _lease(self) -> AdapterExecutor:
        # Once it runs, it asks for as long as it lasts, and each new try would print why it waits.
        patience = {"wait": "24h"} if self._has_started else {}
        return AdapterExecutor(
            1,
            _dask_worker.prepare,
            self._worker_settings,
            repeatable=False,
            max_tasks_per_child=1,
            **self._lease_options | patience,
        )

    async def _start(self) -> None:
        await super()._start()
        if self._has_started:
            return
        self.scale(self._first_size)
        while len(self._failures) < len(self.worker_spec) and not self.scheduler.workers:
            await asyncio.sleep(0.01)
        if self._failures and not self.scheduler.workers:
            error = next(iter(self._failures.values()))
            await self._close()
            raise error
        self._has_started = True

    async def _stop_worker(self, name: object) -> None:
        """With its lease, so that it need not answer. It is then replaced as any other is."""
        if worker := self.workers.get(name):
            await worker._release()

    def _note_failure(self, name: object, error: Exception) -> None:
        self._failures[name] = error
        if not self._has_started:
            return
        logger.error("Dask worker %s cannot start: %s", name, error)
        if self.worker_spec.keys() <= self._failures.keys():
            logger.error("No Dask worker can start, so the cluster closes")
            self.loop.add_callback(self._close)  # Or its clients would wait for ever.

    def _update_worker_status(self, op: str, msg: Any) -> None:
        """SpecCluster's gives up on a worker that is not back within seconds."""
        super(SpecCluster, self)._update_worker_status(op, msg)
