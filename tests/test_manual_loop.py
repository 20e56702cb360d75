"""Which pixels a view saw, on their way from `deaugment_mask` to a `Merger`."""

import numpy as np
import paddle
import pytest
from paddle.nn import functional as F
from support import close, noise, positional

import patta as tta
from patta.base import Merger

POLICIES = {
    "zoom": tta.Compose([tta.Zoom([1.5])]),
    "crops": tta.OneOf([tta.FiveCrops(), tta.HorizontalFlip()]),
    "shift": tta.Compose([tta.Translate([(1, 0)])]),
    "turn": tta.Compose([tta.Rotate([15])]),
}
CHANGES = {
    "softmax": lambda x: F.softmax(x, 1),
    "numpy": lambda x: x.numpy(),
    "argmax": lambda x: x.argmax(1),
    "threshold": lambda x: (x[0, 0] > 0.5).astype("float32"),
    "channels last": lambda x: x.transpose([0, 2, 3, 1]),
    "resized": lambda x: F.interpolate(x, scale_factor=4, mode="bilinear"),
}
IMAGES = noise(2, 3, 20, 30)


def undone(view):
    return view.deaugment_mask(paddle.to_tensor(positional(view.augment_image(IMAGES))))


def merged(masks):
    merger = Merger()
    for mask in masks:
        merger.append(mask)
    return merger.result


@pytest.mark.parametrize("gather", [iter, list])
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("policy", POLICIES.values(), ids=POLICIES)
def test_fill_that_has_lost_its_coverage_is_refused(policy, change, gather):
    with pytest.raises(ValueError, match="before deaugment_mask"):
        merged(gather(change(undone(view)) for view in policy))


def test_a_changed_copy_is_refused_after_the_mask_itself_was_merged():
    masks = [undone(view) for view in POLICIES["zoom"]]
    merged(masks)
    with pytest.raises(ValueError, match=r"Zoom\(1.5\) did not see"):
        merged(F.softmax(mask, 1) for mask in masks)


@pytest.mark.parametrize("policy", POLICIES.values(), ids=POLICIES)
def test_masks_as_they_are_or_with_their_coverage_equal_the_wrapper(policy):
    expected = tta.SegmentationTTAWrapper(positional, policy)(IMAGES)
    close(merged([undone(view) for view in policy]), expected)
    merger = Merger()
    for view in policy:
        merger.append(undone(view).numpy(), coverage=view.coverage())
    close(merger.result, expected)


def test_coverage_survives_a_second_undoing():
    shift, flip = tta.Translate([(3, 0)]), tta.HorizontalFlip()
    masks = [
        outer.deaugment_mask(
            inner.deaugment_mask(positional(inner.augment_image(outer.augment_image(IMAGES))))
        )
        for outer in tta.Compose([flip])
        for inner in tta.Compose([shift])
    ]
    close(merged(masks), tta.SegmentationTTAWrapper(positional, [flip, shift])(IMAGES))


def test_other_outputs_are_merged_beside_and_after_such_a_loop():
    masks, labels, points = Merger(), Merger(), Merger()
    for view in POLICIES["zoom"]:
        mask = undone(view)
        labels.append(np.ones((2, 5)))
        points.append(np.ones((2, 5, 2)))
        masks.append(mask)
    ids = np.zeros((2, 20, 30), "int64")
    ids[:, 8:12, 10:20] = 1  # The border is as flat as fill.
    close(merged([ids]), ids)
    close(merged([np.eye(3)]), np.eye(3))
    close(merged([masks.result.numpy()]), masks.result)


def test_a_mask_that_was_never_merged_does_not_stop_the_next_loop():
    undone(list(POLICIES["zoom"])[-1])
    flat = paddle.ones([2, 3, 20, 30])
    flips = tta.aliases.hflip_transform()
    close(merged(view.deaugment_mask(flat).numpy() for view in flips), flat)


def test_an_output_can_be_declared_whole():
    mask, merger = undone(list(POLICIES["zoom"])[-1]).numpy(), Merger()
    merger.append(mask, coverage=True)
    close(merger.result, mask)


def test_a_coverage_of_another_size_is_refused():
    with pytest.raises(ValueError, match="pass the model's output to"):
        Merger().append(noise(1, 2, 5, 7), coverage=np.ones((1, 1, 10, 14)))


@pytest.mark.parametrize("policy", POLICIES.values(), ids=POLICIES)
def test_flat_outputs_are_merged_after_a_mask_that_was_never_merged(policy):
    zeros, ids = np.zeros((2, 3, 20, 30), "float32"), np.zeros((2, 20, 30), "int64")
    ids[:, 8:12, 12:18] = 1
    earlier = Merger()
    for view in policy:
        undone(view)
    close(merged([zeros]), zeros)
    close(merged([ids]), ids)
    earlier.append(zeros)
    close(earlier.result, zeros)


def test_sparse_ids_that_have_lost_their_coverage_are_refused_within_their_loop():
    x = np.zeros((1, 1, 20, 30), "float32")
    x[..., 8:12, 12:18] = 1
    with pytest.raises(ValueError, match="holds fill"):
        merged((v.deaugment_mask(v.augment_image(x)) > 0.5).numpy() * 1 for v in POLICIES["turn"])
