"""Makes a prefix that was built with conda's libraries stand alone."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

GLIBC = re.compile(r"(ld-linux.*|lib(c|m|mvec|dl|pthread|rt|resolv|util|anl))\.so\.\d+")
# Users' code shares these with ours, so they keep their names.
RUNTIME = ("libgcc_s.so.1", "libstdc++.so.6")
# These must match the host's drivers and daemon. What stands in for them is found last.
VERBS = ("libibverbs.so.1", "librdmacm.so.1")
MUNGE = "libmunge.so.2"
STAND_INS = "fallow/stand-ins"


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def is_elf(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def private(name: str) -> str:
    """A name that no library of a user's program or function has."""
    return "libfallow-" + name.removeprefix("lib")


def tool(name: str) -> str:
    return os.environ["CC"].removesuffix("gcc") + name


class Bundle:
    def __init__(self, prefix: Path, deps: Path) -> None:
        self.prefix = prefix
        self.lib = prefix / "lib"
        self.deps = deps
        self.taken: set[Path] = set()
        triplet = os.uname().machine + "-linux-gnu"
        self.host_folders = ["/usr/lib64", f"/usr/lib/{triplet}"]

    def make(self) -> None:
        own = [path for path in self.prefix.rglob("*") if is_elf(path)]
        (self.lib / STAND_INS).mkdir()
        for name in VERBS:
            self.stand_in(name, own)
        self.take(MUNGE, self.lib / STAND_INS / MUNGE)
        # It is loaded by name, on a host that has no libfabric.
        self.take("libfabric.so.1", self.lib / private("libfabric.so.1"))
        for path in own:
            self.adapt(path, is_own=True)
        self.copy_licences()

    def take(self, name: str, copy: Path) -> None:
        if copy.exists():
            return
        source = (self.deps / "lib" / name).resolve(strict=True)
        self.taken.add(source)
        shutil.copy(source, copy)
        copy.chmod(0o755)
        self.adapt(copy, is_own=False)

    def adapt(self, path: Path, is_own: bool) -> None:
        """Points it at its libraries, which are taken in turn."""
        output_of(tool("strip"), "--strip-unneeded", path)
        self.scrub(path)

        lib = "$ORIGIN/" + os.path.relpath(self.lib, path.parent)
        folders = [lib, *self.host_folders, f"{lib}/{STAND_INS}"] if is_own else [lib]
        changes = ["--set-rpath", ":".join(folders)]
        if not is_own:
            changes += ["--set-soname", path.name]
        for name in output_of("patchelf", "--print-needed", path).split():
            is_hosts = is_own and name in (*VERBS, MUNGE)
            if is_hosts or GLIBC.fullmatch(name) or name.startswith("libfallow."):
                continue
            if name not in RUNTIME:
                self.take(name, self.lib / private(name))
                changes += ["--replace-needed", name, private(name)]
        output_of("patchelf", *changes, path)
        if is_own and "libstdc++.so.6" in output_of("patchelf", "--print-needed", path):
            self.pin_runtime(path)

    def scrub(self, path: Path) -> None:
        """OpenSSL and others read config and plugins from where they were installed. On another
        machine a stranger could own that folder."""
        old = bytes(self.deps)
        path.write_bytes(path.read_bytes().replace(old, b"/dev/null".ljust(len(old), b"/")))

    def pin_runtime(self, path: Path) -> None:
        """A module's older libstdc++ in LD_LIBRARY_PATH would win, unless ours is loaded first."""
        for name in RUNTIME:
            self.take(name, self.lib / name)
            alias = self.lib / private(name)
            if not alias.exists():
                alias.symlink_to(name)
            output_of("patchelf", "--add-needed", alias.name, path)

    def stand_in(self, name: str, users: list[Path]) -> None:
        """For a host without rdma-core: every function returns 0, so there is no device."""
        nm = [tool("nm"), "--dynamic", "--format=just-symbols"]
        offered = output_of(*nm, "--defined-only", self.deps / "lib" / name).replace("@@", "@")
        used = set(output_of(*nm, "--undefined-only", *users).split()) & set(offered.split())
        versions: dict[str, list[str]] = {}
        for symbol in sorted(used):
            function, version = symbol.split("@")
            versions.setdefault(version, []).append(function)
        script, source = self.prefix.parent / "versions", self.prefix.parent / "stand_in.c"
        script.write_text("".join(f"{v} {{ {'; '.join(f)}; }};" for v, f in versions.items()))
        source.write_text("".join(f"long {s.split('@')[0]}() {{ return 0; }}" for s in used))
        options = ["-shared", "-fPIC", "-s", f"-Wl,-soname,{name},--version-script={script}"]
        library = self.lib / STAND_INS / name
        output_of(tool("gcc"), *options, source, "-o", library)
        output_of("patchelf", "--remove-rpath", library)
        self.scrub(library)

    def copy_licences(self) -> None:
        headers_only = (
            "cereal",
            "cli11",
            "libboost-headers",
            "nlohmann_json",
            "tomlplusplus",
            "xxhash",
        )
        lines = []
        for record in sorted(self.deps.glob("conda-meta/*.json")):
            package = json.loads(record.read_text())
            files = {self.deps / name for name in package["files"]}
            if not files & self.taken and package["name"] not in headers_only:
                continue
            lines.append(f"{package['name']} {package['version']}: {package.get('license')}\n")
            texts = Path(package.get("extracted_package_dir", "/dev/null")) / "info/licenses"
            if texts.is_dir():
                shutil.copytree(texts, self.prefix / "share/licenses" / package["name"])
        (self.prefix / "share/licenses").mkdir(exist_ok=True)
        (self.prefix / "share/licenses/README").write_text(
            "This holds conda-forge's builds of:\n" + "".join(lines)
        )
