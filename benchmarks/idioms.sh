#!/bin/bash
# Measures typed calls, maps and Python: idioms.sh BUILD_FOLDER. docs/performance.md has the method.
set -euo pipefail
build=$(realpath "$1")

# Every worker on one core, and the caller on another.
read -r caller workers < <(/usr/bin/python3 -c 'import os; cpus = sorted(os.sched_getaffinity(0)); print(cpus[0], cpus[-1])')
measure() { taskset -c "$workers" "$build/bin/fallow" local --cores 2 -- taskset -c "$caller" "$@"; }
measure "$build/benchmarks/idioms" "$build/lib/fallow/bench.so"
PYTHONPATH=$build/python measure /usr/bin/python3 -B "$(dirname "$0")/python_calls.py" "$workers"
