#!/usr/bin/env bash
# Runs the op tests on a build with AddressSanitizer and UBSan, for each instruction set.
# Usage: tests/sanitize.sh [pytest's arguments]. Needs GCC and the packages of the `dev` extra.
# UWK_EXAMPLES=100 tries more shapes and strides.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$(realpath "$(dirname "$0")/..")

CXX=g++ pip install --quiet --no-deps --target "$work" "$root" -C cmake.define.UWK_NVCC=OFF \
  -C cmake.build-type=None -C install.strip=false \
  -C cmake.define.CMAKE_CXX_FLAGS="-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all"

# Outside the checkout, so that the sanitised copy is the one that is imported.
cd "$work"
export PYTHONPATH="$work"
# Python keeps memory until it ends, and a size that is too large must be an error, as it is outside.
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1
LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
  python -m pytest "$root"/tests/{ops,freezing} -k "not triton and not cuda" \
  --capture=sys "$@"
