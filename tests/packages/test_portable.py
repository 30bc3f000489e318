"""Without root or apt: a build with conda-forge, and its archive and RPM on glibc 2.28."""

import os
import re
import shutil
import sys

import pytest

from harness import ROOT, TOOLS, as_user, with_mounts
from images import tool
from needs import need
from roots import MODULE_JOB, PYTHON_JOB, SYSTEM_PATH, TOOL_JOB, clone, inside, readme_job, run

# It stays from run to run, for its caches.
HOME = TOOLS / "stranger"
UID = 4001


def as_stranger(script, folder):
    no_apt = with_mounts("mount --bind /dev/null /usr/bin/apt-get")
    env = os.environ | {"HOME": str(HOME), "FALLOW_DEPS": ""}
    return run(*no_apt, *as_user(UID), "bash", "-ec", script, cwd=folder, env=env)


@pytest.fixture(scope="module")
def checkout():
    need(os.geteuid() == 0, "root, to be another user")
    need(shutil.which("micromamba"), "micromamba")
    folder = clone(HOME / "fallow")
    run("chown", "-R", f"{UID}:{UID}", HOME)
    assert "leaving out the Debian packages" in as_stranger("./dev package", folder)
    return folder


@pytest.fixture
def prefix(checkout, tmp_path):
    (archive,) = checkout.glob("build-packages/*.tar.gz")
    run("tar", "-C", tmp_path, "-xf", archive)
    return next(tmp_path.glob("fallow-*")).rename(tmp_path / "moved here")


def test_dev_builds_a_fallow_that_works_where_it_is_installed(checkout):
    script = """./dev build; build-deps/bin/cmake --install build --prefix ~/prefix; cd ~
        export PATH=~/prefix/bin:~/fallow/build-deps/bin:$PATH PYTHONPATH=~/prefix/lib/fallow/python
        """
    said = as_stranger(script + PYTHON_JOB + TOOL_JOB + "rm -r prefix", checkout)
    assert "sum 285" in said and "line a\nline b\n" in said


def test_the_rpm_works_on_glibc_2_28_and_nothing_else(checkout, tmp_path):
    (package,) = checkout.glob("build-packages/*.rpm")
    assert "glibc >= 2.28" in run("rpm", "--query", "--requires", "--package", package)
    (glibc,) = checkout.glob("build-deps/*-conda-linux-gnu/sysroot/lib64")
    root = tmp_path / "root"
    for folder in ("lib64", "bin", "tmp", "var/tmp"):
        (root / folder).mkdir(parents=True)
    for name in "ld-linux* libc libm libdl libpthread librt libresolv libutil libnss_files".split():
        shutil.copy(next(glibc.glob(name + ".so.?")), root / "lib64")
    shutil.copy(shutil.which("busybox"), root / "bin")
    run("chroot", root, "/bin/busybox", "--install", "-s", "/bin")
    run("rpm", "--root", root, "--install", "--nodeps", package)

    said = inside(root, "/lib64/libc.so.6; fallow doctor\n" + TOOL_JOB)
    assert "version 2.28" in said and "line a\nline b\n" in said
    assert "there is no RDMA device" in said
    over_tcp = "echo a | fallow run --transport fabric --each-line - -- echo over TCP {}"
    assert "over TCP a" in inside(root, over_tcp)
    run("rpm", "--root", root, "--erase", "fallow")
    assert not (root / "opt/fallow").exists()


def test_the_module_file_gives_a_working_fallow_beside_an_older_libstdcxx(prefix, tmp_path):
    folder = prefix.rename(tmp_path / "plain")
    (tmp_path / "modules").mkdir()
    (tmp_path / "modules/fallow").symlink_to(folder / "share/modulefiles/fallow")
    script = f"""source /usr/share/modules/init/bash; module use modules; module load fallow
        export LD_LIBRARY_PATH=$(dirname "$(realpath "$(c++ -print-file-name=libstdc++.so)")")
        cmake -S {folder}/share/fallow/examples -B out; cmake --build out --parallel 2
        echo a b >words; [ "$(out/word_count out/text.so words)" = "2 words" ]; fallow doctor\n"""
    env = {"PATH": SYSTEM_PATH, "HOME": str(tmp_path)}
    assert run("bash", "-ec", script + readme_job(), cwd=tmp_path, env=env).endswith("idle cores\n")


def test_the_archive_builds_and_runs_modules_wherever_it_is_moved(prefix, tmp_path):
    env = {"PATH": f"{prefix}/bin:{SYSTEM_PATH}", "HOME": str(tmp_path)}
    env |= {"EXAMPLES": f"{prefix}/share/fallow/examples", "WASM2C": f"{tool('wabt')}/bin/wasm2c"}
    assert run("sh", "-ec", MODULE_JOB, cwd=tmp_path, env=env).endswith("\n10\n")


def test_it_uses_the_hosts_verbs_and_munge_and_names_no_folder_of_the_build(prefix):
    linked = dict(re.findall(r"(\S+) => (.*) \(", run("ldd", prefix / "bin/fallow-executor")))
    for name in ("libibverbs.so.1", "librdmacm.so.1", "libmunge.so.2"):
        assert not linked[name].startswith(str(prefix))
    files = [path for path in prefix.rglob("*") if path.is_file()]
    assert [path for path in files if bytes(HOME / "fallow/build-deps") in path.read_bytes()] == []
    call = """echo a | bin/fallow local --address rdma0 --transport verbs -- \\
        bin/fallow run --each-line - -- echo {}z"""
    assert "az" in run(ROOT / "tests/rigs/with-rdma", "sh", "-ec", call, cwd=prefix)


def test_the_archive_passes_the_tests_of_daemons_sites_and_sandboxes(prefix):
    folder = shutil.copytree(prefix, HOME / "unpacked", symlinks=True)
    try:
        unneeded = shutil.ignore_patterns("*_test", "CMake*")
        shutil.copytree(ROOT / "build/tests", folder / "tests", ignore=unneeded)
        names = ("metrics", "sandboxes", "signals", "site")
        suites = [f"tests/system/test_{name}.py" for name in names]
        env = os.environ | {"FALLOW_PREFIX": str(folder)}
        run(sys.executable, "-m", "pytest", *suites, cwd=ROOT, env=env)
    finally:
        shutil.rmtree(folder)
