"""An installed and moved prefix, as an outside project uses it."""
import re

import pytest

from harness import ROOT


def test_the_examples_build_with_find_package(site):
    site.run(
        "cmake",
        "-S",
        site.prefix / "share/fallow/examples",
        "-B",
        "out",
        "-G",
        "Ninja",
        f"-DCMAKE_PREFIX_PATH={site.prefix}",
    )
    site.run("cmake", "--build", "out")
    (site.folder / "words.txt").write_text("one  two\nthree")
    assert site.run("out/word_count", "out/text.so", "words.txt").stdout == b"3 words.txt\n"


def test_the_readmes_example_builds_with_pkg_config_and_prints_what_it_says(site):
    readme = (ROOT / "README.md").read_text()
    blocks = dict(reversed(re.findall(r"^```(\w+)\n(.*?)^```", readme, re.M | re.S)))
    (site.folder / "text.c").write_text(blocks["c"])
    (site.folder / "hello.cpp").write_text(blocks["cpp"])
    lines = blocks["console"].splitlines()
    script = "\n".join(line[2:] for line in lines if line.startswith("$ "))
    done = site.run(
        "sh",
        "-ec",
        "exec 2>&1\n" + script,
        env={"PKG_CONFIG_PATH": str(site.prefix / "lib/pkgconfig")},
    )
    assert done.stdout.decode().splitlines() == [line for line in lines if line[:2] != "$ "]


@pytest.mark.parametrize(
    "compiler",
    [
        ["cc", "-xc", "-std=c89"],
        ["c++", "-xc++", "-std=c++98"],
        ["c++", "-xc++", "-fvisibility=hidden"],
    ],
)
def test_the_function_header_is_clean_in_any_dialect(cluster, compiler):
    cluster.run(
        *compiler,
        "-Wall",
        "-Wextra",
        "-Wpedantic",
        "-Werror",
        "-shared",
        "-fPIC",
        f"-I{cluster.prefix}/include",
        "-",
        "-o",
        "a.so",
        input=b"#include <fallow/function.h>\nFALLOW_FUNCTION(write) { return 5; }\n",
    )
    assert "returned 5" in cluster.run("fallow", "invoke", "a.so", "write", status=1).said


def test_the_library_exports_only_its_api(site):
    table = site.run("nm", "-DC", "--defined-only", site.prefix / "lib/libfallow.so").stdout
    names = [line.split(None, 2)[2] for line in table.decode().splitlines()]
    own = r"((typeinfo|typeinfo name|vtable) for )?fallow(::|_)"
    assert {"fallow::Client::Client()", "fallow_lease_open"} <= set(names)
    assert [name for name in names if not re.match(own, name)] == []
    # The bindings use these two.
    assert [name for name in names if re.match(r"fallow::(?!detail|agent)[a-z0-9]+::", name)] == []


def test_the_man_pages_are_clean_and_have_every_command_and_key(site):
    pages = {}
    for path in (site.prefix / "share/man").glob("man?/*"):
        done = site.run("man", "--warnings", "--local-file", path, env={"MANWIDTH": "100"})
        assert done.said == ""
        pages[path.stem] = done.stdout.decode()
    for command in site.run("fallow", "--complete", "").stdout.decode().split():
        assert re.search(rf"^ +{command}$", pages["fallow"], re.M)
    assert "--each-line" in pages["fallow"] and "--check" in pages["fallow-executor"]
    for sample in (site.prefix / "share/fallow/config").iterdir():
        for line in re.findall(r"^#?(\w+ = .*)", sample.read_text(), re.M):
            assert line in pages[f"fallow-{sample.name}"]


@pytest.mark.parametrize(
    "line, offered",
    [
        ("fallow d", ["deploy", "doctor", "drain"]),
        ("fallow doctor --no", ["--no-calls", "--nodes"]),
        ("fallow image bu", ["build"]),
        ("fallow-manager --c", ["--check", "--config"]),
        ("fallow invoke te", []),
        ("fallow local -- ls --", []),
    ],
)
def test_bash_completes_commands_and_options(site, line, offered):
    script = """source /usr/share/bash-completion/bash_completion; __load_completion "$1"
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _fallow "$1"; echo "${COMPREPLY[@]}" """
    shared = {"XDG_DATA_DIRS": str(site.prefix / "share")}
    done = site.run("bash", "-c", script, "bash", *line.split(), env=shared)
    assert sorted(done.stdout.decode().split()) == offered and done.said == ""
