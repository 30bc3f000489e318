"""Makes projects and images for tests, and takes images apart."""

import gzip
import hashlib
import io
import json
import shutil
import subprocess
import tarfile
from pathlib import Path

from harness import TOOLS
from needs import need

LABEL = "org.fallow.description"
HEADER = """#include <fallow/function.h>
#include <stdio.h>
#include <string.h>
static inline int say(fallow_call* call, const char* text) {
  memcpy(fallow_reply(call, strlen(text)), text, strlen(text));
  return 0;
}
"""
LEVEL = (
    HEADER
    + """FALLOW_FUNCTION(level) {
#if defined __AVX512F__
  return say(call, "avx512");
#elif defined __AVX2__
  return say(call, "avx2");
#elif defined __SSE4_2__
  return say(call, "sse4");
#else
  return say(call, "baseline");
#endif
}
"""
)


def best_level():
    flags = Path("/proc/cpuinfo").read_text().split()
    return "avx512" if "avx512vl" in flags else "avx2"


def tool(name):
    need((TOOLS / name / "whole").exists(), f"{name} from conda-forge, which ./dev test installs")
    return TOOLS / name


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def build(site, name, files, kind, *options, **run_options):
    """Makes a project of `files`, and an image of that."""
    folder = write_files(site.folder / f"{name}-project", files)
    code = f"oci:{site.folder / name}"
    command = ["fallow", "image", "build", folder, "--kind", kind, "--output", code, *options]
    site.built = site.run(*command, **run_options)
    return code


def probe_image(site, *options, name="probe"):
    folder = site.folder / f"{name}-project"
    folder.mkdir()
    shutil.copy(site.probe, folder / "probe.baseline.so")
    return build(site, name, {}, "binary", *options)


def invoke(site, code, function, *options, **run_options):
    site.invoked = site.run("fallow", "invoke", code, function, *options, **run_options)
    return site.invoked.stdout.decode()


def refusal(site, code, function, *options, status=1, **run_options):
    invoke(site, code, function, *options, status=status, **run_options)
    return site.invoked.said


def inspect(site, code, *options):
    return json.loads(site.run("fallow", "image", "inspect", code, "--json", *options).stdout)


def tar_of(*entries):
    """Each entry is (name, bytes) for a file, or (name, type, link)."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as tar:
        for name, what, *link in entries:
            info = tarfile.TarInfo(name)
            if link:
                info.type, info.linkname = what, link[0]
            else:
                info.size = len(what)
            tar.addfile(info, None if link else io.BytesIO(what))
    return data.getvalue()


class Layout:
    """An image in a folder, as another tool would see it."""

    def __init__(self, code):
        self.code = code
        self.folder = Path(code.split(":")[1])
        if (self.folder / "index.json").exists():
            self.manifest = self.read(
                json.loads((self.folder / "index.json").read_text())["manifests"][0]
            )
            self.config = self.read(self.manifest["config"])
        else:
            (self.folder / "blobs/sha256").mkdir(parents=True)
            (self.folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
            self.manifest = {"schemaVersion": 2, "layers": []}
            rootfs = {"type": "layers", "diff_ids": []}
            self.config = {"architecture": "amd64", "os": "linux", "rootfs": rootfs, "config": {}}

    def path(self, descriptor):
        return self.folder / "blobs" / descriptor["digest"].replace(":", "/")

    def read(self, descriptor):
        return json.loads(self.path(descriptor).read_text())

    def put(self, data, kind):
        digest = "sha256:" + hashlib.sha256(data).hexdigest()
        descriptor = {
            "mediaType": f"application/vnd.oci.image.{kind}",
            "digest": digest,
            "size": len(data),
        }
        self.path(descriptor).write_bytes(data)
        return descriptor

    def add_layer(self, tar, blob=None):
        self.manifest["layers"].append(self.put(blob or gzip.compress(tar, 1), "layer.v1.tar+gzip"))
        self.config["rootfs"]["diff_ids"].append("sha256:" + hashlib.sha256(tar).hexdigest())
        return self.save()

    def describe(self, **changes):
        labels = self.config["config"]["Labels"]
        labels[LABEL] = json.dumps(json.loads(labels[LABEL]) | changes)
        return self.save()

    def save(self):
        self.manifest["config"] = self.put(json.dumps(self.config).encode(), "config.v1+json")
        entry = self.put(json.dumps(self.manifest).encode(), "manifest.v1+json")
        (self.folder / "index.json").write_text(
            json.dumps({"schemaVersion": 2, "manifests": [entry]})
        )
        return self.code

    def copy(self, name):
        return Layout(f"oci:{shutil.copytree(self.folder, self.folder.with_name(name))}")


def make_root(folder, glibc=None):
    """A small system: busybox, and perhaps conda-forge's build of a C library."""
    for name in ("usr/bin", "usr/lib64", "etc", "home", "tmp", "proc", "sys", "dev"):
        (folder / name).mkdir(parents=True)
    for name in ("bin", "lib64"):
        (folder / name).symlink_to(f"/usr/{name}" if name == "bin" else f"usr/{name}")
    shutil.copy("/bin/busybox", folder / "usr/bin")
    for name in ("sh", "cat", "echo", "id", "ls", "sleep", "touch", "env"):
        (folder / "usr/bin" / name).symlink_to("busybox")
    (folder / "etc/motd").write_text("the image's\n")
    if glibc:
        libraries = tool(glibc) / "x86_64-conda-linux-gnu/sysroot/lib64"
        for name in "ld-linux-x86-64 libc libm libdl libpthread librt".split():
            for file in libraries.glob(f"{name}.so.?"):
                shutil.copy(file, folder / "usr/lib64")
    return folder


def base_of(root, *environment):
    layout = Layout(f"oci:{root}-image")
    layout.config["config"]["Env"] = list(environment)
    return layout.add_layer(subprocess.check_output(["tar", "-cC", root, "."]))


def entries_in(cache):
    return sorted(path.name for path in cache.glob("entry-*"))
