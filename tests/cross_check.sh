#!/usr/bin/env bash
# Compiles and links the kernels for Windows x86-64 and macOS arm64, with warnings as errors, and
# checks the workflow. It needs micromamba, which fetches each system's Python.
set -euo pipefail
work=$PWD/build/cross
export PATH=$PWD/.venv/bin:$PATH
mkdir -p "$work"

[ -d "$work/zig" ] || pip install -q --target "$work/zig" 'ziglang~=0.17.1'
fetch() {
  [ -d "$work/$1" ] || micromamba create -qy -p "$work/$1" -c conda-forge "${@:2}"
}
fetch windows-python --platform win-64 python=3.11
fetch macos-python --platform osx-arm64 --no-deps python=3.11
fetch tools actionlint

build() {
  local name=$1 target=$2
  # Zig's linker makes no bundle, and cannot read nanobind's list of Python's symbols.
  cat >"$work/$name-c++" <<END
#!/bin/bash
set -- "\${@/#-bundle/-shared}"
exec "$work/zig/ziglang/zig" c++ -target $target "\${@/#-Wl,@*.sym/-Wl,-undefined,dynamic_lookup}"
END
  printf '#!/bin/sh\nexec "%s" ar "$@"\n' "$work/zig/ziglang/zig" >"$work/ar"
  chmod +x "$work/$name-c++" "$work/ar"
  cmake -B "$work/$name" -G Ninja -DCMAKE_BUILD_TYPE=Release -DSEGTOOL_WERROR=ON \
    -DCMAKE_CXX_COMPILER="$work/$name-c++" -DCMAKE_AR="$work/ar" -DCMAKE_RANLIB=/bin/true \
    -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON -DPython_EXECUTABLE="$(which python)" \
    -Dnanobind_DIR="$(python -m nanobind --cmake_dir)" --log-level=WARNING "${@:3}"
  cmake --build "$work/$name"
}
build windows x86_64-windows-gnu -DCMAKE_SYSTEM_NAME=Windows -DCMAKE_SYSTEM_PROCESSOR=AMD64 \
  -DPython_INCLUDE_DIR="$work/windows-python/include" \
  -DPython_LIBRARY="$work/windows-python/libs/python311.lib" -DSKBUILD_SOABI=cp311-win_amd64
build macos aarch64-macos.14.0 -DCMAKE_SYSTEM_NAME=Darwin -DCMAKE_SYSTEM_PROCESSOR=arm64 \
  -DPython_INCLUDE_DIR="$work/macos-python/include/python3.11" -DSKBUILD_SOABI=cpython-311-darwin
"$work/tools/bin/actionlint" .github/workflows/*.yml
