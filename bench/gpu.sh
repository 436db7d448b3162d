#!/usr/bin/env bash
# Builds without a network, runs the GPU tests, then benchmarks every op and both models.
# Usage: bench/gpu.sh [folder for the results]. It goes on past a failure, and then exits with 1.
# Needs the packages of the `dev` extra, pytest-benchmark, scikit-build-core and pybind11, and nvcc
# or CuPy. Peers that are not installed are skipped.
set -uo pipefail
out=$(realpath -m "${1:-runs/gpu}")
cd "$(dirname "$0")/.."
mkdir -p "$out"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
status=0

step() {
  echo "== $1, after $SECONDS s"
  "${@:2}" 2>&1 | tee "$out/$1.log" || status=1
}

# Installed beside the environment, not into it.
export PYTHONPATH="$work${PYTHONPATH:+:$PYTHONPATH}"
CUDAARCHS=native step build \
  python -m pip install --quiet --no-build-isolation --no-deps --no-index --target "$work" .

# Nearly all the time goes into compiling. So a first, untimed pass over the benchmarks fills the
# compilers' caches, on many cores and beside the tests.
pytest=(python -m pytest -q --tb=short --show-capture=no -k cuda)
cores=$(nproc)
export OMP_NUM_THREADS=1 TORCHINDUCTOR_COMPILE_THREADS=3
"${pytest[@]}" bench/test_suyolo.py -n 6 --dist worksteal --benchmark-disable >"$out/warm-suyolo.log" 2>&1 &
"${pytest[@]}" bench --ignore bench/test_suyolo.py -n $((cores / 4 + 1)) --dist worksteal \
  --benchmark-disable >"$out/warm-ops.log" 2>&1 &
step tests "${pytest[@]}" tests -n $((cores / 2 + 1)) --dist worksteal -p no:benchmark
wait

step bench "${pytest[@]}" bench --benchmark-json "$out/bench.json" --benchmark-quiet
echo "== done, after $SECONDS s"
exit $status
