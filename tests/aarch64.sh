#!/usr/bin/env bash
# Cross-compiles the kernels for aarch64, and runs their tests under QEMU as a Cortex-A76.
# Usage: tests/aarch64.sh [pytest's arguments]. Needs Debian's cmake, g++-aarch64-linux-gnu and
# qemu-user; uv; and micromamba, which brings Python for Arm. It downloads about 3 GB.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$(realpath "$(dirname "$0")/..")
cd "$work"

version=$(<"$root/.python-version")
micromamba create --quiet --yes --prefix "$work/system" --platform linux-aarch64 --no-pyc \
  --channel conda-forge "python=$version"
uv pip install --quiet --target site --python-platform aarch64-manylinux_2_28 \
  --python-version "$version" \
  torch numpy pybind11 nlohmann-json pytest pytest-xdist hypothesis pywavelets safetensors
# QEMU looks for each file under `guest` first. Importing torch crashes on an x86 /proc/cpuinfo.
mkdir -p guest/proc
ln -s /usr/aarch64-linux-gnu/lib guest/lib
for core in $(seq 0 $(($(nproc --all) - 1))); do
  cat <<END
processor : $core
Features : fp asimd asimddp
CPU implementer : 0x41
CPU architecture : 8
CPU variant : 0x4
CPU part : 0xd0b
CPU revision : 1

END
done >guest/proc/cpuinfo
cat >python <<END
#!/bin/sh
export PYTHONEXECUTABLE="$work/python" PYTHONHOME="$work/system"
exec qemu-aarch64 -cpu cortex-a76 -L "$work/guest" "$work/system/bin/python$version" "\$@"
END
chmod +x python

cmake -S "$root" -B build --log-level=WARNING -DCMAKE_BUILD_TYPE=Release -DCMAKE_UNITY_BUILD=ON \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DUWK_NVCC=OFF -DUWK_PYTHON=ON \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
  -DPython_EXECUTABLE="$work/python" -DPython_INCLUDE_DIR="$work/system/include/python$version" \
  -DCMAKE_PREFIX_PATH="$work/site" -Dpybind11_DIR="$work/site/pybind11/share/cmake/pybind11"
cmake --build build --parallel "$(nproc)"
cmake --install build --prefix site
(cd "$root" && git ls-files uwkernels | xargs cp --parents -t "$work/site")

export PYTHONPATH="$work/site:$root/models"
./python -m uwkernels
./python -m pytest "$root"/tests/{ops,freezing} -k "not triton" -n "$(nproc)" "$@"
