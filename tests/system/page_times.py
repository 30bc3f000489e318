"""How the page grows from 500 to 5,000 nodes: page_times.py [SCREENSHOT]."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from browser import chromium
from harness import ROOT, installed, new_site
from slurm import read_line
from web import ANY_PORT, fetch, metrics_token, url_of

SHOW = """const start = performance.now(); onresize(); document.body.offsetHeight;
    return performance.now() - start"""


def median_ms(action):
    times = []
    for _ in range(5):
        time.sleep(1.1)  # The manager keeps its answer for a second.
        start = time.perf_counter()
        action()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def measure(site, browser, count):
    manager = site.manager(**ANY_PORT)
    token = metrics_token(site)
    protos = (ROOT / "proto").glob("fallow/v1/*.proto")
    site.run("protoc", f"-I{ROOT}/proto", "--python_out=.", *protos)
    crowd = [Path(__file__).with_name("crowd.py"), site.folder, site.folder, count]
    read_line(site.start("crowd", sys.executable, "-B", *crowd, stdout=subprocess.PIPE))
    link = site.run("fallow", "page").stdout.decode().strip()
    status = (url_of(manager) + "status.json", link.partition("#")[2])
    return {
        "status, KiB": len(fetch(*status)[1]) / 1024,
        "status, ms": median_ms(lambda: fetch(*status)),
        "metrics, ms": median_ms(lambda: fetch(url_of(manager) + "metrics", token)),
        "page shown, ms": median_ms(lambda: browser.open(link)),
        "page redrawn, ms": statistics.median(
            browser.driver.execute_script(SHOW) for _ in range(5)
        ),
    }


def main():
    figures = []
    with installed() as prefix, chromium() as browser:
        for count in (500, 5000):
            with new_site(prefix) as site:
                figures.append(measure(site, browser, count))
        if len(sys.argv) > 1:
            browser.driver.set_window_size(1280, 1500)
            browser.driver.save_screenshot(sys.argv[1])
    few, many = figures
    print(f"{'nodes':18}{500:8}{5000:8}   ratio")
    for name in few:
        print(f"{name:18}{few[name]:8.0f}{many[name]:8.0f}{many[name] / few[name]:8.1f}")


if __name__ == "__main__":
    main()
