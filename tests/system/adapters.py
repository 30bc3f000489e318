"""For the tests of the adapters."""

import sys

import pytest

from harness import TOOLS, eventually
from needs import need

# For a script. A task's first mishap("crash") kills its worker, and the first mishap("reclaim")
# has the node's cores taken back.
MISHAP = """
    import subprocess, threading
    def mishap(kind):
        if not os.path.exists(kind):
            open(kind, "x").close()
            if kind == "crash":
                os.kill(os.getpid(), 9)
            time.sleep(1000)
    def reclaim_when_asked():
        while not os.path.exists("reclaim"):
            time.sleep(0.01)
        for words in ("drain --now node", "resume node"):
            subprocess.run(["fallow", *words.split()], check=True, capture_output=True)
    threading.Thread(target=reclaim_when_asked, daemon=True).start()
"""


def current_python():
    """With the current joblib, Dask and Parsl."""
    path = TOOLS / "adapters/bin/python3"
    need(path.exists(), "the adapters' packages, which ./dev test installs")
    return path


def python_of(release):
    return sys.executable if release == "debian" else current_python()


def with_each_release(*in_ci):
    """A worker takes a second or two to import these packages, so the others are `long`."""
    return pytest.mark.parametrize(
        "release",
        [
            pytest.param(name, marks=[] if name in in_ci else [pytest.mark.long])
            for name in ("debian", "current")
        ],
    )


@pytest.fixture
def offline(site):
    """A site with only loopback, since Dask and Parsl look for the machine's address."""
    script = "hostname localhost; ip link set lo up; echo; exec sleep 3600"
    with (site.folder / "is-up").open("w") as file:
        holder = site.start("net", "unshare", "--net", "--uts", "sh", "-ec", script, stdout=file)
    eventually((site.folder / "is-up").read_text)
    site.within = ["nsenter", f"--target={holder.pid}", "--net", "--uts"]
    site.manager()
    site.executor()
    return site
