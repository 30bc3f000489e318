"""Names and networks as sites really have them, on two machines made of namespaces."""

import os
import re
import socket

import pytest

from harness import eventually, with_mounts
from web import ANY_PORT, url_of

pytestmark = pytest.mark.root

V4 = {"head": "10.9.0.1/24", "node": "10.9.0.2/24"}
V6 = {"head": "fd00:9::1/64 nodad", "node": "fd00:9::2/64 nodad"}


class Pair:
    """`head` and `node`, each with its own name and /etc/hosts, joined by their eth0."""

    def __init__(self, site, addresses, hosts):
        self.site = site
        self.holders = {}
        site.address = "head:7470"
        for name in addresses:
            (site.folder / f"{name}.hosts").write_text(hosts[name] + "\n")
            script = f"mount --bind {name}.hosts /etc/hosts; hostname {name}"
            command = ["unshare", "--net", "--uts", *with_mounts(script), "sleep", "3600"]
            holder = self.holders[name] = site.start(f"machine-{name}", *command)
            eventually(lambda: os.readlink(f"/proc/{holder.pid}/exe").endswith("sleep"))
        self.ip("head", f"link add eth0 type veth peer name eth0 netns {self.holders['node'].pid}")
        for name, address in addresses.items():
            self.ip(name, "link set lo up", f"address add {address} dev eth0", "link set eth0 up")

    def on(self, name):
        enter = ["nsenter", f"--target={self.holders[name].pid}", "--net", "--uts", "--mount"]
        return [*enter, "env", "-C", self.site.folder]

    def ip(self, name, *commands):
        self.site.run(*self.on(name), "ip", "-batch", "-", input="\n".join(commands).encode())

    def start(self, **settings):
        self.manager = self.site.manager(under=self.on("head"))
        self.executor = self.site.executor(under=self.on("node"), **settings)

    def lease(self, **options):
        return self.site.lease(under=self.on("head"), **options)

    def refusal(self, program, **settings):
        """What the daemon says as it ends, on the node."""
        with pytest.raises(AssertionError) as ending:
            self.site.start_daemon(program, "refused", settings, "never", self.on("node"))
        assert self.site.processes[-1].returncode in (1, 2)
        return str(ending.value)


@pytest.mark.parametrize("own_line", ["127.0.1.1 {}", "127.0.0.1 localhost"])
def test_a_host_name_that_is_loopback_or_unknown_on_its_own_machine_works(site, own_line):
    hosts = {"head": own_line.format("head"), "node": own_line.format("node") + "\n10.9.0.1 head"}
    pair = Pair(site, V4, hosts)
    pair.start(network__address="auto")
    assert "listens on every address" in pair.manager.log.read_text()
    site.env["FALLOW_MANAGER"] = "head" if "{}" in own_line else "10.9.0.1"
    assert pair.lease().call("shell", "hostname") == "node\n"
    doctor = site.run(*pair.on("head"), "fallow", "doctor").stdout.decode()
    assert re.search(r"host name +head (resolves to 127.0.1.1|does not resolve)", doctor)
    done = site.run(
        *pair.on("head"), "env", "-u", "FALLOW_MANAGER", "fallow", "invoke", site.probe, "pid"
    )
    assert "private cluster" in done.said


def test_a_manager_whose_name_is_unknown_is_named_by_clients_and_executors(site):
    pair = Pair(site, V4, {"head": "10.9.0.1 head", "node": ""})
    site.manager(under=pair.on("head"))
    said = site.run(*pair.on("node"), "fallow", "nodes", status=1).said
    assert "head:7470" in said and "does not resolve" in said
    settings = {"manager": "head", "network__address": "eth0"}
    site.start_daemon("fallow-executor", "node", settings, "does not resolve", pair.on("node"))
    said = pair.refusal("fallow-executor", manager="head", network__address="auto")
    assert "'head' does not resolve" in said


def test_a_name_for_one_network_that_does_not_resolve_opens_no_other(site):
    pair = Pair(site, V4, dict.fromkeys(V4, ""))
    said = pair.refusal("fallow-manager", listen="node.mgmt", **site.stored)
    assert "'node.mgmt' does not resolve" in said


def test_of_several_interfaces_auto_takes_the_reachable_one_and_a_wrong_one_is_named(site):
    pair = Pair(site, V4, dict.fromkeys(V4, "10.9.0.1 head"))
    for name, address in (("head", "10.7.0.1/24"), ("node", "10.8.0.2/24")):
        island = ["link add a0 index 900 type veth peer name a1", f"address add {address} dev a0"]
        pair.ip(name, *island, "link set a0 up", "link set a1 up")
    pair.start(network__address="auto")
    assert pair.lease().call("echo", "well") == "well"
    site.executor("island", under=pair.on("node"), network__address="a0")
    site.executor("closed", under=pair.on("node"))
    for name, cause in (("island", "10.8.0.2"), ("closed", "only that machine")):
        command = ["fallow", "invoke", "-w", name, site.probe, "echo"]
        said = site.run(*pair.on("head"), *command, status=1).said
        assert cause in said and "network.address" in said
    assert "only clients on this machine" in (site.folder / "closed.log").read_text()


def test_workers_share_out_a_nodes_interfaces(site):
    pair = Pair(site, V4, dict.fromkeys(V4, "10.9.0.1 head"))
    pair.ip("head", f"link add eth1 type veth peer name eth1 netns {pair.holders['node'].pid}")
    for name, address in (("head", "10.8.0.1/24"), ("node", "10.8.0.2/24")):
        pair.ip(name, f"address add {address} dev eth1", "link set eth1 up")
    pair.start(network__address="eth0", network__worker_addresses=["eth0", "eth1"])
    assert pair.lease(workers=2).call("echo", "well") == "well"
    sockets = site.run(*pair.on("node"), "ss", "-Htnp").stdout.decode().splitlines()
    used = {line.split()[3].split(":")[0] for line in sockets if "fallow-worker" in line}
    assert used == {"10.9.0.2", "10.8.0.2"}
    said = pair.refusal("fallow-executor", manager="head", network__worker_addresses=["eth1"])
    assert "set network.address" in said


def test_an_interface_without_an_address_is_refused_with_those_that_have_one(site):
    pair = Pair(site, V4, dict.fromkeys(V4, "10.9.0.1 head"))
    pair.ip("node", "link add ib0 type veth peer name a1", "link set ib0 up", "link set a1 up")
    said = pair.refusal("fallow-executor", manager="head", network__address="ib0")
    assert re.search("'ib0' has no IPv4 address.*eth0", said)


@pytest.mark.parametrize("address", ["eth0", "auto"])
def test_a_cluster_that_has_only_ipv6_works(site, address):
    pair = Pair(site, V6, dict.fromkeys(V6, "fd00:9::1 head"))
    for name in V6:
        pair.ip(name, "address delete 127.0.0.1/8 dev lo")
    pair.start(network__address=address, web__listen="::")
    for manager in ("head", "fd00:9::1", "[fd00:9::1]:7470"):
        site.env["FALLOW_MANAGER"] = manager
        assert site.listing("nodes", under=pair.on("head"))[0]["address"].startswith("[fd00:9::2]")
    assert pair.lease().call("shell", "hostname") == "node\n"
    site.run(*pair.on("head"), "fallow", "doctor")
    local = [
        "fallow",
        "local",
        "--",
        "fallow",
        "invoke",
        "--transport",
        "fabric",
        site.probe,
        "pid",
    ]
    site.run(*pair.on("head"), *local)


def test_a_proxy_in_the_environment_is_not_used(site):
    pair = Pair(site, V4, dict.fromkeys(V4, "10.9.0.1 head"))
    for name in ("http_proxy", "https_proxy", "grpc_proxy", "all_proxy"):
        site.env[name] = site.env[name.upper()] = "http://127.0.0.1:9"
    pair.start(network__address="eth0")
    assert pair.lease().call("echo", "direct") == "direct"


@pytest.mark.parametrize(
    "program, key",
    [
        ("manager", "listen"),
        ("manager", "web__listen"),
        ("executor", "web__listen"),
        ("executor", "network__ports"),
    ],
)
def test_a_port_that_is_taken_is_named(site, program, key):
    site.run("fallow", "keys", site.folder)
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        settings = {"listen": site.address} | site.stored
        if program == "executor":
            settings = {"manager": site.address, "network__address": "127.0.0.1"}
        settings[key] = f"{port}-{port}" if key == "network__ports" else f"127.0.0.1:{port}"
        with pytest.raises(AssertionError, match=f"{port}.*taken|taken.*{port}"):
            site.start_daemon(f"fallow-{program}", "refused", settings, "never")
        assert site.processes[-1].returncode == 1


def test_the_pages_port_is_not_taken_for_a_manager_with_another_key(site):
    address = url_of(site.manager(**ANY_PORT)).split("/")[2]
    said = site.run("fallow", "nodes", env={"FALLOW_MANAGER": address}, status=1).said
    assert "no manager answers" in said and "key" not in said
