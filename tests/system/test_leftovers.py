"""At a site, a lease leaves nothing behind, and harms no job."""

import os
from pathlib import Path

import pytest

from harness import PATIENCE, as_user, descriptors_of, eventually, paths_below
from slurm import Slurm
from test_usage import calls_of
from users import ANN, BOB, fallow_as, make_site, site_executor

pytestmark = pytest.mark.root

PLACES = "/tmp /var/tmp /dev/shm".split()


def small_disk(site, size):
    folder = site.folder / "scratch"
    return f"mkdir -p {folder}; mount -t tmpfs -o size={size},mode=755 none {folder}"


def test_a_lease_has_its_own_temporary_folders_and_ipc_which_end_with_it(site):
    make_site(site).manager()
    site_executor(site, cores=4)
    name = site.folder.name + "-left"
    paths = " ".join(f"{place}/{name}" for place in PLACES)
    look = f"ls {paths} 2>/dev/null | wc -l; ipcs -m | grep -c 12345; true"
    lease = site.lease(under=as_user(ANN), workers=2)
    lease.call("shell", f"touch {paths}; ipcmk -M 12345 -p 666")
    for _ in range(4):
        lease.ask(f"submit shell sleep 0.1; {look}")
    assert {lease.ask("get") for _ in range(4)} == {"3\n1\n"}
    for user in (ANN, BOB):
        assert site.lease(under=as_user(user)).call("shell", look) == "0\n0\n"
    assert site.run("sh", "-c", look).stdout == b"0\n0\n"
    lease.release()
    eventually(lambda: not paths_below(site.folder / "scratch", name))


def test_a_working_directory_and_files_in_tmp_still_work(site):
    make_site(site).manager()
    site_executor(site)
    (work := site.folder / "work").mkdir()
    os.chown(work, ANN, ANN)
    (work / "lines").write_text("made")
    fallow_as(site, ANN, "run", "--each-line", "lines", "--", "touch", cwd=work)
    assert (work / "made").stat().st_uid == ANN


@pytest.mark.parametrize("folder", ["$TMPDIR", "/var/tmp"])
def test_a_worker_that_fills_its_scratch_is_stopped_and_its_neighbour_is_not(site, folder):
    make_site(site).manager()
    site_executor(site, scratch_per_core="8M")
    neighbour, lease = site.lease(under=as_user(BOB)), site.lease(under=as_user(ANN))
    pid = neighbour.call("pid")
    said = lease.failure(f"call shell head -c 20M /dev/zero >{folder}/big; sleep 600")
    assert "temporary files passed its limit of 8 MiB" in said
    assert neighbour.call("pid") == pid


def test_a_node_lends_nothing_while_its_disk_is_nearly_full(site):
    make_site(site).manager()
    executor = site_executor(site, mounts=small_disk(site, "64M"), scratch_floor="32M")
    lease = site.lease(under=as_user(ANN))
    lease.start_spinning()
    filler = Path(f"/proc/{executor.pid}/root{site.folder}/scratch/filler")
    filler.write_bytes(bytes(40 << 20))
    assert lease.failure().startswith("reclaimed")
    eventually(lambda: "scratch disk" in (site.listing("nodes")[0]["reason"] or ""))
    filler.unlink()
    assert lease.call("echo", "back") == "back"


def test_a_job_starts_with_no_workers_files_or_code_on_its_node(site):
    slurm = Slurm(site)
    slurm.as_site()
    slurm.start_manager()
    executor = slurm.start_executor(scratch=site.folder / "scratch")

    def cached():
        return [name for name in descriptors_of(executor.pid).values() if "fallow-code" in name]

    lease = site.lease(under=as_user(ANN))
    lease.call("shell", "cd $TMPDIR; seq 20000 | xargs touch; cd /var/tmp; touch 1 2 3")
    assert cached()
    job = slurm.job(
        "-c4", "--mem=0", first=f"find {site.folder}/scratch -name '[0-9]*' -type f | wc -l"
    )
    assert job.said == ["0"] and not cached()


def test_usage_outlasts_a_restart_of_the_executor_while_the_manager_is_away(site):
    manager = site.manager()
    executor = site.executor()
    lease = site.lease()
    manager.terminate()
    manager.wait(PATIENCE)
    for _ in range(24):
        lease.call("echo")
    lease.release()
    executor.terminate()
    executor.wait(PATIENCE)
    site.manager()
    site.executor()
    eventually(lambda: calls_of(site) == 24)
    eventually(lambda: not paths_below(site.folder, "unsent*"))


def test_a_manager_with_a_new_database_learns_that_all_is_drained(site):
    manager = site.manager()
    site.executor()
    site.run("fallow", "drain", "--all", "--reason", "repairs")
    manager.terminate()
    manager.wait(PATIENCE)
    site.manager(usage__database=site.folder / "new.db")
    eventually(lambda: site.listing("nodes"))
    said = site.run("fallow", "invoke", site.probe, "echo", "--wait=100ms", status=1).said
    assert "repairs" in said
    site.run("fallow", "resume", "--all")
    site.run("fallow", "invoke", site.probe, "echo")


def test_a_quota_of_no_cores_bars_its_user_alone(site):
    make_site(site).manager(**{f"quotas__users__{ANN}__cores": 0, "quotas__cores": 0})
    site_executor(site)
    assert "quota" in fallow_as(site, ANN, "invoke", site.probe, "echo", status=1).said
    fallow_as(site, BOB, "invoke", site.probe, "echo")
