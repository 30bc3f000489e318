"""The `fallow` command, from the programs that pip has installed in the package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).parent / "_prefix/bin/fallow"
    if not program.exists():
        sys.exit("this package was not installed by pip. Run the `fallow` in its prefix's bin")
    # Python ignores these, and so would whatever it starts.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, ["fallow", *sys.argv[1:]])


if __name__ == "__main__":
    main()
