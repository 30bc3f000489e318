"""Runs clang-tidy over every unit of a build: tidy.py CLANG_TIDY BUILD_FOLDER.

Give it release 22 or later. Earlier ones check other projects' headers too, which takes far longer.
A unit that has passed is not checked again until it, a file that it includes, its flags, the config
or the program has changed.
"""
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = "benchmarks|client|common|examples|executor|manager|tests"
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fallow-tidy")
KEPT_FOR = 30 * 24 * 3600


def digest_of(command: list[str], compiler: list[str], entry: dict[str, str]) -> str:
    """The same for a checkout in another folder."""
    rule = subprocess.check_output([*compiler, "-M", entry["file"]], cwd=entry["directory"])
    included = shlex.split(rule.decode().replace("\\\n", " "))[1:]
    parts = [shlex.join(command).replace(re.escape(str(ROOT)), "").encode(), version_of(command[0])]
    for name in f"{ROOT}/.clang-tidy", *included:
        parts += os.fsencode(name), Path(entry["directory"], name).read_bytes()
    return hashlib.sha256(b"\0".join(parts).replace(bytes(ROOT), b"")).hexdigest()


@functools.cache
def version_of(program: str) -> bytes:
    return subprocess.check_output([program, "--version"])


def check(program: str, entry: dict[str, str]) -> str:
    words = shlex.split(entry["command"])
    compiler = words[: words.index("-o")]
    command = [
        program,
        "--quiet",
        f"--config-file={ROOT}/.clang-tidy",
        f"--header-filter=^{re.escape(str(ROOT))}/({FOLDERS})/",
        entry["file"],
        "--",
        *(word for word in compiler[1:] if not re.match("-[OW]", word)),
    ]
    mark = PASSED / digest_of(command, compiler, entry)
    if not mark.exists():
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            return done.stdout + done.stderr or f"clang-tidy has crashed on {entry['file']}\n"
    mark.touch()
    return ""


def main(program: str, build: Path) -> int:
    entries = json.loads((build / "compile_commands.json").read_text())
    units = [entry for entry in entries if build / "proto" not in Path(entry["file"]).parents]
    PASSED.mkdir(parents=True, exist_ok=True)
    for mark in PASSED.iterdir():
        if mark.stat().st_mtime < time.time() - KEPT_FOR:
            mark.unlink()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        findings = "".join(pool.map(lambda unit: check(program, unit), units))
    print(findings or f"clang-tidy found nothing in {len(units)} units")
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2]).resolve()))
