"""Importing this registers the joblib back end "fallow"."""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import multiprocessing
import os
import sys
import threading
import weakref
from concurrent.futures import Future
from typing import Any, Iterator

import joblib
from joblib.parallel import (
    AutoBatchingMixin,
    FallbackToBackend,
    ParallelBackendBase,
    SequentialBackend,
)

from ._joblib_loop import Loop, own_cores
from ._options import Seconds, to_seconds
from ._reuse import ReusableExecutor, _surroundings

__all__ = ["FallowBackend"]

# What joblib passes to every back end.
_NOT_FOR_US = {"context", "max_nbytes", "mmap_mode", "prefer", "require", "temp_folder", "verbose"}
# For how long joblib sleeps when it finds no result.
_POLL = 0.01


class _Job(Future[list[Any]]):
    """A batch's outcome, which is set once joblib's callback has run."""

    def get(self, timeout: float | None = None) -> list[Any]:
        if concurrent.futures.wait([self], timeout).not_done:
            raise multiprocessing.TimeoutError
        return self.result()


class _Taken(map):  # type: ignore[type-arg]
    """A loop's inputs, which `Loop.take` sees as they come."""


class FallowBackend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """Runs joblib's loops on leased cores.

    `max_workers` is what `n_jobs=-1` means. The workers are kept for `idle_worker_timeout` after
    a loop. `options` are those of `fallow.Executor`.
    """

    supports_inner_max_num_threads = True
    supports_retrieve_callback = True
    supports_timeout = True

    def __init__(
        self,
        nesting_level: int | None = None,
        inner_max_num_threads: int | None = None,
        max_workers: int | None = None,
        **options: Any,
    ) -> None:
        if max_workers is not None and max_workers < 1:
            raise ValueError("max_workers must be greater than 0")
        super().__init__(nesting_level=nesting_level, inner_max_num_threads=inner_max_num_threads)
        self._max_workers = max_workers
        self._options = options
        # One back end serves every Parallel of a `with` block, and these may overlap.
        self._changed = threading.Condition(threading.RLock())
        self._users = 0
        self._workers: ReusableExecutor | None = None
        self._wanted: tuple[int, dict[str, Any]] = 0, {}
        self._acquired_in: object = None
        # Those of loops that were still running when the script's surroundings changed.
        self._retired: list[ReusableExecutor] = []
        self._keep_for = 0.0
        self._loops: weakref.WeakKeyDictionary[Any, Loop] = weakref.WeakKeyDictionary()
        self._threads: weakref.WeakKeyDictionary[Any, concurrent.futures.Executor]
        self._threads = weakref.WeakKeyDictionary()
        self._out: dict[Future[Any], Any] = {}

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        # A lease for a loop within a task might wait for the cores that the outer loop holds.
        if n_jobs is None or "fallow._worker" in sys.modules:
            return 1
        return n_jobs if n_jobs > 0 else max((self._max_workers or own_cores()) + 1 + n_jobs, 1)

    def configure(self, n_jobs: int = 1, parallel: Any = None, **more: Any) -> int:
        size = self.effective_n_jobs(n_jobs)
        if size == 1:
            raise FallbackToBackend(SequentialBackend(nesting_level=self.nesting_level))
        options = self._options | {name: more[name] for name in more.keys() - _NOT_FOR_US}
        keep_for: Seconds = options.pop("idle_worker_timeout", 10)
        if self.inner_max_num_threads is not None:
            limits = dict.fromkeys(self.MAX_NUM_THREADS_VARS, self.inner_max_num_threads)
            options["environment"] = limits | options.get("environment", {})
        with self._changed:
            self._keep_for = to_seconds(keep_for)
            if not self._workers:
                self._wanted = size, options
                self._acquire()
            self._users += 1
        self.parallel = parallel
        if parallel is not None:  # joblib has no hook between its inputs and its batches.
            parallel.dispatch_one_batch = functools.partial(self._dispatch, weakref.ref(parallel))
        return size

    def _acquire(self) -> None:
        self._workers = ReusableExecutor.acquire(*self._wanted, self)
        self._acquired_in = os.getcwd(), _surroundings()

    def start_call(self) -> None:
        with self._changed:
            if self._workers and self._acquired_in != (os.getcwd(), _surroundings()):
                self._retired.append(self._workers)
                self._workers = None
                if not self._out:
                    self._release_retired()
            if not self._workers:
                self._acquire()

    def _release_retired(self) -> None:
        while self._retired:
            self._retired.pop().release(self._keep_for)

    def _dispatch(self, reference: weakref.ref[Any], inputs: Iterator[Any]) -> Any:
        parallel: Any = reference()
        if parallel._backend is self and not parallel._aborting and type(inputs) is not _Taken:
            with parallel._lock:
                source = parallel._original_iterator
                if not parallel.n_dispatched_batches:
                    with self._changed:
                        assert self._workers
                        self._loops[parallel] = Loop(self._workers.get(), source or inputs)
                is_source, inputs = inputs is source, _Taken(self._loops[parallel].take, inputs)
                if is_source:  # joblib knows it by its identity.
                    parallel._original_iterator = inputs
        return type(parallel).dispatch_one_batch(parallel, inputs)

    def submit(self, func: Any, callback: Any = None) -> _Job:
        parallel, job = callback.parallel, _Job()
        with self._changed:
            if parallel not in self._threads:
                # The callback reads the loop's inputs, which may wait for another loop's results.
                self._threads[parallel] = concurrent.futures.ThreadPoolExecutor(1, "fallow-joblib")
            thread, future = self._threads[parallel], self._loops[parallel].submit(func.items)
            self._out[future] = parallel

        def finish() -> None:
            try:
                if future in self._out:
                    callback(future)
                job.set_result(future.result())
            except BaseException as error:  # joblib 1.2 leaves those of the inputs to us.
                job.set_exception(error)
            with self._changed:
                self._out.pop(future, None)
                if not self._out:
                    self._changed.notify_all()

        def hand_over(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # The interpreter is exiting.
                thread.submit(finish)

        future.add_done_callback(hand_over)
        return job

    apply_async = submit  # Its name before joblib 1.5.

    def retrieve_result_callback(self, out: Future[list[Any]]) -> list[Any]:
        return out.result()

    @contextlib.contextmanager
    def retrieval_context(self) -> Iterator[None]:
        """A short loop ends before joblib's first look, which spares it the sleep."""
        with self._changed:
            self._changed.wait_for(lambda: not self._out, _POLL)
        yield

    def abort_everything(self, ensure_ready: bool = True) -> None:
        with self._changed:
            self._abandon([parallel for parallel in self._loops if parallel._aborting])

    def terminate(self) -> None:
        with self._changed:
            if self._users == 1:
                self._abandon(list(self._loops))
                self._loops.clear()
                while self._threads:
                    self._threads.popitem()[1].shutdown(wait=False)
                self._retired += filter(None, [self._workers])
                self._workers = None
                self._release_retired()
            self._users = max(self._users - 1, 0)
        self.reset_batch_stats()

    def _abandon(self, parallels: list[Any]) -> None:
        self._out = {future: each for future, each in self._out.items() if each not in parallels}
        futures = [future for each in parallels for future in self._loops[each].running.copy()]
        if self._workers:
            self._workers.abandon(futures, is_alone=self._users == 1)


joblib.register_parallel_backend("fallow", FallowBackend)
