"""Areas and overlaps of xyxy boxes, `[K, 4]`. Two sets give a matrix."""

import numpy as np


def areas(boxes: np.ndarray) -> np.ndarray:
    left, top, right, bottom = boxes.astype(np.float64).T
    return (right - left) * (bottom - top)


def intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    a, b = first.astype(np.float64).T[..., None], second.astype(np.float64).T
    width = np.minimum(a[2], b[2]) - np.maximum(a[0], b[0])
    height = np.minimum(a[3], b[3]) - np.maximum(a[1], b[1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shared = intersections(first, second)
    return shared / (areas(first)[:, None] + areas(second) - shared)
