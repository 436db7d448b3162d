"""The kernels that only a frozen model runs."""

from torch import Tensor, nn

from uwkernels.freezing import freeze
from uwkernels.nn import IF, SpikeConv2d
from uwkernels.ops.case import Case, eighths


class _Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv, self.neuron = nn.Conv2d(3, 64, 3), IF()

    def forward(self, images: Tensor) -> Tensor:
        return self.neuron(self.conv(images).unsqueeze(0))


def _frozen(model: nn.Module, x: Tensor) -> Tensor:
    for weight in model.to(x).parameters():
        weight.data = eighths(x, *weight.shape)
    return freeze(model, x.detach())(x)


CASES = {
    "encoder, frozen": Case(lambda x: _frozen(_Encoder(), x[0, :, :3])),
    "spike_conv2d, frozen": Case(
        lambda x: _frozen(nn.Sequential(IF(), SpikeConv2d(128, 128, 3, padding=1), IF()), x)
    ),
}
