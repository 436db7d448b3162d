"""Small models built at random from the things that people write in a `forward`.

Each block takes `[T, N, C, H, W]` currents to others of that shape. All weights are exact in
binary, and each block fires before it sums, so a frozen model must give exactly the same.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parametrize, prune

import uwkernels.nn as ours
from battery import eighths
from jelly import layer, neuron, surrogate

CHANNELS = 8


def exact(module):
    for weight in module.parameters():
        weight.data = (eighths(*weight.shape) - 0.125) / 2
    if hasattr(module, "running_mean"):
        module.eps, module.running_mean = 2**-10, eighths(*module.running_mean.shape)
        module.running_var.fill_(1 - module.eps)
    return module


def conv(size=3, **options):
    return exact(nn.Conv2d(CHANNELS, CHANNELS, size, padding=size // 2, **options))


def each_step(function, x):
    return function(x.flatten(0, 1)).unflatten(0, x.shape[:2])


class Step(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.gt(0.25).float()


class Looped(nn.Module):
    """A hand-written neuron that fills a tensor of zeros."""

    def forward(self, x):
        spikes, v = torch.zeros_like(x), torch.zeros(x.shape[1:])
        for t in range(len(x)):
            v = 0.5 * v * (1 - spikes[t - 1]) + x[t] if t else x[t]
            spikes[t] = Step.apply(v)
        return spikes


class Levels(nn.Module):
    """Integer spikes, with a straight-through gradient."""

    def forward(self, x):
        clamped = x.clamp(0, 4)
        return (clamped.round() - clamped).detach() + clamped


class Rounding(nn.Module):
    """Integer spikes with a leak, filled in step by step."""

    def forward(self, x):
        levels, v = torch.empty_like(x), 0
        for t in range(x.shape[0]):
            v = v + x[t]
            fired = torch.round(torch.clamp(v, min=0, max=3))
            levels[t], v = fired, (v - fired) / 4
        return levels


class Keeping(nn.Module):
    """A hand-written neuron that keeps its potentials until it is reset."""

    def __init__(self):
        super().__init__()
        self.reset()

    def reset(self):
        self.v = 0.0

    def forward(self, x):
        spikes = []
        for currents in x:
            self.v = self.v + currents
            spikes.append((self.v >= 0.5).to(x.dtype))
            self.v = self.v - spikes[-1] / 2
        return torch.stack(spikes)


class Stepped(nn.Module):
    def __init__(self):
        super().__init__()
        self.node = neuron.LIFNode(v_threshold=0.25)

    def forward(self, x):
        return torch.stack([self.node(x[t]) for t in range(x.shape[0])])


class Doubling(neuron.IFNode):
    def forward(self, x):
        return super().forward(2 * x)


class OwnSurrogate(surrogate.Sigmoid):
    def forward(self, x):
        return (x >= 0).to(x)


def by_channel():
    node = neuron.IFNode(surrogate_function=OwnSurrogate(), step_mode="m")
    node.v_threshold = eighths(CHANNELS, 1, 1).abs() + 0.125
    return node


NEURONS = {
    "IF": lambda: ours.IF(0.5),
    "LIF": lambda: ours.LIF(threshold=0.25, reset=None),
    "SpikingJelly's": lambda: neuron.LIFNode(
        v_threshold=0.25, v_reset=-0.25, surrogate_function=surrogate.Erf(), step_mode="m"
    ),
    "subclass": lambda: Doubling(step_mode="m"),
    "quadratic": lambda: neuron.QIFNode(v_threshold=0.25, step_mode="m"),
    "by channel": by_channel,
    "single steps": Stepped,
    "looped": Looped,
    "levels": Levels,
    "rounding": Rounding,
    "keeping": Keeping,
    "integer": lambda: ours.ILIF(2, decay=0.5, threshold=0.5, normalize=True),
    "strict": lambda: ours.LIF(decay=0.5, threshold=0.25, strict=True),
    "strict and soft": lambda: ours.IF(0.25, reset=None, strict=True),
}


class Block(nn.Module):
    def __init__(self, fire):
        super().__init__()
        self.fire, self.conv, self.other = fire, conv(), conv(1)
        self.norm = exact(nn.BatchNorm2d(CHANNELS))
        self.prepare()

    def prepare(self):
        pass

    def forward(self, x):
        return self.mix(self.fire(x))

    def mix(self, spikes):
        return each_step(lambda maps: self.norm(self.conv(maps)), spikes)


class Library(Block):
    def prepare(self):
        self.conv = exact(layer.Conv2d(CHANNELS, CHANNELS, 3, 1, 2, 2, groups=2, step_mode="m"))

    def mix(self, spikes):
        return self.conv(spikes)


class Residual(Block):
    def mix(self, spikes):
        currents = super().mix(spikes)
        currents += each_step(self.other, spikes + (currents > 0))
        return currents


class Checking(Block):
    def mix(self, spikes):
        assert isinstance(spikes, torch.Tensor) and spikes.dim() == 5
        steps, images, channels, height, width = spikes.shape
        if not isinstance(steps, int) or channels != CHANNELS:
            raise ValueError
        y = self.conv(spikes.reshape(steps * images, channels, height, width))
        return y.view(steps, images, -1, height, width) * (2 if width % 2 else 1)


class WritingIntoViews(Block):
    def mix(self, spikes):
        currents = super().mix(spikes)
        left, right = currents.chunk(2, 2)
        left *= 2
        right[..., 0].sub_(left[..., -1])
        spikes[:, :, 0] = 1
        return currents + each_step(self.other, spikes)


class Tokens(Block):
    def prepare(self):
        self.conv, self.norm = exact(nn.Conv1d(8, 8, 1)), exact(nn.BatchNorm1d(8))
        self.other, self.again = exact(nn.Linear(8, 8)), ours.IF(0.25)

    def mix(self, spikes):
        tokens = self.again(each_step(lambda x: self.norm(self.conv(x)), spikes.flatten(3)))
        return self.other(tokens.transpose(-1, -2)).transpose(-1, -2).reshape_as(spikes)


class Volume(Block):
    def prepare(self):
        self.norm = exact(nn.BatchNorm3d(CHANNELS))

    def mix(self, spikes):
        currents = torch.zeros(spikes.shape)
        for t in range(spikes.size(0)):
            currents[t] = F.conv2d(spikes[t], self.conv.weight, None, 1, 1)
        y = self.norm(currents.transpose(0, 2).contiguous().transpose(0, 1))
        y = y.transpose(0, 1).transpose(0, 2)
        y += currents
        return torch.stack([y[t] for t in range(len(y))]) - y / 2


class Resampling(Block):
    def mix(self, spikes):
        maps = F.max_pool2d(spikes.flatten(0, 1), 3, 1, 1)
        maps = F.interpolate(torch.cat(maps.split([3, 5], 1)[::-1], 1), scale_factor=2)
        return self.conv(maps)[..., ::2, 1::2].unflatten(0, spikes.shape[:2])


class Stepwise(Block):
    def mix(self, spikes):
        steps = range(spikes.shape[0])
        ahead = torch.stack([F.max_pool2d(self.norm(self.conv(spikes[t])), 3, 1, 1) for t in steps])
        back = torch.stack([self.other(spikes[t]) for t in reversed(steps)])
        return ahead - back + torch.stack([self.other(spikes[0]) for _ in steps])


class Scaling(Block):
    def prepare(self):
        self.again = ours.IF(0.25)

    def mix(self, spikes):
        masked = (spikes * self.again(1 - spikes)).flatten(0, 1)
        averaged = F.avg_pool2d(F.pad(1.5 * masked, (0, 1, 0, 1)), 2, 1)
        return (self.conv(averaged) + self.other(masked / 4)).view(spikes.shape)


class Repeating(Block):
    def prepare(self):
        self.again = ours.LIF(threshold=0.25)

    def mix(self, spikes):
        shown = (spikes.sum(0) - 0.25).repeat(3, 1, 1, 1, 1)
        currents = each_step(lambda x: F.max_pool2d(self.norm(self.conv(x)), 3, 1, 1), shown)
        fired = self.again(currents)
        currents[1] += 1
        return super().mix(spikes) + (fired + currents + each_step(self.other, shown)).sum(0)


@dataclass
class Parts:
    maps: list
    gain: float = 0.5


class Containers(Block):
    def mix(self, spikes):
        parts = Parts([spikes, spikes])
        for index, layer_ in enumerate((self.conv, self.other)):
            parts.maps[index] = each_step(layer_, parts.maps[index])
        return sum(parts.maps) * parts.gain


class Hooked(Block):
    def prepare(self):
        self.seen = []
        self.conv.register_forward_hook(lambda module, inputs, output: output - 0.25)
        self.norm.register_forward_pre_hook(lambda module, inputs: (inputs[0].flip(1),))
        self.fire.register_forward_hook(lambda module, inputs, output: print(end=""))


class Halved(nn.Module):
    def forward(self, weight):
        return weight / 2


class Reparametrised(Block):
    def prepare(self):
        prune.l1_unstructured(self.conv, "weight", 0.5)
        parametrize.register_parametrization(self.norm, "weight", Halved())


class OwnCode(Block):
    def prepare(self):
        first = self.conv.forward
        self.conv.forward = lambda x: -first(x)


class Gate(nn.Module):
    def forward(self, x):
        return x.relu() if x.flatten()[0] > 0 else x - 0.125


class BranchingOnValues(Block):
    def prepare(self):
        self.gate = Gate()

    def mix(self, spikes):
        return self.gate(super().mix(spikes))


class Counting(Block):
    def prepare(self):
        self.fired = 0

    def mix(self, spikes):
        total = torch.zeros(1)
        total += spikes.sum()
        self.fired = total
        return super().mix(spikes) + total.remainder(2) / 8


BLOCKS = [Block, *Block.__subclasses__()]


class Model(nn.Module):
    def __init__(self, blocks):
        super().__init__()
        self.encoder, self.blocks = exact(nn.Conv2d(3, CHANNELS, 3, padding=1)), blocks

    def forward(self, x, offset):
        currents = self.blocks(each_step(self.encoder, x) + offset)
        return {"maps": currents, "parts": Parts([currents.sum(0), currents[-1]])}


def at_rest(model):
    for module in model.modules():
        if isinstance(module, Keeping | neuron.BaseNode):
            module.reset()
    return model


@st.composite
def models(draw):
    torch.manual_seed(draw(st.integers(0, 999)))
    pairs = st.tuples(st.sampled_from(BLOCKS), st.sampled_from(list(NEURONS)))
    chosen = draw(st.lists(pairs, min_size=1, max_size=3))
    return Model(nn.Sequential(*(block(NEURONS[name]()) for block, name in chosen))).eval()
