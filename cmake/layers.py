"""Checks that each file includes only its own folder and those below it: layers.py FILE..."""
import re
import sys
from pathlib import Path

# From the bottom up. Each component may also use all of common.
LAYERS = {
    "common": "include base net cli wire resources image node transport wasm memory worker "
    "rpc http",
    "client": "include agent call code local lease memory group object task api python tools",
    "executor": "allocator sandbox process cache config grant contention slurm service worker "
    "tools",
    "manager": "scheduler usage slurm web service",
}
# Headers of other projects that only these files and folders may include.
CONFINED = {
    "grpc": ("common/rpc/",),
    "infiniband/": ("common/transport/verbs/",),
    "rdma/": ("common/transport/verbs/", "common/transport/fabric/"),
    "CLI/": ("common/cli/command_line.cpp",),
    "sqlite3.h": ("common/base/sqlite.hpp", "manager/usage/"),
}
# These do no I/O, which is what lets the simulation run them.
PURE = re.compile(
    r"manager/scheduler/|executor/(allocator/|grant/(grant_state|listen_queue))"
    r"|executor/contention/duty_cycle"
    r"|client/lease/(\w+_(state|source)|lease_term|transport_choice|actions)\."
    r"|client/task/(actor_table|graph|placement|suspensions)\."
)
IMPURE = re.compile(r"Clock::now|event_loop|thread|mutex|rpc/client|base/log|<unistd|<sys/")


def why_not(file: str, header: str, is_ours: bool) -> str:
    if not is_ours:
        for start, places in CONFINED.items():
            if header.startswith(start) and not file.startswith(places):
                return f"only {' and '.join(places)} may include {header}"
        return ""
    ours, theirs = file.split("/"), header.split("/")
    if theirs[0] not in LAYERS or (theirs[0] == "common" != ours[0]):
        return ""
    if theirs[0] != ours[0]:
        return f"{ours[0]} may not use {theirs[0]}, as in {header}"
    order = LAYERS[ours[0]].split()
    return f"{header} is in a layer above" if order.index(theirs[1]) > order.index(ours[1]) else ""


def problems_in(file: str) -> list[str]:
    component, folder, *_ = file.split("/")
    if folder not in LAYERS[component].split():
        return ["give its folder a place in cmake/layers.py"]
    text = Path(file).read_text()
    includes = re.findall(r'^#include (["<])([^">]+)', text, re.M)
    found = [why_not(file, header, mark == '"') for mark, header in includes]
    if PURE.match(file) and (word := IMPURE.search(re.sub("//.*", "", text))):
        found.append(f"a state machine does no I/O, and this has {word[0]}")
    return [problem for problem in found if problem]


def main(files: list[str]) -> int:
    ours = [file for file in files if file.split("/")[0] in LAYERS]
    lines = [f"{file}: {problem}" for file in ours for problem in problems_in(file)]
    print("\n".join(lines) or f"{len(ours)} files keep to their layers")
    return 1 if lines else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
