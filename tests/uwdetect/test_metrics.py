import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uwdetect import Detector, load_dataset
from uwdetect.data.dataset import Dataset, Sample
from uwdetect.evaluation.matching import confusion
from uwdetect.evaluation.metrics import VAL_CONF, Setting, evaluate, score
from uwdetect.media.images import read_image, write_image
from uwdetect.prediction.result import Result

TRUTH = np.array([[0, 0, 20, 20], [50, 50, 70, 70], [0, 50, 20, 90]], np.float32)
DATA = Dataset(
    Path(), ("a", "absent", "b"), [Sample(Path(), TRUTH / 100, np.array([0, 0, 2]))], repairs={}
)


def metrics(boxes, labels, data=DATA):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    scores = np.linspace(0.9, 0.5, len(boxes))
    return score(data, [Result(None, np.zeros((100, 100, 3)), boxes, scores, np.array(labels))])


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


def test_precision_recall_and_f1_at_the_best_confidence():
    # Scores 0.9, 0.8, ... 0.5: right, wrong, right, right, wrong.
    found = metrics([TRUTH[0], [80, 0, 90, 10], TRUTH[2], TRUTH[1], TRUTH[0]], [0, 0, 2, 0, 2])
    assert 0.5 < found.confidence <= 0.6
    a = found.classes["a"]
    assert (a.precision, a.recall, a.f1) == pytest.approx((2 / 3, 1, 0.8))
    assert (found.precision, found.recall, found.f1) == pytest.approx((5 / 6, 1, 0.9))


def test_confusion_matrix():
    images = metrics([TRUTH[0], TRUTH[0], TRUTH[1], TRUTH[2]], [2, 0, 1, 2]).evidence.images
    expected = [[1, 1, 0, 0], [0, 0, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0]]
    assert confusion(images, 3, 0.55).tolist() == expected


def random_case(seed):
    """Boxes on a coarse grid and scores in few steps, so that ties are common."""
    rng, samples, results = np.random.default_rng(seed), [], []
    for count in [5, *rng.integers(0, 9, 7)]:
        corners = rng.integers(2, 12, (count + 1, 2)) * 4
        boxes = np.hstack([corners, corners + rng.integers(4, 12, (count + 1, 2)) * 4])
        labels = rng.integers(0, 3, count + 1)
        crowds = [(labels[-1], boxes[-1] / 128)] * int(rng.random() < 0.4)
        samples.append(Sample(Path(), boxes[:-1].astype(np.float32) / 128, labels[:-1], crowds))
        chosen = rng.integers(0, count + 1, rng.integers(0, 30))
        found = (boxes[chosen] + rng.integers(-2, 3, (len(chosen), 4)) * 2).astype(np.float32)
        guesses = np.where(rng.random(len(chosen)) < 0.8, labels[chosen], 3 - labels[chosen])
        scores = rng.integers(1, 20, len(chosen)).astype(np.float32) / 20
        results.append(Result(None, np.zeros((128, 128, 3)), found, scores, guesses))
    return Dataset(Path(), ("a", "b", "c", "absent"), samples, {}), results


def assert_as_pycocotools(found, data, results):
    coco = pytest.importorskip("pycocotools.coco")
    cocoeval = pytest.importorskip("pycocotools.cocoeval")
    truth, guesses = [], []
    for image, (sample, result) in enumerate(zip(data, results, strict=True)):
        extent = np.array(result.size * 2, np.float32)
        rows = zip(sample.labels, sample.fractions * extent, strict=True)
        truth += [(image, label, box, 0, 1) for label, box in rows]
        truth += [(image, label, box * extent, 1, 1) for label, box in sample.crowds]
        rows = zip(result.labels, result.boxes, result.scores, strict=True)
        guesses += [(image, label, box, 0, value) for label, box, value in rows]

    def index(rows):
        made = coco.COCO()
        made.dataset["images"] = [{"id": i} for i in range(len(data))]
        made.dataset["categories"] = [{"id": i} for i in range(len(data.names))]
        made.dataset["annotations"] = [
            {"id": number, "image_id": image, "category_id": label, "iscrowd": crowd, "area": 1}
            | {"score": value, "bbox": [*box[:2].tolist(), *(box[2:].astype(float) - box[:2])]}
            for number, (image, label, box, crowd, value) in enumerate(rows, 1)
        ]
        made.createIndex()
        return made

    oracle = cocoeval.COCOeval(index(truth), index(guesses), "bbox")
    oracle.params.maxDets, oracle.params.areaRng = [300], [[0, 1e10]]
    oracle.evaluate()
    oracle.accumulate()
    ap = oracle.eval["precision"][..., 0, 0].mean(1).T
    ap = ap[ap[:, 0] >= 0]
    ours = [(row.ap50, row.ap50_95) for row in found.classes.values()]
    np.testing.assert_allclose(ours, np.stack([ap[:, 0], ap.mean(1)], 1), atol=1e-12)
    assert (found.map50, found.map50_95) == pytest.approx((ap[:, 0].mean(), ap.mean()), abs=1e-12)


@given(st.integers(0, 2**32))
def test_map_is_that_of_pycocotools(seed):
    data, results = random_case(seed)
    assert_as_pycocotools(score(data, results), data, results)


@given(st.integers(0, 2**32))
def test_the_confusion_matrix_agrees_with_precision_and_recall(seed):
    found = score(*random_case(seed))
    counts = confusion(found.evidence.images, 4, found.confidence)
    for name, row in found.classes.items():
        i = found.evidence.names.index(name)
        assert counts[i].sum() == row.boxes
        assert counts[i, i] / row.boxes == row.recall
        assert counts[i, i] / max(1, counts[:, i].sum()) == row.precision


@pytest.mark.filterwarnings("ignore::uwdetect.Notice")
def test_evaluate_scores_what_predict_finds_in_mixed_shapes(trained, scenes, tmp_path, real_device):
    data = load_dataset(scenes, "val")
    for i in (1, 4):
        path, sample = tmp_path / f"{i}.png", data[i]
        write_image(path, read_image(sample.path).transpose(1, 0, 2).copy())
        data.samples[i] = Sample(path, sample.fractions[:, [1, 0, 3, 2]], sample.labels)
    detector = Detector.load(trained.best, device=real_device)
    found = evaluate(detector.runner(False), data, Setting(model="", data="", split="val", size=96))
    results = list(
        detector.predict(
            [sample.path for sample in data], VAL_CONF, frozen=False, max_detections=300
        )
    )
    expected = score(data, results)
    assert_as_pycocotools(expected, data, results)
    # A GPU's batches differ between the two, and so does its rounding.
    assert found.map50_95 == pytest.approx(expected.map50_95, abs=0.005) and found.map50 > 0.3


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("detections", [0, 3])
def test_save_keeps_any_name_as_text(tmp_path, detections):
    names = (r"$\nosuch$", "_b", "海胆")
    found = metrics(TRUTH[:detections], [0, 1, 2][:detections], replace(DATA, names=names))
    found.save(tmp_path / "new")
    saved = json.loads((tmp_path / "new/metrics.json").read_text())
    assert saved["map50"] == found.map50 and list(saved["classes"]) == [names[0], names[2]]
    assert np.sum(saved["confusion"]["counts"][:-1]) == len(TRUTH)
    assert [read_image(path).std() > 10 for path in tmp_path.glob("new/*.png")] == [True] * 5
