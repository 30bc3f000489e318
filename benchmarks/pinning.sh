# shellcheck shell=bash
# For the scripts whose first argument is the build folder.
build=$(realpath "$1")

# Every worker on one core, and the caller on another.
read -r caller workers < <(/usr/bin/python3 -c 'import os; cpus = sorted(os.sched_getaffinity(0)); print(cpus[0], cpus[-1])')

# pinned CORES COMMAND...: runs the caller so, under a node that claims that many cores.
pinned() { taskset -c "$workers" "$build/bin/fallow" local --cores "$1" -- taskset -c "$caller" "${@:2}"; }
