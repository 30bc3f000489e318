"""Pilot mode: an ordinary user, and a Slurm that knows nothing of Fallow."""
import re
import shlex
import signal
import subprocess

import pytest

from harness import PATIENCE, as_user, eventually, is_alive, paths_below
from slurm import Slurm, list_living, read_line, start_waiting
from users import ANN

pytestmark = pytest.mark.root


def cluster_for_ann(site, conf="", nodes=2):
    slurm = Slurm(site, conf, nodes=nodes)
    slurm.home = site.folder / "ann's home 100%"
    slurm.home.mkdir()
    slurm("chown", ANN, slurm.home)
    site.env["HOME"] = str(slurm.home)
    return slurm


def serve(site, *options):
    command = [*as_user(ANN), "fallow", "pilot", "--memory=1G", *options]
    pilot = site.start("pilot", *command, stdout=subprocess.PIPE)
    site.env |= dict(word.split("=", 1) for word in shlex.split(read_line(pilot))[1:])
    return pilot


def lease_of_ann(site, **options):
    return site.lease(under=as_user(ANN), **options)


def test_one_command_runs_a_program_on_pilots_with_the_users_options_and_leaves_nothing(site):
    slurm = cluster_for_ann(site, "PartitionName=short Nodes=n2")
    options = ["-A", "physics", "-p", "short", "--sbatch=--comment=it's $mine", "--time=7m"]
    call = ["fallow", "invoke", site.probe, "shell"]
    ask = f"id -un; SLURM_CONF={site.env['SLURM_CONF']} squeue -ho '%a %P %N %k %l %C'".encode()
    said = slurm(*as_user(ANN), "fallow", "pilot", "--cores=2", *options, "--", *call, input=ask)
    assert said == "ann\nphysics short n2 it's $mine 7:00 2"
    eventually(lambda: not slurm.queue())
    assert {path.name for path in paths_below(slurm.home, "*.log")} <= {"audit.log"}


def test_pilots_come_when_leases_wait_within_the_limit_and_go_when_idle(site):
    slurm = cluster_for_ann(site)
    pilot = serve(site, "--cores=2", "--max-pilots=3", "--idle=1s")
    for options, why in (
        (dict(cores=3), "2 cores"),
        (dict(memory="2G"), "1 GiB"),
        (dict(workers=7), "room for 6"),
    ):
        said = lease_of_ann(site, ready=False, **options).failure(None)
        assert said.startswith("never_fits") and why in said
    assert slurm.queue("--states=all") == []

    first = lease_of_ann(site, workers=3)
    assert len(slurm.queue()) == 2
    second = lease_of_ann(site, workers=6, min_workers=3)
    assert "limit of 3 pilots" in lease_of_ann(site, wait="1s", ready=False).failure(None)
    assert len(slurm.queue("--states=all")) == 3
    first.release()
    eventually(lambda: len(second.workers()) == 6)
    second.release()
    eventually(lambda: not slurm.queue())

    # One that is still queued goes with its manager.
    slurm.job("--nodes=2", "--ntasks=2", "--exclusive")
    waiting = lease_of_ann(site, ready=False)
    eventually(lambda: "is queued (Resources)" in waiting.log.read_text(), PATIENCE)
    pilot.send_signal(signal.SIGINT)
    assert pilot.wait(PATIENCE) == 0
    assert slurm.queue("--user=ann") == []


def test_a_failing_sbatch_backs_off_and_its_message_reaches_the_waiting_user(site):
    slurm = cluster_for_ann(
        site, "PartitionName=lab Nodes=ALL AllowGroups=olga\nEnforcePartLimits=ALL"
    )
    pilot = serve(site, "-p", "lab")
    said = lease_of_ann(site, wait="1s", ready=False).failure(None)
    assert "sbatch" in said and "not permitted to use this partition" in said
    waiting = lease_of_ann(site, ready=False)
    eventually(lambda: "not permitted" in waiting.log.read_text())
    slurm("scontrol", "update", "partition=lab", "allowgroups=physics")
    waiting.answer()
    # With no pause there would have been hundreds.
    assert 1 <= pilot.log.read_text().count("could not be submitted") <= 6


def test_a_pilot_that_cannot_start_tells_the_waiting_user_why(site):
    slurm = cluster_for_ann(site)
    serve(site)
    # As if the nodes had another home.
    (slurm.home / ".config/fallow/cluster.key").rename(site.folder / "key")
    waiting = lease_of_ann(site, ready=False, env={"FALLOW_KEY_FILE": str(site.folder / "key")})
    eventually(lambda: re.search("ended before it lent.*cluster.key", waiting.log.read_text()))
    assert len(slurm.queue("--states=all")) <= 6


@pytest.mark.parametrize("grace", [0, 600])
def test_a_preempted_pilot_leaves_at_once_and_repeatable_calls_go_on_elsewhere(site, grace):
    conf = "PreemptType=preempt/partition_prio\nPreemptMode=CANCEL\nKillWait=600\n"
    conf += f"PartitionName=spare Nodes=ALL PriorityTier=1 GraceTime={grace}"
    slurm = cluster_for_ann(site, conf)
    serve(site, "-p", "spare")
    lease = lease_of_ann(site)
    lease.ask("repeatable")
    lease.call("exit_on_sigterm")
    gate = slurm.home / "gate"
    (worker,) = start_waiting(lease, gate, 1)
    eventually(lambda: "fallow-watch" in slurm("squeue", "--steps", "--format=%j"))
    node = lease.workers()[0]["node"].split(".")[0]

    assert slurm.job("-w", node, "-c4", first=list_living(worker)).said == []
    eventually(lambda: len(gate.read_text().split()) == 2)
    gate.unlink()
    assert int(lease.ask("get")) != worker and not lease.workers()[0]["node"].startswith(node)


def test_a_pilot_near_its_time_limit_finishes_its_calls_and_is_replaced(site):
    slurm = cluster_for_ann(site)
    serve(site, "--cores=1", "--time=10m")
    lease = lease_of_ann(site)
    gate = slurm.home / "gate"
    (worker,) = start_waiting(lease, gate, 1)
    (old,) = slurm.queue()
    slurm("scontrol", "update", f"job={old}", "timelimit=2")

    def reasons():
        return [node["reason"] for node in site.listing("nodes", under=as_user(ANN))]

    eventually(lambda: reasons() == ["its Slurm job is near its time limit"])
    lease.ask("submit echo next")
    gate.unlink()
    assert int(lease.ask("get")) == worker and lease.ask("get") == "next"
    assert not is_alive(worker)
    eventually(lambda: old not in slurm.queue())


def test_wrong_options_and_a_missing_slurm_are_refused_before_anything_is_submitted(site):
    assert (
        "use `fallow local`"
        in site.run("fallow", "pilot", status=1, env={"PATH": f"{site.prefix}/bin"}).said
    )
    slurm = cluster_for_ann(site)
    for option, words in (
        ("--time=30", "unit"),
        ("--max-pilots=0", "--max-pilots"),
        ("--sbatch=--clusters=other", "leave out"),
        ("--sbatch=script.sh", "one of sbatch's options"),
        ("--partition=nope", "Check the partition"),
    ):
        assert words in site.run("fallow", "pilot", option, "--", "true", status=2).said
    named = ["fallow", "invoke", site.probe, "echo", "-w", "n1"]
    assert "--sbatch=--nodelist" in site.run("fallow", "pilot", "--", *named, status=1).said
    assert slurm.queue("--states=all") == []
