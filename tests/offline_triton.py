"""Compiles every Triton kernel for a given GPU, which need not be there, and runs none.

Usage: python offline_triton.py ARCH DTYPE... It prints a line of JSON for each kernel.
"""

import json
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

import uwkernels
from uwkernels import backends, nn, selfcheck
from uwkernels.freezing.folding import fold_conv, fold_neuron
from uwkernels.freezing.int8 import quantised
from uwkernels.freezing.layers import Encoder
from uwkernels.ops.spike_conv.checks import make_geometry


class _Driver:
    def __init__(self, arch):
        self.arch = arch

    def get_current_target(self):
        return GPUTarget("cuda", self.arch, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def compile_instead_of_running(arch):
    """Returns the list that collects the compiled kernels."""
    triton.runtime.driver.set_active(_Driver(arch))
    compiled, run = [], JITFunction.run

    def compile_only(kernel, *args, grid, warmup, **options):
        compiled.append(run(kernel, *args, grid=grid, warmup=True, **options))

    JITFunction.run = compile_only
    return compiled


def launch_everything(dtype):
    """With the convolution's largest tiles. What kernels would have written is not defined."""
    for name, case in selfcheck.CASES.items():
        if not case.on_bits and not name.startswith(("spike_conv2d", "encoder")):
            selfcheck.results(case, torch.device("cpu"), dtype)
    x = torch.zeros(4, 1, 128, 8, 8, dtype=dtype)
    spikes = fold_neuron(nn.SeBN(128, 4), nn.IF(), None)(x)
    weight, table = torch.zeros(64, 3, 3, 3, dtype=dtype), torch.ones(1, 64)
    shape = make_geometry(weight, 1, 1, 1, 1)
    Encoder(weight[None], shape, table, table, nn.IF().rule(), repeat=4)(torch.zeros(1, 3, 8, 8))
    for outputs in (64, 128):
        conv = nn.SpikeConv2d(128, outputs, 3, padding=1).to(dtype)
        conv(spikes).sum().backward()
        fused = fold_conv(conv.requires_grad_(False), None, nn.IF(), dtype)
        fused(spikes)
        quantised(fused)(spikes)


if __name__ == "__main__":
    kernels = compile_instead_of_running(int(sys.argv[1]))
    backends.capability = lambda _: divmod(int(sys.argv[1]), 10)
    with uwkernels.backend("triton"):
        for dtype in sys.argv[2:]:
            launch_everything(getattr(torch, dtype))
    for kernel in kernels:
        facts = {
            "shared": kernel.metadata.shared,
            "tensor_cores": "mma." in kernel.asm["ptx"] or "mma_async" in kernel.asm["ptx"],
        }
        print(json.dumps({"name": kernel.name, **facts}))
