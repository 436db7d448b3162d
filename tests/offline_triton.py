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
from programs import fused
from uwkernels import backends, nn, selfcheck
from uwkernels.freezing.program.layer import Layer, Neuron
from uwkernels.freezing.runtime.layer import PreparedLayer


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
        if not case.on_bits and not name.startswith(("spike_conv2d", "spike_linear", "encoder")):
            selfcheck.results(case, torch.device("cpu"), dtype)
    x = torch.zeros(4, 1, 128, 8, 8, dtype=dtype)
    table = torch.ones(4, 128)
    spikes = PreparedLayer(Layer("none", scale=table, shift=table, neuron=Neuron(1.0)))(x)
    by_channel = Layer("none", neuron=Neuron(table[0]), gives_potentials=True)
    PreparedLayer(by_channel)(x)
    encoder = fused(torch.nn.Conv2d(3, 64, 3, 1, 1), None, nn.IF(), dtype, "floats", repeats=True)
    encoder(torch.zeros(1, 3, 8, 8), steps=4)
    for outputs in (64, 128):
        conv = nn.SpikeConv2d(128, outputs, 3, padding=1).to(dtype)
        conv(spikes).sum().backward()
        for int8 in (False, True):
            fused(conv, None, nn.IF(), dtype, int8=int8)(spikes)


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
