"""Each vector instruction, built for this CPU and for older ones, against wabt's interpreter."""

import math
import platform
import random
import re
import struct

from images import tool
from modules import assemble, equip

ROUNDS = 400
# SIMDe has other code for each level of CPU. These take levels away from this machine's.
COMPILERS = ["cc", "clang-19"]
if platform.machine() == "x86_64":
    COMPILERS += ["cc -mno-avx512f", "cc -mno-avx", "cc -mno-sse4.1", "cc -mno-sse3"]
FLOATS = [0.0, -0.0, 0.5, 1.5, 2.5, -2.5, -0.7, 2.0**31, 3e9, -3e9, 5e9, math.inf, math.nan]
A, B, C = (f"(v128.load offset={offset} (local.get $at))" for offset in (0, 16, 32))
NUMBER = "(i32.load offset=16 (local.get $at))"
SHAPES = [f"(OP {A})", f"(OP {A} {B})", f"(OP {A} {B} {C})", f"(OP {A} {NUMBER})"]
SHAPES += [f"(i32x4.splat (OP {A}))", f"(i32x4.splat (OP 1 {A}))", f"(OP 1 {A} {NUMBER})"]
SHAPES += ["(OP (local.get $at))", f"(OP 1 (local.get $at) {B})"]


def awkward_vector(chance):
    return chance.choice(
        [
            chance.randbytes(16),
            bytes(chance.choices([0, 1, 127, 128, 255], k=16)),
            struct.pack("<8h", *chance.choices([-32768, 32767, 0, -1, 255, 256], k=8)),
            struct.pack("<4f", *chance.choices(FLOATS, k=4)),
            struct.pack("<2d", *chance.choices(FLOATS, k=2)),
        ]
    )


def every_instruction(site):
    """The assembler knows their names, and which of the shapes each has."""
    assembler = tool("wabt") / "bin/wat2wasm"
    pattern = rb"(?:[if](?:8x16|16x8|32x4|64x2)|v128)\.(?!relaxed)[a-z0-9_]+"
    found = {}
    for name in sorted({name.decode() for name in re.findall(pattern, assembler.read_bytes())}):
        for shape in SHAPES:
            use = shape.replace("OP", name)
            text = f"(module (memory 1) (func (param $at i32) (result v128) {use}))".encode()
            if site.run(assembler, "-", "-o", "/dev/null", input=text, status=None).returncode == 0:
                found[name] = use
                break
    return found


def digest_of(name, use):
    if name.startswith("f") and not re.search(r"\.(eq|ne|[lg][te])$", name):
        # A NaN's bits are left open.
        use = f"(v128.and (local.tee $v {use}) ({name[:5]}.eq (local.get $v) (local.get $v)))"
    mix = "(i64x2.extract_lane {} (local.get $v)) i64.add (i64.const 1000003) i64.mul"
    return f"""(func ${name} (export "{name}") (result i64)
      (local $at i32) (local $sum i64) (local $v v128)
      (loop (local.set $v {use})
        (local.get $sum) {mix.format(0)} {mix.format(1)} (i64.const 7) i64.rotl (local.set $sum)
        (local.tee $at (i32.add (local.get $at) (i32.const 16)))
        (i32.const {16 * ROUNDS}) i32.lt_u (br_if 0))
      (local.get $sum))"""


def test_each_gives_what_the_interpreter_does(site):
    equip(site).env["FALLOW_WASM_CACHE"] = str(site.folder / "cache")
    chance = random.Random(1)
    data = b"".join(awkward_vector(chance) for _ in range(ROUNDS + 2))
    uses = every_instruction(site)
    body = '(memory 1) (data (i32.const 0) "' + "".join(f"\\{byte:02x}" for byte in data) + '")'
    body += "".join(digest_of(name, use) for name, use in uses.items())
    interpreter = [tool("wabt") / "bin/wasm-interp", "--run-all-exports"]
    said = site.run(*interpreter, assemble(site, f"(module {body})")).stdout.decode()
    expected = {name: int(value) for name, value in re.findall(r"(\S+)\(\) => i64:(\d+)", said)}

    stores = (f"(i64.store (i32.const {9000 + 8 * i}) (call ${n}))" for i, n in enumerate(uses))
    program = f"""(module
      (import "wasi_snapshot_preview1" "fd_write" (func $w (param i32 i32 i32 i32) (result i32)))
      {body}
      (func (export "_start") {" ".join(stores)}
        (i64.store (i32.const 8000) (i64.const {9000 + (8 * len(uses) << 32)}))
        (drop (call $w (i32.const 1) (i32.const 8000) (i32.const 1) (i32.const 8008)))))"""
    module = assemble(site, program)
    assert len(uses) > 200 and uses.keys() == expected.keys()
    wrong = []
    for compiler in COMPILERS:
        said = site.run("fallow-wasm", module, env={"CC": compiler}).stdout
        got = zip(uses, struct.unpack(f"<{len(uses)}Q", said))
        wrong += [f"{name} by {compiler}" for name, digest in got if digest != expected[name]]
    assert wrong == []
