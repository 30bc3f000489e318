"""The daemons' HTTP ports."""

import re
import urllib.error
import urllib.request

from harness import PATIENCE

ANY_PORT = {"web__listen": "127.0.0.1:0"}


def url_of(daemon):
    return re.findall(r"metrics: (http://[^/]+/)", daemon.log.read_text())[-1]


def fetch(url, token=None, method="GET"):
    """The status and the body."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        request = urllib.request.Request(url, headers=headers, method=method)
        with opener.open(request, timeout=PATIENCE) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read().decode()


def metrics_token(site):
    site.run("fallow", "keys", site.folder)
    return (site.folder / "metrics.token").read_text().strip()


def metrics_of(daemon, token=None):
    """By series, less the prefix: 'cores{state="idle"}'."""
    status, text = fetch(url_of(daemon) + "metrics", token)
    assert status == 200, text
    return {
        name: float(value) for name, value in re.findall(r"^fallow_[a-z]+_(\S+) (\S+)$", text, re.M)
    }
