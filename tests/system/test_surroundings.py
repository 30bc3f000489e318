"""Folders, disks and leftovers as users really have them."""

import re
import shutil

import pytest

from harness import eventually, with_mounts


def main_job(site, under=(), **env):
    """On a private cluster: a call, and a tool over lines."""
    done = site.run(*under, "fallow", "invoke", site.probe, "echo", input=b"well", env=env)
    assert done.stdout == b"well"
    tool = ["fallow", "run", "--each-line", "-", "--workers", "1", "--", "echo", "{}"]
    assert site.run(*under, *tool, input=b"a b\n", env=env).stdout == b"a b\n"


def test_a_tmpdir_of_200_characters_or_one_that_is_gone_works(site):
    long = site.folder / ("t" * (199 - len(str(site.folder))))
    main_job(site, TMPDIR=str(long))
    long.mkdir()
    site.env["TMPDIR"] = str(long)
    main_job(site)
    site.run(
        "fallow", "local", "--", "fallow", "invoke", "--sandbox", "bubblewrap", site.probe, "pid"
    )
    site.manager()
    site.executor()
    site.run("fallow", "doctor")
    assert list(long.iterdir()) == []


@pytest.mark.root
def test_a_read_only_home_works_or_is_named(site):
    read_only = with_mounts("mount --bind -o ro $HOME $HOME")
    main_job(site, read_only)
    said = site.run(*read_only, "fallow", "doctor", status=1).stdout.decode()
    assert "images.cache moves it): Read-only file system" in said
    (site.folder / "manager.toml").write_text('key_file = "~/cluster.key"\n')
    said = site.run(*read_only, "fallow-manager", "--config", "manager.toml", status=2).said
    assert "cluster.key" in said and "Read-only" in said


def test_spaces_and_accents_work_in_every_path(site):
    site.folder = site.folder / "Zoë's données 2"
    site.folder.mkdir()
    prefix = site.folder / "mon préfixe"
    shutil.copytree(site.prefix, prefix, symlinks=True)
    site.probe = shutil.copy(site.probe, site.folder / "é t.so")
    site.env |= {"HOME": str(site.folder), "TMPDIR": str(site.folder)}
    site.env["PATH"] = f"{prefix}/bin:/usr/bin:/bin"
    site.env["FALLOW_IMAGE_CACHE"] = str(site.folder / "mémoire cache")
    main_job(site)

    site.address = f"unix:{site.folder}/gérant.sock"
    site.common["key_file"] = site.folder / "ma clé"
    site.stored = {"audit_log": "mon journal é", "usage__database": "l'usage é.db"}
    site.manager()
    site.executor()
    main_job(site)
    (site.folder / "mon code é").mkdir()
    (site.folder / "mon code é/l'été.c").write_text(
        '#include <fallow/function.h>\nFALLOW_FUNCTION(f) { return fallow_fail(call, "reached"); }'
    )
    site.run("fallow", "image", "build", "mon code é", "-o", "oci:mon image é")
    assert "reached" in site.run("fallow", "invoke", "oci:mon image é", "f", status=1).said
    eventually(lambda: site.listing("usage"))


@pytest.mark.root
def test_a_full_disk_is_named_and_no_usage_is_lost(site):
    disk = site.folder / "disk"
    disk.mkdir()
    holder = site.start(
        "disk", *with_mounts(f"mount -t tmpfs -o size=2M tmpfs {disk}"), "sleep", "3600"
    )
    site.within = ["nsenter", f"--target={holder.pid}", "--mount", "env", "-C", site.folder]
    eventually(lambda: site.run("mountpoint", disk, status=None).returncode == 0)

    def fill():
        assert "No space" in site.run("sh", "-c", "cat /dev/zero >>disk/filler", status=1).said

    fill()
    main_job(site, TMPDIR=str(disk), HOME=str(disk))
    assert "No space left" in site.run("fallow", "keys", disk, status=1).said
    assert site.run("ls", disk).stdout == b"filler\n"
    (site.folder / "input").write_text("text")
    done = site.run("fallow", "map", site.probe, "echo", "input", "--output-dir", disk, status=1)
    assert "No space left" in done.said
    site.stored = {"audit_log": disk / "audit", "usage__database": disk / "usage.db"}
    with pytest.raises(AssertionError, match="usage.db.* full"):
        site.manager()

    site.run("rm", "disk/filler")
    manager = site.manager()
    site.executor()
    fill()
    for _ in range(3):
        site.run("fallow", "invoke", site.probe, "echo")
    eventually(lambda: "full" in manager.log.read_text().rpartition("listening")[2])
    site.run("rm", "disk/filler")
    eventually(lambda: [row["calls"] for row in site.listing("usage")] == [3])


def test_what_a_killed_daemon_leaves_behind_does_not_stop_the_next(site):
    for daemon in (site.manager(), site.executor()):
        daemon.kill()
        daemon.wait()
    assert {"manager.sock", "manager.sock.lock"} <= {path.name for path in site.folder.iterdir()}
    assert "no manager answers" in site.run("fallow", "nodes", status=1).said
    site.manager()
    site.executor()
    assert site.lease().call("echo", "again") == "again"


def test_executors_may_start_before_the_manager(site):
    site.run("fallow", "keys", site.folder)
    settings = {"manager": site.address, "cores": 1, "memory": "1G"}
    early = site.start_daemon("fallow-executor", "early", settings, "no manager answers")
    site.manager()
    eventually(lambda: site.listing("nodes"))
    assert site.lease().call("echo", "found") == "found"
    assert early.log.read_text().count("no manager answers") == 1


def test_a_config_works_as_people_type_it(site):
    site.manager()
    lines = ["\ufeffname = n01", f"manager = {site.address}", "key_file = cluster.key", "cores = 2"]
    lines += ["memory = 4 GiB  # of 512", "code_cache = 4096M", "heartbeat_timeout = 90s"]
    lines += ["report_usage_every = 10m", "[reclaim]", "stop_grace = 1-12:00:00", ""]
    (site.folder / "typed.toml").write_text("\r\n".join(lines))
    site.start("typed", "fallow-executor", "--config", "typed.toml")
    (node,) = eventually(lambda: site.listing("nodes"))
    assert (node["name"], node["memory"]) == ("n01", 4 << 30)


@pytest.mark.parametrize(
    "text, remedy",
    [
        ("[web]\nlog_format = json", "a.toml:2: .*Move it above"),
        ("[web]\nlisten = 7471", "a.toml:2: .*localhost:7471"),
        ("listen = localhost:80\nweb.listen = localhost:80", "a.toml:2: .*has that port"),
        ("[slurm]\nexcept_nodes = 'n[01-'", r"a.toml:2: .*n\[01-"),
        ("[quotas]\n\nmemroy = 4G", "a.toml:3: .*Did you mean 'quotas.memory'"),
    ],
)
def test_check_names_a_mistake_with_its_line_and_remedy(site, text, remedy):
    (site.folder / "a.toml").write_text(text)
    assert re.search(
        remedy, site.run("fallow-manager", "--config=a.toml", "--check", status=2).said
    )
