"""Runs fallow-bench as briefly as it can be run."""

import json


def bench(site, *words, before=(), **options):
    # An empty slurm.conf keeps Slurm's commands from asking the name service for one.
    env = {"SLURM_CONF": site.env.get("SLURM_CONF", "/dev/null")} | options.pop("env", {})
    return site.run(*before, "fallow-bench", *words, "--time", "1ms", env=env, **options)


def report_of(site, *words, **options):
    report = json.loads(bench(site, *words, "--json", **options).stdout)
    assert not report["failed"]
    return report


def found(report, **wanted):
    """The results that have these values, of which there must be some."""
    results = [r for r in report["results"] if wanted.items() <= r.items()]
    assert results, f"no result has {wanted}; skipped: {report['skipped']}"
    return results
