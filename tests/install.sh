#!/usr/bin/env bash
# Installs the last commit as a wheel, as an sdist and from a git URL, each in a new virtual
# environment, and uses it from outside the checkout; then the runtime that has no torch.
# It takes about 15 minutes and 8 GB of disk.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$(realpath "$(dirname "$0")/..")
python=$(cd "$root" && "python$(<.python-version)" -c 'import sys; print(sys.executable)')
cd "$work"

git clone --quiet "$root" clone
awk '/^```python/ { on = 1; next } /^```/ { on = 0 } on' clone/README.md >example.py
"$python" -m venv tools
tools/bin/pip install --quiet build mypy
tools/bin/python -m build --outdir dist clone >build.log # the wheel is built from the sdist
tools/bin/pip wheel --quiet --no-deps --wheel-dir runtime clone/runtime
rm -rf clone

fresh() {
  echo "== $*"
  rm -rf venv runs
  "$python" -m venv venv
  venv/bin/pip install --quiet "$@"
}

check_kernels() {
  venv/bin/python example.py
  venv/bin/python -m uwkernels
  venv/bin/python -c 'from uwkernels.ops.cuda import source_folder as f; print(f() / "bits.h")' |
    xargs ls
}

check_detectors() {
  venv/bin/uwdetect demo
  for model in suyolo-uodd suyolo-duo wavedet-uodd wavedet-duo; do
    venv/bin/uwdetect predict runs/demo/scenes/images/test --model $model
  done
}

# One wheel serves the oldest torch and a newer one, and the kernels need no extra.
wheel=$(ls dist/*.whl)
fresh "$wheel" torch==2.11.0
check_kernels
(venv/bin/uwdetect demo 2>&1 || true) | grep 'pip install "uwkernels\[detect\]"'
echo 'import suyolo, uwdetect, uwkernels, wavedet; uwkernels.ops.haar_dwt(1)' >typed.py
tools/bin/mypy --python-executable venv/bin/python typed.py >typed.log || true
grep 'incompatible type "int"' typed.log
grep 'Found 1 error' typed.log

url="git+file://localhost$root"
for source in "${wheel}[detect]" "$(ls dist/*.tar.gz)[detect]" "uwkernels[detect] @ $url"; do
  fresh "$source"
  check_kernels
  check_detectors
done

venv/bin/uwdetect export --model suyolo-uodd --precision int5 --out model.safetensors
mv runs/demo/scenes scenes
fresh --no-compile runtime/*.whl
test "$(du -s --block-size=1MB venv | cut -f1)" -lt 400
(venv/bin/python -c 'import torch' 2>&1 || true) | grep ModuleNotFoundError
venv/bin/uwdetect predict scenes/images/test --model model.safetensors
echo "== all passed, after $SECONDS s"
