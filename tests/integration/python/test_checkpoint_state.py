"""A task that has lost its worker gives what a plain call gives, whatever its checkpoint lacks."""

import array
import collections
import dataclasses
import gzip
import itertools
import os
import random
import threading
import types

import numpy
import pandas
import pytest
from test_checkpoints import die_once, kill

import fallow
from fallow import checkpoint, restore

STEPS = 6


@pytest.fixture(scope="module")
def executor():
    # Starting again must use up no retry.
    with fallow.Executor(2, min_workers=2, spread=True, memory="1G", retries=1) as made:
        yield made


@pytest.fixture
def patient():
    with fallow.Executor(1, retries=2) as made:
        yield made


def end_step(folder, step, *state):
    checkpoint((step, *state))
    if folder is not None:
        with (folder / "steps").open("a") as steps:
            steps.write("x")
    die_once(folder if step == 3 else None, 0)


def repeated_steps(executor, folder, task, *args, steps=STEPS):
    assert executor.submit(task, folder, *args).result() == task(None, *args)
    return len((folder / "steps").read_text()) - steps


@dataclasses.dataclass
class Slots:
    __slots__ = ("items",)
    items: list


def of_local_class():
    class Local:
        items = None

    (made := Local()).items = [0]
    return made


def add_to_first(holder):
    holder[0] += 1


def add_to_items(holder):
    holder.items[0] += 1


HOLDERS = {
    "Counter": (collections.Counter, add_to_first),
    "defaultdict": (lambda: collections.defaultdict(int), add_to_first),
    "OrderedDict": (lambda: collections.OrderedDict({0: 0}), add_to_first),
    "deque": (lambda: collections.deque([0], 3), add_to_first),
    "array": (lambda: array.array("i", [0]), add_to_first),
    "masked": (lambda: numpy.ma.array([0, 1], mask=[0, 1]), add_to_first),
    "Series": (lambda: pandas.Series([0, 0]), add_to_first),
    "DataFrame": (lambda: pandas.DataFrame({0: [1.0], 1: ["a"]}), add_to_first),
    "namespace": (lambda: types.SimpleNamespace(items=[0]), add_to_items),
    "slots": (lambda: Slots([0]), add_to_items),
    "local class": (of_local_class, add_to_items),
}


def by_default(folder, holder, change):
    step, holder = restore(default=(0, holder))
    while step < STEPS:
        change(holder)
        end_step(folder, step := step + 1, holder)


def by_or(folder, holder, change):
    step, holder = restore() or (0, holder)
    while step < STEPS:
        change(holder)
        end_step(folder, step := step + 1, holder)


def in_a_dict(folder, holder, change):
    step, state = restore(default=(0, {"holder": holder}))
    while step < STEPS:
        change(state["holder"])
        end_step(folder, step := step + 1, state)


@pytest.mark.parametrize("fill", [by_default, by_or, in_a_dict])
@pytest.mark.parametrize("kind", HOLDERS)
def test_an_object_of_any_kind_is_restored_for_the_caller(executor, tmp_path, kind, fill):
    def task(folder):
        make, change = HOLDERS[kind]
        fill(folder, holder := make(), change)
        return str(holder.items if change is add_to_items else holder)

    assert repeated_steps(executor, tmp_path, task) == 0


def passed_generator(folder):
    def chain(generator):
        step, total, generator = restore() or (0, 0.0, generator)
        while step < STEPS:
            total += generator.normal()
            end_step(folder, step := step + 1, total, generator)
        return total

    generator = numpy.random.default_rng(1)
    return chain(generator), generator.normal()


def state_set_by_hand(folder):
    generator, data, lock = numpy.random.default_rng(1), {"a": {"x", "y"}}, threading.Lock()
    step, total, generator.bit_generator.state = restore((0, 0.0, generator.bit_generator.state))
    weights = numpy.arange(12.0)[::2]
    while step < STEPS:
        with lock:
            total += generator.normal() * weights[step] + len(data)
        end_step(folder, step := step + 1, total, generator.bit_generator.state)
    return total


def nested_loops(folder):
    random.seed(1)
    step, total = restore(default=(0, 0.0))
    for epoch in range(step // 2, STEPS // 2):
        order = numpy.random.default_rng(epoch).permutation(2)
        for batch in range(step % 2, 2):
            total += order[batch] * random.random()
            end_step(folder, step := step + 1, total)
    return total


def with_back_references(folder):
    def make():
        root = types.SimpleNamespace(count=0)
        root.leaves = [types.SimpleNamespace(root=root) for _ in range(2)]
        return root

    step, root = restore(default=(0, make()))
    while step < STEPS:
        root.leaves[1].root.count += 1
        end_step(folder, step := step + 1, root)
    return root.count


def search(folder, generator=random, draws_in_work=False):
    generator.seed(1)
    _, found = restore(default=(0, {}))
    for step in range(STEPS):
        guess = generator.random()
        if step not in found:
            found[step] = guess + (generator.random() if draws_in_work else 0)
            end_step(folder, step + 1, found)
    return found, generator.random()


def search_with_own_generator(folder):
    return search(folder, random.Random())


def search_by_guess(folder):
    random.seed(1)
    _, found = restore(default=(0, []))
    for _ in range(STEPS):
        if (guess := random.random()) not in found:
            found.append(guess)
            end_step(folder, len(found), found)
    return found


def saves_as_it_skips(folder):
    random.seed(1)
    found = restore(default={})
    for step in range(STEPS):
        if is_new := step not in found:
            found[step] = random.random()
        checkpoint(found)
        if folder is not None and is_new:
            with (folder / "steps").open("a") as steps:
                steps.write("x")
        die_once(folder if step == 3 or not is_new else None, is_new)
    return found


def batches(count):
    for _ in range(count):
        yield numpy.random.rand()


def loader(items):
    def task(folder):
        numpy.random.seed(1)
        first, total = restore(default=(0, 0.0))
        for step, batch in enumerate(items(first), first):
            total += batch
            end_step(folder, step + 1, total)
        return total

    return task


def skipped_batches(folder):
    numpy.random.seed(1)
    first, total = restore(default=(0, 0.0))
    for step, batch in enumerate(batches(STEPS)):
        if step >= first:
            total += batch
            end_step(folder, step + 1, total)
    return total


def seeded_epochs(folder, draws_first=False):
    numpy.random.seed(9)
    step, total = restore(default=(0, 0.0))
    for epoch in range(step // 2, STEPS // 2):
        scale = numpy.random.rand() if draws_first else 1
        numpy.random.seed(epoch)
        order = numpy.random.permutation(2)
        for batch in range(step % 2, 2):
            total += scale * order[batch] + numpy.random.rand()
            end_step(folder, step := step + 1, total)
    return total


def remaining_items(folder, shuffles=False):
    _, done = restore(default=(0, []))
    todo = [each for each in range(STEPS) if each not in done]
    if shuffles:
        random.Random(1).shuffle(todo)
    for each in todo:
        done.append(each)
        end_step(folder, len(done), done)
    return done


@pytest.mark.parametrize(
    "task",
    [passed_generator, state_set_by_hand, nested_loops, with_back_references]
    + [search, search_with_own_generator, skipped_batches, seeded_epochs]
    + [search_by_guess, remaining_items, loader(lambda first: batches(STEPS - first))],
)
def test_a_task_whose_state_comes_back_repeats_no_step(executor, tmp_path, task):
    assert repeated_steps(executor, tmp_path, task) == 0


def generator_left_out(folder):
    generator = numpy.random.default_rng(1)
    step, total = restore(default=(0, 0.0))
    while step < STEPS:
        total += generator.normal()
        end_step(folder, step := step + 1, total)
    return total


def number_left_out(folder):
    (step,) = restore(default=(0,))
    count = 0
    while step < STEPS:
        count += 1
        end_step(folder, step := step + 1)
    return count


def view_of_an_argument(folder):
    def relax(field):
        step, field, inner = restore() or (0, field, field[1:])
        while step < STEPS:
            inner += 1
            end_step(folder, step := step + 1, field, inner)

    relax(field := numpy.zeros(3))
    return list(field)


def made_after_restore(folder):
    first, history = restore(default=(0,))[0], []
    for step in range(first, STEPS):
        history.append(step)
        end_step(folder, step + 1)
    return history


def added_to_in_place(folder):
    field = numpy.zeros(2)
    for step in range(restore(default=(0,))[0], STEPS):
        field += 1
        end_step(folder, step + 1)
    return list(field)


def member_left_out(folder):
    class Model:
        def run(self):
            self.count = 0
            (self.step,) = restore(default=(0,))
            while self.step < STEPS:
                self.step, self.count = self.step + 1, self.count + 1
                end_step(folder, self.step)
            return self.count

    return Model().run()


def callers_callback(folder):
    total = 0

    def add(holder):
        nonlocal total
        total += 1

    by_default(folder, [], add)
    return total


def callers_part(folder):
    holder = Slots(items := [0])
    by_default(folder, holder, add_to_items)
    return items


def shuffled_epochs(folder):
    numpy.random.seed(1)
    step, total = restore(default=(0, 0.0))
    for _ in range(step // 2, STEPS // 2):
        scale = numpy.random.rand()
        for _ in range(step % 2, 2):
            total += scale
            end_step(folder, step := step + 1, total)
    return total


def yielded(folder):
    def steps():
        for step in range(restore(default=(0,))[0], STEPS):
            yield step
            end_step(folder, step + 1)

    return sum(steps())


def stages(folder):
    generator = random.Random(1)
    step, total = restore(default=(0, 0.0))
    if step < 3:
        total = generator.random()
        end_step(folder, 1), end_step(folder, 2), end_step(folder, 3, total)
    end_step(folder, 4), end_step(folder, 5), end_step(folder, 6)
    return total, generator.random()


def draw_between_loops(folder):
    random.seed(1)
    step, total = restore(default=(0, 0.0))
    while step < 2:
        end_step(folder, step := step + 1, total := total + random.random())
    shift = random.random()
    while step < STEPS:
        end_step(folder, step := step + 1, total := total + shift)
    return total


def search_in_a_list(folder):
    random.seed(1)
    names, (_, found) = list("abcdef"), restore(default=(0, {}))
    for name in names:
        guess = random.random()
        if name not in found:
            found[name] = guess
            end_step(folder, len(found), found)
    return found


def rounds_with_one_seed(folder):
    step, total = restore(default=(0, 0.0))
    for end in 2, STEPS:
        random.seed(1)
        while step < end:
            end_step(folder, step := step + 1, total := total + random.random())
    return total


def shuffled_batches(first):
    yield from numpy.random.permutation(STEPS)[first:] * numpy.arange(first, STEPS)


@pytest.mark.parametrize(
    "task",
    [generator_left_out, made_after_restore, added_to_in_place, member_left_out]
    + [callers_callback, callers_part, shuffled_epochs, yielded, stages]
    + [
        number_left_out,
        view_of_an_argument,
        draw_between_loops,
        search_in_a_list,
        rounds_with_one_seed,
    ]
    + [
        lambda folder: search(folder, draws_in_work=True),
        lambda folder: seeded_epochs(folder, True),
    ]
    + [lambda folder: remaining_items(folder, True)],
)
def test_a_task_whose_checkpoint_lacks_some_of_its_state_starts_again(executor, tmp_path, task):
    assert repeated_steps(executor, tmp_path, task) == 3


@pytest.mark.parametrize(
    "items", [lambda first: itertools.islice(batches(STEPS), first, None), shuffled_batches]
)
def test_a_task_whose_iterator_draws_to_find_its_place_starts_again(executor, tmp_path, items):
    assert repeated_steps(executor, tmp_path, loader(items)) == 4


def test_a_log_that_later_tries_append_to_has_each_row_once(patient, tmp_path):
    def task():
        first = restore(default=0)
        with open(tmp_path / "log", "a" if first else "w") as log:
            for step in range(first, STEPS):
                print(step, first, file=log, flush=True)
                die_once(tmp_path if step in (2, 4) else None, step)
                checkpoint(step + 1)

    patient.submit(task).result()
    assert (tmp_path / "log").read_text() == "0 0\n1 0\n2 2\n3 2\n4 4\n5 4\n"


@pytest.mark.parametrize("every", [1, 3])
def test_a_file_that_is_opened_for_each_row_has_each_row_once(patient, tmp_path, every):
    def task():
        if not (first := restore(default=0)):
            (tmp_path / "log").write_text("step\n")
        for step in range(first, STEPS):
            (tmp_path / "latest").write_text("x" * step)
            if step % every == every - 1:
                with open(tmp_path / "log", "a") as log:
                    print(step, first, file=log)
            die_once(tmp_path if step in (2, 5) else None, step)
            checkpoint(step + 1)

    patient.submit(task).result()
    rows = {1: "0 0\n1 0\n2 2\n3 2\n4 2\n5 5\n", 3: "2 2\n5 5\n"}[every]
    assert (tmp_path / "log").read_text() == "step\n" + rows
    assert (tmp_path / "latest").read_text() == "xxxxx"


def test_a_file_that_another_task_began_loses_no_rows(patient, tmp_path):
    def task():
        for step in range(restore(default=0), 3):
            with open(tmp_path / "log", "a") as log:
                print(step, file=log)
            if step == 1:
                die_once(tmp_path, step)
            checkpoint(step + 1)

    patient.submit((tmp_path / "log").write_text, "step\n").result()
    patient.submit(task).result()
    assert (tmp_path / "log").read_text() == "step\n0\n1\n1\n2\n"


def test_a_task_that_saves_after_its_iterator_has_drawn_skips_no_number(executor, tmp_path):
    def task(folder):
        numpy.random.seed(1)
        first, total = restore(default=(0, 0.0))
        for step, batch in zip(range(first, STEPS), batches(STEPS)):
            end_step(folder, step, total)
            total += batch
        return total

    assert repeated_steps(executor, tmp_path, task) == 4


def test_a_checkpoint_among_finished_steps_keeps_the_later_one(patient, tmp_path):
    assert repeated_steps(patient, tmp_path, saves_as_it_skips) == 0


def test_any_kind_of_call_can_start_again(executor, tmp_path):
    class Runner:
        def __init__(self):
            restore()

        def run(self, folder):
            return generator_left_out(folder)

    folders = [tmp_path / name for name in "abc"]
    for each in folders:
        each.mkdir()
    results = [executor.task(generator_left_out, folders[0]).result()]
    results += executor.map(generator_left_out, [None, folders[1], None], chunksize=3)
    results.append(executor.actor(Runner).run(folders[2]).result())
    assert results == [generator_left_out(None)] * 5


def test_a_task_that_starts_again_says_what_its_checkpoint_lacks(executor, tmp_path, capfd):
    executor.submit(generator_left_out, tmp_path).result()
    assert "starts again: 'generator' in generator_left_out" in capfd.readouterr().err


@pytest.mark.parametrize("how, repeated", [("w", 3), ("header", 3), ("a", 0)])
def test_a_file_that_a_task_writes_as_it_goes_has_every_row(executor, tmp_path, how, repeated):
    def task(folder):
        path = tmp_path / str(folder is None)
        (first,) = restore(default=(0,))
        if how == "header":
            open(path, "w").close()
        with open(path, "w" if how == "w" else "a") as rows:
            for step in range(first, STEPS):
                print(step, file=rows)
                end_step(folder, step + 1)
        return path.read_text()

    assert repeated_steps(executor, tmp_path, task) == repeated


def test_a_compressed_file_that_a_task_writes_has_every_row(executor, tmp_path):
    def task(folder):
        (first,) = restore(default=(0,))
        with gzip.open(tmp_path / "rows", "wt") as rows:
            for step in range(first, STEPS):
                print(step, file=rows)
                end_step(folder, step + 1)
        return gzip.decompress((tmp_path / "rows").read_bytes())

    assert repeated_steps(executor, tmp_path, task) == 3


def test_a_group_starts_again_if_one_rank_cannot_go_on(executor, tmp_path):
    def ranks(folder):
        group, seen = fallow.Group(), []
        for step in range(restore(default=0), STEPS):
            total = group.allreduce(step)
            seen.extend([total] * group.rank)
            checkpoint(step + 1)
            die_once(folder if (step, group.rank) == (3, 1) else None, 0)
        return seen

    assert executor.call_group(ranks, tmp_path) == [[], [0, 2, 4, 6, 8, 10]]


class Tally:
    def __init__(self, has_more, has_lock):
        self.counts, self.lock = collections.Counter(), threading.Lock() if has_lock else None
        restore(default=self.counts)
        self.generator = numpy.random.default_rng(1) if has_more else None

    def add(self):
        self.counts[self.generator.random() if self.generator else 0] += 1
        checkpoint(self.counts)

    def look(self):
        return self.counts, os.getpid()


@pytest.mark.parametrize("has_more, has_lock", [(False, True), (True, False), (True, True)])
def test_an_actor_comes_back_with_all_of_its_members(executor, has_more, has_lock):
    actor, plain = executor.actor(Tally, has_more, has_lock), Tally(has_more, has_lock)
    for _ in range(3):
        actor.add(), plain.add()
        assert kill(actor) == plain.counts
