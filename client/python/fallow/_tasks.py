"""`put`, `task` and `actor`, for an executor and for the tasks that it runs."""

from __future__ import annotations

import weakref
from concurrent.futures import Future
from typing import Any, Callable

from . import _native
from ._actors import Actor
from ._calls import Encoder
from ._inputs import BUFFERS_HEAD, BUFFERS_MARK, Dependent, may_be_edited
from ._names import name_of
from ._planner import Prepared
from ._refs import Ref, Watcher
from ._results import dump_failure, dump_result, dump_to_put, is_dump_of

_TASK, _ACTOR, _METHOD = range(3)


class Graph(_native.Graph):
    def __init__(self, *lease: _native.Lease) -> None:
        super().__init__(*lease)
        self._stand_ins: weakref.WeakKeyDictionary[Future[Any], Ref] = weakref.WeakKeyDictionary()

    def count_read(self, ref: Ref) -> int | None:
        """Gives the `use` for `load`."""
        return None

    def ref_for(self, future: Any) -> Any:
        """One of this graph's that has the future's value, with the script's edits so far."""
        is_ours = getattr(future, "_graph", None) is self
        if is_ours and not future._may_be_edited:
            return future
        ref = self._stand_ins.get(future, future if is_ours else None)
        if may_be_edited(future):
            data = dump_result(future.result(), used=getattr(future, "_used", ()))
            if ref is None or not (ref.done() and is_dump_of(data, self.get(ref._id, None))):
                ref = self._stand_ins[future] = self.put(data, None)
        elif ref is None:
            ref = self._stand_ins[future] = self._adopt(future)
        return ref

    def _adopt(self, future: Future[Any]) -> Any:
        """Gives a Ref that ends as a future that is none of this graph's does."""
        return self.put(dump_result(future.result()), None)


class LeaseGraph(Graph):
    """The graph of a lease, in the process that holds it."""

    def __init__(self, lease: _native.Lease) -> None:
        super().__init__(lease)
        self.watcher = Watcher()

    def _adopt(self, future: Any) -> Ref:
        ref: Ref = self.promise(None)
        # A future keeps its callbacks, and the reader holds the reply.
        readers = [future._reader() if hasattr(future, "_reader") else future.result]
        future.add_done_callback(lambda ended: self._pass_on(ended, readers.pop(), ref))
        return ref

    def _pass_on(self, future: Future[Any], read: Callable[[], object], ref: Ref) -> None:
        if future.cancelled():
            ref.cancel()
            return
        # Raising it would make a cycle of the future and its traceback.
        error = future.exception()
        try:
            if error is None:
                return self.fulfil(ref._id, dump_result(read()))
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
        graph = self._open_graph()
        data, reach, generators = dump_to_put(value)
        ref: Ref = graph.put(data, reach)
        self._encoder.on_given(generators)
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
        inputs = list(map(graph.ref_for, futures))
        if buffers and (shared := self._encoder.buffers):
            inputs += [shared.ref_of(buffer, graph) for buffer in buffers]
            pieces = [BUFFERS_HEAD.pack(BUFFERS_MARK, len(buffers)), *pieces]
        code = code or plan.codes.get("") or self._code_of(plan, "", "")
        numbers = (first or []) + [each._id for each in inputs]
        ref: Ref = graph.submit(code, pieces, numbers, kind, is_eager, is_lazy, plan.carried)
        return ref
