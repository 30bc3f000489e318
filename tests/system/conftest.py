import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import ROOT, Site


@pytest.fixture(scope="session")
def prefix():
    """An installed Fallow that every user can read, moved from where it was installed."""
    build = Path(os.environ.get("FALLOW_BUILD", ROOT / "build"))
    with tempfile.TemporaryDirectory(prefix="fallow-prefix-") as name:
        folder = Path(name)
        subprocess.run(
            ["cmake", "--install", build, "--prefix", folder / "first"],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        moved = (folder / "first").rename(folder / "moved")
        (moved / "tests").mkdir()
        for file in ("driver", "probe.so", "rfaas.so"):
            shutil.copy(build / "tests" / file, moved / "tests")
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
        yield moved


@pytest.fixture
def site(prefix):
    # Not tmp_path, which is too long for a socket and closed to other users.
    with tempfile.TemporaryDirectory(prefix="fallow-") as name:
        os.chmod(name, 0o755)
        made = Site(prefix, Path(name))
        yield made
        for log in sorted(made.folder.glob("*.log")):
            print(f"--- {log.name}\n{log.read_text()[-3000:]}")
        made.close()


@pytest.fixture
def cluster(site):
    """A manager, and one node of two cores."""
    site.manager()
    site.executor()
    return site


def pytest_runtest_setup(item):
    if item.get_closest_marker("root") and os.geteuid() != 0:
        if os.environ.get("CI"):
            pytest.fail("CI skips nothing, and this test needs root")
        pytest.skip("it needs root, for namespaces, cgroups or a second user")
