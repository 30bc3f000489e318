# shellcheck shell=bash
# For ./dev: what a build needs, from conda-forge. It takes no root, and targets glibc 2.28.

# Later builds of libfabric have no headers.
conda_packages=(ccache cereal cli11 cloudpickle cmake 'libgrpc>=1.51' libarchive libboost-headers libfabric=1.22 libhwloc libjpeg-turbo
  libmicrohttpd libsqlite munge ninja nlohmann_json openssl patchelf pkg-config prometheus-cpp pybind11
  python=3.12 rdma-core rpm-tools 'spdlog>=1.15' tomlplusplus xxhash zlib)

# Installs them, if they are not there, and sets this shell up to build with them.
enter_conda() {
  deps=${FALLOW_DEPS:-$PWD/build-deps}
  local machine platform conda
  machine=$(uname -m)
  platform=linux-${machine/x86_64/64}
  local wanted=("${conda_packages[@]}" "gcc_$platform=15" "gxx_$platform=15" "sysroot_$platform=2.28")
  if [[ $deps == *[[:space:]]* ]]; then
    echo "dev: conda's compilers do not work in '$deps'. Set FALLOW_DEPS to a folder whose path has no space" >&2
    exit 1
  fi
  if [[ ! -e $deps/fallow-has || $(<"$deps/fallow-has") != "${wanted[*]}" ]]; then
    if ! conda=$(type -P micromamba mamba conda | head -1; true) || [[ -z $conda ]]; then
      echo "dev: this takes its dependencies from conda-forge, so put micromamba, mamba or conda in PATH" >&2
      exit 1
    fi
    if [[ -n $(ls -A "$deps" 2>/dev/null) && ! -d $deps/conda-meta ]]; then
      echo "dev: '$deps' has other files in it. Remove it, or set FALLOW_DEPS to a new folder" >&2
      exit 1
    fi
    say "Installing the compiler and libraries from conda-forge, in $deps"
    local verb=create
    [[ ! -d $deps/conda-meta ]] || verb=install
    "$conda" $verb --quiet --yes --prefix "$deps" --override-channels --channel conda-forge "${wanted[@]}"
    echo "${wanted[*]}" >"$deps/fallow-has"
  fi
  # What loaded modules have set would mix the host's headers and libraries in.
  unset CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH LIBRARY_PATH LD_LIBRARY_PATH PKG_CONFIG_PATH PYTHONPATH PYTHONHOME
  export PATH=$deps/bin:$PATH CMAKE_PREFIX_PATH=$deps PKG_CONFIG_LIBDIR=$deps/lib/pkgconfig:$deps/share/pkgconfig
  export CC=$deps/bin/$machine-conda-linux-gnu-gcc CXX=$deps/bin/$machine-conda-linux-gnu-g++
  export CFLAGS="-isystem $deps/include" CXXFLAGS="-isystem $deps/include"
  export LDFLAGS="-L$deps/lib -Wl,-rpath,$deps/lib,-rpath-link,$deps/lib"
  python=$deps/bin/python
}

# Warnings are no errors here, since the versions are not the tested ones.
configure_with_conda() {
  local root
  root=$("$CC" -print-sysroot)
  cmake --fresh -S . -B "$1" -G Ninja -DCMAKE_INSTALL_LIBDIR=lib "-DPython_EXECUTABLE=$python" \
    "-DCMAKE_FIND_ROOT_PATH=$deps;$root" -DCMAKE_FIND_ROOT_PATH_MODE_{LIBRARY,INCLUDE,PACKAGE}=ONLY \
    -DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON "${@:2}" >/dev/null
}
