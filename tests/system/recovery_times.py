"""Times how soon each fault is noticed, with the default heartbeats."""

import os
import signal
import statistics
import subprocess
import time

from harness import installed, new_site


def timed(fault, noticed):
    start = time.monotonic()
    fault()
    noticed()
    return 1000 * (time.monotonic() - start)


def bare_kill(site, transport):
    process = subprocess.Popen(["sleep", "900"])
    time.sleep(0.02)
    return timed(process.kill, process.wait)


def killed_worker(site, transport):
    lease = site.lease(transport=transport)
    pid = lease.start_spinning()
    taken = timed(lambda: os.kill(pid, signal.SIGKILL), lease.failure)
    lease.release()
    return taken


def killed_client(site, transport):
    """Until the manager has given its cores to a lease that waits."""
    lease = site.lease(transport=transport, workers=2)
    lease.start_spinning()
    waiting = site.lease(ready=False)
    time.sleep(0.2)
    taken = timed(lease.process.kill, waiting.answer)
    waiting.release()
    return taken


def executor_fault(site, transport, number):
    lease = site.lease(transport=transport)
    lease.start_spinning()
    taken = timed(lambda: site.node.send_signal(number), lease.failure)
    lease.release()
    site.node.kill()
    site.node.wait()
    site.node = site.executor()
    return taken


def killed_executor(site, transport):
    return executor_fault(site, transport, signal.SIGKILL)


def stopped_executor(site, transport):
    return executor_fault(site, transport, signal.SIGSTOP)


def main():
    cases = {
        bare_kill: 20,
        killed_worker: 20,
        killed_client: 10,
        killed_executor: 5,
        stopped_executor: 3,
    }
    print(f"{'FAULT':18}{'TRANSPORT':11}{'MEDIAN, ms':>11}{'WORST, ms':>11}{'x BARE KILL':>13}")
    with installed() as prefix, new_site(prefix) as site:
        site.manager()
        site.node = site.executor()
        for transport in ("shm", "tcp"):
            times = {
                case: [case(site, transport) for _ in range(count)] for case, count in cases.items()
            }
            floor = statistics.median(times[bare_kill])
            for case, samples in times.items():
                median = statistics.median(samples)
                print(
                    f"{case.__name__:18}{transport:11}{median:11.1f}"
                    f"{max(samples):11.1f}{median / floor:13.0f}"
                )


if __name__ == "__main__":
    main()
