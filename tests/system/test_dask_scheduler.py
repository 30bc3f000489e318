"""`compute(scheduler=executor)`, with Debian's Dask and the current one."""

from adapters import python_of, with_each_release
from test_python import package, run  # noqa: F401


@with_each_release("current")
def test_tasks_have_the_config_and_store_fills_any_target(cluster, release):
    script = """
    import contextlib, threading, dask, dask.array as da, dask.callbacks, numpy
    def look():
        seen = dask.config.get("mine.size", None)
        dask.config.set({"mine.size": -1})
        return seen, dask.config.get("array.chunk-size"), dask.config.get("scheduler", None)
    def pids(block):
        return block + os.getpid()
    class Noting:
        def __setitem__(self, index, block):
            self.block = block

    with fallow.Executor(1) as executor, dask.config.set(scheduler=executor):
        for size in (5, 6):
            options = {"mine.size": size, "mine.lock": threading.Lock(), "array.chunk-size": "1MiB"}
            with dask.config.set(options):
                seen = dask.compute(dask.delayed(look)(), dask.delayed(look)())
                assert seen == ((size, "1MiB", None),) * 2, seen
        assert dask.delayed(look)().compute() == (None, "128MiB", None)

        worker = executor.submit(os.getpid).result()
        for size, chunk in (3, 3), (50, 1), (300_000, 100_000):
            source = da.arange(size, chunks=chunk).map_blocks(pids, dtype=int)
            right = numpy.arange(size) + worker
            for watching in contextlib.nullcontext(), dask.callbacks.Callback():
                # Dask takes targets with equal contents for one.
                targets = [numpy.full(size, n) for n in range(5)]
                with watching:
                    da.store([source, source], targets[:2])
                    da.store(source, dask.delayed(targets[2]), lock=False)
                    stored = source.store(targets[3], return_stored=True)
                    later = source.store(targets[4], return_stored=True, compute=False)
                    assert later.sum().compute() == stored.sum().compute() == right.sum()
                assert all((target == right).all() for target in targets), (size, targets)
        for lock in True, False:
            file = numpy.memmap(f"file-{lock}", int, "w+", shape=size)
            da.store(source, file, lock=lock)
            assert (file == right).all()
        da.store(da.zeros(1).map_blocks(pids), noting := Noting())
        assert noting.block == worker

        for source, target, error in (
            (da.zeros(200, chunks=1).map_blocks(lambda _: {}[0], dtype=int), file, KeyError),
            (da.zeros(200, chunks=1), numpy.broadcast_to(0.0, 200), ValueError),
        ):
            with contextlib.suppress(error):
                source.store(target, return_stored=True, compute=False).sum().compute()
                assert False
    """
    assert run(cluster, script, python_of(release)).said == ""
