"""fallow.dask.Cluster, with Debian's Dask and the current one."""

import sys

import pytest

from adapters import MISHAP, offline, python_of, with_each_release  # noqa: F401
from test_python import package, run, write  # noqa: F401

pytestmark = pytest.mark.root

START = """
    import dask, distributed, fallow.dask, json, subprocess
    def leases():
        return json.loads(subprocess.check_output(["fallow", "leases", "--json"]))
    def until(condition):
        while not condition():
            time.sleep(0.05)
"""


def lines(site, script, interpreter=sys.executable):
    return run(site, START + script, interpreter).stdout.decode().splitlines()


@with_each_release("current")
def test_it_scales_keeps_its_data_and_admits_no_stranger(offline, release):  # noqa: F811
    write(offline, "def square(n): return n * n", "mine.py")
    script = """
    import mine, psutil, socket, ssl
    def listening():
        ours = psutil.Process().connections()
        return [each.laddr for each in ours if each.status == "LISTEN"]
    def admits_strangers(address):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        try:
            return bool(context.wrap_socket(socket.create_connection(address)).recv(1))
        except (ssl.SSLError, ConnectionResetError):
            return False

    with fallow.dask.Cluster(2, memory="1G") as cluster, distributed.Client(cluster) as client:
        client.wait_for_workers(2)
        print(sum(client.gather(client.map(mine.square, range(100)))))
        ports = [listening(), *client.run(listening).values()]
        print(list(map(len, ports)), any(admits_strangers(each[0]) for each in ports))
        print({worker.memory_limit for worker in cluster.scheduler.workers.values()})

        kept = client.scatter(list(range(10)))  # It cannot be computed again.
        cluster.scale(1)
        until(lambda: len(leases()) == 1)
        print(client.gather(kept), len(cluster.scheduler.workers))
        del kept

        cluster.adapt(interval="50ms")
        until(lambda: not leases())
        print(client.submit(abs, -1).result())
    print(leases())
    """
    assert lines(offline, script, python_of(release)) == [
        str(sum(n * n for n in range(100))),
        "[1, 1, 1] False",
        f"{{{1 << 30}}}",
        f"{list(range(10))} 1",
        "1",
        "[]",
    ]


@pytest.mark.alone  # The worker has two seconds.
@with_each_release("current")
def test_a_reclaimed_worker_hands_over_its_data_and_comes_back(offline, release):  # noqa: F811
    offline.executor("other", cores=1)
    script = """
    def square(n):
        if n in (5, 15):
            mishap("crash" if n == 5 else "reclaim")
        return n * n
    with fallow.dask.Cluster(3) as cluster, distributed.Client(cluster) as client:
        client.wait_for_workers(3)
        print({worker.memory_limit <= 4 << 30 for worker in cluster.scheduler.workers.values()})
        print(client.gather(client.map(square, range(10))) == [n * n for n in range(10)])
        client.wait_for_workers(3)

        kept, before = client.scatter(list(range(30))), set(cluster.scheduler.workers)
        open("reclaim", "x").close()
        until(lambda: len(set(cluster.scheduler.workers) - before) == 2)
        print(client.gather(kept) == list(range(30)))
    """
    assert lines(offline, MISHAP + script, python_of(release)) == ["{True}", "True", "True"]


@pytest.mark.long
def test_a_task_is_not_blamed_for_reclaims_that_it_keeps_its_worker_from_noticing(
    offline,  # noqa: F811
):
    script = """
    import ctypes
    def hold_the_interpreter():
        for name in ("first", "second"):
            if not os.path.exists(name):
                open(name, "x").close()
                while True:
                    ctypes.PyDLL(None).sleep(1000)
        return "done"
    cluster = fallow.dask.Cluster(1, scheduler_options={"allowed_failures": 1})
    future = distributed.Client(cluster).submit(hold_the_interpreter)
    for name in ("first", "second"):
        until(lambda: os.path.exists(name))
        for words in ("drain --now node", "resume node"):
            subprocess.run(["fallow", *words.split()], check=True, capture_output=True)
    print(future.result())
    """
    assert lines(offline, script) == ["done"]


@with_each_release("current")
def test_a_client_restarts_workers_even_if_they_hang(offline, release):  # noqa: F811
    script = """
    def hang():
        open("hangs", "x").close()
        time.sleep(1000)
    with fallow.dask.Cluster(1) as cluster, distributed.Client(cluster) as client:
        pids = [client.submit(os.getpid, pure=False).result()]
        client.restart_workers(list(client.nthreads()), timeout=90)
        pids += client.run(os.getpid).values()
        hanging = client.submit(hang)
        until(lambda: os.path.exists("hangs"))
        client.restart(timeout=90)
        pids += client.run(os.getpid).values()
        until(hanging.cancelled)
        print(len(set(pids)), client.submit(abs, -1).result(), len(leases()))
    """
    assert lines(offline, script, python_of(release)) == ["3 1 1"]


def test_a_cluster_that_cannot_work_says_why(offline):  # noqa: F811
    script = """
    for options in (
        {"security": False},
        {"memroy": "1G"},
        {"cores_per_worker": 100},
        {"worker_options": {"lifetime": "soon"}},
    ):
        try:
            fallow.dask.Cluster(1, **options)
        except Exception as error:
            print(type(error).__name__, error)
    client = distributed.Client(fallow.dask.Cluster(cores_per_worker=100), timeout=1)
    future = client.submit(abs, -1)
    client.cluster.scale(1)
    until(future.cancelled)
    print(leases())
    """
    done = run(offline, START + script, python_of("current"))
    printed = done.stdout.decode().splitlines()
    assert "any user of the cluster could run code" in printed[0]
    assert "Did you mean 'memory'" in printed[1] and "can never fit" in printed[2]
    assert "soon" in printed[3] and printed[4] == "[]"
    assert "No Dask worker can start" in done.said
