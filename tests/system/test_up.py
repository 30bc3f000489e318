"""fallow up, in jobs of a Slurm that knows nothing of Fallow."""
import json

import pytest

from harness import as_user, eventually, is_alive
from slurm import Slurm, real_cores, this_machine
from users import ANN

pytestmark = pytest.mark.root


def shapes_in(listing):
    return [
        (node["name"].split(".")[0], node["cores"], node["memory"] >> 20)
        for node in json.loads(listing)
    ]


def test_a_batch_jobs_own_nodes_become_a_cluster_for_one_program(site):
    slurm = Slurm(site, conf="", nodes=3)
    (work := site.folder / "work").mkdir()
    work.chmod(0o777)
    (work / "job").write_text(
        f"""#!/bin/sh
        fallow up -- sh -c 'fallow nodes --json >nodes
            echo workers | {site.prefix}/tests/driver {site.probe} workers=2; exit 7'
        echo status $?
        squeue --noheader --steps --format=%j >steps
        """
    )
    slurm(
        *as_user(ANN), "sbatch", "-w", "n[2-3]", "-N2", "--mem=600", "-Dwork", "-oout", "work/job"
    )
    eventually(lambda: not slurm.queue())
    ready, workers, status = (work / "out").read_text().splitlines()
    assert (ready, status) == ("ok ", "status 7")
    assert shapes_in((work / "nodes").read_text()) == [("n2", 1, 600), ("n3", 1, 600)]
    assert not any(is_alive(worker.split("|")[1]) for worker in workers.split()[1:])
    assert (work / "steps").read_text() == "batch\n"


def test_under_salloc_it_lends_all_that_the_job_has_however_its_tasks_are_laid_out(site):
    slurm = Slurm(site, conf="", nodes=2)
    up = ["fallow", "up", "--", "fallow", "nodes", "--json"]
    most = min(4, len(real_cores()))
    lent = shapes_in(slurm("salloc", "-n5", "--distribution=block", *up))
    assert lent == [("n1", most, 1024), ("n2", 1, 256)]
    assert shapes_in(slurm("salloc", "--mem=0", *up)) == [("n1", 1, 4096)]
    assert "heterogeneous" in site.run("salloc", "-n1", ":", "-n1", *up, status=2).said
    # The program may start steps of its own, and has the terminal's input.
    assert slurm("salloc", "-N2", "fallow", "up", "--", "srun", "cat", input=b"x\n") == "x\nx"


def test_where_jobs_are_bound_workers_get_the_jobs_cores(site):
    slurm = Slurm(site, conf="TaskPlugin=task/affinity", node=this_machine())
    if len(real_cores()) > 1:
        slurm.job("--threads-per-core=1")
    ask = "grep Cpus_allowed_list /proc/self/status"
    script = f"srun --input=none {ask}; fallow up -- fallow invoke {site.probe} shell"
    jobs, workers = slurm("salloc", "-n1", "sh", "-c", script, input=ask.encode()).splitlines()
    assert jobs == workers


def test_it_fails_with_the_cause_and_leaves_nothing_when_killed(site):
    assert "not a Slurm job" in site.run("fallow", "up", "--", "true", status=2).said
    spoiler = site.folder / "spoiler"
    spoiler.write_text("#!/bin/sh\n[ $SLURMD_NODENAME != n2 ] || echo export SLURM_CPUS_ON_NODE=0")
    spoiler.chmod(0o755)
    slurm = Slurm(site, conf=f"TaskProlog={spoiler}", nodes=2)
    said = site.run("salloc", "-N2", "fallow", "up", "--", "true", status=1).said
    assert "before the job's nodes had joined" in said and "fallow-executor: " in said

    steps = "squeue --noheader --steps --format=%j"
    script = f"""fallow up -- sh -c '{steps}; kill -KILL $PPID'
        for try in $(seq 900); do [ -n "$({steps})" ] || exit 0; sleep 0.1; done; exit 1"""
    assert slurm("salloc", "-wn1", "sh", "-c", script) == "fallow"
