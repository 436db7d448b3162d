"""A robot predicts for hours, so memory must not grow with the number of images."""

import itertools

import numpy as np
import psutil
import pytest

from uwdetect import Detector
from uwdetect.data.scenes import make_scene
from uwdetect.media.images import write_image

WARM_UP = 500


@pytest.mark.large
@pytest.mark.parametrize(
    ("name", "precision"),
    [("suyolo-uodd", "fp32"), ("suyolo-uodd", "int8"), ("wavedet-uodd", "fp32")],
)
def test_it_stays_flat_over_ten_thousand_predictions(name, precision, tmp_path):
    image = make_scene(np.random.default_rng(0))[0]
    write_image(tmp_path / "a.jpg", image)
    detector = Detector.load(name, device="cpu", precision=precision)
    sources = itertools.cycle([image, image[:150], image[:, :200], tmp_path / "a.jpg"])

    def resident_after(count):
        found = 0
        for source in itertools.islice(sources, count):
            found += sum(len(result.boxes) for result in detector.predict(source, 0.01))
        assert found
        return psutil.Process().memory_info().rss / 2**20

    first = resident_after(WARM_UP)
    later = [resident_after(1000) for _ in range(10)]
    print(f"{name} {precision}: {first:.0f} MiB, then", *map(round, later))
    assert min(later[-3:]) - first < 10  # a kilobyte a prediction; the allocator's slack varies
