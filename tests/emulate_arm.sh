#!/usr/bin/env bash
# Cross-compiles the kernels for aarch64, and runs pytest on them under qemu with the arguments given.
# On Debian it needs: apt install g++-aarch64-linux-gnu qemu-user mmdebstrap
set -euo pipefail
work=$PWD/build/arm
root=$work/root
export PATH=$PWD/.venv/bin:$PATH

if [ ! "$work/ready" -nt pyproject.toml ]; then
  rm -rf "$work"
  mkdir -p "$work"
  mmdebstrap --quiet --variant=extract --arch=arm64 \
    --include=python3.11,libpython3.11-dev,libstdc++6 bookworm "$root"
  fetch() {
    pip install -q --target "$work/site" --python-version 3.11 --only-binary :all: \
      --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 "$@"
  }
  # Later releases for aarch64 need gigabytes of CUDA libraries. The kernels do not link to it.
  fetch --no-deps torch==2.10.0 torchvision==0.25.0
  fetch fsspec hypothesis jinja2 networkx pytest scikit-image sympy \
    $(sed -n '/^dependencies/,/^]/p' pyproject.toml | grep -oE '[a-z]+>=[0-9.]+' | grep -v ^torch)
  touch "$work/ready"
fi

cat >"$work/python" <<END
#!/bin/sh
PYTHONHOME="$root/usr" PYTHONPATH="$work/package:$work/site" \\
  exec qemu-aarch64 -cpu neoverse-n1 -L "$root" -0 "\$0" "$root/usr/bin/python3.11" -P "\$@"
END
chmod +x "$work/python"

cmake -B "$work/objects" -G Ninja -DCMAKE_BUILD_TYPE=Release -DSEGTOOL_WERROR=ON \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_CXX_FLAGS="-idirafter $root/usr/include" \
  -DPython_EXECUTABLE="$work/python" -DPython_INCLUDE_DIR="$root/usr/include/python3.11" \
  -Dnanobind_DIR="$(python -m nanobind --cmake_dir)" --log-level=WARNING
cmake --build "$work/objects"
rm -rf "$work/package"
mkdir "$work/package"
cp -rL segtool "$work/package"
cmake --install "$work/objects" --prefix "$work/package"
"$work/python" -m pytest -q -p no:cacheprovider "$@"
