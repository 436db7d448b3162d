"""Networks in the styles of published ones, with hand-written neurons, for tests and benchmarks."""

import torch
import torch.nn.functional as F
from torch import nn

import uwkernels


class RoundToLevels(torch.autograd.Function):
    @staticmethod
    def forward(ctx, u):
        ctx.save_for_backward(u)
        return u.clamp(0, 4).round()

    @staticmethod
    def backward(ctx, grad):
        (u,) = ctx.saved_tensors
        return grad.masked_fill((u < 0) | (u > 4), 0)


class FireAboveHalf(torch.autograd.Function):
    @staticmethod
    def forward(ctx, u):
        ctx.save_for_backward(u)
        return (u > 0.5).float()

    @staticmethod
    def backward(ctx, grad):
        return grad * ((ctx.saved_tensors[0] - 0.5).abs() < 0.5)


class CountingNeuron(nn.Module):
    """Spikes of 0 to 4, from a leaky potential."""

    EQUALS = uwkernels.nn.ILIF(4, decay=0.25)

    def forward(self, x):
        spikes, u, fired = torch.zeros_like(x), None, None
        for t in range(x.shape[0]):
            u = x[t] if t == 0 else 0.25 * (u - fired.detach()) + x[t]
            spikes[t] = fired = RoundToLevels.apply(u)
        return spikes


class QuarterSpikes(nn.Module):
    """Quarters from 0 to 1, with no potential and no time."""

    EQUALS = uwkernels.nn.ILIF(4, decay=0, normalize=True)

    def forward(self, x):
        return RoundToLevels.apply(x) / 4


class StrictNeuron(nn.Module):
    EQUALS = uwkernels.nn.LIF(
        decay=0.25, threshold=0.5, strict=True, surrogate="rectangle", detach_reset=True
    )

    def forward(self, x):
        spikes, u, fired = torch.zeros_like(x), None, None
        for t in range(x.shape[0]):
            u = x[t] if t == 0 else u * 0.25 * (1 - fired.detach()) + x[t]
            spikes[t] = fired = FireAboveHalf.apply(u)
        return spikes


def declared(model):
    for kind in {type(module) for module in model.modules() if hasattr(module, "EQUALS")}:
        uwkernels.declare(model, kind, kind.EQUALS)
    return model


class Residual(nn.Sequential):
    def forward(self, x):
        return super().forward(x) + x


def conv_norm(inputs, outputs, size, stride=1, groups=1):
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class CountingUnit(nn.Module):
    """A neuron, and then a convolution and a norm over merged steps and images."""

    def __init__(self, *shape, **options):
        super().__init__()
        self.neuron, self.layers = CountingNeuron(), conv_norm(*shape, **options)

    def forward(self, x):
        y = self.layers(self.neuron(x).flatten(0, 1))
        return y.reshape(*x.shape[:2], *y.shape[1:])


def conv_block(unit, width):
    """A separable 7x7 branch and a wide 3x3 one, each with a float residual."""
    wide = 2 * width
    mixing = unit(width, wide, 1), unit(wide, wide, 7, groups=wide), unit(wide, width, 1)
    return nn.Sequential(Residual(*mixing), Residual(unit(width, wide, 3), unit(wide, width, 3)))


class IntegerDetector(nn.Module):
    """In the style of SpikeYOLO: integer spikes at one or two steps, and maps at three scales."""

    def __init__(self, width=32, steps=1):
        super().__init__()
        self.steps, self.stem = steps, conv_norm(3, width, 7, 4)
        self.stages = nn.ModuleList([conv_block(CountingUnit, width)])
        self.heads = nn.ModuleList()
        for inputs, blocks in ((width, 2), (2 * width, 3), (4 * width, 1)):
            body = (conv_block(CountingUnit, 2 * inputs) for _ in range(blocks))
            self.stages.append(nn.Sequential(CountingUnit(inputs, 2 * inputs, 3, 2), *body))
            head = CountingUnit(2 * inputs, 2 * width, 3), CountingUnit(2 * width, 24, 1)
            self.heads.append(nn.Sequential(*head))

    def forward(self, images):
        x = self.stem(images.repeat(self.steps, 1, 1, 1)).unflatten(0, (self.steps, -1))
        x, outputs = self.stages[0](x), []
        for stage, head in zip(self.stages[1:], self.heads, strict=True):
            x = stage(x)
            outputs.append(head(x).mean(0).flatten(2))
        return torch.cat(outputs, 2)


def quarter_unit(*shape, **options):
    return nn.Sequential(QuarterSpikes(), *conv_norm(*shape, **options))


class QuarterAttention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.neuron = heads, QuarterSpikes()
        self.qkv = nn.ModuleList(
            nn.Sequential(*conv_norm(width, width, 1), QuarterSpikes()) for _ in range(3)
        )
        self.out = quarter_unit(width, width, 1)

    def forward(self, x):
        spikes = self.neuron(x)
        q, k, v = (
            layer(spikes).flatten(2).transpose(1, 2).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for layer in self.qkv
        )
        mixed = q @ (k.transpose(2, 3) @ v) * 0.25
        return self.out(mixed.transpose(2, 3).reshape(x.shape))


class TokenMixer(nn.Sequential):
    def __init__(self, width):
        super().__init__()
        for inputs, outputs in ((width, 4 * width), (4 * width, width)):
            self.extend([QuarterSpikes(), nn.Conv1d(inputs, outputs, 1), nn.BatchNorm1d(outputs)])

    def forward(self, x):
        return super().forward(x.flatten(2)).reshape(x.shape).contiguous()


class IntegerTransformer(nn.Sequential):
    """In the style of SDT-V3: spikes in quarters, convolutions first and attention last."""

    def __init__(self, width=32, blocks=6):
        super().__init__(*conv_norm(3, width, 7, 2), conv_block(quarter_unit, width))
        for inputs in (width, 2 * width):
            self.extend(
                [quarter_unit(inputs, 2 * inputs, 3, 2), conv_block(quarter_unit, 2 * inputs)]
            )
        self.append(quarter_unit(4 * width, 8 * width, 3, 2))
        for _ in range(blocks):
            self.extend([Residual(QuarterAttention(8 * width, 8)), Residual(TokenMixer(8 * width))])
        self.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8 * width, 10)])


class ConvEachStep(nn.Conv2d):
    def forward(self, x):
        options = self.stride, self.padding, self.dilation, self.groups
        return torch.stack(
            [F.conv2d(x[t], self.weight, self.bias, *options) for t in range(len(x))]
        )


class NormOverSteps(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.norm = nn.BatchNorm3d(channels)

    def forward(self, x):
        return self.norm(x.permute(1, 2, 0, 3, 4).contiguous()).permute(2, 0, 1, 3, 4).contiguous()


def stepwise_unit(inputs, outputs, size, stride=1):
    conv = ConvEachStep(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(StrictNeuron(), conv, NormOverSteps(outputs))


class StepwiseBlock(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.body = nn.Sequential(
            stepwise_unit(inputs, outputs, 3, stride), stepwise_unit(outputs, outputs, 3)
        )
        self.shortcut = stepwise_unit(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return self.body(x) + self.shortcut(x)


class StepwiseDetector(nn.Sequential):
    """In the style of EMS-YOLO: binary spikes, and every layer a loop over steps."""

    def __init__(self, width=64, steps=5):
        super().__init__(*stepwise_unit(3, width, 7, 2)[1:])
        self.steps, inputs = steps, width
        for outputs in (width, 2 * width, 4 * width, 8 * width):
            self.extend([StepwiseBlock(inputs, outputs, 2), StepwiseBlock(outputs, outputs, 1)])
            inputs = outputs
        self.append(stepwise_unit(inputs, 24, 1))

    def forward(self, images):
        return super().forward(images.repeat(self.steps, 1, 1, 1, 1)).mean(0)
