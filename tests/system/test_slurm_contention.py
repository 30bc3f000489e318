"""Workers that slow a job are throttled. How much that helps the job is for harvest.py."""
import time

import pytest

from harness import eventually, is_alive
from needs import need
from slurm import Slurm, pids_of, real_cores, this_machine
from test_python import package, run  # noqa: F401
from test_slurm_pause import cpu_time

pytestmark = [pytest.mark.root, pytest.mark.alone]

ROUND = "memory-bound workers slow the probe"


@pytest.fixture
def slurm(site):
    """A busy job has one core, and memory-bound workers get as little of the other as can be."""
    need(len(cores := real_cores()) > 1, "two cores")
    slurm = Slurm(site, node=this_machine())
    slurm.start_manager()
    settings = dict(cores=2, log_level="debug", slurm__job_slowdown_percent=0)
    slurm.start_executor(under=["taskset", "-c", ",".join(cores[:2])], **settings)
    script = f"exec taskset -c {cores[0]} sh -c 'while :; do :; done'"
    site.start("job", "srun", "-n1", "sh", "-c", script)
    slurm.await_node(job_cores=1, job_protection="probe")
    return slurm


def rounds_of(slurm):
    return slurm.executors["n1"].log.read_text().count(ROUND)


def await_throttling(slurm):
    before = rounds_of(slurm)
    eventually(lambda: rounds_of(slurm) > before + 1)


def share_of_time(pid):
    began, (before,) = time.monotonic(), cpu_time(pid)
    time.sleep(1)
    return (int(*cpu_time(pid)) - int(before)) / 1e9 / (time.monotonic() - began)


def test_only_a_memory_bound_worker_is_throttled_and_only_beside_a_job(site, slurm):
    computing = site.lease()
    computing.start_spinning()
    time.sleep(0.6)
    assert rounds_of(slurm) == 0
    computing.ask("release")

    lease = site.lease(memory="1G")
    (worker,) = pids_of(lease)
    lease.ask("submit stream")
    await_throttling(slurm)
    assert share_of_time(worker) < 0.3

    # It is paused and resumed as any other.
    second = slurm.job()
    eventually(lambda: site.listing("leases")[0]["paused_workers"])
    time.sleep(0.3)
    assert share_of_time(worker) == 0
    slurm("scancel", *set(slurm.queue()) - {second.id})
    eventually(lambda: not site.listing("leases")[0]["paused_workers"])
    second.end()
    slurm.await_node(job_cores=0)

    def runs_freely():
        before = rounds_of(slurm)
        return share_of_time(worker) > 0 and rounds_of(slurm) == before

    eventually(runs_freely)


def test_a_throttled_calls_timeout_stands_still_and_its_user_is_told(site, slurm):
    script = """
        import numpy
        def stream():
            values, passes, end = numpy.zeros(1 << 23), 0, time.monotonic() + 3
            while time.monotonic() < end:
                values += 1
                passes += 1
            return (values == passes).all()

        with fallow.Executor(1, timeout=2) as executor:
            assert executor.submit(stream).result()
    """
    assert b"runs only part of the time" in run(site, script).stderr

    lease = site.lease(memory="1G")
    (worker,) = pids_of(lease)
    lease.ask("submit stream")
    await_throttling(slurm)
    slurm.executors["n1"].kill()
    eventually(lambda: not is_alive(worker))
