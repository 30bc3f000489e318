"""Metrics, alert rules and the dashboard, with Prometheus's own programs."""

import json
import re
import urllib.parse

from harness import ROOT, eventually
from web import ANY_PORT, fetch, metrics_of, metrics_token, url_of


def test_both_daemons_count_what_happens_in_a_form_that_promtool_accepts(site):
    manager = site.manager(**ANY_PORT)
    executor = site.executor(report_usage_every="1s", **ANY_PORT)
    token = metrics_token(site)
    lease = site.lease(memory="1G")
    for _ in range(3):
        lease.call("echo")
    lease.failure("call crash")
    eventually(lambda: lease.workers())
    waiting = site.lease(workers=2, ready=False)
    eventually(lambda: "room for 1" in waiting.log.read_text())
    both = {
        'cores{state="leased"}': 1,
        'cores{state="idle"}': 1,
        'incidents_total{kind="worker_crashed"}': 1,
        'incidents_total{kind="reclaimed"}': 0,
        "calls_total": 4,
    }
    own = {
        manager: {'leases{state="waiting"}': 1, "waiting_workers": 2, 'nodes{state="lending"}': 1},
        executor: {"registered": 1, "workers": 1, "leased_memory_bytes": 1 << 30},
    }
    for daemon, wanted in own.items():
        eventually(lambda: (both | wanted).items() <= metrics_of(daemon, token).items())
        assert metrics_of(daemon, token)["leased_core_seconds_total"] > 0
        text = fetch(url_of(daemon) + "metrics", token)[1]
        site.run("promtool", "check", "metrics", input=text.encode())

    manager.terminate()
    eventually(lambda: metrics_of(executor, token)["registered"] == 0)


def test_they_are_closed_to_strangers_until_the_config_opens_them(site):
    for daemon in (site.manager(**ANY_PORT), site.executor(**ANY_PORT)):
        url, token = url_of(daemon) + "metrics", metrics_token(site)
        for wrong in (None, token[:-1], token + "0", site.key_metadata()[0][1].split()[1]):
            status, text = fetch(url, wrong)
            assert status == 401 and "metrics.token" in text
        assert fetch(url, token, "POST")[0] == 405
        assert fetch(url_of(daemon) + "../cluster.key", token)[0] == 404
        site.reload(daemon, web__open_metrics=True)
        assert metrics_of(daemon)["config_stale"] == 0
        site.reload(daemon, nonsense=1)
        eventually(lambda: metrics_of(daemon)["config_stale"] == 1)
    assert (site.folder / "metrics.token").stat().st_mode & 0o777 == 0o600


def test_each_alert_fires_when_it_should_and_not_before(site):
    site.run("promtool", "test", "rules", ROOT / "tests/system/data/alerts_test.yml")


def test_the_sample_config_scrapes_them_and_every_panel_and_rule_has_data(site):
    manager, executor = site.manager(**ANY_PORT), site.executor(**ANY_PORT)
    metrics_token(site)
    deploy = site.prefix / "share/fallow/deploy"
    rules = (deploy / "prometheus/alerts.yml").read_text()
    (site.folder / "alerts.yml").write_text(rules)
    config = (deploy / "prometheus/prometheus.yml").read_text()
    for daemon, samples in ((manager, '"head:7471"'), (executor, '"node01:7472", "node02:7472"')):
        config = config.replace(samples, json.dumps(url_of(daemon).split("/")[2]))
    (site.folder / "prometheus.yml").write_text(config + "global: {scrape_interval: 500ms}\n")
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]
    prometheus = site.start(
        "prometheus", "prometheus", *options, "--web.listen-address=127.0.0.1:0"
    )
    listening = r"Listening on.* address=(127\.0\.0\.1:[1-9]\d*)"
    address = eventually(lambda: re.search(listening, prometheus.log.read_text()))[1]

    def has_data(query):
        query = urllib.parse.quote(re.sub(r"\$__\w+", "5m", query))
        status, text = fetch(f"http://{address}/api/v1/query?query={query}")
        assert status in (200, 503), text
        return status == 200 and json.loads(text)["data"]["result"]

    panels = json.loads((deploy / "grafana/fallow.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    for rule in re.findall("expr: (.*)", rules):
        queries += [re.sub(r" (==|>) \d+$", "", part) for part in rule.split(" or ")]
    assert len(queries) > 20
    for query in queries:
        eventually(lambda: has_data(query))
