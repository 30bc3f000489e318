"""For pip. The package holds a whole Fallow, so that it can start a private cluster."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
BUILD = ROOT / "build-pip"


class BuildWithCMake(build_ext):  # type: ignore[misc]
    def run(self) -> None:
        if self.inplace:
            sys.exit(
                "There is no editable install. Run ./dev build, and put build/python on PYTHONPATH"
            )
        package = Path(self.build_lib).resolve() / "fallow"
        options = [
            f"-DPython_EXECUTABLE={sys.executable}",
            "-DCMAKE_INSTALL_LIBDIR=lib",
            "-DFALLOW_PYTHON_PACKAGE=..",
            "-DFALLOW_BENCH=OFF",
            *shlex.split(os.environ.get("CMAKE_ARGS", "")),
        ]
        if shutil.which("ninja"):  # As ./dev does, so that ccache has most of it.
            options.append("-GNinja")
        with contextlib.suppress(ImportError):  # The system's will do.
            import pybind11

            options.append(f"-Dpybind11_DIR={pybind11.get_cmake_dir()}")
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or min(len(os.sched_getaffinity(0)), 8)
        try:
            # Afresh, since pip's own tools are in another place each time.
            subprocess.run(["cmake", "--fresh", "-S", ROOT, "-B", BUILD, *options], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            sys.exit(
                f"{error}\nFallow needs CMake, a compiler and some libraries: ./dev lists them"
            )
        for target in ("fallow_python", "all"):  # CMake leaves out the first if it cannot make it.
            subprocess.run(["cmake", "--build", BUILD, f"-j{jobs}", "-t", target], check=True)
        subprocess.run(["cmake", "--install", BUILD, "--prefix", package / "_prefix"], check=True)


setup(
    version=re.findall(r"project\(fallow VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[0],
    packages=[],
    ext_modules=[Extension("fallow._native", [])],
    cmdclass={"build_ext": BuildWithCMake},
    options={"build": {"build_base": "build-pip/setuptools"}},
)
