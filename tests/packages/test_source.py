"""A build from a git URL into a prefix, whose checkout is then removed."""

import os
import re
import shutil

from harness import TOOLS
from roots import PYTHON_JOB, SYSTEM_PATH, TOOL_JOB, clone, group_job, readme_job, run


def installed_from_git(folder, options=""):
    checkout = clone(TOOLS / "checkout")
    run("./dev", "build", cwd=checkout, env=os.environ | {"CMAKE_ARGS": options})
    prefix = folder / "prefix"
    run("cmake", "--install", "build", "--prefix", prefix, cwd=checkout)
    shutil.rmtree(checkout)
    env = {"PATH": f"{prefix}/bin:{SYSTEM_PATH}", "HOME": str(folder)}
    env["PKG_CONFIG_PATH"] = f"{prefix}/lib/pkgconfig"
    env["PYTHONPATH"] = f"{prefix}/lib/fallow/python"
    return lambda script: run("sh", "-ec", script, cwd=folder, env=env)


def test_it_runs_the_main_jobs(tmp_path):
    shell = installed_from_git(tmp_path)
    assert shell(readme_job()).endswith("idle cores\n")
    assert "sum 285" in shell(PYTHON_JOB)
    assert "line a\nline b\n" in shell(TOOL_JOB + "fallow doctor")


def test_verbs_libfabric_munge_and_python_can_be_left_out(tmp_path):
    off = [f"-DFALLOW_{name}=OFF" for name in ("VERBS", "FABRIC", "MUNGE", "PYTHON")]
    shell = installed_from_git(tmp_path, " ".join(off))
    assert shell(readme_job()).endswith("idle cores\n")
    assert shell(group_job("cc -fPIC -Iprefix/include", "total.so")).endswith("10\n")
    over_tcp = "echo a | fallow local -- fallow run --transport tcp --each-line - -- echo over TCP"
    assert shell(over_tcp).endswith("over TCP a\n")
    linked = shell("ldd prefix/bin/* prefix/lib/*.so prefix/lib/fallow/*.so")
    names = set(re.findall(r"lib(\S+)\.so\S* =>", linked))
    assert "c" in names and not names & {"ibverbs", "rdmacm", "fabric", "munge"}
    assert not (tmp_path / "prefix/lib/fallow/python").exists()
    doctor = shell("fallow doctor")
    assert "FALLOW_VERBS" in doctor and "FALLOW_FABRIC" in doctor
    site_mode = """echo 'mode = "site"' >a.toml; ! fallow-manager --config a.toml --check"""
    assert "FALLOW_MUNGE" in shell(site_mode)
