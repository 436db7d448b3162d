"""Makes every Triton launch compile for a given GPU, and not run. No GPU is needed."""

import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction


class _Driver:
    def __init__(self, arch):
        self.arch = arch

    def get_current_target(self):
        return GPUTarget("cuda", self.arch, 32)

    def get_current_device(self):
        return self.arch  # kernels are cached by device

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
