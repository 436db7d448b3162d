from pathlib import Path

import numpy as np
import pytest

from uwdetect.dataset import Dataset, Sample
from uwdetect.inference import Result
from uwdetect.metrics import score

TRUTH = np.array([[0, 0, 20, 20], [50, 50, 70, 70], [0, 50, 20, 90]], np.float32)
DATA = Dataset(
    Path(), ("a", "absent", "b"), [Sample(Path(), TRUTH / 100, np.array([0, 0, 2]))], repairs={}
)


def metrics(boxes, labels):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    scores = np.linspace(0.9, 0.5, len(boxes))
    return score(DATA, [Result(None, np.zeros((100, 100, 3)), boxes, scores, np.array(labels))])


def test_perfect_detections_and_an_absent_class():
    found = metrics([*TRUTH, [80, 0, 90, 10]], [0, 0, 2, 1])
    assert (found.map50, found.map50_95) == pytest.approx((1, 1))
    assert {name: row.boxes for name, row in found.classes.items()} == {"a": 2, "b": 1}


def test_no_detections():
    assert metrics([], []).map50 == 0


def test_known_average_precision():
    found = metrics([TRUTH[0], [80, 0, 90, 10], TRUTH[1], [0, 50, 20, 79]], [0, 0, 0, 2])
    # Precision is 1 at 51 of COCO's 101 recall levels, and 2/3 at the others.
    assert found.classes["a"].ap50 == pytest.approx((51 + 50 * 2 / 3) / 101)
    # An IoU of 0.725 passes five of the ten thresholds.
    assert (found.classes["b"].ap50, found.classes["b"].ap50_95) == pytest.approx((1, 0.5))
