"""What a crash tells, and workers under wrappers and debuggers. All with the real tools."""

import os
import re
import signal
import subprocess
import sys

import pytest

from harness import PATIENCE, ROOT, as_user, eventually, status_of, suspend
from test_python import package, run  # noqa: F401 (package is a fixture)
from test_single_source import linked_with_fallow
from users import ANN, make_site, site_executor

PROGRAMS = ROOT / "tests/system/programs"


def line_of(mark, file="bugs.c"):
    lines = (PROGRAMS / file).read_text().splitlines()
    (number,) = [n for n, line in enumerate(lines, 1) if f"/* {mark} */" in line]
    return f"{file}:{number}"


def build(site, *flags, name="bugs.so"):
    include = f"-I{site.prefix}/include"
    site.run("cc", "-shared", "-fPIC", "-pthread", include, PROGRAMS / "bugs.c", "-o", name, *flags)
    return site.folder / name


def error_of(site, *words, **options):
    """Without what the worker has printed as it ran."""
    said = site.run("fallow", "invoke", *words, status=1, **options).said
    return "\n".join(line for line in said.splitlines() if not line.startswith("[worker "))


def frames_in(error):
    return re.findall(r"^  #\d+ (.*)", error, re.M)


def test_a_crash_gives_its_signal_address_and_lines(cluster):
    lease = cluster.lease(build(cluster, "-g"))
    (cluster.folder / "bugs.so").unlink()  # The node's copy is what counts.

    error = lease.failure("call wild")
    assert "'wild' on node failed: the worker was killed by SIGSEGV" in error
    assert "at address 0x1234" in error and "lambda" not in error and "overflow" not in error
    inner, outer, *rest = frames_in(error)
    assert re.fullmatch(f"store at .*{line_of('store')}", inner) and len(rest) <= 1
    assert outer.endswith(line_of("wild"))

    for function, words in [
        ("divide", "SIGFPE"),
        ("null_call", "at address 0x0"),
        ("free_twice", "(?s)SIGABRT.*double free"),
        ("threads", "SIGSEGV"),
    ]:
        error = lease.failure(f"call {function}")
        assert re.search(words, error) and line_of(function) in error, error
        assert error.count("Backtrace") == 1

    error = lease.failure("call recurse")
    assert "the stack overflowed" in error and line_of("descend") in error
    assert "more of that frame" in error and len(frames_in(error)) <= 2
    assert line_of("store") in lease.failure("call smash")


def test_a_backtrace_says_what_it_can_without_debugging_information(cluster):
    inlined = frames_in(error_of(cluster, build(cluster, "-g", "-O2", "-w"), "wild"))
    assert inlined[0].endswith(line_of("store")) and inlined[1].endswith(line_of("wild"))
    assert re.fullmatch(
        r"store in bugs.so\+0x\w+", frames_in(error_of(cluster, build(cluster), "wild"))[0]
    )
    stripped = frames_in(error_of(cluster, build(cluster, "-s"), "wild"))
    assert re.fullmatch(r"in bugs.so\+0x\w+", stripped[0])


def test_a_crash_is_reported_though_addr2line_fails(cluster):
    fake = cluster.folder / "bin/addr2line"
    fake.parent.mkdir()
    fake.write_text("#!/bin/sh\nexit 1\n")
    fake.chmod(0o755)
    path = {"PATH": f"{fake.parent}:{cluster.env['PATH']}"}
    error = error_of(cluster, build(cluster, "-g"), "wild", env=path)
    offset = re.search(r"SIGSEGV.* at address 0x1234(?s:.*?)#0 in bugs.so\+(\w+)", error)[1]
    assert line_of("store") in cluster.run("addr2line", "-e", "bugs.so", offset).stdout.decode()


@pytest.mark.root
def test_at_a_site_the_wrapper_and_addr2line_run_as_the_user(site):
    make_site(site).manager()
    site_executor(site)
    spy = site.folder / "bin/addr2line"
    spy.parent.mkdir()
    spy.write_text(f'#!/bin/sh\nid -u >{site.folder}/uid\nexec /usr/bin/addr2line "$@"\n')
    spy.chmod(0o755)
    (site.folder / "uid").touch()
    (site.folder / "uid").chmod(0o666)
    wrapper = """sh -c 'echo "wrapped by $(id -u)" >&2; exec "$@"' sh"""
    said = site.run(
        *(*as_user(ANN), "fallow", "invoke", "--wrapper", wrapper, build(site, "-g"), "wild"),
        env={"PATH": f"{spy.parent}:{site.env['PATH']}"},
        status=1,
    ).said
    assert f"wrapped by {ANN}" in said and line_of("store") in said
    assert (site.folder / "uid").read_text() == f"{ANN}\n"


def test_a_sanitizers_report_gives_the_lines_and_not_its_legend(cluster):
    runtime = cluster.run("cc", "-print-file-name=libasan.so").stdout.decode().strip()
    library = build(cluster, "-g", "-fsanitize=address")
    lease = cluster.lease(library, environment=f"LD_PRELOAD={runtime}")
    error = lease.failure("call overrun")
    assert "AddressSanitizer: heap-buffer-overflow" in error and "Shadow" not in error
    assert line_of("overrun") in error and line_of("allocate") in error
    error = lease.failure("call wild")
    assert "SIGSEGV" in error and "at address 0x1234" in error and "AddressSanitizer: SEGV" in error
    assert frames_in(error)[0].endswith(line_of("store"))


def test_a_program_names_its_functions_and_has_hints_only_where_they_apply(cluster):
    source = "int read_in_library(const int* where) { return *where; }"
    cluster.compile(source, "lib/libreader.so", "-g")
    cluster.run(
        *("c++", "-std=c++20", "-g1", f"-I{cluster.prefix}/include", PROGRAMS / "lambda_bugs.cpp"),
        *("-Llib", "-lreader", f"-Wl,-rpath,{cluster.folder}/lib", *linked_with_fallow(cluster)),
    )
    # In a sandbox the program and its library are copies in memory.
    for sandbox in ("process", "bubblewrap"):
        printed = cluster.run("./a.out", sandbox).stdout.decode()
        errors = dict(part.split("\n", 1) for part in printed.split("== ")[1:])
        for name in ("call", "map"):
            assert errors[name].startswith("'solver::step' on node threw std::out_of_range")
        assert errors["loop"].startswith("'parallel_for of solver::step' on node")
        assert errors["crash"].startswith("'solver::crash' on node failed")
        in_library, in_program, *rest = frames_in(errors["crash"])
        assert re.fullmatch(r"read_in_library at .*\.c:3", in_library) and rest == []
        assert in_program.endswith(line_of("crash", "lambda_bugs.cpp"))
        assert "pointer" not in errors["crash"]
        assert line_of("follow", "lambda_bugs.cpp") in errors["pointer"]
        assert "That address is the caller's" in errors["pointer"]

    done = cluster.run("./a.out", "process", "strace -o trace -e trace=prctl")
    assert b"'solver::step'" in done.stdout
    assert "+++ killed by SIGTERM" in (cluster.folder / "trace").read_text()


def test_a_python_crash_gives_the_line_and_the_functions_name(cluster):
    cluster.compile("int peek(int* where) { return *where; }", "peek.so", "-g")
    done = run(
        cluster,
        """
        import ctypes, threading
        def simulate(depth):
            for _ in range(30):
                threading.Thread(target=time.sleep, args=[60], daemon=True).start()
            print("about to", file=sys.stderr)
            return ctypes.CDLL("./peek.so").peek(ctypes.c_void_p(8))
        with fallow.Executor(1) as executor:
            print(executor.submit(simulate, 1).exception())
        """,
    )
    error = done.stdout.decode()
    assert re.match("'simulate' on node failed: .*SIGSEGV.* at address 0x8", error)
    assert re.search(r'script.py", line 8 in simulate', error) and "about to" in error
    assert re.fullmatch(r"peek at .*\.c:3", frames_in(error)[0])
    assert not re.search("threading.py|Extension modules|_worker.py|_PyEval", error)


def test_errors_name_every_kind_of_python_task(cluster):
    run(
        cluster,
        """
        import functools
        def leave(*_): os._exit(1)
        class Model:
            def fit(self): leave()
            def __call__(self): leave()
        def closure(n):
            def step(*_): return n and leave()
            return step
        TABLE = [1]
        executor = fallow.Executor(1)
        def name(*call): return str(executor.submit(*call).exception()).split("'")[1]
        assert name(lambda: leave()) == "<lambda> at script.py:14"
        assert name(functools.partial(leave, 1)) == "leave"
        assert [name(Model().fit), name(Model())] == ["Model.fit", "Model"]
        assert name(os._exit, 1) == "_exit"
        for _ in range(3):
            executor.submit(closure(0.0)).result(), executor.submit(closure([])).result()
        assert name(closure([1])) == name(closure([2]), b"x" * 10**6) == "closure.<locals>.step"
        def late(n): return n == 500 and leave()
        for results in (executor.map(late, range(600)), executor.map(late, [500], chunksize=2)):
            try:
                sys.exit(list(results))
            except fallow.Error as error:
                assert str(error).startswith("'late' on node"), error
        """,
    )


def test_valgrind_finds_the_line_and_gives_its_summary(cluster):
    wrapper = "valgrind --leak-check=full --log-file=valgrind.%p"
    cluster.run("fallow", "invoke", "--wrapper", wrapper, build(cluster, "-g"), "overrun")
    (log,) = cluster.folder.glob("valgrind.*")
    text = log.read_text()
    assert re.search(rf"Invalid write of size 1\n.*{line_of('overrun')}", text)
    assert re.search(
        rf"8 bytes in 1 blocks are definitely lost.*\n.*\n.*{line_of('allocate')}", text
    )


@pytest.mark.root
def test_perf_finishes_its_profile_before_the_lease_is_released(cluster):
    wrapper = "perf record -q -N -e cpu-clock -o perf.$$"
    done = cluster.run("fallow", "invoke", "--wrapper", wrapper, build(cluster, "-g"), "busy")
    (data,) = cluster.folder.glob("perf.*")
    report = cluster.run("perf", "report", "--stdio", "-q", "-i", data).stdout.decode()
    assert done.stdout == b"done" and re.search(r"bugs.so .*busy", report.splitlines()[0])


def test_a_wrapper_runs_in_the_sandbox_and_a_crash_under_it_keeps_its_signal(cluster):
    wrapper = """sh -c 'test -e "$0" || echo inside >&2; "$@"; exit 3' """ + str(
        cluster.folder / "node.log"
    )
    options = ["--sandbox", "bubblewrap", "--wrapper", wrapper]
    error = error_of(cluster, *options, build(cluster, "-g"), "wild")
    assert "inside" in error and "SIGSEGV" in error and line_of("store") in error


def test_a_wrapper_that_cannot_run_is_named(cluster):
    error = error_of(cluster, "--wrapper", "no-such-tool -x", cluster.probe, "echo")
    assert "under 'no-such-tool -x'" in error and "no-such-tool: not found" in error
    said = cluster.run(
        "fallow", "invoke", "--wrapper", "a\nb", cluster.probe, "echo", status=2
    ).said
    assert "must be one line" in said


def test_python_and_c_take_a_wrapper(cluster):
    run(
        cluster,
        """
        for wrapper in ("env 'SEEN=a b'", ["env", "SEEN=a b"]):
            with fallow.Executor(1, wrapper=wrapper) as executor:
                assert executor.submit(os.getenv, "SEEN").result() == "a b"
                assert executor.submit(os.getpid).result() == executor.workers[0].pid
        """,
    )
    (cluster.folder / "main.c").write_text(
        """#include <fallow/client.h>
        int main(int argc, char** argv) {
          fallow_lease_options options = {
              .code = argv[argc - 1], .wrapper = "strace -o trace", .wait_for_debugger = 1};
          fallow_lease* lease;
          int status = fallow_lease_open(&options, &lease);
          fallow_lease_close(lease);
          return status;
        }"""
    )
    cluster.run("cc", f"-I{cluster.prefix}/include", "main.c", *linked_with_fallow(cluster))
    assert "waiting for a debugger" in cluster.run("./a.out", cluster.probe).said
    assert "/proc/self/status" in (cluster.folder / "trace").read_text()


def waiting_worker(client):
    pattern = r"\[worker 0 on node\] fallow: waiting for a debugger.*gdb -p (\d+)"
    return int(eventually(lambda: re.search(pattern, client.log.read_text()))[1])


@pytest.mark.root
def test_gdb_attaches_and_stops_at_a_breakpoint(cluster):
    command = ["fallow", "invoke", "--wait-for-debugger", build(cluster, "-g"), "busy"]
    client = cluster.start("client", *command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    steps = [f"-ex={step}" for step in ("break fallow_function_busy", "continue", "bt 1", "detach")]
    gdb = cluster.run("gdb", "-batch", "-nx", "-p", waiting_worker(client), *steps)
    assert re.search(r"#0 +fallow_function_busy .*bugs.c:\d+", gdb.stdout.decode())
    assert client.communicate(timeout=PATIENCE)[0] == b"done"


def test_a_worker_that_a_debugger_holds_is_not_taken_for_stalled(cluster):
    cluster.client_config(heartbeat_timeout="1s")
    script = """if True:
        import fallow, os, sys
        with fallow.Executor(1, wait_for_debugger=True, start_timeout=0.01) as executor:
            print("ready", flush=True)
            sys.stdin.readline()
            print(executor.submit(os.getpid).result())
        """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    client = cluster.start("client", sys.executable, "-c", script, **pipes)
    pid = waiting_worker(client)
    os.kill(pid, signal.SIGCONT)
    assert client.stdout.readline() == b"ready\n"
    suspend(pid)
    client.stdin.write(b"\n")
    # Long enough for an ordinary lease to replace such a worker.
    other = cluster.lease()
    (stalled,) = other.workers()
    suspend(stalled["pid"])
    assert other.call("echo", "again") == "again"
    other.call("sleep", "1000")
    assert status_of(pid)["State"][0] == "T"
    os.kill(pid, signal.SIGCONT)
    assert int(client.stdout.readline()) == pid
