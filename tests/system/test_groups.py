"""Groups and leased memory where the site comes into it. Their own rules are in group_test.cpp."""

import os

import pytest

from harness import descriptors_of, eventually, is_alive, status_of, suspend
from slurm import Slurm, list_living


def start_census(lease, gate, ranks):
    """Starts a group call that lasts until `gate` is removed, and returns its pids."""
    lease.process.stdin.write(f"group census {gate}\n".encode())
    eventually(lambda: gate.exists() and len(gate.read_text().split()) == ranks)
    return [int(word) for word in gate.read_text().split()]


def test_invoke_prints_the_first_ranks_reply(cluster):
    invoke = ["fallow", "invoke", cluster.probe]
    assert cluster.run(*invoke, "census", "--group", 2).stdout == b"0 of 2: 1"
    said = cluster.run(*invoke, "fail", "--group", 2, input=b"why", status=1).said
    assert said.count("why") == 1 and "rank" in said
    assert "can never fit" in cluster.run(*invoke, "census", "--group", 3, status=1).said
    assert "--group" in cluster.run(*invoke, "census", "--group", 0, status=2).said


def test_a_node_that_dies_fails_the_group_call_once(cluster, transport):
    other = cluster.executor("other")
    lease = cluster.lease(workers=4, transport=transport)
    pids = start_census(lease, cluster.folder / "gate", 4)
    other.kill()
    assert lease.failure("").startswith("node_lost") and sum(map(is_alive, pids)) >= 2
    cluster.executor("other")
    assert lease.ask("group census").endswith("3 of 4: 6")


def test_a_rank_that_is_stopped_holds_nobody_past_the_timeout(cluster, transport):
    gate = cluster.folder / "gate"
    words = ["invoke", cluster.probe, "census", "--group", 2, "--timeout", "3s", "--input", "name"]
    (cluster.folder / "name").write_text(str(gate))
    invoke = cluster.start("invoke", "fallow", *words, "--transport", transport)
    pid = eventually(lambda: gate.exists() and gate.read_text().split())[0]
    suspend(int(pid))
    assert invoke.wait(60) == 1 and "3s" in invoke.log.read_text().replace(" ", "")


def test_memory_is_held_listed_and_metered_without_cores(cluster):
    lease = cluster.lease(memory="1G")
    (before,) = cluster.listing("nodes")
    name, store = lease.ask("memory lease 256M").split()
    (node,) = cluster.listing("nodes")
    taken = before["idle_memory"] - node["idle_memory"]
    assert node["idle_cores"] == before["idle_cores"] and 384 << 20 < taken < 400 << 20
    assert status_of(store)["Cpus_allowed_list"] == status_of(os.getpid())["Cpus_allowed_list"]
    assert name in cluster.run("fallow", "leases").stdout.decode()
    lease.release()

    def rows():
        return [row for row in cluster.listing("usage", "--by-lease") if row["lease"] == name]

    (row,) = eventually(lambda: not is_alive(store) and rows())
    assert row["core_seconds"] == 0 < row["memory_gib_seconds"]


def test_links_past_a_stores_headroom_are_refused_and_the_data_stays(site):
    site.manager()
    # This provider takes megabytes for each link.
    site.executor(cores=16, memory="16G", network__transports=["fabric:tcp"])
    lease = site.lease(workers=16, memory="512M")
    lease.ask("memory lease 1M 1 64M")
    lease.ask("memory write kept")
    assert "headroom" in lease.failure("group recall 4")
    assert lease.ask("memory read 4") == "kept"


@pytest.mark.root
def test_a_reclaimed_rank_fails_its_group_call_unless_that_is_repeatable(site, transport):
    slurm = Slurm(site).lend()
    lease = site.lease(workers=4, transport=transport, longest_pause="0")
    gate = site.folder / "gate"
    start_census(lease, gate, 4)
    slurm.job("-c1").end()
    assert lease.failure("").startswith("reclaimed")

    gate.unlink()
    lease.ask("repeatable")
    start_census(lease, gate, 4)
    slurm.job("-c1").end()
    eventually(lambda: len(gate.read_text().split()) == 8)
    gate.unlink()
    assert lease.answer().startswith("0 of 4: 6")


@pytest.mark.root
def test_memory_is_what_no_job_has_and_a_prolog_takes_it_back_with_notice(site, transport):
    slurm = Slurm(site)
    slurm.start_manager()
    slurm.start_executor("n1", reclaim__grace="2s", reclaim__deadline="4s")
    lease = site.lease(memory="256M", transport=transport)
    slurm.job("-c1", "--mem=2048")
    assert lease.failure("memory lease 1800M").startswith("no_capacity")
    store = int(lease.ask("memory lease 1G").split()[1])
    lease.ask("memory write kept")
    slurm.job("-c1", "--mem=100")
    assert lease.call("recall", "4") == "kept"

    # The client saves what it needs while the job waits.
    lease.process.stdin.write(b"memory notice\nmemory read 4\n")
    file = next(fd for fd, target in descriptors_of(store).items() if "fallow-memory" in target)
    with file.open("rb") as pages:
        job = slurm.job("-c1", "--mem=1024", first=list_living(store))
        assert job.said == [] and os.fstat(pages.fileno()).st_blocks * 512 < 1 << 20
    assert 0 < int(lease.answer()) <= 2000 and lease.answer() == "kept"
    for command in ("memory read 4", "memory write late", "call recall 4"):
        assert lease.failure(command).startswith("reclaimed"), command
