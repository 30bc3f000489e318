"""Makes the relocatable archive and its RPM: portable.py BUILD CONDA_FOLDER OUTPUT_FOLDER."""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from bundle import Bundle, output_of

HERE = Path(__file__).resolve().parent
HOME = "/opt/fallow"


def prefer_our_runtime(prefix: Path) -> None:
    """Users' programs link with their compiler's libstdc++, and must run with our newer one."""
    option = "-Wl,--disable-new-dtags,--allow-shlib-undefined"
    description = prefix / "lib/pkgconfig/fallow.pc"
    description.write_text(description.read_text().replace("Libs: ", f"Libs: {option} "))
    with (prefix / "lib/cmake/fallow/fallowConfig.cmake").open("a") as file:
        file.write(
            f"set_property(TARGET fallow::client PROPERTY INTERFACE_LINK_OPTIONS {option})\n"
        )


def main(build: Path, deps: Path, output: Path) -> None:
    version = re.findall(r"\d+\.\d+\.\d+", output_of(build / "bin/fallow", "--version"))[0]
    machine = os.uname().machine
    output.mkdir(exist_ok=True)
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        output_of("env", f"DESTDIR={work}", "cmake", "--install", build, "--prefix", HOME)
        prefix = Path(name + HOME).rename(work / f"fallow-{version}")
        Bundle(prefix, deps).make()
        prefer_our_runtime(prefix)
        shutil.copytree(deps / "include/cereal", prefix / "include/cereal")
        module = prefix / "share/modulefiles/fallow" / version
        module.parent.mkdir(parents=True)
        module.write_text((HERE / "modulefile").read_text().replace("@VERSION@", version))
        output_of("chmod", "-R", "u+w,go=rX", prefix)

        archive = output / f"{prefix.name}-linux-{machine}.tar.gz"
        output_of("tar", "--owner=root", "--group=root", "-C", work, "-czf", archive, prefix.name)
        print(archive)

        macros = {"_topdir": work / "rpm", "tree": prefix, "release_number": version, "home": HOME}
        macros |= {"_tmppath": work, "_rpmformat": 4, "_buildshell": "/bin/bash"}
        defined = [f"--define={name} {value}" for name, value in macros.items()]
        output_of("rpmbuild", "--quiet", "-bb", "--nodeps", *defined, HERE / "fallow.spec")
        for package in work.glob("rpm/RPMS/*/*.rpm"):
            print(shutil.copy(package, output))


if __name__ == "__main__":
    main(*(Path(word).absolute() for word in sys.argv[1:]))
