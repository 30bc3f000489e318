"""Calls that are written down for the agent, which starts workers for them later."""

from __future__ import annotations

from typing import Any, Callable, Iterable

from . import _native, _portable
from ._calls import Encoder, Task
from ._executor import lease_options, worker_command
from ._names import name_of_task
from ._options import Seconds, to_seconds


class StoredCalls:
    def __init__(
        self,
        main: str,
        max_workers: int | None,
        initializer: Callable[..., object] | None,
        initargs: Iterable[object],
        policy: tuple[Seconds | None, int, bool],
        options: dict[str, Any],
    ) -> None:
        """`main` is the function of `_stored_worker` that the workers run."""
        if policy[1] < 0 or to_seconds(policy[0]) < 0:
            raise ValueError("timeout and retries must not be negative")
        self.encoder = Encoder()
        each_call = to_seconds(policy[0]), policy[1], policy[2]
        lease = lease_options(self.encoder, max_workers, initializer, initargs, each_call, options)
        self.setup = _native.LeaseSetup(lease, worker_command("_stored_worker", main), *each_call)
        self.encoder.lend_from(bytearray, None)
        self.draft = _native.CallDraft()

    def write(self, task: Task, inputs: Iterable[Any]) -> str:
        """Returns the function's name."""
        if task.makes_tasks():
            raise ValueError(
                "a function that the agent runs cannot use `fallow.current_executor()`. Detach "
                "the script itself, with `fallow run --detach`"
            )
        task.has_graph = False
        add, plans = self.draft.add, set()
        for place, args in enumerate(inputs):
            plan, tail = task.encode(args, {}, place)
            add(plan.head, tail)
            plans.add(plan)
        classes = {kind for plan in plans for kind in plan.carried.classes}
        _portable.store_classes(self.draft.path(), classes)
        return name_of_task(task.capture.task.value).decode(errors="replace")
