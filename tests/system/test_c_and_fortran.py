"""The C client and the Fortran modules, from an installed prefix."""

import re
import shutil

from harness import MPIRUN, ROOT

PROGRAMS = ROOT / "tests/system/programs"


def with_pkg_config(site, script):
    environment = {"PKG_CONFIG_PATH": str(site.prefix / "lib/pkgconfig")}
    return site.run("sh", "-ec", script, env=environment).stdout.decode()


def test_a_c_program_uses_all_of_the_api(site, transport):
    site.manager()
    site.executor(network__transports=transport)
    flags = "-std=c99 -Wall -Wextra -Wpedantic -Werror $(pkg-config --cflags --libs fallow)"
    script = f"cc {PROGRAMS}/caller.c {flags}; ./a.out {site.probe} || true"
    assert with_pkg_config(site, script) == "all is well\n"


def test_fortran_calls_fortran_as_the_manual_says_and_from_mpi_ranks(cluster):
    shutil.copytree(
        cluster.prefix / "share/fallow/examples/fortran", cluster.folder, dirs_exist_ok=True
    )
    (block,) = re.findall(
        r"^```console\n(.*?)^```", (ROOT / "docs/fortran.md").read_text(), re.M | re.S
    )
    script = "\n".join(line[2:] for line in block.splitlines() if line.startswith("$ "))
    assert with_pkg_config(cluster, script) == f"sum of the roots: {16000 * 16001 // 2}.0\n"

    modules = f"{cluster.prefix}/include/fallow/*.f90"
    with_pkg_config(cluster, f"gfortran -std=f2018 -Wall -Wextra -Werror -O2 -c {modules}")
    with_pkg_config(
        cluster, f"mpif90 -O2 client.o {PROGRAMS}/ranks.f90 $(pkg-config --libs fallow)"
    )
    assert cluster.run(*MPIRUN, "-n", 3, "./a.out").stdout == b"all is well\n" * 3


def test_what_a_function_writes_to_a_file_that_it_leaves_open_is_kept(cluster):
    (cluster.folder / "unit.f90").write_text(
        "subroutine note() bind(c)\nwrite (20, '(a)') 'fortran'\nend subroutine\n"
    )
    (cluster.folder / "f.c").write_text(
        "#include <fallow/function.h>\n#include <stdio.h>\nvoid note(void);\n"
        'FALLOW_FUNCTION(f) { note(); return fputs("c", fopen("stream", "w")) < 0; }\n'
    )
    build = "gfortran -shared -fPIC $(pkg-config --cflags fallow) unit.f90 f.c -o f.so"
    script = f"{build}; fallow invoke f.so f </dev/null; cat fort.20 stream"
    assert with_pkg_config(cluster, script) == "fortran\nc"
