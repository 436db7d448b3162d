#!/usr/bin/env bash
# Fuzzes the C library's loader with libFuzzer, under AddressSanitizer and UBSan.
# Usage: tests/c/fuzz.sh [SECONDS]. Needs the `dev` extra, and Clang 16 or later with its runtime
# libraries; CXX may name it. An input that fails is saved in the current folder.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$(realpath "$(dirname "$0")/../..")
export CXX=${CXX:-clang++}

checks="-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all"
packages=$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))') # for nlohmann/json
cmake -S "$root" -B "$work/library" --log-level=WARNING -DCMAKE_PREFIX_PATH="$packages" \
  -DCMAKE_BUILD_TYPE=None \
  -DCMAKE_CXX_FLAGS="$checks -fsanitize=fuzzer-no-link -DFUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION"
cmake --build "$work/library" --parallel "$(nproc)" >/dev/null
$CXX -std=c++17 $checks -fsanitize=fuzzer "$root/tests/c/fuzz.cpp" -I "$root/csrc/detect/include" \
  -L "$work/library" -luwdetect -Wl,-rpath,"$work/library" -o "$work/fuzz"

PYTHONPATH="$root/tests" python "$root/tests/c/samples.py" write "$work/samples" 2>/dev/null
"$work/fuzz" "$work/samples/seeds" -max_total_time="${1:-300}" -timeout=20 -print_final_stats=1
