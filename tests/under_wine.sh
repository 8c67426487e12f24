#!/usr/bin/env bash
# Runs pytest, with the arguments given, on the Windows kernels that cross_check.sh built, and on
# Windows' own Python and torch. On Debian it needs: apt install wine wine64
set -euo pipefail
work=$PWD/build/cross
site=$work/windows-python/Lib/site-packages
export PATH=$PWD/.venv/bin:$PATH

if [ ! "$site/ready" -nt pyproject.toml ]; then
  fetch() {
    pip install -q --upgrade --target "$site" --platform win_amd64 --python-version 3.11 \
      --only-binary :all: --no-compile "$@"
  }
  # Pip would follow this system's markers, and ask for Linux's CUDA libraries.
  fetch --no-deps torch torchvision
  fetch astropy colorama fsspec hypothesis jinja2 networkx onnx pillow-heif pytest scikit-learn sympy \
    $(sed -n '/^dependencies/,/^]/p' pyproject.toml | grep -oE '[a-z-]+>=[0-9.]+' | grep -v ^torch)
  touch "$site/ready"
fi
# Modules written in Rust get their random numbers from a library that Wine 8 lacks.
echo 'unsigned char SystemFunction036(void*, unsigned long);
__declspec(dllexport) int ProcessPrng(void* to, unsigned long long n) { return SystemFunction036(to, n); }' \
  >"$work/random.c"
"$work/zig/ziglang/zig" cc -target x86_64-windows-gnu -shared "$work/random.c" -ladvapi32 \
  -o "$work/windows-python/bcryptprimitives.dll"
rm -rf "$site/segtool"
cp -r segtool .venv/lib/python*/site-packages/segtool-*.dist-info "$site"
for module in "$work"/windows/_kernels_*; do
  name=$(basename "$module")
  cp "$module" "$site/segtool/ops/cpu/${name%%.*}.pyd"
done
# Wine lacks functions that NumPy calls in the C runtime, and one that OpenMP's affinity needs.
PYTHONSAFEPATH=1 KMP_AFFINITY=disabled WINEPREFIX=$work/wine WINEDEBUG=-all \
  WINEDLLOVERRIDES="ucrtbase=n,b;mscoree,mshtml=" \
  wine "$work/windows-python/python.exe" -m pytest -q -p no:cacheprovider "$@"
