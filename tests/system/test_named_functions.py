"""Functions that are deployed under a name, and their HTTP endpoint."""
import concurrent.futures
import http.client
import json
import subprocess
import threading

import pytest

from agents import fallow, kill_agent
from harness import eventually
from test_python import package, run  # noqa: F401

VERSION = 'FALLOW_FUNCTION(f) {{ memcpy(fallow_reply(call, 2), "v{}", 2); return 0; }}'


def workers_of(site, name):
    return {each["name"]: each["workers"] for each in site.listing("functions")}[name]


def test_it_keeps_its_code_and_its_worker_and_then_lets_that_go(cluster):
    library = cluster.compile(VERSION.format(1), "v.so")
    fallow(cluster, "deploy", "v", "v.so", "f", "--keep-warm=0.1s")
    fallow(cluster, "deploy", "pid", cluster.probe, "pid")
    library.unlink()
    kill_agent(cluster)
    assert fallow(cluster, "invoke", "@pid") == fallow(cluster, "invoke", "@pid")
    assert fallow(cluster, "invoke", "@v") == "v1"
    eventually(lambda: workers_of(cluster, "v") == 0)
    assert fallow(cluster, "invoke", "@v") == "v1"
    assert "Did you mean 'pid'" in cluster.run("fallow", "invoke", "@pids", status=1).said
    assert "`fallow deploy`" in cluster.run("fallow", "invoke", "@v", "--memory=1G", status=2).said
    fallow(cluster, "undeploy", "v")
    assert [each["name"] for each in cluster.listing("functions")] == ["pid"]


def test_it_grows_under_load_and_makes_way_for_other_work(cluster):
    fallow(cluster, "deploy", "shell", cluster.probe, "shell", "--workers=2")

    def meet(names):
        script = "touch {}; until [ -e {} ]; do sleep 0.02; done".format(*names)
        fallow(cluster, "invoke", "@shell", input=script.encode())

    with concurrent.futures.ThreadPoolExecutor() as threads:
        list(threads.map(meet, ["ab", "ba"]))
    fallow(cluster, "deploy", "echo", cluster.probe, "echo", "--cores=2", "--wait=20s")
    assert fallow(cluster, "invoke", "@echo", input=b"hi") == "hi"
    fallow(cluster, "run", "--detach", "--name=b", "--array=1", "--", "true")
    fallow(cluster, "wait", "b", "--timeout=30s")


def test_deploying_again_switches_whole_and_a_broken_version_is_refused(cluster):
    for version in range(1, 5):
        cluster.compile(VERSION.format(version), f"v{version}.so")
    cluster.compile(VERSION.format(9) + 'FALLOW_INIT { return fallow_fail(call, "no"); }', "bad.so")
    fallow(cluster, "deploy", "v", "v1.so", "f")
    ended = threading.Event()

    def call():
        return [fallow(cluster, "invoke", "@v") for _ in iter(ended.is_set, True)]

    with concurrent.futures.ThreadPoolExecutor() as threads:
        callers = [threads.submit(call) for _ in range(2)]
        try:
            for version in 2, 3, 4:
                fallow(cluster, "deploy", "v", f"v{version}.so", "f")
                assert fallow(cluster, "invoke", "@v") == f"v{version}"
                fallow(cluster, "agent", "stop")
        finally:
            ended.set()
    assert all(each.result() == sorted(each.result()) for each in callers)
    fallow(cluster, "agent", "stop")
    cluster.run("fallow", "deploy", "v", "bad.so", "f", status=1)
    assert fallow(cluster, "invoke", "@v") == "v4"
    assert len(list(cluster.folder.glob(".local/state/fallow/agent/files/*"))) == 1


def test_python_deploys_and_calls_both_kinds(cluster):
    deployer = """
        import dataclasses, random
        SCALE = 3
        @dataclasses.dataclass
        class Point:
            x: int
        def scale(point, by=1):
            return Point(point.x * SCALE * by) if isinstance(point, Point) else 1 / point
        fallow.deploy("scale", scale)
        fallow.deploy("draw", lambda: random.random())
        SCALE = 100
        assert fallow.invoke("scale", Point(2), by=2) == Point(12)
    """
    run(cluster, deployer)
    fallow(cluster, "deploy", "echo", cluster.probe, "echo")
    caller = """
        import dataclasses, pytest
        @dataclasses.dataclass
        class Point:
            x: int
        assert fallow.invoke("@scale", Point(1)) == Point(3)
        with pytest.raises(ZeroDivisionError):
            fallow.invoke("scale", 0)
        assert len({fallow.invoke("draw") for _ in range(20)}) == 20
        assert fallow.invoke("echo", b"raw") == b"raw" and fallow.invoke("echo", "text") == b"text"
        with pytest.raises(TypeError, match="native"):
            fallow.invoke("echo", 1, 2)
    """
    run(cluster, caller)
    assert fallow(cluster, "invoke", "@scale", "--json", input=b"4") == "0.25\n"
    said = cluster.run("fallow", "invoke", "@scale", "--json", input=b"0", status=1).said
    assert "ZeroDivisionError" in said


def test_a_python_file_is_deployed_with_the_modules_that_it_uses(cluster):
    del cluster.env["PYTHONPATH"]
    (cluster.folder / "words.py").write_text("GREETING = 'hello '")
    (cluster.folder / "my app.py").write_text(
        "import words\ndef greet(name):\n    return words.GREETING + name.decode()"
    )
    path = {"PATH": f"{cluster.prefix}/bin:/usr/bin:/bin"}
    (shared := cluster.folder / "shared").mkdir()
    (shared / "fallow.py").write_text("raise SystemExit('this is not the package')")
    wrong = cluster.run("fallow", "deploy", "g", "my app.py", "great", env=path, status=1)
    assert "It has: greet" in wrong.said
    fallow(cluster, "deploy", "g", "../my app.py", "greet", "--workers=1", env=path, cwd=shared)
    for name in "words.py", "my app.py":
        (cluster.folder / name).unlink()
    assert fallow(cluster, "invoke", "@g", input=b"you") == "hello you"


class Endpoint:
    def __init__(self, site, *words):
        serve = "fallow", "serve", "--token-file=token", *words
        self.process = site.start("serve", *serve, stdout=subprocess.PIPE)
        self.place = self.process.stdout.readline().decode().strip().removeprefix("http://")
        self.token = (site.folder / "token").read_text().strip()

    def ask(self, path, body=None, **headers):
        connection = http.client.HTTPConnection(self.place, timeout=60)
        headers = {"Authorization": "Bearer " + self.token} | headers
        connection.request("GET" if body is None else "POST", path, body, headers)
        self.response = connection.getresponse()
        return self.response.status, self.response.read()


def test_http_calls_get_replies_and_errors_get_their_codes(cluster):
    for function in "echo", "fail", "crash", "sleep":
        fallow(cluster, "deploy", function, cluster.probe, function, "--timeout=2s")
    run(cluster, "fallow.deploy('sum', lambda numbers: {'sum': sum(numbers)})")
    endpoint = Endpoint(cluster, "--max-size=1K")
    assert endpoint.place.startswith("127.0.0.1:")
    assert (cluster.folder / "token").stat().st_mode & 0o077 == 0
    assert endpoint.ask("/functions/echo", b"\0\xff") == (200, b"\0\xff")
    as_json = {"Content-Type": "application/json"}
    assert json.loads(endpoint.ask("/functions/sum", b"[1, 2]", **as_json)[1]) == {"sum": 3}
    assert endpoint.ask("/functions/sum", b"[1,", **as_json)[0] == 400
    for token in "", "Bearer ", "Bearer " + endpoint.token[:-1]:
        assert endpoint.ask("/functions/echo", b"", Authorization=token)[0] == 401
    assert endpoint.ask("/functions/echo")[0] == 405
    for name, body, status in [
        ("nothing", b"", 404),
        ("echo", bytes(1025), 413),
        ("echo", iter([bytes(1000)] * 2), 413),
        ("fail", b"why", 500),
        ("crash", b"abort", 502),
        ("sleep", b"60000", 504),
    ]:
        assert endpoint.ask(f"/functions/{name}", body)[0] == status

    assert endpoint.ask("/functions/echo", b"later", Prefer="respond-async")[0] == 202
    place = endpoint.response.headers["Location"]
    eventually(lambda: endpoint.ask(place)[0] != 202)
    assert endpoint.ask(place) == (200, b"later")
    assert endpoint.ask("/calls/none")[0] == 404


def test_the_endpoint_limits_its_rate_outlasts_the_agent_and_ends_with_its_command(site):
    endpoint = Endpoint(site, "--max-rate=1")
    eventually(lambda: endpoint.ask("/health")[0] == 429)
    kill_agent(site)

    def answers():
        try:
            return endpoint.ask("/health")[0]
        except ConnectionError:
            return None

    eventually(lambda: answers() == 200)
    endpoint.process.terminate()
    eventually(lambda: answers() is None)
    with pytest.raises(ConnectionRefusedError):
        endpoint.ask("/health")
