"""Every part is killed or stopped in turn, on every transport."""

import os
import signal

import pytest

from harness import RDMA_ADDRESS, cgroups_of, descendants, eventually, is_alive, status_of, suspend

pytestmark = pytest.mark.guest

# Leaves a child in the worker's group, and a grandchild in a session of its own.
FORKS = "sleep 900 >/dev/null & echo $!; setsid sh -c 'sleep 900 >/dev/null & echo $!'"


def two_nodes(site):
    site.client_config(heartbeat_timeout="5s" if RDMA_ADDRESS else "2s")
    site.manager(heartbeat_timeout="5s" if RDMA_ADDRESS else "2s")
    return {name: site.executor(name, cores=1) for name in ("a", "b")}


def test_a_killed_worker_fails_its_call_and_is_replaced(cluster, transport):
    lease = cluster.lease(transport=transport)
    pid = lease.start_spinning()
    lease.ask("submit echo behind")
    os.kill(pid, signal.SIGKILL)
    failure = lease.failure()
    assert failure.startswith("worker_crashed: 'spin' on node") and "SIGKILL" in failure
    assert lease.ask("get") == "behind"


def test_a_call_to_a_worker_that_was_stopped_runs_on_another(cluster, transport):
    cluster.client_config(heartbeat_timeout="5s" if RDMA_ADDRESS else "2s")
    lease = cluster.lease(transport=transport)
    pid = int(lease.call("pid"))
    suspend(pid)
    eventually(lambda: status_of(pid)["State"][0] == "T")
    assert int(lease.call("pid")) != pid
    assert not is_alive(pid)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lease_goes_on_elsewhere_when_its_executor_does_not(site, transport, number):
    executors = two_nodes(site)
    lease = site.lease(transport=transport)
    node = lease.workers()[0]["node"]
    pid = lease.start_spinning()
    lease.ask("submit echo behind")
    executors[node].send_signal(number)
    assert lease.failure().startswith(f"node_lost: 'spin' on {node}")
    assert lease.ask("get") == "behind"
    assert lease.workers()[0]["node"] != node
    eventually(lambda: node not in [entry["name"] for entry in site.listing("nodes")])
    executors[node].send_signal(signal.SIGCONT)
    eventually(lambda: not is_alive(pid))


def test_retries_carry_a_started_call_to_another_node(site, transport):
    executors = two_nodes(site)
    lease = site.lease(transport=transport)
    node = lease.workers()[0]["node"]
    lease.ask("retries 1")
    lease.ask("submit shell if [ -e tried ]; then echo twice; else touch tried; sleep 900; fi")
    eventually((site.folder / "tried").exists)
    executors[node].kill()
    assert lease.ask("get") == "twice\n"


def test_a_killed_clients_cores_come_free_and_its_worker_dies(cluster, transport):
    lease = cluster.lease(transport=transport, workers=2)
    pid = lease.start_spinning()
    lease.process.kill()
    eventually(lambda: cluster.listing("nodes")[0]["idle_cores"] == 2)
    assert not is_alive(pid)


@pytest.mark.parametrize("limits", ["auto", "rlimits"])
def test_what_a_function_forks_ends_with_its_worker_or_its_executor(site, transport, limits):
    site.manager()
    executor = site.executor(limits=limits)
    first, second = (site.lease(transport=transport) for _ in range(2))
    children = [
        [int(pid) for pid in lease.call("shell", FORKS).split()] for lease in (first, second)
    ]
    first.release()
    eventually(lambda: not any(map(is_alive, children[0])))
    assert list(map(is_alive, children[1])) == [True, True]

    family = descendants(executor.pid)
    assert set(children[1]) <= set(family)
    executor.kill()
    eventually(lambda: not any(map(is_alive, family)))
    assert cgroups_of(executor) == []


def test_a_restarted_manager_fails_no_call_and_grants_no_core_twice(site, transport):
    manager = site.manager()
    site.executor("a", cores=1)
    site.executor("b", cores=2)
    held = site.lease(transport=transport, workers=3)
    workers = held.workers()
    waiting = site.lease(transport=transport, ready=False, wait="1h")
    eventually(lambda: len(site.listing("leases")) == 2)

    held.ask("submit sleep 500")
    manager.kill()
    manager.wait()
    assert held.ask("get") and held.call("echo", "alone") == "alone"
    site.manager()
    eventually(
        lambda: sorted(
            (entry["workers"], entry["waiting_workers"]) for entry in site.listing("leases")
        )
        == [(0, 1), (3, 0)]
    )
    assert held.workers() == workers
    assert [node["idle_cores"] for node in site.listing("nodes")] == [0, 0]
    held.release()
    waiting.answer()
    assert waiting.call("echo", "my turn") == "my turn"


def test_a_lease_that_somebody_releases_ends_and_is_not_refilled(cluster, transport):
    lease = cluster.lease(transport=transport, workers=3, min_workers=1)
    lease.start_spinning()
    cluster.run("fallow", "release", lease.ask("id"))
    assert lease.failure().startswith(
        "lease_ended: 'spin' on node failed: the lease was ended by uid"
    )
    assert lease.failure("call echo").startswith("lease_ended")
    eventually(lambda: cluster.listing("leases") == [])
