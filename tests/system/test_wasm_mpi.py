"""MPI programs as Wasm modules, beside their native builds."""

import re
import shutil

import pytest

from harness import MPIRUN, ROOT, new_site
from images import write_files
from modules import PROGRAMS, assemble, compile_module, equip
from needs import need
from slurm import Slurm

LAUNCHERS = {"openmpi": MPIRUN, "mpich": ["mpirun.mpich", "-launcher", "fork", "-iface", "lo"]}
TOUR = sorted(PROGRAMS.glob("tour/*.c"))


@pytest.fixture(scope="module")
def shop(prefix):
    """Its modules and its cache last from test to test."""
    with new_site(prefix) as site:
        equip(site).env["FALLOW_WASM_CACHE"] = str(site.folder / "wasm-cache")
        site.env["UCX_TLS"] = "self,sm"
        compile_module(site, "tour.wasm", "-Wall", "-Wextra", "-Werror", *TOUR)
        compile_module(site, "jacobi.wasm", ROOT / "examples/jacobi_mpi.c", "-lm")
        compile_module(site, "mishaps.wasm", PROGRAMS / "mishaps.c")
        yield site


def launch(site, ranks, *command, mpi="openmpi", env=None, **options):
    need(shutil.which(f"mpicc.{mpi}"), f"{mpi}, which ./dev test installs")
    env = {"MPICC": f"mpicc.{mpi}"} | (env or {})
    return site.run(*LAUNCHERS[mpi], "-np", ranks, *command, env=env, **options)


def assert_same(site, module, sources, runs, mpi="openmpi", compiler="mpicc"):
    site.run(f"{compiler}.{mpi}", "-O2", f"-I{ROOT}", *sources, "-lm", "-o", "native")
    for ranks, *words in runs:
        expected = launch(site, ranks, "./native", *words, mpi=mpi).stdout.decode()
        assert expected.count("\n") > 1
        got = launch(site, ranks, "fallow-wasm", module, *words, mpi=mpi)
        assert got.stdout.decode().splitlines() == expected.splitlines() and "leak" not in got.said


@pytest.mark.parametrize("mpi", LAUNCHERS)
def test_one_module_does_with_every_function_what_a_native_build_does_on_each_mpi(shop, mpi):
    assert_same(shop, "tour.wasm", TOUR, [(3, "--help"), (4, "two words")], mpi)


def test_the_tour_leaves_out_no_function(shop):
    header = (shop.prefix / "lib/fallow/wasm/include/mpi.h").read_text()
    declared = set(re.findall(r"^FALLOW_MPI\w*\((?:double, )?(\w+)\)", header, re.MULTILINE))
    module = b"".join((shop.folder / name).read_bytes() for name in ("tour.wasm", "jacobi.wasm"))
    imported = {name.decode() for name in re.findall(rb"(?s)mpi1.MPI_(\w+)\0", module)}
    assert len(declared) > 150 and declared | {"Abort"} == imported


def test_a_stencil_solver_gives_the_same_digits(shop):
    runs = [(1, "50", "200"), (4, "101", "250"), (6, "64", "200")]
    assert_same(shop, "jacobi.wasm", [ROOT / "examples/jacobi_mpi.c"], runs)


def test_cxx_with_the_standard_library_gives_the_same(shop):
    flags = ["-std=c++20", f"-I{shop.prefix}/include", PROGRAMS / "drill_mpi.cpp"]
    compile_module(shop, "drill.wasm", *flags, compiler="fallow-mpicxx")
    assert_same(shop, "drill.wasm", flags, [(2,), (5,)], compiler="mpicxx")


def test_a_project_builds_with_cmake_and_has_streams_files_and_a_status(shop):
    files = {
        "CMakeLists.txt": """cmake_minimum_required(VERSION 3.20)
            project(app CXX)
            find_package(MPI REQUIRED)
            add_executable(app app.cpp)
            target_link_libraries(app MPI::MPI_CXX)""",
        "app.cpp": """#include <mpi.h>
            #include <fstream>
            #include <iostream>
            #include <stdexcept>
            int main(int argc, char** argv) try {
              MPI_Init(&argc, &argv);
              double value = 0;
              std::cin >> value;
              if (!(std::ofstream(argv[1]) << value * 2)) throw std::runtime_error("no file");
              std::cout << std::ifstream(argv[1]).rdbuf() << std::endl;
              MPI_Finalize();
              return 3;
            } catch (const std::exception&) { return 4; }""",
    }
    write_files(shop.folder / "app", files)
    shop.run("cmake", "-S", "app", "-B", "app/build", env={"CXX": "fallow-mpicxx"})
    shop.run("cmake", "--build", "app/build")
    granted = ["fallow-wasm", "--mount", ".", "app/build/app", "twice.txt"]
    assert launch(shop, 1, *granted, input=b"1.25\n", status=3).stdout == b"2.5\n"
    assert (shop.folder / "twice.txt").read_text() == "2.5"
    said = launch(shop, 1, "fallow-wasm", "app/build/app", "other.txt", status=1).said
    assert "cannot catch one: no file" in said and not (shop.folder / "other.txt").exists()


def test_many_ranks_at_once_compile_the_module_and_the_bridge_once(shop, tmp_path):
    counting = {"cc": f'#!/bin/sh\necho "$*" >>{tmp_path}/log\nexec /usr/bin/cc "$@"\n'}
    (write_files(tmp_path, counting) / "cc").chmod(0o755)
    env = dict.fromkeys(["CC", "OMPI_CC"], str(tmp_path / "cc"))
    env["FALLOW_WASM_CACHE"] = str(tmp_path / "cache")
    for notices in (1, 0):
        done = launch(shop, 8, "fallow-wasm", "mishaps.wasm", "the very end", env=env)
        assert (done.stdout.count(b"unharmed"), done.said.count("compiling")) == (8, notices)
    compiled = (tmp_path / "log").read_text()
    assert (compiled.count("glue.c"), compiled.count("all.c")) == (1, 1)


@pytest.mark.parametrize(
    "mishap, words",
    [
        ("send", "in MPI_Send: out of bounds memory access: 16 bytes"),
        ("count", "in MPI_Recv: out of bounds"),
        ("stride", "in MPI_Bcast: out of bounds"),
        ("blocks", "in MPI_Allgather: out of bounds"),
        ("offset", "in MPI_Gatherv: out of bounds"),
        ("reduce", "in MPI_Allreduce: out of bounds"),
        ("result", "in MPI_Comm_rank: out of bounds"),
        ("edges", "in MPI_Dist_graph_create: out of bounds"),
        ("sources", "in MPI_Neighbor_alltoall: out of bounds"),
        ("targets", "in MPI_Neighbor_alltoallw: out of bounds"),
        ("pack", "in MPI_Pack: 4 elements do not fit"),
        ("stale", "is no MPI_Comm, or has been freed"),
        ("early", "MPI_Init has not been called"),
        ("operator", "trapped: unreachable"),
        ("store", "trapped: out of bounds memory access"),
    ],
)
def test_a_trap_or_a_bad_argument_ends_the_job_by_name(shop, mishap, words):
    done = launch(shop, 2, "fallow-wasm", "mishaps.wasm", mishap, status=1)
    assert words in done.said and b"unharmed" not in done.stdout


def test_statuses_are_the_programs_and_a_trap_is_named_beside_ucx(shop):
    assert b"the reason" in launch(shop, 2, "fallow-wasm", "mishaps.wasm", "abort", status=7).stdout
    launch(shop, 2, "fallow-wasm", "mishaps.wasm", "status", status=5)
    done = launch(shop, 1, "fallow-wasm", "mishaps.wasm", "store", mpi="mpich", status=1)
    assert "trapped: out of bounds" in done.said


def test_a_launcher_of_another_mpi_is_noticed(shop):
    wrong = {"mpi": "mpich", "env": {"MPICC": "mpicc.openmpi"}}
    assert "MPI sees one" in launch(shop, 2, "fallow-wasm", "jacobi.wasm", "16", **wrong).said


def test_a_makefiles_options_are_taken_and_a_window_fails_to_link_only_if_it_is_made(shop):
    source = """#include <mpi.h>
        int shared(MPI_Win* window) { return MPI_Win_free(window); }
        int main(void) { return USED ? shared(0) : 0; }\n"""
    write_files(shop.folder, {"suite.c": source})
    options = """-std=c89 -pedantic -Werror -O2 -g3 -march=native -fopenmp -pthread -fcommon suite.c
        -Wl,--start-group -lm -Wl,--end-group -Wl,-rpath -Wl,/opt -Wl,-z,now,-O1""".split()
    shop.run("fallow-mpicc", "-DUSED=0", *options, "-Wl,-z,stack-size=65536")
    assert b".debug_info" in (shop.folder / "a.out").read_bytes()
    shop.run("fallow-wasm", "--memory", "1M", "a.out")
    assert "MPI_Win_free" in shop.run("fallow-mpicc", "-DUSED=1", *options, status=1).said


@pytest.mark.parametrize("compiler", ["fallow-mpicc", "fallow-mpicxx"])
def test_a_program_that_might_start_a_plotter_builds_and_is_told_that_it_cannot(shop, compiler):
    source = """#include <errno.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <unistd.h>
        int main(void) {
          const __int64_t page = getpagesize();
          FILE* plotter = popen("gnuplot", "w");
          printf("%d %d ", page == sysconf(_SC_PAGESIZE), plotter == NULL && errno == ENOSYS);
          printf("%d %d %d", system(NULL), system("true"), WEXITSTATUS(system("true")));
          return plotter != NULL && pclose(plotter);
        }\n"""
    name = "plots.c" if compiler == "fallow-mpicc" else "plots.cpp"
    write_files(shop.folder, {name: source})
    shop.run(compiler, "-Wall", "-Werror", name, "-o", "plots.wasm")
    assert shop.run("fallow-wasm", "plots.wasm").stdout == b"1 1 0 -1 255"


def test_a_configure_script_that_tries_to_link_finds_the_functions_that_there_are(shop):
    for name, status in {"MPI_Init": 0, "MPI_Wtime": 0, "MPI_Put": 1, "MPI_Win_free": 1}.items():
        probe = f"char {name}(void);\nint main(void) {{ return {name}(); }}\n"
        write_files(shop.folder, {"conftest.c": probe})
        shop.run("fallow-mpicc", "conftest.c", "-o", "conftest", status=status)


def test_what_cannot_run_is_refused_with_the_remedy(shop):
    def refusal(*words, status=1, **env):
        return shop.run("fallow-wasm", *words, status=status, env=env).said

    program = '(module (import "mpi1" "MPI_Put" (func)) (memory 1) (func (export "_start")))'
    assert "unknown import 'mpi1.MPI_Put'" in refusal(assemble(shop, program))
    assert "no Wasm module" in refusal("/bin/true")
    assert "no main" in refusal(assemble(shop, "(module (memory 1))"))
    assert "name its C compiler in MPICC" in refusal("jacobi.wasm", status=2, MPICC="absent")
    plain = assemble(shop, '(module (memory 32) (func (export "_start")))')
    assert "wabt" in refusal(plain, WASM2C="/absent")
    assert "starts with 2 MiB" in refusal("--memory", "1M", plain)
    assert (
        "ulimit -v" in shop.run("prlimit", "--as=4000000000", "fallow-wasm", plain, status=1).said
    )
    assert "fallow-wasm" in shop.run("fallow", "invoke", "jacobi.wasm", "main", status=1).said
    assert "no clang" in shop.run("fallow-mpicc", "x.c", status=1, env={"CLANG": "absent"}).said


@pytest.mark.root
def test_srun_starts_it_and_one_ranks_trap_ends_the_step(site, shop):
    env = {name: shop.env[name] for name in ("WASM2C", "FALLOW_WASM_CACHE", "UCX_TLS")}
    env["MPICC"] = "mpicc.mpich"
    expected = launch(shop, 2, "fallow-wasm", "jacobi.wasm", "32", mpi="mpich").stdout
    Slurm(site)
    srun = ["srun", "--mpi=pmi2", "--overcommit", "-N1", "-n2", "fallow-wasm"]
    assert site.run(*srun, shop.folder / "jacobi.wasm", "32", env=env).stdout == expected
    done = site.run(*srun, shop.folder / "mishaps.wasm", "store", env=env, status=None)
    assert done.returncode != 0 and "out of bounds" in done.said


def test_globals_keep_their_values_when_mpi_allocates(shop):
    source = """#include <mpi.h>
        #include <vector>
        std::vector<int> table;
        int main(int argc, char** argv) {
          void* memory;
          MPI_Init(&argc, &argv);
          table.resize(7);
          MPI_Alloc_mem(8, MPI_INFO_NULL, &memory);
          MPI_Finalize();
          return table.size() != 7;
        }"""
    write_files(shop.folder, {"allocates.cpp": source})
    module = compile_module(shop, "allocates.wasm", "allocates.cpp", compiler="fallow-mpicxx")
    assert launch(shop, 1, "fallow-wasm", module).returncode == 0


def test_numbers_are_read_drawn_and_sorted_as_in_a_native_build(shop):
    source = r"""#include <cstdio>
        #include <cstdlib>
        #include <sstream>
        template <class Real> void read(const char* text) {
          std::istringstream in(text);
          Real value = 7;
          std::string rest;
          in >> value;
          std::printf("%s: %g %d %d", text, double(value), in.fail(), in.eof());
          in.clear();
          in >> rest;
          std::printf(" '%s'\n", rest.c_str());
        }
        int main() {
          for (auto text : {"1.5nm", "2.5deg", "3fs", "-.5e+2x", "1e", "1.2.3", "nan", "inf", "0x1",
                            "-", "1e999", "-1e60", "1e-999", "1.0D3", "+7", "1,5", "e5", ""}) {
            read<float>(text);
            read<double>(text);
          }
          unsigned seed = 42;
          int items[99];
          for (int& item : items) item = rand_r(&seed);
          qsort(items, 99, sizeof(int), [](const void* a, const void* b) {
            return *(const int*)a % 5 - *(const int*)b % 5;
          });
          for (int item : items) std::printf("%d\n", item);
        }"""
    write_files(shop.folder, {"library.cpp": source})
    module = compile_module(shop, "library.wasm", "library.cpp", compiler="fallow-mpicxx")
    shop.run("c++", "library.cpp", "-o", "library")
    assert shop.run("fallow-wasm", module).stdout.decode() == shop.run("./library").stdout.decode()
