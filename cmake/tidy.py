"""Runs clang-tidy over every source file of a build: tidy.py BUILD_FOLDER.

clang-tidy spends nearly all of its time in the headers of other projects. So the files of one
target that share their flags are checked as one unit, which reads those headers once.
"""
import json
import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = "benchmarks|client|common|examples|executor|manager|tests"


def flags_of(command: str) -> tuple[str, ...]:
    words = shlex.split(command)
    return tuple(word for word in words[1 : words.index("-o")] if not re.match("-[OW]", word))


def check(unit: Path, flags: tuple[str, ...]) -> str:
    command = [
        "clang-tidy-19",
        "--quiet",
        f"--config-file={ROOT}/.clang-tidy",
        f"--header-filter=^{re.escape(str(ROOT))}/({FOLDERS})/",
        str(unit),
        "--",
    ]
    done = subprocess.run([*command, *flags], capture_output=True, text=True, check=False)
    return done.stdout + done.stderr if done.returncode != 0 else ""


def main(build: Path) -> int:
    groups = defaultdict(list)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if build / "proto" not in Path(entry["file"]).parents:
            target = re.findall(r"CMakeFiles/([^/]*)\.dir", entry["command"])[0]
            groups[target, flags_of(entry["command"])].append(entry["file"])
    units = []
    (build / "tidy").mkdir(exist_ok=True)
    for (target, flags), files in groups.items():
        unit = build / "tidy" / (target + Path(files[0]).suffix)
        unit.write_text("".join(f'#include "{file}"  // NOLINT\n' for file in files))
        units.append((unit if len(files) > 1 else Path(files[0]), flags))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        findings = "".join(pool.map(lambda unit: check(*unit), units))
    print(findings or f"clang-tidy found nothing in {sum(map(len, groups.values()))} units")
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
