"""Measures Fallow beside Slurm, on one node that is this machine: harvest.py [SECONDS].

docs/performance.md has the method.
"""
import contextlib
import random
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from harness import eventually, installed, new_site
from slurm import FLAGS, HOOKS, Slurm, read_line, real_cores, this_machine, with_plugin

ROUNDS = 40
CORES = len(real_cores())


def real_node(site, hooks=None):
    """It has the plugin, unless it is given lines for slurm.conf."""
    conf = f"{hooks or ''}\nTaskPlugin=task/affinity"
    return (with_plugin if hooks is None else Slurm)(site, conf, node=this_machine())


def lend(slurm, nice=19):
    slurm.start_manager(poll_every="5s")
    slurm.start_executor(cores=0, slurm__worker_nice=nice)


def run_job(slurm, cores, *words):
    srun = ["srun", f"--cpus-per-task={cores}", "--threads-per-core=1", "--ntasks=1"]
    return slurm(*srun, slurm.site.prefix / "tests/batch_job", *words).split()


@dataclass
class Tally:
    jobs: int
    calls: int
    wrong: int
    sightings: int
    idle: float  # Core-seconds in which no job's program ran.
    useful: float  # CPU seconds in calls that finished.
    total: float


def replay(slurm, seconds, job_seconds, seed, call_length="30ms"):
    """Jobs of random widths and lengths, as if from as many users as there are cores."""
    site = slurm.site
    command = [site.prefix / "tests/harvest_load", site.probe, CORES, call_length]
    load = site.start("load", *command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    read_line(load)
    began = time.monotonic()

    def user(number):
        dice, jobs = random.Random(seed * 1000 + number), []
        while time.monotonic() < began + seconds:
            time.sleep(job_seconds * dice.uniform(0.2, 3))
            cores = 1 if dice.random() < 0.75 else dice.randint(2, CORES)
            length = f"{job_seconds * dice.uniform(0.2, 1.8) * 1000:.0f}ms"
            start, end, _, sightings = run_job(slurm, cores, "watch", length)
            jobs.append((cores * (float(end) - float(start)), int(sightings)))
        return jobs

    with ThreadPoolExecutor(CORES) as users:
        jobs = sum(users.map(user, range(CORES)), [])
    ended = time.monotonic()
    calls = [line.split() for line in load.communicate()[0].decode().splitlines()]
    assert load.returncode == 0, load.log.read_text()
    total = CORES * (ended - began)
    return Tally(
        jobs=len(jobs),
        calls=len(calls),
        wrong=sum(verdict != "right" for _, _, verdict in calls),
        sightings=sum(sightings for _, sightings in jobs),
        idle=total - sum(used for used, _ in jobs),
        # No job disturbs what the last calls do after the end.
        useful=sum(float(cpu) - max(0, float(end) - ended) for end, cpu, _ in calls),
        total=total,
    )


def time_start(slurm, cores=1):
    """From running srun to the job's first instruction, in milliseconds."""
    eventually(lambda: not slurm.queue())
    time.sleep(0.25)  # Until spare workers have been replaced.
    began = time.monotonic()
    return 1000 * (float(run_job(slurm, cores, "watch", "0")[0]) - began)


@contextlib.contextmanager
def busy_workers(slurm, count):
    """Each is in a call that outlasts any grace."""
    lease = slurm.site.lease(workers=count)
    lease.ask("repeatable")
    for _ in range(count):
        lease.ask("submit spin /dev/null")
    yield lease
    lease.ask("release")
    lease.release()


@contextlib.contextmanager
def spinners():
    """What busy cores alone cost Slurm's own programs, which share them here."""
    processes = [
        subprocess.Popen(
            ["taskset", "-c", cpus, "sh", "-c", "while :; do :; done"], start_new_session=True
        )
        for cpus in real_cores()
    ]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def report(name, samples, baseline, target=""):
    middle, tail = statistics.median(samples), statistics.quantiles(samples, n=10)[-1]
    base = statistics.median(baseline)
    print(
        f"{name:60} {middle:7.1f} {tail:7.1f} {middle - base:+7.1f} {middle / base:6.2f} {target}"
    )


def measure_starts(bare, lenders):
    """Each round has every case, so that all meet the same load."""
    cases = {
        "no worker": "+10",
        "a worker on another core": "+10",
        "busy workers on all of its cores": "+25",
    }
    alone, beside_spinners = [], []
    times = {name: [[] for _ in cases] for name in lenders}
    for _ in range(ROUNDS):
        alone.append(time_start(bare))
        with spinners():
            beside_spinners.append(time_start(bare, CORES))
        for name, slurm in lenders.items():
            none, neighbour, busy = times[name]
            none.append(time_start(slurm))
            # Slurm gives a job the first core, so the second lease is beside it.
            first = slurm.site.lease()
            beside = slurm.site.lease()
            first.release()
            neighbour.append(time_start(slurm))
            assert len(beside.workers()) == 1
            beside.release()
            with busy_workers(slurm, CORES):
                busy.append(time_start(slurm, CORES))
    print(f"{'A JOB STARTS IN, ms':60} {'MEDIAN':>7} {'P90':>7} {'ADDED':>7} {'RATIO':>6} TARGET")
    report("Slurm alone", alone, alone)
    report("Slurm alone, with a busy process on each core", beside_spinners, alone)
    for name, samples in times.items():
        for (case, target), found in zip(cases.items(), samples):
            report(f"{name}, and {case}", found, alone, target)


def measure_refill(slurm):
    lease = slurm.site.lease(workers=CORES)
    lease.ask("repeatable")
    times = []
    for _ in range(ROUNDS):
        job = slurm.job(f"--cpus-per-task={CORES}", "--threads-per-core=1")
        lease.ask("submit echo")
        began = time.monotonic()
        job.process.stdin.close()
        lease.ask("get")
        times.append(1000 * (time.monotonic() - began))
        job.end()
    lease.release()
    print(
        "\nFrom a job's end to a call's result on its cores:"
        f" median {statistics.median(times):.0f} ms,"
        f" worst {max(times):.0f} ms (target 1,000)"
    )


def measure_slowdown(slurm):
    def bandwidth():
        return float(run_job(slurm, 1, "stream", "1s")[0])

    ratios = {"spin": [], "stream": []}
    for _ in range(7):
        for function, found in ratios.items():
            alone = bandwidth()
            lease = slurm.site.lease(workers=CORES)
            lease.ask("repeatable")
            for _ in range(CORES):
                lease.ask(f"submit {function} /dev/null")
            found.append(alone / bandwidth())
            lease.ask("release")
            lease.release()
    for name, found in zip(("compute", "memory"), ratios.values()):
        print(
            f"A memory-bound job beside {name}-bound workers takes {statistics.median(found):.2f}"
            f" times as long ({min(found):.2f} to {max(found):.2f})"
        )


def compare_starts():
    confs = {
        "The plugin": None,
        "The hooks": HOOKS,
        "Hooks with no flags": HOOKS.replace(FLAGS, ""),
    }
    with installed() as prefix, contextlib.ExitStack() as sites:

        def node(hooks):
            return real_node(sites.enter_context(new_site(prefix)), hooks)

        lenders = {name: node(hooks) for name, hooks in confs.items()}
        for slurm in lenders.values():
            lend(slurm)
        measure_starts(node(""), lenders)


def main(seconds=120):
    compare_starts()
    with installed() as prefix, new_site(prefix) as site:
        lend(slurm := real_node(site))
        measure_refill(slurm)
        measure_slowdown(slurm)
    faults = 0
    for call_length, target in ("30ms", 98), ("30s", 95):
        with installed() as prefix, new_site(prefix) as site:
            lend(slurm := real_node(site))
            tally = replay(slurm, seconds, job_seconds=3, seed=1, call_length=call_length)
        print(
            f"\n{tally.jobs} jobs left {tally.idle:.0f} of {tally.total:.0f} core-seconds idle, and"
            f" {100 * tally.useful / tally.idle:.1f}% of those went to calls of {call_length}"
            f" (target {target}%).\n{tally.wrong} of {tally.calls} results were wrong."
            f" Jobs saw a worker on their cores {tally.sightings} times."
        )
        faults += tally.wrong + tally.sightings
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(*map(float, sys.argv[1:])))
