"""Runs clang-tidy over every unit of a build: tidy.py CLANG_TIDY BUILD_FOLDER.

Give it release 22 or later. Earlier ones check other projects' headers too, which takes far longer.
"""
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = "benchmarks|client|common|examples|executor|manager|tests"


def check(program: str, entry: dict[str, str]) -> str:
    words = shlex.split(entry["command"])
    command = [
        program,
        "--quiet",
        f"--config-file={ROOT}/.clang-tidy",
        f"--header-filter=^{re.escape(str(ROOT))}/({FOLDERS})/",
        entry["file"],
        "--",
        *(word for word in words[1 : words.index("-o")] if not re.match("-[OW]", word)),
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.stdout + done.stderr if done.returncode != 0 else ""


def main(program: str, build: Path) -> int:
    entries = json.loads((build / "compile_commands.json").read_text())
    units = [entry for entry in entries if build / "proto" not in Path(entry["file"]).parents]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        findings = "".join(pool.map(lambda unit: check(program, unit), units))
    print(findings or f"clang-tidy found nothing in {len(units)} units")
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2]).resolve()))
