"""Functions in Wasm modules."""

import itertools
import json
import os
import shutil
import tarfile
import time

import pytest

from harness import ROOT, as_user, eventually, new_site, with_mounts
from images import HEADER, Layout, build, entries_in, inspect, invoke, refusal, tar_of, write_files
from modules import PROGRAMS, assemble, compile_module, equip, of_functions


@pytest.fixture(scope="module")
def shop(prefix):
    """Has a module, and a cache that the tests share, so that it is compiled once."""
    with new_site(prefix) as site:
        site.hazards = compile_module(
            equip(site), "hazards.wasm", "-shared", PROGRAMS / "hazards.c"
        )
        yield site


@pytest.fixture
def node(site, shop):
    equip(site).hazards = shop.hazards
    site.env["FALLOW_IMAGE_CACHE"] = shop.env["FALLOW_IMAGE_CACHE"]
    site.manager()
    site.executor(cores=4)
    return site


def test_the_kernels_image_is_small_for_any_machine_and_gives_what_a_native_build_does(node):
    kernels = ROOT / "examples/kernels"
    node.run("fallow", "image", "build", kernels, "--kind", "wasm", "--output", "oci:kernels")
    facts = inspect(node, "oci:kernels")
    assert (facts["kind"], facts["architecture"], facts["refusal"]) == ("wasm", "wasm", None)
    assert facts["size"] < 50_000 and not any("arch" in need for need in facts["needs"])
    node.run("skopeo", "copy", "oci:kernels", "oci:copied")
    native = ["-O3", "-shared", "-fPIC", f"-I{node.prefix}/include", "-o", "native.so"]
    node.run("cc", *native, *kernels.glob("*.c"), "-lm")
    for name in facts["functions"]:
        expected = invoke(node, "native.so", name, input=b"70")
        assert invoke(node, "oci:copied", name, input=b"70") == expected
        assert ("building" in node.invoked.said) == (name == facts["functions"][0])
    assert "give a size" in refusal(node, "oci:kernels", "heat")


def test_a_cmake_project_in_cxx_with_simd_and_data_builds_as_it_is(node):
    files = {
        "CMakeLists.txt": """cmake_minimum_required(VERSION 3.20)
            project(sums CXX)
            find_package(fallow REQUIRED)
            add_library(parts STATIC parts.cpp)
            add_library(sums SHARED sums.cpp)
            target_compile_options(sums PRIVATE -march=native)
            target_link_libraries(sums PRIVATE parts fallow::function pthread)""",
        "parts.cpp": """#include <stdexcept>
            #include <string>
            #include <wasm_simd128.h>
            static const std::string unit(30, 'm');
            std::string describe(int n) {
              if (n == 0) throw std::domain_error("nothing to add");
              const v128_t sums = wasm_i32x4_mul(wasm_i32x4_splat(n), wasm_i32x4_make(1, 2, 3, n));
              return std::to_string(wasm_i32x4_extract_lane(sums, 3)) + unit.substr(28);
            }""",
        "sums.cpp": HEADER
        + """#include <string>
            std::string describe(int n);
            FALLOW_FUNCTION(area) { return say(call, describe((int)call->input_size).c_str()); }
            FALLOW_FUNCTION(table) {
              char line[16] = "";
              FILE* file = fopen((std::string(getenv("FALLOW_IMAGE")) + "/data/t").c_str(), "r");
              return say(call, file ? fgets(line, sizeof line, file) : "none");
            }""",
        "t": "tabled",
        "fallow.toml": 'data = ["t"]',
    }
    code = build(node, "sums", files, "wasm")
    lease = node.lease(code)
    assert (lease.call("area", "12345"), lease.call("table")) == ("25mm", "tabled")
    assert "nothing to add" in lease.failure("call area")
    assert lease.call("area", "123") == "9mm"


def test_a_module_that_plain_clang_made_is_code_and_can_be_packed(node):
    flags = ["--target=wasm32-wasi", "-mexec-model=reactor", "-O2", f"-I{node.prefix}/include"]
    (node.folder / "ready").mkdir()
    strict = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    node.run("clang-19", *flags, *strict, ROOT / "examples/text.c", "-o", "ready/text.wasm")
    assert invoke(node, "ready/text.wasm", "reverse", "-v", input=b"abc") == "cba"
    assert "bubblewrap" not in node.invoked.said
    node.run("fallow", "image", "build", "ready", "--output", "oci:text")
    assert invoke(node, "oci:text", "reverse", input=b"abc") == "cba"
    assert "Did you mean 'reverse'" in refusal(node, "oci:text", "revers", status=None)
    code = Layout(f"oci:{node.folder}/text").describe(functions=["absent"])
    assert "does not export 'absent'" in refusal(node, code, "absent")


def test_payloads_of_every_size_come_and_go(node, transport):
    for size in (0, 1, 33, 256, 5000, 3 << 20, 40 << 20):
        data = os.urandom(size)
        call = ["fallow", "invoke", node.hazards, "echo", "--transport", transport]
        assert node.run(*call, input=data).stdout == data
    lease = node.lease(node.hazards, transport=transport)
    assert lease.call("alphabet", 26 * 400) == "abcdefghijklmnopqrstuvwxyz" * 400
    assert lease.call("alphabet", 0) == ""


@pytest.mark.long
def test_payloads_and_a_trap_cross_rdma(site):
    """In the guest, where only a small module compiles quickly."""
    source = """#include <fallow/function.h>
        FALLOW_FUNCTION(echo) {
          if (call->input_size == 0) return *(volatile char*)0x7ffffff0;
          __builtin_memcpy(fallow_reply(call, call->input_size), call->input, call->input_size);
          return 0;
        }"""
    write_files(equip(site).folder, {"echo.c": source})
    compile_module(site, "echo.wasm", "-shared", "echo.c")
    shutil.copytree(site.prefix, site.folder / "prefix", symlinks=True)
    for size in (33, 5000, 3 << 20):
        (site.folder / f"{size}.in").write_bytes(os.urandom(size))
    script = """for input in *.in; do
          fallow invoke echo.wasm echo --transport verbs <$input | cmp - $input && echo same
        done
        fallow invoke echo.wasm echo --transport verbs </dev/null 2>&1 || :"""
    env = {"PATH": f"{site.folder}/prefix/bin:/usr/sbin:/usr/bin", "HOME": os.environ["HOME"]}
    settings = ["FALLOW_IMAGE_CACHE=/run/cache", f"WASM2C={site.env['WASM2C']}"]
    local = ["fallow", "local", "--address=rdma0", "--", "sh", "-c", script]
    done = site.run(ROOT / "tests/rigs/with-rdma", "env", *settings, *local, env=env)
    assert done.stdout.count(b"same") == 3 and b"out of bounds memory access" in done.stdout


@pytest.mark.root
def test_the_worker_has_only_the_modules_copy_of_a_payload(node):
    invoke(node, node.hazards, "count")
    lease = ["fallow", "invoke", node.hazards, "count", "--memory", "160M"]
    assert node.run(*lease, input=bytes(100 << 20)).stdout == b"[] 1"
    said = node.run(*lease, input=bytes(130 << 20), status=1).said
    assert "130 MiB to copy in" in said and "limit of 120 MiB" in said


TRAPS = {
    "read": "out of bounds memory access",
    "write": "out of bounds memory access",
    "fill": "out of bounds memory access",
    "import": "in fd_write: out of bounds",
    "message": "in fail: out of bounds",
    "send": "in perform: out of bounds",
    "recurse": "stack overflow",
    "recurse with an array": "stack overflow",
    "recurse and write": "stack overflow",
    "unreachable": "unreachable",
    "divide": "divide by zero",
    "pointer": "indirect call",
    "assert": "Assertion failed",
    "exit": "exited with status 3",
}


@pytest.mark.parametrize("sandbox", ["process", "bubblewrap"])
def test_a_trap_fails_its_call_by_name_and_the_same_worker_begins_afresh(node, sandbox):
    lease = node.lease(node.hazards, sandbox=sandbox, init="hello")
    worker = lease.workers()
    for mistake, name in TRAPS.items():
        assert [lease.call("count"), lease.call("count")] == ["[hello] 1", "[hello] 2"]
        failure = lease.failure(f"call misbehave {mistake}")
        assert failure.startswith("trapped: ") and name in failure, mistake
    assert lease.workers() == worker
    doomed = node.lease(node.hazards, sandbox=sandbox, init="trap", ready=False).failure("")
    assert doomed.startswith("init_failed") and "unreachable" in doomed


@pytest.mark.parametrize(
    "body, name",
    [
        ("(i32.div_s (i32.const 0x80000000) (i32.const -1))", "integer overflow"),
        ("(i32.trunc_f32_s (f32.const nan))", "conversion"),
    ],
)
def test_a_trap_that_c_cannot_make_has_its_name_too(node, body, name):
    assert name in refusal(node, assemble(node, of_functions(body)), "f")


def test_memory_ends_within_the_lease_and_costs_no_worker(node):
    invoke(node, node.hazards, "count")
    lease = node.lease(node.hazards, memory="128M")
    worker = lease.workers()
    failure = lease.failure("call hoard abort")
    assert failure.startswith("out_of_memory") and "96 MiB" in failure
    assert 80 < int(lease.call("hoard")) < 96
    assert lease.workers() == worker
    assert "starts with 8" in refusal(node, node.hazards, "count", "--memory", "10M")


def test_a_module_has_the_environment_clocks_random_bytes_and_streams(node):
    lease = node.lease(node.hazards, environment="COLOUR=green")
    colour, now, *rest = lease.call("surroundings", "COLOUR").split()
    assert (colour, rest) == ("green", ["1", "1", "-1"]) and abs(int(now) - time.time()) < 600
    lines = ("to standard output", "and a second line", "to standard error")
    eventually(lambda: all(line in lease.log.read_text() for line in lines))


@pytest.mark.parametrize("sandbox", ["process", "bubblewrap"])
def test_files_are_there_only_under_the_granted_folders(node, sandbox):
    files = {
        "secret": "hidden",
        "job/in/given": "given",
        "job/a/b/c": "deep",
        "tables/t": "fixed",
    }
    write_files(node.folder, files | {f"tables/many/file-{n:0200}": "" for n in range(300)})
    links = {"up": "..", "out": "../secret", "whole": node.folder / "secret", "loop": "loop"}
    for name, target in (links | {"near": "a/b/../b/c", "new": "../made"}).items():
        (node.folder / "job" / name).symlink_to(target)
    mounts = ["job:/job", "job/in:/job/in:ro", "tables:/tables:ro"]
    lease = node.lease(node.hazards, sandbox=sandbox, mount=mounts)

    for order, result in {
        "read /job/near": "deep",
        "read /job/a/../in/given": "given",
        "list /tables/many": "300",
        "mkdir /job/d/": "",
        "write /job/d/e abc": "",
        "append /job/d/e def": "",
        "rename /job/d/e /job/f": "",
        "symlink f /job/g": "",
        "readlink /job/g": "f",
        "link /job/f /job/h": "",
        "read /job/g": "abcdef",
        "truncate /job/h": "",
        "touch /job/g": "",
        "stat /job/f": "2",
        "remove /job/d": "",
        "patch /job/patched": "Yd aXYdefg 100",
    }.items():
        assert lease.call("file", order) == result, order
    assert (node.folder / "job/f").stat().st_mtime == 7

    escapes = ["/job/../secret", "/job/a/../../secret", "/job/up/secret", "/job/out"]
    refused = {
        f"{verb} {path} x": "Permission denied"
        for verb in ("read", "write", "stat", "touch", "truncate")
        for path in [*escapes, "/job/whole", "/job/new", "/job/up/job/f"]
    }
    for order in ("write {} x", "remove {}", "touch {}", "link {} /job/l", "rename {} /job/l"):
        for path in ("/tables/t", "/job/in/given", "/job/a/../in/given"):
            refused[order.format(path)] = "Read-only"
    refused |= {
        f"read {node.folder}/secret": "Capabilities insufficient",
        "read secret": "Capabilities insufficient",
        "list /job/up/": "Permission denied",
        "mkdir /job/up/made": "Permission denied",
        "rename /job/f /job/../made": "Permission denied",
        "symlink ../secret /job/l": "not permitted",
        "rename /job/./in /job/aside": "busy",
        "read /job/loop": "loop",
        "read /job/f/": "Not a directory",
    }
    for order, why in refused.items():
        assert why in lease.failure(f"call file {order}"), order
    assert (node.folder / "secret").read_text() == "hidden" and not (node.folder / "made").exists()

    first = lease.call("file", "hold /job/f")
    assert "descriptors" in lease.failure("call file hoard /job/f")
    lease.failure("call misbehave unreachable")
    assert lease.call("file", "hold /job/f") == first


def test_relative_paths_lead_into_granted_folders_and_a_mount_must_be_a_folder(node):
    write_files(node.folder, {name: name for name in ("a/b/run/here", "a/b/run/c/below", "a/top")})
    run = {"cwd": node.folder / "a/b/run"}
    for mount, path in [("../..:ro", "here"), ("../..", "../../top"), ("c", "c/below")]:
        order = f"read {path}".encode()
        found = invoke(node, node.hazards, "file", "--mount", mount, input=order, **run)
        assert found.endswith(path.lstrip("./"))
    for mount, order in [("c", b"read here"), ("..", b"read ../../top"), ("..:ro", b"write x x")]:
        assert "returned 1" in refusal(
            node, node.hazards, "file", "--mount", mount, input=order, **run
        )
    assert "whole folders" in refusal(node, node.hazards, "file", "--mount", "here", **run)


TOUCH = {
    "touch.c": """#include <errno.h>
        #include <stdio.h>
        #include <string.h>
        int main(int argc, char** argv) { puts(strerror(fopen(argv[1], "w") ? 0 : errno)); }"""
}


def test_an_absolute_path_is_not_taken_for_a_relative_one(node):
    write_files(node.folder, TOUCH | {"results": "precious"})
    program = compile_module(node, "touch.wasm", "touch.c")
    env = {"FALLOW_WASM_CACHE": str(node.folder / "programs")}
    for path, kept in (("/results", "precious"), ("results", "")):
        said = node.run("fallow-wasm", "--mount", ".", program, path, env=env).stdout
        assert ((node.folder / "results").read_text(), b"Capabilities" in said) == (
            kept,
            bool(kept),
        )


def test_a_mount_has_its_own_rights_however_its_folder_is_spelt_or_else_granted(node):
    write_files(node.folder, {"job/in/x/given": "given"})
    (node.folder / "a link").symlink_to("job/in")
    program = compile_module(node, "touch.wasm", write_files(node.folder, TOUCH) / "touch.c")

    def can_write(path, *mounts, cwd=node.folder):
        options = [f"--mount={node.folder}/{mount}" for mount in mounts]
        env = {"FALLOW_WASM_CACHE": str(node.folder / "programs")}
        done = node.run("fallow-wasm", *options, program, path, cwd=cwd, env=env)
        return {b"Success\n": True, b"Read-only file system\n": False}[done.stdout]

    for mounts in itertools.permutations(["job:/a", "job:/b:ro"]):
        assert can_write("/a/f", *mounts) and not can_write("/b/f", *mounts)
    assert not can_write("f", "job", "a link:ro", cwd=node.folder / "job/in/x")


def test_an_image_cannot_grant_itself_a_folder(node):
    write_files(node.folder, {"private/secret": "hidden"})
    shutil.copy(node.hazards, write_files(node.folder / "linked-project", {"x": ""}))
    image = Layout(build(node, "linked", {}, "wasm"))
    image.manifest["layers"], image.config["rootfs"]["diff_ids"] = [], []
    link = ("fallow/data", tarfile.SYMTYPE, str(node.folder / "private"))
    image.add_layer(tar_of(("fallow/module.wasm", node.hazards.read_bytes()), link))
    code = image.describe(own_layer=image.config["rootfs"]["diff_ids"][0].split(":")[1])
    assert "Capabilities" in refusal(node, code, "file", input=b"read /fallow/data/secret")


def test_a_table_cannot_take_the_workers_memory(node):
    large = assemble(node, of_functions("i32.const 0", "(table 1000000 funcref)" * 4))
    invoke(node, large, "f")
    assert "starts with 124.1 MiB" in refusal(node, large, "f", "--memory", "128M")
    grow = "(i32.ne (table.grow 0 (ref.null func) (i32.const 100000000)) (i32.const -1))"
    assert invoke(node, assemble(node, of_functions(grow, "(table 1 funcref)")), "f") == ""


def test_a_reference_to_a_function_can_be_taken_anywhere_in_a_module(node):
    parts = "(table 1 funcref) (elem declare func $one) (func $one (result i32) i32.const 1)"
    body = "i32.const -40"
    for n in range(40):
        parts += f"""(func $take{n} (result i32) (table.set (i32.const 0) (ref.func $one))
            (call_indirect (result i32) (i32.const 0)))"""
        body += f" call $take{n} i32.add"
    assert invoke(node, assemble(node, of_functions(body, parts)), "f") == ""


def test_a_module_is_a_rank_and_reaches_leased_memory(node, transport):
    source = ROOT / "tests/functions/drill.cpp"
    flags = ["-std=c++20", "-shared", source]
    module = compile_module(node, "drill.wasm", *flags, compiler="fallow-mpicxx")
    group = ["drill", "--group", "3", "--transport", transport]
    assert invoke(node, module, *group) == invoke(node, node.prefix / "tests/drill.so", *group)

    lease = node.lease(node.hazards, memory="256M", transport=transport)
    lease.ask("memory lease 1M 1 64M")
    lease.ask("memory write kept")
    assert (lease.call("recall"), lease.ask("memory read 8")) == ("kept of 1048576", "keptkept")


def test_typed_functions_take_and_change_the_callers_spans(node):
    write_files(
        node.folder,
        {
            "typed.cpp": """#include <fallow/typed.hpp>
                FALLOW_TYPED_FUNCTION(scale, [](double by, std::span<double> values) {
                  for (double& value : values) value *= by;
                  return fallow::Group().allreduce(values.back(), FALLOW_SUM);
                })""",
            "main.cpp": """#include <fallow/client.hpp>
                #include <cstdio>
                int main() {
                  const auto lease = fallow::Client().lease({.code = "typed.wasm"});
                  std::vector<double> values(5000, 2);
                  const auto scale = lease.function<double(double, std::span<double>)>("scale");
                  const double last = scale(3, values);
                  std::array<std::byte, 4> small;
                  try { lease.function("scale")(std::array<std::byte, 3>(), small); }
                  catch (const fallow::Error& error) {
                    std::printf("%g %g %s", last, values[9], error.what());
                  }
                }""",
        },
    )
    compile_module(
        node, "typed.wasm", "-std=c++20", "-shared", "typed.cpp", compiler="fallow-mpicxx"
    )
    linking = [f"-I{node.prefix}/include", f"-L{node.prefix}/lib", f"-Wl,-rpath,{node.prefix}/lib"]
    node.run("c++", "-std=c++20", "main.cpp", *linking, "-lfallow", "-o", "main")
    said = node.run("./main").stdout.decode()
    assert said.startswith("6 6 ") and "does not fit the signature" in said


@pytest.mark.parametrize(
    "imports, body, words",
    [
        ('(import "env" "sqrt2" (func))', "i32.const 0", "unknown import 'env.sqrt2'"),
        ('(import "mpi1" "MPI_Init" (func))', "i32.const 0", "'mpi1.MPI_Init'. Run an MPI"),
        ('(import "env" "g" (global i32))', "i32.const 0", "imports the global 'env.g'"),
        ('(import "fallow1" "reply" (func))', "i32.const 0", "'fallow1.reply' as () -> ()"),
        ("(table 2000000 funcref)", "i32.const 0", "2000000 entries in a table"),
        ("", "f32.const 0", "malformed, or uses a proposal that Fallow lacks: type mismatch"),
        ('(data (i32.const 65535) "ab")', "i32.const 0", "out of bounds"),
        ("(start $s) (func $s unreachable)", "i32.const 0", "unreachable"),
    ],
)
def test_a_module_that_cannot_run_is_refused_at_load_by_name(node, imports, body, words):
    said = refusal(node, assemble(node, of_functions(body, imports), "--no-check"), "f")
    assert words in said and "typed.wasm" in said


def test_a_damaged_file_is_refused_and_names_never_reach_the_compiler(node):
    whole = node.hazards.read_bytes()
    for damaged in (b"", b"(module)", whole[:6], whole[:2000], whole + b"\x63"):
        (node.folder / "bad.wasm").write_bytes(damaged)
        assert "malformed" in refusal(node, "bad.wasm", "count")
    node.run("fallow-mpicc", "-c", PROGRAMS / "hazards.c", "-o", "bad.wasm")
    assert "object file" in refusal(node, "bad.wasm", "count")
    odd = '(export "*/\\n#error x" (func $f)) (export "fallow_function___0x é" (func $f))'
    assert invoke(node, assemble(node, of_functions("i32.const 0", odd)), "__0x é") == ""


def test_leases_go_to_a_node_with_the_tools_and_doctor_names_what_the_other_lacks(site, shop):
    site.manager()
    site.executor("bare", env={"WASM2C": "/absent"})
    assert "lacks wasm2c" in refusal(site, shop.hazards, "count")
    assert site.lease().call("echo", "native") == "native"
    equip(site).executor("equipped", sandbox__allowed=["process"], images__hide_features=["bwrap"])
    lease = site.lease(shop.hazards, workers=2)
    assert {worker["node"] for worker in lease.workers()} == {"equipped"}
    assert lease.log.read_text().count("building") == 1 and entries_in(site.folder / "cache")

    checkup = ["fallow", "doctor", "--json", "--no-calls"]
    findings = json.loads(site.run(*checkup, env={"CLANG": "/absent"}).stdout)
    said = {str(it["nodes"]): json.dumps(it) for it in findings if it["check"] == "wasm"}
    assert "lacks wasm2c" in said["['bare']"] and "wabt" in said["['bare']"]
    assert "can compile" in said["['equipped']"] and "no clang" in said["[]"]


@pytest.mark.root
def test_it_is_built_and_run_with_no_privileges_and_no_namespaces(site):
    equip(site)
    shutil.copytree(ROOT / "examples/kernels", site.folder / "kernels")
    site.folder.chmod(0o777)
    no_namespaces = with_mounts(
        "echo 0 >zero; mount --bind zero /proc/sys/user/max_user_namespaces"
    )
    site.within = [*no_namespaces, *as_user(65534)]
    site.run("fallow", "image", "build", "kernels", "--kind", "wasm", "--output", "oci:image")
    assert float(invoke(site, "oci:image", "matmul", input=b"8")) > 0


@pytest.mark.parametrize("kind", ["wasm", "ir"])
@pytest.mark.parametrize("has_cmake", [False, True])
def test_images_are_built_with_tools_whose_paths_have_blanks(site, kind, has_cmake):
    prefix = shutil.copytree(site.prefix, site.folder / "my fallow", symlinks=True)
    clang = site.folder / "my tools/clang"
    clang.parent.mkdir()
    clang.symlink_to(shutil.which("clang-19"))
    equip(site).env |= {"PATH": f"{prefix}/bin:{site.env['PATH']}", "CLANG": str(clang)}
    files = {
        "word.c": 'const char* word(void) { return "spaced"; }',
        "f.cpp": HEADER
        + """extern "C" const char* word();
            FALLOW_FUNCTION(f) { return say(call, word()); }""",
    }
    if has_cmake:
        project = "cmake_minimum_required(VERSION 3.20)\nproject(f C CXX)\n"
        files["CMakeLists.txt"] = project + "add_library(f SHARED f.cpp word.c)"
    assert invoke(site, build(site, "spaced", files, kind), "f") == "spaced"


def test_an_unfinished_line_is_printed(node):
    source = HEADER + 'FALLOW_FUNCTION(f) { printf("energy=%d", 42); return 0; }'
    write_files(node.folder, {"prints.c": source})
    invoke(node, compile_module(node, "prints.wasm", "-shared", "prints.c"), "f")
    assert "energy=42" in node.invoked.said
