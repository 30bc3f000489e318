"""The SPANK plugin, in a Slurm that has no Prolog, no Epilog and no PrologFlags."""
import os
import re
import signal
import time
from pathlib import Path

import pytest

from harness import as_user, eventually, is_alive, suspend
from slurm import HOOKS, Slurm, build_plugin, list_living, pids_of, start_waiting, with_plugin
from test_doctor import Report
from users import ANN

pytestmark = pytest.mark.root


def lend(slurm, **rules):
    slurm.lend(**rules)
    for name in slurm.names:
        slurm.await_node(name, idle_cores=4)
    return slurm


def requests_for_one_job(slurm):
    return sum(map(int, re.findall(r"REQUEST_JOB_INFO_SINGLE .*?count:(\d+)", slurm("sdiag"))))


def test_a_job_gets_its_cores_and_memory_with_no_word_from_the_manager_and_gives_them_back(site):
    slurm = lend(with_plugin(site))
    lease = site.lease(workers=4, memory="1G", longest_pause="0")
    workers = start_waiting(lease, site.folder / "gate", 4)

    suspend(slurm.manager.pid)
    try:
        first = slurm.job("-c1", "--mem=1", under=as_user(ANN), first=list_living(*workers))
        # Its one core would leave two workers, and its memory leaves room for one.
        second = slurm.job("-c1", "--mem=2560", first=list_living(*workers))
    finally:
        slurm.manager.send_signal(signal.SIGCONT)
    assert len(first.said) == 3 and len(second.said) <= 1
    slurm.await_node(job_cores=2, job_memory=2561 << 20)
    first.end()
    second.end()
    slurm.await_node(job_cores=0, leased_cores=4)


def test_each_node_is_cleared_by_its_first_step_and_a_requeued_job_clears_it_again(site):
    slurm = lend(with_plugin(site, nodes=2))
    lease = site.lease(workers=8)
    on = {
        name: [worker["pid"] for worker in lease.workers() if worker["node"] == name]
        for name in slurm.names
    }
    (site.folder / "script").write_text(
        """#!/bin/sh
        echo batch $(sh living-n1) >>seen
        until [ -e go ]; do sleep 0.05; done
        for step in 1 2; do echo step $(srun -N1 -n1 -w n2 sh living-n2 || echo failed) >>seen; done
        exec sleep 600
        """
    )
    for name, pids in on.items():
        (site.folder / f"living-{name}").write_text(list_living(*pids))
    living, seen = site.folder / "living-n1", site.folder / "seen"
    seen.touch()
    job = slurm("sbatch", "--parsable", "-N2", "-n2", "-c4", "-o/dev/null", "script")
    eventually(lambda: seen.read_text() == "batch\n")
    assert all(map(is_alive, on["n2"]))
    (site.folder / "go").touch()
    eventually(lambda: seen.read_text() == "batch\nstep\nstep\n")
    slurm.await_node("n2", "jobs have all", job_cores=4)
    assert requests_for_one_job(slurm) <= 2  # One for each node, at most, and none for a step.

    slurm("scontrol", "requeuehold", job)
    eventually(lambda: len(lease.workers()) == 8 and pids_of(lease).isdisjoint(on["n1"] + on["n2"]))
    living.write_text(list_living(*(w["pid"] for w in lease.workers() if w["node"] == "n1")))
    eventually(lambda: slurm("squeue", "--noheader", "--format=%T") == "PENDING")
    # slurmd refuses a job that starts again within the second in which it ended.
    time.sleep(1.1)
    slurm("scontrol", "release", job)
    slurm("scontrol", "update", f"job={job}", "starttime=now")
    eventually(lambda: seen.read_text().count("batch") == 2)
    assert seen.read_text().splitlines()[3] == "batch"


def test_a_job_that_wants_its_node_to_itself_gets_it_without_a_poll(site):
    slurm = lend(with_plugin(site))
    lease = site.lease(workers=4)
    for option, reason in ("--exclusive=user", "exclusively"), ("--comment=no-fallow", "opted out"):
        job = slurm.job(option)
        slurm.await_node(reason=reason, idle_cores=0, leased_cores=0)
        job.end()
        eventually(lambda: len(lease.workers()) == 4)


def test_a_worker_and_its_children_yield_the_cpu_except_while_a_job_waits_for_them(site):
    slurm = with_plugin(site)
    slurm.start_manager()
    slurm.start_executor(slurm__worker_nice=1)
    lease = site.lease(cores=4)
    child = int(lease.call("shell", "sleep 600 >/dev/null & echo $!"))
    (worker,) = start_waiting(lease, site.folder / "gate", 1)

    def are_at(nice):
        sessions = [Path(f"/proc/{pid}/autogroup") for pid in (worker, child)]
        return all(
            os.getpriority(os.PRIO_PROCESS, pid) == max(nice, os.nice(0)) for pid in (worker, child)
        ) and all(
            file.read_text().split()[-1:] in ([], [str(nice)]) for file in sessions if file.exists()
        )

    assert are_at(1)
    job = slurm.job()
    assert are_at(0)
    job.end()
    eventually(lambda: are_at(1))


def test_a_list_of_cores_that_slurm_cuts_short_still_protects_the_job(site):
    slurm = with_plugin(site, node="Sockets=300 CoresPerSocket=2 RealMemory=4096")
    slurm.start_manager()
    slurm.start_executor(cores=600, spare_workers=0)
    cut = ",".join(map(str, range(0, 600, 2)))[:1023]
    whole = cut.split(",")[:-1]
    # Slurm knows no such job, so the manager adds nothing.
    job = {"SLURMD_NODENAME": "n1", "SLURM_JOB_ID": "77"}
    site.run("fallow-hook", "step", "--cores", cut, env=job)
    slurm.await_node(reason="job 77 is starting", job_cores=len(whole) + 599 - int(whole[-1]))


def test_an_allocation_with_no_step_is_no_fault_and_a_new_executor_leaves_a_job_its_cores(site):
    slurm = lend(with_plugin(site, "PrologFlags=Alloc"), poll_every="100ms")
    job = re.search(r"allocation (\d+)", site.run("salloc", "--no-shell", "-c3").said)[1]
    slurm.await_node(job_cores=3, idle_cores=1)
    slurm.executors["n1"].kill()
    eventually(lambda: slurm.node()["reason"] == "it has no executor")
    slurm("srun", f"--jobid={job}", "true")
    slurm.start_executor()
    worker = pids_of(site.lease()).pop()
    assert slurm("srun", f"--jobid={job}", "sh", "-c", list_living(worker)) == str(worker)
    slurm.await_node(job_cores=3, leased_cores=1)


def test_with_the_executor_hung_or_the_hook_broken_jobs_start_and_no_node_drains(site):
    slurm = lend(with_plugin(site))
    workers = start_waiting(site.lease(workers=4), site.folder / "gate", 4)
    executor = slurm.executors["n1"]
    suspend(executor.pid)
    try:
        job = slurm.job("-c1", first=list_living(*workers))
    finally:
        executor.send_signal(signal.SIGCONT)
    assert job.said == []
    slurm.await_node(job_cores=1, leased_cores=3)
    job.end()
    eventually(lambda: not slurm.queue())

    # Each step loads the file anew.
    os.rename(site.folder / "spank_fallow.so", site.folder / "loaded.so")
    build_plugin(site, "-DFALLOW_HOOK_MS=200")
    (hook := site.folder / "hook").touch(0o755)
    slurm("mount", "--bind", hook, "/opt/fallow/bin/fallow-hook")
    for script in "not a program", "#!/bin/sh\nkill -SEGV $$", "#!/bin/sh\nexec sleep 600":
        hook.write_text(script + "\n")
        assert slurm("srun", "echo", "ran") == "ran"
        eventually(lambda: not slurm.queue())
    assert slurm.node_states() == {"idle"}


def test_a_node_lends_only_while_its_slurmd_has_the_plugin_and_the_doctor_says_why_not(site):
    # As after an upgrade of Slurm, at a site that has a prolog of its own.
    plugin = build_plugin(site)
    built = plugin.read_bytes()
    headers = site.folder / "old/slurm"
    headers.mkdir(parents=True)
    (headers / "slurm_version.h").write_text("#define SLURM_VERSION_NUMBER 0x150800\n")
    build_plugin(site, f"-I{headers.parent}")
    (site.folder / "fallow.conf").write_text(f"optional {plugin} # Ours\n")
    stack = {"WITH_SLURM_PLUGSTACK": f"include {site.folder}/fa*.conf"}
    slurm = Slurm(site, "Prolog=/bin/true", env=stack).lend()
    slurm.await_node(reason="with a working Fallow plugin", idle_cores=0)
    assert slurm("srun", "echo", "ran") == "ran"

    def report():
        return Report(site, "--config", "n1.toml", "--no-calls")

    report().says("fault", "Slurm", "built for Slurm 21.08.*cc -shared")
    plugin.unlink()
    plugin.write_bytes(built)
    report().says("fault", "Slurm", "no slurmd has loaded.*Restart slurmd")

    slurm.restart_slurmd()
    slurm.await_node(idle_cores=4)
    assert report().faults() == []
    slurm.stop_slurmd()
    slurm.await_node(reason="with a working Fallow plugin", idle_cores=0)


@pytest.mark.long
@pytest.mark.parametrize("conf", ["", HOOKS], ids=["alone", "with-hooks"])
def test_when_fifty_jobs_start_at_once_none_meets_the_worker_that_had_its_core(site, conf):
    slurm = with_plugin(site, conf, node="Sockets=1 CoresPerSocket=60 RealMemory=32768")
    slurm.start_manager(poll_every="1s")
    slurm.start_executor(cores=60, memory="32G", limits="rlimits", spare_workers=0)
    slurm.await_node(idle_cores=60)
    lease = site.lease(workers=60, memory="256M")
    # A lease's workers get an idle node's cores in order.
    had = {str(core): str(worker["pid"]) for core, worker in enumerate(lease.workers())}
    script = f"{list_living(*had.values())}; echo ran; exec sleep 600"
    array = slurm("sbatch", "--parsable", "--array=1-50", "-o%a.out", f"--wrap={script}")
    files = [site.folder / f"{task}.out" for task in range(1, 51)]
    eventually(lambda: all(file.exists() and "ran" in file.read_text() for file in files))
    for task, file in enumerate(files, 1):
        core = re.search(
            r"CPU_IDs=(\d+)", slurm("scontrol", "-d", "show", "job", f"{array}_{task}")
        )
        assert had[core[1]] not in file.read_text().split()
    slurm.await_node(job_cores=50, leased_cores=10)
