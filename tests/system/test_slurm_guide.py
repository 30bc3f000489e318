"""Follows docs/slurm.md, command for command, on a machine that is head, node and login node."""
import re

import pytest

from harness import ROOT, as_user
from slurm import Slurm, list_living, pids_of, this_machine
from users import ANN

pytestmark = pytest.mark.root

MACHINE = """
ip link add ib0 type veth peer name ib1
ip address add 192.0.2.1/24 dev ib0
ip link set ib0 up; ip link set ib1 up
echo 192.0.2.1 head >>/etc/hosts
mkdir -p /etc/slurm /run/munge /run/bin home
ln -sf $SLURM_CONF /etc/slurm/slurm.conf
ln -s {munge} /run/munge/munge.socket.2
ln -sf $(dirname $SLURM_CONF)/plugstack.conf /etc/slurm/plugstack.conf
mkdir /run/lib /run/lib-work
mount -t overlay -o lowerdir=/usr/lib,upperdir=/run/lib,workdir=/run/lib-work overlay /usr/lib
ln -s /bin/true /run/bin/systemctl
chown {ann} home
"""


def start_unit(site, name):
    """No test may start a systemd, so this has it check the unit, and runs the unit's command."""
    unit = f"/etc/systemd/system/{name}.service"
    assert name not in site.run("systemd-analyze", "verify", "--man=no", unit).said
    command = re.search(r"^ExecStart=(.*)", site.run("cat", unit).stdout.decode(), re.M)[1]
    site.start(name, "unshare", "--uts", "env", "-C/", "sh", "-c", f"hostname n1; exec {command}")


def test_the_operators_page_leads_from_nothing_to_a_first_call(site):
    slurm = Slurm(site, conf="", node=this_machine())
    site.env["PATH"] = "/run/bin:/usr/sbin:/usr/bin"
    slurm("sh", "-ec", MACHINE.format(munge=slurm.munge_socket, ann=ANN))
    page = (ROOT / "docs/slurm.md").read_text()
    *as_root, as_a_user = re.findall(r"```sh\n(.*?)```", page, re.S)
    for step in as_root:
        slurm("sh", "-ec", step)
        if "executor.toml" in step:
            # These cores are not idle, and workers would starve on them.
            slurm("sh", "-ec", "echo worker_nice = 0 >>/etc/fallow/executor.toml")
        for name in re.findall(r"systemctl enable --now (\S+)", step):
            start_unit(site, name)
        if "systemctl restart slurmd" in step:
            slurm.restart_slurmd()

    said = slurm(*as_user(ANN), "env", "-C", "home", "sh", "-ec", as_a_user)
    assert said.startswith("idle cores") and re.search(r"\nn1 .*192.0.2.1.* lending", said)

    site.env["PATH"] += ":/opt/fallow/bin"
    lease = site.lease(under=as_user(ANN), workers=slurm.node()["cores"])
    job = slurm.job("--exclusive", under=as_user(ANN), first=list_living(*pids_of(lease)))
    assert job.said == []
    job.end()
    assert lease.call("shell", "id -un") == "ann\n"
