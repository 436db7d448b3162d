"""Looks for slow corners: every op and model against plain PyTorch, one size at a time.

Usage: PYTHONPATH=tests python bench/sweep.py [part of a name]... Each figure is PyTorch's time over
ours. For AVX2, set UWK_ISA=avx2 ONEDNN_MAX_CPU_ISA=AVX2 ATEN_CPU_CAPABILITY=avx2.
"""

import copy
import dataclasses
import functools
import sys
import time

import torch

import uwkernels
from battery import settle
from peers import PlainDenoiser, plain_wtconv, without_our_kernels
from suyolo import SUYOLO
from uwdetect.training.memory import keep_freed_memory
from uwkernels import nn, ops
from uwkernels.ops.layout import in_layout
from uwkernels.ops.packing import reference as packing
from uwkernels.ops.packing.packed import new_edge
from uwkernels.ops.wavelet import reference as wavelet
from wavedet import WaveDet

SECONDS = 0.04  # for each contender in each round, and at least two calls


@dataclasses.dataclass(frozen=True)
class Size:
    steps: int = 4
    batch: int = 2
    channels: int = 40
    side: int = 37
    rate: float = 0.15
    channels_last: bool = True
    threads: int = torch.get_num_threads()

    def currents(self):
        shape = (self.steps, self.batch, self.channels, self.side, self.side)
        return in_layout(torch.rand(shape), self.channels_last)

    def spikes(self):
        return (self.currents() < self.rate).float()

    def images(self):
        side = 32 * -(-self.side // 32)
        return dataclasses.replace(self, steps=1, channels=3, side=side).currents()[0]


AXES = {
    "threads": (Size.threads, 1),
    "channels_last": (False,),
    "steps": (1, 11, 32),
    "batch": (1, 7, 64),
    "channels": (3, 17, 200, 1024),
    "side": (7, 117, 640),
    "rate": (0.01, 0.5, 0.9),
}


def on(x, ours, plain, training=False):
    """Two functions without arguments. In training they include the backward pass."""
    x = x.detach().requires_grad_(training)

    def run(function):
        with torch.set_grad_enabled(training):
            y = function(x)
        if training:
            outputs = y if isinstance(y, list) else [y]
            torch.autograd.backward(outputs, [output.detach() for output in outputs])
            x.grad = None

    return functools.partial(run, ours), functools.partial(run, plain)


def spiking(make, source, training=False):
    def subject(size):
        module = make(size).train(training)
        return on(source(size), module, without_our_kernels(module), training)

    return subject


def conv(kernel, stride=1, depthwise=False):
    def make(size):
        c = size.channels
        return nn.SpikeConv2d(c, c, kernel, stride, kernel // 2, groups=c if depthwise else 1)

    return make


def from_packed(make, training=False):
    """PyTorch still gets floats. In training, both give the spikes a gradient."""

    def subject(size):
        module, spikes = make(size), size.spikes()
        words, edge = ops.pack_spikes(spikes).words, new_edge(spikes, spikes.shape)
        packed = ops.PackedSpikes(words, size.channels, edge.requires_grad_() if training else None)

        def ours():
            with torch.set_grad_enabled(training):
                y = module(packed)
            if training:
                torch.autograd.grad(y, [edge, *module.parameters()], y.detach())

        return ours, on(spikes, module, without_our_kernels(module), training)[1]

    return subject


def norm_fire(size):
    return nn.NormFire(nn.SeBN(size.channels, size.steps), nn.IF())


def unpack(size):
    packed = ops.pack_spikes(size.spikes())
    plain = functools.partial(packing.unpack, packed.words, size.channels, torch.float32)
    return functools.partial(ops.unpack_spikes, packed), plain


def haar_idwt(size):
    plain = functools.partial(wavelet.haar_idwt, height=size.side, width=size.side)
    ours = functools.partial(ops.haar_idwt, output_size=(size.side, size.side))
    return on(ops.haar_dwt(size.currents()[0]), ours, plain)


def wtconv(size, training):
    layer = nn.WTConv2d(size.channels, size.channels, wt_levels=2)
    return on(size.currents()[0], layer, functools.partial(plain_wtconv, layer), training)


def suyolo(size, form):
    x, training = size.images(), form == "training"
    model = SUYOLO(3, width=min(size.channels / 160, 1.5), time_steps=size.steps)
    model = model if training else settle(model, x[:2, :, :128, :128])
    ours = model if form in ("training", "unfrozen") else uwkernels.freeze(model, x[:1], form)
    return on(x, ours, without_our_kernels(model), training)


def wavedet(size, training):
    x, model = size.images(), WaveDet(3).train(training)
    plain = copy.deepcopy(model)
    for layer in plain.modules():
        if isinstance(layer, nn.WTConv2d):
            layer.forward = functools.partial(plain_wtconv, layer)
    x = torch.cat([x, x]) if training and len(x) == 1 else x  # batch norm needs two values
    return on(x, model if training else uwkernels.freeze(model, x[:1]), plain, training)


CONVOLUTIONS = {
    "3x3": conv(3),
    "3x3/2": conv(3, 2),
    "1x1": conv(1),
    "depthwise": conv(3, depthwise=True),
}
# Each with the axes that mean nothing to it.
SUBJECTS = {
    "IF": (spiking(lambda _: nn.IF(), Size.currents), "rate"),
    "LIF, training": (spiking(lambda _: nn.LIF(), Size.currents, True), "rate"),
    "SeBN": (spiking(lambda s: norm_fire(s).norm, Size.currents), "rate"),
    "SeBN, training": (spiking(lambda s: norm_fire(s).norm, Size.currents, True), "rate"),
    "NormFire, training": (spiking(norm_fire, Size.currents, True), "rate"),
    "pack": (lambda s: on(s.spikes(), ops.pack_spikes, packing.pack), "rate"),
    "unpack": (unpack, "rate channels_last"),
    "denoiser": (lambda s: on(s.spikes(), ops.spike_denoise, PlainDenoiser().eval()), ""),
    **{
        f"conv {name}{', training' * training}": (from_packed(make, training), "")
        for training in (False, True)
        for name, make in CONVOLUTIONS.items()
    },
    **{
        f"conv {name}, from floats": (spiking(make, Size.spikes), "")
        for name, make in CONVOLUTIONS.items()
    },
    "haar_dwt": (lambda s: on(s.currents()[0], ops.haar_dwt, wavelet.haar_dwt), "steps rate"),
    "haar_idwt": (haar_idwt, "steps rate"),
    "WTConv2d": (lambda s: wtconv(s, False), "steps rate"),
    "WTConv2d, training": (lambda s: wtconv(s, True), "steps rate"),
    **{
        f"SU-YOLO, {form}": (functools.partial(suyolo, form=form), "rate")
        for form in ("unfrozen", "fp32", "int8", "int5", "training")
    },
    "WaveDet, frozen": (lambda s: wavedet(s, False), "steps channels rate"),
    "WaveDet, training": (lambda s: wavedet(s, True), "steps channels rate"),
}


def fastest(run):
    times = []
    while len(times) < 2 or sum(times[1:]) < SECONDS:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def sweep(name):
    subject, ignored = SUBJECTS[name]
    parts, ratios = [], []
    for axis, values in AXES.items():
        if axis in ignored.split():
            continue
        parts.append(f" {axis}")
        for value in values:
            size = Size(**{axis: value})
            torch.set_num_threads(size.threads)
            runs = subject(size)
            # In turns, so that neither alone pays for growing the heap.
            rounds = [[fastest(run) for run in runs] for _ in range(2)]
            ours, plain = map(min, zip(*rounds, strict=True))
            ratios.append(plain / ours)
            parts.append(f"{value}:{ratios[-1]:.2g}" if ratios[-1] < 99 else f"{value}:99+")
    print(f"{name}: least {min(ratios):.2f}, median {sorted(ratios)[len(ratios) // 2]:.1f}")
    print("  ", *parts, flush=True)


if __name__ == "__main__":
    torch.manual_seed(0)
    keep_freed_memory()  # as in conftest.py
    for name in SUBJECTS:
        if any(part in name for part in sys.argv[1:] or [""]):
            sweep(name)
