import cv2
import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from uwdetect import Detector, InputError, load_dataset
from uwdetect.images import read_image


@pytest.fixture(scope="module")
def detector(trained):
    return Detector.load(trained.folder)


def test_predictions_land_on_the_objects(detector, scenes):
    data = load_dataset(scenes, "val")
    assert detector.names == data.names
    overlaps = []
    for sample, result in zip(data, detector.predict(scenes / "images/val", 0.05), strict=True):
        assert result.path == sample.path
        assert result.scores.min() > 0.05 and (np.diff(result.scores) <= 0).all()
        assert (result.boxes >= 0).all() and (result.boxes <= [384, 288, 384, 288]).all()
        overlaps += box_iou(torch.tensor(sample.boxes), torch.tensor(result.boxes)).amax(1).tolist()
    assert np.median(overlaps) > 0.5


def test_sources_of_any_kind_and_size(detector, scenes):
    path = scenes / "images/val/0000.jpg"
    image = read_image(path)
    doubled = cv2.resize(image, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    sources = [str(path), image, doubled, image[:1, :300], image[::-1, :50]]
    file, array, large, *odd = detector.predict(iter(sources), conf=0.05)
    assert len(file.boxes) and array.path is None and len(odd) == 2
    np.testing.assert_array_equal(array.boxes, file.boxes)
    np.testing.assert_allclose(large.boxes, 2 * file.boxes, atol=0.1)
    (nothing,) = detector.predict(image, conf=1)
    assert nothing.boxes.shape == (0, 4)


def test_frozen_and_unfrozen_agree(detector, trained, scenes):
    for frozen in (True, False):
        found = detector.val(scenes, frozen=frozen)
        assert found.map50 == pytest.approx(trained.metrics.map50, abs=0.005)


def test_misuse_is_explained(detector):
    with pytest.raises(InputError, match="RGB uint8 array"):
        next(detector.predict(np.zeros((8, 8, 3))))
    with pytest.raises(InputError, match="conf must be from 0 to 1, got 25"):
        detector.predict("a.jpg", conf=25)
    with pytest.raises(InputError, match="wavedet is untrained"):
        Detector.load("wavedet").predict("a.jpg")
