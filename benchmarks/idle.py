"""Measures what idle daemons cost. Run it under `fallow local`."""
import os
import time
from pathlib import Path

SECONDS = 20


def family(root: int) -> list[int]:
    parents = {}
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            parents[int(entry.name)] = int(
                (entry / "stat").read_text().rpartition(")")[2].split()[1]
            )
        except OSError:
            continue
    found = [root]
    for known in found:
        found += [child for child, parent in parents.items() if parent == known]
    return [pid for pid in found[1:] if pid != os.getpid()]


def cpu_seconds(pid: int) -> float:
    # The id of a process's CPU clock, as clock_getcpuclockid(3) makes it.
    return time.clock_gettime(~pid << 3 | 2)


def mebibytes(pid: int, field: str) -> float:
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(field + ":")) / 1024


def main() -> None:
    time.sleep(2)
    before = {pid: cpu_seconds(pid) for pid in family(os.getppid())}
    time.sleep(SECONDS)
    print(f"{'PROCESS':16} {'% OF A CORE':>11} {'RSS, MiB':>9} {'PSS, MiB':>9}")
    for pid, start in before.items():
        name = Path(f"/proc/{pid}/comm").read_text().strip()
        share = 100 * (cpu_seconds(pid) - start) / SECONDS
        print(f"{name:16} {share:11.3f} {mebibytes(pid, 'Rss'):9.1f} {mebibytes(pid, 'Pss'):9.1f}")


if __name__ == "__main__":
    main()
