"""Detectors that need no training, and the decoding of raw maps."""

import cv2
import numpy as np
import torch

from uwdetect import Detector
from uwdetect.native.decoding import Found, Thresholds, decode_maps
from uwdetect.native.library import Fitted, Placement
from uwdetect.networks.config import model_config
from uwdetect.networks.network import Network

CPU = torch.device("cpu")
TINY = {"width": 0.125, "time_steps": 2}


def settled(name, device=CPU, precision="fp32", **options):
    """An untrained detector with true statistics, without which it would hardly fire."""
    torch.manual_seed(0)
    config = model_config(name, **options)
    network = Network(config, ("a", "海胆"), 64)
    for module in network.modules():
        if hasattr(module, "momentum"):
            module.momentum = 1.0
    with torch.no_grad():
        network.model(torch.rand(4, 3, 64, 64))
    return Detector(config, network.eval(), device, precision)


def detections(maps, strides, image, conf, iou):
    """One image's boxes, scores and labels, as tensors, in the pixels of the network's input."""
    height, width = (side * strides[0] for side in maps[0].shape[2:])
    placement = Placement(width, height, Fitted(width, height, width, height))
    levels = [level[image].detach().numpy() for level in maps]
    found = decode_maps(levels, strides, placement, Thresholds(conf, iou, 10_000))
    return tuple(map(torch.from_numpy, found))


class SquareFinder:
    """A runner that finds pure red and pure blue shapes, as classes 0 and 1, by their pixels.

    Like a network, it misses those that resizing makes too small.
    """

    batch, takes_padded = 1, False
    names, size = ("red", "=blue()"), 128

    def detect(self, images, thresholds):
        return [self._find(image, thresholds) for image in images]

    def _find(self, image, thresholds):
        rows = []
        for label, channel in enumerate((0, 2)):
            mask = (image.pixels[..., channel] > 200) & (image.pixels[..., 1] < 60)
            for x, y, width, height, _ in cv2.connectedComponentsWithStats(mask.view(np.uint8))[2][
                1:
            ]:
                if min(width, height) * image.size / max(image.original) >= 3:
                    rows.append((x, y, x + width, y + height, 0.9, label))
        rows = np.array(rows, np.float32).reshape(-1, 6)[: thresholds.most]
        return Found(rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int64))


def square_finder(finder=None):
    detector = settled("suyolo", **TINY)
    detector.network.names, detector.network.size = SquareFinder.names, SquareFinder.size
    detector.runner = lambda frozen=True: finder or SquareFinder()
    return detector


def seabed(width, height, boxes):
    """Grey texture, with a red square for each even xyxy box and a blue one for each odd."""
    coarse = np.random.default_rng(0).integers(70, 190, (height // 8, width // 8), np.uint8)
    image = cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)[..., None].repeat(
        3, 2
    )
    for index, (left, top, right, bottom) in enumerate(boxes):
        image[top:bottom, left:right] = (0, 0, 255) if index % 2 else (255, 0, 0)
    return image
