"""Builds on a node, its cache, and images that are wrong."""

import gzip
import os
import shutil
import tarfile
from pathlib import Path

import pytest

from harness import ROOT, as_user, descendants, eventually, of_each_that_stays, paths_below
from harness import status_of, with_mounts
from images import HEADER, LEVEL, Layout, base_of, best_level, build, entries_in, invoke
from images import make_root, probe_image, refusal, tar_of
from users import ANN, BOB, make_site, site_executor


def cmake_that_runs(script):
    return {
        "f.c": HEADER + "FALLOW_FUNCTION(seen) { return say(call, SEEN); }",
        "script": script,
        "CMakeLists.txt": """cmake_minimum_required(VERSION 3.16)
            project(p C)
            execute_process(COMMAND sh ${CMAKE_SOURCE_DIR}/script
                            OUTPUT_VARIABLE seen OUTPUT_STRIP_TRAILING_WHITESPACE)
            add_library(f MODULE f.c)
            target_compile_definitions(f PRIVATE SEEN="${seen}")""",
    }


def builds_in(lease):
    return lease.log.read_text().count("building for this node")


def is_whole(cache):
    return all((entry / "size").exists() for entry in cache.glob("entry-*"))


@pytest.mark.root
def test_a_build_runs_once_for_each_user_as_that_user_in_a_sandbox_within_the_lease(site):
    look = f"""[ -d /fallow ] || exit 0
        echo $(id -u) $(nproc) \\
            $(grep -o fallow-executor /proc/self/cgroup | uniq) \\
            $(ls {site.folder} 2>/dev/null) $(touch /usr/x /fallow/x 2>/dev/null && echo wrote)"""
    code = build(site, "image", cmake_that_runs(look), "source")
    make_site(site).manager()
    site_executor(site, cores=6)
    anns = [site.lease(code, under=as_user(ANN), workers=2, ready=False) for _ in range(2)]
    for lease in anns:
        lease.answer()
    assert sum(map(builds_in, anns)) == 1
    assert any("Building C object" in lease.log.read_text() for lease in anns)
    threads = anns[0].workers()[0]["cpus"].count(",") + anns[0].workers()[0]["cpus"].count("-") + 1
    uid, cpus, *rest = anns[0].call("seen").split()
    assert (int(uid), int(cpus), rest) == (ANN, threads, ["fallow-executor"])
    assert builds_in(site.lease(code, under=as_user(ANN))) == 0

    bobs = site.lease(code, under=as_user(BOB))
    assert builds_in(bobs) == 1 and bobs.call("seen").startswith(str(BOB))
    cache = site.folder / f"scratch/fallow-node/images-{ANN}"
    files = of_each_that_stays(os.lstat, paths_below(cache)).values()
    assert {file.st_uid for file in files} == {ANN}
    site.run(*as_user(BOB), "ls", cache, status=2)


def test_a_build_has_no_network_and_no_more_than_the_leases_memory(cluster):
    site = cluster
    code = build(site, "image", cmake_that_runs("readlink /proc/self/ns/net"), "source")
    assert invoke(site, code, "seen") != os.readlink("/proc/self/ns/net")
    huge = (
        LEVEL
        + "#define X(a) a a a a a a a a a a\n"
        + "int f(int x) { X(X(X(X(X(X(x += x * 3;)))))) return x; }"
    )
    code = build(site, "huge", {"f.c": huge}, "source")
    said = refusal(site, code, "level", "--memory=64M")
    # Whichever comes first of the build's own report and the end of its worker.
    assert "lack of memory" in said or "ran out of memory at its limit of 64 MiB" in said


def test_a_build_that_is_cut_short_is_taken_over_and_leaves_nothing(site):
    code = build(site, "image", cmake_that_runs("[ ! -d /fallow ] || sleep 3; echo done"), "source")
    site.manager()
    executor = site.executor()

    def is_building():
        return any(status_of(pid).get("Name") == "sleep" for pid in descendants(executor.pid))

    first = site.lease(code, ready=False)
    eventually(is_building)
    second = site.lease(code, ready=False)
    first.process.kill()
    eventually(lambda: builds_in(second) == 1 and is_building())
    executor.kill()
    site.executor()
    second.answer()
    assert second.call("seen") == "done"
    cache = site.folder / "cache"
    eventually(lambda: sorted(path.name for path in cache.iterdir()) == entries_in(cache))
    assert is_whole(cache)


def test_a_silent_build_is_given_up_at_the_start_timeout(cluster):
    code = build(cluster, "image", cmake_that_runs("[ ! -d /fallow ] || sleep 600"), "source")
    assert "raise start_timeout" in cluster.lease(code, start_timeout="1s", ready=False).failure(
        None
    )


@pytest.mark.parametrize("mode", ["personal", pytest.param("site", marks=pytest.mark.root)])
def test_the_cache_keeps_to_its_size_and_to_what_is_in_use(site, mode):
    def image(name):
        files = {"f.c": LEVEL, "ballast": "x" * (20 << 20), "name": name}
        return build(site, name, files, "source")

    def names():
        paths = paths_below(site.folder, "entry-*/files/fallow/src/name")
        return set(of_each_that_stays(Path.read_text, paths).values())

    users = [as_user(uid) for uid in (ANN, BOB)] if mode == "site" else [(), ()]
    if mode == "site":
        make_site(site)
    site.manager()
    (site_executor if mode == "site" else type(site).executor)(site, images__cache_size="90M")
    held = site.lease(image("held"), under=users[0])
    for name in "abcd":
        site.lease(image(name), under=users[name > "a"]).release()
    eventually(lambda: {"held", "d"} <= names() and "a" not in names())
    assert held.call("level") == best_level()


def test_a_base_crosses_the_network_once_and_a_rebuild_does_not_touch_a_running_lease(cluster):
    site = cluster
    root = make_root(site.folder / "root")
    (root / "large").write_bytes(os.urandom(40 << 20))
    base = base_of(root)
    lease = site.lease(probe_image(site, "--base", base))
    assert "fetching and unpacking" in lease.log.read_text()
    code = build(site, "probe", {"f.c": LEVEL}, "source", "--base", base)
    assert invoke(site, code, "level") == best_level() and "fetching" not in site.invoked.said
    assert "SIGSEGV" in lease.failure("call crash") and lease.call("echo", "x") == "x"


def test_a_base_that_has_a_compiler_is_where_the_build_runs(site):
    root = make_root(site.folder / "root")
    for name in ("cp", "grep", "sed", "xargs"):
        (root / "usr/bin" / name).symlink_to("busybox")
    site.compile(LEVEL, "root/ready.so")
    (root / "usr/bin/cc").write_text(
        '#!/bin/sh\nwhile [ "$1" != -o ]; do shift; done; cp /ready.so "$2"'
    )
    (root / "usr/bin/cc").chmod(0o755)
    (root / "usr/bin/ldd").write_text("#!/bin/sh\n")
    (root / "usr/bin/ldd").chmod(0o755)
    code = build(site, "image", {"f.c": LEVEL}, "source", "--base", base_of(root))
    site.manager()
    site.executor(images__hide_features=["cc"])
    assert invoke(site, code, "level") == "baseline"
    assert "it lacks cc" in refusal(site, build(site, "plain", {"f.c": LEVEL}, "source"), "level")


def test_each_kind_of_bad_image_is_named_and_leaves_the_cache_whole(site):
    good = Layout(build(site, "good", {"f.c": LEVEL}, "ir"))
    site.manager()
    site.executor(images__max_size="30M")
    invoke(site, good.code, "level")
    cache = site.folder / "cache"
    before = entries_in(cache)
    outside = site.folder / "outside"
    outside.mkdir()
    (outside / "file").write_text("mine")
    copies = (good.copy(f"bad-{number}") for number in range(100))

    def with_layer(*entries):
        return next(copies).add_layer(tar_of(*entries))

    def with_blob(change, part="layer"):
        image = next(copies)
        path = image.path(
            image.manifest["layers"][0] if part == "layer" else image.manifest["config"]
        )
        path.write_bytes(change(path.read_bytes()))
        # So that the node does not have it already.
        return image.code if part != "layer" else image.add_layer(tar_of())

    def with_config(**changes):
        image = next(copies)
        image.config |= changes
        return image.save()

    tar = tar_of(("x", os.urandom(100_000)))
    link, hard = tarfile.SYMTYPE, tarfile.LNKTYPE
    musl = tar_of(("lib/ld-musl-x86_64.so.1", Path("/lib/ld-musl-x86_64.so.1").read_bytes()))
    for code, words in (
        (with_blob(lambda blob: blob[:5000] + b"x" + blob[5001:]), "does not match its digest"),
        (with_blob(lambda blob: blob[:-100]), "is truncated"),
        (with_blob(lambda blob: blob + b" ", "config"), "does not match its digest"),
        (next(copies).add_layer(tar, gzip.compress(tar)[:50_000]), "truncated or damaged"),
        (with_layer(("../../../../outside/file", b"x")), "escapes the image's root"),
        (with_layer(("a", link, str(outside)), ("a/file", b"x")), "escapes the image's root"),
        (with_layer(("a", hard, str(outside / "file"))), "escapes the image's root"),
        (with_layer((".wh...", b"")), "escapes the image's root"),
        (with_layer(("a", link, "b"), ("b", link, "a"), ("a/x", b"x")), "make a loop"),
        (
            with_layer(("zeros", bytes(40 << 20))),
            "more than the node's limit (images.max_size) of 30 MiB",
        ),
        (with_config(architecture="arm64"), "its arch is x86_64, and aarch64 is needed"),
        (with_config(rootfs=None), "metadata is damaged"),
        (next(copies).describe(version=2), "from a later release"),
        (base_of(make_root(site.folder / "root")), "as --base"),
        (str(good.folder), "Write oci: before its path"),
        ("oci:nowhere", "there is no OCI image"),
    ):
        assert words in refusal(site, code, "level"), code
        assert entries_in(cache) == before
    # As on Linux, .. at the root is the root.
    above = with_layer(("a", link, "../../../.."), ("b", link, "a/a/.."), ("b/escaped", b"x"))
    assert invoke(site, above, "level") == best_level()
    assert [path.parent.name for path in paths_below(site.folder, "escaped")] == ["files"]
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("file", "mine")]

    assert "its C library is musl" in refusal(site, next(copies).add_layer(musl), "level")
    build(
        site,
        "alpine",
        {"f.c": LEVEL},
        "source",
        "--base",
        Layout(f"oci:{site.folder}/musl").add_layer(musl),
        status=1,
    )
    assert "its C library is musl" in site.built.said
    (site.folder / "f.c").write_text(LEVEL)
    site.run("musl-gcc", "-shared", "-fPIC", f"-I{site.prefix}/include", "f.c", "-o", "musl.so")
    assert "built for musl" in refusal(site, "musl.so", "level")

    broken = {"f.c": LEVEL + "\nint wrong(void) { return undeclared_name; }"}
    said = refusal(site, build(site, "broken", broken, "source"), "level")
    assert "its build failed" in said and "undeclared_name" in said.split("last words")[1]
    build(site, "unmade", broken, "ir", status=1)
    assert "undeclared_name" in site.built.said and not (site.folder / "unmade").exists()

    assert is_whole(cache)
    assert invoke(site, good.code, "level") == best_level() and "building" not in site.invoked.said


def test_ir_that_is_newer_than_every_nodes_llvm_is_refused_with_both_versions(site):
    code = build(site, "image", {"f.c": LEVEL}, "ir", env={"CLANG": "clang-19"})
    site.manager()
    site.executor(images__add_features=["clang=14"])
    assert "On node, its clang is 14, and 19 or later is needed" in refusal(site, code, "level")


def test_an_output_that_is_not_an_image_is_left_alone(site):
    (site.folder / "image").mkdir()
    (site.folder / "image/thesis").write_text("x")
    build(site, "image", {"f.c": LEVEL}, "source", status=2)
    assert "is no OCI image" in site.built.said and os.listdir(site.folder / "image") == ["thesis"]
    build(site, "empty", {"notes.txt": ""}, "source", status=2)
    assert "no C or C++ files" in site.built.said


def test_an_image_of_format_one_still_runs(cluster):
    shutil.unpack_archive(ROOT / "tests/system/data/image-v1.tar", cluster.folder / "stored")
    assert invoke(cluster, "oci:stored", "level", "--variant=sse4") == "sse4"


@pytest.mark.root
def test_a_full_disk_makes_room_by_dropping_what_no_lease_uses(site):
    (site.folder / "disk").mkdir()
    site.manager()
    disk = with_mounts("mount -t tmpfs -o size=48M,mode=700 none disk")
    site.executor(under=disk, images__cache=site.folder / "disk/cache")
    for version in range(5):
        files = {"f.c": LEVEL, "fallow.toml": 'data = ["table"]', "table": f"{version}" * (8 << 20)}
        assert invoke(site, build(site, "image", files, "source"), "level") == best_level()
