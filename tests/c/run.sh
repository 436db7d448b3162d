#!/usr/bin/env bash
# Builds and installs the C library with plain CMake, builds the example and the API's test against
# it, and compares the example's detections with Python's. Needs the `dev` extra.
# With the argument aarch64 it cross-compiles, and runs under QEMU as a Cortex-A76. That needs
# Debian's g++-aarch64-linux-gnu and qemu-user.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$(realpath "$(dirname "$0")/../..")
cd "$work"

options=(--log-level=WARNING)
emulator=()
if [ "${1:-}" = aarch64 ]; then
  options+=(-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64)
  export CC=aarch64-linux-gnu-gcc CXX=aarch64-linux-gnu-g++
  emulator=(qemu-aarch64 -cpu cortex-a76 -L /usr/aarch64-linux-gnu)
fi

packages=$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))') # for nlohmann/json
cmake -S "$root" -B library "${options[@]}" -DCMAKE_PREFIX_PATH="$packages"
cmake --build library --parallel "$(nproc)" >/dev/null
cmake --install library --prefix installed >/dev/null
cmake -S "$root/tests/c" -B programs "${options[@]}" -DCMAKE_PREFIX_PATH="$work/installed"
cmake --build programs >/dev/null

export PYTHONPATH="$root/tests"
python "$root/tests/c/samples.py" write samples 2>/dev/null
for model in samples/models/{binary,levels}-*; do
  "${emulator[@]}" programs/api "$model"
done
python "$root/tests/c/samples.py" compare samples "${emulator[@]}" programs/example/detect
