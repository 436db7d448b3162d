"""A detector as an ONNX model of standard operations, from pixels to boxes."""

import copy
import importlib.util
import json
import logging
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from uwdetect.decode import MAX_DETECTIONS, flatten, to_boxes
from uwdetect.errors import InputError
from uwdetect.network import Network
from uwdetect.resizing import GREY, MULTIPLE
from uwkernels import backend
from uwkernels.freezing.capture.source import simplify

OPSET = 18

# `decode.detections`, for one image. The lengths depend on the data, which tracing handles badly.
_SUPPRESSION = """
suppression (float[1, cells, 4] all_boxes, float[1, cells, classes] all_scores)
    => (float[found, 4] boxes, float[found] scores, int64[found] labels)
<int64[1] most = {%d}, float[1] iou = {%.9f}, float[1] conf = {%.9f}, int64 nms_one = {1},
 int64 nms_two = {2}>
{
    by_class = Transpose <perm = [0, 2, 1]> (all_scores)
    chosen = NonMaxSuppression (all_boxes, by_class, most, iou, conf)
    chosen_scores = GatherND (by_class, chosen)
    chosen_count = Shape (chosen_scores)
    kept_count = Min (chosen_count, most)
    scores, ranking = TopK (chosen_scores, kept_count)
    ranked = Gather (chosen, ranking)
    labels = Gather <axis = 1> (ranked, nms_one)
    ranked_cells = Gather <axis = 1> (ranked, nms_two)
    ranked_boxes = Gather <axis = 1> (all_boxes, ranked_cells)
    first_axis = Constant <value_ints = [0]> ()
    boxes = Squeeze (ranked_boxes, first_axis)
}
"""


class _Decoded(nn.Module):
    """Images to every cell's box `[N, A, 4]` and class scores `[N, A, classes]`."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.model = simplify(copy.deepcopy(network.model).cpu().eval())
        self.strides = network.strides

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        sides, classes, centres, strides = flatten(self.model(images), self.strides)
        return to_boxes(sides, centres, strides), classes.sigmoid()


def encode(network: Network, conf: float, iou: float, nms: bool) -> bytes:
    if importlib.util.find_spec("onnxscript") is None:
        raise InputError('ONNX export needs another extra: pip install "uwkernels[export]"')
    import onnx

    model = _trace(network)
    if nms:
        graph = onnx.parser.parse_graph(_SUPPRESSION % (MAX_DETECTIONS, iou, conf))
        versions = {"ir_version": model.ir_version, "opset_imports": model.opset_import}
        joints = [(name, name) for name in ("all_boxes", "all_scores")]
        model = onnx.compose.merge_models(model, onnx.helper.make_model(graph, **versions), joints)
    for part in (model.graph, *model.graph.node, *model.graph.value_info, *model.graph.input):
        del part.metadata_props[:]  # stack traces, with this computer's paths
    facts = {"names": network.names, "size": network.size, "multiple": MULTIPLE, "fill": GREY}
    if nms:
        facts.update(conf=conf, iou=iou)
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in facts.items()})
    return model.SerializeToString()


def _trace(network: Network) -> Any:
    example = torch.zeros(1, 3, 4 * MULTIPLE, 6 * MULTIPLE)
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
                dynamic_shapes=(free,),
                opset_version=OPSET,
                verbose=False,
            )
    finally:
        log.setLevel(level)
    return program.model_proto
