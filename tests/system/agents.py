"""What the tests of the agent share."""
import json
import os
import signal

from harness import eventually, is_alive


def fallow(site, *words, **options):
    """Gives what it prints."""
    return site.run("fallow", *words, **options).stdout.decode()


def agent_of(site):
    return json.loads(fallow(site, "agent", "status", "--json"))


def kill_agent(site):
    pid = agent_of(site)["pid"]
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: not is_alive(pid))


def batch(site, name):
    (found,) = (each for each in site.listing("batches") if each["name"] == name)
    return found


def lines_in(site, name):
    path = site.folder / name
    return path.read_text().splitlines() if path.exists() else []
