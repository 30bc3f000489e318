"""A job's locked-memory limit, on Soft-RoCE. Only the guest runs these."""

import re

import pytest

pytestmark = pytest.mark.guest


def in_a_job(limit):
    return ["prlimit", f"--memlock={limit}:{limit}", "setpriv", "--bounding-set=-ipc_lock"]


def test_64_kib_works_and_none_falls_back_aloud_and_the_doctor_names_the_limit(site):
    site.manager()
    transports = ["verbs", "fabric:tcp"]
    site.executor(network__transports=transports, sandbox__allowed=["process"], spare_workers=0)
    said = site.run(*in_a_job(0), "fallow", "invoke", site.probe, "pid").said
    assert re.search("over fabric:tcp, which is slower than verbs.*limit is 0 bytes", said)
    report = site.run(*in_a_job(65536), "fallow", "doctor").stdout.decode()
    for finding in ("warning +locked memory.*64 KiB", "ok +devices +rxe0", "ok +calls.*over verbs"):
        assert re.search(finding, report), report
