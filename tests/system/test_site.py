"""Site mode: who a worker is, and who may do what."""

import json
import os
import signal
import stat
import threading
from pathlib import Path

import grpc
import pytest

from harness import (
    PATIENCE,
    as_user,
    descendants,
    descriptors_of,
    eventually,
    is_alive,
    status_of,
    suspend,
)
from users import ANN, BOB, GHOST, OLGA, PHYSICS, fallow_as, make_site, site_executor, start_munged

pytestmark = pytest.mark.root


@pytest.fixture
def shared(site):
    make_site(site).manager(operators=[str(OLGA)])
    site.node = site_executor(site, cores=4)
    return site


def signed(site, uid, payload="fallow-v1"):
    credential = site.run(*as_user(uid), "munge", "-S", site.munged.socket, "-s", payload).stdout
    return [("authorization", "Munge " + credential.decode().strip()), ("fallow-protocol", "1")]


def test_a_worker_is_its_user_with_no_way_back_to_root(site):
    make_site(site).manager()
    daemons_own = site.folder / "daemons-own"
    daemons_own.write_text("secret")
    site_executor(
        site,
        env={"DAEMONS_OWN": "x", "LD_LIBRARY_PATH": "/daemons/own"},
        mounts=f"exec 7<{daemons_own}",
    )
    lease = site.lease(under=as_user(ANN), env={"MINE": "y"})
    pid = lease.workers()[0]["pid"]
    status = status_of(pid)
    assert status["Uid"].split() == status["Gid"].split() == [str(ANN)] * 4
    assert status["Groups"].split() == [str(ANN), str(PHYSICS)]
    assert {int(status[name], 16) for name in ("CapPrm", "CapEff", "CapAmb")} == {0}

    environment = Path(f"/proc/{pid}/environ").read_text()
    assert "MINE=y" in environment and "daemons" not in environment.lower()
    for target in descriptors_of(pid).values():
        assert target.startswith(("/dev/null", "pipe:", "socket:", "/memfd:", "anon_inode:"))

    setuid = site.folder / "id"
    setuid.write_bytes(Path("/usr/bin/id").read_bytes())
    setuid.chmod(0o4755)
    assert site.run(*as_user(ANN), setuid, "-u").stdout == b"0\n"
    assert lease.call("shell", f"{setuid} -u; echo open >/dev/stderr") == f"{ANN}\n"
    eventually(lambda: "] open" in lease.log.read_text())


@pytest.mark.guest
def test_a_worker_can_open_no_gpu(site):
    make_site(site).manager()
    # The numbers of NVIDIA's and DRM's devices, with no driver behind them; and /dev/zero's.
    devices = (
        "mount -t tmpfs none /mnt; mknod -m 666 /mnt/nvidia c 195 0;"
        "mknod -m 666 /mnt/drm c 226 128;"
        "mknod -m 666 /mnt/zero c 1 5"
    )
    site_executor(site, limits="cgroups", mounts=devices)
    lease = site.lease(under=as_user(ANN), env={"CUDA_VISIBLE_DEVICES": "0"})
    said = lease.call(
        "shell", "head -qc0 /mnt/nvidia /mnt/drm /mnt/zero 2>&1; echo $CUDA_VISIBLE_DEVICES"
    )
    assert [line.split(": ")[-1] for line in said.splitlines()] == [
        "Operation not permitted"
    ] * 2 + ["-1"]


def test_a_scratch_folder_is_private_and_is_wiped_without_following_links(shared):
    precious = shared.folder / "precious"
    precious.mkdir()
    (precious / "file").write_text("")
    for path in (precious, precious / "file"):
        os.chown(path, ANN, ANN)
    (precious / "file").chmod(0o444)
    litter = f"cd $TMPDIR; ln -s {precious} link; ln link/file; "
    litter += "mkdir -p a/b; touch a/b/c; chmod 0 a/b a; pwd"

    for end in (lambda lease: lease.release(), lambda lease: shared.node.kill()):
        lease = shared.lease(under=as_user(ANN))
        scratch = Path(lease.call("shell", litter).strip())
        assert (scratch.stat().st_uid, stat.S_IMODE(scratch.stat().st_mode)) == (ANN, 0o700)
        assert "denied" in shared.lease(under=as_user(BOB)).call(
            "shell", f"ls {scratch} {scratch.parent} 2>&1"
        )
        end(lease)
        eventually(lambda: not scratch.exists())
        assert stat.S_IMODE((precious / "file").stat().st_mode) == 0o444


def test_a_dead_executors_launcher_leaves_its_successors_scratch_alone(shared):
    launcher = descendants(shared.node.pid)[0]
    suspend(launcher)
    try:
        shared.node.kill()
        shared.node.wait()
        site_executor(shared)
        lease = shared.lease(under=as_user(ANN))
        lease.call("shell", "echo mine >$TMPDIR/file")
    finally:
        os.kill(launcher, signal.SIGCONT)
    eventually(lambda: not is_alive(launcher))
    assert lease.call("shell", "cat $TMPDIR/file") == "mine\n"


def test_a_node_that_is_broken_does_not_fail_leases_that_another_can_take(shared):
    site_executor(shared, "broken", cores=1, munge_socket=shared.folder / "none")
    assert shared.lease(under=as_user(ANN)).workers()[0]["node"] == "node"
    assert "MUNGE says" in shared.lease(under=as_user(ANN), workers=4, ready=False).failure("")


def test_a_user_cannot_reach_anothers_code_or_buffers(shared):
    ann, bob = (shared.lease(under=as_user(uid)) for uid in (ANN, BOB))
    ann.ask("expose")
    pid = ann.workers()[0]["pid"]
    for target in (
        f"/proc/{pid}/mem",
        f"/proc/{pid}/fd/3",
        f"/proc/{shared.node.pid}/fd/3",
        shared.common["key_file"],
    ):
        assert "denied" in bob.call("shell", f"head -c1 {target} 2>&1")
    # The same library, so a cache that went by digest alone would have spared Bob sending it.
    assert shared.node.log.read_text().count("fetching") == 2


def test_users_see_and_end_only_their_own_and_only_operators_drain(shared):
    leases = {uid: shared.lease(under=as_user(uid)) for uid in (ANN, BOB)}
    for listing in ("leases", "usage"):

        def owners(uid):
            return sorted(entry["uid"] for entry in shared.listing(listing, under=as_user(uid)))

        eventually(lambda: owners(OLGA) == [ANN, BOB])
        assert (owners(ANN), owners(BOB), owners(0)) == ([ANN], [BOB], [ANN, BOB])
    assert "only an operator" in fallow_as(shared, BOB, "usage", "--user", ANN, status=1).said
    assert "only an operator" in fallow_as(shared, BOB, "drain", "node", status=1).said
    assert (
        "you have no lease"
        in fallow_as(shared, BOB, "release", leases[ANN].ask("id"), status=2).said
    )
    assert leases[ANN].call("echo", "mine") == "mine"

    fallow_as(shared, BOB, "release", leases[BOB].ask("id"))
    fallow_as(shared, OLGA, "release", leases[ANN].ask("id"))
    fallow_as(shared, OLGA, "drain", "node", "--reason", "test")
    eventually(lambda: shared.listing("leases") == [])

    def actions():
        entries = map(json.loads, shared.stored["audit_log"].read_text().splitlines())
        return [(entry["event"], entry["uid"]) for entry in entries if "target" in entry]

    eventually(lambda: actions() == [("release", BOB), ("release", OLGA), ("drain", OLGA)])


def test_a_credential_works_once_for_fallow_alone_and_makes_nobody_a_node(shared, messages):
    manager = messages(shared.prefix / "share/fallow/proto", "fallow/v1/manager.proto")
    with shared.channel() as channel:

        def code(route, metadata, request=b""):
            call = channel.stream_stream("/fallow.v1.Manager/" + route)(
                iter([request]), PATIENCE, metadata
            )
            try:
                list(call)
            except grpc.RpcError:
                pass
            return call.code().name

        once = signed(shared, ANN)
        assert [code("ListNodes", once), code("ListNodes", once)] == ["OK", "UNAUTHENTICATED"]
        assert code("ListNodes", signed(shared, ANN, "for Slurm")) == "UNAUTHENTICATED"
        node = dict(node=dict(name="mine"), core_domains=[0], memory=1 << 30, is_site=True)
        for uid in (ANN, OLGA, 0):
            assert (
                code(
                    "Attach",
                    signed(shared, uid),
                    manager.NodeReport(registration=node).SerializeToString(),
                )
                == "PERMISSION_DENIED"
            )
    assert [node["name"] for node in shared.listing("nodes")] == ["node"]


def test_a_grant_is_of_no_use_to_another_user(shared, messages):
    protocol = shared.prefix / "share/fallow/proto"
    manager, executor = (
        messages(protocol, f"fallow/v1/{name}.proto") for name in ("manager", "executor")
    )
    done = threading.Event()

    def one(message):
        yield message.SerializeToString()
        done.wait(PATIENCE)

    try:
        with shared.channel() as channel:
            request = manager.LeaseRequest(lease="x", workers=1, min_workers=1, cores_per_worker=1)
            events = channel.stream_stream("/fallow.v1.Manager/Acquire")(
                one(request), PATIENCE, signed(shared, ANN)
            )
            grant = [manager.LeaseEvent.FromString(next(events)) for _ in range(2)][1].grant
            code = dict(code_digest="0" * 64, code_size=1, secret=b"s" * 32)
            start = executor.HostRequest(start=dict(grant=grant.id, **code))
            with shared.channel(grant.node.address) as node:
                host = node.stream_stream("/fallow.v1.Executor/Host")
                assert "not yours" in host(one(start), PATIENCE, signed(shared, BOB)).details()
                first = next(host(one(start), PATIENCE, signed(shared, ANN)))
                assert executor.HostEvent.FromString(first).HasField("admitted")
    finally:
        done.set()


def test_those_who_are_not_the_sites_users_are_told_why(shared):
    invoke = ["invoke", shared.probe, "echo"]
    assert "no account on the node" in fallow_as(shared, GHOST, *invoke, status=1).said
    key = {"FALLOW_KEY_FILE": str(shared.common["key_file"])}
    assert "the key is for the daemons" in shared.run("fallow", *invoke, env=key, status=1).said

    shared.run("fallow", "keys", "other")
    certificate = shared.folder / "cluster.crt"
    for settings, said in [
        (
            dict(certificate=certificate, munge_socket=start_munged(shared, "foreign").socket),
            "MUNGE says",
        ),
        (dict(certificate=certificate, munge_socket=shared.folder / "none"), "Start munged"),
        (
            dict(
                certificate=shared.folder / "other/cluster.crt", munge_socket=shared.munged.socket
            ),
            "not its cluster's certificate",
        ),
    ]:
        shared.client_config(**settings)
        assert said in fallow_as(shared, ANN, *invoke, status=1).said


def test_an_executor_that_would_not_keep_users_apart_does_not_start(shared):
    config = (shared.folder / "node.toml").read_text().replace('"node"', '"second"')
    (shared.folder / "b.toml").write_text(config.replace('"site"', '"personal"'))
    assert 'mode = "site"' in shared.run("fallow-executor", "--config", "b.toml", status=2).said
    (shared.folder / "b.toml").write_text(config)
    (shared.folder / "scratch").chmod(0o777)
    assert "others than root" in shared.run("fallow-executor", "--config", "b.toml", status=2).said


def test_a_munged_that_hangs_fails_no_call_and_loses_no_node(shared):
    lease = shared.lease(under=as_user(ANN))
    suspend(shared.munged.pid)
    with shared.channel() as channel:
        ask = channel.unary_unary("/fallow.v1.Manager/ListNodes")
        stuck = ask.future(
            b"", PATIENCE, [("authorization", "Munge MUNGE:AAAA:"), ("fallow-protocol", "1")]
        )
        assert b"node" in ask(b"", PATIENCE, shared.key_metadata())
        assert lease.call("echo", "on") == "on" and not stuck.done()
        shared.munged.send_signal(signal.SIGCONT)
        assert stuck.code() == grpc.StatusCode.UNAUTHENTICATED


SLOW_GROUPS = """
#include <unistd.h>
int _nss_hesiod_initgroups_dyn(const char* user) {
  if (strcmp(user, "ann") == 0) pause();
  return 0;
}
"""


def test_a_group_look_up_that_hangs_blocks_only_its_lease(site):
    make_site(site).manager()
    module = site.compile(SLOW_GROUPS, "slow.so")
    (site.folder / "nsswitch.conf").write_text(
        "passwd: files\ngroup: files\ninitgroups: hesiod files\n"
    )
    place = next(Path("/usr/lib").glob("*/libnss_hesiod.so.2"))
    site_executor(
        site, mounts=f"mount --bind {module} {place}; mount --bind nsswitch.conf /etc/nsswitch.conf"
    )
    check_only_ann_is_stuck(site, site.lease(under=as_user(ANN), ready=False))


def test_a_mount_that_hangs_blocks_only_its_lease(site):
    make_site(site).manager()
    (site.folder / "home").mkdir()
    # A FUSE file system whose server never answers.
    options = "fd=9,rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions"
    site_executor(
        site,
        mounts="exec 9<>/dev/fuse; "
        f"mount -i --no-canonicalize -t fuse -o {options} hung {site.folder}/home",
    )
    check_only_ann_is_stuck(
        site, site.lease(under=["env", "--chdir=home", *as_user(ANN)], ready=False)
    )


def check_only_ann_is_stuck(site, ann):
    eventually(lambda: site.listing("nodes")[0]["leased_cores"] == 1)
    for _ in range(3):
        assert fallow_as(site, BOB, "invoke", site.probe, "echo", input=b"on").stdout == b"on"
    os.set_blocking(ann.process.stdout.fileno(), False)
    assert ann.process.stdout.read() is None, "Ann's lease was meant to hang"
    ann.process.kill()
    eventually(lambda: site.listing("nodes")[0]["leased_cores"] == 0)


def test_quotas_and_turns_hold_between_real_users(site):
    quotas = {"quotas__cores": 3, f"quotas__users__{BOB}__cores": 1}
    make_site(site).manager(leases__reclaim_for_share=False, **quotas)
    site_executor(site, cores=3)
    assert "your quota is 1 core" in site.lease(under=as_user(BOB), workers=2, ready=False).failure(
        ""
    )
    running = [site.lease(under=as_user(ANN)) for _ in range(3)]
    queued = site.lease(under=as_user(ANN), ready=False)
    eventually(lambda: "of your quota of 3 cores" in queued.log.read_text())
    later = site.lease(under=as_user(BOB), ready=False)
    eventually(lambda: len(site.listing("leases")) == 5)
    running[0].release()
    later.answer()
    assert [entry["uid"] for entry in site.listing("leases") if entry["state"] == "waiting"] == [
        ANN
    ]
