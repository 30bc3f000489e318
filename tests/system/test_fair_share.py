"""A user who waits for their share gets it from those who hold more, at no cost to any call."""
import os
import sys
import time

import pytest

from harness import as_user, eventually
from slurm import Slurm, pids_of, start_waiting
from test_python import package, write  # noqa: F401
from test_slurm_pause import await_lease, cpu_time
from users import ANN, BOB, fallow_as, make_site, site_executor
from web import ANY_PORT, fetch, metrics_of, metrics_token, url_of

pytestmark = pytest.mark.root

# For Ann's scripts.
BOB_COMES = """
        import contextlib, threading
        def until(condition):
            deadline = time.monotonic() + 60
            while not condition():
                assert time.monotonic() < deadline
                time.sleep(0.01)

        @contextlib.contextmanager
        def bob():
            open("come", "w").close()
            until(lambda: not os.path.exists("come"))
            yield
            open("go", "w").close()
            until(lambda: not os.path.exists("go"))
"""


@pytest.fixture
def shared(site):
    site.manager_daemon = make_site(site).manager(leases__min_run_time="200ms", **ANY_PORT)
    (site.folder / "open").mkdir()
    (site.folder / "open").chmod(0o777)
    return site


def cores_of(site, uid):
    return sum(lease["cores"] for lease in site.listing("leases") if lease["uid"] == uid)


def run_beside_bob(site, script, workers):
    """Runs Ann's script. Bob holds so many workers while it is in `with bob()`."""
    folder = site.folder / "open"
    command = ["env", f"--chdir={folder}", *as_user(ANN), sys.executable]
    ann = site.start("ann", *command, write(site, BOB_COMES + script))
    bob = None
    while eventually(lambda: set(os.listdir(folder)) & {"come", "go"} or ann.poll() is not None):
        if ann.poll() is not None:
            return ann.returncode
        if bob:
            bob = bob.release()
            (folder / "go").unlink()
        else:
            bob = site.lease(under=as_user(BOB), workers=workers, min_workers=workers)
            (folder / "come").unlink()


def test_idle_workers_go_before_busy_ones_and_come_back(shared):
    site_executor(shared, cores=4)
    ann = shared.lease(under=as_user(ANN), workers=4, min_workers=4)
    busy = start_waiting(ann, gate := shared.folder / "open/gate", 2)
    time.sleep(0.2)  # Each has then had its cores for long enough.
    bob = shared.lease(under=as_user(BOB), workers=4, min_workers=2)
    await_lease(shared, uid=ANN, workers=2, paused_workers=0, waiting_workers=2)
    assert pids_of(ann) == busy and cores_of(shared, BOB) == 2
    bob.release()
    eventually(lambda: len(ann.workers()) == 4)
    gate.unlink()
    assert {int(ann.ask("get")) for _ in busy} == busy


def test_busy_workers_are_paused_say_why_and_go_on(shared):
    executor = site_executor(shared, **ANY_PORT)
    ann = shared.lease(under=as_user(ANN), workers=2, min_workers=2)
    busy = start_waiting(ann, gate := shared.folder / "open/gate", 2)
    bob = shared.lease(under=as_user(BOB))
    await_lease(shared, uid=ANN, workers=1, paused_workers=1, paused_for_share=1)
    listed = fallow_as(shared, ANN, "leases").stdout
    assert b"(1 paused: another user needs their share)" in listed
    token = fallow_as(shared, ANN, "page").stdout.decode().strip().partition("#")[2]
    status = url_of(shared.manager_daemon) + "status.json"
    eventually(lambda: "another user needs their share" in fetch(status, token)[1])
    paused = {'paused_workers{reason="job"}': 0, 'paused_workers{reason="share"}': 1}
    for daemon in (shared.manager_daemon, executor):
        eventually(lambda: paused.items() <= metrics_of(daemon, metrics_token(shared)).items())
    before = cpu_time(*busy)
    eventually(lambda: cpu_time(*busy) != before)
    assert bob.call("echo", "mine") == "mine"
    assert len(set(before) & set(cpu_time(*busy))) == 1

    shared.manager_daemon.terminate()
    shared.manager_daemon.wait()
    shared.manager()
    await_lease(shared, uid=ANN, paused_for_share=1)
    bob.release()
    await_lease(shared, uid=ANN, workers=2, paused_workers=0)
    assert sorted(map(int, gate.read_text().split())) == sorted(busy)
    gate.unlink()
    assert {int(ann.ask("get")) for _ in busy} == busy


def test_an_idle_worker_gives_its_core_to_a_paused_call(shared):
    site_executor(shared)
    ann = shared.lease(under=as_user(ANN), workers=2, min_workers=2)
    busy = start_waiting(ann, gate := shared.folder / "open/gate", 2)
    shared.lease(under=as_user(BOB))
    gate.unlink()
    assert {int(ann.ask("get")) for _ in busy} == busy and cores_of(shared, BOB) == 1


def test_a_lease_that_allows_no_pause_ends_its_call_first_and_the_next_one_waits(shared):
    site_executor(shared)
    leases = [shared.lease(under=as_user(ANN), longest_pause="0s", wait="1ms") for _ in range(2)]
    gate = shared.folder / "open/gate"
    busy = [start_waiting(lease, gate.with_name(name), 1) for lease, name in zip(leases, "ab")]
    bob = shared.lease(under=as_user(BOB), ready=False)
    eventually(lambda: "waiting up to" in bob.log.read_text())
    assert cores_of(shared, ANN) == 2
    for name in "ab":
        gate.with_name(name).unlink()
    assert [{int(lease.ask("get"))} for lease in leases] == busy
    bob.answer()

    (short,) = eventually(lambda: [lease for lease in leases if not lease.workers()])
    short.ask("submit echo late")
    eventually(lambda: "Calls wait on" in short.log.read_text())
    bob.release()
    assert short.ask("get") == "late" and "paused a" not in (shared.folder / "node.log").read_text()


def test_a_paused_call_takes_back_its_core_once_its_user_is_short_of_their_share(shared):
    leases = {}
    for name in "ab":
        site_executor(shared, name, cores=1)
        leases[name] = shared.lease(under=as_user(ANN), memory="1G")
        start_waiting(leases[name], shared.folder / "open" / name, 1)
    shared.lease(under=as_user(BOB), workers=2, min_workers=1, memory="1G")
    (running,) = [
        lease["nodes"][0]
        for lease in shared.listing("leases")
        if lease["uid"] == ANN and lease["workers"]
    ]
    leases.pop(running).release()
    ((name, paused),) = leases.items()
    (shared.folder / "open" / name).unlink()
    assert int(paused.ask("get")) in pids_of(paused)


def test_actors_and_objects_stay_in_reach_and_a_group_call_waits(shared):
    site_executor(shared)
    script = """
        class Counter:
            count = 0
            def add(self):
                self.count += 1
                return self.count, os.getpid()

        with fallow.Executor(2, min_workers=2, repeatable=False) as executor:
            actors = [executor.actor(Counter) for _ in range(2)]
            assert len({actor.add().result()[1] for actor in actors}) == 2
            made = [executor.task(bytes, 1_000_000) for _ in range(2)]
            assert not any(each.exception() for each in made)
            with bob():
                assert [actor.add().result(60)[0] for actor in 2 * actors] == [2, 2, 3, 3]
                assert [executor.task(len, each).result(60) for each in made] == [1_000_000] * 2

        with fallow.Executor(2, min_workers=2, wait=1) as executor:
            ranks = []
            call = lambda: ranks.extend(executor.call_group(lambda: fallow.Group().rank))
            with bob():
                until(lambda: len(executor.workers) == 1)
                (thread := threading.Thread(target=call)).start()
                thread.join(10.5)  # Any other shortage fails it after 10 s.
            thread.join()
            assert ranks == [0, 1]
    """
    assert run_beside_bob(shared, script, 1) == 0


def test_an_actor_that_may_not_be_paused_keeps_its_core(shared):
    site_executor(shared)
    script = """
        with fallow.Executor(2, min_workers=2, longest_pause=0) as executor:
            for _ in range(2):
                until(lambda: len(executor.workers) == 2)
                actor = executor.actor(lambda: os.getpid)
                pid = actor().result()
                with bob():
                    assert actor().result() == pid
                del actor
    """
    assert run_beside_bob(shared, script, 1) == 0


def test_a_guests_call_returns_before_its_worker_is_ended(shared):
    site_executor(shared)
    script = f"""
        lease = fallow.Lease("{shared.probe}", 2, shared=True)
        guest = fallow.Lease.join(lease.token)
        until(lambda: len(guest.workers) == 2)
        calls = [guest.function("await_removal").submit(b"gate") for _ in range(2)]
        until(lambda: os.path.exists("gate") and len(open("gate").read().split()) == 2)
        pids = sorted(open("gate", "rb").read().split())
        threading.Timer(1, os.remove, ["gate"]).start()
        with bob():
            assert sorted(bytes(call.result()) for call in calls) == pids
            assert bytes(guest.function("echo")(b"on")) == b"on"
    """
    assert run_beside_bob(shared, script, 1) == 0


def test_jobs_and_users_both_get_their_cores_from_one_lease(site):
    slurm = Slurm(site)
    slurm.as_site()
    slurm.lend()
    (site.folder / "open").mkdir()
    (site.folder / "open").chmod(0o777)
    ann = site.lease(under=as_user(ANN), workers=4)
    busy = start_waiting(ann, gate := site.folder / "open/gate", 4)
    job = slurm.job("-c2")
    bob = site.lease(under=as_user(BOB))
    await_lease(site, uid=ANN, workers=1, paused_workers=3, paused_for_share=1)
    job.end()
    await_lease(site, uid=ANN, workers=3)
    bob.release()
    await_lease(site, uid=ANN, workers=4)
    gate.unlink()
    assert {int(ann.ask("get")) for _ in busy} == busy


def test_a_site_can_turn_it_off(shared):
    site_executor(shared)
    shared.reload(shared.manager_daemon, leases__reclaim_for_share=False)
    shared.lease(under=as_user(ANN), workers=2, min_workers=2)
    assert "no_capacity" in shared.lease(under=as_user(BOB), wait="1s", ready=False).failure("")
    shared.reload(shared.manager_daemon, leases__reclaim_for_share=True)
    assert shared.lease(under=as_user(BOB)).call("echo", "now") == "now"
