import pytest
import torch

from uwkernels import nn
from uwkernels.ops import unpack_spikes

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")


def norm(steps):
    module = nn.SeBN(8, steps, n=2)
    for table in (module.weight, module.bias, module.running_mean, module.running_var):
        torch.nn.init.uniform_(table, 0.3, 1)
    return module


class Everything(torch.nn.Module):
    """Each module on its own input, so that one export covers them all."""

    def __init__(self):
        super().__init__()
        self.on_currents = torch.nn.ModuleList(
            [
                nn.IF(reset=None),
                nn.LIF(tau=4.0, threshold=0.5),
                norm(2),
                nn.NormFire(norm(2), nn.IF(), packed=True),
                nn.PerStep(torch.nn.MaxPool2d(3, 1, 1)),
            ]
        )
        self.on_spikes = torch.nn.ModuleList(
            [nn.SpikeConv2d(8, 4, 3, 2, 1, groups=2), nn.SpikeDenoiser()]
        )
        self.wavelet = nn.WTConv2d(8, 8, 3, stride=2, wt_levels=2)

    def forward(self, currents, spikes):
        results = [module(currents) for module in self.on_currents]
        return *results, *(module(spikes) for module in self.on_spikes), self.wavelet(currents[0])


def test_every_module_exports_to_standard_ops(real_device):
    model = Everything().eval().to(real_device)
    inputs = 2 * torch.randn(2, 2, 8, 9, 10), (torch.rand(2, 2, 8, 9, 10) < 0.4).float()
    moved = tuple(x.to(real_device) for x in inputs)
    proto = torch.onnx.export(model, moved, verbose=False).model_proto
    assert {node.domain for node in proto.graph.node} == {""}

    session = onnxruntime.InferenceSession(proto.SerializeToString())
    found = session.run(None, {"currents": inputs[0].numpy(), "spikes": inputs[1].numpy()})
    for theirs, ours in zip(found, model.cpu()(*inputs), strict=True):
        ours = ours if isinstance(ours, torch.Tensor) else unpack_spikes(ours)
        torch.testing.assert_close(torch.from_numpy(theirs), ours)
