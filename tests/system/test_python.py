"""Python scripts as people run them: with a main module, signals, forks and other interpreters."""

import csv
import math
import os
import signal
import subprocess
import sys
import textwrap

import numpy
import pytest

from harness import PATIENCE, ROOT, TOOLS, eventually, with_mounts
from needs import need


@pytest.fixture(autouse=True)
def package(site):
    site.env["PYTHONPATH"] = str(site.prefix / "lib/fallow/python")


def write(site, text, name="script.py"):
    path = site.folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_text("import fallow, os, sys, time\n" + textwrap.dedent(text))
    return path


def run(site, text, python=sys.executable, **options):
    return site.run(python, write(site, text), **options)


def test_the_sweep_finds_each_epidemics_peak(site):
    done = site.run(sys.executable, site.prefix / "share/fallow/examples/sweep.py")
    rows = list(csv.DictReader(done.stdout.decode().splitlines()))
    assert len(rows) == 24
    for row in rows:
        r0 = float(row["infection"]) / float(row["recovery"])
        assert float(row["peak"]) == pytest.approx(1 - (1 + math.log(r0)) / r0, abs=0.005)


def test_inference_loads_its_model_once_on_each_worker(cluster):
    random = numpy.random.default_rng(2)
    shapes = {"w1": (8, 16), "b1": 16, "w2": (16, 3), "b2": 3}
    model = {name: random.normal(size=shape) for name, shape in shapes.items()}
    inputs = random.normal(size=(20_000, 8))
    numpy.savez(cluster.folder / "model.npz", **model)
    numpy.save(cluster.folder / "in.npy", inputs)
    example = cluster.prefix / "share/fallow/examples/inference.py"
    done = cluster.run(sys.executable, example, "model.npz", "in.npy", "out.npy")
    scores = numpy.maximum(inputs @ model["w1"] + model["b1"], 0) @ model["w2"] + model["b2"]
    assert (numpy.load(cluster.folder / "out.npy") == scores.argmax(1)).all()
    assert done.stdout.count(b"loaded model.npz") in (1, 2)
    assert b"10000 inputs" in cluster.run(sys.executable, example).stdout


def test_what_a_script_defines_works_on_both_sides(cluster):
    script = write(
        cluster,
        """
        import dataclasses, functools
        unit = 1
        @functools.lru_cache
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
        @dataclasses.dataclass
        class Box:
            size: int
            tags: list = dataclasses.field(default_factory=list)
            @functools.cached_property
            def area(self):
                return self.size ** 2 * unit
        with fallow.Executor(1, mp_context=None) as executor:
            number = executor.submit(fibonacci, 80).result()
            print(number, executor.submit(lambda: sys.argv[1]).result())
            print(executor.submit(dataclasses.asdict, Box(2)).result())
            box = executor.submit(lambda box: Box(box.area), Box(2)).result()
        unit = 10
        print(box, type(box) is Box, box.area)
        """,
    )
    assert cluster.run(sys.executable, script, "word").stdout.decode().splitlines() == [
        "23416728348467685 word",
        "{'size': 2, 'tags': []}",
        "Box(size=4, tags=[]) True 160",
    ]


def test_no_task_sees_what_another_did_to_a_global(cluster):
    done = run(
        cluster,
        """
        import functools
        seen = []
        def count(*_):
            seen.append(0)
            return len(seen)
        with fallow.Executor(1) as executor:
            print(*executor.map(count, range(5)))
            print(*executor.map(count, range(5), chunksize=2))
            print(*executor.map(functools.partial(count, []), range(5)))
        """,
    )
    assert done.stdout.splitlines() == [b"1 1 1 1 1"] * 3


def test_an_initializers_globals_stay_and_the_scripts_others_follow_it(cluster):
    done = run(
        cluster,
        """
        model, scale = None, 1
        def load(size):
            global model, calls
            model, calls = [size * scale], 0
        class Judge:
            def __call__(self):
                global calls
                calls += 1
                return model[0], scale, calls
        with fallow.Executor(1, load, [7]) as executor:
            for scale in (2, 3):
                print(executor.submit(Judge()).result(), executor.submit(lambda: model).result())
        """,
    )
    assert done.stdout == b"(7, 2, 1) [7]\n(7, 3, 2) [7]\n"


def test_workers_have_the_callers_environment_and_sibling_modules(cluster):
    cluster.run(sys.executable, "-m", "venv", "--without-pip", "--system-site-packages", "a venv")
    (packages,) = cluster.folder.glob("a venv/lib/*/site-packages")
    (packages / "installed.py").write_text("def where(): import sys; return sys.prefix")
    write(cluster, "def name(): return __name__", "project/sibling.py")
    script = write(
        cluster,
        """
        import installed, sibling
        with fallow.Executor(1) as executor:
            print(executor.submit(installed.where).result(), executor.submit(sibling.name).result())
        """,
        "project/main.py",
    )
    done = cluster.run(cluster.folder / "a venv/bin/python", script)
    assert done.stdout.decode() == f"{cluster.folder}/a venv sibling\n"


@pytest.mark.root
def test_what_the_node_lacks_is_named(site):
    other = TOOLS / "oldest-python/bin/python3"
    need(other.exists(), "a second Python, which ./dev test installs")
    for name in ("login", "swapped"):
        site.run(sys.executable, "-m", "venv", "--without-pip", "--system-site-packages", name)
    write(site, "def work(): return 1", "login/mine.py")
    write(site, "def work(): return 1", "login/site-packages/private.py")
    site.manager()
    site.executor(
        under=with_mounts(
            "mount -t tmpfs none login; mount -t tmpfs none swapped; mkdir swapped/bin\n"
            f"ln -s {other} swapped/bin/python"
        )
    )
    script = """
        sys.path += ["login", "login/site-packages"]
        import mine, private
        assert fallow.Executor(1).submit(mine.work).result() == 1
        print(fallow.Executor(1).submit(private.work).result())
        """
    said = run(site, script, status=1).said
    assert f"ModuleNotFoundError: No module named 'private' on {os.uname().nodename}" in said
    said = run(site, script, site.folder / "swapped/bin/python", status=1).said
    assert (
        "is Python 3.9 on the node, and Python {}.{} at the caller".format(*sys.version_info)
        in said
    )
    said = run(site, script, site.folder / "login/bin/python", status=1).said
    assert "the node cannot run" in said and "login/bin/python': No such file" in said


@pytest.mark.parametrize(
    "waiting",
    [
        "fallow.Executor(1).submit(forever).result()",
        "with fallow.Executor(1) as e: [e.submit(forever) for _ in range(9)]",
        "with fallow.Executor(1) as e: list(e.imap(forever, range(9)))",
        "e = fallow.Executor(1); e.submit(forever)",
        "fallow.Lease(sys.argv[1]).function('spin')('started')",
        "held = fallow.Executor(2, min_workers=2); open('started', 'w'); fallow.Executor(1)",
    ],
)
def test_ctrl_c_ends_any_wait_and_frees_the_cores(cluster, waiting):
    script = write(cluster, "def forever(*_): open('started', 'w'); time.sleep(9999)\n" + waiting)
    process = cluster.start(
        "script",
        sys.executable,
        script,
        cluster.probe,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    eventually((cluster.folder / "started").exists)
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) in (0, -signal.SIGINT)
    assert "KeyboardInterrupt" in process.log.read_text()
    eventually(lambda: cluster.listing("leases") == [])


def test_a_fork_does_no_harm(site, transport):
    done = run(
        site,
        f"""
        import multiprocessing
        with fallow.Executor(1, transport="{transport}") as executor:
            pid = executor.submit(os.getpid).result()
            pending = executor.submit(time.sleep, 0.5)
            for use in (str, lambda: executor.submit(abs, 1), pending.result, fallow.Executor):
                if os.fork() == 0:
                    try:
                        use()
                    except fallow.Error as error:
                        assert "fork" in str(error)
                    sys.exit(0)
                assert os.wait()[1] == 0
            with multiprocessing.get_context("fork").Pool(2) as pool:
                assert pool.map(abs, [-1, -2]) == [1, 2]
            print(pending.result(), executor.submit(os.getpid).result() == pid)
        """,
    )
    assert done.stdout == b"None True\n"


def test_a_guest_that_is_killed_costs_only_the_worker_that_ran_its_call(cluster, transport):
    guest = write(
        cluster,
        """
        lease = fallow.Lease.join(sys.argv[1])
        print(int(bytes(lease.function("pid")())), flush=True)
        lease.function("spin")("spinning") if sys.argv[2] == "busy" else time.sleep(9999)
        """,
        "guest.py",
    )
    run(
        cluster,
        f"""
        import subprocess
        lease = fallow.Lease("{cluster.probe}", shared=True, transport="{transport}")
        for state in ("idle", "busy"):
            guest = subprocess.Popen([sys.executable, "{guest}", lease.token, state], stdout=-1)
            pid = int(guest.stdout.readline())
            while state == "busy" and not os.path.exists("spinning") and guest.poll() is None:
                time.sleep(0.01)
            guest.kill()
            guest.wait()
            time.sleep(0.3)
            assert (int(bytes(lease.function("pid")())) == pid) == (state == "idle")
        """,
    )


@pytest.mark.long
def test_pip_installs_a_whole_fallow_from_a_git_url(site):
    need((ROOT / ".git").exists(), "a git checkout")
    del site.env["PYTHONPATH"]
    site.run(sys.executable, "-m", "venv", "--system-site-packages", "venv")
    # With this checkout's flags and cache, most of it is compiled already.
    environment = os.environ | {"CMAKE_ARGS": "-DFALLOW_WERROR=ON"}
    pip = [site.folder / "venv/bin/pip", "install", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, f"git+file://{ROOT}"], check=True, env=environment, timeout=3600)
    site.env["PATH"] = f"{site.folder}/venv/bin:/usr/bin:/bin"
    script = write(site, "print(fallow.__file__, fallow.Executor(1).submit(abs, -5).result())")
    for command in (["python"], ["fallow", "local", "--", "python"]):
        where, result = site.run(*command, script).stdout.decode().split()
        assert where.startswith(f"{site.folder}/venv") and result == "5"

    typed = write(site, "word: str = fallow.Executor().submit(len, 'a').result()", "typed.py")
    mypy = site.run("python", "-m", "mypy", "--strict", typed, status=1)
    assert b'expression has type "int", variable has type "str"' in mypy.stdout


def test_a_kept_reply_keeps_no_more_than_itself(cluster):
    run(
        cluster,
        f"""
        kept, data = [], bytes(40 << 20)
        for _ in range(4):
            with fallow.Lease("{cluster.probe}") as lease:
                kept.append(lease.function("read")(data))
        del lease
        status = dict(line.split(":") for line in open("/proc/self/status"))
        assert int(status["RssShmem"].split()[0]) << 10 < len(data), status["RssShmem"]
        assert len(set(map(bytes, kept))) == 1
        """,
    )


def test_a_stopped_guest_holds_up_nobody_else(cluster):
    slow = 'fclose(fopen("begun", "w")); sleep(1); return !fallow_reply(call, 1 << 20);'
    functions = f"FALLOW_FUNCTION(quick) {{ return 0; }} FALLOW_FUNCTION(slow) {{ {slow} }}"
    cluster.compile("#include <stdio.h>\n#include <unistd.h>\n" + functions, "f.so")
    run(
        cluster,
        f"""
        import signal, subprocess
        with fallow.Lease("./f.so", shared=True) as lease:
            call = f"import fallow; fallow.Lease.join('{{lease.token}}').function('slow')(b'')"
            guest = subprocess.Popen([sys.executable, "-c", call])
            while not os.path.exists("begun") and guest.poll() is None:
                time.sleep(0.01)
            guest.send_signal(signal.SIGSTOP)
            try:
                lease.function("quick").submit(b"").result({PATIENCE})
            finally:
                guest.kill()
        """,
    )


def test_replacement_workers_take_no_more_memory_than_they_had(cluster):
    run(
        cluster,
        """
        import json, subprocess
        def held():
            leases = json.loads(subprocess.check_output(["fallow", "leases", "--json"]))
            return max(lease["memory"] for lease in leases)
        memory = fallow.Memory("100M")
        with fallow.Executor(2, min_workers=2) as executor:
            before = held()
            subprocess.check_call(["fallow", "drain", "--all", "--now"])
            memory.wait_for_notice()
            memory.release()
            subprocess.check_call(["fallow", "resume", "--all"])
            executor.call_group(abs, 1)
            assert held() <= before
            fallow.Memory("100M").release()
        """,
    )


def test_a_client_that_has_started_libfabric_as_mpi_does_reaches_its_workers(cluster):
    run(
        cluster,
        """
        import ctypes
        providers = ctypes.c_void_p()
        ask = ctypes.CDLL("libfabric.so.1").fi_getinfo
        assert ask(0x10009, None, None, ctypes.c_uint64(0), None, ctypes.byref(providers)) == 0
        with fallow.Executor(1, transport="fabric:tcp", start_timeout=10) as executor:
            for size in (1, 3000, 30000):
                assert executor.submit(bytes, b"x" * size).result(10) == b"x" * size
        """,
    )
