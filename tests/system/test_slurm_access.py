"""Who may lease what at a Slurm site, and how an operator stops the lending."""
import signal

import pytest

from harness import as_user, eventually, is_alive, suspend
from slurm import HOOKS, Slurm, list_living
from users import ANN, BOB, OLGA, fallow_as

pytestmark = pytest.mark.root

ENFORCED = "AccountingStorageEnforce=associations,limits,qos\nEnforcePartLimits=ALL"
PARTITIONS = """
PartitionName=lab Nodes=n1 AllowGroups=physics
PartitionName=paid Nodes=n1 AllowAccounts=rich
PartitionName=free Nodes=n1 DenyAccounts=rich
PartitionName=gold Nodes=n2 AllowQos=gold
PartitionName=plain Nodes=n2 DenyQos=Normal
PartitionName=admin Nodes=n2 RootOnly=YES
"""
ACCOUNTS = """
add qos gold
add account rich,poor,barred
add account heir parent=rich
add user ann account=poor,rich,heir defaultaccount=poor
add user bob account=poor,barred defaultaccount=poor
add user bob account=rich partition=paid
modify user ann account=rich set qos+=gold
modify account barred set grpsubmitjobs=0
"""


@pytest.fixture
def accounted(site):
    slurm = Slurm(site, HOOKS + ENFORCED, nodes=2, accounting=True)
    for line in ACCOUNTS.strip().splitlines():
        slurm("sacctmgr", "--immediate", *line.split())
    for line in PARTITIONS.strip().splitlines():
        slurm("scontrol", "create", *line.split())
    slurm.as_site()
    return slurm


def test_a_lease_is_allowed_just_where_slurm_would_take_the_job(accounted, site):
    accounted.lend()

    def succeeds(uid, *command):
        return site.run(*as_user(uid), *command, status=None).returncode == 0

    verdicts = {}
    for uid, account in [
        (ANN, ""),
        (ANN, "RICH"),
        (ANN, "heir"),
        (ANN, "barred"),
        (BOB, ""),
        (BOB, "rich"),
        (BOB, "barred"),
        (OLGA, ""),
    ]:
        for partition in ("main", "lab", "paid", "free", "gold", "plain", "admin"):
            terms = ["-p", partition] + ["-A", account] * bool(account)
            submit = ["sbatch", "--hold", "--wrap=true", *terms]
            verdicts[uid, account, partition] = (
                any(succeeds(uid, *submit, "--qos", qos) for qos in ("normal", "gold")),
                succeeds(uid, "fallow", "invoke", site.probe, "echo", *terms),
            )
    assert {case: pair for case, pair in verdicts.items() if pair[0] != pair[1]} == {}
    assert 10 < sum(slurms for slurms, _ in verdicts.values()) < len(verdicts) - 10


def test_refusals_name_the_rule_and_usage_is_by_account(accounted, site):
    accounted.lend(partitions=["lab", "gold"], accounts_every="200ms")

    def lease(uid, **options):
        return site.lease(under=as_user(uid), ready=False, **options)

    assert "Choose from: heir, poor, rich" in lease(ANN, account="x").failure(None)
    assert "'olga' has no account" in lease(OLGA).failure(None)
    assert "only for the groups physics" in lease(BOB).failure(None)
    assert "lends no partition 'main'" in lease(ANN, partition="main").failure(None)
    # Of the two nodes, her default account may use one.
    assert "never_fits" in lease(ANN, workers=5).failure(None)
    wide = site.lease(under=as_user(ANN), workers=5, env={"SBATCH_ACCOUNT": "rich"})
    assert [entry["account"] for entry in site.listing("leases")] == ["rich"]
    wide.call("echo")
    wide.release()
    for _ in range(2):
        fallow_as(site, ANN, "invoke", site.probe, "echo")

    def calls(*words):
        return {row["account"]: row["calls"] for row in site.listing("usage", *words)}

    eventually(lambda: calls("--by-account") == {"poor": 2, "rich": 1})
    assert calls("--by-lease", "-A", "rich") == {"rich": 1}
    assert site.listing("usage", "--by-account", under=as_user(BOB)) == []
    assert '"account":"rich"' in site.stored["audit_log"].read_text()

    accounted("sacctmgr", "--immediate", "add", "user", "olga", "account=poor")
    eventually(lambda: "has no account" not in lease(OLGA).failure(None))

    held = site.lease(under=as_user(ANN), account="heir", time_limit="1h")
    held.ask("extend 1m")
    accounted("sacctmgr", "--immediate", "delete", "user", "ann", "account=heir")
    eventually(lambda: "not one of your" in lease(ANN, account="heir", workers=9).failure(None))
    assert "not one of your" in held.failure("extend 1m")


def test_a_site_can_keep_users_off_each_others_nodes(site):
    slurm = Slurm(site, nodes=2)
    slurm.as_site()
    slurm.lend(one_user_per_node=True)
    anns, bobs = (site.lease(under=as_user(uid)) for uid in (ANN, BOB))
    (ann,), (bob,) = anns.workers(), bobs.workers()
    assert ann["node"] != bob["node"]
    assert "no_capacity" in site.lease(under=as_user(OLGA), wait="0s", ready=False).failure(None)

    # Whichever core her job gets, it has his node to itself.
    job = slurm.job("-w", bob["node"], under=as_user(ANN), first=list_living(bob["pid"]))
    assert job.said == []
    assert len(site.lease(under=as_user(ANN), workers=3).workers()) == 3
    assert bobs.workers() == []


def test_one_command_stops_all_lending_until_it_is_undone(site):
    slurm = Slurm(site, nodes=2).lend()
    lease = site.lease(workers=8)
    lease.ask("repeatable")
    pids = [worker["pid"] for worker in lease.workers()]
    assert "give a NODE, or --all" in site.run("fallow", "drain", status=2).said
    slurm("fallow", "drain", "n1", "--now")
    eventually(lambda: {worker["node"] for worker in lease.workers()} == {"n2"})
    slurm("fallow", "drain", "--all", "--now", "--reason", "benchmark day")
    eventually(lambda: not any(map(is_alive, pids)))
    eventually(lambda: not lease.workers())  # Or the call may go to one, and be lost with its node.
    lease.ask("submit echo later")

    for daemon in (slurm.manager, *slurm.executors.values()):
        daemon.kill()
        daemon.wait()
    slurm.lend()
    assert "benchmark day" in site.lease(wait="0s", ready=False).failure(None)
    assert slurm("fallow", "nodes").count("benchmark day") >= 1
    assert "n1 still lends nothing" in site.run("fallow", "resume", "--all").said
    assert lease.ask("get") == "later"
    eventually(lambda: len(lease.workers()) == 4)
    assert slurm.node("n1")["drained"] and not slurm.node("n2")["drained"]


def test_a_node_that_was_out_of_touch_gives_its_workers_back_when_it_returns(site):
    site.manager(heartbeat_timeout="500ms")
    executor = site.executor()
    worker = site.lease().workers()[0]["pid"]
    suspend(executor.pid)
    eventually(lambda: not site.listing("nodes"))
    site.run("fallow", "drain", "--all", "--now")
    executor.send_signal(signal.SIGCONT)
    eventually(lambda: not is_alive(worker))
