"""Times how long a second user waits for half of a node that the first holds. It needs root."""

import statistics
import time

from harness import as_user, installed, new_site
from slurm import start_waiting
from users import ANN, BOB, make_site, site_executor

CORES = 8
# Ann's options, whether her workers are in calls, and how long she has had them.
CASES = {
    "idle cluster": None,
    "idle workers": ({}, False, 1.2),
    "idle workers that may not be paused": ({"longest_pause": "0s"}, False, 1.2),
    "busy workers": ({}, True, 1.2),
    "busy workers that have just started": ({}, True, 0),
}


def wait_for_share(site, case):
    """From the start of Bob's program until all of his workers are connected."""
    leases = []
    if case:
        options, is_busy, age = case
        leases.append(site.lease(under=as_user(ANN), workers=CORES, **options))
        if is_busy:
            start_waiting(leases[0], site.folder / "open" / str(len(site.processes)), CORES)
        time.sleep(age)
    start = time.monotonic()
    leases.append(site.lease(under=as_user(BOB), workers=CORES // 2))
    taken = time.monotonic() - start
    for lease in leases:
        lease.process.kill()
    while site.listing("leases"):
        time.sleep(0.01)
    return 1000 * taken


def main():
    with installed() as prefix, new_site(prefix) as site:
        make_site(site).manager()
        site_executor(site, cores=CORES, memory="8G")
        (site.folder / "open").mkdir()
        (site.folder / "open").chmod(0o777)
        for name, case in CASES.items():
            times = [wait_for_share(site, case) for _ in range(10)]
            print(f"{name:40} median {statistics.median(times):6.0f} ms, most {max(times):6.0f} ms")


if __name__ == "__main__":
    main()
