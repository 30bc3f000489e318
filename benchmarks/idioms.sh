#!/bin/bash
# Measures typed calls, maps, Python and tools: idioms.sh BUILD_FOLDER.
# docs/performance.md has the method.
set -euo pipefail
# shellcheck source=benchmarks/pinning.sh
source "$(dirname "$0")/pinning.sh"

pinned 2 "$build/benchmarks/idioms" "$build/lib/fallow/bench.so"
PYTHONPATH=$build/python pinned 2 /usr/bin/python3 -B "$(dirname "$0")/python_calls.py" "$workers"
pinned 2 /usr/bin/python3 -B "$(dirname "$0")/watching.py" "$build/bin/fallow"
