import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision.ops import box_iou, complete_box_iou_loss

from detectors import detections
from uwdetect.loss.assign import assign
from uwdetect.loss.cells import flatten, to_boxes
from uwdetect.loss.detection import DetectionLoss, complete_iou_loss, distribution_focal_loss
from uwdetect.loss.slide import EMASlideLoss
from uwdetect.loss.targets import Targets

STRIDES = (8, 16)


def random_maps(batch=2):
    maps = [torch.randn(batch, 67, 64 // stride, 96 // stride) for stride in STRIDES]
    for level in maps:
        level[:, :64] -= 0.5 * torch.arange(16).repeat(4)[:, None, None]
    return [level.requires_grad_() for level in maps]


def random_targets(count):
    corner = torch.rand(count, 2) * 50
    boxes = torch.cat([corner, corner + 2 + torch.rand(count, 2) * 40], 1)
    return Targets(torch.randint(2, (count,)), boxes, torch.randint(3, (count,)))


def assign_by_loops(boxes, scores, centres, targets):
    owners = {}
    for box, (image, truth, label) in enumerate(zip(*(t.tolist() for t in targets), strict=True)):
        ious = box_iou(torch.tensor([truth]), boxes[image])[0].tolist()
        candidates = [
            (scores[image, cell, label].item() ** 0.5 * ious[cell] ** 6, cell)
            for cell, (x, y) in enumerate(centres.tolist())
            if truth[0] < x < truth[2] and truth[1] < y < truth[3]
        ]
        for alignment, cell in sorted(candidates)[-10:]:
            claim = (ious[cell], box, alignment)
            owners[image, cell] = max(owners.get((image, cell), claim), claim)
    goals = {}
    for (_, cell), (_, box, alignment) in owners.items():
        ious, _, alignments = zip(*(c for c in owners.values() if c[1] == box), strict=True)
        goals[box, cell] = alignment / max(alignments) * max(ious)
    return goals


@settings(max_examples=30)
@given(st.integers(0, 2**31), st.integers(0, 12), st.booleans())
def test_assigner_equals_its_definition(seed, count, duplicated):
    torch.manual_seed(seed)
    sides, logits, centres, strides = flatten(random_maps(), STRIDES)
    targets = random_targets(count)
    if duplicated:
        targets = Targets(*(torch.cat([column, column[:2]]) for column in targets))
    arguments = to_boxes(sides, centres, strides).detach(), logits.sigmoid(), centres, targets
    cells, _, won, scores = assign(*arguments)
    found = {(b, cells[b, k].item()): scores[b, k].item() for b, k in won.nonzero().tolist()}
    assert not scores[~won].any()
    assert found == pytest.approx(assign_by_loops(*arguments), rel=1e-4)


def test_decoding_one_cell():
    maps = [torch.full((1, 67, 64 // stride, 96 // stride), -30.0) for stride in STRIDES]
    cell = maps[1][0, :, 1, 3]  # its centre is at x = 56, y = 24
    cell[[2, 16 + 1, 32 + 0, 32 + 1, 48 + 2]] = 30.0
    cell[64 + 2] = 0.0
    boxes, scores, labels = detections(maps, STRIDES, 0, 0.25, 0.6)
    assert (boxes.tolist(), scores.tolist(), labels.tolist()) == ([[24, 8, 64, 56]], [0.5], [2])


def test_descending_the_loss_recovers_the_boxes():
    boxes = torch.tensor([[5.0, 7, 41, 33], [50, 20, 90, 61], [33, 30, 47, 45]])
    targets = Targets(torch.tensor([0, 0, 1]), boxes, torch.tensor([2, 0, 1]))
    maps, loss = random_maps(), DetectionLoss(STRIDES)
    optimizer = torch.optim.Adam(maps, 0.2)
    for _ in range(150):
        optimizer.zero_grad()
        loss(maps, targets).sum().backward()
        optimizer.step()
    for image in range(2):
        found, _, labels = detections(maps, STRIDES, image, 0.5, 0.6)
        order, own = found[:, 0].argsort(), targets.images == image
        assert labels[order].tolist() == targets.labels[own].tolist()
        torch.testing.assert_close(found[order], boxes[own], atol=1, rtol=0)


def test_terms_for_one_positive():
    level = torch.zeros(1, 65, 1, 1)  # uniform bins: the box reaches 7.5 strides each way
    box = torch.tensor([[-26.0, -26, 34, 34]])  # concentric, square and half as wide: IoU 0.25
    terms = DetectionLoss([8])([level], Targets(torch.tensor([0]), box, torch.tensor([0])))
    expected = [7.5 * 0.75 * 0.25, 0.5 * math.log(2), 1.5 * math.log(16) * 0.25]
    assert terms.tolist() == pytest.approx(expected)


def test_complete_iou_equals_torchvisions():
    boxes, truth = random_targets(200).boxes.requires_grad_(), random_targets(200).boxes
    ours, theirs = complete_iou_loss(boxes, truth), complete_box_iou_loss(boxes, truth)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), boxes) for x in (ours, theirs)))

    point = torch.full((1, 4), 9.0, requires_grad=True)
    assert torch.autograd.grad(complete_iou_loss(point, truth[:1]), point)[0].isfinite().all()


def test_the_loss_never_reads_a_value():
    """Meta tensors have none, so whatever would make the host wait for a GPU fails on them."""
    maps = [level.detach().to("meta").requires_grad_() for level in random_maps()]
    loss = DetectionLoss(STRIDES, slide=True).to("meta")
    loss(maps, random_targets(5).to("meta")).sum().backward()
    assert all(level.grad.shape == level.shape for level in maps)


def test_distribution_focal_loss():
    logits = torch.randn(3, 16)
    cost = -logits.log_softmax(1)
    expected = torch.stack([0.75 * cost[0, 2] + 0.25 * cost[0, 3], cost[1, 0], cost[2, 15]])
    torch.testing.assert_close(
        distribution_focal_loss(logits, torch.tensor([2.25, 0, 40])), expected
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_batch_of_background(dtype):
    maps, loss = random_maps(), DetectionLoss(STRIDES, slide=True)
    box, classes, dfl = terms = loss([level.to(dtype) for level in maps], random_targets(0))
    terms.sum().backward()
    assert box == dfl == 0 and classes > 0 and loss.slide.updates == 0
    assert all(level.grad.isfinite().all() for level in maps)


def test_slide_weights_and_threshold():
    slide, scores, sigma = EMASlideLoss(), torch.tensor([0, 0.29, 0.31, 0.49, 0.8]), 1.0
    slide.updates += 1000
    for i, observed in enumerate([0.2, 0.7, 0.4], 1001):
        slide(scores, torch.tensor(2 * observed), torch.tensor(2.0))
        decay = 0.999 * (1 - math.exp(-i / 2000))
        sigma = decay * sigma + (1 - decay) * observed
        assert slide.sigma.item() == pytest.approx(sigma)

    slide.eval().sigma.fill_(0.5)
    expected = torch.tensor([0, 0, 0.5, 0.5, 0.2]).exp()
    torch.testing.assert_close(slide(scores, *torch.ones(2)), expected)
    assert (slide.sigma, slide.updates) == (0.5, 1003)
    slide.sigma.fill_(-0.3)
    assert slide(scores, *torch.ones(2))[0] == 1


def test_slide_changes_only_the_class_term():
    maps, targets = random_maps(), random_targets(6)
    plain, slid = (DetectionLoss(STRIDES, slide)(maps, targets) for slide in (False, True))
    assert slid[1] > plain[1] and torch.equal(slid[::2], plain[::2])
