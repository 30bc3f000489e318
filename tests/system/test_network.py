"""A site of four network namespaces, behind a router that can cut any of them off."""

import os
from pathlib import Path

import pytest

from harness import as_user, eventually, is_alive, suspend
from users import ANN, BOB, make_site, site_executor

pytestmark = pytest.mark.root

HOSTS = ["head", "login", "a", "b"]
PORTS = "20000-20007"


class Network:
    def __init__(self, site):
        self.site = site
        self.holders = {
            name: site.start(f"net-{name}", "unshare", "--net", "sleep", "3600")
            for name in ["router", *HOSTS]
        }
        ours = os.readlink("/proc/self/ns/net")
        for holder in self.holders.values():
            eventually(lambda: os.readlink(f"/proc/{holder.pid}/ns/net") != ours)
        self.shell("router", "echo 1 >/proc/sys/net/ipv4/ip_forward")
        for number, name in enumerate(HOSTS):
            self.shell(
                "router",
                f"""
                ip link add name to-{name} type veth peer name eth0 netns {self.holders[name].pid}
                ip address add 10.9.{number}.1/24 dev to-{name}; ip link set dev to-{name} up""",
            )
            self.shell(
                name,
                f"""ip link set dev lo up; ip link set dev eth0 up
                ip address add {self.address(name)}/24 dev eth0
                ip route add default via 10.9.{number}.1""",
            )
        # The firewall that docs/security.md describes, and nothing more.
        self.shell(
            "router",
            "nft -f -",
            f"""table inet site {{
            chain faults {{ type filter hook forward priority -1; }}
            chain firewall {{
                type filter hook forward priority 0; policy drop;
                ct state established accept
                ip daddr {self.address("head")} tcp dport 7470 accept
                ip daddr {{ {self.address("a")}, {self.address("b")} }} tcp dport {PORTS} accept
            }}
        }}""",
        )

    @staticmethod
    def address(name):
        return f"10.9.{HOSTS.index(name)}.2"

    def on(self, name):
        return ["nsenter", f"--net=/proc/{self.holders[name].pid}/ns/net"]

    def shell(self, name, script, text=""):
        self.site.run(
            *self.on(name), "sh", "-ec", "PATH=$PATH:/usr/sbin; " + script, input=text.encode()
        )

    def ports_taken(self, name):
        listening = self.site.run(*self.on(name), "ss", "-Hltn").stdout.decode().splitlines()
        first, last = map(int, PORTS.split("-"))
        ports = (int(line.split()[3].rpartition(":")[2]) for line in listening)
        return [port for port in ports if first <= port <= last]

    def drop(self, *rules):
        for rule in rules:
            self.shell("router", f"nft add rule inet site faults {rule} drop")

    def cut(self, name):
        self.drop(f"iifname to-{name}", f"oifname to-{name}")

    def heal(self):
        self.shell("router", "nft flush chain inet site faults")

    def lease(self, uid, **options):
        return self.site.lease(under=[*self.on("login"), *as_user(uid)], **options)

    def nodes(self, host="head"):
        return {node["name"]: node for node in self.site.listing("nodes", under=self.on(host))}


@pytest.fixture
def network(site):
    made = Network(make_site(site))
    site.address = made.address("head") + ":7470"
    site.client_config(
        certificate=site.folder / "cluster.crt",
        munge_socket=site.munged.socket,
        heartbeat_timeout="2s",
    )
    site.common["heartbeat_timeout"] = "2s"
    site.manager(under=made.on("head"))
    for name in ("a", "b"):
        site_executor(
            site, name, before=made.on(name), network__address="eth0", network__ports=PORTS
        )
    return made


def test_two_users_share_two_nodes_through_the_documented_ports(network):
    ann, bob = network.lease(ANN, workers=3), network.lease(BOB)
    assert {worker["node"] for worker in ann.workers()} == {"a", "b"}
    assert all(worker["transport"] == "tcp" for worker in ann.workers())
    assert (ann.call("shell", "id -un"), bob.call("shell", "id -un")) == ("ann\n", "bob\n")
    assert ann.ask("expose") == str(1 << 20)


def test_ranks_share_memory_within_a_node_and_reach_other_nodes_through_the_ports(network):
    lease = network.lease(ANN, workers=4, memory="512M")
    assert lease.ask("group census").endswith("3 of 4: 6")
    for worker in lease.workers():
        assert "fallow-peer" in Path(f"/proc/{worker['pid']}/maps").read_text()
    lease.ask("memory lease 1M 2")
    lease.ask("memory write far")
    assert lease.ask("group recall 3") == "far, far, far, far"
    for name, node in network.nodes().items():
        assert network.ports_taken(name) == [int(node["address"].split(":")[1])]


@pytest.mark.parametrize("way", ["tcp", pytest.param("fabric:net", marks=pytest.mark.long)])
def test_ranks_that_cannot_reach_each_other_say_so(network, way):
    lease = network.lease(ANN, workers=2, spread="yes", transport=way)
    network.drop("iifname to-a oifname to-b", "iifname to-b oifname to-a")
    assert "cannot reach rank" in lease.failure("group census")


@pytest.mark.parametrize(
    "way, said",
    [
        ("tcp", "over TCP"),
        pytest.param("fabric:net", "waits for the network", marks=pytest.mark.long),
    ],
)
def test_a_link_that_dies_while_its_ends_live_hangs_no_group_call_and_no_access(network, way, said):
    """Each may take a minute to be given up, so they wait together."""
    group = network.lease(ANN, workers=2, spread="yes", memory="512M", transport=way)
    reader = network.lease(BOB, memory="512M", transport=way)
    store = int(reader.ask("memory lease 1M").split()[1])
    reader.ask("memory write kept")
    group.ask("group census")
    for rule in ("iifname to-a oifname to-b", "iifname to-b oifname to-a"):
        network.shell("router", f"nft add rule inet site faults {rule} reject with tcp reset")
    suspend(store)
    reader.process.stdin.write(b"memory read 4\n")
    failure = group.failure("group chatter")
    assert failure.startswith("node_lost") and said in failure
    assert "its store has not answered" in reader.failure("")


def test_a_node_that_is_cut_off_is_replaced_and_comes_back_empty(network):
    lease = network.lease(ANN)
    node = lease.workers()[0]["node"]
    pid = lease.start_spinning()
    lease.ask("submit echo behind")
    network.cut(node)
    assert lease.failure().startswith(f"node_lost: 'spin' on {node}")
    assert lease.ask("get") == "behind"
    eventually(lambda: not is_alive(pid) and node not in network.nodes())
    network.heal()
    eventually(lambda: network.nodes().get(node, {}).get("idle_cores") == 2)


def test_a_client_that_is_cut_off_loses_its_cores_and_refills_when_it_is_back(network):
    lease = network.lease(ANN, workers=4)
    pids = [worker["pid"] for worker in lease.workers()]
    network.cut("login")
    eventually(lambda: [node["idle_cores"] for node in network.nodes().values()] == [2, 2])
    assert not any(map(is_alive, pids))
    network.heal()
    eventually(lambda: len({worker["pid"] for worker in lease.workers()} - set(pids)) == 4)
    assert lease.call("echo", "back") == "back"


def test_a_manager_that_is_cut_off_costs_no_call_and_no_core_twice(network):
    lease = network.lease(ANN, workers=4)
    workers = lease.workers()
    network.cut("head")
    eventually(lambda: network.nodes() == {})
    assert lease.call("echo", "on") == "on"
    network.heal()
    eventually(lambda: [node["leased_cores"] for node in network.nodes("login").values()] == [2, 2])
    assert "room for 0" in network.lease(BOB, wait="0s", ready=False).failure("")
    assert lease.workers() == workers


def test_a_reply_that_the_network_loses_does_not_hang_its_call(network):
    lease = network.lease(ANN)
    node = lease.workers()[0]["node"]
    executor = network.nodes()[node]["address"].split(":")[1]
    network.drop(f"iifname to-{node} tcp sport {PORTS} tcp sport != {executor}")
    failure = lease.failure("call echo lost")
    assert failure.startswith(f"node_lost: 'echo' on {node}") and "carried nothing" in failure
    network.heal()
    assert lease.call("echo", "found") == "found"
