#!/bin/bash
# Measures typed calls, maps, Python and tools: idioms.sh BUILD_FOLDER.
# docs/performance.md has the method.
set -euo pipefail
# shellcheck source=benchmarks/pinning.sh
source "$(dirname "$0")/pinning.sh"

pinned 3 "$build/benchmarks/idioms" "$build/lib/fallow/bench.so"
/usr/bin/python3 -m compileall -q "$build/python"  # As an installed package is.
PYTHONPATH=$build/python pinned 2 /usr/bin/python3 -B "$(dirname "$0")/python_calls.py" "$workers"
pinned 2 /usr/bin/python3 -B "$(dirname "$0")/watching.py" "$build/bin/fallow"
for transport in shm tcp; do
  PYTHONPATH=$build/python "$build/bin/fallow" local -- /usr/bin/python3 -B "$(dirname "$0")/interfaces.py" "$build" $transport
done
