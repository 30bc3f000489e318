"""Own modules, and state that hides in libraries. Each script checks a plain loop's values."""

import textwrap

import pytest

from images import write_files
from test_python import package, run  # noqa: F401 (package is a fixture)

START = "executor = fallow.Executor(1)\ncall = lambda *words: executor.submit(*words).result()\n"


@pytest.fixture
def check(cluster):
    def run_with(script, before="", **modules):
        files = {f"{name.replace('__', '/')}.py": text for name, text in modules.items()}
        write_files(cluster.folder, {name: textwrap.dedent(text) for name, text in files.items()})
        return run(cluster, textwrap.dedent(before) + "\n" + START + textwrap.dedent(script))

    return run_with


def test_a_top_level_does_nothing_to_files_or_output_a_second_time(check):
    done = check(
        """
        import own, pathlib
        pathlib.Path("table").write_text("rows")
        pathlib.Path("results/first").write_text("kept")
        own.base.execute("insert into t values (1)").connection.commit()
        call(own.note, "task")
        assert own.base.execute("select * from t").fetchall() == [(1,)]
        assert [open(name).read() for name in ("table", "results/first", "log")] == [
            "rows", "kept", "head task"]
        """,
        own="""
        import os, pathlib, shutil, sqlite3, subprocess
        base = sqlite3.connect("base")
        base.executescript("drop table if exists t; create table t (x)")
        os.system("rm -f table")
        subprocess.run(["rm", "-rf", "results"], check=True)
        print("loading")
        shutil.rmtree("results", ignore_errors=True)
        os.mkdir("results")
        pathlib.Path("table").write_text("head")
        log = open("log", "a")
        print("head", end=" ", file=log, flush=True)
        def note(text):
            log.write(text)
        """,
    )
    assert done.stdout == b"loading\n"


def test_a_modules_file_that_the_script_would_overwrite_is_refused(check):
    check(
        """
        import own
        try:
            call(own.note)
        except Exception as error:
            sys.exit("'log'" not in str(error))
        sys.exit("it was sent")
        """,
        own="log = open('log', 'w')\ndef note(): log.write('x')",
    )


def test_a_module_is_what_it_was_at_its_import(check):
    check(
        "assert call(own.values) == own.values() == (1, 'first', 'int')",
        before="""
        open("name", "w").write("first")
        os.environ["BASE"] = "int"
        import own
        os.environ["BASE"] = "str"
        open("own.py", "w").write("raise SystemExit")
        os.mkdir("elsewhere")
        os.chdir("elsewhere")
        """,
        own="""
        import enum, os
        class Level(enum.Enum):
            LOW = 1
        NAME = open("name").read()
        class Number(eval(os.environ["BASE"])):
            pass
        def values():
            return Level.LOW.value, NAME, Number.__base__.__name__
        """,
    )


def test_what_the_initializer_wrote_is_there_under_any_name(check):
    check(
        """
        from own import STATE, load, model
        def use(executor, function, *arguments):
            return [executor.submit(function, *arguments).result() for _ in range(2)]
        with fallow.Executor(1, load) as loaded:
            assert use(loaded, lambda: (model.predict(), STATE)) == [(10, {"k": 1})] * 2
            assert use(loaded, model.predict) == use(loaded, type(model).predict, model) == [10] * 2
            model.extra = 1
            assert use(loaded, model.predict) == [11] * 2
        def main():
            given, shared = [], {}
            def start(rows):
                model.load(), rows.append(1), shared.update(k=2)
            with fallow.Executor(1, start, [given]) as loaded:
                for i in range(3):
                    assert use(loaded, lambda: (given, shared, i)) == [([1], {"k": 2}, i)] * 2
        main()
        with fallow.Executor(1, model.load) as loaded:
            assert use(loaded, lambda: model.predict()) == [11] * 2
        """,
        own="""
        class Model:
            def __init__(self):
                self.weight, self.extra = 1, 0
            def load(self):
                self.weight = 10
            def predict(self):
                return self.weight + self.extra
        model, STATE = Model(), {}
        def load():
            model.load()
            STATE["k"] = 1
        """,
    )


def test_a_module_that_only_tasks_import_runs_once_and_repeats_no_draw(check):
    check(
        """
        import numpy
        seeds = numpy.random.SeedSequence(1)
        def draw(_):
            import own
            spawned = numpy.random.default_rng(seeds.spawn(1)[0])
            same = numpy.random.default_rng(seeds)
            return own.generator.random(), spawned.random(), same.random()
        columns = [set(column) for column in zip(*executor.map(draw, range(6)))]
        assert list(map(len, columns)) == [6, 6, 1] and open("runs").read() == "x"
        """,
        own="""
        import random
        generator = random.Random(42)
        with open("runs", "a") as file:
            file.write("x")
        """,
    )


def test_code_that_is_found_by_name_sees_the_scripts_settings(check):
    check(
        """
        import config, importlib, pandas, pickle
        config.FILE = "script.py"
        import model
        config.FILE, config.SCALE = "later", 3
        class Local:
            def scale(self):
                return config.SCALE
        pickle.dump([model.Model(None), Local()], open("saved", "wb"))
        def load():
            global loaded
            loaded = pickle.load(open("saved", "rb"))
            return [each.scale() for each in loaded]
        for task, expected in [
            (lambda: importlib.import_module("MODEL".lower()).Model(None).scale(), 3),
            (lambda: pandas.Series([1]).model.scale(), 3),
            (lambda: model.path(), os.path.abspath("script.py")),
            (load, [3, 3]),
        ]:
            with fallow.Executor(1) as fresh:
                assert fresh.submit(task).result() == expected
        with fallow.Executor(1, load) as fresh:
            config.SCALE = 4
            assert fresh.submit(lambda: [each.scale() for each in loaded]).result() == [4, 4]
        """,
        config="SCALE, FILE = 1, 'config.py'",
        model="""
        import config, os, pandas
        descriptor = os.fdopen(os.open(config.FILE, os.O_RDONLY), "rb", 0)
        def path():
            return os.readlink(f"/proc/self/fd/{descriptor.fileno()}")
        @pandas.api.extensions.register_series_accessor("model")
        class Model:
            def __init__(self, _):
                pass
            def scale(self):
                return config.SCALE
        """,
    )


def test_a_module_that_a_task_imported_first_follows_the_script_from_then_on(check):
    check(
        """
        import functools, importlib, random
        def look():
            import helper
            return helper.K
        seen = [call(look)]
        import helper
        helper.K = 4
        seen.append(call(look))
        open("helper.py", "w").write("K = 222")
        importlib.reload(helper)
        assert [*seen, call(look)] == [1, 4, 222]
        generator = functools.cache(lambda: random.Random(1))
        with fallow.Executor(1, max_tasks_per_child=2) as fresh:
            assert len(set(fresh.map(lambda _: generator().random(), range(6)))) == 6
        """,
        helper="K = 1",
    )


def test_an_instance_keeps_its_class_when_its_module_is_reloaded(check):
    check(
        """
        import helper, importlib
        old = helper.Model()
        def both(*more):
            return old.run(), helper.Model().run(), isinstance(old, helper.Model)
        def with_old(other):
            return old.run(), other.run()
        method = old.run
        assert [call(both), call(with_old, old), call(method)] == [(1, 1, True), (1, 1), 1]
        open("helper.py", "w").write("class Model: run = lambda self: 222")
        importlib.reload(helper)
        assert call(with_old, helper.Model()) == (1, 222)
        assert [call(both), call(method)] == [(1, 222, False), 1]
        """,
        helper="class Model:\n def run(self): return 1",
    )


def test_a_modules_value_that_only_text_or_a_package_names_is_the_scripts(check):
    check(
        """
        import cfg, operator, pandas, string, types
        cfg.N, cfg.options, cfg.table = 9, types.SimpleNamespace(n=9), list(range(100))
        frame = pandas.DataFrame({"a": range(20)})
        template, get = "{c.options.n}", operator.attrgetter("table")
        for task in [
            lambda: len(frame.query("a < @cfg.N")),
            lambda: template.format(c=cfg),
            lambda: eval("len(cfg.table)"),
            lambda: get(cfg),
            lambda: string.Formatter().vformat("{0.N}", [cfg], {}),
        ]:
            assert call(task) == task()
        assert call(lambda module: "{0.options.n}".format(module), cfg) == "9"
        """,
        cfg="N, options, table, log = 1, None, [], open('log', 'a')",
    )


def test_a_new_executor_reads_a_module_that_only_tasks_import_again(check):
    check(
        """
        def look():
            import late
            return late.K
        assert call(look) == 1
        executor.shutdown()
        open("late.py", "w").write("K = 100")
        with fallow.Executor(1) as fresh:
            assert fresh.submit(look).result() == 100
        """,
        late="K = 1",
    )


def test_chunks_have_each_item_as_it_was_when_it_was_drawn(check):
    check(
        """
        def reused():
            settings = {}
            for settings["n"] in range(7):
                yield settings if settings["n"] % 3 else settings["n"]
        look = lambda item, number: (str(item), number)
        expected = list(map(look, reused(), range(9)))
        assert list(executor.map(look, reused(), range(9), chunksize=3)) == expected
        """
    )


def test_a_tasks_umask_ends_with_it(check):
    check(
        """
        import os
        os.umask(ours := os.umask(0))
        swap = lambda mask: os.umask(mask)
        assert [call(swap, 0o71), call(swap, 0o72), call(lambda: os.umask(0))] == [ours] * 3
        assert list(executor.map(swap, [1, 2, 3], chunksize=3)) == [ours] * 3
        """
    )


def test_each_change_to_logging_reaches_the_next_task(check):
    check(
        """
        import logging
        log, handler = logging.getLogger("mine"), logging.FileHandler("log")
        work = lambda: logging.getLogger("mine.part").warning("x")
        for change, expected in [
            (lambda: log.addHandler(handler), "x"),
            (lambda: handler.setFormatter(logging.Formatter("(%(message)s)")), "(x)"),
            (lambda: handler.setLevel("ERROR"), ""),
            (lambda: handler.setLevel("INFO"), "(x)"),
            (lambda: logging.disable(), ""),
            (lambda: logging.disable(0), "(x)"),
            (lambda: handler.addFilter(logging.Filter("other")), ""),
            (lambda: handler.filters[0].__init__("mine"), "(x)"),
        ]:
            change()
            open("log", "w").close()
            call(work), call(work)
            assert open("log").read().split() == [expected] * 2 * bool(expected), expected
        """
    )


def test_registries_hooks_and_plugins_work(check):
    check(
        """
        import functools, importlib, own
        own.show.register(int, lambda _: "int")
        assert call(own.show, 1) == "int"
        @functools.singledispatch
        def local(_):
            return "any"
        local.register(str, lambda _: "str")
        assert [call(local, value) for value in (1, "")] == ["any", "str"]
        class B(own.Base, key="b"): pass
        class A(own.Base, key="a"): pass
        assert call(lambda: [kind.key for kind in own.Base.__subclasses__()]) == ["b", "a"]
        import abc, pickle
        class Shape(abc.ABC): pass
        class Square(Shape): pass
        assert type(pickle.loads(call(lambda: pickle.dumps(Square())))) is Square
        def load(name):
            importlib.import_module(f"plugins.{name}")
            return dict(own.KNOWN)
        results = executor.map(load, "xyx")
        open("plugins/y.py", "w").write("raise SystemExit")
        assert list(results) == [{"x": 1}, {"y": 2}, {"x": 1}]
        """,
        own="""
        import functools
        KNOWN = {}
        @functools.singledispatch
        def show(_):
            return "any"
        class Base:
            def __init_subclass__(cls, key):
                cls.key = key
        """,
        plugins__x="import own; own.KNOWN['x'] = 1",
        plugins__y="import own; own.KNOWN['y'] = 2",
    )


def test_logging_and_pandas_are_set_up_as_in_the_script(check):
    check(
        """
        import accessor, logging, pandas
        logging.basicConfig(filename="log", filemode="w", level="INFO", format="%(message)s")
        log = logging.getLogger("mine")
        def work(text):
            log.info(text)
            logging.disable()
        log.info("first")
        call(work, "a"), call(work, "b")
        log.setLevel("ERROR")
        call(work, "c")
        log.error("last")
        assert open("log").read().split() == ["first", "a", "b", "last"]
        def rows():
            seen = pandas.get_option("display.max_rows")
            pandas.set_option("display.max_rows", 1)
            return seen, pandas.Series([2]).doubled
        pandas.set_option("display.max_rows", 7)
        assert [call(rows), call(rows)] == [(7, 4)] * 2
        """,
        accessor="""
        import pandas
        pandas.api.extensions.register_series_accessor("doubled")(lambda series: 2 * series[0])
        """,
    )


def test_a_file_that_tasks_keep_open_loses_nothing(check):
    check(
        """
        import gzip, logging, pytest
        def log(n):
            logging.basicConfig(filename="log", filemode="w", format="%(message)s")
            logging.error(n)
        out = None
        def keep(name, mode, n):
            global out
            out = out or open(name, mode)
            print(n, file=out)
        def replace(n):
            with open("replaced", "w") as file:
                print(n, file=file)
        for n in range(3):
            call(log, n), call(replace, n), call(keep, "kept", "a", n)
        assert open("log").read() == open("kept").read() == "0\\n1\\n2\\n"
        assert open("replaced").read() == "2\\n"
        call(keep, "once", "w", 0)
        with pytest.raises(RuntimeError, match="would erase what an earlier task wrote"):
            call(keep, "once", "w", 1)
        assert open("once").read() == "0\\n"
        executor.shutdown()
        def start():
            global out
            out = gzip.open("rows.gz", "wt")
        with pytest.raises(fallow.Error, match="leaves a GzipFile open"):
            fallow.Executor(1, initializer=start)
        """
    )


def test_a_log_keeps_its_formatter_and_filters(check):
    check(
        """
        import logging, warnings
        class Loud(logging.Formatter):
            def format(self, record):
                return record.name.upper()
        handler = logging.FileHandler("log")
        handler.setFormatter(Loud())
        handler.addFilter(lambda record: record.name != "noise")
        logging.basicConfig(handlers=[handler])
        logging.getLogger("muted").addFilter(lambda record: False)
        logging.captureWarnings(True)
        def work(name):
            logging.getLogger(name).error("")
        for name in ("a", "noise", "muted", "b"):
            call(work, name)
        call(lambda: (logging, warnings.warn("w"))[1])
        assert open("log").read().split() == ["A", "B", "PY.WARNINGS"]
        """
    )


def test_a_write_to_shared_memory_arrives_or_is_an_error(check):
    check(
        """
        import mmap, numpy, pytest
        for size in (3, 60000):
            plain = numpy.asarray(numpy.memmap("mapped", "i4", "w+", shape=size))
            def fill(n):
                plain[n] = n + 1
                return type(plain)
            assert [call(fill, 0), call(fill, 2)] == [numpy.ndarray] * 2
            assert numpy.fromfile("mapped", "i4")[:3].tolist() == [1, 0, 3]
            plain = numpy.ndarray(size, "i4", mmap.mmap(-1, 4 * size))
            plain[1] = 7
            assert call(lambda: plain.sum()) == 7
            with pytest.raises(ValueError, match="read-only"):
                call(fill, 0)
        """
    )


def test_a_file_that_a_module_names_anew_at_each_import_is_the_scripts(check):
    check(
        """
        import own, pytest
        call(own.note, "task")
        assert open(own.rows.name).read() == "task"
        with pytest.raises(RuntimeError, match="'base' is connected to .* in the script"):
            call(own.insert)
        """,
        own="""
        import os, sqlite3
        rows = open(f"rows-{os.getpid()}", "a")
        base = sqlite3.connect(f"base-{os.getpid()}")
        base.execute("create table t (x)")
        def note(text):
            rows.write(text)
        def insert():
            base.execute("insert into t values (1)")
        """,
    )


def test_what_packages_log_and_warn_reaches_the_scripts_log(check):
    check(
        """
        import logging, logging.handlers, sys, warnings
        import solver
        handler = logging.handlers.RotatingFileHandler("log", backupCount=1)
        logging.basicConfig(handlers=[handler], level="INFO", format="%(name)s")
        logging.captureWarnings(True)
        call(solver.solve)
        handler.doRollover()
        call(lambda: warnings.warn("w"))
        assert [open(name).read() for name in ("log.1", "log")] == ["solver\\n", "py.warnings\\n"]
        """,
        before="import os, sys; sys.path.append(os.path.abspath('site-packages'))",
        **{
            "site-packages__solver": "import logging\n"
            "def solve(): logging.getLogger(__name__).info('')"
        },
    )


@pytest.mark.parametrize("task", ["own.level", "own.model"])
def test_a_class_that_a_workers_import_defines_otherwise_is_an_error(check, task):
    check(
        f"""
        error = executor.submit({task}).exception()
        assert isinstance(error, ImportError) and "reload the module" in str(error), error
        assert call(own.kind) == "a"
        """,
        before="""
        import pathlib
        pathlib.Path("setting").write_text("2")
        import own
        pathlib.Path("setting").write_text("3")
        """,
        own="""
        import enum
        N = int(open("setting").read())
        Level, Kind = enum.Enum("Level", {"HIGH": N}), enum.Enum("Kind", {"A": "a", "B": object()})
        class Two: n = 2
        class Three: n = 3
        class Model(Two if N == 2 else Three): pass
        def level(): return Level.HIGH.value
        def model(): return Model().n
        def kind(): return Kind.A.value
        """,
    )


def test_a_modules_ufunc_that_has_no_name_is_the_workers_own(check):
    check(
        "import own; assert call(own.f, 3) == 9",
        own="""
        import numpy
        square = numpy.frompyfunc(lambda x: x * x, 1, 1)
        def f(x): return square(x)
        """,
    )


def test_a_module_that_is_loaded_by_its_path_is_sent_as_it_is_now(check):
    check(
        """
        import config, helper, importlib.util, threading
        def load(name):
            spec = importlib.util.spec_from_file_location(name, "config.py")
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
        def read(x):
            return loaded.K, loaded.f(x), loaded.Model().run(), config.K
        def write(x):
            before, loaded.K = loaded.K, x
            return before, loaded.f(1), loaded.Model().run()
        for name in ("config", "other"):
            loaded = load(name)
            for loaded.K in (5, 6):
                helper.TABLE += 100
                assert list(executor.map(read, [10])) == [read(10)]
                assert call(lambda given: given.f(2), loaded) == loaded.f(2)
            helper.TABLE[0] = 0
            assert list(executor.map(write, [7, 8])) == [(6, 7, 7), (6, 8, 8)]
        loaded = load("locked")
        loaded.lock = threading.Lock()
        assert call(loaded.f, 3) == 3
        """,
        helper="import numpy\nTABLE = numpy.zeros(1)",
        config="""
        import helper
        K = 1
        def f(x):
            return K * x + helper.TABLE[0]
        class Model:
            def run(self):
                return K
        """,
    )


def test_a_ctypes_library_is_declared_as_the_scripts_and_is_the_same_build(check, cluster):
    source = "int next(int x) { return x + %d; } double first(double* x) { return *x; }"
    cluster.compile(source % 1, "one.so")
    cluster.compile(source % 2, "two.so")
    check(
        """
        import ctypes, numpy, pytest, wrapper
        assert call(wrapper.next_of, 1) == 2
        wrapper.library.first.restype = wrapper.alone.restype = ctypes.c_double
        for kind, make in [
            (numpy.ctypeslib.ndpointer("f8", 1, flags="C"), lambda: numpy.full(1, 0.5)),
            (ctypes.POINTER(ctypes.c_double), lambda: ctypes.c_double(0.5)),
        ]:
            wrapper.library.first.argtypes = wrapper.alone.argtypes = [kind]
            assert call(lambda: wrapper.library.first(make()) + wrapper.alone(make())) == 1
        own = ctypes.CDLL("./one.so")
        with pytest.raises(TypeError, match="Load it in a module"):
            call(lambda: own.next(1))
        os.replace("two.so", "one.so")
        assert call(wrapper.next_of, 1) == 2
        executor.shutdown()
        with fallow.Executor(1) as fresh, pytest.raises(ImportError, match="built it again"):
            fresh.submit(wrapper.next_of, 1).result()
        """,
        wrapper="""
        import ctypes
        library = ctypes.CDLL("./one.so")
        alone = library["first"]
        system = ctypes.CDLL(None)
        def next_of(x):
            return library.next(system.abs(x))
        """,
    )


def test_what_the_script_has_written_to_a_modules_file_comes_before_its_tasks_rows(check):
    check(
        """
        import report
        for number in range(3):
            report.writer.writerow(["script"])
            call(report.work, number)
        assert open("rows").read().split() == "head script 0 script 1 script 2".split()
        """,
        report="""
        import csv
        out = open("rows", "a")
        writer = csv.writer(out)
        writer.writerow(["head"])
        def work(number):
            writer.writerow([number])
        """,
    )


def test_a_cache_or_a_time_zone_keeps_nothing_of_a_change_that_was_undone(check):
    check(
        """
        import functools
        rate, table, count = 1, {"fee": 0}, 0
        @functools.cache
        def cost():
            return rate + table["fee"], time.perf_counter_ns()
        def spoil(way):
            global rate, count
            if way == "rate":
                rate = 5
            elif way == "table":
                table["fee"] = 100
            if way:
                cost.cache_clear()
            count += 1
            return cost()
        ways = ["rate", None, "table", None, None]
        results = list(executor.map(spoil, ways))
        assert [value for value, _ in results] == [5, 1, 101, 1, 1] and results[3] == results[4]
        call(spoil, "rate")
        assert call(cost)[0] == 1
        call(lambda: (os.environ.update(TZ="JST-9"), time.tzset()))
        assert call(time.ctime, 0) == time.ctime(0)
        """
    )


def test_a_function_keeps_its_own_module_when_that_is_imported_anew(check):
    check(
        """
        from model import f as old
        assert [call(old), call(old), call(old)] == [10] * 3
        open("model.py", "w").write("K = 200\\ndef f(): return K")
        del sys.modules["model"]
        from model import f as new
        assert [call(old), call(new), call(old)] == [10, 200, 10]
        assert call(lambda: (old(), new())) == (10, 200)
        def imports():
            import late
            return late.K
        for text in ("K = 1", "K = 22", "K = 333"):
            assert call(imports) == imports() == call(imports)
            open("late.py", "w").write(text)
            del sys.modules["late"]
            import late
        """,
        model="K = 10\ndef f(): return K",
        late="K = 0.5000",
    )


# It also runs on the oldest and the newest Python.
DATABASE_IN_MEMORY = """
    open("store.py", "w").write('''if True:
        import sqlite3
        base, unused = sqlite3.connect(":memory:"), sqlite3.connect(":memory:")
        base.row_factory = lambda cursor, row: row[0]
        cursor = base.cursor()
        cursor.execute("create table t (x)")
        def add(*rows):
            base.executemany("insert into t values (?)", [(row,) for row in rows])
        def look(*rows):
            add(*rows)
            cursor.execute("select x from t").fetchone()
            return base.execute("select x from t").fetchall(), unused.total_changes
    ''')
    import store
    with fallow.Executor(1) as executor:
        call = lambda *words: executor.submit(*words).result()[0]
        assert call(store.look) == []
        store.add(1, 2, 3)
        assert [call(store.look, 4), call(store.look), call(store.look)] == [
            [1, 2, 3, 4], [1, 2, 3], [1, 2, 3]]
        store.base.commit()
        store.add(5)
        assert call(store.look) == [1, 2, 3, 5]
        store.base.rollback()
        assert call(store.look) == [1, 2, 3]
    with fallow.Executor(1, initializer=store.add, initargs=[6]) as executor:
        assert executor.submit(store.look).result()[0] == [1, 2, 3, 6]

    import sqlite3
    for number, path in enumerate([":memory:", "file.db"]):
        open(f"db{number}.py", "w").write(f'''if True:
            import sqlite3
            base = sqlite3.connect({path!r})
            def ask(statement):
                try:
                    return [(type(row).__name__, *row) for row in base.execute(statement)]
                except sqlite3.Error as error:
                    return str(error)
            def prepare():
                base.create_function("upper", 1, lambda text: "own")
        ''')
        db = __import__(f"db{number}")
        db.base.executescript('''
            pragma foreign_keys = on; pragma case_sensitive_like = on;
            create table parent (id integer primary key); create table child (id references parent);
            create temp table "a b" (id integer primary key autoincrement, x, y as (x + 1));
            insert into "a b" (x) values (1), (2), (3); delete from "a b" where x != 2;
            create temp view v as select y from "a b"; create unique index temp.i on "a b" (x);
            create temp trigger t after insert on parent
                begin insert into child values (new.id); end;
            attach ':memory:' as more; create table more.words (word primary key) without rowid;
            insert into words values ('a'); create virtual table more.texts using fts5(text);
            insert into texts values ('some words')''')
        db.base.row_factory, db.base.text_factory = sqlite3.Row, bytes
        db.prepare()
        ask = db.ask
        questions = [
            "select * from v", "select *, word like 'A' from words", "insert into child values (1)",
            'insert into "a b" (x) values (2)', "select * from sqlite_sequence",
            "select * from texts where texts match 'some'",
            "select name from temp.sqlite_master order by 1"]
        with fallow.Executor(1) as executor:
            for change in ("drop view v", "detach more", "pragma foreign_keys = off"):
                executor.submit(lambda: db.base.executescript(change) and None).result()
                for question in questions:
                    seen = executor.submit(lambda: (ask(question), db.base.rollback())).result()
                    assert seen == (ask(question), db.base.rollback()), (question, seen)
            assert "raised exception" in executor.submit(ask, "select upper('a')").result()
        with fallow.Executor(1, initializer=db.prepare) as executor:
            db.base.executescript("insert into words values ('b')")
            question = "select upper(word) from words"
            assert executor.submit(ask, question).result() == ask(question) == [("Row", b"own")] * 2
"""


def test_a_modules_database_in_memory_has_what_the_script_put_there(cluster):
    said = run(cluster, DATABASE_IN_MEMORY).said
    assert "'upper' to an SQLite connection, and that cannot be sent. Add it in" in said


def test_a_tasks_locale_is_undone_for_the_next(check):
    check(
        """
        import locale
        def switch(name):
            before = locale.setlocale(locale.LC_TIME)
            locale.setlocale(locale.LC_TIME, name)
            return before
        assert list(executor.map(switch, ["C.UTF-8"] * 2, chunksize=2)) == ["C"] * 2
        assert call(switch, None) == "C"
        """
    )
