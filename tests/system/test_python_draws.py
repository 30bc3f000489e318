"""Random numbers that come from a cache, or from a generator that the script uses too."""

import test_python_modules
from test_python import package  # noqa: F401 (package is a fixture)

check = test_python_modules.check


def test_a_generator_in_a_cached_result_is_shared_unless_the_task_gave_its_seed(check):
    check(
        """
        import functools, numpy, random, types
        makers = numpy.random.default_rng, numpy.random.RandomState, random.Random
        get = functools.cache(lambda make, seed: make(seed))
        @functools.cache
        def model(size):
            return types.SimpleNamespace(parts=[0] * 99 + [[[[numpy.random.default_rng(1)]]]])
        def draw(job):
            shared = [get(make, 42).random() for make in makers]
            own = [get(make, job["seed"]).random() for make in makers]
            return own, [*shared, model(job["size"]).parts[99][0][0][0].random()]
        jobs = [{"seed": n % 2 if n < 6 else n, "size": 1000} for n in range(40)]
        rows = list(executor.map(draw, jobs))
        with fallow.Executor(1) as other:
            assert next(other.map(draw, jobs[:1])) != rows[0]
        get.cache_clear(), model.cache_clear()
        with fallow.Executor(1, max_tasks_per_child=5) as other:
            for row, again in zip(rows, other.map(draw, jobs, chunksize=3)):
                assert row == again, (row, again)
        for (own, _), job in zip(rows, jobs):
            assert own == [make(job["seed"]).random() for make in makers]
        assert len({number for _, shared in rows for number in shared}) == 160
        """
    )


def test_what_a_cached_function_draws_is_the_same_for_all_tasks(check):
    check(
        """
        import functools, numpy, random
        class Sample:
            @functools.cache
            def field(self):
                return modern.random()
        samples, modern = [Sample(), Sample()], numpy.random.default_rng(0)
        walk = functools.cache(lambda n: n and walk(n - 1) + random.random() + numpy.random.rand())
        def draw(n):
            own = random.random(), numpy.random.rand(), modern.random()
            quenched = walk(n) and walk(3), samples[0].field(), samples[1].field()
            return quenched, (*own, random.random(), numpy.random.rand(), modern.random())
        def sweep(**options):
            global modern
            random.seed(1), numpy.random.seed(2), walk.cache_clear(), Sample.field.cache_clear()
            modern = numpy.random.default_rng(3)
            with fallow.Executor(1, **options) as pool:
                rows = list(pool.map(draw, [1, 200]))
                random.random(), modern.random()
                return rows + list(pool.map(draw, [5]))
        rows = sweep()
        assert rows == sweep(max_tasks_per_child=1)
        assert len({number for row in rows for number in row[0]}) == 3
        assert len({number for row in rows for number in row[1]}) == 18

        first = call(lambda: walk(1))
        walk.cache_clear()
        assert call(lambda: walk(1)) != first
        def seeded(seed):
            random.seed(seed), numpy.random.seed(seed)
            return random.random(), walk(2), numpy.random.rand()
        walk.cache_clear()
        results = list(executor.map(seeded, range(4)))
        assert results == [walk.cache_clear() or seeded(seed) for seed in range(4)]
        assert len(set(executor.map(lambda _: walk.cache_clear() or walk(1), range(4)))) == 4
        """
    )


def test_a_cached_function_recurses_as_deep_as_in_the_script(check):
    check(
        """
        import functools, random
        depth = functools.cache(lambda n: n and depth(n - 1) + 1)
        noisy = functools.cache(lambda n: n and noisy(n - 1) + random.randint(1, 1))
        assert call(lambda: (depth(400), noisy(400))) == (400, 400)
        """
    )


def test_a_generator_that_the_script_draws_from_between_tasks_is_shared(check):
    check(
        """
        import numpy, random
        def draw(_, generator):
            return [generator.random() for _ in range(700)]
        philox = lambda seed: numpy.random.Generator(numpy.random.Philox(seed))
        for make in numpy.random.default_rng, philox, numpy.random.RandomState, random.Random:
            generator, rows = make(1), []
            for count in (0, 1, 1, 400, 5000):
                rows += call(draw, [generator.random() for _ in range(count)], generator)
            assert rows[:700] == draw(0, make(1)) and len(set(rows)) == 3500
            for seed in (2, 3, 3) if hasattr(generator, "seed") else ():
                generator.seed(seed)
                assert call(draw, 0, generator) == draw(0, make(seed))
            for seed in (4, 5) if hasattr(generator, "seed") else ():
                generator.seed(seed)
                assert call(draw, generator.random(), generator)[:9] == draw(0, make(seed))[1:10]
        """
    )


def test_a_generator_that_is_seeded_on_first_use_is_an_error(check):
    check(
        """
        import numpy, random
        generator, state = None, {}
        class Holder:
            kept = None
        def lazy(make):
            global generator
            if generator is None:
                generator = make()
            return generator.random()
        def in_class():
            if not Holder.kept:
                Holder.kept = random.Random(1)
        def in_dict():
            if "entry" not in state:
                state["entry"] = numpy.random.RandomState(1)
        def always():
            global generator
            generator = random.Random(1)
            return generator.random()
        def unseeded():
            global generator
            if generator is None:
                generator = random.Random()
            return generator.random()
        seeded = lambda: lazy(lambda: numpy.random.default_rng(42))
        for task, name in (seeded, "generator"), (in_class, "kept"), (in_dict, "entry"):
            error = str(executor.submit(task).exception())
            assert f"{name!r} on first use" in error and "top level" in error, error
        assert call(always) == random.Random(1).random()
        assert call(lambda seed: lazy(lambda: random.Random(seed)), 7) == random.Random(7).random()
        assert call(unseeded) != call(unseeded)
        assert call(lazy, numpy.random.default_rng) != call(lazy, numpy.random.default_rng)
        with fallow.Executor(1, seeded) as started:
            assert len(set(started.map(lambda _: seeded(), range(4)))) == 4

        import functools
        class Cached:
            def __init__(self, seed):
                self.seed, self.own = seed, None
            @functools.cached_property
            def rng(self):
                return random.Random(self.seed)
            def draw(self, _=None):
                if self.own is None:
                    self.own = random.Random(self.seed)
                return self.own.random()
        one, many = Cached(70), [Cached(80 + n) for n in range(3)]
        def error_of(task):
            try:
                list(executor.map(task, range(6)))
            except RuntimeError as error:
                return str(error)
        assert "'rng' on first use" in error_of(lambda _: one.rng.random())
        assert "'own' on first use" in error_of(Cached(71).draw)
        own_numbers = [random.Random(80 + n).random() for n in range(3)]
        assert list(executor.map(lambda n: many[n].rng.random(), range(3))) == own_numbers
        assert "'own' on first use" in error_of(lambda _: many[0].draw())

        def load():
            global loaded
            loaded = {"inner": [random.Random(3)]}
        def draws(most):
            with fallow.Executor(1, load, max_tasks_per_child=most) as started:
                return list(started.map(lambda _: loaded["inner"][0].random(), range(8)))
        assert len(set(first := draws(4))) == 8 and first == draws(None)
        """
    )
