"""Tasks, objects and actors. These run under `fallow local`, with two nodes of two cores."""

import asyncio
import concurrent.futures
import contextlib
import functools
import gc
import itertools
import operator
import os
import signal
import time
from pathlib import Path

import dask
import dask.array
import dask.callbacks
import numpy
import pytest
import scipy.sparse

import fallow
from test_executor import PATIENCE, eventually, held_at

LARGE = 300_000


@pytest.fixture(scope="module")
def executor():
    with fallow.Executor(2, min_workers=2, spread=True, memory="1G") as made:
        yield made


@pytest.fixture
def alone():
    with fallow.Executor(1, memory="1G") as made:
        yield made


def objects_of(pid):
    found = 0
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        try:
            found += "fallow-object" in os.readlink(descriptor)
        except FileNotFoundError:
            pass
    return found


def block(value):
    return numpy.full(LARGE, float(value))


def test_refs_and_futures_stand_for_their_values_wherever_they_are(executor):
    one, two = executor.put(1), executor.task(operator.add, 1, 1)
    three = executor.submit(operator.add, one, two)
    plain = executor.submit(abs, -4)
    with concurrent.futures.ThreadPoolExecutor() as threads:
        five = threads.submit(lambda: time.sleep(0.05) or 5)
        nested = executor.task(
            lambda *a, **k: (a, k), [one, (two,)], {"x": three}, ..., k=[plain, five]
        )
        assert nested.result() == (([1, (2,)], {"x": 3}, ...), {"k": [4, 5]})
    items = executor.task(list, "ab")
    assert executor.task(operator.is_, items, items).result()
    for run in executor.map, executor.imap:
        assert list(run(operator.mul, [7, one, 7, two], itertools.repeat(2))) == [14, 2, 14, 4]
    assert list(executor.map(abs, [one, -5, two], chunksize=2)) == [1, 5, 2]
    assert sorted(executor.imap(abs, [-7, one, two] * 5, in_order=False)) == sorted([7, 1, 2] * 5)
    assert executor.call_group(abs, two) == [2, 2]


def test_a_ref_is_a_future(executor, tmp_path):
    gate = tmp_path / "gate"
    slow = executor.task(held_at(gate))
    quick, failing = executor.task(abs, -1), executor.task(int, "x")
    ended = []
    slow.add_done_callback(ended.append)
    eventually(gate.exists)
    assert isinstance(slow, concurrent.futures.Future) and slow.running() and not slow.cancel()
    with pytest.raises(concurrent.futures.TimeoutError):
        slow.result(0.01)
    done, _ = concurrent.futures.wait([slow, failing], PATIENCE, concurrent.futures.FIRST_EXCEPTION)
    assert done == {failing} and isinstance(failing.exception(), ValueError)
    gate.unlink()
    assert set(concurrent.futures.as_completed([slow, quick], PATIENCE)) == {slow, quick}
    eventually(lambda: ended == [slow])

    async def both():
        return await asyncio.gather(*(asyncio.wrap_future(executor.task(abs, n)) for n in (-1, -2)))

    assert asyncio.run(both()) == [1, 2]


def test_an_error_reaches_every_dependent_and_cancelling_cancels_them(executor, tmp_path):
    class Refused(Exception):
        pass

    def refuse():
        raise Refused("no", 7)

    for first in executor.task(refuse), executor.submit(refuse):
        with pytest.raises(Refused) as caught:
            executor.task(abs, executor.task(sum, [first, 1])).result()
        assert caught.value.args == ("no", 7) and "in refuse" in str(caught.value.__cause__)
    running = executor.task(held_at(tmp_path / "gate"))
    waiting = executor.task(abs, running)
    after = executor.task(abs, waiting)
    assert waiting.cancel() and after.cancelled()
    assert concurrent.futures.wait([after], PATIENCE).done
    with pytest.raises(concurrent.futures.CancelledError):
        after.result()
    eventually((tmp_path / "gate").exists)
    (tmp_path / "gate").unlink()


def test_an_object_stays_on_its_node_is_mapped_there_and_goes_with_its_last_ref(executor):
    pids = [worker.pid for worker in executor.workers]
    eventually(lambda: sum(map(objects_of, [os.getpid(), *pids])) == 0)
    made = executor.task(block, 2)

    def look(array):
        maps = Path("/proc/self/maps").read_text()
        return array.sum(), array.flags.writeable, "fallow-object" in maps

    assert executor.task(look, made).result() == (2 * LARGE, False, True)
    assert sum(map(objects_of, pids)) == 1 and objects_of(os.getpid()) == 0
    with pytest.raises(ValueError, match="read-only"):
        executor.task(numpy.ndarray.sort, made).result()
    gate = concurrent.futures.Future()
    earlier = executor.task(lambda array, _: array.sum(), made, gate)
    made.result()[:] = 3
    gate.set_result(None)
    assert earlier.result() == 2 * LARGE
    del made
    eventually(lambda: sum(map(objects_of, [os.getpid(), *pids])) == 0)


def test_a_view_that_outlives_its_object_keeps_its_values(alone):
    class Keeper:
        def keep(self, value):
            tasks = fallow.current_executor()
            self.view = tasks.task(numpy.full, 1 << 20, value).result()

        def ends(self):
            return list(self.view[[0, -1]])

    keeper = alone.actor(Keeper)
    keeper.keep(-1).result()
    for value in range(20):
        made = alone.task(numpy.full, 1 << 20, value)
        assert alone.task(lambda given: list(given[[0, -1]]), made).result() == [value] * 2
    assert keeper.ends().result() == [-1, -1]


def test_libraries_that_write_where_the_user_reads_change_no_value(executor):
    def add_at(array):
        with contextlib.suppress(ValueError):  # Only some releases see that it is read-only.
            numpy.add.at(array, [0], 1)

    dense = numpy.random.default_rng(1).random((10, 10))
    product = scipy.sparse.csr_matrix(dense) @ scipy.sparse.csr_matrix(dense)
    assert executor.task(lambda m: m.max(), executor.put(product)).result() == product.max()
    made = executor.task(block, 1)
    executor.task(add_at, made).result()
    assert executor.task(numpy.sum, made).result() == LARGE


def test_tasks_that_are_given_one_generator_by_a_ref_draw_different_numbers(executor):
    first = numpy.random.default_rng(1).random()
    for ref in executor.put(numpy.random.default_rng(1)), executor.task(
        numpy.random.default_rng, 1
    ):
        draws = [executor.task(lambda given: given.random(), ref).result() for _ in range(3)]
        assert draws[0] == first and len(set(draws)) == 3


def test_a_generator_that_comes_through_ever_new_refs_repeats_no_numbers(executor):
    def draw(model):
        return model["generator"].random()

    def ask(server):
        return draw(server.copy().result())

    def by_put(model):
        return [executor.task(draw, executor.put(model)) for _ in range(4)]

    def by_actor(model):
        server = executor.actor(dict, model)
        direct = [executor.task(draw, server.copy()) for _ in range(2)]
        return direct + [executor.task(ask, server) for _ in range(2)]

    def by_chain(model):
        versions = itertools.accumulate(
            range(4), lambda old, _: executor.task(dict, old), initial=executor.put(model)
        )
        return [executor.task(draw, version) for version in list(versions)[1:]]

    for start in by_put, by_actor, by_chain:
        draws = [ref.result() for ref in start({"generator": numpy.random.default_rng(1)})]
        assert len(set(draws)) == 4, start
        assert (numpy.random.default_rng(1).random() in draws) == (start is not by_actor), start


def test_a_task_does_not_draw_the_numbers_of_the_actor_that_still_holds_its_generator(executor):
    def draw(generator):
        return generator.random()

    holder = executor.actor(list, [numpy.random.default_rng(1), numpy.random.default_rng(2)])
    expected = numpy.random.default_rng(1).random()
    unread, read = holder.copy(), holder.copy()
    assert len(read.result()) == 2
    draws = [executor.task(lambda held: draw(held[0]), ref).result() for ref in (unread, read)]
    assert len({expected, *draws}) == 3 and draw(read.result()[0]) == expected
    given_up = executor.actor(list, [numpy.random.default_rng(1)]).pop()
    assert executor.task(draw, given_up).result() == expected


def test_the_scripts_copy_of_a_generator_repeats_no_tasks_numbers(executor):
    def draw(generator):
        return executor.task(lambda given: given.random(), generator).result()

    first = numpy.random.default_rng(0).random()
    for reads in itertools.product([False, True], repeat=3):
        ref = executor.task(numpy.random.default_rng, 0)
        draws = [draw(ref.result() if is_read else ref) for is_read in reads]
        assert draws[0] == first and len(set(draws)) == 3, reads
    server = executor.actor(dict, generator=numpy.random.default_rng(0))
    assert len({draw(server.get("generator").result()) for _ in range(3)}) == 3


def test_a_task_that_gives_its_generator_away_draws_other_numbers(executor):
    def branch(depth, generator):
        if depth == 0:
            return [generator.random()]
        other = fallow.current_executor().task(branch, depth - 1, generator)
        return branch(depth - 1, generator) + other.result()

    assert len(set(executor.task(branch, 3, numpy.random.default_rng(1)).result())) == 8


def test_a_dask_graph_with_generators_gives_the_same_values_each_time(executor):
    draw = dask.delayed(lambda given: given.random())
    own = [draw(numpy.random.default_rng(seed)) for seed in range(3)]
    expected = tuple(numpy.random.default_rng(seed).random() for seed in range(3))
    for watched in contextlib.nullcontext(), contextlib.nullcontext(), dask.callbacks.Callback():
        with watched:
            assert dask.compute(*own, scheduler=executor) == expected
    for shared in numpy.random.default_rng(1), dask.delayed(numpy.random.default_rng)(1):
        draws = dask.compute(*[draw(shared) for _ in range(3)], scheduler=executor)
        assert len(set(draws)) == 3 and expected[1] in draws


@pytest.mark.parametrize("is_put", [False, True])
def test_the_leaves_of_a_recursion_draw_different_numbers_from_one_generator(executor, is_put):
    def leaves(depth, generator):
        if depth == 0:
            return [generator.random()]
        own = fallow.current_executor()
        given = own.put(generator) if is_put else generator
        children = [own.task(leaves, depth - 1, given) for _ in range(3)]
        return [draw for child in children for draw in child.result()]

    draws = executor.task(leaves, 3, numpy.random.default_rng(1)).result()
    assert len(set(draws)) == 27 and draws[0] == numpy.random.default_rng(1).random()


def test_an_actor_gives_each_task_a_new_stream_and_its_handle_takes_no_attributes(executor):
    class Stepper:
        def __init__(self):
            self.generator = numpy.random.default_rng(1)

        def step(self):
            return fallow.current_executor().task(lambda given: given.random(), self.generator)

    stepper = executor.actor(Stepper)
    assert len({stepper.step().result() for _ in range(4)}) == 4
    with pytest.raises(AttributeError, match="Add a method"):
        stepper.generator = None


def test_a_partial_may_bind_refs(executor):
    def pick(table, place, scale):
        return table[place] * scale

    bound = functools.partial(pick, executor.put([1, 2, 3]), scale=executor.task(int, "10"))
    assert [start(bound, 1).result() for start in (executor.submit, executor.task)] == [20, 20]
    for run in executor.map, executor.imap, functools.partial(executor.map, chunksize=2):
        assert list(run(bound, range(3))) == [10, 20, 30]
    with pytest.raises(TypeError, match="Call it"):
        executor.map(executor.actor(list).append, [1])


def test_a_large_result_can_be_an_argument_again_and_again(executor):
    for ones in executor.submit(block, 1).result(), executor.task(block, 1).result():
        assert [executor.submit(numpy.sum, ones).result() for _ in range(3)] == [LARGE] * 3


@pytest.mark.parametrize("size", [3, LARGE * 2])
def test_an_actor_may_change_the_arrays_that_refs_bring_it(executor, size):
    class Server:
        def __init__(self, weights):
            self.weights = weights

        def push(self, step):
            step *= 2
            self.weights -= step
            return self.weights[-1]

    zeros, ones = executor.put(numpy.zeros(size)), executor.task(numpy.ones, size)
    server = executor.actor(Server, zeros)
    assert [server.push(ones).result() for _ in range(3)] == [-2, -4, -6]
    assert executor.task(lambda a, b: (a.sum(), b.sum()), zeros, ones).result() == (0, size)


def test_a_failure_that_nothing_can_read_is_named_at_shutdown(capfd):
    def unseen():
        raise ValueError("two\nlines")

    with fallow.Executor(1) as own:
        own.task(unseen)
        assert own.task(str, own.task(operator.truediv, 1, 0)).exception()
        held = own.task(int, "x")
    [line] = capfd.readouterr().err.splitlines()
    assert "unseen" in line and "ValueError: two" in line
    assert isinstance(held.exception(), ValueError)


def test_a_tasks_executor_waits_at_its_end_under_any_name(alone, tmp_path):
    from fallow import current_executor as inner

    def count():
        with inner() as own:
            own.task(Path.touch, tmp_path / "a")
            own.submit(Path.touch, tmp_path / "b")
        first = len(os.listdir(tmp_path))
        own.map(Path.touch, [tmp_path / name for name in "cd"])
        own.task(Path.touch, tmp_path / "e")
        own.shutdown()
        return first, len(os.listdir(tmp_path))

    assert alone.submit(count).result() == (2, 5)


def test_an_array_that_is_passed_again_is_sent_once_and_is_each_tasks_own(executor):
    table = block(1)

    def spoil(array, value):
        total = array.sum()
        array[:] = value
        return total

    assert list(executor.map(spoil, itertools.repeat(table), range(8))) == [LARGE] * 8
    gc.collect()  # Earlier tests' objects.
    eventually(lambda: objects_of(os.getpid()) == 1)
    table[5] = 2
    assert executor.submit(spoil, table, 0).result() == LARGE + 1
    del table
    eventually(lambda: objects_of(os.getpid()) == 0)


def test_a_result_brings_its_class_and_its_functions_globals_to_the_next_task(executor):
    class Point:
        def __init__(self, x):
            self.x = x

        def double(self):
            return 2 * self.x

    far = executor.actor(dict)
    far.update(a=executor.task(Point, 4), f=executor.task(lambda: lambda: LARGE)).result()
    point = executor.task(lambda value: value, far.get("a"))
    assert executor.task(operator.methodcaller("double"), point).result() == 8
    assert type(point.result()) is Point
    assert executor.task(lambda f: f(), far.get("f")).result() == LARGE
    assert executor.task(lambda f: f(3).sum(), executor.put(block)).result() == 3 * LARGE


def test_what_a_killed_worker_held_is_made_again(alone):
    chain = alone.task(block, 0)
    for _ in range(5):
        chain = alone.task(operator.add, chain, alone.put(block(1)))
    concurrent.futures.wait([chain])
    pid = alone.workers[0].pid
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: [worker.pid for worker in alone.workers] not in ([], [pid]))
    assert alone.task(numpy.sum, chain).result() == 5 * LARGE


@pytest.mark.parametrize("options", [{"repeatable": False}, {"max_tasks_per_child": 1}])
def test_a_result_that_could_not_be_made_again_is_kept_by_the_client(options, tmp_path):
    def once(value):
        (tmp_path / "ran").open("x").close()
        return block(value)

    with fallow.Executor(1, memory="1G", **options) as own:
        made = own.task(once, 2)
        assert own.task(os._exit, own.task(len, made)).exception().code.name == "WORKER_CRASHED"
        assert own.task(numpy.sum, made).result() == 2 * LARGE


def test_results_that_nothing_has_used_outlast_the_executor():
    with fallow.Executor(1, memory="1G") as own:
        used = own.task(block, 1)
        last = own.task(operator.neg, used)
    assert last.result().sum() == -LARGE
    with pytest.raises(fallow.Error, match="before the lease ends"):
        used.result()


class Account:
    def __init__(self, first):
        self.entries = [first]

    def add(self, entry):
        self.entries.append(entry)
        return list(self.entries)

    def pid(self):
        return os.getpid()

    def fail(self):
        raise KeyError("wrong")


def test_an_actor_keeps_its_state_and_runs_its_calls_in_order(executor):
    account = executor.actor(Account, executor.put(0))
    account.add(executor.task(lambda: time.sleep(0.05) or 1))
    failed = account.fail()
    skipped = account.add(executor.task(int, "x"))
    assert account.add(2).result() == [0, 1, 2]
    assert type(failed.exception()) is KeyError and type(skipped.exception()) is ValueError
    assert executor.task(lambda given: given.add(3).result(), account).result() == [0, 1, 2, 3]
    others = {executor.task(os.getpid).result(), *executor.map(lambda _: os.getpid(), range(20))}
    assert account.pid().result() not in others
    with pytest.raises(AttributeError, match="add a method"):
        account.entries
    with pytest.raises(TypeError, match="first"):
        executor.actor(Account).add(1).result()


def test_a_tasks_calls_of_an_actor_come_in_serial_order_and_are_never_repeated(executor, tmp_path):
    def count(given):
        return len(given.add("read").result())

    def add_and_die(given):
        given.add("once").result()
        os.kill(os.getpid(), signal.SIGKILL)

    account = executor.actor(Account, 0)
    account.add(executor.task(lambda: time.sleep(0.05) or 1))
    assert account.add(executor.task(count, account)).result(PATIENCE) == [0, 1, "read", 3]
    with pytest.raises(fallow.Error, match="had called an actor cannot run again"):
        executor.task(add_and_die, account).result()
    assert account.add(4).result()[4:] == ["once", 4]


def test_an_actor_that_loses_its_worker_fails_its_calls_and_never_starts_afresh(alone):
    account = alone.actor(Account, 0)
    before = account.add(block(1))
    os.kill(account.pid().result(), signal.SIGKILL)
    for _ in range(2):
        with pytest.raises(fallow.Error, match="the actor has lost its worker"):
            account.add(1).result()
    assert before.result()[1].sum() == LARGE


def test_an_actor_is_freed_with_its_handle(executor, tmp_path):
    class Mortal:
        def __del__(self):
            (tmp_path / "freed").touch()

        def ping(self):
            return not (tmp_path / "freed").exists()

    assert executor.actor(Mortal).ping().result()
    eventually((tmp_path / "freed").exists)


def fibonacci(n):
    if n < 2:
        return n
    tasks = fallow.current_executor()
    one, other = tasks.task(fibonacci, n - 1), tasks.submit(fibonacci, n - 2)
    return one.result() + other.result() if n % 2 else tasks.task(operator.add, one, other)


def test_tasks_make_tasks_and_wait_for_them_on_any_number_of_workers(executor, alone):
    def careful():
        tasks = fallow.current_executor()
        refs = [tasks.task(int, text) for text in ("1", "x")]
        while not refs[0].done():
            pass
        concurrent.futures.wait(refs)
        total = tasks.task(numpy.sum, tasks.put(block(1))).result()
        return refs[0].result(), type(refs[1].exception()), total, list(tasks.map(abs, [-1, -2]))

    for each in executor, alone:
        assert each.task(fibonacci, 7).result() == 13
        assert list(each.map(fibonacci, range(5), chunksize=2)) == [0, 1, 1, 2, 3]
        assert each.submit(careful).result() == (1, ValueError, LARGE, [1, 2])
    with pytest.raises(RuntimeError, match="is for a task"):
        fallow.current_executor()


def test_a_task_may_wait_for_an_actors_call_that_waits_for_another_task(alone):
    account, gate = alone.actor(Account, 0), concurrent.futures.Future()
    account.add(alone.task(abs, gate))
    waiting = alone.task(lambda given: given.add(2).result(), account)
    eventually(waiting.running)
    gate.set_result(-1)
    assert waiting.result(PATIENCE) == [0, 1, 2]


def test_a_ref_that_is_no_argument_is_refused(executor):
    ref = executor.put(1)
    with pytest.raises(TypeError, match="only among its arguments"):
        executor.task(lambda: ref.result())
    with pytest.raises(TypeError, match="current_executor"):
        executor.task(lambda: executor.task(abs, 1))


@pytest.mark.parametrize("make", [list, numpy.array], ids=["list", "array"])
@pytest.mark.parametrize("size", [3, LARGE])
def test_a_task_sees_a_result_as_the_script_has_edited_it_by_then(executor, make, size):
    def first(values):
        return values[0]

    with concurrent.futures.ThreadPoolExecutor() as threads:
        put = executor.put(make(range(size)))
        starts = executor.task, executor.submit, threads.submit
        for future in put, *(start(make, range(size)) for start in starts):
            seen = [executor.task(first, future)]
            for value in 0, 1, 1, 2:
                future.result()[0] = value
                seen.append(executor.task(first, future))
            assert [each.result() for each in seen] == [0, 0, 1, 1, 2]


def test_a_task_ends_after_those_that_it_has_made(executor):
    def deposit(account, amount):
        time.sleep(0.05)
        account.add(amount)

    def start(account, fails):
        for amount in 1, 2:
            fallow.current_executor().task(deposit, account, amount)
        assert not fails

    for fails in False, True:
        account = executor.actor(Account, 0)
        executor.task(start, account, fails).exception()
        assert account.add(3).result() == [0, 1, 2, 3]


def test_an_actor_keeps_the_refs_and_actors_that_it_makes(alone):
    class Owner:
        def __init__(self):
            self.account = fallow.current_executor().actor(Account, 0)

        def fill(self, value):
            self.block = None if value is None else fallow.current_executor().task(block, value)

        def read(self):
            return self.account.add(self.block.result()[0]).result()

    owner, pid = alone.actor(Owner), alone.submit(os.getpid).result()
    for value in 1, 2:
        owner.fill(value)
        assert owner.read().result() == list(range(value + 1))
    eventually(lambda: objects_of(pid) == 1)
    owner.fill(None)
    eventually(lambda: objects_of(pid) == 0)
    owner.fill(3).result()
    del owner
    eventually(lambda: objects_of(pid) == 0)


def test_two_actors_may_call_each_other_and_are_told_if_each_waits_for_the_other(
    executor, tmp_path
):
    class Peer(Account):
        def tell(self, other, value, waits, gate):
            (gate / str(value)).touch()
            eventually(lambda: len(os.listdir(gate)) == 2)
            told = other.add(value)
            return told.result() if waits else None

    one, two = executor.actor(Peer, 0), executor.actor(Peer, 0)

    def exchange(waits):
        (gate := tmp_path / str(waits)).mkdir()
        refs = one.tell(two, 1, waits, gate), two.tell(one, 2, waits, gate)
        return [ref.exception(PATIENCE) for ref in refs]

    assert exchange(False) == [None, None]
    assert (one.add(9).result(), two.add(9).result()) == ([0, 2, 9], [0, 1, 9])
    [error] = filter(None, exchange(True))
    assert "which waits for this one" in str(error)


def test_dask_keeps_its_intermediates_on_the_nodes(executor):
    def scale_in_place(values):
        values *= 2
        return values, objects_of(client)

    client = os.getpid()
    values, held = dask.delayed(scale_in_place)(dask.delayed(block)(1)).compute(scheduler=executor)
    assert values.sum() == 2 * LARGE and held == 0
    grid = dask.array.arange(4 * LARGE, chunks=LARGE).reshape(4, LARGE)
    assert (grid - grid.mean(0)).std().compute(scheduler=executor) == (
        grid - grid.mean(0)
    ).std().compute(scheduler="sync")
    seen = []
    with dask.callbacks.Callback(posttask=lambda key, *_: seen.append(key)):
        assert dask.delayed(abs)(-1).compute(scheduler=executor) == 1
    assert len(seen) == 1


def test_a_dask_graph_that_fails_starts_nothing_more(alone, tmp_path):
    def step(number):
        (tmp_path / str(number)).touch()
        time.sleep(0.05)
        raise OverflowError(number)

    with pytest.raises(OverflowError):
        dask.delayed(sum)([dask.delayed(step)(n) for n in range(100)]).compute(scheduler=alone)
    alone.shutdown()
    assert len(list(tmp_path.iterdir())) < 100


def test_a_tasks_shutdown_cancels_the_tasks_whose_refs_it_has_dropped(alone, tmp_path):
    def parent():
        executor = fallow.current_executor()
        executor.task(abs, -1).result()
        gate = executor.task(abs, -2)
        executor.task(lambda _: (tmp_path / "ran").touch(), executor.task(abs, gate))
        executor.shutdown(cancel_futures=True)

    alone.task(parent).result()
    assert not (tmp_path / "ran").exists()
