"""Runs an installed Fallow's programs for the system tests."""
import contextlib
import json
import os
import re
import select
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("FALLOW_BUILD", ROOT / "build"))
# Long enough for a guest on a busy host. No test passes or fails by how much of it is left.
PATIENCE = int(os.environ.get("FALLOW_PATIENCE", 90))
# The values of fallow::ErrorCode, from 1.
CODES = """invalid_argument bad_config unreachable unauthenticated version_mismatch never_fits
    no_capacity bad_code init_failed unknown_function function_failed function_threw reply_too_large
    worker_crashed node_lost cancelled timed_out lease_ended no_transport limit_exceeded protocol
    system out_of_memory forbidden reclaimed group_mismatch trapped""".split()
RDMA_ADDRESS = os.environ.get("RDMA_ADDR")
# What `./dev test` installs from conda-forge.
TOOLS = Path(os.environ.get("FALLOW_TOOLS", f"/var/tmp/fallow-tools-{os.geteuid()}"))
# On this machine alone, with more ranks than it has cores.
MPIRUN = """mpirun --allow-run-as-root --oversubscribe --bind-to none --mca btl self,vader
    --mca oob_tcp_if_include lo""".split()


def eventually(condition, patience=PATIENCE):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def of_each_that_stays(look, paths):
    """What `look` finds at each path, but for those that go before it gets there."""
    found = {}
    for path in paths:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            found[path] = look(path)
    return found


def paths_below(folder, pattern="*"):
    """As Path.rglob, which fails if a folder goes while it looks."""
    walk = os.walk(folder)
    paths = (Path(parent, name) for parent, folders, files in walk for name in folders + files)
    return [path for path in paths if path.match(pattern)]


def descriptors_of(pid):
    """What each of its paths in /proc leads to."""
    return of_each_that_stays(os.readlink, Path(f"/proc/{pid}/fd").iterdir())


def proc_text(pid, name):
    """Empty once the process has gone."""
    return "".join(of_each_that_stays(Path.read_text, [Path(f"/proc/{pid}/{name}")]).values())


def status_of(pid):
    lines = proc_text(pid, "status").splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def is_alive(pid):
    return status_of(pid).get("State", "X")[0] not in "XZ"


def suspend(pid):
    """A thread may run on for a while after SIGSTOP is sent, so this waits for each."""
    os.kill(pid, signal.SIGSTOP)

    def states():
        threads = os.listdir(f"/proc/{pid}/task")
        return {status_of(f"{pid}/task/{thread}").get("State", "X")[0] for thread in threads}

    eventually(lambda: states() <= set("TXZ"))


def descendants(pid):
    parents = {int(p.name): status_of(p.name).get("PPid") for p in Path("/proc").glob("[0-9]*")}
    found = [pid]
    for known in found:
        found += [child for child, parent in parents.items() if parent == str(known)]
    return found[1:]


def as_user(uid):
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]


def with_mounts(script):
    """Runs a program in a mount namespace of its own, after `script`."""
    return ["unshare", "--mount", "sh", "-ec", script + '\nexec "$@"', "sh"]


def cgroups_of(executor):
    return paths_below("/sys/fs/cgroup", f"fallow-executor-{executor.pid}")


def toml(settings):
    """Keys with two underscores are dotted ones."""
    return "".join(
        f"{key.replace('__', '.')} = {json.dumps(value, default=str)}\n"
        for key, value in settings.items()
    )


class CallFailed(Exception):
    def __init__(self, code, message):
        super().__init__(f"{code}: {message}")
        self.code = code


class Lease:
    """A client process that holds a lease: see driver.cpp."""

    def __init__(self, process, log):
        self.process = process
        self.log = log

    def answer(self):
        assert select.select([self.process.stdout], [], [], PATIENCE)[0], "the client hangs"
        line = self.process.stdout.readline().decode().rstrip("\n").replace("\\x0a", "\n")
        kind, _, text = line.partition(" ")
        if kind == "ok":
            return text
        assert kind == "error", f"the client died: {self.log.read_text()}"
        code, _, message = text.partition(" ")
        raise CallFailed(CODES[int(code) - 1], message)

    def ask(self, line):
        self.process.stdin.write(line.encode() + b"\n")
        return self.answer()

    def call(self, function, text=""):
        return self.ask(f"call {function} {text}")

    def failure(self, line="get"):
        """The error that a command ends in, as "code: message"."""
        try:
            text = self.ask(line) if line else self.answer()
        except CallFailed as failure:
            return str(failure)
        raise AssertionError(f"it succeeded: {text}")

    def start_spinning(self):
        """Starts a call that never ends, and returns its worker's pid."""
        marker = self.log.with_suffix(".spinning")
        marker.write_text("")
        marker.chmod(0o666)
        self.ask(f"submit spin {marker}")
        return int(eventually(marker.read_text))

    def workers(self):
        entries = (entry.split("|") for entry in self.ask("workers").split())
        return [
            dict(node=node, pid=int(pid), transport=transport, cpus=cpus)
            for node, pid, transport, cpus in entries
        ]

    def release(self):
        self.process.stdin.close()
        assert self.process.wait(PATIENCE) == 0


class Site:
    """One test's folder, environment and processes."""

    def __init__(self, prefix, folder):
        self.prefix = prefix
        self.folder = folder
        self.probe = prefix / "tests/probe.so"
        self.processes = []
        self.log_folders = [folder]
        # What every command runs under.
        self.within = []
        self.env = {"PATH": f"{prefix}/bin:{os.environ['PATH']}", "HOME": str(folder)}
        self.env["PATH"] += f":{TOOLS}/apptainer/bin"
        self.env["FALLOW_IMAGE_CACHE"] = str(folder / "cache")
        self.common = {"key_file": folder / "cluster.key"}
        self.stored = {"audit_log": folder / "audit.jsonl", "usage__database": folder / "usage.db"}
        self.address = f"unix:{folder}/manager.sock"

    def run(self, *command, status=0, input=b"", env=None, **options):
        options.setdefault("cwd", self.folder)
        done = subprocess.run(
            [str(word) for word in [*self.within, *command]],
            input=input,
            capture_output=True,
            env=self.env | (env or {}),
            timeout=3 * PATIENCE,
            **options,
        )
        done.said = done.stderr.decode()
        assert status in (done.returncode, None), done.said
        return done

    def listing(self, command, *words, under=()):
        return json.loads(self.run(*under, "fallow", command, "--json", *words).stdout)

    def start(self, name, *command, env=None, **options):
        log = self.folder / f"{name}.log"
        with log.open("ab") as file:
            process = subprocess.Popen(
                [str(word) for word in [*self.within, *command]],
                stderr=file,
                bufsize=0,
                cwd=self.folder,
                env=self.env | (env or {}),
                **options,
            )
        process.log = log
        self.processes.append(process)
        return process

    def start_daemon(self, program, name, settings, word, under=(), env=None):
        config = self.folder / f"{name}.toml"
        config.write_text(toml(self.common | settings))
        log = self.folder / f"{name}.log"
        before = log.read_text().count(word) if log.exists() else 0
        daemon = self.start(name, *under, program, "--config", config, env=env)
        eventually(lambda: log.read_text().count(word) > before or daemon.poll() is not None)
        assert daemon.poll() is None, log.read_text()
        return daemon

    def reload(self, daemon, **changes):
        """Changes its config, sends SIGHUP, and returns what it logs about that."""
        config = daemon.log.with_suffix(".toml")
        changed = tuple(key.replace("__", ".") + " =" for key in changes)
        kept = [
            line for line in config.read_text().splitlines(True) if not line.startswith(changed)
        ]
        config.write_text("".join(kept) + toml(changes))
        before = len(daemon.log.read_text())
        daemon.send_signal(signal.SIGHUP)
        eventually(lambda: re.search("reloaded|stays in effect", daemon.log.read_text()[before:]))
        return daemon.log.read_text()[before:]

    def manager(self, under=(), **settings):
        self.env["FALLOW_MANAGER"] = self.address
        if self.common.get("mode") != "site":
            self.env["FALLOW_KEY_FILE"] = str(self.common["key_file"])
        return self.start_daemon(
            "fallow-manager",
            "manager",
            {"listen": self.address} | self.stored | settings,
            "listening",
            under,
        )

    def executor(self, name="node", under=(), env=None, **settings):
        defaults = {"name": name, "manager": self.address, "cores": 2, "memory": "4G"}
        if RDMA_ADDRESS:
            defaults["network__address"] = RDMA_ADDRESS
        return self.start_daemon(
            "fallow-executor", name, defaults | settings, "registered", under, env
        )

    def lease(self, code=None, under=(), env=None, ready=True, **options):
        lists = {
            name: value if isinstance(value, list) else [value] for name, value in options.items()
        }
        words = [f"{name}={value}" for name, values in lists.items() for value in values]
        process = self.start(
            f"client-{len(self.processes)}",
            *under,
            self.prefix / "tests/driver",
            code or self.probe,
            *words,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        lease = Lease(process, process.log)
        if ready:
            lease.answer()
        return lease

    def client_config(self, **settings):
        (self.folder / ".config/fallow").mkdir(parents=True, exist_ok=True)
        (self.folder / ".config/fallow/client.toml").write_text(toml(settings))

    def channel(self, address=None):
        """A gRPC channel to a daemon, as another program would open one."""
        import grpc  # It takes seconds in the guest, whose tests do not need it.

        self.run("fallow", "keys", self.folder)
        trust = grpc.ssl_channel_credentials((self.folder / "cluster.crt").read_bytes())
        name = [("grpc.ssl_target_name_override", "fallow")]
        return grpc.secure_channel(address or self.address, trust, name)

    def key_metadata(self, protocol="1"):
        key = self.common["key_file"].read_text().split()[1]
        return [("authorization", "Bearer " + key), ("fallow-protocol", protocol)]

    def compile(self, source, output, *flags):
        path = self.folder / (output.replace("/", "_") + ".c")
        path.write_text("#include <fallow/function.h>\n#include <string.h>\n" + source)
        (self.folder / output).parent.mkdir(exist_ok=True)
        self.run("cc", "-shared", "-fPIC", f"-I{self.prefix}/include", path, "-o", output, *flags)
        return self.folder / output

    def close(self):
        for process in reversed(self.processes):
            process.send_signal(signal.SIGCONT)
            process.terminate()
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()
                raise
        if (self.folder / ".local/state/fallow/agent").exists():
            stop = [self.prefix / "bin/fallow", "agent", "stop"]
            subprocess.run(stop, env=self.env, stderr=subprocess.DEVNULL, timeout=PATIENCE)


@contextlib.contextmanager
def installed():
    """An installed Fallow that every user can read, moved from where it was installed."""
    if "FALLOW_PREFIX" in os.environ:
        yield Path(os.environ["FALLOW_PREFIX"])
        return
    with tempfile.TemporaryDirectory(prefix="fallow-prefix-") as name:
        folder = Path(name)
        install = ["env", f"DESTDIR={folder}", "cmake", "--install", BUILD, "--prefix=/opt/fallow"]
        subprocess.run(install, check=True, stdout=subprocess.DEVNULL)
        moved = (folder / "opt/fallow").rename(folder / "moved")
        (moved / "tests").mkdir()
        for file in "batch_job chaos_load drill.so driver harvest_load probe.so rfaas.so".split():
            shutil.copy(BUILD / "tests" / file, moved / "tests")
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
        yield moved


@contextlib.contextmanager
def new_site(prefix):
    # Not pytest's tmp_path, which is too long for a socket and closed to other users.
    folder = tempfile.TemporaryDirectory(prefix="fallow-", ignore_cleanup_errors=True)
    with folder as name:
        os.chmod(name, 0o755)
        site = Site(prefix, Path(name))
        try:
            yield site
        finally:
            site.close()
    # What a killed executor started may still be tidying up in there.
    eventually(lambda: folder.cleanup() or not os.path.exists(name))
