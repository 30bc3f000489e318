"""Groups and leased memory. These run under `fallow local`, with two nodes of two cores."""

import dataclasses
import os

import numpy
import pytest

import fallow


@pytest.fixture(scope="module")
def executor():
    with fallow.Executor(3, memory="1G") as made:
        yield made


def test_objects_of_any_size_move_between_the_ranks(executor):
    @dataclasses.dataclass
    class Note:
        text: str

    def talk():
        group = fallow.Group()
        rank = group.rank
        return (
            group.broadcast(Note("from one") if rank == 1 else None, root=1) == Note("from one"),
            group.scatter(["a", "b" * 100_000, None] if rank == 0 else None),
            group.gather(rank, root=2),
            group.allgather("x" * rank),
            group.alltoall([(rank, other) for other in range(group.size)]),
        )

    for rank, seen in enumerate(executor.call_group(talk)):
        assert seen == (
            True,
            ["a", "b" * 100_000, None][rank],
            [0, 1, 2] if rank == 2 else None,
            ["", "x", "xx"],
            [(other, rank) for other in range(3)],
        )


def test_reductions_take_numbers_arrays_and_functions(executor):
    def combine(grid):
        group = fallow.Group()
        return (
            group.allreduce(group.rank + 0.5),
            group.allreduce(1j),
            group.allreduce(group.rank == 1, "or"),
            group.scan(group.rank + 1, lambda lower, higher: lower),
            group.reduce(grid.T * group.rank, "max", root=1),
        )

    grid = numpy.arange(60_000, dtype="f4").reshape(200, 300)
    first, second, _ = executor.call_group(combine, grid)
    assert first == (4.5, 3j, True, 1, None) and second[3] == 1
    assert second[4].dtype == grid.dtype and numpy.array_equal(second[4], 2 * grid.T)


def test_halos_are_exchanged_and_requests_keep_their_arrays(executor):
    def shift():
        group = fallow.Group()
        below = group.rank + 1 if group.rank < 2 else None
        above = group.rank - 1 if group.rank > 0 else None
        halo = numpy.full(50_000, -1)
        status = group.exchange(numpy.full(50_000, group.rank), below, halo, above, tag=3)
        request = group.isend(numpy.full(50_000, 7), above)
        clutter = [numpy.zeros(50_000, int) for _ in range(3)]
        group.recv(clutter[0], below)
        request.wait()
        return set(halo), status.source, set(clutter[0])

    assert executor.call_group(shift) == [({-1}, None, {7}), ({0}, 0, {7}), ({1}, 1, {0})]


def test_one_ranks_exception_crash_or_mismatch_is_the_calls(executor):
    def spoil(how):
        group = fallow.Group()
        if group.rank == 1:
            how(group)
        return group.allreduce(1)

    with pytest.raises(ZeroDivisionError):
        executor.call_group(spoil, lambda group: 1 / 0)
    with pytest.raises(fallow.Error, match="its operator threw: KeyError"):
        executor.call_group(lambda: fallow.Group().allreduce(1, lambda a, b: {}["no"]))
    with pytest.raises(fallow.Error, match="rank 1") as crash:
        executor.call_group(spoil, lambda group: os._exit(3))
    with pytest.raises(fallow.Error, match="a barrier") as mismatch:
        executor.call_group(spoil, lambda group: group.barrier())
    assert (crash.value.code.name, mismatch.value.code.name) == ("WORKER_CRASHED", "GROUP_MISMATCH")
    assert executor.call_group(spoil, lambda group: None) == [3, 3, 3]


def test_values_that_do_not_fit_together_are_errors_that_name_what_was_called(executor):
    def reduce(value_of, op):
        group = fallow.Group()
        return group.allreduce(value_of(group.rank), op)

    with pytest.raises(fallow.Error, match="user-defined of int64"):
        executor.call_group(reduce, lambda rank: sum([0.5] * rank), lambda a, b: a + b)
    for op in (numpy.hypot, lambda a, b: None):
        with pytest.raises(fallow.Error, match="Cannot cast"):
            executor.call_group(reduce, lambda rank: 1, op)
    with pytest.raises(TypeError, match="allgather"):
        executor.call_group(reduce, str, numpy.char.add)
    assert executor.call_group(reduce, lambda rank: 4.0 * (rank > 0) - rank, numpy.fmax) == [3] * 3

    def stray():
        group = fallow.Group()
        return group.broadcast(1) if group.rank else group.barrier()

    with pytest.raises(fallow.Error, match="a broadcast of objects from rank 0"):
        executor.call_group(stray)


def test_a_librarys_function_is_called_as_a_group():
    with fallow.Lease(os.environ["FALLOW_PROBE"]) as lease:
        assert [bytes(reply) for reply in lease.function("census").call_group()] == [b"0 of 1: 0"]


def test_calls_share_a_data_set_in_leased_memory(executor):
    def total(row):
        return fallow.Attached().read(row * 8000, numpy.empty(1000)).sum()

    table = numpy.random.default_rng(1).random((100, 1000))
    with fallow.Memory("1M", parts=2) as memory:
        assert memory.size == 1 << 20 and memory.read(5, 3) == bytes(3)
        memory.write(0, table)
        executor.attach(memory)
        assert list(executor.map(total, range(100))) == [row.sum() for row in table]
        executor.submit(lambda: fallow.Attached().write(1, b"ab")).result()
        assert memory.read(1, 2) == b"ab" and memory.wait_for_notice(0) is None
        with pytest.raises(fallow.Error, match="past the memory's end"):
            memory.write(memory.size, b"x")
        with pytest.raises(ValueError, match="no offset"):
            memory.read(-1, 1)
        with pytest.raises(TypeError, match="Attach it"):
            executor.submit(print, memory).result()
    with pytest.raises(fallow.Error, match="has gone"):
        executor.submit(total, 0).result()


@pytest.mark.parametrize("count", [1, 1 << 10, 1 << 17])
def test_an_exchange_may_use_one_array_for_both(executor, count):
    def shift():
        group = fallow.Group()
        values = numpy.full(count, group.rank)
        for _ in range(10):
            group.exchange(values, (group.rank + 1) % 3, values, (group.rank - 1) % 3)
        return set(values)

    assert executor.call_group(shift) == [{2}, {0}, {1}]


def test_a_reduction_gives_the_right_value_or_refuses(executor):
    def reduce(make, op="sum"):
        return executor.call_group(lambda: fallow.Group().allreduce(make(fallow.Group().rank), op))

    assert list(reduce(lambda rank: numpy.array([rank, 256], ">i4"))[0]) == [3, 768]
    for op in ("min", "max"):
        for lost in range(3):
            assert numpy.isnan(reduce(lambda rank: numpy.nan if rank == lost else 1.0, op)).all()
    with pytest.raises(TypeError, match="MaskedArray"):
        reduce(lambda rank: numpy.ma.masked_equal([1, rank], 0))
    with pytest.raises(TypeError, match="Series"):
        reduce(lambda rank: __import__("pandas").Series({rank: 1}))
    with pytest.raises(TypeError, match="not all of the type"):
        reduce(lambda rank: numpy.array([1], "m8[s]" if rank else "m8[h]"))
    with pytest.raises(OverflowError):
        reduce(lambda rank: 2**62)
