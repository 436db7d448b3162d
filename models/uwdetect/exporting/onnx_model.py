"""A detector as an ONNX model of standard operations, from pixels to boxes."""

import copy
import json
import logging
import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from uwdetect.common.extras import check_extra
from uwdetect.common.option_checks import (
    check_positive,
    check_range,
    check_size,
    check_whole,
    require,
)
from uwdetect.loss.cells import flatten, to_boxes
from uwdetect.media.resizing import GREY, MULTIPLE
from uwdetect.networks.network import Network
from uwkernels import backend
from uwkernels.freezing.capture.source import simplify

OPSET = 18
MOST_DETECTIONS = 300  # for each image of a batch, on average

# Suppression within each class. The lengths depend on the data, which tracing handles badly.
_SUPPRESSION = """
suppression (float[batch, cells, 4] all_boxes, float[batch, cells, classes] all_scores)
    => (float[found, 4] boxes, float[found] scores, int64[found] labels, int64[found] image_numbers)
<int64[1] most = {%d}, float[1] iou = {%.9f}, float[1] conf = {%.9f}, int64 nms_zero = {0},
 int64 nms_one = {1}, int64[2] nms_ends = {0, 2}>
{
    by_class = Transpose <perm = [0, 2, 1]> (all_scores)
    chosen = NonMaxSuppression (all_boxes, by_class, most, iou, conf)
    chosen_scores = GatherND (by_class, chosen)
    chosen_count = Shape (chosen_scores)
    kept_count = Min (chosen_count, most)
    scores, ranking = TopK (chosen_scores, kept_count)
    ranked = Gather (chosen, ranking)
    labels = Gather <axis = 1> (ranked, nms_one)
    image_numbers = Gather <axis = 1> (ranked, nms_zero)
    ranked_cells = Gather <axis = 1> (ranked, nms_ends)
    boxes = GatherND (all_boxes, ranked_cells)
}
"""


@dataclass(frozen=True, kw_only=True)
class OnnxOptions:
    conf: float
    iou: float
    nms: bool
    size: int | tuple[int, int] | None  # a fixed side, or a width and a height
    batch: int

    def __post_init__(self) -> None:
        check_range(self, 1, "conf", "iou")
        check_whole(self, "batch")
        check_positive(self, "batch")
        check_range(self, 256, "batch")
        if self.fixed is not None:
            require(len(self.fixed) == 2, "size", "one side, or a width and a height", self.size)
            for side in self.fixed:
                check_size(side)

    @property
    def fixed(self) -> Any:
        """The width and the height, or None for any."""
        return self.size if isinstance(self.size, tuple | list | None) else (self.size,) * 2


class _Decoded(nn.Module):
    """Images to every cell's box `[N, A, 4]` and class scores `[N, A, classes]`."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.model = simplify(copy.deepcopy(network.model).cpu().eval())
        self.strides = network.strides

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        sides, classes, centres, strides = flatten(self.model(images), self.strides)
        return to_boxes(sides, centres, strides), classes.sigmoid()


def encode(network: Network, options: OnnxOptions) -> bytes:
    check_extra("export", "ONNX export", "onnxscript")
    import onnx

    model = _trace(network, options)
    if options.nms:
        most = MOST_DETECTIONS * options.batch
        graph = onnx.parser.parse_graph(_SUPPRESSION % (most, options.iou, options.conf))
        if options.batch == 1:
            del graph.output[-1]
        versions = {"ir_version": model.ir_version, "opset_imports": model.opset_import}
        joints = [(name, name) for name in ("all_boxes", "all_scores")]
        model = onnx.compose.merge_models(model, onnx.helper.make_model(graph, **versions), joints)
    for part in (model.graph, *model.graph.node, *model.graph.value_info, *model.graph.input):
        del part.metadata_props[:]  # stack traces, with this computer's paths
    size = max(options.fixed or [network.size])
    facts = {"names": network.names, "size": size, "multiple": MULTIPLE, "fill": GREY}
    facts["provenance"] = network.provenance.to_json()
    if options.nms:
        facts.update(conf=options.conf, iou=options.iou)
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in facts.items()})
    return model.SerializeToString()


def _gelu(x: Any) -> Any:
    """In another order than the exporter's, on which OpenCV's search for GELU crashes."""
    from onnxscript import opset18

    op: Any = opset18
    half = op.Mul(x, 0.5)
    return op.Add(half, op.Mul(half, op.Erf(op.Mul(x, 0.5**0.5))))


def _trace(network: Network, options: OnnxOptions) -> Any:
    width, height = options.fixed or (6 * MULTIPLE, 4 * MULTIPLE)
    example = torch.zeros(options.batch, 3, height, width)
    free = {axis: MULTIPLE * torch.export.Dim(name, min=1) for axis, name in ((2, "h"), (3, "w"))}
    log = logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)  # the exporter's notes are for its own developers
    try:
        # The exporter may fall back on a tracer that hides from the ops that this is for ONNX.
        with warnings.catch_warnings(action="ignore"), torch.no_grad(), backend("reference"):
            program: Any = torch.onnx.export(
                _Decoded(network).eval(),
                (example,),
                output_names=["all_boxes", "all_scores"],
                dynamic_shapes=None if options.fixed else (free,),
                opset_version=OPSET,
                custom_translation_table={torch.ops.aten.gelu.default: _gelu},
                verbose=False,
            )
    finally:
        log.setLevel(level)
    return program.model_proto
