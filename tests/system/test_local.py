"""`fallow local`, and the private cluster that a client starts for itself."""
import json
import os
import signal
import subprocess

import pytest

from harness import PATIENCE, descendants, eventually, is_alive


def test_it_gives_the_nodes_asked_for_even_past_the_machine(site):
    done = site.run(
        "fallow",
        "local",
        "--nodes",
        3,
        "--cores",
        64,
        "--memory",
        "1T",
        "--",
        "fallow",
        "nodes",
        "--json",
    )
    assert [
        (node["cores"], node["idle_cores"], node["leased_cores"], node["memory"])
        for node in json.loads(done.stdout)
    ] == [(64, 64, 0, 1 << 40)] * 3
    assert done.said == ""


def test_it_passes_on_arguments_streams_and_status(site):
    done = site.run(
        "fallow",
        "local",
        "--",
        "sh",
        "-c",
        'cat; printf "%s|" "$@"; exit 7',
        "sh",
        "[a,b]",
        "--",
        "--help",
        input=b"in:",
        status=7,
    )
    assert done.stdout == b"in:[a,b]|--|--help|"
    site.run("fallow", "local", "--", "sh", "-c", "kill -9 $$", status=137)
    assert "cannot run 'no-such'" in site.run("fallow", "local", "--", "no-such", status=127).said


@pytest.mark.parametrize(
    "words, said",
    [
        (["local"], "give a command after --"),
        (["local", "--nodes", "0", "--", "true"], "--nodes"),
        (["local", "--transport", "udp", "--", "true"], "tcp, fabric:net"),
        (["local", "--address", "nowhere0", "--", "true"], "lo (127.0.0.1)"),
        (["local", "ls"], "give a command after --"),
        (["lokal"], "invoke, map, run, batches, wait"),
        ([], "invoke, map, run, batches, wait"),
    ],
)
def test_wrong_usage_exits_with_2(site, words, said):
    assert said in site.run("fallow", *words, status=2).said


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("wrapper", [["fallow", "local", "--nodes", "2", "--"], []])
def test_nothing_is_left_behind(site, wrapper, number):
    marker = site.folder / "started"
    (site.folder / "tmp").mkdir()
    owner = site.start(
        "owner",
        *wrapper,
        "fallow",
        "invoke",
        site.probe,
        "spin",
        "--wait",
        "1s",
        stdin=subprocess.PIPE,
        env={"TMPDIR": str(site.folder / "tmp")},
    )
    owner.stdin.write(bytes(marker))
    owner.stdin.close()
    eventually(marker.exists)
    family = descendants(owner.pid)
    assert len(family) >= 4
    owner.send_signal(number)
    owner.wait(PATIENCE)
    eventually(lambda: not any(map(is_alive, family)))
    assert sorted(os.listdir(site.folder)) == ["owner.log", "started", "tmp"]
    assert os.listdir(site.folder / "tmp") == []


def test_a_private_cluster_is_announced_and_can_be_forbidden(site):
    done = site.run("fallow", "invoke", site.probe, "echo", input=b"alone")
    assert done.stdout == b"alone"
    assert done.said.count("\n") == 1 and "private cluster" in done.said

    (site.folder / ".config/fallow").mkdir(parents=True)
    (site.folder / ".config/fallow/client.toml").write_text("private_cluster = false")
    assert "forbids" in site.run("fallow", "invoke", site.probe, "echo", status=2).said
