"""Reloading, stopping, readiness and logs: the daemons as a service manager runs them."""

import datetime
import json
import re
import signal
import socket

import pytest

from harness import PATIENCE, eventually, is_alive
from slurm import start_waiting


def test_a_reload_changes_the_managers_rules_and_keeps_its_leases(site):
    manager = site.manager(quotas__cores=1)
    site.executor()
    first = site.lease()
    workers = first.workers()
    second = site.lease(ready=False)
    eventually(lambda: "quota" in second.log.read_text())
    assert "restart" not in site.reload(manager, quotas__cores=2, leases__max_time_limit="10m")
    second.answer()
    assert first.workers() == workers and first.call("echo", "on") == "on"
    assert "10m" in site.lease(time_limit="1h", ready=False).failure("").replace(" ", "")


def test_a_reload_changes_what_an_executor_offers_and_keeps_its_workers(site):
    site.manager()
    executor = site.executor()
    lease = site.lease(transport="shm")
    workers = lease.workers()
    site.reload(executor, network__transports=["fabric"], images__add_features=["lustre=2.15"])
    eventually(lambda: "lustre" in json.dumps(site.listing("nodes")))
    assert site.lease().workers()[0]["transport"].startswith("fabric")
    assert lease.workers() == workers and lease.call("echo", "on") == "on"
    assert site.listing("nodes")[0]["leased_cores"] == 2


def test_a_node_that_reloads_still_counts_against_quotas(site):
    site.manager(quotas__cores=1)
    executor = site.executor("a")
    site.lease()
    site.executor("b")
    waiting = site.lease(ready=False)
    eventually(lambda: "quota" in waiting.log.read_text())
    site.reload(executor, images__add_features=["lustre"])
    eventually(lambda: "lustre" in json.dumps(site.listing("nodes")))
    assert sorted(lease["state"] for lease in site.listing("leases")) == ["running", "waiting"]


def test_a_renewing_lease_outlives_a_lowered_time_limit(site):
    manager = site.manager(leases__max_time_limit="6s")
    site.executor()
    (site.folder / "lines").write_text("1\n" * 8)
    run = site.start(
        "run", "fallow", "run", "--each-line=lines", "--workers=1", "--", "sleep", "{}"
    )
    eventually(lambda: site.listing("leases"))
    site.reload(manager, leases__max_time_limit="5s")
    assert run.wait(PATIENCE) == 0, run.log.read_text()


@pytest.mark.parametrize("kind", ["manager", "executor"])
def test_a_reload_says_what_it_could_not_do(site, kind):
    daemon = {"manager": site.manager(), "executor": site.executor()}[kind]
    said = site.reload(daemon, heartbeat_timeout="7s", log_level="debug")
    assert re.search(r"only a restart will change heartbeat_timeout$", said, re.M)
    said = site.reload(daemon, log_format="json", log_levle="info")
    assert re.search(r"old config stays in effect: .*\.toml:\d+.*log_level", said)
    assert "{" not in said
    assert site.lease().call("echo", "on") == "on"


def test_a_stopping_executor_lets_running_calls_end_and_starts_no_more(site):
    site.manager()
    executor = site.executor("a", reclaim__stop_grace="1h")
    lease = site.lease()
    gate = site.folder / "gate"
    (pid,) = start_waiting(lease, gate, 1)
    lease.ask("submit pid")
    executor.terminate()
    eventually(lambda: site.listing("nodes")[0]["idle_cores"] == 0)
    site.executor("b")
    assert is_alive(pid)
    gate.unlink()
    assert lease.ask("get") == str(pid)
    assert lease.ask("get") != str(pid)
    assert executor.wait(PATIENCE) == 0


@pytest.mark.parametrize("grace, signals", [("100ms", 1), ("1h", 2)])
def test_its_grace_or_a_second_signal_ends_a_call_that_goes_on(site, grace, signals):
    site.manager()
    executor = site.executor(reclaim__stop_grace=grace)
    lease = site.lease()
    pid = lease.start_spinning()
    for _ in range(signals):
        executor.terminate()
        eventually(lambda: "stopping" in executor.log.read_text())
    assert re.match("reclaimed: .*stop", lease.failure())
    assert executor.wait(PATIENCE) == 0 and not is_alive(pid)


def test_a_stopped_manager_has_stored_its_usage_and_costs_no_call(site):
    manager = site.manager()
    site.executor()
    site.run("fallow", "invoke", site.probe, "echo")
    lease = site.lease()
    manager.terminate()
    assert manager.wait(PATIENCE) == 0
    assert lease.call("echo", "on") == "on"
    site.manager()
    eventually(lambda: site.listing("usage")[0]["calls"] >= 1)


@pytest.mark.parametrize("grace", ["10s", "0s"])
def test_restarting_executors_one_by_one_fails_no_repeatable_call(site, transport, grace):
    site.manager()
    names = ["a", "b"]
    executors = {name: site.executor(name, reclaim__stop_grace=grace) for name in names}
    lease = site.lease(workers=4, transport=transport)
    lease.ask("repeatable yes")
    for name in names * 2:
        eventually(lambda: len(lease.workers()) == 4)
        for _ in range(12):
            lease.ask("submit sleep 100")
        executors[name].terminate()
        assert executors[name].wait(PATIENCE) == 0
        executors[name] = site.executor(name, reclaim__stop_grace=grace)
        assert all(lease.ask("get").isdigit() for _ in range(12))


def test_systemd_is_told_of_each_state_and_workers_cannot_tell_it_anything(site):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(site.folder / "notify"))
        systemd.settimeout(PATIENCE)

        def await_message(words):
            assert any(words in systemd.recv(4096).decode() for _ in range(20))

        site.run("fallow", "keys", site.folder)
        executor = site.start_daemon(
            "fallow-executor",
            "node",
            {"manager": site.address, "cores": 1, "memory": "1G"},
            "lending",
            env={"NOTIFY_SOCKET": str(site.folder / "notify")},
        )
        await_message("READY=1")
        await_message("STATUS=no manager answers")
        site.manager()
        await_message("STATUS=registered")
        assert site.lease().call("shell", "echo ${NOTIFY_SOCKET-none}") == "none\n"
        executor.send_signal(signal.SIGHUP)
        await_message("RELOADING=1")
        await_message("READY=1")
        executor.terminate()
        await_message("STOPPING=1")


def test_json_logs_name_the_lease_and_the_node_and_keep_text_as_text(site):
    daemons = site.manager(log_format="json"), site.executor("n1", log_format="json")
    code = site.folder / 'a"}\\ é.so'
    code.write_bytes(site.probe.read_bytes())
    lease = site.lease(code)
    name = lease.ask("id")
    lease.failure("call crash")
    lease.release()
    site.run("fallow", "drain", "n1", "--reason", '"}, {"level": "error')
    for daemon in daemons:
        daemon.terminate()
        daemon.wait(PATIENCE)
        entries = [json.loads(line) for line in daemon.log.read_text().splitlines()]
        assert any((e.get("lease"), e.get("node")) == (name, "n1") for e in entries), entries
        for entry in entries:
            assert entry["version"] == 1 and entry["message"] and entry["level"] != "error"
            assert datetime.datetime.fromisoformat(entry["time"]).tzinfo
