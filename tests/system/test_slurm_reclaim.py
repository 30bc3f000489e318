"""How a job gets its cores back from workers that must end, whatever state Fallow is in."""
import os
import signal
from pathlib import Path

import pytest

import harvest
from harness import as_user, eventually, is_alive, status_of, suspend
from needs import need
from slurm import Slurm, list_living, pids_of, real_cores, start_waiting, this_machine
from users import ANN

pytestmark = pytest.mark.root

# Root's next connection to n2's slurmd loses its first packet, and so is a second late.
DELAY_CONTROLLER = """
add table ip late
add chain ip late out { type filter hook output priority 0; }
add rule ip late out meta skuid 0 tcp dport 17002 limit rate 1/day burst 1 packets counter drop
"""


def job_that_sees(slurm, pids, *options):
    """A job, and those of the processes that were alive when it began."""
    job = slurm.job(*options, first=list_living(*pids))
    return job, {int(word) for word in job.said}


def test_a_prolog_takes_only_its_jobs_cores_and_repeatable_calls_never_notice(site, transport):
    slurm = Slurm(site).lend()
    lease = site.lease(workers=4, transport=transport, wait="100ms", longest_pause="0")
    lease.ask("repeatable")
    gate = site.folder / "gate"
    before = start_waiting(lease, gate, 4)

    first, spared = job_that_sees(slurm, before, "-c1")
    assert len(spared) == 3 and eventually(lambda: pids_of(lease) == spared)
    slurm.await_node(job_cores=1, leased_cores=3, idle_cores=0)
    second, spared = job_that_sees(slurm, before, "-c3")
    assert spared == set()
    # Its `wait` has passed.
    eventually(lambda: "Repeatable calls wait on" in lease.log.read_text())
    lease.ask("repeatable no")
    assert "no_capacity" in lease.failure("call echo")

    first.end()
    second.end()
    eventually(lambda: len(gate.read_text().split()) == 8)
    gate.unlink()
    assert {int(lease.ask("get")) for _ in range(4)} == pids_of(lease)
    assert len(lease.log.read_text().splitlines()) == 1
    assert slurm.node_states() <= {"idle", "completing"}


@pytest.mark.parametrize("command", ["srun", "salloc", "sbatch"])
def test_a_job_waits_for_a_prolog_that_the_controller_is_late_to_ask_for(site, command):
    slurm = Slurm(site, nodes=2).lend()
    workers = site.lease(workers=8).workers()
    for name in slurm.names:
        own = (worker["pid"] for worker in workers if worker["node"] == name)
        (site.folder / f"living-{name}").write_text(list_living(*own))
    seen, step = site.folder / "seen", site.folder / "step"
    seen.touch()
    seen.chmod(0o666)
    step.write_text(f"{{ sh living-$SLURMD_NODENAME 2>&1; echo ran; }} >>{seen}")
    start = {"srun": ["sh", step], "salloc": ["srun", "sh", step]}
    start["sbatch"] = ["--output=/dev/null", f"--wrap=srun sh {step}"]
    slurm("nft", DELAY_CONTROLLER)
    slurm(*as_user(ANN), command, "--nodes=2", "--exclusive", *start[command])
    eventually(lambda: seen.read_text().count("ran") == 2)
    assert seen.read_text().split() == ["ran", "ran"]
    assert "counter packets 1 " in slurm("nft", "list ruleset")


def test_only_a_started_call_that_is_not_repeatable_fails_and_retries_are_not_spent(site):
    slurm = Slurm(site).lend()
    lease = site.lease(cores=4, longest_pause="0")
    lease.start_spinning()
    lease.ask("submit echo behind")
    slurm.job().end()
    assert "reclaimed: 'spin' on n1 failed" in (said := lease.failure()) and "repeatable" in said
    assert lease.ask("get") == "behind"

    lease.ask("retries 1")
    gate = site.folder / "gate"
    start_waiting(lease, gate, 1)
    for tries in (2, 3, 4):
        slurm.job().end()
        eventually(lambda: len(gate.read_text().split()) == tries)
    os.kill(pids_of(lease).pop(), signal.SIGKILL)
    eventually(lambda: len(gate.read_text().split()) == 5)
    gate.unlink()
    assert int(lease.ask("get")) in pids_of(lease)


def test_a_running_call_may_finish_in_its_grace_and_what_it_started_dies_too(site, transport):
    slurm = Slurm(site)
    slurm.start_manager()
    slurm.start_executor(reclaim__grace="2s")
    lease = site.lease(cores=4, transport=transport, longest_pause="0")
    child = int(lease.call("shell", "setsid sleep 600 >/dev/null & echo $!"))
    gate = site.folder / "gate"
    (worker,) = start_waiting(lease, gate, 1)
    listed = slurm("fallow-hook", "workers").split()
    assert {str(worker), str(child)} <= set(listed)
    assert {status_of(pid).get("Name") for pid in listed} == {"fallow-worker", "sleep"}

    # It opens the gate once the reclaim has begun.
    wait = "until fallow nodes --json | grep -q 'job_cores.: 1'; do :; done; rm gate"
    site.start("opener", "sh", "-c", wait)
    assert job_that_sees(slurm, [worker, child])[1] == set()
    assert int(lease.ask("get")) == worker


def test_a_job_that_needs_memory_gets_it_from_as_few_workers_as_will_do(site):
    slurm = Slurm(site).lend()
    slurm.job("-c1", "--mem=1")
    ballast = site.lease(memory="8M")
    small, large = site.lease(memory="1G"), site.lease(memory="2G")
    kept = pids_of(large)
    ballast.release()
    assert job_that_sees(slurm, pids_of(small) | kept, "-c1", "--mem=1536")[1] == kept
    slurm.await_node(leased_cores=1, idle_cores=1, idle_memory=511 << 20)


@pytest.mark.parametrize("limits", ["cgroups", "rlimits"])
def test_with_fallow_hung_or_dead_jobs_start_on_clear_cores_and_no_node_drains(site, limits):
    slurm = Slurm(site)
    slurm.start_manager(poll_every="200ms")
    executor = slurm.start_executor(limits=limits)
    lease = site.lease(workers=4)
    lease.ask("repeatable")
    gate = site.folder / "gate"

    for daemon in (executor, slurm.manager):
        workers = start_waiting(lease, gate, 4)
        suspend(daemon.pid)
        job, spared = job_that_sees(slurm, workers)
        daemon.send_signal(signal.SIGCONT)
        assert spared == set()
        slurm.await_node(job_cores=1, leased_cores=3)
        job.end()
        eventually(lambda: len(gate.read_text().split()) == 8)
        gate.unlink()
        assert len({lease.ask("get") for _ in range(4)}) == 4

    workers = pids_of(lease)
    slurm.manager.kill()
    job, spared = job_that_sees(slurm, workers)
    assert spared == set()
    executor.kill()
    job.end()
    slurm.job().end()
    # Not even a hook that is missing or hangs.
    (site.folder / "hang").write_text("#!/bin/sh\nexit 7\n" if limits == "rlimits" else "")
    (site.folder / "hang").chmod(0o755 if limits == "rlimits" else 0o644)
    slurm("mount", "--bind", "hang", "/opt/fallow/bin/fallow-hook")
    slurm.job().end()
    eventually(lambda: slurm.node_states() == {"idle"})


def test_the_hooks_exit_0_within_their_bound_whatever_happens(site):
    for hook in ("prolog", "epilog"):
        assert "SLURMD_NODENAME" in site.run("fallow-hook", hook).said
        site.run("fallow-hook", hook, "--no-such-option")
    assert site.run("fallow-hook", "workers", "--folder", "nowhere").stdout == b""
    script = (site.prefix / "share/fallow/deploy/slurm/prolog").read_text()
    (site.folder / "hang").write_text("#!/bin/sh\ntrap '' TERM\nsleep 600\n")
    (site.folder / "hang").chmod(0o755)
    script = script.replace("/opt/fallow/bin/fallow-hook", "./hang").replace("9.5", "0.2")
    site.run("sh", "-c", script)


@pytest.fixture
def freezer():
    """Freezes a process, which under cgroup v1 then outlasts SIGKILL."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    own = [line.split(":", 2)[2] for line in lines if ":freezer:" in line]
    need(own, "the freezer of cgroup v1")
    group = Path(f"/sys/fs/cgroup/freezer{own[0]}/fallow-test-{os.getpid()}")
    group.mkdir()
    yield group
    (group / "freezer.state").write_text("THAWED")
    eventually(lambda: not (group / "tasks").read_text())
    group.rmdir()


def freeze(freezer, pid):
    (freezer / "cgroup.procs").write_text(str(pid))
    (freezer / "freezer.state").write_text("FROZEN")
    eventually(lambda: (freezer / "freezer.state").read_text() == "FROZEN\n")


def test_a_worker_that_will_not_die_is_moved_and_reported_and_lending_stops(freezer, site):
    need(len(cores := real_cores()) > 1, "two cores")
    slurm = Slurm(site, node=this_machine())
    slurm.start_manager()
    executor = slurm.start_executor(
        under=["taskset", "-c", ",".join(cores[:2])], cores=2, reclaim__deadline="200ms"
    )
    lease = site.lease(transport="tcp", longest_pause="0")
    neighbour = site.lease()  # It has the only core that the worker could be moved to.
    worker = lease.start_spinning()
    assert status_of(worker)["Cpus_allowed_list"] == cores[0]
    freeze(freezer, worker)

    job = slurm.job(first=f"grep Cpus_allowed_list /proc/{worker}/status")
    assert job.said[1] == cores[1] and is_alive(worker)
    assert "reclaimed" in lease.failure()
    slurm.await_node(reason=f"worker {worker} was killed, and will not die", idle_cores=0)
    assert (
        "will not die" in executor.log.read_text()
        and "will not die" in slurm.manager.log.read_text()
    )

    (freezer / "freezer.state").write_text("THAWED")
    neighbour.release()
    assert lease.call("echo", "again") == "again"
    assert slurm.node_states() == {"mixed"}


def test_a_suspended_job_keeps_its_cores_and_a_stopping_executor_fails_no_repeatable_call(site):
    slurm = Slurm(site, nodes=2).lend(poll_every="100ms")
    job = slurm.job("-w", "n1", "-c3")
    slurm("scontrol", "suspend", job.id)
    slurm("scontrol", "create", "partition=new", "nodes=n1")
    slurm.await_node("n1", partitions=["main", "new"], idle_cores=1)
    slurm("scontrol", "resume", job.id)

    lease = site.lease()
    lease.ask("repeatable")
    gate = site.folder / "gate"
    start_waiting(lease, gate, 1)
    slurm.executors[lease.workers()[0]["node"]].terminate()
    eventually(lambda: len(gate.read_text().split()) == 2)
    gate.unlink()
    assert int(lease.ask("get")) == lease.workers()[0]["pid"]


def test_over_a_mix_of_jobs_every_result_is_right_and_no_job_meets_a_worker(site):
    need(len(real_cores()) > 1, "two cores")
    slurm = harvest.real_node(site)
    harvest.lend(slurm, nice=0)
    tally = harvest.replay(slurm, seconds=5, job_seconds=0.2, seed=1)
    assert tally.jobs > 5 and tally.calls > 20
    assert tally.wrong == 0 and tally.sightings == 0


def test_a_released_workers_child_that_will_not_die_is_moved_too(freezer, site):
    need(len(cores := real_cores()) > 1, "two cores")
    slurm = Slurm(site, node=this_machine())
    slurm.start_manager()
    slurm.start_executor(cores=0, reclaim__deadline="200ms")
    lease = site.lease()
    child = int(lease.call("shell", "sleep 600 >/dev/null & echo $!"))
    freeze(freezer, child)
    lease.process.kill()
    job = slurm.job(first=f"grep Cpus_allowed_list /proc/{child}/status")
    assert job.said[1] != cores[0]
    slurm.await_node(reason="will not die")
    (freezer / "freezer.state").write_text("THAWED")
    slurm.await_node(leased_cores=0)
