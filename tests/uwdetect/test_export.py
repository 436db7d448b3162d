import json
import re

import cv2
import numpy as np
import pytest
import torch

import uwkernels
from detectors import CPU, TINY, detections, settled
from uwdetect import Detector, InputError
from uwdetect.exporting import portable
from uwdetect.loss.cells import flatten, to_boxes
from uwdetect.media.resizing import letterbox
from uwkernels.backends import cpu_isas
from uwkernels.freezing import PRECISIONS


def session(path):
    return pytest.importorskip("onnxruntime").InferenceSession(path)


@pytest.fixture
def _onnx():
    pytest.importorskip("onnxscript")


@pytest.mark.usefixtures("_onnx")
def test_onnx_gives_the_same_detections(trained, scenes, tmp_path):
    detector = Detector.load(trained.best, device="cpu")
    path = detector.export(tmp_path / "a.onnx", conf=0.05, iou=0.5)
    runtime = session(path)
    assert tuple(json.loads(runtime.get_modelmeta().custom_metadata_map["names"])) == detector.names
    assert b"uwdetect/" not in path.read_bytes()
    for result in detector.predict(
        scenes / "images/val", 0.05, iou=0.5, size=384, max_detections=300
    ):
        pixels = result.image.transpose(2, 0, 1)[None] / np.float32(255)
        boxes, scores, labels = runtime.run(None, {"images": pixels})
        assert len(boxes) and labels.tolist() == result.labels.tolist()
        np.testing.assert_allclose(scores, result.scores, atol=1e-4)
        np.testing.assert_allclose(boxes.clip(0, result.size * 2), result.boxes, atol=0.01)
    image = torch.zeros(1, 3, 32, 64)
    expected = detections(detector.module()(image), (8, 16, 32), 0, 0.05, 0.5)
    assert runtime.run(None, {"images": image.numpy()})[0].shape == expected[0].shape


@pytest.mark.usefixtures("_onnx")
def test_onnx_of_suyolo_takes_any_size(tmp_path):
    detector = settled("suyolo", **TINY)
    runtime = session(detector.export(tmp_path / "a.onnx", nms=False))
    for images in (torch.rand(1, 3, 32, 64), torch.rand(1, 3, 64, 32)):
        boxes, scores = map(torch.from_numpy, runtime.run(None, {"images": images.numpy()}))
        sides, logits, centres, strides = flatten(detector.module()(images), (8, 16))
        assert logits[..., 0].std() > 0.1
        torch.testing.assert_close(scores, logits.sigmoid())
        torch.testing.assert_close(boxes, to_boxes(sides, centres, strides), atol=1e-3, rtol=0)


@pytest.mark.usefixtures("_onnx")
def test_an_onnx_file_predicts_and_validates_as_its_checkpoint(trained, scenes, tmp_path):
    detector = Detector.load(trained.best, device="cpu")
    loaded = Detector.load(detector.export(tmp_path / "a.onnx", conf=0.9))
    assert (loaded.names, loaded.size) == (detector.names, detector.size)
    for ours, expected in zip(
        *(d(scenes / "images/val", 0.05) for d in (loaded, detector)), strict=True
    ):
        np.testing.assert_allclose(ours.boxes, expected.boxes, atol=0.01)
    assert loaded.val(scenes).map50 == pytest.approx(detector.val(scenes).map50, abs=1e-3)
    assert loaded._network.provenance == detector.network.provenance
    with pytest.raises(InputError, match="needs the checkpoint"):
        loaded.train(scenes)

    image = np.random.default_rng(0).random((1, 3, 64, 96), np.float32)
    net = cv2.dnn.readNetFromONNX(str(tmp_path / "a.onnx"))
    net.setInput(image)
    assert len(net.forward(net.getUnconnectedOutLayersNames())) == 3


@pytest.mark.usefixtures("_onnx")
def test_onnx_of_a_fixed_size_and_batch(trained, scenes, tmp_path):
    detector = Detector.load(trained.best, device="cpu")
    path = detector.export(tmp_path / "a.onnx", conf=0.05, size=(128, 96), batch=4)
    assert session(path).get_inputs()[0].shape == [4, 3, 96, 128]
    expected = detector(scenes / "images/val", 0.05, size=128)
    for ours, theirs in zip(
        Detector.load(path)(scenes / "images/val", 0.05), expected, strict=True
    ):
        np.testing.assert_allclose(ours.boxes, theirs.boxes, atol=0.01)
    assert Detector.load(path)(np.zeros((300, 50, 3), np.uint8))[0].size == (50, 300)

    expected = detector([result.image for result in expected], 0.05, size=128)  # decoded in full
    pixels = np.stack([letterbox(result.image, 128) for result in expected[:4]])
    _, scores, _, numbers = session(path).run(
        None, {"images": pixels.transpose(0, 3, 1, 2) / np.float32(255)}
    )
    for number, result in enumerate(expected[:4]):
        np.testing.assert_allclose(scores[numbers == number], result.scores, atol=1e-4)


def test_an_unknown_suffix_or_a_foreign_file_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"cannot export \.engine"):
        settled("suyolo", **TINY).export(tmp_path / "a.engine")
    assert not list(tmp_path.iterdir())
    (tmp_path / "a.onnx").write_text("something else")
    with pytest.raises(InputError, match="not an ONNX file that uwdetect exported"):
        Detector.load(tmp_path / "a.onnx")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("suyolo", TINY),
        ("suyolo", TINY | {"readout": "mean", "denoise": False, "norm": "tebn"}),
        ("suyolo", TINY | {"denoise": "gaussian", "pool_first": False, "norm": "bn"}),
        ("wavedet", {}),
        ("wavedet", {"row": "A"}),
    ],
)
def test_a_portable_file_gives_the_same_maps(real_device, name, options, tmp_path):
    detector = settled(name, real_device, **options)
    path = detector.export(tmp_path / "a.safetensors")
    loaded = Detector.load(path, device=real_device.type)
    assert (loaded.names, loaded.config, loaded.size) == (detector.names, detector.config, 64)
    images = torch.rand(2, 3, 96, 64, device=real_device)
    exact = {"atol": 0, "rtol": 0} if real_device == CPU else {}
    torch.testing.assert_close(loaded.module()(images), detector.module()(images), **exact)


@pytest.mark.parametrize("precision", ["int8", "int5", "fp16", "bf16"])
def test_a_portable_file_keeps_its_precision(real_device, precision, tmp_path):
    detector = settled("suyolo", real_device, precision, **TINY)
    try:
        frozen = detector.module()
    except InputError:
        pytest.skip(f"freeze has no {precision} on {real_device.type}")
    path = detector.export(tmp_path / "a.safetensors")
    stored = {tensor.dtype for tensor in portable.FORMAT.read(path)[1].values()}
    assert (torch.int8 if "int" in precision else PRECISIONS[precision]) in stored
    loaded = Detector.load(path, device=real_device.type)
    images = torch.rand(1, 3, 64, 64, device=real_device)
    assert loaded.precision == precision
    torch.testing.assert_close(loaded.module()(images), frozen(images))
    assert Detector.load(path, device="cpu").module()(images.cpu())[0].isfinite().all()


@pytest.fixture(scope="module")
def spiking_file(tmp_path_factory):
    return settled("suyolo", **TINY).export(tmp_path_factory.mktemp("frozen") / "a.safetensors")


@pytest.mark.parametrize("isa", cpu_isas())
def test_a_portable_file_opens_on_any_cpu(spiking_file, isa):
    images = torch.rand(1, 3, 64, 64)
    expected = Detector.load(spiking_file, device="cpu").module()(images)
    with uwkernels.backend(isa):
        found = Detector.load(spiking_file, device="cpu").module()(images)
    torch.testing.assert_close(found, expected)


def test_a_portable_detector_validates_and_refuses_the_rest(trained, scenes, tmp_path):
    detector = Detector.load(trained.best)
    loaded = Detector.load(detector.export(tmp_path, format="frozen"))
    assert loaded.val(scenes) == detector.val(scenes)
    for use in (loaded.export, lambda: loaded.train(scenes), lambda: loaded.module(frozen=False)):
        with pytest.raises(InputError, match="needs the checkpoint"):
            use()


def step(header, op):
    return next(step for step in header["graph"]["steps"] if step["op"] == op)


def argument(op, position, value):
    return lambda header, _: step(header, op)["args"].__setitem__(position, value)


def layer(header, source):
    steps = (step for step in header["graph"]["steps"] if step["op"] == "layer")
    return next(x for step in steps if (x := step["args"][0]["layer"])["source"] == source)


def parts(**values):
    return lambda header, _: layer(header, "spikes").update(values)


def tensor(source, name, change):
    def edit(header, tensors):
        key = layer(header, source)[name]["tensor"]
        tensors[key] = change(tensors[key]).contiguous()

    return edit


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda h, _: h.update(format_version=3), "format 3, but this uwdetect reads"),
        (lambda h, _: h["graph"].update(version=3), "program version 3"),
        (lambda h, _: h.pop("names"), "not a whole frozen detector"),
        (lambda h, _: h.update(names=["a"]), "do not fit its class names"),
        (lambda h, _: step(h, "Tensor.sum").update(op="os.getcwd"), "operation 'os.getcwd'"),
        (lambda h, _: step(h, "Tensor.sum").update(op="torch.load"), "operation 'torch.load'"),
        (argument("Tensor.sum", 0, {"value": 9999}), "earlier values"),
        (argument("Tensor.sum", 1, {"value": 0}), "a small whole number"),
        (argument("ops.spike_denoise", 0, {"value": 0}), "do not fit together"),
        (argument("ops.upsample_spikes", 1, 10**7), "a small whole number"),
        (parts(form=[[0, 0], [1, 1], [1, 1], 1]), "stride"),
        (parts(shift=None), "a scale and a shift"),
        (parts(weight={"tensor": "gone"}), "no tensor 'gone'"),
        (tensor("spikes", "weight", lambda x: x[:, :4]), "as many channels as the weights have"),
        (tensor("spikes", "shift", lambda x: x[:, :4]), "of one shape"),
        (tensor("floats", "weight", lambda x: x / 0), "not finite"),
        (tensor("floats", "weight", lambda x: x.long()), "a tensor of I64"),
    ],
)
def test_wrong_content_is_refused(spiking_file, tmp_path, edit, cause):
    header, tensors = portable.FORMAT.read(spiking_file)
    edit(header, tensors)
    portable.write(tmp_path / "a", header, tensors)
    with pytest.raises(InputError, match=re.escape(cause)):
        Detector.load(tmp_path / "a", device="cpu")


@pytest.mark.parametrize(
    "damage",
    [lambda x: x[:-9], lambda x: x[:-9] + b"?" + x[-8:], lambda x: x.replace(b": 1.0", b": 7.0")],
)
def test_a_damaged_file_is_refused(spiking_file, tmp_path, damage):
    (tmp_path / "a").write_bytes(damage(spiking_file.read_bytes()))
    with pytest.raises(InputError, match="damaged"):
        Detector.load(tmp_path / "a")
