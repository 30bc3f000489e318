"""The Debian packages, in a fresh root that has no checkout."""

import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from harness import ROOT
from images import tool
from needs import need
from roots import MODULE_JOB, PYTHON_JOB, TOOL_JOB, debian_root, dev, inside, readme_job, run

USER = 1000
CLIENT = ("fallow-core", "fallow-client")
LIBRARY = ("fallow-core", "libfallow0.*")


@pytest.fixture(scope="module")
def root():
    need(os.geteuid() == 0, "root, for debootstrap")
    dev("package", "debian")
    # Not in /tmp, which the guest does not see.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        folder = debian_root(Path(name) / "root")
        (folder / "debs").mkdir()
        for package in ROOT.glob("build-packages/*.deb"):
            shutil.copy(package, folder / "debs")
        yield folder


def install(root, *names):
    words = " ".join(f"/debs/{name}_*.deb" if "fallow" in name else name for name in names)
    options = "-y --no-install-recommends -o Dpkg::Options::=--force-unsafe-io"
    inside(root, f"apt-get install {options} {words}", is_online=True)


def test_lintian_finds_no_error_but_the_lack_of_a_licence_and_an_address(root):
    known = "no-copyright-file,bogus-mail-host,bogus-mail-host-in-debian-changelog"
    run("lintian", "--fail-on=error", f"--suppress-tags={known}", *root.glob("debs/*"))


def test_each_package_works_with_its_stated_dependencies_alone(root):
    install(root, *CLIENT)
    assert "line a\nline b\n" in inside(root, TOOL_JOB + "fallow doctor", USER)
    install(root, *LIBRARY, "python3-fallow")
    assert "sum 285" in inside(root, PYTHON_JOB, USER)
    install(root, "fallow-bench")
    assert "shm" in inside(root, "fallow local -- fallow-bench cold --time 100ms", USER)
    install(root, "libfallow-dev", "g++", "pkgconf")
    assert inside(root, readme_job(), USER).endswith("idle cores\n")


def test_the_plugin_is_built_for_debians_slurm_and_the_packages_prefix(root):
    install(root, *CLIENT)
    plugin = (root / "usr/lib/fallow/spank_fallow.so").read_bytes()
    major, minor = re.search(r"(\d+)\.(\d+)", run("scontrol", "--version")).groups()
    assert b"for Slurm 0x%02x%02x" % (int(major), int(minor)) in plugin
    assert b"/usr/bin/fallow-hook" in plugin


def test_the_services_run_a_site_under_systemd(root):
    daemons = ("fallow-manager", "fallow-executor")
    install(root, *CLIENT, *daemons, "bubblewrap", "dbus", "munge", "systemd-sysv")
    assert not list(root.glob("etc/systemd/system/*/fallow*"))
    scores = inside(root, "systemd-analyze security --offline=true fallow-manager.service")
    assert float(re.search(r"exposure level .*: ([\d.]+)", scores)[1]) < 3

    shutil.copy(Path(__file__).with_name("under-systemd"), root / "usr/local/bin")
    (root / "etc/systemd/system/trial.service").write_text(
        "[Unit]\nWants=munge.service\nAfter=munge.service\n"
        "SuccessAction=poweroff-force\nFailureAction=poweroff-force\n"
        "[Service]\nType=oneshot\nExecStart=under-systemd\nStandardOutput=file:/out/trial.log\n"
    )
    (root.parent / "out").mkdir()
    # One file reaches the guest much faster than many.
    unneeded = "debs var/cache var/lib/apt usr/lib/gcc usr/include usr/share/locale".split()
    run("tar", "-cf", "../root.tar", *(f"--exclude=./{path}/*" for path in unneeded), ".", cwd=root)
    # A kernel of its own, since systemd takes over cgroups.
    boot = """mkdir /tmp/root; tar -xf root.tar -C /tmp/root
        SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 systemd-nspawn --quiet --register=no --keep-unit \\
            --directory=/tmp/root --bind=$PWD/out:/out --bind=/dev/infiniband \\
            --resolv-conf=off --timezone=off \\
            --capability=all --system-call-filter=bpf --console=pipe \\
            --boot systemd.unit=trial.service"""
    guest = os.environ | {"WITH_RDMA_MEMORY": "6G", "WITH_RDMA_TIMEOUT": "900"}
    run(ROOT / "tests/rigs/with-rdma", "sh", "-ec", boot, cwd=root.parent, env=guest)
    said = (root.parent / "out/trial.log").read_text()
    assert said.endswith("all is well\n"), said


def test_an_upgrade_and_a_removal_keep_config_and_keys(root):
    install(root, *CLIENT, "fallow-manager")
    script = """fallow keys; echo '# mine' >>/etc/fallow/manager.toml
        dpkg --install /debs/fallow-manager_*.deb; apt-get remove -y fallow-core
        test ! -e /usr/bin/fallow; test -s /etc/fallow/cluster.key
        tail -1 /etc/fallow/manager.toml"""
    assert inside(root, script).endswith("# mine\n")


def test_modules_build_and_run_with_what_the_client_suggests(root):
    (client,) = root.glob("debs/fallow-client_*.deb")
    suggested = run("dpkg-deb", "--field", client, "Suggests").replace(",", " ").split()
    install(root, *CLIENT, *LIBRARY, "libfallow-dev", "gcc", "libopenmpi-dev", *suggested)
    shutil.copytree(tool("wabt"), root / "opt/wabt", symlinks=True)
    settings = "export EXAMPLES=/usr/share/fallow/examples WASM2C=/opt/wabt/bin/wasm2c\n"
    assert inside(root, settings + MODULE_JOB, USER).endswith("\n10\n")
