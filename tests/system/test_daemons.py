"""The daemons' config, doors and listings."""
import re
from pathlib import Path

import grpc
import pytest

from harness import PATIENCE, eventually


def test_nodes_and_leases_show_who_has_what_and_why_one_waits(site):
    site.manager()
    assert site.listing("nodes") == [] and site.listing("leases") == []
    site.executor("a")
    site.executor("b")
    first = site.lease(workers=3, memory="1G")
    nodes = site.listing("nodes")
    assert [(node["name"], node["cores"]) for node in nodes] == [("a", 2), ("b", 2)]
    assert sorted((node["idle_cores"], node["leased_cores"]) for node in nodes) == [(0, 2), (1, 1)]

    second = site.lease(workers=2, ready=False)
    eventually(lambda: "room for 1" in second.log.read_text())
    leases = {lease["state"]: lease for lease in site.listing("leases")}
    assert leases["running"]["id"] == first.ask("id")
    assert (leases["running"]["nodes"], leases["running"]["memory"]) == (["a", "b"], 3 << 30)
    assert "needs 2 workers" in leases["waiting"]["reason"]
    assert b"1 of 4 cores" in site.run("fallow", "leases").stdout
    assert re.search(rb"^a +2 ", site.run("fallow", "nodes").stdout, re.M)

    first.release()
    second.answer()
    second.release()
    eventually(lambda: site.listing("leases") == [])


@pytest.mark.parametrize("daemon", ["manager", "executor"])
def test_the_sample_config_is_valid_with_or_without_its_settings(site, daemon):
    sample = (site.prefix / f"share/fallow/config/{daemon}.toml").read_text()
    program = f"fallow-{daemon}"
    for text in ("", sample, re.sub(r"^#(\w+ = )", r"\1", sample, flags=re.M)):
        (site.folder / "a.toml").write_text(text)
        assert b"valid" in site.run(program, "--config", "a.toml", "--check").stdout

    (site.folder / "a.toml").write_text("\nzzzzzzzzzz = 1")
    said = site.run(program, "--config", "a.toml", status=2).said
    assert "a.toml:2" in said
    for key in said.partition("The keys are: ")[2].strip().split(", "):
        assert re.search(
            rf"^#?{key.split('.')[-1]} = ", sample, re.M
        ), f"{key} is not in the sample"


def test_nothing_listens_on_the_network_by_default(site):
    daemons = [site.manager(), site.executor()]
    worker = site.lease(transport="fabric").workers()[0]["pid"]
    sockets = site.run("ss", "--listening", "--tcp", "--udp", "--numeric", "--processes").stdout
    lines = sockets.decode().splitlines()
    assert not [line for line in lines for daemon in daemons if f"pid={daemon.pid}," in line]
    addresses = [line.split()[4] for line in lines if f"pid={worker}," in line]
    assert addresses and all(address.startswith("127.0.0.1:") for address in addresses)


def test_a_wrong_or_missing_or_readable_key_is_refused(cluster):
    wrong = cluster.folder / "wrong.key"
    wrong.write_text("fallow-key-v1 " + "0" * 64)
    wrong.chmod(0o600)
    for command in (["nodes"], ["leases"], ["invoke", cluster.probe, "echo"]):
        for key, reason in ((wrong, "not its cluster's key"), ("none.key", "no key at 'none.key'")):
            done = cluster.run("fallow", *command, env={"FALLOW_KEY_FILE": str(key)}, status=1)
            assert reason in done.said

    (cluster.folder / "b.toml").write_text(f"manager = '{cluster.address}'\nkey_file = '{wrong}'")
    said = cluster.run("fallow-executor", "--config", "b.toml", status=1).said
    assert "not its cluster's key" in said and "client.toml" not in said

    cluster.common["key_file"].chmod(0o644)
    for command in (
        ["fallow", "nodes"],
        ["fallow-manager", "--config", "manager.toml"],
        ["fallow-executor", "--config", "node.toml"],
    ):
        assert "chmod 600" in cluster.run(*command, status=2).said


def test_a_second_manager_does_not_take_the_firsts_socket(cluster):
    said = cluster.run("fallow-manager", "--config", "manager.toml", status=1).said
    assert "another daemon is listening" in said
    assert len(cluster.listing("nodes")) == 1


def test_a_client_finds_the_manager_in_its_config(cluster):
    folder = cluster.folder / ".config/fallow"
    folder.mkdir(parents=True)
    (folder / "client.toml").write_text(
        f"manager = '{cluster.address}'\nkey_file = '~/cluster.key'"
    )
    del cluster.env["FALLOW_MANAGER"], cluster.env["FALLOW_KEY_FILE"]
    assert cluster.listing("nodes")[0]["name"] == "node"


def test_health_and_reflection_answer_those_who_have_the_key(cluster, messages):
    standard = Path("/usr/share/grpc-proto/grpc")
    health = messages(standard / "health/v1", "health.proto")
    reflection = messages(standard / "reflection/v1alpha", "reflection.proto")
    key = cluster.key_metadata()
    with cluster.channel() as channel:

        def check(metadata):
            request = health.HealthCheckRequest(service="fallow.v1.Manager").SerializeToString()
            reply = channel.unary_unary("/grpc.health.v1.Health/Check")(request, PATIENCE, metadata)
            return health.HealthCheckResponse.FromString(reply).status

        def services(metadata):
            request = reflection.ServerReflectionRequest(list_services="").SerializeToString()
            route = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
            reply = next(channel.stream_stream(route)(iter([request]), PATIENCE, metadata))
            listed = reflection.ServerReflectionResponse.FromString(reply).list_services_response
            return [service.name for service in listed.service]

        assert check(key) == health.HealthCheckResponse.SERVING
        assert "fallow.v1.Manager" in services(key)
        for ask in (check, services):
            with pytest.raises(grpc.RpcError) as refusal:
                ask([])
            assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_every_route_refuses_a_stranger_and_survives_nonsense(cluster):
    executor = cluster.listing("nodes")[0]["address"]
    key = cluster.key_metadata()
    routes = [
        (cluster.address, f"Manager/{name}")
        for name in (
            "Acquire",
            "Attach",
            "ListNodes",
            "ListLeases",
            "Extend",
            "EndLease",
            "Drain",
            "GetUsage",
            "OpenPage",
        )
    ]
    for address, route in routes + [(executor, "Executor/Host")]:
        with cluster.channel(address) as channel:
            call = channel.stream_stream("/fallow.v1." + route)
            assert call(iter([b""]), PATIENCE).code() == grpc.StatusCode.UNAUTHENTICATED
            for nonsense in (b"", b"\xff" * 50, b"\x0a\x02\x08\x01"):
                stream = call(iter([nonsense]), PATIENCE, key)
                stream.initial_metadata()
                stream.cancel()
    assert cluster.lease(workers=2).call("echo", "well") == "well"


def test_nothing_is_served_without_tls(cluster):
    with grpc.insecure_channel(cluster.address) as channel, pytest.raises(grpc.RpcError) as refusal:
        channel.unary_unary("/fallow.v1.Manager/ListNodes")(b"", PATIENCE, cluster.key_metadata())
    assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE


def test_another_program_is_served_and_a_mismatch_names_both_releases(cluster):
    with cluster.channel() as channel:
        ask = channel.unary_unary("/fallow.v1.Manager/ListNodes").with_call
        # With a field that this release does not know.
        _, call = ask(b"\xf8\x07\x01", PATIENCE, cluster.key_metadata("1"))
        assert dict(call.initial_metadata())["fallow-protocol"] == "1"
        with pytest.raises(grpc.RpcError) as refusal:
            ask(b"", PATIENCE, cluster.key_metadata("3") + [("fallow-release", "7.0.0")])
    assert re.search(r"7\.0\.0.* 3,.*Fallow \d.* speaks 2\b", refusal.value.details())


def test_a_key_of_version_1_still_gives_the_same_authority(site):
    """So the certificates that users have stored go on working."""
    site.common["key_file"].write_text("fallow-key-v1 " + "0123456789abcdef" * 4)
    site.common["key_file"].chmod(0o600)
    site.run("fallow", "keys", site.folder)
    stored, fresh = (
        site.run("openssl", "x509", "-noout", "-subject", "-pubkey", "-in", path).stdout
        for path in (Path(__file__).parent / "data/cluster-v1.crt", "cluster.crt")
    )
    assert b"PUBLIC KEY" in stored and fresh == stored


def test_keys_are_made_once_and_the_certificate_as_often_as_asked(site):
    assert b"Made keys/cluster.key" in site.run("fallow", "keys", "keys", umask=0o077).stdout
    key, certificate = site.folder / "keys/cluster.key", site.folder / "keys/cluster.crt"
    before = key.read_text(), certificate.read_text()
    assert [path.stat().st_mode & 0o777 for path in (key, certificate)] == [0o600, 0o644]
    assert b"Kept" in site.run("fallow", "keys", "keys").stdout
    assert key.read_text() == before[0] and certificate.read_text() != before[1]


def test_requests_past_the_rate_are_refused_with_the_limit(site):
    site.manager(requests_per_second=1)
    said = site.run("sh", "-c", "for i in $(seq 200); do fallow nodes || exit; done", status=1).said
    assert "limit of 1 request a second" in said
    # Nodes are not users.
    site.executor()


def test_drain_and_resume_take_host_lists(site):
    site.manager()
    for name in ("n01", "n02", "n10"):
        site.executor(name, spare_workers=0)

    def drained():
        return [node["name"] for node in site.listing("nodes") if node["drained"]]

    assert "no node 'n03'" in site.run("fallow", "drain", "n[01-03,10]", status=2).said
    assert drained() == ["n01", "n02", "n10"]
    site.run("fallow", "resume", "n01", "n1[0]")
    assert drained() == ["n02"]


def test_a_drained_node_stays_so_through_either_daemons_restart(site):
    manager, executor = site.manager(), site.executor()
    running = site.lease()
    site.run("fallow", "drain", "node", "--reason", "bad fan")
    said = site.lease(wait="0s", ready=False).failure("")
    assert "1 node drained" in said and "ask for less" not in said
    assert running.call("echo", "on") == "on"

    def state():
        return [(node["drained"], node["idle_cores"]) for node in site.listing("nodes")]

    manager.kill()
    manager.wait()
    site.manager()
    assert eventually(state) == [("bad fan", 0)]
    executor.terminate()
    executor.wait()
    site.executor()
    assert state() == [("bad fan", 0)]
    site.run("fallow", "resume", "node")
    assert site.lease().call("echo", "again") == "again"
    assert "no node 'nod'" in site.run("fallow", "drain", "nod", status=2).said
