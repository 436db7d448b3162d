import itertools
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from uwdetect import load_dataset
from uwdetect.training.augment import Labelled, augment
from uwdetect.training.batches import BatchMaker, ImageCache, training_batches
from uwdetect.training.config import Augmentation, TrainConfig

COLOURS = np.array([[255, 0, 0], [0, 255, 0], [0, 0, 255], [0, 0, 0]], np.uint8)


def marked(label):
    """A grey image with one off-centre rectangle in the colour of its class."""
    image = np.full((96, 128, 3), 114, np.uint8)
    image[20:56, 30:80] = COLOURS[label]
    return Labelled(image, np.array([[30, 20, 80, 56]], np.float32), np.array([label]))


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.sampled_from([1, 4]))
def test_boxes_follow_their_objects(seed, count):
    image, boxes, labels, _ = augment(
        [marked(label) for label in range(count)],
        (128, 128),
        Augmentation(flipud=0.5),
        np.random.default_rng(seed),
    )
    assert image.shape == (128, 128, 3) and (count == 4 or len(boxes) == 1)
    for box, label in zip(boxes, labels, strict=True):
        if label < 3:
            mask = (image.argmax(-1) == label) & (np.ptp(image, axis=-1) > 60)
            x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
            np.testing.assert_allclose([x, y, x + width, y + height], box, atol=1)


def test_an_image_without_boxes():
    empty = Labelled(marked(0).image, np.zeros((0, 4), np.float32), np.zeros(0, np.int64))
    assert augment([empty] * 4, (64, 64), Augmentation(), np.random.default_rng(0)).boxes.shape == (
        0,
        4,
    )


def test_batches_depend_on_the_seed_and_not_on_cache_or_workers(scenes):
    data = load_dataset(scenes)
    full, small = ImageCache(data, 64, 2**30), ImageCache(data, 64, 3.5 * 64 * 48 * 3)
    assert (len(full.kept), len(small.kept)) == (16, 3)

    def first(cache, seed, workers=0):
        batches = training_batches(
            cache, TrainConfig(batch=6, seed=seed), lambda step: step < 2, workers
        )
        return list(itertools.islice(batches, 4))

    torch.testing.assert_close(first(full, 1), first(small, 1, workers=2), rtol=0, atol=0)
    assert not torch.equal(first(full, 1)[0][0], first(full, 2)[0][0])


@settings(max_examples=40)
@given(st.integers(0, 2**32))
def test_boxes_follow_rotation_and_shear(seed):
    strengths = Augmentation(scale=(0.6, 1), translate=0, degrees=180, shear=10, flipud=0.5)
    image, boxes, *_ = augment([marked(0)], (256, 256), strengths, np.random.default_rng(seed))
    x, y, width, height = cv2.boundingRect((np.ptp(image, axis=-1) > 60).astype(np.uint8))
    np.testing.assert_allclose([[x, y, x + width, y + height]], boxes, atol=1.5)


def test_no_strength_changes_nothing_but_the_flips():
    off = dict.fromkeys(["translate", "hsv_h", "hsv_s", "hsv_v"], 0)
    image = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    source = marked(0)._replace(image=image)
    for lr, ud in itertools.product([0, 1], repeat=2):
        strengths = Augmentation(scale=(1, 1), fliplr=lr, flipud=ud, **off)
        result = augment([source], (64, 64), strengths, np.random.default_rng(0))
        assert np.array_equal(result.image, image[:: 1 - 2 * ud, :: 1 - 2 * lr])


@pytest.mark.parametrize(("balance", "factor"), [(0, 1), (0.5, 6**0.5), (1, 6)])
def test_images_of_rare_classes_repeat(balance, factor):
    labels = [[0, 1], [], *[[0, 0]] * 5]
    cache = SimpleNamespace(samples=[SimpleNamespace(labels=np.array(row)) for row in labels])
    indices = BatchMaker(cache, TrainConfig(balance=balance)).indices()
    counts = np.bincount(list(itertools.islice(indices, 7000)))
    assert counts / counts[-1] == pytest.approx([factor, 1, 1, 1, 1, 1, 1], rel=0.02)


@given(st.integers(0, 2**32))
def test_a_focused_crop_holds_the_whole_of_its_object(seed):
    image = np.full((400, 600, 3), 114, np.uint8)
    boxes = np.array([[10, 10, 30, 30], [500, 300, 530, 320]], np.float32)
    source = Labelled(image, boxes, np.array([0, 1]), appeal=np.array([0.0, 1.0]))
    strengths = Augmentation(scale=(1, 1), focus=1)
    crop = augment([source], (96, 64), strengths, np.random.default_rng(seed))
    assert crop.image.shape == (64, 96, 3) and crop.labels.tolist() == [1]
    np.testing.assert_allclose(crop.boxes[0, 2:] - crop.boxes[0, :2], [30, 20], atol=1e-3)
