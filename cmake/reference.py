"""Makes the manual's pages on commands and config keys: reference.py BIN_FOLDER [--check]."""
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROGRAMS = """fallow fallow-agent fallow-image fallow-wasm fallow-bench fallow-manager
    fallow-executor fallow-hook"""

COMMANDS = """# Command reference

This page is generated from the programs, and has the same text as `--help` and the man pages.
For examples, exit statuses and JSON output, see [Using the fallow command](cli.md).
"""
CONFIG = """# Config reference

This page is generated from the sample files in `share/fallow/config`.
Each key is shown with its default, or with an example if it has none.
[Running a cluster](cluster.md) shows complete files.
"""


def commands(folder: Path) -> str:
    runs = ([str(folder / program), "--markdown"] for program in PROGRAMS.split())
    return COMMANDS + "".join(subprocess.check_output(run, text=True) for run in runs)


def paragraph_of(lines: list[str]) -> str:
    """Keys, with the comment above them; or a comment by itself."""
    keys = [line.lstrip("#") for line in lines if re.match(r"#?\w+ = ", line)]
    comment = [line[2:] for line in lines if line.startswith("# ")]
    text = " ".join(f"`{line.strip()}`" if line.startswith(" ") else line for line in comment)
    return f"- {', '.join(f'`{key}`' for key in keys)}  \n  {text}".rstrip() if keys else text


def config(name: str) -> str:
    parts = [f"\n## {name}.toml"]
    for block in (ROOT / "config" / f"{name}.toml").read_text().split("\n\n"):
        lines = block.splitlines()
        parts += [f"### {line} in {name}.toml" for line in lines if line.startswith("[")]
        parts.append(paragraph_of(lines))
    return "\n\n".join(part for part in parts if part) + "\n"


def main(folder: Path, only_checks: bool) -> int:
    pages = {
        ROOT / "docs/commands.md": commands(folder),
        ROOT / "docs/config.md": CONFIG + "".join(map(config, ("client", "manager", "executor"))),
    }
    for page, text in pages.items():
        if not only_checks:
            page.write_text(text)
        elif page.read_text() != text:
            print(f"{page.relative_to(ROOT)} is out of date. Run ./dev lint --fix")
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), "--check" in sys.argv))
