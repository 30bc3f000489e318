"""Checkpoints. A task here ends its own worker, at places where files in a folder say so."""

import concurrent.futures
import functools
import os
import random
import signal
import subprocess
import sys
import threading
import time

import numpy
import pytest

import fallow

GLOBAL_GENERATOR = numpy.random.default_rng(5)


@pytest.fixture(scope="module")
def executor():
    with fallow.Executor(2, min_workers=2, spread=True, memory="1G", retries=8) as made:
        yield made


def die_once(folder, place):
    if folder is not None and not (mark := folder / f"died-{place}").exists():
        mark.touch()
        os.kill(os.getpid(), signal.SIGKILL)


def count_up(base, folder=None, dies_at=()):
    """Gives the sum, and the step at which its last try began."""
    first, total = fallow.restore(default=(0, base))
    for step in range(first, 10):
        if (base, step) in dies_at:
            die_once(folder, (base, step))
        total += step
        fallow.checkpoint((step + 1, total))
    return total, first


def test_outside_a_task_nothing_is_saved_or_due():
    assert [count_up(0), count_up(1)] == [(45, 0), (46, 0)]
    assert not fallow.should_checkpoint() and fallow.restore() is None


@pytest.mark.parametrize("how", ["submit", "task"])
def test_a_task_goes_on_from_its_last_checkpoint_and_no_other_call_gets_it(executor, tmp_path, how):
    start = getattr(executor, how)
    assert start(count_up, 100, tmp_path, [(100, 3), (100, 7)]).result() == (145, 7)
    assert [start(count_up, 100).result() for _ in range(4)] == [(145, 0)] * 4


@pytest.mark.parametrize("chunksize", [1, 7])
def test_each_item_of_a_map_has_its_own(executor, tmp_path, chunksize):
    work = functools.partial(count_up, folder=tmp_path, dies_at=[(17, 4)])
    results = list(executor.map(work, range(40), chunksize=chunksize))
    assert [total for total, _ in results] == [base + 45 for base in range(40)]
    assert results[17][1] == 4


def test_computations_in_turn_and_inside_each_other_keep_theirs_apart(executor, tmp_path):
    def save(state):
        fallow.checkpoint(state)

    def outer(folder):
        first, results = fallow.restore(default=(0, []))
        for base in range(first, 6):
            results.append(count_up(base, folder, [(1, 5), (3, 2), (4, 0)]))
            if base % 2:
                save((base + 1, results))
        return results

    results = executor.submit(outer, tmp_path).result()
    assert results == [(45, 10), (46, 5), (47, 10), (48, 2), (49, 0), (50, 0)]


def test_a_try_that_skips_a_computation_does_not_give_its_checkpoint_to_the_next(
    executor, tmp_path
):
    def with_files(folder):
        for base in 100, 200:
            if not (path := folder / str(base)).exists():
                path.write_text(str(count_up(base, folder, [(200, 4)])[0]))

    def in_line(folder):
        for base in 300, 400:
            if not (path := folder / str(base)).exists():
                total = fallow.restore(default=base)
                fallow.checkpoint(total)
                if base == 400:
                    die_once(folder, base)
                path.write_text(str(total))

    executor.submit(with_files, tmp_path).result()
    executor.submit(in_line, tmp_path).result()
    found = [(tmp_path / str(base)).read_text() for base in (100, 200, 300, 400)]
    assert found == ["145", "245", "300", "400"]


FIRST_STEPS = {}


class Trainer:
    def __init__(self, rate):
        self.rate = rate
        self.step, self.weight = fallow.restore(default=(0, 1.0))
        FIRST_STEPS[rate] = self.step

    def advance(self):
        self.step, self.weight = self.step + 1, self.weight * self.rate
        fallow.checkpoint((self.step, self.weight))


def test_objects_that_take_turns_each_have_their_own(executor, tmp_path):
    def train(folder):
        trainers = [Trainer(2), Trainer(3), *map(Trainer, [5])]
        while trainers[-1].step < 4:
            for each in trainers:
                each.advance()
            die_once(folder, 0)
        return [(FIRST_STEPS[each.rate], each.weight) for each in trainers]

    def in_two_parts():
        weight, step = fallow.restore(default=1.0), fallow.restore(default=0)
        fallow.checkpoint(weight), fallow.checkpoint(step)

    assert executor.submit(train, tmp_path).result() == [(1, 16), (1, 81), (1, 625)]
    assert "Restore and save one tuple" in str(executor.submit(in_two_parts).exception())


def test_what_a_function_changes_in_place_changes_for_its_caller_too(executor, tmp_path):
    def chain(generator, field, log, folder):
        step, generator, field, log = fallow.restore(default=(0, generator, field, log))
        while step < 4:
            field += generator.normal()
            log.append(step := step + 1)
            fallow.checkpoint((step, generator, field, log))
            die_once(folder, len(log) // 3)

    def two_chains(folder):
        generator, field, log = numpy.random.default_rng(1), numpy.zeros(2), []
        for _ in range(2):
            chain(generator, field, log, folder)
        return generator.random(), list(field), log

    assert executor.submit(two_chains, tmp_path).result() == two_chains(None)


def test_what_is_drawn_between_a_restore_and_its_loop_is_the_same_in_each_try(executor, tmp_path):
    def go_on(step, total, folder):
        data = random.random()
        for step in range(step, 3):
            total += data * random.random()
            fallow.checkpoint((step + 1, total))
            die_once(folder, step)
        return total, data, random.random()

    def train(folder):
        random.seed(3)
        step, total = fallow.restore(default=(0, 0.0))
        return numpy.random.seed(4), numpy.random.rand(), go_on(step, total, folder)

    def in_line(folder):
        random.seed(3)
        step, total = fallow.restore(default=(0, 0.0))
        data = random.random()
        while step < 3:
            step, total = step + 1, total + data * random.random()
            fallow.checkpoint((step, total))
            die_once(folder, -step)
        return total, random.random()

    for task in train, in_line:
        assert executor.submit(task, tmp_path).result() == task(None)
    assert executor.submit(sys.gettrace).result() is None


LOOPS = [
    "for x in iter(random.random, None):\n  if step(x): break",
    "while (x := random.random()) and not step(x):\n  pass",
    "while len(xs) < 5: step(random.random())",
    "while (len(xs) < 5 and\n  (x := random.random())):\n  step(x)",
    "while True:\n  if step(random.random()): break",
    "for _ in range(len(xs), 5 + int(random.random())): step(random.random())",
    "[step(random.random()) for _ in range(len(xs), 5)]",
]


@pytest.mark.parametrize("loop", LOOPS)
def test_a_loop_of_any_form_goes_on_with_the_next_number(executor, tmp_path, loop):
    source = f"xs = restore([])\nbefore = random.random()\n{loop}\nafter = random.random()"

    def run(folder):
        def step(x):
            space["xs"].append(x)
            fallow.checkpoint(space["xs"])
            die_once(folder if len(space["xs"]) == 3 else None, 0)
            return len(space["xs"]) == 5

        random.seed(1)
        exec(source, space := {"random": random, "restore": fallow.restore, "step": step})
        return space["before"], space["xs"], space["after"]

    assert executor.submit(run, tmp_path).result() == run(None)


class State:
    def __init__(self, size):
        self.step, self.field = 0, numpy.zeros(size)


def test_a_large_state_of_the_scripts_class_comes_back_writable(executor, tmp_path):
    def relax(folder):
        state = fallow.restore() or State(700_001)
        first = state.step
        while state.step < 3:
            state.field += numpy.arange(700_001)
            state.step += 1
            fallow.checkpoint(state)
            die_once(folder, min(state.step, 2))
        return first, isinstance(state, State), state.field

    first, has_class, field = executor.submit(relax, tmp_path).result()
    assert (first, has_class) == (2, True) and numpy.array_equal(field, 3.0 * numpy.arange(700_001))


@functools.cache
def cached_generator():
    return numpy.random.default_rng(9)


def child():
    return random.random()


def walk(folder, nests):
    step, draws, held = fallow.restore(default=(0, [], GLOBAL_GENERATOR))
    while step < 4:
        draws += random.random(), numpy.random.rand(), cached_generator().random()
        draws += GLOBAL_GENERATOR.random(), held.random()
        if nests:
            draws.append(fallow.current_executor().task(child).result())
        step += 1
        fallow.checkpoint((step, draws, held))
        die_once(folder, min(step, 3))
    return draws


@pytest.mark.parametrize("nests", [False, True])
def test_random_streams_go_on_as_if_nothing_had_happened(tmp_path, nests):
    script = f"""
import pathlib, random, sys, numpy, fallow, test_checkpoints
random.seed(1), numpy.random.seed(2)
with fallow.Executor(1, retries=8) as executor:
    folder = pathlib.Path(sys.argv[1]) if sys.argv[1:] else None
    print(*executor.task(test_checkpoints.walk, folder, {nests}).result())"""
    plain, disturbed = (run_script(script, *words).split() for words in ([], [str(tmp_path)]))
    assert plain == disturbed and len(set(plain)) == len(plain) >= 20
    assert len(list(tmp_path.iterdir())) == 3


def run_script(script, *words):
    command = [sys.executable, "-c", script, *words]
    return subprocess.check_output(command, cwd=os.path.dirname(__file__), text=True)


def test_one_falls_due_in_a_long_call_and_not_again_at_once(executor):
    def wait_for_one():
        was_due_at_once = fallow.should_checkpoint()
        while not fallow.should_checkpoint():
            time.sleep(0.01)
        fallow.checkpoint(1)
        began, is_due = time.monotonic(), fallow.should_checkpoint()
        return was_due_at_once, is_due and time.monotonic() - began < 0.05

    assert executor.submit(wait_for_one).result() == (False, False)


def test_what_cannot_be_saved_is_an_error_and_leaves_the_last_checkpoint(executor, tmp_path):
    def try_bad_ones(folder):
        if saved := fallow.restore():
            return saved
        fallow.checkpoint("whole")
        with pytest.raises(TypeError, match="pickle"):
            fallow.checkpoint([bytes(100_000), threading.Lock()])
        with concurrent.futures.ThreadPoolExecutor() as threads:
            assert "own thread" in str(threads.submit(fallow.checkpoint, 1).exception())
        die_once(folder, 0)

    assert executor.submit(try_bad_ones, tmp_path).result() == "whole"


def test_the_ranks_of_a_group_go_on_from_one_checkpoint(executor, tmp_path):
    def ranks(folder):
        group = fallow.Group()
        first, total = fallow.restore(default=(0, 0))
        for step in range(first, 6):
            total += group.allreduce(step + group.rank)
            if (step, group.rank) == (3, 1):
                time.sleep(0.1)  # The other is then one checkpoint ahead.
                die_once(folder, 0)
            fallow.checkpoint((step + 1, total))
        return first, total

    assert executor.call_group(ranks, tmp_path) == [(3, 36)] * 2


class Account:
    def __init__(self, opening, has_lock=False):
        self.lock = threading.Lock() if has_lock else None
        random.seed(1)
        self.entries = fallow.restore(default=[int(opening.sum())])
        self.drawn = random.random()

    def add(self, amount, saves=False, then=None):
        self.entries.append(amount)
        if saves:
            fallow.checkpoint(self.entries)
        if then is not None:
            self.entries.append(then)
        if amount < 0:
            raise ValueError(amount)

    def add_dying(self, folder):
        self.entries.append("once")
        fallow.checkpoint(self.entries)
        die_once(folder, "method")

    def draw(self, saves):
        self.entries.append(random.random())
        if saves:
            fallow.checkpoint(self.entries)

    def look(self):
        assert self.drawn == random.Random(1).random()
        return self.entries, os.getpid()


def kill(actor):
    entries, pid = actor.look().result()
    os.kill(pid, signal.SIGKILL)
    return entries


@pytest.mark.parametrize("has_lock", [False, True])
def test_an_actor_comes_back_as_its_calls_have_left_it(executor, tmp_path, has_lock):
    account = executor.actor(Account, executor.task(numpy.ones, 300_000), has_lock)
    account.add(1)
    assert kill(account) == [300_000, 1]
    account.add(2, saves=True)
    account.add(executor.task(abs, -3))
    assert isinstance(account.add(-4).exception(), ValueError)
    assert kill(account) == [300_000, 1, 2, 3, -4]
    account.add(5, saves=True, then=6)
    assert kill(account)[-3:] == [-4, 5, 6]
    account.add_dying(tmp_path)
    account.draw(True), account.draw(False)
    before = kill(account)
    account.draw(False)
    after = account.look().result()[0]
    assert before[5:8] == [5, 6, "once"] and after[:-1] == before and len(set(after)) == 11


def test_calls_before_an_actors_checkpoint_do_not_run_again(executor, tmp_path):
    class Noting:
        def __init__(self):
            self.count = fallow.restore(default=0)

        def note(self, path):
            with path.open("a") as file:
                file.write("x")
            self.count += 1
            fallow.checkpoint(self.count)

        def look(self):
            return self.count, os.getpid()

    actor = executor.actor(Noting)
    for _ in range(3):
        actor.note(tmp_path / "notes")
    assert kill(actor) == 3 == actor.look().result()[0]
    assert (tmp_path / "notes").read_text() == "xxx"


def test_an_actor_whose_constructor_cannot_take_a_checkpoint_never_starts_afresh(executor):
    class Deaf:
        def look(self):
            fallow.checkpoint(1)
            return None, os.getpid()

    actor = executor.actor(Deaf)
    kill(actor)
    with pytest.raises(fallow.Error, match="lost its worker"):
        for _ in range(1000):
            actor.look().result()
