"""Builds Wasm modules for tests."""

import shutil

from harness import ROOT
from images import tool
from needs import need

PROGRAMS = ROOT / "tests/system/programs"


def equip(site):
    """Gives the site's programs a wasm2c."""
    need(shutil.which("wasm-ld-19"), "clang's parts for Wasm, which ./dev test installs")
    site.env["WASM2C"] = str(tool("wabt") / "bin/wasm2c")
    return site


def compile_module(site, name, *words, compiler="fallow-mpicc"):
    site.run(compiler, "-O2", f"-I{ROOT}", *words, "-o", name)
    return site.folder / name


def assemble(site, text, *options):
    (site.folder / "typed.wat").write_text(text)
    site.run(tool("wabt") / "bin/wat2wasm", "typed.wat", "-o", "typed.wasm", *options)
    return site.folder / "typed.wasm"


def of_functions(body, imports=""):
    """The text of a module that has what Fallow needs of one, and a function `f`."""
    return f"""(module {imports}
      (memory 1) (global $free (mut i32) (i32.const 1024))
      (func (export "fallow_reallocate") (param i32 i32) (result i32)
        global.get $free (global.set $free (i32.add (global.get $free) (local.get 1))))
      (func $f (export "fallow_function_f") (param i32) (result i32) {body}))"""
