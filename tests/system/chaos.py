"""Kills and stops things at random under load: chaos.py SECONDS [SEED [slurm]].

Two clients and one executor live through the whole run, and the manager through its second half.
Their descriptors, threads and memory are compared between the half and the end.
"""

import collections
import contextlib
import json
import os
import random
import select
import signal
import subprocess
import sys
import time

from harness import PATIENCE, descendants, eventually, installed, new_site, status_of
from slurm import Slurm

# What may come and go: a connection or two, gRPC's pool of threads, and the allocator's slack.
SLACK = {"descriptors": 8, "threads": 4, "MiB": 8}


class Chaos:
    nodes = ("survivor", "a", "b")

    def __init__(self, site, seed):
        self.site = site
        self.random = random.Random(seed)
        self.done = collections.Counter()
        site.client_config(heartbeat_timeout="2s")
        self.manager = self.start_manager()
        self.executors = {name: self.executor(name) for name in self.nodes}
        self.clients = {
            transport: site.start(
                transport,
                site.prefix / "tests/chaos_load",
                site.probe,
                transport,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            for transport in ("shm", "tcp")
        }
        eventually(lambda: sum(lease["workers"] for lease in site.listing("leases")) == 6)

    def start_manager(self):
        return self.site.manager(heartbeat_timeout="2s")

    def faults(self):
        kills = [self.kill_worker, self.kill_worker, self.kill_executor, self.kill_client]
        return kills + [self.stop_worker, self.stop_executor]

    def settle(self):
        """Ends the faults that last."""

    def executor(self, name):
        # The survivor alone can hold both leases, so no call need ever run out of workers.
        return self.site.executor(
            name,
            cores=6 if name == "survivor" else 4,
            memory="8G",
            network__address="127.0.0.1",
            heartbeat_timeout="3s",
            report_usage_every="1s",
        )

    def workers(self):
        family = [pid for executor in self.executors.values() for pid in descendants(executor.pid)]
        return [pid for pid in family if status_of(pid).get("Name") == "fallow-worker"]

    def signal_worker(self, number):
        # Through a pidfd of a process that is then seen to be ours, since its number may be reused.
        with contextlib.suppress(ProcessLookupError, IndexError):
            pid = self.random.choice(self.workers())
            handle = os.pidfd_open(pid)
            try:
                if pid in self.workers():
                    signal.pidfd_send_signal(handle, number)
                    time.sleep(0.1)
                    signal.pidfd_send_signal(handle, signal.SIGCONT)
            finally:
                os.close(handle)

    def kill_worker(self):
        self.signal_worker(signal.SIGKILL)

    def stop_worker(self):
        self.signal_worker(signal.SIGSTOP)

    def kill_executor(self):
        name = self.random.choice(self.nodes[1:])
        self.executors[name].send_signal(self.random.choice([signal.SIGKILL, signal.SIGTERM]))
        self.executors[name].wait(PATIENCE)
        self.executors[name] = self.executor(name)

    def stop_executor(self):
        executor = self.executors[self.random.choice(self.nodes[1:])]
        executor.send_signal(signal.SIGSTOP)
        time.sleep(self.random.uniform(0.1, 2.5))
        executor.send_signal(signal.SIGCONT)

    def kill_client(self):
        lease = self.site.lease(ready=False)
        lease.process.stdin.write(b"call spin /dev/null\n")
        time.sleep(self.random.uniform(0, 0.3))
        lease.process.kill()
        lease.process.communicate()

    def kill_manager(self):
        self.manager.kill()
        self.manager.wait()
        time.sleep(self.random.uniform(0, 0.5))
        self.manager = self.start_manager()

    def phase(self, seconds, faults):
        for client in self.clients.values():
            client.stdin.write(f"{seconds}\n".encode())
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            for fault in self.random.sample(faults, len(faults)):
                if time.monotonic() < deadline:
                    fault()
                    self.done[fault.__name__] += 1
                    time.sleep(self.random.uniform(0, 0.3))
        self.settle()
        counts = collections.Counter()
        for client in self.clients.values():
            assert select.select([client.stdout], [], [], 2 * PATIENCE)[0], "a client hangs"
            counts.update(json.loads(client.stdout.readline()))
        # At rest, the two leases are whole and nothing else holds a core.
        eventually(
            lambda: [
                (lease["workers"], lease["waiting_workers"])
                for lease in self.site.listing("leases")
            ]
            == [(3, 0)] * 2
            and len(self.site.listing("nodes")) == len(self.nodes)
        )
        time.sleep(1.5)
        return counts

    def footprints(self):
        survivor = self.executors[self.nodes[0]].pid
        pids = {
            "manager": self.manager.pid,
            "executor": survivor,
            "launcher": descendants(survivor)[0],
        }
        pids |= {f"{name} client": client.pid for name, client in self.clients.items()}
        # Each of the survivor's workers has six descriptors there, and it may have any of them.
        leased = {node["name"]: node["leased_cores"] for node in self.site.listing("nodes")}[
            self.nodes[0]
        ]
        return {
            name: {
                "descriptors": len(os.listdir(f"/proc/{pid}/fd"))
                - (6 * leased if pid == survivor else 0),
                "threads": int(status_of(pid)["Threads"]),
                "MiB": sum(int(status_of(pid)[kind].split()[0]) for kind in ("RssAnon", "RssShmem"))
                / 1024,
            }
            for name, pid in pids.items()
        }


class ChaosBesideJobs(Chaos):
    """Slurm's jobs also come and go, so workers are moved, paused, resumed and ended."""

    nodes = ("n1", "n2")

    def __init__(self, site, seed):
        self.slurm = Slurm(site, nodes=2, node="Sockets=1 CoresPerSocket=8 RealMemory=4096")
        self.jobs = {}
        super().__init__(site, seed)

    def start_manager(self):
        self.slurm.start_manager(poll_every="1s")
        return self.slurm.manager

    def executor(self, name):
        return self.slurm.start_executor(name, cores=8, report_usage_every="1s")

    def faults(self):
        return super().faults() + [self.change_job] * 8

    def change_job(self):
        node = self.random.choice(self.nodes)
        if node in self.jobs:
            return self.jobs.pop(node).end()
        cores, memory = self.random.choice([2, 6, 8, 8]), self.random.choice([64, 64, 64, 4000])
        self.jobs[node] = self.slurm.job("-w", node, f"-c{cores}", f"--mem={memory}")

    def settle(self):
        while self.jobs:
            self.jobs.popitem()[1].end()


def run(site, seconds, seed, slack=SLACK, kind=Chaos):
    chaos = kind(site, seed)
    faults = chaos.faults()
    chaos.phase(seconds / 4, faults + [chaos.kill_manager])
    chaos.phase(seconds / 4, faults)
    before = chaos.footprints()
    counts = chaos.phase(seconds / 2, faults)
    after = chaos.footprints()

    print("faults:", dict(chaos.done))
    print("calls:", dict(counts))
    for name in before:
        print(
            f"{name:14}",
            "  ".join(
                f"{kind} {before[name][kind]:.4g} -> {after[name][kind]:.4g}" for kind in SLACK
            ),
        )
    assert counts["right"] > 0 and counts["faults"] > 0 and counts["brief_leases"] > 0
    assert counts["once"] > 0
    assert (counts["wrong"], counts["unanswered"], counts["failed"]) == (0, 0, 0)
    grown = [
        (name, kind)
        for name in before
        for kind in slack
        if after[name][kind] > before[name][kind] + slack[kind]
    ]
    assert grown == []


if __name__ == "__main__":
    seed = int(sys.argv[2]) if len(sys.argv) > 2 else 1
    with installed() as prefix, new_site(prefix) as made:
        try:
            run(made, float(sys.argv[1]), seed, kind=ChaosBesideJobs if sys.argv[3:] else Chaos)
        except BaseException:
            for transport in ("shm", "tcp"):
                print((made.folder / f"{transport}.log").read_text()[-3000:])
            raise
