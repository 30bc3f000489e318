"""Programs that are their own workers' code, built as a user would build them."""

import math
import os
import re
import shutil

import pytest

from harness import MPIRUN, ROOT, with_mounts
from needs import need

EXAMPLES = ROOT / os.environ.get("FALLOW_BUILD", "build") / "examples"


def compile_main(site, body, *flags, top="", compiler="c++", **options):
    (site.folder / "main.cpp").write_text(
        f"#include <fallow/client.hpp>\n#include <iostream>\n{top}\nint main() {{\n{body}\n}}"
    )
    return site.run(
        compiler, "-std=c++20", f"-I{site.prefix}/include", "main.cpp", *flags, **options
    )


def linked_with_fallow(site):
    return [f"-L{site.prefix}/lib", f"-Wl,-rpath,{site.prefix}/lib", "-lfallow"]


def test_monte_carlo_finds_pi_whatever_the_workers(cluster):
    one, two = (cluster.run(EXAMPLES / "monte_carlo", 2_000_000, n).stdout for n in (1, 2))
    assert one == two and float(one.split()[-1]) == pytest.approx(math.pi, abs=0.01)


def test_conjugate_gradients_converge_alike_on_any_number_of_ranks(site, transport):
    local = ["fallow", "local", "--nodes", 2, "--cores", 3, "--transport", transport, "--"]
    said = [site.run(*local, EXAMPLES / "poisson", 50, n).stdout.split() for n in (1, 2, 5)]
    steps = [int(words[0]) for words in said]
    assert 50 < min(steps) >= max(steps) - 1 and all(float(words[-1]) < 1e-9 for words in said)


def test_mpi_ranks_even_out_a_skewed_kernel_on_one_lease(cluster, transport):
    need((EXAMPLES / "skewed_mpi").exists(), "MPI")
    cluster.executor("other", network__transports=transport)
    alone, shared = (
        cluster.run(*MPIRUN, "-n", ranks, EXAMPLES / "skewed_mpi", 4, 400).stdout.decode()
        for ranks in (1, 5)
    )
    assert alone.splitlines()[-1] == shared.splitlines()[-1]
    ranks = [
        tuple(map(int, found)) for found in re.findall(r"(\d+) iterations, (\d+) rows", shared)
    ]
    assert len(ranks) == 5 and ranks[2][0] > 20 * ranks[0][0]
    assert all(offloaded > 0 for _, offloaded in ranks)


@pytest.mark.root
@pytest.mark.parametrize("compiler, sandbox", [("c++", "process"), ("clang++-19", "bubblewrap")])
def test_the_executable_travels_with_its_libraries(site, compiler, sandbox):
    home = site.folder / "my home"
    home.mkdir()
    # One has no soname, and the node has another file at the very path of the other.
    site.compile("int plain(void) { return 40; }", "my home/libplain.so")
    for folder, value in (("stale", 0), ("my home", 2)):
        source = f"int named(void) {{ return {value}; }}"
        site.compile(source, f"{folder}/libnamed.so.1", "-Wl,-soname,libnamed.so.1")
    compile_main(
        site,
        f"""fallow::serve_if_worker();
        auto lease = fallow::Client().lease({{.sandbox = "{sandbox}"}});
        std::cout << lease.call([] {{ return plain(); }}) + lease.call(named)
                  << lease.call([] {{ return std::getenv("LD_PRELOAD") ? "!" : ""s; }});""",
        *["-o", home / "main", f"-L{home}", "-lplain", "-l:libnamed.so.1"],
        *[f"-Wl,--disable-new-dtags,-rpath,{home}", *linked_with_fallow(site)],
        top='extern "C" int plain();\nextern "C" int named();\nusing namespace std::literals;',
        compiler=compiler,
    )
    site.manager()
    site.executor(under=with_mounts("mount --bind stale 'my home'"))
    (site.folder / "tmp").mkdir()
    assert site.run(home / "main", env={"TMPDIR": str(site.folder / "tmp")}).stdout == b"42"
    assert not list((site.folder / "tmp").iterdir())


def test_mistakes_that_only_show_at_run_time_are_explained(cluster):
    compile_main(
        cluster,
        """if (!std::getenv("FORGET")) fallow::serve_if_worker();
        try {
          const char* token = std::getenv("TOKEN");
          fallow::Client client;
          auto lease = token ? client.join(token) : client.lease({.shared = true});
          if (!token) std::system(("TOKEN=" + lease.token() + " ./other").c_str());
          std::cout << lease.call([] { return 1; });
        } catch (const fallow::Error& error) { std::cout << error.what(); }""",
        "-no-pie",
        *linked_with_fallow(cluster),
    )
    shutil.copy(cluster.folder / "a.out", cluster.folder / "other")
    assert cluster.run("./a.out").stdout == b"11"
    assert b"serve_if_worker() at the top" in cluster.run("./a.out", env={"FORGET": "1"}).stdout
    (cluster.folder / "main.cpp").write_text(
        (cluster.folder / "main.cpp").read_text().replace("1; }", "1L; }), lease.call([] {}")
    )
    flags = [f"-I{cluster.prefix}/include", *linked_with_fallow(cluster)]
    cluster.run("c++", "-std=c++20", "main.cpp", "-o", "other", *flags)
    assert b"only that program can join it" in cluster.run("./a.out").stdout


MISTAKES = {
    "lease.submit([&] { return n; })": "captures a reference",
    "lease.submit([text] { return text.size(); })": "Pass strings, containers",
    "lease.submit([](int* p) { return *p; }, &n)": "a pointer, an iterator or a view",
    "lease.submit([] { return std::vector<const char*>(); })": "a pointer, an iterator or a view",
    "lease.submit([](Own own) {}, Own())": "include <fallow/cereal.hpp>",
    "lease.submit([] { return std::string_view(); })": "a result cannot be a span",
    "lease.submit([](int& i) { ++i; }, n)": "by value or by const reference",
    "lease.function<int*(int)>(text)(1)": "a pointer, an iterator or a view",
    "lease.parallel_for(0, 1, [](int, auto) { return 0; }, 0, std::plus(), span)": "one span",
    "lease.parallel_for(0, 1, [](int) { return 0.5; }, 0, std::plus())": "write 0.0 for",
    "lease.submit([](auto) {}, Derived())": "include <fallow/cereal.hpp>",
    "lease.submit([](auto) {}, std::set<int, bool (*)(int, int)>())": "comparator",
    "lease.submit([] { return std::array<int, 999'999>(); })": "overflow the stack",
    "lease.submit(&std::string::size, text)": "pointer to a member",
    "lease.submit([](auto) {}, lease.buffer(1))": "temporary Buffer",
    "lease.function<int(int, Text)>(text).submit(1, text + text)": "span of a temporary",
    "lease.function<int(Text)>(text).try_submit(text + text)": "span of a temporary",
    "lease.function<int(Text)>(text).map(std::views::istream<std::string>(std::cin))": "dangle",
}


@pytest.mark.parametrize("compiler", ["c++", "clang++-19"])
@pytest.mark.parametrize("call, said", MISTAKES.items())
def test_what_cannot_be_sent_does_not_compile_and_gets_one_message(site, compiler, call, said):
    done = compile_main(
        site,
        "int n = 0; std::string text; std::span<int> span;"
        f"auto lease = fallow::Client().lease({{}}); (void){call};",
        "-fsyntax-only",
        top="#include <set>\nstruct Own { std::string name; };"
        "struct Derived : std::vector<int> { int more; }; using Text = std::span<const char>;",
        compiler=compiler,
        status=1,
    )
    (error,) = [line for line in done.said.splitlines() if " error: " in line]
    assert "fallow: " in error and said in error
