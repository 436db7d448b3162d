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
from uwkernels import nn, ops
from uwkernels.ops.layout import in_layout
from uwkernels.ops.packing import reference as packing
from uwkernels.ops.wavelet import reference as wavelet
from wavedet import WaveDet

SECONDS = 0.06  # for each contender, and at least two calls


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
    "conv 3x3": (spiking(conv(3), Size.spikes), ""),
    "conv 3x3/2": (spiking(conv(3, 2), Size.spikes), ""),
    "conv 1x1": (spiking(conv(1), Size.spikes), ""),
    "conv depthwise": (spiking(conv(3, depthwise=True), Size.spikes), ""),
    "conv 3x3, training": (spiking(conv(3), Size.spikes, True), ""),
    "conv 1x1, training": (spiking(conv(1), Size.spikes, True), ""),
    "conv depthwise, training": (spiking(conv(3, depthwise=True), Size.spikes, True), ""),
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
            ours, plain = map(fastest, subject(size))
            ratios.append(plain / ours)
            parts.append(f"{value}:{ratios[-1]:.2g}" if ratios[-1] < 99 else f"{value}:99+")
    print(f"{name}: least {min(ratios):.2f}, median {sorted(ratios)[len(ratios) // 2]:.1f}")
    print("  ", *parts, flush=True)


if __name__ == "__main__":
    torch.manual_seed(0)
    for name in SUBJECTS:
        if any(part in name for part in sys.argv[1:] or [""]):
            sweep(name)
