"""Cores and memory are enforced: by the host's cgroups here, and by cgroup v2 in the guest."""

import json
import os
import signal
from pathlib import Path

import pytest

from harness import (
    RDMA_ADDRESS,
    as_user,
    cgroups_of,
    descendants,
    eventually,
    is_alive,
    proc_text,
    suspend,
)
from harness import status_of

pytestmark = [pytest.mark.root, pytest.mark.guest]
IS_V2 = Path("/sys/fs/cgroup/cgroup.controllers").exists()


def memberships(pid):
    lines = Path(f"/proc/{pid}/cgroup").read_text().splitlines()
    return {line.split(":")[1]: Path(line.split(":")[2]) for line in lines}


@pytest.fixture
def delegated():
    """Puts a program in a cgroup of its own, below ours, as systemd's Delegate=yes would."""
    if not IS_V2:
        yield []
        return
    own = Path(f"/sys/fs/cgroup{memberships('self')['']}")
    if (own / "cgroup.type").exists():
        assert not os.environ.get("CI"), "CI skips nothing, and this needs the root cgroup"
        pytest.skip("under cgroup v2 it must run in the root cgroup, as it does in the guest")
    (own / "cgroup.subtree_control").write_text("+memory +cpuset +pids")
    group = own / f"fallow-test-{os.getpid()}"
    group.mkdir()
    yield ["sh", "-c", f'echo 0 >{group}/cgroup.procs && exec "$@"', "sh"]
    eventually(lambda: "populated 0" in (group / "cgroup.events").read_text())
    for folder in sorted(group.glob("**/"), reverse=True):
        folder.rmdir()


def test_a_worker_is_held_to_its_cores_and_memory_below_the_executors_cgroup(delegated, site):
    site.manager()
    executor = site.executor(limits="cgroups", under=delegated)
    assert site.listing("nodes")[0]["limits"] == ("cgroup v2" if IS_V2 else "cgroup v1")
    greedy, neighbour = site.lease(memory="100M"), site.lease(memory="100M")
    neighbour.call("hoard", "60")

    worker = greedy.workers()[0]["pid"]
    for controller in [""] if IS_V2 else ["memory", "cpuset"]:
        own = memberships(executor.pid)[controller]
        assert (own.parent if IS_V2 else own) in memberships(worker)[controller].parents
    given = len(os.sched_getaffinity(worker))
    assert int(greedy.call("spread")) == given < os.cpu_count()

    failure = greedy.failure("call hoard 150")
    assert failure.startswith("out_of_memory: 'hoard' on node") and "100 MiB" in failure
    assert greedy.call("hoard", "60") == ""
    assert neighbour.call("count") == "1"

    assert cgroups_of(executor)
    executor.terminate()
    executor.wait()
    assert cgroups_of(executor) == []


def test_what_an_executor_killed_with_its_launcher_leaves_is_cleared_by_the_next(site):
    site.manager()
    first = site.executor(limits="cgroups")
    stray = int(site.lease().call("shell", "setsid sleep 900 >/dev/null & echo $!"))
    launcher = next(
        pid for pid in descendants(first.pid) if status_of(pid)["Name"] == "fallow-launcher"
    )
    suspend(first.pid)
    os.kill(launcher, signal.SIGKILL)
    first.kill()
    first.wait()
    assert is_alive(stray)
    site.executor("next", limits="cgroups")
    assert not is_alive(stray) and cgroups_of(first) == []


def test_a_launcher_that_is_killed_takes_the_executor_and_all_that_workers_started(site):
    site.manager()
    executor = site.executor(limits="cgroups")
    stray = int(site.lease().call("shell", "setsid sleep 900 >/dev/null & echo $!"))
    os.kill(descendants(executor.pid)[0], signal.SIGKILL)
    assert executor.wait() == 1
    assert not is_alive(stray) and cgroups_of(executor) == []


def test_without_the_right_to_cgroups_it_falls_back_to_rlimits_and_says_so(site):
    os.chown(site.folder, 65534, 65534)
    user = as_user(65534)
    site.manager(under=user)
    executor = site.executor(under=user)
    assert "limited only by affinity and rlimits, because" in executor.log.read_text()
    lease = site.lease(under=user, memory="100M")
    assert "rlimit" in lease.log.read_text()
    assert lease.failure("call hoard 150").startswith("out_of_memory: 'hoard' on node")
    assert lease.failure("call reserve 150000000").startswith("out_of_memory: 'reserve' on node")
    assert lease.call("hoard", "60") == ""

    with (site.folder / "node.toml").open("a") as config:
        config.write("limits = 'cgroups'")
    assert (
        "Delegate=yes" in site.run(*user, "fallow-executor", "--config", "node.toml", status=2).said
    )


def test_a_lease_leaves_no_way_into_the_callers_memory(cluster):
    def ways_in():
        if not RDMA_ADDRESS:
            return [pid for pid in workers if "fallow-buffers" in proc_text(pid, "maps")]
        regions = json.loads(cluster.run("rdma", "--json", "resource", "show", "mr").stdout)
        return [region for region in regions if region.get("pid") == lease.process.pid]

    lease = cluster.lease(transport="verbs" if RDMA_ADDRESS else "shm")
    workers = [worker["pid"] for worker in lease.workers()]
    lease.ask("expose")
    assert ways_in()
    lease.ask("release")
    assert ways_in() == []
