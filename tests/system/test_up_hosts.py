"""fallow up --hosts, as a plain user, to real sshds on machines that share no files with it."""

import json
import os
import sys
import sysconfig
from pathlib import Path

import pytest

from benchmark import found, report_of
from harness import as_user, descendants, eventually, status_of
from users import ANN

pytestmark = pytest.mark.root

ACCOUNT = f"""
mount -t tmpfs -o mode=755 tmpfs /run
printf 'root:x:0:0::/:/bin/sh\\nann:x:{ANN}:{ANN}::/run:/bin/sh\\n' >/run/passwd
mount --bind /run/passwd /etc/passwd
ip link set dev lo up
"""
# Its /tmp is its own, so it sees neither the prefix nor the test's folder.
HOST = """
cp -a keys /run/keys
hostname {name}
mount -t tmpfs tmpfs /tmp
{more}
cd /
"""
BARE = """
mkdir /run/upper /run/work
mount -t overlay -o lowerdir={lib},upperdir=/run/upper,workdir=/run/work overlay {lib}
rm {lib}/libgrpc* {lib}/libfmt* {lib}/libibverbs.* {lib}/libnl-route*
"""
SSHD = """/usr/sbin/sshd -D -e -f /dev/null -h /run/keys/host -p 2222 -o PidFile=none
    -o AuthorizedKeysFile=/run/keys/user.pub -o StrictModes=no""".split()


class Machines:
    """A login machine, and hosts on a switch with it."""

    def __init__(self, site):
        self.site = site
        self.sshds = {}
        (keys := site.folder / "keys").mkdir()
        for name in ("host", "user"):
            site.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", keys / name)
        (keys / "config").write_text(
            f"""Host a\nHostName 10.8.0.2\nHost b\nHostName 10.8.0.3\nHost absent\nHostName 10.8.0.1
            Host *\nPort 2222\nIdentityFile {keys}/user\nUserKnownHostsFile {keys}/known\n"""
        )
        (keys / "known").write_text("* " + (keys / "host.pub").read_text())
        site.run("chown", "-R", ANN, site.folder)
        switch = "ip link add name eth0 up type bridge; ip address add 10.8.0.1/24 dev eth0"
        self.login = self.boot("login", switch, "sleep", "3600")
        site.within = [
            "nsenter",
            f"--target={self.login.pid}",
            "--net",
            "--mount",
            "env",
            "-C",
            site.folder,
        ]

    def boot(self, name, script, *command):
        script = f'PATH=$PATH:/usr/sbin\n{ACCOUNT}{script}\nexec "$@"'
        process = self.site.start(
            name, "unshare", "--net", "--mount", "--uts", "sh", "-ec", script, "sh", *command
        )
        ready = Path(command[0] if len(command) == 2 else "sshd").name
        eventually(
            lambda: status_of(process.pid).get("Name") == ready or process.poll() is not None
        )
        assert process.poll() is None, process.log.read_text()
        return process

    def add(self, name, more=""):
        sshd = self.sshds[name] = self.boot(
            name, HOST.format(name=name, more=more), *as_user(ANN), *SSHD
        )
        self.shell(
            f"ip link add name to-{name} master eth0 up type veth peer name eth0 netns {sshd.pid}"
        )
        address = f"10.8.0.{2 + 'ab'.index(name)}/24"
        self.shell(
            f"ip address add {address} dev eth0; ip link set dev eth0 up",
            "nsenter",
            "--net",
            f"--target={sshd.pid}",
        )
        eventually(lambda: "listening" in sshd.log.read_text())

    def shell(self, script, *under):
        self.site.run(*under, "sh", "-ec", "PATH=$PATH:/usr/sbin; " + script)

    def up(self, hosts, *words):
        return [
            *as_user(ANN),
            "fallow",
            "up",
            "--hosts",
            hosts,
            "--ssh",
            "ssh -F keys/config",
            *words,
            "--",
        ]

    def left_on(self, name):
        return os.listdir(f"/proc/{self.sshds[name].pid}/root/tmp")

    def are_clean(self):
        return not any(descendants(s.pid) or self.left_on(name) for name, s in self.sshds.items())


@pytest.fixture
def machines(site):
    return Machines(site)


def test_one_command_measures_between_machines_that_have_nothing_of_fallows(machines, site):
    machines.add("a")
    machines.add("b", BARE.format(lib="/usr/lib/" + sysconfig.get_config_var("MULTIARCH")))
    nodes = json.loads(site.run(*machines.up("a,b"), "fallow", "nodes", "--json").stdout)
    assert [(node["name"], node["is_this_machine"]) for node in nodes] == [
        ("a", False),
        ("b", False),
    ]

    for name in "ab":
        report = report_of(site, "latency", "-w", name, before=machines.up("a,b"))
        assert found(report, node=name, is_this_machine=False) == report["results"]
        assert found(report, transport="tcp") and report["nodes"][name]["host"] == name
        assert "this machine" in report["skipped"]["shm"]
        # Other tests may keep the cores busy.
        assert all("other work kept" in caution for caution in report["cautions"])
    eventually(machines.are_clean)


def test_a_host_that_has_this_release_gets_no_copy(machines, site):
    machines.add("a")
    said = site.run(*machines.up("a"), "sh", "-c", "exit 7", status=7).said
    assert "gets a copy" in said
    # The shell that ssh starts has /usr/local/bin in its PATH.
    copy = f"cp -a /proc/{os.getpid()}/root{site.prefix} /run/fallow"
    machines.add("b", copy + "; mount --bind /run/fallow /usr/local")
    assert site.run(*machines.up("b"), "true").said == ""


def test_it_fails_with_the_cause_and_leaves_nothing_when_killed(machines, site):
    machines.add("a")
    machines.add("b", "mount -o remount,noexec /tmp")
    for hosts, status, why in (
        ("a,absent", 1, "`ssh absent true` must work"),
        ("a,b", 1, "set TMPDIR there"),
        ("a,-oProxyCommand=x", 2, "a host's name"),
        ("a,ann@a", 2, "twice"),
    ):
        assert why in site.run(*machines.up(hosts), "true", status=status).said
    site.run(*machines.up("a"), "sh", "-c", "kill -KILL $PPID", status=-9)
    eventually(machines.are_clean)


def test_another_users_program_at_our_path_is_not_run_and_our_streams_stay_blocking(machines, site):
    planted = site.prefix / "bin/fallow-executor"
    assert planted.is_relative_to("/tmp")
    machines.add(
        "a",
        f"mkdir -p {planted.parent}; printf '#!/bin/sh\\ntouch /tmp/ran' >{planted}\n"
        f"chmod -R 755 /tmp/*; chown -R {ANN + 1} /tmp/*",
    )
    look = "import os, sys; sys.exit(not os.get_blocking(2))"
    assert "gets a copy" in site.run(*machines.up("a"), sys.executable, "-c", look).said
    assert "ran" not in machines.left_on("a")


def test_a_host_tidies_up_when_the_login_machine_vanishes(machines, site):
    machines.add("a")
    site.start("up", *machines.up("a"), "sh", "-c", "touch joined; exec sleep 600")
    eventually((site.folder / "joined").exists)
    assert machines.left_on("a")
    machines.shell("ip link set dev to-a nomaster")
    eventually(lambda: not machines.left_on("a"), 120)
    machines.shell("ip link set dev to-a master eth0")
