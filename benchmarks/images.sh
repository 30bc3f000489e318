#!/bin/bash
# Measures images and sandboxes: images.sh BUILD_FOLDER. docs/performance.md has the method.
set -euo pipefail
# shellcheck source=benchmarks/pinning.sh
source "$(dirname "$0")/pinning.sh"
kernels=$(realpath "$(dirname "$0")/../examples/kernels")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export PATH=$build/bin:$PATH:${FALLOW_TOOLS:-/var/tmp/fallow-tools-$EUID}/apptainer/bin
export FALLOW_IMAGE_CACHE=$work/cache CLANG=${CLANG:-clang-19}

for kind in source ir binary; do
  fallow image build "$kernels" --kind $kind --output oci:$kind 2>/dev/null
done
compile() { "${@:2}" -O3 -ffp-contract=off -fno-math-errno -shared -fPIC -I"$kernels/../../common/include" "$kernels"/*.c -lm -o "$1"; }
compile source-native.so cc -march=native
compile source-portable.so cc
compile ir-native.so "$CLANG" -march=native
compile ir-portable.so "$CLANG"
cp "$build/tests/probe.so" "$work"
mkdir probe
cp probe.so probe/probe.baseline.so
fallow image build probe --output oci:echo &>/dev/null

pinned 8 "$build/benchmarks/images" warm
fallow local -- "$build/benchmarks/images" cold
