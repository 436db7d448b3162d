import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detectors import seabed, square_finder
from uwdetect import Notice
from uwdetect.media.boxes import areas, intersections
from uwdetect.media.images import write_image
from uwdetect.prediction.tiles import plan_tiles


@pytest.fixture(scope="module")
def detector():
    return square_finder()


def scattered(seed, width, height):
    """Boxes that do not touch, from 5 pixels to several tiles wide."""
    random, boxes = np.random.default_rng(seed), np.zeros((0, 4), int)
    for side in [300, 150, 70, 40, *random.integers(5, 30, 200)]:
        sides = np.minimum([side, side * 3 // 4 + 1], [width - 1, height - 1])
        corner = random.integers([width, height] - sides)
        box = np.array([[*corner, *(corner + sides)]])
        if not intersections(box + np.array([-3, -3, 3, 3]), boxes).any():
            boxes = np.vstack([boxes, box])
    return boxes


@given(seed=st.integers(0, 999), width=st.integers(100, 900), height=st.integers(100, 600))
def test_each_animal_is_found_once_and_whole(detector, seed, width, height):
    boxes = scattered(seed, width, height)
    (result,) = detector(seabed(width, height, boxes), tile=128)
    assert sorted(result.boxes.tolist()) == sorted(boxes.tolist())


def test_a_jpeg_is_searched_at_its_full_size_and_shrinking_is_said(detector, tmp_path):
    write_image(tmp_path / "a.jpg", seabed(1024, 512, [[496, 96, 512, 112]]))
    with pytest.warns(Notice, match="1024x512 was shrunk 8.0 times"):
        assert not len(detector(tmp_path / "a.jpg")[0])
    np.testing.assert_allclose(
        detector(tmp_path / "a.jpg", tile=128)[0].boxes, [[496, 96, 512, 112]], atol=2
    )


@pytest.mark.parametrize("side", [2000, 10_000])
def test_the_work_is_linear_in_the_area(side):
    tiles = plan_tiles(side, side, 640)
    assert len(tiles) <= 2.6 * (side / 640) ** 2
    assert areas(np.array([tiles[-1].bounds])) == side * side
