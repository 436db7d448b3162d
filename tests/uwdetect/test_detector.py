import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import batched_nms, box_iou

from detectors import detections
from uwdetect import Detector, InputError, load_dataset
from uwdetect.loss.cells import flatten, to_boxes
from uwdetect.media.draw import draw_spikes
from uwdetect.media.images import read_image, write_image
from uwdetect.networks.config import model_config
from uwdetect.networks.network import Network
from uwkernels.ops import spike_denoise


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


def test_sources_of_any_kind_and_size(detector, scenes, tmp_path):
    path, image = tmp_path / "a.png", read_image(scenes / "images/val/0000.jpg")
    write_image(path, image)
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


def test_a_large_jpeg_is_decoded_in_full_only_on_request(detector, scenes, tmp_path):
    small = scenes / "images/val/0000.jpg"
    write_image(tmp_path / "large.jpg", cv2.resize(read_image(small), None, fx=4, fy=4))
    expected, large = detector.predict([small, tmp_path / "large.jpg"], conf=0.05)
    assert large.size == (1536, 1152) and large._pixels.shape == (144, 192, 3)
    assert box_iou(torch.tensor(4 * expected.boxes[:1]), torch.tensor(large.boxes)).max() > 0.9
    np.testing.assert_array_equal(large.image, read_image(large.path))


def test_an_iterator_is_not_read_ahead(trained, scenes):
    paths = iter(sorted((scenes / "images/val").iterdir()))
    next(Detector.load(trained.best, device="cpu").predict(paths))
    assert len(list(paths)) == 5


@given(seed=st.integers(0, 999), iou=st.sampled_from([0.0, 0.3, 0.6, 1.0]))
def test_suppression_is_torchvisions(seed, iou):
    torch.manual_seed(seed)
    maps = [3 * torch.randn(1, 64 + 3, 6, 8)]
    sides, logits, centres, strides = flatten(maps, [8])
    cells, labels = (logits[0].sigmoid() > 0.3).nonzero(as_tuple=True)
    boxes, scores = to_boxes(sides, centres, strides)[0, cells], logits[0, cells, labels].sigmoid()
    keep = batched_nms(boxes + 1000, scores, labels, iou)
    expected = (
        boxes[keep].clamp(min=0).minimum(torch.tensor([64, 48] * 2)),
        scores[keep],
        labels[keep],
    )
    for layout in (torch.contiguous_format, torch.channels_last):
        found = detections([maps[0].contiguous(memory_format=layout)], [8], 0, 0.3, iou)
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-5)


def test_heat_lies_on_the_detections(detector, scenes):
    path = scenes / "images/val/0000.jpg"
    (result,) = detector.predict(path, 0.1)
    with torch.inference_mode():
        heat = detector.heat_map(path, 0.1)
    assert heat.shape == (72, 96) and heat.min() >= 0 and heat.max() == 1
    inside = np.zeros_like(heat, bool)
    for left, top, right, bottom in (result.boxes / 4).round().astype(int):
        inside[top:bottom, left:right] = True
    assert heat[inside].mean() > 2 * heat[~inside].mean()
    assert all(p.grad is None for p in detector.network.parameters())


def test_spike_maps(real_device, scenes):
    config = model_config("suyolo", width=0.125, time_steps=2)
    network = Network(config, ("a",), 64)
    network.model.encoder.fire.norm.running_var.fill_(0.01)  # so that it fires
    spiking = Detector(config, network.eval(), real_device)
    before, after = spiking.spike_maps(scenes / "images/val/0000.jpg")
    assert before.shape == after.shape == (2, 8, 48, 64) and (before != after).any()
    expected = spike_denoise(torch.from_numpy(before)[:, None])[:, 0]
    np.testing.assert_array_equal(after[:, :, :-3], expected[:, :, :-3])  # padding lay below
    assert draw_spikes(before, after).shape == (1020, 1956, 3)
    assert spiking.heat_map(scenes / "images/val/0000.jpg").shape == (48, 64)


def test_misuse_is_explained(detector):
    with pytest.raises(InputError, match="floats from 0 to 1 as pixels, got 9 to 9"):
        next(detector.predict(np.full((8, 8, 3), 9.0)))
    with pytest.raises(InputError, match="conf must be from 0 to 1, got 25"):
        detector.predict("a.jpg", conf=25)
    with pytest.raises(InputError, match="wavedet is untrained"):
        Detector.load("wavedet").predict("a.jpg")
    with pytest.raises(InputError, match="camera's number as a source, got float"):
        next(detector.predict(1.5))
