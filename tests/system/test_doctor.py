"""`fallow doctor`, on clusters that have each fault."""

import json
import re

import pytest

from harness import as_user, with_mounts
from slurm import FLAGS, HOOKS, Slurm
from users import ANN, make_site, site_executor


class Report:
    def __init__(self, site, *words, under=(), env=None):
        done = site.run(*under, "fallow", "doctor", "--json", *words, status=None, env=env)
        self.entries = json.loads(done.stdout)
        assert done.returncode == int(any(entry["level"] == "fault" for entry in self.entries))
        assert all(
            entry["remedy"] for entry in self.entries if entry["level"] in ("warning", "fault")
        )

    def says(self, level, check, pattern=""):
        """The nodes of the one finding that fits, whose text is "message -> remedy"."""
        (found,) = [
            entry
            for entry in self.entries
            if (entry["level"], entry["check"]) == (level, check)
            and re.search(pattern, f"{entry['message']} -> {entry['remedy']}", re.S)
        ] or [None]
        assert found, json.dumps(self.entries, indent=1)
        return found["nodes"]

    def faults(self):
        return [entry for entry in self.entries if entry["level"] == "fault"]


def with_device(state, link):
    """Shows an InfiniBand port that no driver is behind."""
    return with_mounts(
        f"""mount -t tmpfs tmpfs /sys/class; mkdir -p /sys/class/infiniband/mlx5_0/ports/1
        (cd /sys/class/infiniband/mlx5_0/ports/1; echo '{state}' >state; echo '{link}' >phys_state
         echo InfiniBand >link_layer; echo '200 Gb/sec' >rate)"""
    )


def test_with_no_config_it_tries_a_private_cluster(site):
    text = site.run("fallow", "doctor").stdout.decode()
    assert re.search(r"^ok +calls +.*a call works, over shm", text, re.M)
    assert "private cluster" in text and "\n0 faults" in text


def test_it_calls_each_node_and_names_those_that_fail_or_are_missing(site):
    site.manager()
    for name in ("n1", "n2", "n3"):
        site.executor(name, limits="rlimits", sandbox__allowed=["process", "bubblewrap"])
    site.executor("n4", network__transports=["verbs"], sandbox__allowed=["process"])
    site.run("fallow", "drain", "n3", "--reason", "bad fan")
    report = Report(site, "-w", "n[1-5]")
    assert report.says("ok", "calls", "over shm") == ["n1", "n2"]
    assert report.says("note", "calls", "bad fan") == ["n3"]
    assert report.says("fault", "calls", "verbs: neither end has a device") == ["n4"]
    assert report.says("fault", "executor", "no node of that name") == ["n5"]
    assert report.says("warning", "cgroups", "Delegate=yes")[:3] == ["n1", "n2", "n3"]
    assert report.says("warning", "sandboxes", "Install bubblewrap") == ["n4"]
    report.says("ok", "sandboxes", "bubblewrap")
    report.says("note", "transports", "^verbs is unusable.*no RDMA device")
    report.says("ok", "transports", "^fabric:tcp")
    assert Report(site, "--no-calls").faults() == []
    Report(site, "-w", "n3").says("warning", "calls", "no call could be made")
    assert "has no nodes" not in json.dumps(Report(site, "-w", "n5").entries)
    Report(site, "--config", "manager.toml", "--no-calls").says(
        "fault", "node config", "a manager's"
    )


def test_a_nodes_config_key_and_registration_are_checked(site):
    manager, executor = site.manager(), site.executor()
    assert Report(site, "--config", "node.toml").faults() == []
    executor.terminate()
    executor.wait()
    Report(site, "--config", "node.toml").says("fault", "executor", "Start fallow-executor")
    manager.terminate()
    manager.wait()
    Report(site, "--config", "node.toml").says("fault", "manager", "no manager answers")
    site.common["key_file"].unlink()
    Report(site, "--config", "node.toml").says("fault", "key", "no key at")
    (site.folder / "node.toml").write_text("\ncorse = 2\n")
    Report(site, "--config", "node.toml").says("fault", "node config", "node.toml:2.*cores")


def test_a_sandbox_that_is_there_and_does_not_work_is_not_offered(site):
    site.manager()
    (site.folder / "bin").mkdir()
    broken = site.folder / "bin/bwrap"
    broken.write_text("#!/bin/sh\necho 'bwrap: no permission to make a namespace' >&2; exit 1\n")
    broken.chmod(0o755)
    path = {"PATH": f"{broken.parent}:{site.env['PATH']}"}
    executor = site.executor(env=path, sandbox__allowed=["process", "bubblewrap"])
    Report(site).says("warning", "sandboxes", "it has none")
    assert re.search("bubblewrap is not offered.*no permission", executor.log.read_text(), re.S)


@pytest.mark.parametrize(
    "offset, level, words", [("+30", "warning", "ahead"), ("-10m", "fault", "behind")]
)
def test_a_clock_that_is_off_is_found(site, offset, level, words):
    preload = site.run("faketime", "now", "printenv", "LD_PRELOAD").stdout.decode().strip()
    fake = [f"LD_PRELOAD={preload}", f"FAKETIME={offset}", "FAKETIME_DONT_FAKE_MONOTONIC=1"]
    site.manager(under=["env", *fake, "FAKETIME_FORCE_MONOTONIC_FIX=0"])
    site.executor()
    report = Report(site)
    assert report.says(level, "clock", f"^the manager's clock is .* {words}.*NTP") == []
    assert report.says(level, "clock", "^its clock") == ["node"]


def test_an_executor_of_another_release_is_named(site):
    site.manager()
    release = site.run("fallow", "--version").stdout.split()[-1]
    other = re.sub(rb"^\d", b"9", release)
    (site.folder / "other").mkdir()
    for name in ("fallow-executor", "fallow-specialize", "fallow-worker"):
        copy = site.folder / "other" / name
        copy.write_bytes((site.prefix / "bin" / name).read_bytes().replace(release, other))
        copy.chmod(0o755)
    settings = {"name": "new", "manager": site.address}
    site.start_daemon(site.folder / "other/fallow-executor", "new", settings, "registered")
    site.executor("same")
    report = Report(site, "--no-calls")
    assert report.says("warning", "versions", f"is {other.decode()}.*Upgrade") == ["new"]
    assert report.says("ok", "versions", "the executor") == ["same"]


@pytest.mark.root
def test_devices_links_and_the_locked_memory_limit_are_checked(site):
    for state, link, remedy in (
        ("1: DOWN", "2: Polling", "cable"),
        ("2: INIT", "5: LinkUp", "opensm"),
    ):
        report = Report(site, "--no-calls", under=with_device(state, link))
        report.says("fault", "devices", f"mlx5_0 port 1 .* {state[3:]}.*{remedy}")
    in_a_job = ["prlimit", "--memlock=65536:65536", *as_user(ANN)]
    report = Report(site, "--no-calls", under=with_device("4: ACTIVE", "5: LinkUp") + in_a_job)
    report.says("ok", "devices", "ACTIVE, at 200 Gb")
    report.says("fault", "transports", "^verbs is unusable.*ibverbs-providers")
    report.says("warning", "locked memory", "64 KiB.*PropagateResourceLimitsExcept")


@pytest.mark.root
def test_munge_the_certificate_and_cgroup_rights_are_checked_at_a_site(site):
    make_site(site).manager()
    site_executor(site)
    report = Report(site, under=as_user(ANN))
    assert report.faults() == []
    report.says("ok", "MUNGE", str(ANN))
    report.says("ok", "calls")
    Report(site, "--config", "node.toml").says("ok", "cgroups", "may make them")
    hidden = with_mounts("mount -t tmpfs tmpfs /sys/fs/cgroup")
    Report(site, "--config", "node.toml", "--no-calls", under=hidden).says("fault", "cgroups")

    days = int(re.search(r"expires in (\d+)", json.dumps(report.entries))[1])
    site.run("faketime", f"-{days - 10} days", "fallow", "keys", site.folder)
    Report(site, "--no-calls").says("warning", "certificate", r"expires in \d\d? days.*fallow keys")
    site.run("faketime", f"-{days + 10} days", "fallow", "keys", site.folder)
    Report(site).says("fault", "certificate", "expired")

    site.run("fallow", "keys", site.folder)
    site.munged.terminate()
    site.munged.wait()
    Report(site).says("fault", "MUNGE", "munged")


@pytest.mark.root
def test_slurms_hooks_are_checked_on_the_node(site):
    prolog = site.folder / "prolog"
    prolog.write_text("#!/bin/sh\n/opt/fallow/share/fallow/deploy/slurm/prolog\n")
    prolog.chmod(0o755)
    slurm = Slurm(site, re.sub("Prolog=.*", f"Prolog={prolog}", HOOKS)).lend()

    def report():
        return Report(site, "--config", "n1.toml", "--no-calls")

    sound = report()
    assert sound.faults() == []
    is_old = slurm("scontrol", "--version").split()[-1] < "23.02.2"
    sound.says("ok" if is_old else "warning", "Slurm", "PrologFlags has Alloc")
    for script, words in (
        ("# /opt/fallow/bin/fallow-hook prolog", "nothing in Prolog"),
        ("/opt/gone/fallow-hook prolog", "not there"),
        ("/opt/fallow/bin/fallow-hook prolog --folder /run/other", "another folder"),
    ):
        prolog.write_text(f"#!/bin/sh\n{script}\n")
        report().says("fault", "Slurm", words)
    prolog.chmod(0o644)
    report().says("fault", "Slurm", r"chmod \+x")


@pytest.mark.root
@pytest.mark.parametrize("flags", [FLAGS, FLAGS + ",NoHold", "PrologFlags=Alloc"])
def test_flags_with_which_slurm_skips_prologs_are_warned_of_and_ours_are_not(site, flags):
    slurm = Slurm(site, HOOKS + flags).lend(poll_every="100ms")
    may_skip = flags != FLAGS and slurm("scontrol", "--version").split()[-1] < "23.02.2"
    assert site.lease().call("echo", "lent") == "lent"
    warnings = [entry for entry in Report(site).entries if entry["level"] == "warning"]
    assert sum("DeferBatch and not NoHold" in entry["remedy"] for entry in warnings) == may_skip
    assert slurm.manager.log.read_text().count("DeferBatch and not NoHold") == may_skip


@pytest.mark.root
def test_a_slurm_with_neither_the_plugin_nor_hooks_is_seen_on_the_node(site):
    Slurm(site, conf="").lend(observe_only=True)
    Report(site).says("ok", "Slurm", "no Prolog; run this on a node")
    report = Report(site, "--config", "n1.toml", "--no-calls")
    report.says("fault", "Slurm", "no Prolog, and .* does not list spank_fallow.so")
    report.says("fault", "Slurm", "no Epilog")
