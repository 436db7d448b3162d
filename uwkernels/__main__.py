"""`python -m uwkernels`: which kernel serves each op on each device, and whether it is right."""

import sys

import torch

from uwkernels import __version__, backends
from uwkernels.ops import cuda
from uwkernels.selfcheck import CASES, difference


def _kernel(on_bits: bool, device: torch.device) -> str:
    if backends.uses_reference(torch.empty(0, device=device)):
        return "PyTorch reference"
    if device.type == "cpu":
        return f"C++ ({backends.default_isa()})"
    return f"CUDA C++ ({cuda.compiler()})" if on_bits else "Triton"


def main() -> int:
    devices = {torch.device("cpu"): f"{torch.get_num_threads()} threads"}
    for index in range(torch.cuda.device_count()):
        devices[torch.device("cuda", index)] = torch.cuda.get_device_name(index)
    if torch.backends.mps.is_available():
        devices[torch.device("mps")] = "Apple GPU"
    torch.backends.cudnn.allow_tf32 = False  # the references are the measure

    print(f"uwkernels {__version__}, torch {torch.__version__}")
    failures = 0
    for device, description in devices.items():
        print(f"{device} ({description})")
        for name, case in CASES.items():
            kernel = "?"
            try:
                kernel, error = _kernel(case.on_bits, device), difference(case, device)
                verdict = f"{'ok' if error < 1e-4 else 'WRONG'}, off by {error:.0e}"
            except Exception as fault:  # report it, and go on to the other ops
                verdict = f"FAILED: {fault}"
            failures += not verdict.startswith("ok")
            print(f"  {name:<26}{kernel:<20}{verdict}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
