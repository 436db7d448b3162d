"""Our models as other tools run them. Telemetry is off."""

import copy
import functools
import importlib
import operator
import os
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import uwkernels.nn as ours
from uwkernels.ops.affine import affine
from uwkernels.ops.layout import is_channels_last
from uwkernels.ops.neuron.reference import neuron
from uwkernels.ops.sebn import reference as sebn

os.environ["NNCF_CI"] = "1"  # which turns its telemetry off
sys.modules["openvino_telemetry"] = None  # OpenVINO then falls back to a stub that sends nothing


def needs(name):
    """The peer's module. Its benchmarks are skipped, and it is named, if it is not installed."""
    return pytest.importorskip(name, reason=f"{name.split('.')[0]} is not installed")


def ultralytics(module, folder):
    """One of its modules, offline, which also keeps its usage reports off."""
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(folder))
    # It would leave torch one thread fewer than there are cores, for the rest of the process.
    needs("ultralytics.utils.torch_utils").NUM_THREADS = torch.get_num_threads()
    return needs(f"ultralytics.{module}")


def yolo(name, images, folder):
    """One of Ultralytics' detectors for 4 classes, with true statistics and its norms folded."""
    model = ultralytics("nn.tasks", folder).DetectionModel(f"{name}.yaml", nc=4, verbose=False)
    torch.optim.swa_utils.update_bn([images], model.to(images.device))
    return RawMaps(model.eval().fuse(verbose=False)).eval()


class RawMaps(nn.Module):
    """A YOLO whose head stops at the raw maps, as ours do."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, images):
        self.model.model[-1].training = True
        maps = self.model(images)
        maps = maps.get("one2one", maps)  # YOLO26's only head at inference
        return [maps["boxes"], maps["scores"]]


def keeping_layout(function, x):
    """An element-wise function that would otherwise turn channels-last maps contiguous."""
    return function(x.movedim(2, -1)).movedim(-1, 2) if is_channels_last(x) else function(x)


class JellyIF(nn.Module):
    """SpikingJelly's multi-step neuron, from rest. On a GPU it picks its own fused kernel."""

    def __init__(self, like):
        super().__init__()
        nodes = needs("spikingjelly.activation_based.neuron")
        surrogates = importlib.import_module("spikingjelly.activation_based.surrogate")
        surrogate = surrogates.ATan() if like.surrogate == "atan" else surrogates.Sigmoid()
        self.node = nodes.IFNode(1.0, 0.0, surrogate, like.detach_reset, step_mode="m")

    def forward(self, x):
        spikes = keeping_layout(self.node, x)
        self.node.reset()
        return spikes


class PlainIF(nn.Module):
    def __init__(self, like):
        super().__init__()
        self.constants = like.constants()

    def forward(self, x):
        return keeping_layout(lambda x: neuron(x, None, self.constants)[0], x)


class PlainSeBN(nn.Module):
    """PyTorch's batch norm on each step, or in evaluation one scale and shift."""

    def __init__(self, norm):
        super().__init__()
        self.norm = norm

    def forward(self, x):
        norm = self.norm
        weight = norm.weight * norm.n**-0.5
        # On a GPU the compiler gets all steps at once, which it can fuse into few kernels.
        if self.training and x.is_cuda and torch.compiler.is_compiling():
            mean, var = sebn.moments(x)
            norm.running_mean.lerp_(mean.detach(), norm.momentum)
            norm.running_var.lerp_(var.detach(), norm.momentum)
            scale, shift = sebn.scale_and_shift(mean, var, weight, norm.bias, 1, norm.eps)
            return affine(x, scale, shift).to(x.dtype)
        if self.training:
            dim = -1 if is_channels_last(x) else 1
            steps = zip(x, norm.running_mean, norm.running_var, weight, norm.bias, strict=True)
            maps = [F.batch_norm(*step, training=True).movedim(1, dim) for step in steps]
            return torch.stack(maps).movedim(-1 if dim < 0 else 2, 2)
        scale = weight * torch.rsqrt(norm.running_var + norm.eps)
        shift = norm.bias - norm.running_mean * scale
        return torch.addcmul(
            shift.to(x.dtype)[:, None, :, None, None], x, scale.to(x.dtype)[:, None, :, None, None]
        )


class PlainConv(nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x):
        return nn.Conv2d.forward(self.conv, x.flatten(0, 1)).unflatten(0, x.shape[:2])


def denoise_bitwise(maps):
    """On `[..., H, W, C]`: bools, or words that hold 32 channels each."""

    def neighbours(maps, outside, offsets):
        padded = F.pad(maps, (0, 0, 1, 1, 1, 1), value=outside)
        height, width = maps.shape[-3:-1]
        return [padded[..., y : y + height, x : x + width, :] for y, x in offsets]

    sides, corners = [(0, 1), (1, 0), (1, 2), (2, 1)], [(0, 0), (0, 2), (2, 0), (2, 2)]
    all_ones = True if maps.dtype == torch.bool else -1
    for offsets in (sides, corners):
        maps = maps | functools.reduce(operator.and_, neighbours(maps, all_ones, offsets))
    return maps & functools.reduce(operator.or_, neighbours(maps, 0, sides + corners))


class PlainDenoiser(nn.Module):
    """In boolean operations, which are several times faster than the paper's convolutions."""

    def forward(self, x):
        if self.training:
            return x
        return denoise_bitwise(x.movedim(2, -1).bool()).to(x.dtype).movedim(-1, 2)


def compiled(model):
    """For inference it may also fold the norms and pack the weights."""
    return torch.compile(model, options={"freezing": not torch.is_grad_enabled()})


def plain_wtconv(layer, x):
    """The layer as it is usually written, with a grouped convolution for each transform."""

    def cascade(x, level):
        height, width = x.shape[2:]
        if height % 2 or width % 2:
            x = F.pad(x, (0, width % 2, 0, height % 2))
        bands = F.conv2d(x, layer.wt_filter, stride=2, groups=x.shape[1])
        filtered = layer.wavelet_convs[level](bands) * layer.wavelet_scale[level].weight
        if level + 1 < layer.wt_levels:
            filtered[:, ::4] += cascade(bands[:, ::4], level + 1)
        y = F.conv_transpose2d(filtered, layer.iwt_filter, stride=2, groups=x.shape[1])
        return y[:, :, :height, :width]

    if layer.base_conv is None:
        return cascade(x, 0)
    return layer.base_conv(x) * layer.base_scale.weight + cascade(x, 0)


def without_our_kernels(model, make_neuron=PlainIF):
    """A copy of a spiking model in which PyTorch, and `make_neuron`, do all the work."""

    def convert(module):
        if isinstance(module, ours.SpikeConv2d):
            return PlainConv(module)
        if isinstance(module, ours.SeBN):
            return PlainSeBN(module)
        if isinstance(module, ours.IF):
            return make_neuron(module)
        if isinstance(module, ours.SpikeDenoiser):
            return PlainDenoiser()
        module = module.simplified() if isinstance(module, ours.NormFire) else module
        for name, child in module.named_children():
            setattr(module, name, convert(child))
        return module

    device = next(model.parameters(), torch.empty(0)).device
    return convert(copy.deepcopy(model)).to(device).train(model.training)


def onnx_runner(who, model, x, folder):
    """A function that runs the model on `x` in "onnxruntime", or in "openvino" with its forms.

    Those follow the name: "bf16", and "int8", which NNCF calibrates on `x`.
    """
    who, *forms = who.split()
    runtime = needs(who)
    needs("onnxscript")
    path, array = folder / "model.onnx", x.numpy()
    torch.onnx.export(model, (x,), path, verbose=False)
    if who == "onnxruntime":
        runtime.disable_telemetry_events()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = runtime.InferenceSession(path, options)
        feed = {session.get_inputs()[0].name: array}
        return lambda: [torch.from_numpy(y) for y in session.run(None, feed)]
    core = runtime.Core()
    if "bf16" in forms and "BF16" not in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        pytest.skip("this CPU has no bfloat16")
    graph = core.read_model(path)
    if "int8" in forms:
        nncf = needs("nncf")
        graph = nncf.quantize(graph, nncf.Dataset([array]), subset_size=1)
    options = {
        "INFERENCE_PRECISION_HINT": "bf16" if "bf16" in forms else "f32",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
    }
    request = core.compile_model(graph, "CPU", options).create_infer_request()
    shared = {"share_inputs": True, "share_outputs": True}  # which spares it two copies
    return lambda: [torch.from_numpy(y) for y in request.infer(array, **shared).to_tuple()]
