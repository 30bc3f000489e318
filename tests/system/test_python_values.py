"""What a plain copy of an array, a table or another object would lose."""

import test_python_modules
from test_python import package  # noqa: F401 (package is a fixture)

check = test_python_modules.check


def test_a_mapped_array_keeps_its_values_when_its_file_is_replaced(check):
    check(
        """
        import numpy, os
        numpy.save("a.npy", numpy.ones(3))
        array = numpy.load("a.npy", mmap_mode="r+")
        total = lambda: float(array.sum())
        assert call(total) == 3
        numpy.save("b.npy", numpy.zeros(3))
        os.replace("b.npy", "a.npy")
        assert call(total) == call(numpy.sum, array) == 3
        """
    )


def test_the_nan_of_numpy_and_that_of_math_keep_their_identity(check):
    check(
        """
        import collections, dataclasses, math, numpy, pandas
        frame = pandas.DataFrame({"g": ["a", numpy.nan, numpy.nan, "b"]})
        missing, large = numpy.nan, [numpy.nan] * 20000
        @dataclasses.dataclass
        class Row:
            value: float = math.nan
        def look(given=None, *more):
            return ([x is numpy.nan for x in frame.g], len(collections.Counter(frame.g)),
                    missing is numpy.nan, len(set(large)), Row().value is math.nan,
                    given is numpy.nan, [each in (math.nan,) for each in more[1:]])
        for words in [(), (numpy.nan,), (numpy.nan,), (numpy.nan, [], math.nan, float("nan")),
                      (numpy.nan, frame, math.nan)]:
            assert call(look, *words) == look(*words), words
        missing = 1.5
        assert call(look) == look()
        same = lambda value: value
        for _ in range(3):
            assert call(same, math.nan) is math.nan and call(same, [numpy.nan])[0] is numpy.nan
        values = [numpy.nan, math.nan, [math.nan], 1.0]
        assert list(executor.map(same, values, chunksize=4)) == values
        """
    )


def test_a_slice_of_an_array_keeps_its_order_in_memory(check):
    check(
        """
        import numpy
        whole = numpy.random.default_rng(0).random((6, 3000, 2))
        look = lambda array: (array.sum(axis=0).tobytes(), array.ravel("K").tobytes())
        for part in (numpy.asfortranarray(whole)[:5, :2000], whole.transpose(1, 2, 0)[::2]):
            assert call(look, part) == call(lambda: look(part)) == look(part)
        """
    )


def test_plain_data_and_arrays_arrive_as_they_are(check):
    check(
        """
        import math, numpy
        table = {"rows": [1]}
        is_the_global = lambda given, other=None: (given or other)[0] is table["rows"]
        for _ in range(3):
            assert call(is_the_global, [table["rows"]]) and not call(is_the_global, [[1]])
            assert executor.submit(is_the_global, None, other=(table["rows"],)).result()
        loop = [math.nan]
        for _ in range(2):
            back = call(lambda value: value, {"a": loop, "b": loop})
            assert back["a"] is back["b"] and back["a"][0] is math.nan
            loop.append(loop)
        describe = lambda array: (array, array.dtype.char, array.flags.f_contiguous)
        for kind in [*"?bHlqfgD", ">f8", "M8[s]", "U2", numpy.dtype("f8", metadata={"unit": "m"})]:
            for array in (numpy.ones((2, 3), kind).T, numpy.ones((), kind), numpy.ones(0, kind)):
                back, *facts = call(describe, array)
                assert (back == array).all() and back.shape == array.shape and back.flags.writeable
                assert back.dtype == array.dtype
                assert (back.dtype.metadata or None) == array.dtype.metadata
                assert tuple(facts) == describe(array)[1:]
        column = numpy.arange(6, dtype=">i4")[::2]
        assert call(numpy.ndarray.tobytes, column) == column.tobytes()
        """
    )


def test_caches_markers_and_thread_state_follow_the_script(check):
    check(
        """
        import contextvars, functools, threading
        read = functools.cache(lambda: open("input").read())
        for text in "abc":
            open("input", "w").write(text)
            read.cache_clear()
            assert call(lambda: read()) == text
        FAILED, local, level = object(), threading.local(), contextvars.ContextVar("level")
        local.size = 3
        level.set(5)
        assert call(lambda: (FAILED, local.size, level.get())) == (FAILED, 3, 5)
        """
    )


def test_views_stay_views_and_a_mapped_file_is_written(check):
    check(
        """
        import numpy, pickle
        for size in (6, 60000):
            whole = numpy.zeros((2, size), order="F")
            row, back = whole[1], whole[::-1, ::-2]
            def step():
                row[-1] += 5
                return whole.sum(), back[0, 0]
            assert [call(step), call(step)] == [(5, 5)] * 2
            assert call(lambda a, b: (a.fill(2), b.sum())[1], row[:3], row[2:4]) == 2
            one, other = call(lambda: (whole, row))
            assert numpy.shares_memory(one, other)
        mapped = numpy.memmap("mapped", "i4", "w+", 8, (2, 3))
        call(lambda: mapped[0].fill(1))
        call(lambda part: part.fill(2), mapped[1, 1:])
        assert numpy.fromfile("mapped", "i4")[2:].tolist() == [1, 1, 1, 0, 2, 2]
        """
    )


def test_a_generator_that_is_bound_to_the_function_is_as_an_argument(check):
    check(
        """
        import functools, random
        class Model:
            def __init__(self, seed):
                self.generator = random.Random(seed)
            def run(self, *_):
                return self.generator.random()
        for seed in range(3):
            model, first = Model(seed), Model(seed).run()
            assert call(model.run) == first != call(model.run)
            assert call(functools.partial(Model.run, Model(seed))) == first
        assert len(set(executor.map(Model(1).run, range(4)))) == 4
        """
    )


def test_instances_of_subclasses_keep_their_attributes(check):
    check(
        """
        import collections, datetime, decimal, fractions, numpy
        class Array(numpy.ndarray): pass
        class Table(collections.defaultdict): pass
        class Counts(collections.Counter): pass
        class Day(datetime.date): pass
        class Price(decimal.Decimal): pass
        class Ratio(fractions.Fraction): pass
        for value in (numpy.arange(3).view(Array), Table(list, a=[1]), Counts("aab"),
                      Day(2020, 1, 2), Price("1.5"), Ratio(1, 3)):
            for value.unit in ("m", "km"):
                assert call(lambda: (value.unit, str(value))) == (value.unit, str(value))
                back = call(lambda same: same, value)
                assert (back.unit, str(back)) == (value.unit, str(value))
        """
    )


def test_an_attribute_that_is_set_on_a_table_goes_with_it(check):
    check(
        """
        import pandas
        table, column = pandas.DataFrame({"x": [2]}), pandas.Series(["a"], name="letters")
        column.str.upper()
        def read(given):
            return table.x[0] * getattr(table, "scale", 1), given.name, getattr(given, "unit", "")
        assert call(read, column) == (2, "letters", "")
        for table.scale, column.unit in [(10, "m"), (20, "s")]:
            assert call(read, column) == read(column)
        groups, window = table.groupby("x"), table.x.rolling(1)
        assert call(lambda: (len(groups.get_group(2)), window.sum()[0])) == (1, 2)
        """
    )


def test_large_arrays_of_any_layout_are_sent_as_they_were_at_submit(check):
    check(
        """
        import math, numpy
        whole = numpy.random.default_rng(0).random((300, 400))
        whole[0, :9] = math.nan
        for array in (whole, whole.T, whole[::2], whole.astype(">f8"), whole.astype("M8[s]")):
            before = array.copy()
            future = executor.submit(lambda *given: given, array, bytes(300_000), math.nan)
            array[1] = array[2]
            same, zeros, nan = future.result()
            assert same.tobytes() == before.tobytes() and same.flags.writeable
            assert zeros == bytes(300_000) and nan is math.nan
        """
    )


def test_an_arrays_flag_and_field_names_are_state_too(check):
    check(
        """
        import numpy
        def spoil():
            array.flags.writeable = False
            table.dtype.names = "y", "x"
            table.dtype["x"].names = ("renamed",)
        def look():
            return array.flags.writeable, repr(table.dtype)
        for size in (10, 100_000):
            array, table = numpy.ones(size), numpy.zeros(size, [("x", "f8"), ("y", [("z", "i4")])])
            call(spoil)
            assert call(look) == look()
            spoil()
            assert call(look) == look()
        """
    )


def test_attributes_that_are_also_a_dict_stay_one_with_it(check):
    check(
        """
        class Settings(dict):
            def __init__(self, **given):
                super().__init__(**given)
                self.__dict__ = self
        class Shared:
            state = {}
            def __init__(self):
                self.__dict__ = self.state
        settings, shared = Settings(rate=1), Shared()
        def work(given, rate):
            before = settings.rate, given.rate, getattr(shared, "rate", None)
            settings["rate"] = given["rate"] = Shared().rate = rate
            return before, (settings.rate, given.rate, shared.rate)
        assert call(work, Settings(rate=2), 5) == ((1, 2, None), (5, 5, 5))
        settings.rate = shared.rate = 3
        for rate in (6, 7):
            assert call(work, Settings(rate=2), rate) == ((3, 2, 3), (rate, rate, rate))
        """
    )


def test_a_global_that_is_an_objects_dict_and_a_hard_mask_stay_so(check):
    check(
        """
        import argparse, numpy
        options = argparse.Namespace(rate=0)
        config, held = vars(options), [vars(options)]
        field = numpy.ma.array([1, 2], mask=[True, False], hard_mask=True)
        def work(rate):
            before, config["rate"], field[:] = options.rate, rate, 5
            return before, options.rate, field.sum()
        def through_list():
            held[0]["rate"] = 9
            return options.rate
        assert list(executor.map(work, [1, 2])) == [(0, 1, 5), (0, 2, 5)]
        assert call(through_list) == 9
        """
    )


def test_checking_a_global_array_keeps_no_memory(check):
    check(
        """
        import numpy, tracemalloc
        arrays = [numpy.ones(3) for _ in range(100)]
        def in_use():
            tracemalloc.start()
            return tracemalloc.get_traced_memory()[0] * arrays[0][0]
        def both():
            return numpy.array([[call(in_use), in_use()] for _ in range(100)][-1])
        first = both()
        assert (both() - first < 30_000).all()
        """
    )
