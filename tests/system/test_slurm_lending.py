"""What a resident executor lends, beside real Slurm daemons."""
import os
import re
import shutil
import signal

import pytest

from harness import eventually, suspend, with_mounts
from slurm import HOOKS, Slurm, list_living, pids_of, with_plugin

pytestmark = pytest.mark.root
GIB = 1 << 30


def cpus_in(text):
    ends = (part.split("-") for part in text.split(",") if part)
    return {cpu for end in ends for cpu in range(int(end[0]), int(end[-1]) + 1)}


def test_it_lends_what_jobs_and_the_reserve_leave_and_no_more(site):
    slurm = Slurm(site, nodes=2).lend(reserve_cores=1, reserve_memory="1G")
    slurm.await_node("n1", cores=4, idle_cores=3, idle_memory=3 * GIB, job_cores=0)
    job = slurm.job("-w", "n1", "-c2", "--mem=2560")
    slurm.await_node("n1", idle_cores=1, idle_memory=GIB // 2, job_cores=2, job_memory=2560 << 20)
    slurm.await_node("n2", idle_cores=3)

    # A core's share of the memory is of what is left.
    lease = site.lease(workers=8, min_workers=4)
    assert sorted(worker["node"] for worker in lease.workers()) == ["n1", "n2", "n2", "n2"]
    assert "Slurm's jobs hold 2 cores" in site.listing("leases")[0]["reason"]
    assert re.search(
        r"n1 +4 +2 +0 +1 +3 GiB +2.5 GiB +0 bytes .* lending", slurm("fallow", "nodes")
    )
    job.end()
    eventually(lambda: len(lease.workers()) == 6)
    assert "largest node has 3 cores" in site.lease(cores=4, ready=False).failure(None)


@pytest.mark.parametrize("has_plugin", [False, pytest.param(True, marks=pytest.mark.long)])
def test_cpu_ids_are_mapped_as_slurm_maps_them_and_siblings_stay_with_the_job(site, has_plugin):
    # Numbered as on many two-socket machines: sockets alternate, and second threads come last.
    order = ",".join(
        str(2 * core + socket + 8 * thread)
        for socket in range(2)
        for core in range(4)
        for thread in range(2)
    )
    layout = f"pack:2 [numa(memory=4GB)] core:4 pu:2(indexes={order})"
    site.run("lstopo-no-graphics", "--input", layout, "machine.xml")
    machine = {"HWLOC_XMLFILE": str(site.folder / "machine.xml")}
    conf = (
        "" if has_plugin else HOOKS
    ) + "TaskPlugin=task/affinity\nSelectTypeParameters=CR_CPU_Memory\n"
    node = "Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 RealMemory=4096"
    slurm = (with_plugin if has_plugin else Slurm)(site, conf, node=node, env=machine)
    slurm.start_manager()
    slurm.start_executor(cores=0, env=machine, limits="rlimits", spare_workers=0)
    slurm.await_node(cores=8, numa_nodes=2, lendable_cpus="0-15")

    # Slurm can bind each only because it has CPU 0, which this machine has too.
    for shape in ("-n1", "-n3", "-n11", "-n4 --ntasks-per-socket=2"):
        job = slurm("sbatch", "--parsable", *shape.split(), "-o/dev/null", "--wrap=sleep 600")
        told = rf"(?:job |JobId=){job} .*CPU final HW mask for node: (0x\w+)"
        mask = eventually(lambda: re.findall(told, (slurm.folder / "slurmd-n1.log").read_text()))
        taken = {cpu for cpu in range(16) if int(mask[0], 16) >> cpu & 1}
        left = {cpu for cpu in range(16) if cpu not in taken and cpu ^ 8 not in taken}
        assert cpus_in(slurm.await_node(idle_cores=len(left) // 2)["lendable_cpus"]) == left
        slurm("scancel", job)
        eventually(lambda: not slurm.queue())


def test_a_cpu_list_that_scontrol_cuts_short_still_protects_the_job(site):
    node = "Sockets=48 CoresPerSocket=2 ThreadsPerCore=1 RealMemory=4096"
    slurm = Slurm(site, node=node)
    slurm.start_manager()
    slurm.start_executor(cores=96, spare_workers=0)
    # One core of each socket.
    job = slurm(
        "sbatch",
        "--parsable",
        "-n48",
        "--ntasks-per-socket=1",
        "--mem=100",
        "-o/dev/null",
        "--wrap=sleep 600",
    )
    node = eventually(lambda: (found := slurm.node())["job_cores"] and found)
    listed = re.search(r"CPU_IDs=(\S+)", slurm("scontrol", "-d", "show", "job", job))[1]
    assert listed.startswith("0,2,4,") and 48 <= node["job_cores"] < 60


def test_a_node_that_is_out_of_service_lends_nothing_and_says_why(site):
    conf = HOOKS + "SuspendProgram=/bin/true\nResumeProgram=/bin/true\nSuspendTime=3600\n"
    slurm = Slurm(site, conf, nodes=3)
    slurm.start_manager(poll_every="100ms")
    slurm.start_executor("n1")
    slurm.await_node("n2", "no executor", cores=4, idle_cores=0)
    lease = site.lease()

    def closed_by(change, reason, undo):
        slurm("scontrol", *change.split())
        slurm.await_node("n1", reason, idle_cores=0, leased_cores=0)
        if undo:
            slurm("scontrol", *undo.split())
            slurm.await_node("n1", leased_cores=1)
            assert lease.call("echo", "back") == "back"

    resume = "update node=n1 state=resume"
    closed_by("update node=n1 state=drain reason=State=IDLE", "DRAIN", resume)
    closed_by("update node=n1 state=down reason=x", "DOWN", resume)
    reserve = "create reservation reservation=lab start=now duration=10 users=root nodes=n1"
    closed_by(reserve, "reservation lab", "delete reservation=lab")
    closed_by(reserve + " tres=cpu=1 ", "reservation lab", "delete reservation=lab")
    closed_by("update partition=main state=down", "no partition", "update partition=main state=up")
    # Nothing of Fallow's holds it up.
    closed_by("update node=n1 state=power_down", "POWER", None)

    slurm.start_executor("stranger")
    slurm.await_node("stranger", "Slurm has no node of this name", idle_cores=0)


def test_a_job_that_wants_its_node_to_itself_has_it_from_its_first_instruction(site):
    slurm = Slurm(site, HOOKS + "PartitionName=solo Nodes=ALL ExclusiveUser=YES").lend()
    lease = site.lease(workers=4)
    for options, reason in (
        (["--exclusive"], "job"),
        (["--exclusive=user"], "exclusively"),
        (["--partition=solo"], "exclusively"),
        (["--comment=timing run, NO-FALLOW"], "opted out"),
    ):
        job = slurm.job(*options, first=list_living(*pids_of(lease)))
        assert job.said == []
        slurm.await_node(reason=reason, idle_cores=0, leased_cores=0)
        job.end()
        eventually(lambda: len(lease.workers()) == 4)


def test_a_site_can_lend_only_the_numa_nodes_that_have_no_job(site):
    machine = {"HWLOC_SYNTHETIC": "pack:2 [numa(memory=4GB)] core:2 pu:1"}
    slurm = Slurm(site, node="Sockets=2 CoresPerSocket=2 RealMemory=4096")
    slurm.start_manager()
    slurm.start_executor(cores=0, env=machine, limits="rlimits", spare_workers=0)
    job = slurm.job()
    slurm.await_node(numa_nodes=2, lendable_cpus="1-3", job_protection="none")
    site.reload(slurm.manager, slurm__only_idle_numa_nodes=True)
    slurm.await_node(job_cores=1, lendable_cpus="2-3", job_protection="idle NUMA nodes")
    assert "idle NUMA nodes" in slurm("fallow", "nodes")
    job.end()
    slurm.await_node(idle_cores=4)

    lease = site.lease(workers=2)
    assert {worker["cpus"] for worker in lease.workers()} == {"0", "1"}
    assert slurm.job(first=list_living(*pids_of(lease))).said == []
    lease.process.kill()
    slurm.job("-c2")
    slurm.await_node(reason="rules leave none", job_cores=3, idle_cores=0)


def test_the_site_chooses_partitions_whole_nodes_or_only_to_observe(site):
    conf = HOOKS + "PartitionName=a Nodes=n[1-2]\nPartitionName=secret Nodes=n2"
    slurm = Slurm(site, conf, nodes=3)
    slurm.lend(partitions="a", except_partitions=["secret"], only_idle_nodes=True)
    slurm.await_node("n1", idle_cores=4, partitions=["a"])
    slurm.await_node("n2", "secret", idle_cores=0)
    slurm.await_node("n3", "no partition", idle_cores=0)
    slurm.job("-w", "n1")
    slurm.await_node("n1", "only idle nodes", idle_cores=0)

    def restart(**rules):
        slurm.manager.terminate()
        slurm.manager.wait()
        slurm.start_manager(**rules)

    restart(except_partitions="secrte")
    assert "no such partition" in site.lease(wait="100ms", ready=False).failure(None)
    restart(observe_only=True)
    before = slurm.await_node("n1", "would lend 3 cores", idle_cores=0, lendable_cores=3)
    assert slurm.node()["lendable_core_seconds"] > before["lendable_core_seconds"]
    assert "core-hours" in slurm("fallow", "nodes")
    assert "only observes" in site.lease(ready=False).failure(None)


def test_without_the_plugin_or_the_hooks_nothing_is_lent(site):
    slurm = Slurm(site, conf="").lend(poll_every="100ms", accounts_every="100ms")
    slurm.await_node(reason="not loaded Fallow's plugin, and slurm.conf has no Prolog")
    assert "no_capacity" in site.lease(wait="100ms", ready=False).failure(None)

    # The site's own prolog is there, and Fallow's is not.
    with (slurm.folder / "slurm.conf").open("a") as conf:
        conf.write("Prolog=/bin/true\nPrologFlags=Alloc\n")
    slurm("scontrol", "reconfigure")
    slurm.await_node(idle_cores=4)
    slurm.job()
    slurm.await_node(reason="without Fallow's prolog", idle_cores=0)
    assert "n1 lends nothing" in slurm.manager.log.read_text()

    (site.folder / "plain.toml").write_text(f"manager = '{site.address}'\nkey_file = 'cluster.key'")
    assert "on both" in site.run("fallow-executor", "--config", "plain.toml", status=2).said


def test_when_slurm_cannot_be_reached_leases_go_on_and_nothing_new_is_lent(site):
    slurm = Slurm(site).lend(poll_every="100ms", timeout="1s")
    running = site.lease()
    suspend(slurm.pid_of("slurmctld"))
    try:
        slurm.await_node(reason="cannot ask Slurm", idle_cores=0)
        assert "did not answer" in site.lease(wait="100ms", ready=False).failure(None)
        assert running.call("echo", "on") == "on"
        waiting = site.lease(ready=False)
    finally:
        os.kill(slurm.pid_of("slurmctld"), signal.SIGCONT)
    waiting.answer()


def spy_on_scontrol(site):
    """Logs each call. While `hold` exists, a poll's answer about jobs is kept back."""
    (site.folder / "bin").mkdir()
    spy = site.folder / "bin/scontrol"
    spy.write_text(
        f"""#!/bin/bash
        cd {site.folder}; echo "$*" >>scontrol.calls
        said=$({shutil.which("scontrol")} "$@") || exit
        if [[ $* == *jobs && -e hold ]]; then
          echo >held; while [ -e hold ]; do sleep 0.01; done; mv next-hold hold 2>/dev/null
        fi
        echo "$said"
        """
    )
    spy.chmod(0o755)
    return spy.parent


def test_a_stale_snapshot_neither_lends_a_new_jobs_cores_nor_keeps_an_ended_ones(site):
    slurm = Slurm(site)
    slurm.lend(poll_every="100ms", timeout="5m", bin_folder=spy_on_scontrol(site))
    hold, next_hold, held = (site.folder / name for name in ("hold", "next-hold", "held"))

    def deliver_and_hold_the_next():
        next_hold.touch()
        held.unlink()
        hold.unlink()
        eventually(held.exists)

    old = slurm.job("-c1")
    hold.touch()
    eventually(held.exists)
    new = slurm.job("-c2")
    old.end()
    slurm.await_node(idle_cores=2, job_cores=2)
    deliver_and_hold_the_next()
    assert slurm.node()["idle_cores"] == 2

    # An executor that has just started has seen no prolog.
    slurm.executors["n1"].kill()
    eventually(lambda: slurm.node()["reason"] == "it has no executor")
    slurm.job("-c1")
    site.executor("n1", cores=4, slurm__mode="resident")
    deliver_and_hold_the_next()
    assert slurm.node()["idle_cores"] == 0
    hold.unlink()
    slurm.await_node(idle_cores=1, job_cores=3)
    new.end()
    slurm.await_node(idle_cores=3)


def test_only_the_manager_asks_slurm_and_once_for_all_of_a_jobs_nodes(site):
    slurm = Slurm(site, nodes=3)
    slurm.lend(bin_folder=spy_on_scontrol(site))
    (site.folder / "scontrol.calls").write_text("")
    slurm("sdiag", "--reset")
    job = slurm.job("--nodes=3", "--ntasks=3")
    for name in slurm.names:
        slurm.await_node(name, idle_cores=3)
    assert (site.folder / "scontrol.calls").read_text() == f"--all --details show job {job.id}\n"
    asked = re.findall(r"(REQUEST_JOB_INFO\w*) .*?count:(\d+)", slurm("sdiag"))
    assert [entry for entry in asked if entry[1] != "0"] == [("REQUEST_JOB_INFO_SINGLE", "1")]


def test_what_users_write_in_their_jobs_cannot_pass_for_slurms_words(site):
    slurm = Slurm(site, nodes=2).lend(poll_every="100ms")
    honest = slurm.job("-w", "n1")
    record = slurm("scontrol", "-d", "show", "job", honest.id)
    forged = "x\n\n" + record[: record.index("MinCPUsNode")].replace("n1", "n2")
    forged = re.sub(r"CPU_IDs=\S+", "CPU_IDs=0-3", forged)
    slurm("sbatch", "--hold", f"--job-name={forged}", f"--comment={forged}", "--wrap=true")
    slurm.job("-w", "n1", "-c2", f"--job-name={forged}")
    # It takes a poll to see this.
    slurm("scontrol", "create", "partition=new", "nodes=n2")
    slurm.await_node("n2", partitions=["main", "new"], idle_cores=4, job_cores=0)
    slurm.await_node("n1", idle_cores=1, job_cores=3)
    honest.end()
    slurm.await_node("n1", idle_cores=2, job_cores=2)


def test_placement_avoids_the_node_that_backfill_has_plans_for(site):
    slurm = Slurm(site, nodes=2).lend(poll_every="100ms")
    slurm.job("-w", "n1", "--time=10")
    slurm("sbatch", "-w", "n1", "-c4", "--time=10", "--wrap=true")
    eventually(lambda: slurm.node("n1")["next_start"])
    # The fuller node is the usual choice.
    assert site.lease(call_length="1m").workers()[0]["node"] == "n1"
    assert site.lease(call_length="20m").workers()[0]["node"] == "n2"
    assert len(site.lease(call_length="20m", workers=5).workers()) == 5


@pytest.mark.parametrize("near", [0, 1])
def test_placement_prefers_the_numa_node_of_the_network_device(site, near):
    site.manager()
    bond = f"""mount -t tmpfs tmpfs /sys/class/net; cd /sys/class/net
        mkdir -p lo/lower_ib0 ib0/device; echo {near} >ib0/device/numa_node"""
    machine = {"HWLOC_SYNTHETIC": "pack:2 [numa(memory=4GB)] core:1 pu:1"}
    site.executor(under=with_mounts(bond), env=machine, network__address="127.0.0.1")
    assert site.lease().workers()[0]["cpus"] == str(near)
