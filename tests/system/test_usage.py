"""What is used is counted once, whatever is killed."""

import csv
import hashlib
import json
import os
import shutil
import sqlite3

from harness import eventually, suspend


def calls_of(site):
    return sum(row["calls"] for row in site.listing("usage"))


def test_calls_and_times_are_counted_for_each_lease(cluster, transport):
    lease = cluster.lease(transport=transport, cores=2, memory="512M")
    for _ in range(30):
        lease.call("echo")
    lease.call("sleep", "400")
    lease.failure("call crash")
    lease.call("echo")
    name = lease.ask("id")
    lease.release()
    eventually(lambda: calls_of(cluster) == 33)
    (row,) = cluster.listing("usage", "--by-lease")
    assert (row["lease"], row["code"], row["uid"]) == (name, "probe.so", os.geteuid())
    assert row["function_seconds"] >= 2 * 0.39 and row["polling_seconds"] > 0
    assert row["core_seconds"] > row["function_seconds"] + row["polling_seconds"]
    assert abs(row["memory_gib_seconds"] / (row["core_seconds"] / 2) - 0.5) < 1e-6


def test_it_comes_by_user_and_period_as_a_table_json_or_csv(cluster):
    code = cluster.folder / '=1+1,"x".so'
    shutil.copy(cluster.probe, code)
    cluster.run("fallow", "invoke", code, "echo")
    eventually(lambda: calls_of(cluster) == 1)
    assert cluster.run("fallow", "usage").stdout.split()[:3] == [
        b"USER",
        b"LEASES",
        b"CORE-SECONDS",
    ]
    (row,) = csv.DictReader(
        cluster.run("fallow", "usage", "--by-lease", "--csv").stdout.decode().splitlines()
    )
    assert (row["code"], row["calls"]) == ("'" + code.name, "1")
    assert cluster.listing("usage", "--since", "1h", "--user", os.geteuid())[0]["leases"] == 1
    for words in (["--until", "2020-01-01"], ["--since", "2999-01-01"], ["--user", "54321"]):
        assert cluster.listing("usage", *words) == []
    for words in (
        ["--since", "01/02/2026"],
        ["--user", "no one"],
        ["--json", "--csv"],
        ["--since", "1d", "--until", "2d"],
    ):
        cluster.run("fallow", "usage", *words, status=2)


def test_a_manager_that_is_killed_loses_nothing_and_counts_nothing_twice(site):
    manager = site.manager()
    executor = site.executor(report_usage_every="50ms")
    long = site.lease()
    for _ in range(3):
        short = site.lease()
        long.call("echo")
        short.call("echo")
        # It ends while the manager can take its report and cannot store it.
        suspend(manager.pid)
        short.release()
        manager.kill()
        manager.wait()
        manager = site.manager()
    eventually(lambda: calls_of(site) == 6)
    long.call("echo")
    executor.terminate()
    executor.wait()
    assert sorted(row["calls"] for row in site.listing("usage", "--by-lease")) == [1, 1, 1, 4]
    assert sqlite3.connect(site.stored["usage__database"]).execute(
        "PRAGMA user_version"
    ).fetchone() == (3,)


def test_usage_that_cannot_be_stored_is_kept_until_it_can(site):
    manager = site.manager()
    site.executor(report_usage_every="50ms")
    audit = site.stored["audit_log"]
    audit.unlink()
    audit.symlink_to("/dev/full")
    site.run("fallow", "invoke", site.probe, "echo")
    eventually(lambda: "No space left" in manager.log.read_text())
    assert calls_of(site) == 0
    audit.unlink()
    eventually(lambda: calls_of(site) == 1)


def test_the_audit_log_has_who_ran_what_where_and_when(site):
    site.manager()
    site.executor("a")
    site.executor("b")
    lease = site.lease(workers=3)
    name = lease.ask("id")
    lease.release()
    audit = site.stored["audit_log"]
    eventually(lambda: audit.read_text().count("\n") == 4)
    entries = [json.loads(line) for line in audit.read_text().splitlines()]
    digest = hashlib.sha256(site.probe.read_bytes()).hexdigest()
    assert {(entry["uid"], entry["lease"], entry["sha256"]) for entry in entries} == {
        (os.geteuid(), name, digest)
    }
    for node in ("a", "b"):
        start, end = (entry for entry in entries if entry["node"] == node)
        assert (start["event"], end["event"]) == ("started", "ended") and start["time"] <= end[
            "time"
        ]
    assert audit.stat().st_mode & 0o077 == 0
