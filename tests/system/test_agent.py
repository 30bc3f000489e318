"""One agent owns a state folder, whichever login node asks, and whatever happens to it."""
import os
import signal
import sqlite3
import subprocess
import sys
import tarfile

import pytest

from agents import agent_of, batch, fallow, kill_agent, lines_in
from harness import ROOT, as_user, descendants, eventually, is_alive, suspend, with_mounts
from test_python import package  # noqa: F401


def test_many_commands_at_once_start_one_agent(site):
    assert not agent_of(site)["running"]
    for turn in range(3):
        add = "fallow", "state", "add", "s", "n"
        adders = [site.start("add", *add, stdout=subprocess.PIPE) for _ in range(8)]
        sums = sorted(int(each.stdout.read()) for each in adders)
        assert sums == list(range(8 * turn + 1, 8 * turn + 9))
        kill_agent(site) if turn == 0 else fallow(site, "agent", "stop")
        assert not agent_of(site)["running"]


def test_a_hung_agent_is_replaced_and_ends_when_it_wakes(cluster):
    site, script = cluster, "echo $0 >> ran; until [ -e go ]; do sleep 0.02; done"
    words = "--detach --name=b --array=1-2 --workers=1 --not-repeatable --output-dir=out".split()
    fallow(site, "run", *words, "--", "sh", "-c", script)
    eventually(lambda: lines_in(site, "ran"))
    fallow(site, "state", "put", "s", "k", "old")
    suspend(hung := agent_of(site)["pid"])
    try:
        assert fallow(site, "state", "get", "s", "k") == "old\n"
        fallow(site, "state", "put", "s", "k", "new")
        (site.folder / "go").touch()
        assert "1 of 2 done" in site.run("fallow", "wait", "b", status=1).said
        assert lines_in(site, "ran") == ["1", "2"]
    finally:
        os.kill(hung, signal.SIGCONT)
    eventually(lambda: not is_alive(hung))
    assert fallow(site, "state", "get", "s", "k") == "new\n"


def test_a_state_folder_that_others_could_swap_is_refused(site):
    (site.folder / "open").mkdir()
    (site.folder / "open").chmod(0o777)
    done = site.run("fallow", "batches", env={"FALLOW_STATE": "open"}, status=1)
    assert "open to all" in done.said


class LoginNode:
    """It has its own name, network and processes, and the site's files."""

    def __init__(self, site, name):
        self.site = site
        apart = "unshare --net --uts --pid --fork --mount-proc --kill-child".split()
        script = f"hostname {name}; ip link set lo up; echo; while :; do sleep 600; done"
        self.process = site.start(name, *apart, "sh", "-c", script, stdout=subprocess.PIPE)
        self.process.stdout.readline()
        self.pid = descendants(self.process.pid)[0]
        self.enter = ["nsenter", f"-t{self.pid}", "-n", "-u", "-p", "-m", f"--wd={site.folder}"]

    def run(self, *words, **options):
        return self.site.run(*self.enter, *words, **options)

    def fallow(self, *words):
        return self.run("fallow", *words).stdout.decode()


@pytest.fixture
def login_nodes(site):
    nodes = [LoginNode(site, name) for name in ("one", "two")]
    pair = f"ip link add eth netns {nodes[0].pid} type veth peer eth netns {nodes[1].pid}"
    site.run(*pair.split())
    for number, node in enumerate(nodes, 1):
        node.run("sh", "-ec", f"ip address add 10.0.0.{number}/24 dev eth; ip link set eth up")
    yield nodes
    for node in nodes:
        node.process.kill()


@pytest.mark.root
def test_another_login_node_reaches_the_agent_and_takes_over_when_its_node_dies(site, login_nodes):
    one, two = login_nodes
    script = "echo $0 >> ran; [ $0 = 1 ] || until [ -e go ]; do sleep 0.02; done; hostname"
    one.fallow(
        "run", "--detach", "--name=b", "--array=1-2", "--workers=1", "--", "sh", "-c", script
    )
    two.fallow("deploy", "echo", site.probe, "echo")
    assert " on one." in two.fallow("agent", "status")
    text = os.urandom(300_000)
    assert two.run("fallow", "invoke", "@echo", input=text).stdout == text
    server = site.start("serve", *two.enter, "fallow", "serve", stdout=subprocess.PIPE)
    url = server.stdout.readline().decode().strip() + "/functions/echo"
    token = (site.folder / ".local/state/fallow/agent/http.token").read_text().strip()
    post = f"""import urllib.request as r
print(r.urlopen(r.Request({url!r}, b'hi', {{'Authorization': 'Bearer {token}'}})).read())"""
    assert two.run(sys.executable, "-c", post).stdout == b"b'hi'\n"
    eventually(lambda: " 1/2 " in two.fallow("batches") and "2" in lines_in(site, "ran"))

    # Cut off, it still shows that it lives.
    two.run("ip", "link", "set", "eth", "down")
    assert "on one, does not answer here" in two.run("fallow", "batches", status=1).said

    one.process.kill()
    eventually(lambda: not is_alive(one.pid))
    (site.folder / "go").touch()
    two.fallow("wait", "b")
    assert two.fallow("logs", "b") == "one\ntwo\n"
    assert lines_in(site, "ran") == list("122")


@pytest.mark.root
def test_another_user_gets_nothing_of_it(site):
    fallow(site, "state", "put", "s", "k", "secret")
    state = site.folder / ".local/state/fallow"
    for folder in state, *state.parents[:2]:
        folder.chmod(0o755)
    other = *as_user(4321), "fallow", "state", "get", "s", "k"
    done = site.run(*other, env={"FALLOW_STATE": str(state)}, status=None)
    assert done.returncode != 0 and done.stdout == b"" and "another user's" in done.said


@pytest.mark.root
@pytest.mark.parametrize("words", [2, 40_000])
def test_a_full_disk_pauses_a_batch_and_loses_nothing(cluster, words):
    disk = cluster.folder / "disk"
    disk.mkdir()
    cluster.env["FALLOW_STATE"] = str(disk)
    script = f"mount -t tmpfs -o size=24m tmpfs {disk}; echo; exec sleep 600"
    holder = cluster.start("disk", "unshare", "-m", "sh", "-ec", script, stdout=subprocess.PIPE)
    holder.stdout.readline()
    cluster.within = ["nsenter", f"-t{holder.pid}", "-m", f"--wd={cluster.folder}"]
    line = f"echo $0 >> ran; until [ -e go ]; do sleep 0.02; done; seq $0 $(($0 + {words}))"
    fallow(cluster, "run", "--detach", "--name=b", "--array=1-40", "--", "sh", "-c", line)
    try:
        eventually(lambda: lines_in(cluster, "ran"))
        cluster.run("sh", "-c", f"cat /dev/zero > {disk}/filler", status=1)
        (cluster.folder / "go").touch()
        eventually(lambda: batch(cluster, "b")["state"] == "paused")
        assert "space" in batch(cluster, "b")["reason"]
        assert "disk" in cluster.run("fallow", "state", "put", "s", "k", "v", status=1).said
        cluster.run("rm", disk / "filler")
        fallow(cluster, "wait", "b")
        expected = "".join(f"{i}\n" for n in range(1, 41) for i in range(n, n + words + 1))
        assert fallow(cluster, "logs", "b") == expected
        assert sorted(map(int, lines_in(cluster, "ran"))) == list(range(1, 41))
    finally:
        fallow(cluster, "agent", "stop")


@pytest.mark.parametrize("lingers", ["yes", "no"])
def test_it_leaves_a_login_session_that_would_kill_it(site, lingers):
    """There is no logind here, so these scripts answer as its commands do."""
    scripts = {
        "busctl": "echo b true",
        "loginctl": f"echo {lingers}",
        "systemd-run": f'echo "$@" >> {site.folder}/scopes; shift 4; exec "$@"',
    }
    for name, script in scripts.items():
        (site.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (site.folder / name).chmod(0o755)
    env = {"PATH": f"{site.folder}:{site.env['PATH']}", "XDG_SESSION_ID": "7"}
    said = site.run("fallow", "batches", env=env).said
    assert ("loginctl enable-linger" in said) == (lingers == "no")
    assert lines_in(site, "scopes")[-1].endswith("fallow-agent start")
    assert agent_of(site)["running"]


def test_a_journal_of_a_later_release_is_left_alone(site):
    fallow(site, "batches")
    fallow(site, "agent", "stop")
    (path,) = site.folder.glob(".local/state/fallow/agent/journal.*/journal.db")
    (database := sqlite3.connect(path)).execute("PRAGMA user_version = 99")
    database.close()
    assert "of a later release" in site.run("fallow", "batches", status=1).said


@pytest.mark.root
def test_the_first_version_of_the_state_folder_opens_whole(site):
    """data/make-agent-folder has made it. Its last batch had saved a checkpoint."""
    script = f"mount -t tmpfs opt /opt; ln -s {site.prefix} /opt/fallow"
    site.within = with_mounts(script)
    with tarfile.open(ROOT / "tests/system/data/agent-v1.tar.gz") as archive:
        archive.extractall(site.folder / ".local/state/fallow")
    fallow(site, "wait", "long")
    found = {each["name"]: (each["state"], each["done"]) for each in site.listing("batches")}
    assert found == {"lines": ("failed", 2), "squares": ("done", 3), "long": ("done", 1)}
    assert fallow(site, "logs", "lines") == "a\ta\nb\tb\nc\tc\n"
    assert [each["name"] for each in site.listing("functions")] == ["shout", "twice"]
    reader = """import fallow
state = fallow.State("s")
print(*fallow.Batch("squares").results(), *map(state.get, state.keys()))"""
    assert site.run(sys.executable, "-c", reader).stdout == b"0 1 4 b'\\x00' 0.5 7 {1: [2]} text\n"
    assert int(fallow(site, "state", "lock", "s", "k", "--", "printenv", "FALLOW_FENCE")) == 2
    assert fallow(site, "invoke", "@shout", input=b"hi") == "HI"
    assert fallow(site, "invoke", "@twice", "--json", input=b"21") == "42\n"
    assert fallow(site, "logs", "long") == "first half\nsecond half\n"
