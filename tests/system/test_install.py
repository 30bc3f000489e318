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
    assert [name for name in names if re.match(r"fallow::[a-z0-9]+::(?<!detail::)", name)] == []
