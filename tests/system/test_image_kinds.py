"""Making images of each kind, and what nodes choose of them."""

import json
import shutil
import socket
import subprocess

import pytest

from harness import as_user, eventually, is_alive
from images import HEADER, LEVEL, Layout, base_of, best_level, build, inspect, invoke
from images import make_root, refusal, write_files

OLDER_CPU = ["avx512f", "avx2"]

CMAKE_PROJECT = {
    "CMakeLists.txt": """cmake_minimum_required(VERSION 3.16)
        project(solver C CXX)
        find_package(fallow REQUIRED)
        set(SOLVER_SIMD None CACHE STRING "The instruction set")
        set_property(CACHE SOLVER_SIMD PROPERTY STRINGS None AVX2_256 ARM_SVE)
        option(SOLVER_USE_OPENMP "Threads" OFF)
        option(SOLVER_USE_CUDA "GPUs" OFF)
        if(SOLVER_USE_CUDA)
          message(FATAL_ERROR "there is no GPU here")
        endif()
        file(WRITE ${CMAKE_BINARY_DIR}/made.c "const char* made(void) { return \\"${WORD}\\"; }")
        add_library(core STATIC "sub dir/threads.c" unused.c ${CMAKE_BINARY_DIR}/made.c)
        if(SOLVER_USE_OPENMP)
          find_package(OpenMP REQUIRED)
          target_link_libraries(core PUBLIC OpenMP::OpenMP_C)
        endif()
        add_library(helper SHARED helper.cpp unnamed.c)
        add_library(functions MODULE level.c report.cpp)
        target_compile_definitions(functions PRIVATE [[QUOTED="a b"]])
        target_link_libraries(functions PRIVATE core helper fallow::function)
        add_executable(program main.cpp)
        target_link_libraries(program PRIVATE fallow::client)
        """,
    "fallow.toml": 'cmake = ["-DWORD=it\'s $made"]\ndata = "tables"',
    "tables/one.txt": "1",
    "level.c": LEVEL,
    "unnamed.c": """#include <stdlib.h>
        __attribute__((constructor)) static void start(void) { setenv("STARTED", "1", 1); }""",
    "main.cpp": "#include <fallow/client.hpp>\nint main() {}",
    "unused.c": "int nowhere(void); int unused(void) { return nowhere(); }",
    "helper.cpp": "#include <string>\nstd::string file() { return __FILE__; }",
    "sub dir/threads.c": """int threads(void) {
          int count = 0;
        #pragma omp parallel num_threads(3) reduction(+ : count)
          ++count;
          return count;
        }""",
    "report.cpp": HEADER
    + """#include <fstream>
        #include <stdexcept>
        extern "C" int threads();
        extern "C" const char* made();
        std::string file();
        FALLOW_FUNCTION(report) {
          if (!getenv("STARTED")) return 1;
          std::string table;
          std::ifstream(getenv("FALLOW_IMAGE") + std::string("/data/tables/one.txt")) >> table;
          const std::string name = file().substr(file().rfind('/'));
          return say(call, (std::to_string(threads()) + made() + QUOTED + name + table).c_str());
        }
        // FALLOW_FUNCTION(gone) {}
        FALLOW_FUNCTION(raise) { throw std::runtime_error("up"); }""",
}


@pytest.mark.parametrize("kind", ["binary", "source", "ir"])
def test_a_folder_needs_no_configuration_and_each_node_runs_the_best_that_it_can(site, kind):
    files = {"a $b/it's.c": LEVEL, "client.cpp": "#include <nothing>\nint main() {}"}
    code = build(site, "image", files, kind)
    site.manager()
    site.executor("new", cores=1)
    site.executor("old", cores=1, images__hide_features=OLDER_CPU)
    leases = [site.lease(code), site.lease(code)]
    levels = {lease.workers()[0]["node"]: lease.call("level") for lease in leases}
    assert levels == {"new": best_level(), "old": "sse4"}
    for lease in leases:
        lease.release()

    shown = inspect(site, code, "--node", "old")
    assert (shown["kind"], shown["functions"], shown["variant"]) == (kind, ["level"], "simd=sse4")
    verdicts = {option["name"]: option["verdict"] for option in shown["points"][0]["options"]}
    assert verdicts["avx2"] == "it lacks avx2" and verdicts["sse4"].startswith("chosen")
    assert (
        "It would run simd=sse4"
        in site.run("fallow", "image", "inspect", code, "--node=old").stdout.decode()
    )

    assert invoke(site, code, "level", "--variant", "Baseline") == "baseline"
    assert site.lease(code, variant="simd=avx2").workers()[0]["node"] == "new"
    assert "holds at most 1" in site.lease(code, variant="avx2", workers=2, ready=False).failure(
        None
    )
    assert "simd=sse4" in refusal(site, code, "level", "--variant=sse5", status=2)


@pytest.mark.parametrize("kind", ["binary", "source", pytest.param("ir", marks=pytest.mark.long)])
def test_a_cmake_project_is_built_with_its_own_switches_and_carries_its_libraries(cluster, kind):
    code = build(cluster, "image", CMAKE_PROJECT, kind)
    shutil.rmtree(cluster.folder / "image-project")
    assert inspect(cluster, code)["functions"] == ["level", "raise", "report"]
    lease = cluster.lease(code)
    assert lease.call("level") == "avx2"
    assert lease.call("report") == "3it's $madea b/helper.cpp1"
    assert "std::runtime_error: up" in lease.failure("call raise")
    assert invoke(cluster, code, "report", "--variant=openmp=off,none").startswith("1")
    if kind == "ir":
        # Seven units in each of four variants. Only level.c and threads.c come in two forms.
        assert "28 translation units, of which 9 differ" in cluster.built.stdout.decode()


def test_discovery_lists_the_points_with_their_flags_and_fallow_toml_corrects_it(site):
    folder = write_files(site.folder / "project", CMAKE_PROJECT)

    def discover():
        found = json.loads(site.run("fallow", "image", "discover", folder, "--json").stdout)
        return {
            point["name"]: {option["name"]: option["cmake"] for option in point["options"]}
            for point in found["points"]
        }

    before = sorted(folder.rglob("*"))
    points = discover()
    assert list(points) == ["simd", "gpu", "openmp"]
    assert points["simd"]["avx2_256"] == ["-DSOLVER_SIMD=AVX2_256"]
    assert points["gpu"] == {"cuda": ["-DSOLVER_USE_CUDA=ON"], "off": ["-DSOLVER_USE_CUDA=OFF"]}
    assert sorted(folder.rglob("*")) == before

    corrections = """ignore = ["gpu"]
        [points.simd]
        options = ["none", "AVX2_256"]
        [points.io.plain]
        cmake = "-DIO=plain"
        [points.io.with_lustre]
        cmake = ["-DIO=lustre"]
        needs = ["lustre>=2.15"]"""
    (folder / "fallow.toml").write_text(corrections)
    points = discover()
    assert [list(points[name]) for name in points] == [
        ["none", "avx2_256"],
        ["on", "off"],
        ["with_lustre", "plain"],
    ]
    for wrong, words in (
        ('ignore = ["gup"]', "fallow.toml:1: ignore: there is no point 'gup'"),
        ("[points.simd]\noptions = 'avx3'", "choose from: avx2_256"),
        ("needs = ['a b']", "is no need"),
        ("tagret = 'x'", "Did you mean 'target'?"),
    ):
        (folder / "fallow.toml").write_text(wrong)
        assert words in site.run("fallow", "image", "discover", folder, status=2).said


def test_ir_keeps_what_a_function_asked_for_and_the_node_vectorises_the_rest(cluster):
    source = """#include <immintrin.h>
        void add(float* restrict a, const float* b) { for (int i = 0; i < 4096; ++i) a[i] += b[i]; }
        __attribute__((target("avx512f"))) void own(float* a) {
          _mm512_storeu_ps(a, _mm512_sqrt_ps(_mm512_loadu_ps(a)));
        }"""
    code = build(cluster, "image", {"level.c": LEVEL, "loops.c": source}, "ir")

    def instructions(*options):
        shutil.rmtree(cluster.folder / "cache", ignore_errors=True)
        invoke(cluster, code, "level", *options)
        (library,) = cluster.folder.glob("cache/entry-*/files/function.so")
        return [
            subprocess.check_output(["objdump", f"--disassemble={name}", library], text=True)
            for name in ("add", "own")
        ]

    add, own = instructions("--variant=avx2")
    assert "%ymm" in add and "%zmm" not in add and "%zmm" in own
    add, own = instructions("--variant=sse4")
    assert "%xmm" in add and "%ymm" not in add and "%zmm" in own


def test_prebuilt_libraries_are_tagged_by_name_by_fallow_toml_or_by_their_instructions(cluster):
    site = cluster
    loop = "void add(float* restrict a, float* b) { for (int i = 0; i < 4096; ++i) a[i] += b[i]; }"
    site.compile("int twice(int x) { return 2 * x; }", "own/libtwice.so")
    uses = "int twice(int); int use(void) { return twice(1); }"
    for name, flags in (("f.avx2", "x86-64-v3"), ("plain", "x86-64"), ("wide", "x86-64-v4")):
        site.compile(
            LEVEL + loop + uses,
            f"image-project/{name}.so",
            "-O3",
            f"-march={flags}",
            "-mprefer-vector-width=512",
            "-Lown",
            "-ltwice",
        )
    build(site, "image", {}, "binary", status=1)
    assert "needs 'libtwice.so'" in site.built.said and "LD_LIBRARY_PATH" in site.built.said
    code = build(site, "image", {}, "binary", env={"LD_LIBRARY_PATH": "own"})
    options = inspect(site, code)["points"][0]["options"]
    assert [(option["name"], option["needs"]) for option in options] == [
        ("wide", ["x86-64-v4"]),
        ("avx2", ["x86-64-v3"]),
        ("plain", []),
    ]
    assert invoke(site, code, "level") == best_level()

    only = {"fallow.toml": "[variants.fast]\nfile = 'wide.so'\nneeds = ['x86-64-v3', 'amx_int9']"}
    build(site, "image", only, "binary", env={"LD_LIBRARY_PATH": "own"})
    assert "has instructions of x86-64-v4, and is tagged with less" in site.built.said
    said = refusal(site, code, "level")
    assert "On node, for variant=fast it lacks amx_int9" in said
    assert len(list((site.folder / "image/blobs/sha256").iterdir())) == 3

    build(
        site, "native", {"f.c": LEVEL, "fallow.toml": "flags = '-march=native'"}, "binary", status=2
    )
    assert "would crash on older nodes" in site.built.said


def test_a_gpu_variant_goes_only_where_the_driver_and_the_gpu_can_run_it(site):
    site.compile(LEVEL, "image-project/f.so")
    tagged = "[variants.gpu]\nfile = 'f.so'\nneeds = ['cuda 12.4 sm_80 compute_80']"
    code = build(site, "image", {"fallow.toml": tagged}, "binary")
    site.manager()

    def add_node(name, listing):
        smi = write_files(site.folder / name, {"nvidia-smi": f"#!/bin/sh\necho '{listing}'"})
        (smi / "nvidia-smi").chmod(0o755)
        site.executor(name, env={"PATH": f"{smi}:{site.env['PATH']}"})

    add_node("hopper", "535.54.03, 9.0, NVIDIA H100")
    add_node("stale", "470.82, 8.0, NVIDIA A100")
    said = refusal(site, code, "level")
    assert (
        "On hopper, for variant=gpu its GPU is sm_90 and would need the PTX, which takes driver 550"
        in said
    )
    assert (
        "On stale, for variant=gpu CUDA 12.4 takes driver 525 or later, and its driver is 470"
        in said
    )
    add_node("ampere", "535.54.03, 8.6, NVIDIA A40")
    assert site.lease(code).workers()[0]["node"] == "ampere"
    assert site.listing("nodes")[0]["features"]["gpu"] == "nvidia-a40"


def test_tuning_with_no_manager_starts_one_private_cluster(site):
    code = build(site, "image", {"f.c": LEVEL}, "binary")
    said = site.run("fallow", "image", "tune", code, "level", "--time=0").said
    assert said.count("a private cluster runs") == 1


def test_tuning_records_the_fastest_for_each_kind_of_node_and_a_pin_still_wins(site):
    # Slower by so much that no noise can matter.
    slow = LEVEL.replace(
        "{\n#if", "{\n#if defined __AVX2__ || !defined __SSE4_2__\n  usleep(100000);\n#endif\n#if"
    )
    code = build(site, "image", {"f.c": "#include <unistd.h>\n" + slow}, "binary")
    site.manager()
    site.executor("new")
    site.executor("old", images__hide_features=["sse4_2"], images__add_features=["kind=old"])
    layers = Layout(code).manifest["layers"]
    tune = ["fallow", "image", "tune", code, "level", "--time=0", "--json"]
    site.run(*tune)
    assert invoke(site, code, "level", "--needs=avx2", "--needs=sse4_2") == best_level()
    timed = json.loads(site.run(*tune, "--allow-other-reply").stdout)
    recorded = {entry["kind"] == "old": entry["variant"] for entry in timed if entry["recorded"]}
    assert recorded == {False: "simd=sse4", True: "simd=baseline"}
    assert (
        any(entry["reply_differs"] for entry in timed) and Layout(code).manifest["layers"] == layers
    )
    assert invoke(site, code, "level", "--needs=avx2", "--needs=sse4_2") == "sse4"
    assert invoke(site, code, "level", "--variant=avx2") == "avx2"
    assert (
        "timed as the fastest"
        in site.run("fallow", "image", "inspect", code, "--node=new").stdout.decode()
    )


def test_other_tools_accept_an_image_and_it_survives_them_and_a_registry(cluster):
    site = cluster
    base = base_of(make_root(site.folder / "root"))
    code = build(site, "image", {"f.c": LEVEL}, "ir", "--base", base)
    digest = inspect(site, code)["digest"]
    assert json.loads(site.run("skopeo", "inspect", code).stdout)["Digest"] == digest
    assert (
        inspect(site, build(site, "again", {"f.c": LEVEL}, "ir", "--base", base))["digest"]
        == digest
    )

    site.run("umoci", "unpack", "--rootless", "--image", "image:latest", "bundle")
    (site.folder / "bundle/rootfs/etc/motd").unlink()
    (site.folder / "bundle/rootfs/added").write_text("x")
    site.run("umoci", "repack", "--image", "image:changed", "bundle")
    assert invoke(site, code + ":changed", "level") == best_level()
    assert "one of: " in refusal(site, code + ":nope", "level")

    (site.folder / "odd").write_bytes(bytes(1000))
    site.run("umoci", "insert", "--rootless", "--image", "image:changed", "odd", "/odd")
    assert invoke(site, code + ":changed", "level") == best_level()

    with socket.create_server(("127.0.0.1", 0)) as free:
        address = "127.0.0.1:%d" % free.getsockname()[1]
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": "stored"}},
        "http": {"addr": address},
    }
    (site.folder / "registry.yml").write_text(json.dumps(config))
    registry = site.start(
        "registry", "docker-registry", "serve", "registry.yml", stdout=subprocess.DEVNULL
    )
    eventually(lambda: "listening on" in registry.log.read_text())
    remote = f"docker://{address}/lab/level"
    site.run("fallow", "image", "push", code, remote + ":1")
    site.run("fallow", "image", "pull", remote + ":mistyped", "oci:pulled", status=1)
    site.run("fallow", "image", "pull", remote + ":1", "oci:pulled")
    assert inspect(site, "oci:pulled")["digest"] == digest
    assert (
        invoke(site, remote + ":1", "level")
        == invoke(site, f"{remote}@{digest}", "level")
        == best_level()
    )
    site.run(
        "skopeo",
        "copy",
        "--insecure-policy",
        "--dest-tls-verify=false",
        "--format=v2s2",
        code + ":latest",
        remote + ":docker",
    )
    assert invoke(site, remote + ":docker", "level") == best_level()
    assert "manifest unknown" in refusal(site, remote + ":2", "level")
    registry.terminate()
    registry.wait()
    assert invoke(site, f"{remote}@{digest}", "level") == best_level()


@pytest.mark.root
def test_building_and_running_need_no_root(site):
    home = site.folder / "home"
    home.mkdir()
    home.chmod(0o777)
    kernels = site.prefix / "share/fallow/examples/kernels"
    script = (
        f"fallow image build {kernels} --kind ir -o oci:k && echo 8 | fallow invoke oci:k matmul"
    )
    env = {"HOME": str(home), "FALLOW_IMAGE_CACHE": str(home / "cache")}
    done = site.run(*as_user(65534), "sh", "-c", script, cwd=home, env=env)
    numbers = [(i * 2654435761 % 2**32 >> 16) / 65536 for i in range(128)]
    expected = sum(
        numbers[8 * i + k] * numbers[64 + 8 * k + j]
        for i in range(8)
        for j in range(8)
        for k in range(8)
    )
    assert float(done.stdout.split()[-1]) == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("kind", ["binary", "source", "ir"])
def test_a_projects_own_instruction_flags_give_a_refusal_and_no_illegal_instruction(cluster, kind):
    # No CPU has both.
    cmake = """cmake_minimum_required(VERSION 3.16)
        project(p C)
        add_library(f SHARED f.c)
        target_compile_options(f PRIVATE -mfma4 -mavx512f)"""
    toml = "[points.simd]\noptions = ['baseline']"
    code = build(
        cluster, "image", {"f.c": LEVEL, "CMakeLists.txt": cmake, "fallow.toml": toml}, kind
    )
    said = refusal(cluster, code, "level").lower()
    assert "lacks" in said and ("fma4" in said or "avx512f" in said)


def test_an_interrupted_build_leaves_no_file_and_no_process(site):
    (temporary := site.folder / "tmp").mkdir()
    cmake = f'execute_process(COMMAND sh -c "echo $$ >{site.folder}/pid; exec sleep 600")'
    folder = write_files(site.folder / "project", {"CMakeLists.txt": "project(p NONE)\n" + cmake})
    command = ["fallow", "image", "build", folder, "-o", "oci:image"]
    building = site.start("build", *command, env={"TMPDIR": str(temporary)})
    pid = eventually(lambda: (site.folder / "pid").exists() and (site.folder / "pid").read_text())
    building.terminate()
    assert building.wait() == 143 and list(temporary.iterdir()) == []
    eventually(lambda: not is_alive(int(pid)))


def test_data_arrives_with_its_hidden_files(cluster):
    opens = 'chdir(getenv("FALLOW_IMAGE")) || access("data/grid/.zarray", R_OK)'
    source = f"#include <stdlib.h>\n#include <unistd.h>\nFALLOW_FUNCTION(f) {{ return {opens}; }}"
    files = {"f.c": HEADER + source, "fallow.toml": 'data = ["grid"]', "grid/.zarray": "{}"}
    for kind in ("source", "binary"):
        assert invoke(cluster, build(cluster, kind, files, kind), "f") == ""


@pytest.mark.parametrize("place", [".config/containers/policy.json", "named.json"])
def test_a_policy_on_signatures_holds(site, place):
    code = build(site, "image", {"f.c": LEVEL}, "source")
    write_files(site.folder, {place: '{"default": [{"type": "reject"}]}'})
    env = {"CONTAINERS_POLICY_JSON": str(site.folder / place)} if place == "named.json" else {}
    done = site.run("fallow", "image", "push", code, "docker://127.0.0.1:1/x", env=env, status=1)
    assert "rejected by policy" in done.said


CHAOTIC = """#include <assert.h>
    FALLOW_FUNCTION(iterate) {
      volatile double start = 0.3, rate = 1.9;
      double x = start, r = rate;
      for (int i = 0; i < STEPS; ++i) x = 1 - r * x * x;
      char text[40];
      snprintf(text, sizeof text, "%.17g", x);
      assert(call->input_size == 0);
      return say(call, text);
    }"""


@pytest.mark.parametrize("kind", ["source", "ir"])
def test_an_image_computes_what_a_plain_build_does_and_keeps_its_asserts(cluster, kind):
    project = """cmake_minimum_required(VERSION 3.16)
        project(chaos C)
        find_package(fallow REQUIRED)
        add_library(chaos SHARED f.c)
        target_compile_definitions(chaos PRIVATE STEPS=200)"""
    only_one = f'[points.simd]\noptions = ["{best_level()}"]'
    files = {"f.c": HEADER + CHAOTIC, "CMakeLists.txt": project, "fallow.toml": only_one}
    code = build(cluster, "chaos", files, kind)
    x = 0.3
    for _ in range(200):
        x = 1 - 1.9 * x * x
    assert float(invoke(cluster, code, "iterate")) == x
    assert "SIGABRT" in refusal(cluster, code, "iterate", input=b"bad")


def test_a_makefiles_macros_are_never_left_out_silently(site):
    files = {"f.c": HEADER + CHAOTIC, "Makefile": "# -DOLD\nCFLAGS = -O2 -DSTEPS=200\n"}
    build(site, "made", files, "source", status=2)
    assert 'flags = ["-DSTEPS=200"]' in site.built.said
    build(site, "made", files | {"fallow.toml": 'flags = ["-DSTEPS=200"]'}, "source")
