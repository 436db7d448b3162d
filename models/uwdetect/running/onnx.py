"""An ONNX file that `export` wrote, on ONNX Runtime."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from uwdetect.common.extras import check_extra
from uwdetect.common.option_checks import check_size
from uwdetect.errors import InputError
from uwdetect.media.resizing import GREY
from uwdetect.native.decoding import Found, Thresholds, decode_boxes
from uwdetect.networks.provenance import Provenance
from uwdetect.running.runner import Input

CELL_OUTPUTS = ("all_boxes", "all_scores")
MAX_BYTES = 1 << 30


class OnnxModel:
    """It reads every cell's box and scores, so `conf` and `iou` need not be the export's."""

    precision, device, takes_padded = "fp32", "cpu", True

    def __init__(self, path: Path, device: Any, precision: str | None, threads: int) -> None:
        if str(device or "cpu") != "cpu" or precision not in (None, "fp32"):
            raise InputError(f"{path}: an ONNX file runs on the CPU, in fp32")
        self.path, self._session = path, _open(path, threads)
        try:
            stored = self._session.get_modelmeta().custom_metadata_map
            facts = {
                key: json.loads(stored[key])
                for key in ("names", "size", "provenance")
                if key in stored
            }
            self.names, self.size = tuple(map(str, facts["names"])), facts["size"]
            self.provenance = Provenance.from_header(facts)
            check_size(self.size)
            ((self.batch, _, height, width),) = (x.shape for x in self._session.get_inputs())
        except (KeyError, TypeError, ValueError) as error:
            raise _foreign(path) from error
        self.fixed = (width, height) if isinstance(width, int) else None
        self.takes_padded = self.fixed is None

    @property
    def runner(self) -> "OnnxModel":
        return self

    def detect(self, images: list[Input], thresholds: Thresholds) -> list[Found]:
        images = [self._fitting(image) for image in images]
        found = []
        for start in range(0, len(images), self.batch):
            batch = images[start : start + self.batch]
            boxes, scores = self._session.run(CELL_OUTPUTS, {"images": self._pixels(batch)})
            if scores.shape[2:] != (len(self.names),):
                raise _foreign(self.path)
            found += [
                decode_boxes(boxes[index], scores[index], image.placement, thresholds)
                for index, image in enumerate(batch)
            ]
        return found

    def _fitting(self, image: Input) -> Input:
        """No larger than a file of a fixed size has room for."""
        if self.fixed is None:
            return image
        sides = np.array(image.pixels.shape[1::-1])
        room = int((np.array(self.fixed) * sides.max() // sides).min())
        return Input(image.pixels, image.original, min(image.size, room))

    def _pixels(self, images: list[Input]) -> np.ndarray:
        width, height = self.fixed or images[0].padded().shape[1::-1]
        planes = np.full((self.batch, 3, height, width), GREY, np.uint8)
        for place, image in zip(planes, images, strict=False):
            padded = image.padded()
            place[:, : padded.shape[0], : padded.shape[1]] = padded.transpose(2, 0, 1)
        return planes / np.float32(255)


def _open(path: Path, threads: int) -> Any:
    check_extra("onnx", "an ONNX file", "onnxruntime")
    import onnxruntime

    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES >> 30} GiB")
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    content = path.read_bytes() + _more_outputs(CELL_OUTPUTS)
    try:
        return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    except Exception as error:  # its own kinds have no other base
        raise _foreign(path) from error


def _more_outputs(names: tuple[str, ...]) -> bytes:
    """Protobuf merges messages that follow each other, so these bytes add outputs to a model.

    The `onnx` package would do it too, but takes more room and time than all of uwdetect.
    """

    def field(number: int, content: bytes) -> bytes:
        return bytes([number << 3 | 2, len(content)]) + content

    graph, output, name = 7, 12, 1
    return field(graph, b"".join(field(output, field(name, each.encode())) for each in names))


def _foreign(path: Path) -> InputError:
    return InputError(f"{path}: not an ONNX file that uwdetect exported, or a damaged one")
