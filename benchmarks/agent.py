"""Times detached batches, named functions and state, each in turn with what it is compared with.

Run it under `fallow local`, with a folder on the disk that state folders are on: agent.py FOLDER.
"""

import json
import multiprocessing
import os
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Callable

import fallow

ROUNDS = 5
CALLERS = 16
WORKERS = len(os.sched_getaffinity(0))
Step = Callable[[], object]


def shell(command: str) -> str:
    return subprocess.check_output(command, shell=True, text=True)


def seconds_for(step: Step, count: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(count):
        step()
    return (time.perf_counter() - start) / count


def compare(name: str, ours: Step, others: dict[str, Step], count: int = 1) -> None:
    steps = [ours, *others.values()]
    rounds = [[seconds_for(step, count) for step in steps] for _ in range(ROUNDS)]
    print(f"{name}: {1000 * statistics.median(each[0] for each in rounds):.3f} ms")
    for place, other in enumerate(others, 1):
        ratios = sorted(each[0] / each[place] for each in rounds)
        spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
        print(f"  {statistics.median(ratios):.2f} times {other} ({spread})", flush=True)


def spawner(*words: str) -> Step:
    program = shutil.which(words[0]) or words[0]
    quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (0, 1)]
    environment = dict(os.environ)

    def spawn() -> None:
        if os.waitpid(os.posix_spawn(program, words, environment, file_actions=quiet), 0)[1]:
            sys.exit(f"{words} has failed")

    return spawn


def time_named_functions() -> None:
    library = Path(shutil.which("fallow") or "").parents[1] / "examples/text.so"
    shell(f"fallow deploy count {library} count_words --workers 1")
    fallow.deploy("length", len, max_workers=1)
    invoke = spawner("fallow", "invoke", "@count")
    invoke()
    compare("fallow invoke @NAME", invoke, {"a start of true": spawner("true")}, 100)
    with subprocess.Popen(
        ["fallow", "serve", "--token-file=token"], stdout=subprocess.PIPE
    ) as server:
        assert server.stdout
        port = int(server.stdout.readline().rpartition(b":")[2])
        connection = socket.create_connection(("127.0.0.1", port))
        token = Path("token").read_text().strip()

        def poster(path: str) -> Step:
            head = f"POST {path} HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer {token}\r\n"
            request = f"{head}Content-Length: 3\r\n\r\na b".encode()

            def post() -> None:
                connection.sendall(request)
                if not connection.recv(4096).startswith(b"HTTP/1.1 200"):
                    sys.exit(f"{path} has failed")

            post()
            return post

        empty = {"an empty reply": poster("/health")}
        compare("An HTTP call", poster("/functions/count"), empty, 5000)
        compare("The same of a Python function", poster("/functions/length"), empty, 5000)
        compare("fallow.invoke", lambda: fallow.invoke("count", b"a b"), empty, 5000)
        server.terminate()
    shell("fallow undeploy count; fallow undeploy length")


def time_short_lines() -> None:
    shell("seq 10000 > lines")
    others = {
        "xargs -P": lambda: shell(f"xargs -n1 -P{WORKERS} true < lines"),
        "the same in the foreground": lambda: shell("fallow run --each-line lines -- true"),
    }
    detached = "fallow wait $(fallow run --detach --each-line lines -- true)"
    compare("10,000 lines of true, detached", lambda: shell(detached), dict(others))
    if shutil.which("parallel"):
        peer = seconds_for(lambda: shell(f"parallel --will-cite -j{WORKERS} true < lines"))
        print(f"  {seconds_for(lambda: shell(detached)) / peer:.2f} times GNU parallel (once)")


def time_large_batches() -> None:
    shell("seq 1000000 > million")
    command = "fallow run --detach --name million --each-line million -- true"
    print(f"A million lines are accepted in {seconds_for(lambda: shell(command)):.2f} s")
    shell("fallow cancel million; fallow remove million")
    accepted = seconds_for(lambda: fallow.detach(abs, range(10**6), name="million"))
    batch = fallow.Batch("million")
    listed = seconds_for(spawner("fallow", "batches"), 20)
    ran = seconds_for(batch.wait)
    read = seconds_for(lambda: sum(batch.results()))
    pid = json.loads(shell("fallow agent status --json"))["pid"]
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    print(f"A million calls: accepted in {accepted:.1f} s, run in {ran:.1f}, read in {read:.1f}")
    print(f"  fallow batches meanwhile: {1000 * listed:.0f} ms; the agent: {int(peak) >> 10} MiB")
    batch.remove()


def write_state(caller: int) -> None:
    state = fallow.State("benchmark")
    for number in range(200):
        state.put(f"key {caller}", number)


def time_writes() -> None:
    with open("synced", "wb", 0) as file, multiprocessing.Pool(CALLERS) as callers:

        def sync_each() -> None:
            for _ in range(200 * CALLERS):
                file.write(bytes(100))
                os.fsync(file.fileno())

        name = f"{200 * CALLERS} writes from {CALLERS} callers"
        compare(
            name, lambda: callers.map(write_state, range(CALLERS), 1), {"an fsync each": sync_each}
        )


def main(folder: str) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as name:
        os.environ["FALLOW_STATE"] = os.path.abspath(name)
        os.chdir(name)
        try:
            for step in time_writes, time_named_functions, time_short_lines, time_large_batches:
                step()
        finally:
            shell("fallow agent stop")
            os.chdir("/")


if __name__ == "__main__":
    main(sys.argv[1])
