import itertools

import cv2
import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from uwdetect import load_dataset
from uwdetect.augment import Labelled, augment
from uwdetect.batches import ImageCache, training_batches

COLOURS = np.array([[255, 0, 0], [0, 255, 0], [0, 0, 255], [0, 0, 0]], np.uint8)


def marked(label):
    """A grey image with one off-centre rectangle in the colour of its class."""
    image = np.full((96, 128, 3), 114, np.uint8)
    image[20:56, 30:80] = COLOURS[label]
    return Labelled(image, np.array([[30, 20, 80, 56]], np.float32), np.array([label]))


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.sampled_from([1, 4]))
def test_boxes_follow_their_objects(seed, count):
    image, boxes, labels = augment(
        [marked(label) for label in range(count)], 128, np.random.default_rng(seed)
    )
    assert image.shape == (128, 128, 3) and (count == 4 or len(boxes) == 1)
    for box, label in zip(boxes, labels, strict=True):
        if label < 3:
            mask = (image.argmax(-1) == label) & (np.ptp(image, axis=-1) > 60)
            x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
            np.testing.assert_allclose([x, y, x + width, y + height], box, atol=1)


def test_an_image_without_boxes():
    empty = Labelled(marked(0).image, np.zeros((0, 4), np.float32), np.zeros(0, np.int64))
    assert augment([empty] * 4, 64, np.random.default_rng(0)).boxes.shape == (0, 4)


def test_batches_depend_on_the_seed_and_not_on_cache_or_workers(scenes):
    data = load_dataset(scenes)
    full, small = ImageCache(data, 64, 2**30), ImageCache(data, 64, 3.5 * 64 * 48 * 3)
    assert (len(full.kept), len(small.kept)) == (16, 3)

    def first(cache, seed, workers=0):
        batches = training_batches(cache, 6, seed, lambda step: step < 2, workers)
        return list(itertools.islice(batches, 4))

    torch.testing.assert_close(first(full, 1), first(small, 1, workers=2), rtol=0, atol=0)
    assert not torch.equal(first(full, 1)[0][0], first(full, 2)[0][0])
