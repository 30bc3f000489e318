"""The manager's page, in Chromium."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from browser import chromium
from harness import ROOT, as_user, eventually
from slurm import Slurm, read_line
from users import ANN, BOB, OLGA, fallow_as, make_site, site_executor
from web import ANY_PORT, fetch, metrics_token, url_of

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


def link(site, *words):
    return site.run("fallow", "page", *words).stdout.decode().strip()


def test_it_shows_nodes_leases_the_queue_the_harvest_and_failures_as_text(site, browser):
    manager = site.manager(**ANY_PORT)
    site.executor("a", report_usage_every="1s")
    code = site.folder / f"{MARKUP}.so"
    code.write_bytes(site.probe.read_bytes())
    lease = site.lease(code)
    lease.failure("call crash")
    eventually(lambda: lease.workers())
    site.executor("b")
    site.run("fallow", "drain", "b", "--reason", MARKUP)
    site.lease(workers=2, ready=False)

    browser.errors()
    browser.open(link(site))
    eventually(lambda: browser.rows("queue") and browser.rows("incidents"))
    a, b = browser.rows("nodes")
    assert (a[0], a[2:6], a[8]) == ("a", ["0", "1", "1", "0"], "lending")
    assert (b[0], b[2:6], b[8:]) == ("b", ["0", "0", "0", "2"], ["drained", MARKUP])
    ((name, _, _, label, *_),) = browser.rows("leases")
    assert (name, label) == (lease.ask("id"), code.name)
    assert "needs 2 workers" in browser.rows("queue")[0][-1]
    assert browser.rows("incidents")[0][1:5] == ["worker crashed", "1", "a", name]
    eventually(
        lambda: re.search(r": 0\.0\d+ core-hours", " ".join(browser.texts("#harvest title")))
    )
    assert browser.texts("img") == [] and browser.errors() == []

    fetched = browser.driver.execute_script("return performance.getEntriesByType('resource')")
    assert fetched and all(entry["name"].startswith(url_of(manager)) for entry in fetched)
    assert browser.driver.current_url == url_of(manager)

    manager.terminate()
    eventually(lambda: "does not answer" in "".join(browser.texts("#warnings")))
    assert len(browser.rows("nodes")) == 2


def test_it_is_closed_to_strangers_and_to_links_that_are_forged_or_old(site, browser):
    manager = site.manager(**ANY_PORT)
    site.executor("secret-node")
    lease = site.lease()
    browser.open(url_of(manager))
    assert "fallow page" in browser.texts("#warnings")[0]
    assert "secret-node" not in browser.driver.page_source

    status = url_of(manager) + "status.json"
    token = link(site).partition("#")[2]
    assert "secret-node" in fetch(status, token)[1]
    kind, user, until, seal = token.split(".")
    for wrong in (
        f"{kind}.{user}.9{until}.{seal}",
        f"{kind}.7.{until}.{seal}",
        metrics_token(site),
    ):
        assert fetch(status, wrong)[0] == 401
    brief = link(site, "--for", "1s").partition("#")[2]
    eventually(lambda: fetch(status, brief)[0] == 401)

    site.reload(manager, web__open_page=True)
    text = fetch(status)[1]
    assert "secret-node" in text and lease.ask("id") not in text


def test_without_web_listen_the_command_says_what_to_set(cluster):
    assert "under [web]" in cluster.run("fallow", "page", status=2).said


@pytest.mark.root
def test_a_user_sees_their_own_leases_and_an_operator_everybodys(site):
    manager = make_site(site).manager(operators=[OLGA], **ANY_PORT)
    site_executor(site)
    leases = {uid: site.lease(under=as_user(uid)) for uid in (ANN, BOB)}
    for lease in leases.values():
        lease.failure("call crash")

    def seen_by(uid):
        token = fallow_as(site, uid, "page").stdout.decode().strip().partition("#")[2]
        status = json.loads(fetch(url_of(manager) + "status.json", token)[1])
        rows = status["leases"]["rows"]
        return {row["id"] for row in rows}, {row["lease"] for row in status["incidents"]}

    everybodys = {lease.ask("id") for lease in leases.values()}
    eventually(lambda: seen_by(OLGA) == (everybodys, everybodys))
    assert seen_by(ANN) == ({leases[ANN].ask("id")},) * 2


@pytest.mark.root
def test_it_has_what_slurm_holds_and_what_jobs_have_reclaimed(site):
    slurm = Slurm(site, nodes=3)
    site.stored |= ANY_PORT
    slurm.start_manager(except_nodes=["n[2]"])
    slurm.start_executor("n1")
    slurm.start_executor("n2")
    site.lease(workers=4)
    slurm.job("-w", "n1", "-c3", "--mem=100")
    url, _, token = link(site).partition("#")
    script = f"import web; print(web.fetch('{url}status.json', '{token}')[1])"

    def seen():
        command = [sys.executable, "-B", "-c", script]
        status = json.loads(slurm(*command, env={"PYTHONPATH": str(ROOT / "tests/system")}))
        nodes = {node["name"]: (node["state"], node["cores"]) for node in status["nodes"]}
        return nodes if status["ever"]["reclaims"] >= 3 else None

    nodes = eventually(seen)
    assert nodes["n1"][1][0] == 3 and sum(nodes["n1"][1]) == 4
    assert nodes["n2"] == ("closed", [0, 0, 0, 4]) and nodes["n3"][0] == "absent"


def test_five_thousand_nodes_make_a_short_page_in_which_any_can_be_found(site, browser, messages):
    site.manager(**ANY_PORT)
    metrics_token(site)
    classes = Path(messages(ROOT / "proto", "fallow/v1/manager.proto").__file__).parents[2]
    script = Path(__file__).with_name("crowd.py")
    arguments = [script, classes, site.folder, 5000]
    read_line(site.start("crowd", sys.executable, "-B", *arguments, stdout=subprocess.PIPE))

    browser.open(link(site))
    leased = sum(16 * (1 + number // 4 % 8) for number in range(5000))
    assert browser.texts("#tiles b")[:3] == ["5,000", f"{5000 * 128 - leased:,}", f"{leased:,}"]
    assert [row[0] for row in browser.rows("nodes")] == [f"n{n}" for n in range(1, 16)]
    assert len(browser.texts("*")) < 2000
    assert browser.find("#map").size["height"] < 500
    assert browser.driver.execute_script("return document.body.scrollWidth <= innerWidth")

    browser.find("#nodes input").send_keys("n4321")
    assert [row[:4] for row in browser.rows("nodes")] == [["n4321", "", "0", "16"]]
    browser.find("#map").click()
    assert browser.texts("#pointed")[0].split()[0] == browser.rows("nodes")[0][0] != "n4321"
