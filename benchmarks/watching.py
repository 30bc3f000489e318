"""What it costs to watch a line's files. docs/performance.md has the method."""

import pathlib
import statistics
import subprocess
import sys
import tempfile
import time

ROUNDS = 5
STAT = "import os\nfor _ in range(20000): os.stat('lines')"
CASES = {
    "gzip of 2 MB": (10, ["sh", "-c", "gzip <data | wc -c"]),
    "Python, importing NumPy": (10, [sys.executable, "-c", "import numpy"]),
    "true": (500, ["true"]),
    "20,000 calls of stat": (4, [sys.executable, "-c", STAT]),
}


def time_run(fallow: str, folder: str, options: list[str], tool: list[str]) -> float:
    command = [fallow, "run", "--workers=1", "--each-line=lines", *options, "--", *tool]
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def main(fallow: str) -> None:
    print(f"{'A LINE OF':24} {'UNWATCHED':>12} {'WATCHED':>8} {'SKIPPED':>8}")
    for name, (count, tool) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            pathlib.Path(folder, "lines").write_text("".join(f"{n}\n" for n in range(count)))
            pathlib.Path(folder, "data").write_text(" ".join(map(str, range(300_000))))
            kinds: list[list[str]] = [[], ["--output-dir=out"], ["--output-dir=out", "--resume"]]
            rounds = [[time_run(fallow, folder, k, tool) for k in kinds] for _ in range(ROUNDS)]
        plain = 1000 * statistics.median(times[0] for times in rounds) / count
        watched, skipped = (statistics.median(t[kind] / t[0] for t in rounds) for kind in (1, 2))
        print(f"{name:24} {plain:9.2f} ms {watched:8.2f} {skipped:8.3f}")


if __name__ == "__main__":
    main(sys.argv[1])
