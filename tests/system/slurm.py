"""Puts a test's site in a Slurm cluster of its own: real daemons, in namespaces that the rig makes.

There the prefix is at /opt/fallow, /etc and /run are the test's own, and it has a few users.
"""
import os
import re
import select
import shutil
import signal
import subprocess
from pathlib import Path

from harness import PATIENCE, ROOT, eventually, is_alive, with_mounts
from users import ANN, BOB, OLGA, PHYSICS

# Those that sites are given.
FLAGS = re.search(r"^PrologFlags=.*", (ROOT / "deploy/slurm/slurm.conf").read_text(), re.M)[0]
HOOKS = f"""
Prolog=/opt/fallow/share/fallow/deploy/slurm/prolog
Epilog=/opt/fallow/share/fallow/deploy/slurm/epilog
{FLAGS}
"""
SURROUNDINGS = """
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/upper /run/work
mount -t overlay -o lowerdir=/etc,upperdir=/run/upper,workdir=/run/work overlay /etc
mount -t tmpfs -o mode=755 tmpfs /opt
mount -t tmpfs -o mode=755 tmpfs /var/lib
mkdir /opt/fallow
mount --bind {prefix} /opt/fallow
printf '%s:x:%s:%s::/:/bin/sh\\n' ann {ann} {ann} bob {bob} {bob} olga {olga} {olga} >>/etc/passwd
printf '%s:x:%s:%s\\n' ann {ann} '' bob {bob} '' olga {olga} '' physics {physics} ann >>/etc/group
"""


def read_line(process):
    assert select.select([process.stdout], [], [], PATIENCE)[0], process.log.read_text()
    line = process.stdout.readline().decode()
    assert line, process.log.read_text()
    return line.strip()


def this_machine():
    """Its cores, as a node's line in slurm.conf has them."""
    said = subprocess.check_output(["/usr/sbin/slurmd", "-C"], text=True).split()
    keys = ("SocketsPerBoard=", "CoresPerSocket=", "ThreadsPerCore=")
    return " ".join(word for word in said if word.startswith(keys)) + " RealMemory=4096"


def build_plugin(site, *options):
    plugin = site.folder / "spank_fallow.so"
    source = site.prefix / "share/fallow/deploy/slurm/spank/spank_fallow.c"
    flags = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", *options]
    subprocess.run(["cc", *flags, "-o", plugin, source], check=True)
    return plugin


def with_plugin(site, conf="", arguments="", env=None, **options):
    """A Slurm that has the SPANK plugin in place of the hooks."""
    stack = {"WITH_SLURM_PLUGSTACK": f"optional {build_plugin(site)} {arguments}"}
    return Slurm(site, conf, env=stack | (env or {}), **options)


def pids_of(lease):
    return {worker["pid"] for worker in lease.workers()}


def list_living(*pids):
    """A command that prints those that still run. A zombie holds neither cores nor memory."""
    return f"ps -o pid=,stat= -p {','.join(map(str, pids))} | awk '!/Z/ {{ print $1 }}'"


class Job:
    """A job that has started, and runs until it is ended."""

    def __init__(self, process):
        self.process = process
        self.id, *self.said = read_line(process).split()

    def end(self):
        self.process.stdin.close()
        self.process.wait(PATIENCE)


class Slurm:
    def __init__(self, site, conf=HOOKS, nodes=1, node=None, accounting=False, env=None):
        self.site = site
        self.names = [f"n{number + 1}" for number in range(nodes)]
        settings = {"WITH_SLURM_NODES": str(nodes), "WITH_SLURM_CONF": conf} | (env or {})
        settings |= {"WITH_SLURM_NODE": node or "", "WITH_SLURM_ACCOUNTING": "1" * accounting}
        ids = dict(ann=ANN, bob=BOB, olga=OLGA, physics=PHYSICS)
        rig = site.start(
            "slurm",
            *with_mounts(SURROUNDINGS.format(prefix=site.prefix, **ids)),
            ROOT / "tests/rigs/with-slurm",
            *["sh", "-c", "echo $$ $SLURM_CONF $MUNGE_SOCKET; exec sleep 86400"],
            env=settings,
            stdout=subprocess.PIPE,
        )
        pid, conf_file, self.munge_socket = read_line(rig).split()
        self.folder = Path(conf_file).parent
        site.log_folders.append(self.folder)
        site.within = ["nsenter", f"--target={pid}", "--net", "--mount", "env", "-C", site.folder]
        site.env["SLURM_CONF"] = conf_file
        self.executors = {}

    def __call__(self, *command, **options):
        return self.site.run(*command, **options).stdout.decode().strip()

    def pid_of(self, daemon):
        return int((self.folder / f"{daemon}.pid").read_text())

    def stop_slurmd(self, name="n1"):
        os.kill(pid := self.pid_of(f"slurmd-{name}"), signal.SIGTERM)
        eventually(lambda: not is_alive(pid))

    def restart_slurmd(self, name="n1"):
        self.stop_slurmd(name)
        program = shutil.which("slurmd", path=os.environ["PATH"] + ":/usr/sbin")
        daemon = self.site.start(f"slurmd-{name}", program, "-D", "-N", name)
        eventually(lambda: "slurmd started" in daemon.log.read_text())

    def queue(self, *options):
        return self("squeue", "--noheader", "--format=%A", *options).split()

    def node_states(self):
        return set(self("sinfo", "--noheader", "--Node", "--format=%T").split())

    def job(self, *options, under=(), first="true"):
        """What `first` prints, as the job's first act, is in the job's `said`."""
        script = f"echo $SLURM_JOB_ID $({first}); exec cat"
        process = self.site.start(
            "jobs",
            *under,
            "srun",
            "--ntasks=1",
            *options,
            "sh",
            "-c",
            script,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        return Job(process)

    def as_site(self):
        """Makes the daemons that are started from now on a site's, with Slurm's MUNGE."""
        site = self.site
        site.run("fallow", "keys", site.folder)
        site.common |= {"mode": "site", "munge_socket": self.munge_socket}
        site.client_config(certificate=site.folder / "cluster.crt", munge_socket=self.munge_socket)

    def start_manager(self, **rules):
        """Polls are an hour apart unless a test needs them, so the hooks have to do the work."""
        rules = {"mode": "resident", "poll_every": "1h", "reserve_memory": 0} | rules
        self.manager = self.site.manager(**{f"slurm__{key}": value for key, value in rules.items()})

    def start_executor(self, name="n1", **settings):
        settings = {"cores": 4, "memory": "8G", "slurm__mode": "resident"} | settings
        # These cores are not idle, and workers would starve on them.
        settings.setdefault("slurm__worker_nice", 0)
        self.executors[name] = self.site.executor(name, **settings)
        eventually(lambda: "has yet to" not in (self.node(name)["reason"] or ""))
        return self.executors[name]

    def lend(self, **rules):
        self.start_manager(**rules)
        for name in self.names:
            self.start_executor(name)
        return self

    def node(self, name="n1"):
        """Its entry in `fallow nodes`, with Slurm's part among the rest. A manager that has just
        started lists none."""
        (entry,) = eventually(
            lambda: [node for node in self.site.listing("nodes") if node["name"] == name]
        )
        return entry | entry["slurm"]

    def await_node(self, name="n1", reason=None, **wanted):
        """Until the node has those values, and a reason with those words in it, or none."""
        seen = []

        def fits():
            seen[:] = [node := self.node(name)]
            has_reason = reason in (node["reason"] or "") if reason else not node["reason"]
            return has_reason and all(node[key] == value for key, value in wanted.items())

        try:
            eventually(fits, PATIENCE / 3)
        except AssertionError:
            raise AssertionError(f"wanted {reason!r} and {wanted}, and have {seen}") from None
        return seen[0]


def real_cores():
    """The CPUs of each core that this process may use."""
    folder = Path("/sys/devices/system/cpu")
    lists = (folder / f"cpu{cpu}/topology/core_cpus_list" for cpu in os.sched_getaffinity(0))
    return sorted({file.read_text().strip() for file in lists})


def start_waiting(lease, path, calls):
    """Starts calls that last until `path` is removed, and returns their workers' pids."""
    for _ in range(calls):
        lease.ask(f"submit await_removal {path}")
    eventually(lambda: path.exists() and len(path.read_text().split()) == calls)
    return {int(word) for word in path.read_text().split()}
