"""A task's log records, warnings and progress bars, as the caller sees them."""

import os
import pty
import re
import subprocess
import sys

from harness import PATIENCE
from test_python import package, run, write  # noqa: F401 (package is a fixture)
from test_python_modules import check  # noqa: F401 (a fixture)


def test_each_handler_gets_each_record_once_before_the_result(check):  # noqa: F811
    done = check(
        """
        import logging, logging.handlers, queue, threading
        class Keep(logging.Handler):
            def __init__(self, level):
                super().__init__(level)
                self.records, self.unpicklable = [], threading.Lock()
            def emit(self, record):
                self.records.append(record)
        log, kept, errors, waiting = logging.getLogger("a.b"), Keep(0), Keep(40), queue.Queue()
        log.addHandler(kept), logging.getLogger("a").addHandler(errors)
        logging.root.addHandler(logging.handlers.QueueHandler(waiting))
        logging.root.addHandler(logging.StreamHandler(sys.stdout))
        log.setLevel("INFO")
        def work():
            print("before")
            log.debug("hidden")
            log.info("step %d", 1, extra={"cells": [2], "lock": threading.Lock()})
            print("between")
            try:
                {}["key"]
            except KeyError:
                log.exception("%s", threading.Lock)
            return os.getpid()
        pid = call(work)
        step, failure = kept.records
        assert errors.records == [failure] and waiting.qsize() == 2
        assert (step.msg, step.args, step.cells) == ("step %d", (1,), [2]) and "lock" in step.lock
        assert (step.funcName, step.process, step.fallow_node) == ("work", pid, os.uname().nodename)
        assert failure.exc_info[0] is KeyError and "in work" in failure.exc_text
        assert [waiting.get().getMessage()[-6:] for _ in "12"] == ["step 1", " 'key'"]
        """
    )
    assert done.stdout.startswith(b"before\nstep 1\nbetween\n<") and done.said == ""


def test_no_record_is_lost_to_a_flood_a_redirection_or_a_crash(check):  # noqa: F811
    done = check(
        """
        import collections, logging, threading
        seen = collections.Counter()
        class Count(logging.Handler):
            def emit(self, record):
                seen[record.getMessage()] += 1
        logging.root.addHandler(Count())
        def flood(letter):
            for n in range(40):
                logging.warning(letter * 9000 + str(n))
                os.write(1, b"\\0" * 30000)
        def work():
            threads = [threading.Thread(target=flood, args=letter) for letter in "abc"]
            [each.start() for each in threads], [each.join() for each in threads]
            if (child := os.fork()) == 0:
                logging.warning("child"), os._exit(0)
            os.waitpid(child, 0)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            logging.warning("last words")
            os._exit(1)
        assert isinstance(executor.submit(work).exception(), fallow.Error)
        executor.shutdown()
        wanted = [letter * 9000 + str(n) for letter in "abc" for n in range(40)]
        assert seen == collections.Counter([*wanted, "child", "last words"])
        """
    )
    assert done.stdout == bytes(3 * 40 * 30000)


def test_a_modules_own_handler_and_its_top_level_do_not_repeat_a_record(check):  # noqa: F811
    module = """
        import logging
        log = logging.getLogger(__name__)
        log.addHandler(logging.StreamHandler())
        log.warning("imported %s", __name__)
        def work(): log.warning("working in %s", __name__)
        """
    done = check(
        """
        import logging, own, solver
        def lazily():
            logging, __import__("sol" + "ver").work()
        call(own.work), call(lazily)
        executor.shutdown()
        """,
        before="import os, sys; sys.path.append(os.path.abspath('site-packages'))",
        own=module,
        **{"site-packages__solver": module.replace('log.warning("imported %s", __name__)', "")},
    )
    assert done.said.splitlines() == ["imported own", "working in own", "working in solver"]


def test_an_initializers_handler_stays_on_its_worker(check):  # noqa: F811
    check(
        """
        import logging
        logging.basicConfig(filename="all", format="%(message)s")
        def start():
            logging.getLogger("mine").addHandler(logging.FileHandler("workers"))
        def work(text):
            logging.getLogger("mine").warning(text)
            logging.getLogger("mine").handlers.clear()
        with fallow.Executor(1, initializer=start) as other:
            list(other.map(work, "ab"))
        assert open("all").read() == open("workers").read() == "a\\nb\\n"
        """
    )


def test_a_handler_that_raises_is_reported_and_stops_nothing(check):  # noqa: F811
    check(
        """
        import logging, pytest
        class Broken(logging.Handler):
            def emit(self, record): sys.exit(3)
        logging.root.addHandler(Broken())
        assert call(lambda: logging.error("x") or 7) == 7
        with pytest.raises(SystemExit):
            executor.shutdown()
        """
    )


def test_a_warning_is_shown_once_for_all_workers_with_its_line(check):  # noqa: F811
    done = check(
        """
        import warnings
        class Coarse(UserWarning): pass
        def work(): warnings.warn("the grid", Coarse)
        with fallow.Executor(1) as other:
            call(work), other.submit(work).result(), call(work)
        """
    )
    assert re.fullmatch(r".*script.py:\d+: Coarse: the grid\n  def work.*\n", done.said)


def test_pytest_sees_a_tasks_records_and_warnings(cluster):
    tests = """
        import logging, pytest, warnings
        class Coarse(UserWarning): pass
        def work(n):
            logging.getLogger("solver").info("step %d", n)
            for _ in range(2): warnings.warn("the grid", Coarse)
        def strict():
            with warnings.catch_warnings(record=True) as caught:
                warnings.warn("its own")
            return len(caught)
        @pytest.fixture(scope="module")
        def executor():
            with fallow.Executor(1) as made: yield made
        @pytest.mark.parametrize("n", [1, 2])
        def test_it(executor, caplog, n):
            executor.submit(work, 0).result()
            with caplog.at_level("INFO"), pytest.warns(Coarse, match="grid") as caught:
                executor.submit(work, n).result()
                assert executor.submit(strict).result() == 1
            assert caplog.record_tuples == [("solver", logging.INFO, f"step {n}")]
            assert [(w.filename, w.category) for w in caught] == [(__file__, Coarse)] * 2
        """
    done = cluster.run(
        *(sys.executable, "-m", "pytest", "-q", write(cluster, tests, "test_it.py")),
        env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        status=None,
    )
    assert b"2 passed" in done.stdout, done.stdout.decode()


BARS = """
    from tqdm import tqdm
    def work():
        for _ in tqdm(range(3), desc="outer", mininterval=0):
            for _ in tqdm(range(50), desc="inner", mininterval=0, leave=False, colour="green"):
                while not os.path.exists("go"):
                    time.sleep(0.01)
        print("the end", file=sys.stderr)
    with fallow.Executor(1) as executor:
        executor.submit(work).result()
    """


def read_until_shown(site, source, wanted):
    """All that is written. The task goes on only once its unfinished bar has been shown."""
    text = b""
    try:
        while piece := os.read(source, 65536):
            text += piece
            if wanted in text:
                (site.folder / "go").touch()
    except OSError:  # How a terminal ends.
        pass
    return text.decode()


def test_in_a_log_a_progress_bar_is_a_few_plain_lines(cluster):
    command = ["timeout", str(PATIENCE), sys.executable, write(cluster, BARS)]
    with subprocess.Popen(
        command, cwd=cluster.folder, env=cluster.env, stderr=subprocess.PIPE
    ) as script:
        text = read_until_shown(cluster, script.stderr.fileno(), b"outer:   0%")
    lines = text.splitlines()
    assert "[worker 0 on node] outer: 100%" in lines[-2] and lines[-1].endswith("the end")
    assert len(lines) < 30 and not re.search(r"\\x|\r|\x1b", text)


def test_on_a_terminal_progress_bars_are_redrawn_in_place(cluster):
    ours, theirs = pty.openpty()
    command = ["timeout", str(PATIENCE), sys.executable, write(cluster, BARS)]
    with subprocess.Popen(command, cwd=cluster.folder, env=cluster.env, stderr=theirs):
        os.close(theirs)
        text = read_until_shown(cluster, ours, b"[worker 0 on node] inner:   0%")
    os.close(ours)
    # Each drawing goes back to where it began, and is erased before anything else is written.
    lasting = re.sub(r"(\x1bD)+\x1b\[\d+A\x1b7.*?\x1b8\x1b\[J", "", text, flags=re.S)
    assert re.fullmatch(r"\[worker 0 on node\] outer: 100%.* 3/3 .*\n.*the end\r\n", lasting)


def test_a_task_has_the_scripts_record_factory_and_names_of_levels(cluster):
    script = """
        import logging, multiprocessing
        def with_job(*args, **kwargs):
            record = logging.LogRecord(*args, **kwargs)
            record.job = multiprocessing.current_process().name.partition("-")[0]
            return record

        logging.setLogRecordFactory(with_job)
        logging.addLevelName(25, "NOTICE")
        logging.basicConfig(stream=sys.stdout, level=25, format="%(job)s %(levelname)s %(msg)s")
        with fallow.Executor(1) as executor:
            executor.submit(lambda: logging.log(25, "x")).result()
    """
    assert run(cluster, script).stdout == b"FallowWorker NOTICE x\n"
