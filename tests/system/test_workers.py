"""What a worker sees, and how its code reaches it."""
import os
from pathlib import Path

import pytest

from harness import descendants, eventually, status_of, with_mounts

USER = """
const char* word(void);
FALLOW_FUNCTION(say) { memcpy(fallow_reply(call, 5), word(), 5); return 0; }
"""


def with_dependency(site, *flags):
    site.compile('const char* word(void) { return "found"; }', "deps/libword.so")
    return site.compile(USER, "user.so", "-Ldeps", "-lword", *flags)


def test_a_dependency_is_found_through_the_callers_library_path(cluster):
    code = with_dependency(cluster)
    said = cluster.run("fallow", "invoke", code, "say", status=1).said
    assert "libword.so" in said and "LD_LIBRARY_PATH" in said
    for path in (str(cluster.folder / "deps"), "deps"):
        done = cluster.run("fallow", "invoke", code, "say", env={"LD_LIBRARY_PATH": path})
        assert done.stdout == b"found"


def test_a_dependency_is_found_beside_the_library(cluster):
    code = with_dependency(cluster, "-Wl,-rpath,$ORIGIN/deps")
    assert cluster.run("fallow", "invoke", code, "say", cwd="/").stdout == b"found"


def test_a_worker_has_the_callers_folder_umask_and_environment(site):
    site.manager()
    site.executor(env={"DAEMONS_OWN": "x"})
    (site.folder / "data").mkdir()
    (site.folder / "data/table.txt").write_text("relative ")
    script = b'cat table.txt; umask; echo "$MINE/$SLURM_JOB_ID/$DAEMONS_OWN"'
    done = site.run(
        "fallow",
        "invoke",
        site.probe,
        "shell",
        input=script,
        umask=0o027,
        cwd=site.folder / "data",
        env={"MINE": "a b", "SLURM_JOB_ID": "7"},
    )
    assert done.stdout == b"relative 0027\na b//\n"


def test_openmp_uses_the_workers_cores_unless_told_otherwise(site):
    site.manager()
    site.executor(cores=3)
    code = site.compile(
        """#include <omp.h>
        FALLOW_FUNCTION(threads) {
          *(char*)fallow_reply(call, 1) = '0' + omp_get_max_threads();
          return 0;
        }""",
        "omp.so",
        "-fopenmp",
    )
    invoke = ["fallow", "invoke", code, "threads"]
    assert site.run(*invoke).stdout == b"1"
    assert site.run(*invoke, "--cores", 3).stdout == b"3"
    assert site.run(*invoke, env={"OMP_NUM_THREADS": "5"}).stdout == b"5"


@pytest.mark.root
def test_no_shared_file_system_is_needed(site):
    own = site.folder / "own"
    own.mkdir()
    (own / "probe.so").write_bytes(site.probe.read_bytes())
    site.manager()
    site.executor(under=with_mounts(f"mount -t tmpfs none {own}"))
    (own / "deeper").mkdir()
    done = site.run(
        "fallow",
        "invoke",
        "../probe.so",
        "shell",
        input=f"ls {own}; echo ran".encode(),
        cwd=own / "deeper",
    )
    assert done.stdout == b"ran\n"


def test_a_library_crosses_once_for_each_node_and_again_when_rebuilt(site):
    site.manager()
    nodes = [site.executor(name, cores=4) for name in ("a", "b")]
    source = """const char ballast[20000000] = {1};
        FALLOW_FUNCTION(version) { *(char*)fallow_reply(call, 1) = '%d'; return 0; }"""
    for version in (1, 2):
        code = site.compile(source % version, "code.so")
        leases = [site.lease(code, workers=2, ready=False) for _ in range(4)]
        for lease in leases:
            lease.answer()
        for lease in leases:
            assert lease.call("version") == str(version)
            lease.release()
        site.lease(code, workers=8).release()
        assert [node.log.read_text().count("fetching") for node in nodes] == [version, version]


def test_a_lease_gets_a_spare_and_the_spare_is_replaced(site):
    site.manager()
    executor = site.executor(spare_workers=3)

    def workers():
        return {
            pid
            for pid in descendants(executor.pid)
            if status_of(pid).get("Name") == "fallow-worker"
        }

    eventually(lambda: len(workers()) == 3)
    spares = workers()
    lease = site.lease()
    assert lease.workers()[0]["pid"] in spares
    eventually(lambda: len(workers()) == 4)


def test_calls_ranks_and_memory_go_over_tcp_with_no_libfabric(site):
    site.env["FI_PROVIDER"] = "none"
    site.manager()
    site.executor(network__transports=["verbs", "fabric", "tcp"])
    lease = site.lease(workers=2, memory="512M")
    assert lease.ask("group census").endswith("1 of 2: 1")
    store = int(lease.ask("memory lease 1M").split()[1])
    lease.ask("memory write far")
    assert lease.ask("group recall 3") == "far, far"
    assert [worker["transport"] for worker in lease.workers()] == ["tcp", "tcp"]
    for pid in [store, lease.process.pid, *(worker["pid"] for worker in lease.workers())]:
        assert "libfabric" not in Path(f"/proc/{pid}/maps").read_text()


def test_a_worker_loads_neither_grpc_nor_libfabric_and_leaves_nothing_in_dev_shm(cluster):
    before = set(os.listdir("/dev/shm"))
    lease = cluster.lease()
    maps = Path(f"/proc/{lease.workers()[0]['pid']}/maps").read_text()
    assert "fallow-channel" in maps
    assert not any(name in maps for name in ("grpc", "protobuf", "libfabric"))
    assert set(os.listdir("/dev/shm")) <= before


def test_an_executor_keeps_within_its_cpus(site):
    cpu = max(os.sched_getaffinity(0))
    site.manager()
    site.executor(cores=0, under=["taskset", "--cpu-list", cpu])
    assert site.listing("nodes")[0]["cores"] == 1
    assert status_of(site.lease().workers()[0]["pid"])["Cpus_allowed_list"] == str(cpu)


def test_an_executor_counts_cores_and_numa_nodes_and_not_threads(site):
    site.manager()
    site.executor(cores=0, env={"HWLOC_SYNTHETIC": "package:2 [numa] core:4 pu:2"})
    node = site.listing("nodes")[0]
    assert (node["cores"], node["numa_nodes"]) == (8, 2)
