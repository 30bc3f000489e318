"""A worker whose cores a job takes is moved or paused, and ends only when it must."""
import os
import signal
import sys
import time
from pathlib import Path

import pytest

from harness import eventually, is_alive, status_of, suspend
from needs import need
from slurm import Slurm, list_living, pids_of, real_cores, start_waiting, this_machine
from test_python import package, run, write  # noqa: F401

pytestmark = pytest.mark.root

# For scripts. A job of all four cores leaves most of the memory.
JOBS = """
        import contextlib, subprocess
        @contextlib.contextmanager
        def job(*options):
            command = ["srun", "-n1", *(options or ["-c4"]), "sh", "-c", "echo; exec cat"]
            with subprocess.Popen(command, stdin=-1, stdout=-1) as process:
                process.stdout.readline()
                yield

        def until(condition):
            deadline = time.monotonic() + 60
            while not condition():
                assert time.monotonic() < deadline
                time.sleep(0.01)

        def held(name):
            with open(name, "a") as file:
                print(os.getpid(), file=file)
            until(lambda: os.path.exists("open"))
            return open(name).read().split()
"""


def cpu_time(*pids):
    return [Path(f"/proc/{pid}/schedstat").read_text().split()[0] for pid in pids]


def await_lease(site, **wanted):
    eventually(lambda: any(wanted.items() <= each.items() for each in site.listing("leases")))


def test_a_busy_worker_moves_to_an_idle_core_with_what_it_started(site):
    need(len(cores := real_cores()) > 1, "two cores")
    slurm = Slurm(site, node=this_machine())
    slurm.start_manager()
    slurm.start_executor(under=["taskset", "-c", ",".join(cores[:2])], cores=2)
    lease = site.lease()
    child = int(lease.call("shell", "setsid sleep 600 >/dev/null & echo $!"))
    (worker,) = start_waiting(lease, gate := site.folder / "gate", 1)
    assert status_of(worker)["Cpus_allowed_list"] == cores[0]

    job = slurm.job(first=f"grep -h Cpus_allowed_list /proc/{worker}/status /proc/{child}/status")
    assert job.said[1::2] == [cores[1]] * 2
    gate.unlink()
    assert int(lease.ask("get")) == worker
    eventually(lambda: lease.workers()[0]["cpus"] == cores[1])
    slurm.await_node(job_cores=1, leased_cores=1, idle_cores=0)


def test_a_paused_call_runs_no_instruction_holds_no_core_and_goes_on(site, transport):
    slurm = Slurm(site).lend()
    lease = site.lease(cores=4, transport=transport, wait="1ms")
    child = int(lease.call("shell", "while :; do sleep 0.01; done >/dev/null & echo $!"))
    (worker,) = start_waiting(lease, gate := site.folder / "gate", 1)
    lease.ask("submit echo behind")

    job = slurm.job()
    before = cpu_time(worker, child)
    gate.unlink()
    await_lease(site, state="paused", paused_workers=1, cores=0)
    assert "(1 paused: Slurm jobs need the cores of n1)" in slurm("fallow", "leases")
    node = slurm.await_node(leased_cores=0, idle_cores=3)
    assert node["lendable_memory"] - node["idle_memory"] < 64 << 20
    eventually(lambda: "a worker on n1 is paused" in lease.log.read_text())
    assert cpu_time(worker, child) == before

    job.end()
    assert (int(lease.ask("get")), lease.ask("get")) == (worker, "behind")
    slurm.await_node(leased_cores=4)


def test_a_pause_is_not_billed_and_a_new_manager_knows_of_it(site):
    slurm = Slurm(site).lend()
    lease = site.lease(cores=4)
    began = time.monotonic()
    start_waiting(lease, gate := site.folder / "gate", 1)
    job = slurm.job()
    paused_at = time.monotonic()
    slurm.manager.terminate()
    slurm.manager.wait()
    slurm.start_manager()
    await_lease(site, paused_workers=1)
    time.sleep(max(0, 2 * (paused_at - began) + 1))
    pause = time.monotonic() - paused_at
    job.end()
    gate.unlink()
    lease.ask("get")
    lease.release()
    used = 4 * (time.monotonic() - began - pause + 0.5)
    (row,) = eventually(lambda: [row for row in site.listing("usage") if row["calls"] == 1])
    assert 0 < row["function_seconds"] <= row["core_seconds"] < used


def test_a_jobs_memory_ends_the_paused_worker_with_least_progress(site):
    slurm = Slurm(site).lend()
    leases, workers = [site.lease(memory="1G") for _ in range(2)], []
    for number, lease in enumerate(leases):
        lease.call("hoard", 200)
        workers += start_waiting(lease, site.folder / str(number), 1)
        time.sleep(1 - number)
    job = slurm.job("-c4", "--mem=3796", first=list_living(*workers))
    assert job.said == [str(workers[0])] and "reclaimed" in leases[1].failure()
    job.end()
    await_lease(site, id=leases[0].ask("id"), workers=1)
    assert slurm.job("--exclusive", "--mem=1", first=list_living(*workers)).said == []
    assert "reclaimed" in leases[0].failure()


def test_a_call_that_cannot_wait_fails_and_a_repeatable_one_starts_again_elsewhere(site):
    slurm = Slurm(site, nodes=2).lend()
    other = slurm.job("-w", "n2", "-c4")
    hurried, patient = site.lease(longest_pause="100ms"), site.lease()
    patient.ask("repeatable")
    hurried.start_spinning()
    (first,) = start_waiting(patient, gate := site.folder / "gate", 1)

    slurm.job("-w", "n1", "-c4")
    assert "reclaimed" in hurried.failure()
    await_lease(site, id=patient.ask("id"), paused_workers=1, waiting_workers=1)
    assert is_alive(first)
    other.end()
    eventually(lambda: len(gate.read_text().split()) == 2)
    assert not is_alive(first)
    gate.unlink()
    assert {int(patient.ask("get"))} == pids_of(patient)


@pytest.mark.parametrize("end", ["release", "client", "executor", "hung", "both"])
def test_no_worker_stays_frozen(site, end):
    slurm = Slurm(site).lend()
    lease = site.lease(cores=4)
    worker = lease.start_spinning()
    slurm.job()
    executor = slurm.executors["n1"]
    if end == "release":
        lease.ask("release")
    elif end == "client":
        lease.process.kill()
    elif end == "hung":
        suspend(executor.pid)
        assert slurm.job(first=list_living(worker)).said == []
        executor.send_signal(signal.SIGCONT)
    else:
        if end == "both":
            suspend(executor.pid)
            os.kill(int(status_of(worker)["PPid"]), signal.SIGKILL)
        executor.kill()
        if end == "both":
            executor.wait()
            slurm.start_executor()
    eventually(lambda: not is_alive(worker))


def test_actors_objects_groups_and_timeouts_outlast_a_pause(site):
    Slurm(site).lend()
    script = """
        import itertools, threading

        def counted():
            return len(held("made")) * b"x" * 1_000_000

        def rank():
            group = fallow.Group()
            runs = held(f"rank{group.rank}") if group.rank else "1"
            group.barrier()
            return len(runs)

        def paused_for(seconds, executor, *options):
            with job(*options):
                until(lambda: any(worker.paused for worker in executor.workers))
                time.sleep(seconds)
                open("open", "w").close()

        with fallow.Executor(3, min_workers=3, timeout=3, repeatable=False) as executor:
            queue = executor.actor(list, [1])
            queue.append(2).result()
            running = executor.task(held, "once")
            until(lambda: os.path.exists("once"))
            paused_for(3, executor)
            assert len(running.result()) == 1 and queue.copy().result() == [1, 2]

        with fallow.Executor(1) as executor:
            made = executor.task(counted)
            made.exception()
            paused_for(0.5, executor)
            assert executor.task(len, made).result() == 1_000_000

        os.remove("open")
        with fallow.Executor(2, min_workers=2, timeout=3) as executor:
            def interrupt():
                until(lambda: os.path.exists("rank1"))
                paused_for(3, executor, "-c3")
            (thread := threading.Thread(target=interrupt)).start()
            assert executor.call_group(rank) == [1, 1]
            thread.join()
    """
    run(site, JOBS + script)


def test_a_paused_actors_objects_hold_up_no_caller_and_no_other_worker(site):
    Slurm(site, nodes=2).lend()
    script = """
        import concurrent.futures
        def slowly_made():
            time.sleep(1)
            return str(os.getpid()).ljust(1_000_000)

        with fallow.Executor(2, min_workers=2, spread=True, transport="tcp") as executor:
            made = [executor.task(slowly_made) for _ in range(2)]
            holders = [executor.task(int, each).result() for each in made]
            actor = executor.actor(lambda: os.getpid)
            pid = actor().result()
            trapped = made[holders.index(pid)]
            (node,) = [worker.node for worker in executor.workers if worker.pid == pid]
            with job("-c4", "-w", node):
                until(lambda: any(worker.paused for worker in executor.workers))
                with contextlib.suppress(concurrent.futures.TimeoutError):
                    trapped.result(0.01)
                # It is made again on the other worker, which is told apart from the first.
                assert "gave another" in str(executor.task(len, trapped).exception(60))
                assert executor.submit(abs, -1).result(60) == 1
            assert actor().result() == pid
    """
    run(site, JOBS + script)


def test_a_read_that_a_pause_interrupts_heeds_its_timeout_and_loses_nothing(site, transport):
    Slurm(site).lend()
    script = """
        import concurrent.futures, signal, threading
        def made():
            with open("made", "a") as file:
                print(os.getpid(), file=file)
            return bytes(range(250)) * 4000

        with fallow.Executor(1, transport=sys.argv[1]) as executor:
            actor = executor.actor(list)
            actor.append(1).result()
            first, second = executor.task(made), executor.task(made)
            second.exception()
            assert len(first.result()) == 1_000_000
            os.kill(pid := executor.workers[0].pid, signal.SIGSTOP)
            reading = concurrent.futures.ThreadPoolExecutor().submit(second.result, 1)
            time.sleep(0.2)
            with job():
                assert isinstance(reading.exception(30), concurrent.futures.TimeoutError)
            os.kill(pid, signal.SIGCONT)
            assert second.result() == first.result()
            assert len(open("made").readlines()) == 2
    """
    site.run(sys.executable, write(site, JOBS + script), transport)


def test_long_calls_finish_though_jobs_keep_taking_every_core(site):
    slurm = Slurm(site).lend()
    script = """
        def work(seed):
            with open("starts", "a") as file:
                print(seed, file=file)
            while not os.path.exists("open"):
                time.sleep(0.01)
            return seed * seed

        with fallow.Executor(4, min_workers=4) as executor:
            assert list(executor.map(work, range(4))) == [0, 1, 4, 9]
    """
    process = site.start("script", sys.executable, write(site, script))
    starts = site.folder / "starts"
    eventually(lambda: starts.exists() and len(starts.read_text().split()) == 4)
    for _ in range(2):
        for job in [slurm.job() for _ in range(4)]:
            job.end()
    (site.folder / "open").touch()
    assert process.wait() == 0 and sorted(starts.read_text().split()) == list("0123")
