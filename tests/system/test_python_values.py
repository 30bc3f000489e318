"""What a plain copy of an array, a table or another object would lose."""

import pytest

import test_python_modules
from test_python import package, run  # noqa: F401 (package is a fixture)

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


def test_every_kind_of_array_stays_a_view_of_what_it_shares_memory_with(check):
    check(
        """
        import array, copy, ctypes, numpy
        class Tagged(numpy.ndarray):
            def __array_finalize__(self, other):
                self.tag = getattr(other, "tag", "new")
        fields = [("x", "f8"), ("y", "O")]
        kinds = [
            ("numpy.zeros(size)", "numpy.ma.array(whole)", "part[1] = 7"),
            ("numpy.ma.zeros(size)", "whole[1:]", "part[1] = 7"),
            ("numpy.ma.array(numpy.ones(size), mask=False)", "whole[::2]", "part[1] = masked"),
            ("numpy.ma.array(numpy.zeros(size, 'f8,i4'), mask=False)", "whole[1]", "part[0] = 7"),
            ("numpy.zeros(size, 'f8,i4')", "whole[1]", "part['f1'] = 7"),
            ("numpy.zeros(size, 'f8,i4').view(numpy.recarray)", "whole[1]", "part.f0 = 7"),
            ("numpy.zeros(size, fields)", "whole['y'][1:]", "part[0] = 'word'"),
            ("numpy.full((size, 2), None)", "whole[2:0:-1, 1]", "part[0] = [7]"),
            ("numpy.zeros(size).view(Tagged)", "whole[1:]", "part[0] = len(part.tag)"),
            ("numpy.zeros((size, 2))", "numpy.asmatrix(whole).T", "part[1, 0] = 7"),
            ("numpy.zeros(size)", "numpy.lib.stride_tricks.as_strided(whole)", "part[1] = 7"),
            ("bytearray(size * 8)", "numpy.frombuffer(whole, 'u2', offset=2)", "part[0] = 7"),
            ("array.array('d', [0] * size)", "numpy.asarray(whole)", "part[1] = 7"),
            ("(ctypes.c_int * size)()", "numpy.ctypeslib.as_array(whole)", "part[1] = 7"),
        ]
        masked = numpy.ma.masked
        def change(code, whole, part):
            before = repr(whole[:4])
            exec(code, {"part": part, "masked": masked})
            return before, repr(whole[:4]), type(part)
        for size in (4, 5000):
            for make_whole, make_part, code in kinds:
                whole = eval(make_whole)
                part = eval(make_part)
                seen = [call(lambda: change(code, whole, part)) for _ in range(2)]
                seen.append(call(change, code, whole, part))
                expected = change(code, whole, part)
                assert seen == [expected] * 3 and expected[0] != expected[1], (make_part, seen)
        class Cell:
            pass
        grid = numpy.array([Cell() for _ in range(4)])
        for place, cell in enumerate(grid):
            cell.rest = grid[place:]
        assert call(lambda: (grid.put(3, 7), grid[1].rest[2])[1]) == 7
        mapped = numpy.ma.array(numpy.memmap("mapped", "u1", "w+", shape=2), mask=[True, False])
        assert call(lambda: (mapped.put(1, 7), mapped.count())[1]) == 1
        assert open("mapped", "rb").read() == bytes([0, 7])
        """
    )


# It needs no NumPy, so it also runs on the oldest and the newest Python.
VIEWS_AND_ATTRIBUTES = """
    import argparse, collections, ctypes, dataclasses, threading, types
    @dataclasses.dataclass(frozen=True)
    class Frozen:
        a: int = 0
    class Point(ctypes.Structure):
        _pack_, _layout_ = 1, "ms"
        _fields_ = [("x", ctypes.c_byte), ("rest", ctypes.c_double * 2)]
        def total(self):
            return self.x + sum(self.rest)
    dicts = "dict(a=0)", "collections.OrderedDict(a=0)"
    views = "whole.keys()", "whole.values()", "whole.items()", "types.MappingProxyType(whole)"
    objects = "types.SimpleNamespace(a=0)", "argparse.Namespace()", "Frozen()"
    kinds = [(whole, view, "whole['b'] = 7", "list(part)") for whole in dicts for view in views]
    kinds += [(whole, "vars(whole)", "part['b'] = 7", "repr(vars(whole))") for whole in objects]
    kinds += [
        ("collections.ChainMap()", views[-1], "whole['b'] = 7", "list(part)"),
        ("bytearray(16)", "memoryview(whole)[8:].cast('d')", "part[0] = 7", "bytes(whole)"),
        ("(ctypes.c_int * 2 * 2)()", "whole[1]", "part[0] = 7", "bytes(whole)"),
        ("(Point * 2)()", "whole[1].rest", "part[1] = 7", "whole[1].total(), bytes(whole)"),
    ]
    def change(code, look, whole, part):
        names = {"whole": whole, "part": part}
        before = eval(look, names)
        exec(code, names)
        return before, eval(look, names)
    with fallow.Executor(1) as executor:
        call = lambda *words: executor.submit(*words).result()
        for make_whole, make_part, code, look in kinds:
            whole = eval(make_whole)
            part = eval(make_part)
            seen = [call(change, code, look, whole, part) for _ in range(2)]
            seen += [call(lambda: change(code, look, whole, part)) for _ in range(2)]
            expected = change(code, look, whole, part)
            assert seen == [expected] * 4 and expected[0] != expected[1], (make_part, seen)

        options = types.SimpleNamespace(a=0)
        assert call(lambda given: (given.update(a=7), options.a)[1], vars(options)) == 7
        first, second, third = (argparse.Namespace(a=n) for n in range(3))
        third.__dict__ = vars(second)
        assert call(lambda *all: (setattr(all[1], "a", 7), all[2].a)[1], first, second, third) == 7
        locks = {"a": threading.Lock()}
        names = locks.keys()
        assert call(lambda given: [*names, *given], locks.keys()) == ["a", "a"]
        assert call(lambda view: view[0], memoryview(bytes(ctypes.c_double(7))).cast("d")) == 7
        assert list(call(lambda: (ctypes.c_int * 2)(1, 2))) == [1, 2]

        import random
        class Bag(set):
            pass
        def use(some):
            seen = [list(some), list(some | {5, 77}), all(item in some for item in list(some))]
            if isinstance(some, set):
                some.update(range(0, 80, 16))
                seen += [some.pop(), list(some)]
            return seen
        draw = random.Random(0)
        for size in (2, 5, 20, 90, 3000):
            for kind in (int, float, lambda n: (n / 7, -1)):
                items = [kind(draw.randrange(-9, 8 * size)) for _ in range(2 * size)]
                for make in (set, Bag, frozenset):
                    bag = make(dict.fromkeys(items))
                    if make is not frozenset:
                        for item in [bag.pop(), *items[size:]]:
                            bag.discard(item)
                    seen = [call(use, bag), call(lambda: use(bag)), use(call(lambda s: s, bag))]
                    assert seen == [use(bag)] * 3, (size, make, seen)
        literal = lambda: [n for n in {24, 16, 8, 0}]
        assert call(literal) == literal()
"""


def test_views_shared_attributes_and_the_order_of_sets_stay_so(cluster):
    run(cluster, VIEWS_AND_ATTRIBUTES)


@pytest.mark.parametrize("seed", ["7", "random"])
def test_a_set_of_strings_keeps_its_items_and_with_a_hash_seed_its_order(cluster, check, seed):
    cluster.env["PYTHONHASHSEED"] = seed
    check(
        """
        words = set(map(str, range(500))) - set(map(str, range(100)))
        order, found = call(lambda: (list(words), sum(str(n) in words for n in range(999))))
        assert found == 400 and (order == list(words)) == (os.environ["PYTHONHASHSEED"] == "7")
        """
    )


def test_a_table_that_is_keyed_by_id_finds_the_copies(check):
    check(
        """
        import collections, numpy, pytest, threading
        class Node:
            def size(self):
                return sizes.get(id(self))
        nodes, given = [Node(), [], numpy.ones(2)], [Node(), numpy.ones(1)]
        sizes = {id(each): n for n, each in enumerate(nodes + given)} | {8: "eight"}
        edges = collections.Counter({(id(nodes[0]), id(nodes[1])): 5})
        seen = {id(nodes[2]), id(given[0])}
        def look(other):
            found = [(sizes.get(id(each)), id(each) in seen) for each in (*nodes, other)]
            return found, edges[id(nodes[0]), id(nodes[1])], sizes[8]
        for _ in range(2):
            assert list(executor.map(look, given)) == list(map(look, given))
            assert call(Node.size, given[0]) == given[0].size()
            given[0] = Node()
            sizes[id(given[0])] = 9
        lock = threading.Lock()
        seen.add(id(lock))
        with pytest.raises(TypeError, match="Its `id` is a key of a table"):
            call(look, None)
        """
    )


def test_an_accessor_or_a_method_that_the_script_adds_to_pandas_is_sent(check):
    check(
        """
        import pandas
        table, unit = pandas.DataFrame({"x": [2]}), 1
        has_it = lambda: hasattr(table, "geo")
        assert not call(has_it)
        @pandas.api.extensions.register_dataframe_accessor("geo")
        class Geo:
            def __init__(self, table):
                self.table = table
            def area(self):
                return self.table.x[0] ** 2 * unit
        pandas.Series.twice = lambda column: 2 * column[0]
        assert call(has_it)
        for unit in (1, 10):
            assert call(lambda: table.geo.area()) == table.geo.area() == 4 * unit
            assert call(lambda t: (t.geo.area(), t.x.twice()), table.copy()) == (4 * unit, 4)
        """
    )


def test_a_cache_keeps_nothing_of_a_tasks_change_to_a_large_array(check):
    check(
        """
        import functools, numpy
        field = numpy.ones(100_000)
        total = functools.cache(lambda: (float(field.sum()), os.urandom(8)))
        def work(last):
            if last:
                field[-1] = last
                total.cache_clear()
            return total()
        spoilt, first, second, _, last = executor.map(work, [5, 0, 0, 5, 0])
        assert (spoilt[0], first[0], last[0]) == (100_004, 100_000, 100_000) and second == first
        total.cache_clear()
        assert [call(work, 7)[0], call(lambda: total())[0]] == [100_006, 100_000]
        """
    )


def test_an_exception_keeps_its_type_and_its_fields_wherever_they_are(cluster):
    script = """
        import dataclasses, numpy, threading

        @dataclasses.dataclass(frozen=True)
        class Frozen(Exception):
            row: int

        class Holding(Exception):
            def __init__(self, row):
                self.row, self.lock = row, threading.Lock()

        def throw(kind):
            raise kind(7)

        with fallow.Executor(1) as executor:
            error = executor.submit(lambda: numpy.zeros(1).sum(axis=3)).exception()
            assert str(error) == "axis 3 is out of bounds for array of dimension 1"
            for kind in Frozen, Holding:
                error = executor.submit(throw, kind).exception()
                assert (type(error), error.row) == (kind, 7), error
                assert "in throw" in str(error.__cause__)
            assert "lock" in error.lock
    """
    run(cluster, script)


def test_an_argument_that_is_a_view_of_a_global_stays_one(check):
    check(
        """
        import numpy
        kinds = [
            ("base", "base[2]"),
            ("base.T", "base[::-1, 1]"),
            ("base[:, :-1]", "whole[2]"),
            ("base[:, 0]", "base[1]"),
            ("base[1]", "base"),
            ("base[:2]", "base[1:]"),
            ("list(base)", "base[:, 0]"),
            ("base.astype(object)", "whole[1]"),
            ("base.astype('M8[s]')", "whole[1]"),
            ("base.astype('f8,i4')[:, 0]", "whole[1:]"),
            ("numpy.ma.array(base)", "whole[1]"),
            ("base", "memoryview(base[1])"),
            ("bytearray(16)", "numpy.frombuffer(whole, 'u1')[2:]"),
            ("bytearray(16)", "memoryview(whole)[2:]"),
        ]
        def change(part, number):
            before = repr(whole[:3])
            part[0] = number
            if isinstance(part, numpy.ndarray):
                part[...] = number
            return before, repr(whole[:3])
        for size in (3, 5000):
            for make_whole, make_part in kinds:
                base = numpy.zeros((4, size))
                whole = eval(make_whole)
                part = eval(make_part)
                seen = [call(change, part, 7), *executor.map(change, [part] * 2, [7] * 2)]
                seen += executor.map(change, [part] * 3, [7] * 3, chunksize=3)
                expected = change(part, 7)
                assert seen == [expected] * 6 and len(set(expected)) == 2, (make_part, seen)

        whole, large = numpy.arange(40.0), bytes(1_000_000)
        length = lambda row, data: row[0] + len(data) - whole[0]
        lengths = executor.map(length, whole[:, None], [large] * 40, chunksize=40)
        assert list(lengths) == list(whole + len(large))
        table = {"a": 1}
        assert call(lambda given: (table.update(b=2), list(given))[1], table.values()) == [1, 2]
        signal = numpy.arange(400.0)
        start = signal[:50]
        clear = lambda window: (window.sum(), window.fill(0), start.sum())
        windows = [signal[n : n + 100] for n in range(0, 300, 7)]
        assert list(executor.map(clear, windows)) == [
            (each.sum(), None, start[: int(each[0])].sum()) for each in windows]

        def filled():
            for n in range(3):
                signal[n] = -n
                yield signal[n : n + 1]
        assert list(executor.map(lambda one: one[0] + 0 * len(signal), filled())) == [0, -1, -2]
        """
    )


def test_an_array_with_its_own_pickling_stays_a_view(check):
    check(
        """
        import numpy, pytest, threading
        class Measured(numpy.ndarray):
            def __array_finalize__(self, other):
                self.unit, self.lock = getattr(other, "unit", ""), threading.Lock()
            def __reduce__(self):
                make, arguments, state = super().__reduce__()
                return make, arguments, (state, self.unit)
            def __setstate__(self, state):
                super().__setstate__(state[0])
                self.unit = state[1]
        class Rebuilt(numpy.ndarray):
            __slots__ = ("unit",)
            def __reduce_ex__(self, protocol):
                return rebuild, (self.tolist(), self.unit)
        def rebuild(values, unit):
            array = numpy.array(values).view(Rebuilt)
            array.unit = unit
            return array
        def change(whole, part):
            part[0] = 7
            return float(whole[1]), whole.unit, part.unit, type(part)
        for kind in (Measured, Rebuilt):
            for size in (3, 5000):
                whole = numpy.zeros(size).view(kind)
                part = whole[1:]
                whole.unit, part.unit = "m", "km"
                assert [(7, "m", "km", kind)] * 3 == [
                    call(change, whole, part), call(lambda: change(whole, part)),
                    call(lambda given: change(whole, given), part)]
        class Flattened(numpy.ndarray):
            def __reduce__(self):
                return list, (self.tolist(),)
        alone = numpy.zeros(2).view(Flattened)
        assert call(type, alone) is list
        with pytest.raises(TypeError, match="is unpickled as a list, which cannot. Use a copy"):
            call(max, alone, alone[1:])
        """
    )


def test_a_write_to_a_table_shows_in_another_only_where_it_does_in_a_loop(check):
    check(
        """
        import numpy, pandas, warnings
        warnings.simplefilter("ignore")
        def change(one, other, place):
            [one, other][place].iloc[1] = 7
            return repr(one), repr(other)
        parts = "whole.x", "whole.iloc[1:]", "whole.copy(deep=False)", "whole.set_index('x').y"
        for size in (3, 5000):
            for make_part in parts:
                for place in (0, 1):
                    whole = pandas.DataFrame({"x": numpy.arange(size), "y": numpy.ones(size)})
                    part = eval(make_part)
                    seen = [call(change, whole, part, place),
                            call(lambda: change(whole, part, place)),
                            call(lambda given: change(whole, given, place), part)]
                    assert seen == [change(whole, part, place)] * 3, (make_part, place, seen)
        """
    )


def test_a_worker_keeps_its_copy_of_any_array_or_table_that_has_not_changed(check):
    check(
        """
        import functools, numpy, pandas
        draw = functools.cache(lambda: (len(value), os.urandom(8)))
        for value in (numpy.ma.zeros(3), numpy.zeros((4, 4))[:, ::2].T, pandas.Series([1.0])):
            assert call(draw) == call(draw), type(value)
        """
    )


def test_imap_takes_the_settings_and_the_seed_at_the_call(check):
    check(
        """
        import decimal, fractions, random
        def third(_):
            return str(decimal.Decimal(1) / 3), random.random()
        runs = []
        for later in (1, 2):
            decimal.getcontext().prec = 3
            random.seed(0)
            results = executor.imap(third, [1, fractions.Fraction(1)])
            decimal.getcontext().prec = 9
            random.seed(later)
            runs.append(list(results))
        assert [text for text, _ in runs[0]] == ["0.333"] * 2 and runs[0] == runs[1]
        """
    )


def test_a_variable_of_a_closure_that_cannot_be_pickled_is_named(check):
    check(
        """
        import csv
        def write(rows):
            return call(lambda: rows.writerow([1]))
        try:
            message = write(csv.writer(sys.stdout))
        except TypeError as error:
            message = str(error)
        assert "It is in 'rows'" in message
        """
    )


def test_a_class_that_names_its_module_by_an_alias_is_sent(check):
    check(
        """
        from scipy.stats import sampling
        urn = sampling.DiscreteGuideTable([0.2, 0.3, 0.5])
        assert call(lambda: urn.ppf(0.4)) == 1
        """
    )
