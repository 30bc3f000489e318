"""A worker of dask.distributed, as one long call."""

from __future__ import annotations

import asyncio
import contextlib
import resource
import signal
from pathlib import Path
from typing import Any

import dask.config
import distributed
from distributed.comm.addressing import get_address_host
from distributed.utils import get_ip

_settings: dict[str, Any] = {}


class _Worker(distributed.Worker):
    def start_http_server(self, *_: object, **__: object) -> None:
        """It would show the logs and the tasks' names to anybody."""


def _memory_limit() -> int | str:
    """The lease's, so that Dask spills before the worker is killed. Dask sees only the node's."""
    limits = [resource.getrlimit(resource.RLIMIT_DATA)[0]]
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(f"/sys/fs/cgroup/{controllers}{path}", name).read_text()))
    return min((n for n in limits if 0 < n < distributed.system.MEMORY_LIMIT), default="auto")


def prepare(config: dict[str, Any], options: dict[str, Any]) -> None:
    """The initializer. Unlike a call's, its arguments travel encrypted, and they hold a key."""
    dask.config.update(dask.config.config, config)
    _settings.update({"memory_limit": _memory_limit()} | options)


def serve(scheduler: str, name: object) -> None:
    """Returns when the worker has closed."""
    if not _settings["interface"]:  # Or it would listen on all.
        _settings.setdefault("host", get_ip(get_address_host(scheduler)))

    async def run() -> None:
        is_stopped = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, is_stopped.set)
        worker = _Worker(scheduler, name=name, **_settings)

        async def work() -> None:
            await worker
            await worker.finished()

        async def retire() -> None:
            await is_stopped.wait()
            if worker.status in (distributed.Status.running, distributed.Status.paused):
                await worker.scheduler.retire_workers(
                    workers=[worker.address], close_workers=False, remove=True
                )

        ends = [asyncio.ensure_future(work()), asyncio.ensure_future(retire())]
        done, _ = await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        if is_stopped.is_set():  # Closing would wait for the tasks that run, and a job may wait.
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
        done.pop().result()

    asyncio.run(run())
