#!/bin/bash
# Measures Wasm modules beside native builds: modules.sh BUILD_FOLDER. docs/performance.md has the method.
set -euo pipefail
# shellcheck source=benchmarks/pinning.sh
source "$(dirname "$0")/pinning.sh"
root=$(realpath "$(dirname "$0")/..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export PATH=$build/bin:$PATH FALLOW_IMAGE_CACHE=$work/cache FALLOW_WASM_CACHE=$work/wasm-cache
export CLANG=${CLANG:-clang-19}

kernels=(-O3 -fno-math-errno -shared -fPIC -I"$root/common/include" "$root"/examples/kernels/*.c -lm)
fallow-mpicc "${kernels[@]}" -o kernels.wasm
"$CLANG" "${kernels[@]}" -o portable.so
"$CLANG" "${kernels[@]}" -march=native -o specialised.so
fallow-mpicxx -O2 -std=c++20 -shared -I"$root" "$root/benchmarks/functions/plain.cpp" -o plain.wasm
cp "$build/lib/fallow/bench_plain.so" plain.so
fallow-mpicc -O2 "$root/benchmarks/peers/pair.c" -o pair.wasm
mpicc -O2 "$root/benchmarks/peers/pair.c" -o pair

pinned 8 "$build/benchmarks/modules" calls
"$build/benchmarks/modules" mpi mpirun --allow-run-as-root --bind-to core --mca pml ob1 --mca btl self,vader -np 2

# Debian has no static Open MPI, and MPICH's archive still needs UCX's and hwloc's shared libraries.
jacobi=(-O2 -s "$root/examples/jacobi_mpi.c" -lm)
fallow-mpicc "${jacobi[@]}" -o jacobi.wasm
mpicc.mpich -w "${jacobi[@]}" -l:libmpich.a -lucp -lucs -lhwloc -Wl,--as-needed -o jacobi.static
echo 'int main(void) { return 0; }' >main.c
"$CLANG" -O3 -fno-math-errno -static -s -I"$root/common/include" "$root"/examples/kernels/*.c main.c -lm -o kernels.static
for name in kernels jacobi; do
  stat -c %s $name.wasm $name.static | xargs |
    awk -v name=$name '{ printf "%s: the module has %d bytes, and a static binary %d: %.4f\n", name, $1, $2, $1 / $2 }'
done
