"""What a worker is, and sees, in each sandbox."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from harness import ROOT, as_user, eventually, is_alive, status_of
from images import HEADER, LEVEL, base_of, build, invoke, make_root, probe_image, refusal, tool
from slurm import Slurm, list_living
from users import ANN, PHYSICS, make_site, site_executor

LIBC = (
    HEADER
    + """#include <gnu/libc-version.h>
    #include <stdexcept>
    FALLOW_FUNCTION(libc) { return say(call, gnu_get_libc_version()); }
    FALLOW_FUNCTION(raise) { throw std::runtime_error("up"); }"""
)


@pytest.fixture(params=["bubblewrap", "crun", "runc", "apptainer"])
def sandbox(request, site):
    """Its name for a lease. The executor finds only that one of the OCI runtimes."""
    if request.param == "apptainer":
        tool("apptainer")
    if request.param == "runc":
        (folder := site.folder / "path").mkdir()
        for program in Path("/usr/bin").iterdir():
            if program.name != "crun":
                (folder / program.name).symlink_to(program)
        site.env["PATH"] = f"{site.prefix}/bin:{folder}:/usr/sbin"
    return "oci" if "run" in request.param else request.param


@pytest.mark.root
def test_a_worker_is_its_user_and_sees_the_image_and_what_was_asked_for(site, sandbox):
    code = probe_image(
        site,
        "--base",
        base_of(make_root(site.folder / "root"), "PATH=/bin", "WHOSE=image", "OTHER=image"),
    )
    make_site(site).manager()
    site_executor(site)
    for name in ("shown, too", "kept"):
        (site.folder / name).mkdir()
        (site.folder / name).chmod(0o777)
        (site.folder / name / "file").write_text(name)
    shown = site.folder / "shown, too"
    env = {"WHOSE": "caller", "MINE": "caller", "LD_PRELOAD": "libm.so.6"}
    lease = site.lease(
        code,
        under=as_user(ANN),
        env=env,
        sandbox=sandbox,
        environment="OTHER=lease",
        mount=[shown, f"{site.folder}/kept:/etc/new/kept:ro"],
    )

    def shell(script):
        return lease.call("shell", f"({script}) 2>/dev/null || echo no").split("\n")[:-1]

    status = status_of(pid := lease.workers()[0]["pid"])
    assert status["Name"] == "fallow-worker" and set(status["Uid"].split()) == {str(ANN)}
    assert str(PHYSICS) in status["Groups"] and int(status["CapEff"], 16) == 0
    assert "fallow-executor" in Path(f"/proc/{pid}/cgroup").read_text()
    assert shell("id -u; cat /etc/motd; echo $WHOSE $OTHER $MINE $LD_PRELOAD") == [
        str(ANN),
        "the image's",
        "image lease caller",
    ]
    assert shell(f"cat /etc/new/kept/file; echo; touch '{shown}/made' $TMPDIR/x") == ["kept"]
    assert (shown / "made").stat().st_uid == ANN
    for script in (
        "touch /etc/new/kept/made",
        "touch /usr/bin/made",
        "touch /fallow/made",
        "touch /.fallow/kit/made",
        f"ls {site.folder}/kept",
        f"ls {site.prefix}",
        "ls /usr/share",
        f"ls -d /proc/{pid}/fd/*/..",
        f"ls /proc/{lease.process.pid}/root/",
    ):
        assert shell(script) == ["no"], script


def test_ranks_in_sandboxes_reach_each_other_and_leased_memory(site, sandbox):
    site.manager()
    site.executor()
    lease = site.lease(probe_image(site), sandbox=sandbox, workers=2, memory="1G")
    assert lease.ask("group census") == "0 of 2: 1, 1 of 2: 1"
    lease.ask("memory lease 1M")
    lease.ask("memory write in")
    assert lease.call("recall", "2") == "in" and lease.log.read_text() == ""


def test_calls_crashes_limits_and_ends_are_as_without_a_sandbox(site, sandbox, transport):
    code = probe_image(site, "--base", base_of(make_root(site.folder / "root")))
    site.manager()
    executor = site.executor()
    lease = site.lease(code, sandbox=sandbox, transport=transport, memory="256M", mount=site.folder)
    assert lease.ask("expose") == str(1 << 20)
    if transport == "shm":
        assert "fallow-buffers" in Path(f"/proc/{lease.workers()[0]['pid']}/maps").read_text()
    assert "SIGSEGV" in lease.failure("call crash")
    assert lease.failure("call hoard 1000").startswith("out_of_memory")
    child = int(lease.call("shell", "sleep 600 >/dev/null & echo $!"))
    worker = lease.start_spinning()
    os.kill(worker, signal.SIGKILL)
    assert "SIGKILL" in lease.failure()
    eventually(lambda: not is_alive(child))

    worker = lease.start_spinning()
    executor.kill()
    assert lease.failure().startswith("node_lost")
    eventually(lambda: not is_alive(worker))


@pytest.mark.parametrize("glibc", [None, "old-glibc", "new-glibc"])
def test_a_worker_starts_whether_the_images_c_library_is_older_or_newer(site, sandbox, glibc):
    base = base_of(make_root(site.folder / "root", glibc))
    toml = "[points.simd]\noptions = 'baseline'"
    code = build(site, "image", {"f.cpp": LIBC, "fallow.toml": toml}, "binary", "--base", base)
    site.manager()
    site.executor()
    lease = site.lease(code, sandbox=sandbox, transport="fabric")
    own = os.confstr("CS_GNU_LIBC_VERSION").split()[1]
    assert lease.call("libc") == ("2.39" if glibc == "new-glibc" else own)
    assert "std::runtime_error: up" in lease.failure("call raise")


def test_a_newer_c_library_that_is_not_whole_is_named(cluster):
    root = make_root(cluster.folder / "root", "new-glibc")
    (root / "usr/lib64/libm.so.6").unlink()
    said = refusal(cluster, probe_image(cluster, "--base", base_of(root)), "echo")
    assert "is newer than the node's" in said and "libm.so.6 is not beside it" in said


@pytest.mark.parametrize("glibc", ["old-glibc", "new-glibc"])
def test_a_library_runs_in_a_sif_with_that_images_libraries_and_variables(cluster, glibc):
    site = cluster
    tool("apptainer")
    root = make_root(site.folder / "root", glibc)
    site.compile('const char* word(void) { return "inside"; }', "root/opt/libword.so")
    library = site.compile(
        HEADER + "const char* word(void); FALLOW_FUNCTION(f) { return say(call, word()); }",
        "f.so",
        "-Lroot/opt",
        "-lword",
    )
    (root / ".singularity.d/env").mkdir(parents=True)
    (root / ".singularity.d/env/90-environment.sh").write_text(
        "export LD_LIBRARY_PATH=/opt WHOSE=sif"
    )
    site.run("apptainer", "--silent", "build", "my image.sif", root)
    assert invoke(site, library, "f", "--container", "my image.sif") == "inside"
    assert (
        invoke(
            site,
            site.probe,
            "shell",
            "--container",
            "my image.sif",
            input=b"cat /etc/motd; echo $WHOSE",
        )
        == "the image's\nsif\n"
    )
    assert "cannot be had on the node" in refusal(site, library, "f", "--container", "none.sif")


def test_the_site_chooses_which_sandboxes_there_are_and_a_library_can_be_in_one(site):
    site.manager()
    site.executor(sandbox__allowed=["bubblewrap"])
    (site.folder / "secret").write_text("x")
    look = f"ls /usr/bin/env; cat {site.folder}/secret 2>/dev/null".encode()
    assert invoke(site, site.probe, "shell", input=look) == "/usr/bin/env\n"
    assert invoke(site, site.probe, "shell", "--mount", "secret", input=look) == "/usr/bin/env\nx"
    assert "lacks sandbox.process" in refusal(site, site.probe, "echo", "--sandbox=process")
    assert "cannot be had on the node" in refusal(site, site.probe, "echo", "--mount=/no/such")
    assert "Choose from" in refusal(site, site.probe, "echo", "--sandbox=docker", status=2)
    assert "plain process" in refusal(
        site, site.probe, "echo", "--mount=secret", "--sandbox=process", status=2
    )
    assert "is no mount" in refusal(site, site.probe, "echo", "--mount=a:b", status=2)
    (site.folder / "wrong.toml").write_text("[sandbox]\nallowed = 'process'\nimages = 'oci'")
    assert (
        "wrong.toml:3"
        in site.run("fallow-executor", "--check", "--config", "wrong.toml", status=2).said
    )


def test_an_image_runs_as_a_plain_process_unless_it_has_a_base(cluster):
    assert (
        invoke(
            cluster, probe_image(cluster), "shell", "--sandbox=process", input=b"ls -d /usr/share"
        )
        == "/usr/share\n"
    )
    based = probe_image(
        cluster, "--base", base_of(make_root(cluster.folder / "root")), name="based"
    )
    assert "cannot be a plain process" in refusal(cluster, based, "echo", "--sandbox=process")


@pytest.mark.root
def test_a_prolog_clears_a_sandboxed_worker_off_its_core(site):
    code = probe_image(site)
    slurm = Slurm(site).lend()
    lease = site.lease(code, cores=4, mount=site.folder)
    worker = lease.start_spinning()
    assert str(worker) in slurm("fallow-hook", "workers").split()
    job = slurm.job()
    assert site.listing("leases")[0]["state"] == "paused" and status_of(worker)["State"][0] != "R"
    job.end()
    eventually(lambda: status_of(worker)["State"][0] == "R")
    assert slurm.job("--exclusive", first=list_living(worker)).said == []
    assert lease.failure().startswith("reclaimed")


@pytest.mark.long
def test_one_image_runs_on_another_cpu_and_sandboxes_keep_rdma(site):
    """In the guest, whose CPU has no AVX here, and which has cgroup v2."""
    for kind in ("binary", "ir"):
        build(site, kind, {"f.c": LEVEL}, kind)
    site.compile(LEVEL, "wide-project/f.avx2.so", "-march=x86-64-v3")
    build(site, "wide", {}, "binary")
    probe_image(site, "--base", base_of(make_root(site.folder / "root", "old-glibc")))
    assert invoke(site, "oci:wide", "level") == "avx2"
    shutil.copytree(site.prefix, site.folder / "prefix", symlinks=True)
    (site.folder / "large").write_bytes(os.urandom(3 << 20))
    (site.folder / "script").write_text(
        """set -ex
        for kind in binary ir; do fallow invoke oci:$kind level; echo; done
        fallow invoke oci:wide level 2>&1 | grep -o 'it lacks avx, avx2'
        for sandbox in bubblewrap oci apptainer; do
          fallow invoke oci:probe echo --sandbox $sandbox --transport verbs <large | cmp - large
        done
        fallow invoke oci:probe echo --transport fabric:verbs <large | cmp - large
        echo expose | prefix/tests/driver oci:probe transport=verbs"""
    )
    path = f"{site.folder}/prefix/bin:{tool('apptainer')}/bin:/usr/sbin:/usr/bin"
    env = {
        "PATH": path,
        "WITH_RDMA_CPU": "Nehalem",
        "WITH_RDMA_MEMORY": "4G",
        "HOME": os.environ["HOME"],
    }
    done = site.run(
        ROOT / "tests/rigs/with-rdma",
        "env",
        "FALLOW_IMAGE_CACHE=/run/cache",
        "fallow",
        "local",
        "--address=rdma0",
        "--",
        "sh",
        "script",
        env=env,
    )
    lines = [
        line for line in done.stdout.decode().splitlines() if not line.startswith(("+", "[worker"))
    ]
    assert lines == ["sse4", "sse4", "it lacks avx, avx2", "ok ", f"ok {1 << 20}"]


def test_a_newer_base_does_not_hide_the_libraries_that_the_image_prefers(cluster):
    site = cluster
    root = make_root(site.folder / "root", "new-glibc")
    for folder in ("opt", "usr/lib64"):
        site.compile(
            f'const char* word(void) {{ return "{folder}"; }}', f"root/{folder}/libword.so"
        )
    source = HEADER + "const char* word(void); FALLOW_FUNCTION(f) { return say(call, word()); }"
    site.compile(source, "image-project/f.so", "-Lroot/opt", "-lword")
    code = build(site, "image", {}, "binary", "--base", base_of(root, "LD_LIBRARY_PATH=/opt"))
    assert invoke(site, code, "f") == "opt"


def test_a_write_is_kept_or_fails(cluster, sandbox):
    (real := cluster.folder / "at-12:30").mkdir()
    (real / "inputs").mkdir()
    (cluster.folder / "link").symlink_to(real)
    (cluster.folder / "lines").write_text("result")

    def run(mount, script, cwd, **options):
        words = ["--each-line", cluster.folder / "lines", "--sandbox", sandbox, "--mount", mount]
        command = ["fallow", "run", *words, "--", "/bin/sh", "-c", f"PATH=/usr/bin; {script}"]
        cluster.run(*command, cwd=cwd, env={"PWD": str(cwd)}, **options)

    run(cluster.folder / "link", "touch $0", cluster.folder / "link")
    assert (real / "result").exists()
    for script in ("touch $0", f"mkdir -p {real}/more", "mkdir /$0", f"touch {cluster.folder}/$0"):
        run("inputs", script, real, status=1)
    run(f"{real}:/data", "touch /data/second /tmp/$0", real)
    assert (real / "second").exists()


def test_links_in_a_base_lead_to_its_mounts(cluster, sandbox):
    root = make_root(cluster.folder / "root")
    (root / "var").mkdir()
    (root / "home").rename(root / "var/home")
    (root / "home").symlink_to("var/home")
    (root / "etc/unused").symlink_to("../../var")
    (cluster.folder / "inputs").mkdir()
    (cluster.folder / "inputs/file").write_text("found")
    code = probe_image(cluster, "--base", base_of(root))
    lease = cluster.lease(code, sandbox=sandbox, mount="inputs:/home/me/inputs")
    assert lease.call("shell", "cat /home/me/inputs/file") == "found"
