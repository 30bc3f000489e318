"""`put`, `task` and `actor`, for an executor and for the tasks that it runs."""

from __future__ import annotations

import weakref
from concurrent.futures import Future
from typing import Any, Callable

from . import _native
from ._actors import Actor
from ._calls import Encoder
from ._inputs import BUFFERS_HEAD, BUFFERS_MARK, Dependent
from ._names import name_of
from ._planner import Prepared
from ._refs import Ref, Watcher
from ._results import dump_failure, dump_result, dump_to_put

_TASK, _ACTOR, _METHOD = range(3)


class LeaseGraph(_native.Graph):
    """The graph of a lease, in the process that holds it."""

    def __init__(self, lease: _native.Lease) -> None:
        super().__init__(lease)
        self.watcher = Watcher()
        self._promises: weakref.WeakKeyDictionary[Future[Any], Ref] = weakref.WeakKeyDictionary()

    def adopt(self, future: Future[Any]) -> Ref:
        """Gives a Ref that ends as a future that is none of this graph's does."""
        if (known := self._promises.get(future)) is not None:
            return known
        ref: Ref = self.promise(None)
        self._promises[future] = ref
        future.add_done_callback(lambda ended: self._pass_on(ended, ref))
        return ref

    def _pass_on(self, future: Future[Any], ref: Ref) -> None:
        if future.cancelled():
            ref.cancel()
            return
        # Raising it would make a cycle of the future and its traceback.
        error = future.exception()
        try:
            if error is None:
                return self.fulfil(ref._id, dump_result(future.result()))
        except Exception as failure:
            error = failure
        self.reject(ref._id, dump_failure(error, "in a future that the task depends on"))


class TaskSubmitter:
    _encoder: Encoder
    _policy: tuple[float, int, bool]
    _nests = False
    """Whether a task may wait on a worker. Only the graph then knows what may run there."""

    def put(self, value: object) -> Ref:
        """Copies the value now. It goes once to each node whose tasks use it, and is read-only."""
        ref: Ref = self._open_graph().put(*dump_to_put(value))
        return ref

    def task(self, fn: Callable[..., object], /, *args: Any, **kwargs: Any) -> Ref:
        """Runs `fn` once the Refs and futures among its arguments have their values.

        The result stays on its node, and is computed again if it is lost.
        """
        graph = self._open_graph()
        if plan := self._encoder.plain_plan(fn):
            code = plan.codes.get("") or self._code_of(plan, "", "")
            ref: Ref | None = graph.submit_plain(
                code, args, kwargs, plan.shared, plan.covered, plan.carried, 0
            )
            if ref is not None:
                return ref
        return self._add(graph, *self._encoder.encode(fn, args, kwargs))

    def actor(self, kind: Callable[..., object], /, *args: Any, **kwargs: Any) -> Any:
        """Makes `kind(*args, **kwargs)` on a worker, where it stays. Gives a `fallow.Actor`."""
        if not callable(kind):
            raise TypeError(f"an actor is made from a class, and {kind!r} is none")
        graph = self._open_graph()
        encoded, held = self._encoder.task(kind).encode_for_actor(args, kwargs, None)
        ref = self._add(graph, *encoded, _ACTOR)
        ref._held = held
        return Actor(self, ref, kind)

    def _open_graph(self) -> Any:
        raise NotImplementedError

    def _call_method(self, actor: Ref, kind: Any, name: str, /, *args: Any, **kwargs: Any) -> Ref:
        """The task is the actor's class, so that all of its methods have one plan."""
        self._open_graph()
        graph, args = actor._graph, (name, *args)
        if actor._held is None and (plan := self._encoder.plain_plan(kind)):
            code = plan.codes.get(name) or self._code_of(plan, name, kind)
            ref: Ref | None = graph.submit_plain(
                code, args, kwargs, plan.shared, plan.covered, plan.carried, actor._id
            )
            if ref is not None:
                return ref
        task = self._encoder.task(kind)
        (plan, tail), actor._held = task.encode_for_actor(args, kwargs, actor._held)
        code = plan.codes.get(name) or self._code_of(plan, name, kind)
        return self._add(graph, plan, tail, _METHOD, code=code, first=[actor._id])

    def _code_of(self, plan: Prepared, method: str, kind: object) -> _native.Code:
        name = f"{name_of(kind)}.{method}" if method else ""
        code = plan.codes[method] = _native.Code(plan.head, name, *self._policy)
        return code

    def _add(
        self,
        graph: Any,
        plan: Prepared,
        tail: Any,
        kind: int = _TASK,
        *,
        is_eager: bool = False,
        is_lazy: bool = False,
        code: _native.Code | None = None,
        first: list[int] | None = None,
    ) -> Ref:
        self._nests |= plan.makes_tasks
        pieces, futures, buffers = tail if type(tail) is Dependent else (tail, (), ())
        inputs = [f if getattr(f, "_graph", None) is graph else graph.adopt(f) for f in futures]
        if buffers and (shared := self._encoder.buffers):
            inputs += [shared.ref_of(buffer, graph) for buffer in buffers]
            pieces = [BUFFERS_HEAD.pack(BUFFERS_MARK, len(buffers)), *pieces]
        code = code or plan.codes.get("") or self._code_of(plan, "", "")
        numbers = (first or []) + [each._id for each in inputs]
        ref: Ref = graph.submit(code, pieces, numbers, kind, is_eager, is_lazy, plan.carried)
        return ref
