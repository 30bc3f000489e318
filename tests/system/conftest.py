import contextlib
import importlib
import os
import signal
import subprocess
import sys

import pytest

from harness import RDMA_ADDRESS, installed, new_site


@pytest.fixture(scope="session")
def prefix():
    with installed() as folder:
        yield folder


@pytest.fixture
def site(prefix):
    with new_site(prefix) as made:
        yield made
        for log in sorted(log for folder in made.log_folders for log in folder.glob("*.log")):
            print(f"--- {log.name}\n{log.read_text()[-3000:]}")


@pytest.fixture(
    params=["verbs"]
    if RDMA_ADDRESS
    else ["shm", "tcp", pytest.param("fabric", marks=pytest.mark.long)]
)
def transport(request):
    return request.param


@pytest.fixture(scope="session")
def messages(tmp_path_factory):
    """Loads the Python classes of a .proto file, named from `root`."""
    folder = tmp_path_factory.mktemp("proto")
    sys.path.append(str(folder))

    def load(root, name):
        files = [root / name, *root.glob("fallow/v1/*.proto")]
        subprocess.run(["protoc", f"-I{root}", f"--python_out={folder}", *set(files)], check=True)
        return importlib.import_module(name.replace("/", ".").replace(".proto", "_pb2"))

    return load


@pytest.fixture
def cluster(site):
    """A manager, and one node of two cores."""
    site.manager()
    site.executor()
    return site


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config):
    """Installs once for all the processes that run tests."""
    stack = contextlib.ExitStack()
    config.add_cleanup(stack.close)
    os.environ["FALLOW_PREFIX"] = str(stack.enter_context(installed()))


def pytest_configure():
    """Under `&` or nohup these are ignored, which the programs that get them would inherit."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("root") and os.geteuid() != 0:
        if os.environ.get("CI"):
            pytest.fail("CI skips nothing, and this test needs root")
        pytest.skip("it needs root, for namespaces, cgroups or a second user")
