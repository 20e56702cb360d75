import numpy as np
import paddle
import pytest
from support import Recorder, close, identity, noise, positional, smooth

import patta as tta
from patta import SegmentationTTAWrapper as Segment
from patta import aliases

ODD_SCALES = tta.Scale([0.5, 0.75, 1, 1.25, 1.5], "linear")


@pytest.mark.parametrize(
    ("model", "key"),
    [
        (identity, None),
        (lambda x: [x, None], None),
        (lambda x: (0, x), 1),
        (lambda x: {"m": x, "n": 0}, "m"),
    ],
)
def test_d4_gives_back_every_image(model, key):
    x = noise(3, 2, 5, 7)
    result = Segment(model, aliases.d4_transform(), output_mask_key=key)(paddle.to_tensor(x))
    close(result if key is None else result[key], x)


@pytest.mark.parametrize(
    ("transform", "size"),
    [
        (tta.Scale([1.1]), (224, 224)),
        (tta.Scale([0.75, 1.25]), (37, 53)),
        (tta.Resize([(9, 20)]), (37, 53)),
    ],
)
def test_masks_come_back_at_the_images_size(transform, size):
    x = noise(1, 1, *size)
    assert tuple(Segment(identity, transform)(x).shape) == x.shape
    for transformer in tta.Compose([transform]):
        assert tuple(transformer.deaugment_mask(transformer.augment_image(x)).shape) == x.shape


@pytest.mark.parametrize(
    ("model", "cells"), [(lambda x: x[..., ::8, ::8], 65), (lambda x: x[..., 7::8, 7::8], 64)]
)
def test_a_strided_model_gives_the_plain_images_cells(model, cells):
    x = noise(1, 1, 513, 513)
    assert list(Segment(model, ODD_SCALES)(x).shape) == [1, 1, cells, cells]
    loop = tta.Compose([tta.Scale([0.5, 0.75, 1.25, 1.5])])
    assert {t.deaugment_mask(model(t.augment_image(x))).shape[-1] for t in loop} == {cells}


def test_strides_that_differ_by_axis_survive_turns():
    x = smooth(1, 1, 64, 96)
    result = Segment(lambda x: paddle.nn.functional.avg_pool2d(x, (2, 4)), aliases.d4_transform())(
        x
    )
    close(result, x.reshape(1, 1, 32, 2, 24, 4).mean((3, 5)), atol=0.05)


@pytest.mark.parametrize(
    "transform",
    [
        tta.Rotate([30]),
        tta.Zoom([1.5]),
        tta.Translate([(5, 2)]),
        tta.FiveCrops(48, 72),
        tta.HorizontalShift([0.25]),
    ],
)
def test_strided_maps_stay_aligned(transform):
    x = smooth(1, 2, 64, 96)
    result = Segment(lambda x: paddle.nn.functional.avg_pool2d(x, 4), transform)(x)
    close(result, x.reshape(1, 2, 16, 4, 24, 4).mean((3, 5)), atol=0.04)


def test_hooks_undo_without_having_seen_the_image():
    x, scale = noise(1, 1, 224, 224), tta.Scale([1.1])
    assert scale.apply_deaug_mask(scale.apply_aug_image(x, scale=1.1), scale=1.1).shape[-1] == 224
    assert scale.apply_deaug_mask(x[..., :27, :27], scale=0.75, image_size=(37, 37)).shape[-1] == 37
    assert list(
        tta.Resize([(4, 4)], (9, 7)).apply_deaug_mask(x[..., :4, :4], size=(4, 4)).shape
    ) == [1, 1, 9, 7]
    with pytest.raises(ValueError, match="original_size"):
        tta.Resize([(4, 4)]).apply_deaug_mask(x, size=(4, 4))


def test_size_overrides_what_a_transformer_remembers():
    *_, transformer = tta.Compose([tta.Scale([0.75])])
    small = transformer.augment_image(noise(1, 1, 37, 53))
    transformer.augment_image(noise(1, 1, 8, 8))
    assert list(transformer.deaugment_mask(small, size=(37, 53)).shape) == [1, 1, 37, 53]


@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64"])
def test_class_ids_are_never_blended(dtype, gradients):
    x = paddle.to_tensor(smooth(2, 1, 21, 33), stop_gradient=not gradients)
    policy = tta.Compose([tta.HorizontalFlip(), ODD_SCALES, tta.Rotate([10])])
    result = Segment(
        lambda x: ((x[:, 0] > 0.5).astype("int64") * 5).astype(dtype),
        policy,
        differentiable=gradients,
    )(x).numpy()
    assert result.dtype == dtype
    assert set(np.unique(result)) == {0, 5}
    assert (result == (x.numpy()[:, 0] > 0.5) * 5).mean() > 0.97


@pytest.mark.parametrize("mode", ["mean", "gmean", "min", "tsharpen"])
@pytest.mark.parametrize("model", [paddle.ones_like, identity])
def test_unseen_corners_and_fill_get_no_vote(mode, model):
    ones = np.ones((1, 1, 8, 8), "float32")
    close(Segment(model, tta.Rotate([45]), mode)(ones), ones, atol=1e-3)


def test_crops_rebuild_a_mask_if_they_cover_it():
    x = noise(1, 2, 4, 4)
    close(Segment(identity, aliases.ten_crop_transform(3, 3))(x), x)
    with pytest.raises(ValueError, match="16 pixels uncovered"):
        Segment(identity, aliases.five_crop_transform(2, 2))(noise(1, 1, 6, 6))


def test_a_crop_larger_than_the_image_raises_before_the_model_runs():
    model = Recorder()
    with pytest.raises(ValueError, match="6 x 6 is larger"):
        tta.ClassificationTTAWrapper(model, tta.FiveCrops(6, 6))(noise(1, 1, 4, 4))
    assert not model.shapes


def test_zoom_keeps_the_size():
    model = Recorder()
    assert tuple(Segment(model, tta.Zoom([0.5, 2]))(noise(1, 1, 8, 8)).shape) == (1, 1, 8, 8)
    assert model.shapes == [(1, 1, 8, 8)] * 3


def test_padding_to_a_multiple():
    x, model = noise(1, 1, 10, 10), Recorder()
    close(
        Segment(model, tta.Scale([0.75]), pad_to_multiple=8)(x),
        Segment(identity, tta.Scale([0.75]))(x),
    )
    assert model.shapes == [(1, 1, 16, 16), (1, 1, 8, 8)]


def test_channels_last():
    x, policy = noise(2, 3, 5, 7), tta.Compose([tta.Rotate90([90]), ODD_SCALES])

    def model(image):
        return positional(image.transpose([0, 3, 1, 2])).transpose(0, 2, 3, 1)

    result = Segment(model, policy, activation="softmax", data_format="NHWC")(
        x.transpose(0, 2, 3, 1)
    )
    close(result.transpose([0, 3, 1, 2]), Segment(positional, policy, activation="softmax")(x))


@pytest.mark.parametrize("ids", [False, True])
def test_sided_classes_swap_on_reflections(ids):
    def model(x):
        left = np.broadcast_to(np.arange(6) < 3, (1, 4, 6))
        return (
            np.where(left, 0, 2) if ids else np.stack([left, 0 * left, ~left], 1).astype("float32")
        )

    wrapper = Segment(model, tta.HorizontalFlip(), flip_pairs=[(0, 2)], weights=[1, 2])
    close(wrapper(noise(1, 1, 4, 6)), model(None))


def test_fill_does_not_leak():
    zeros = np.zeros((1, 1, 180, 240), "float32")
    close(Segment(identity, tta.Rotate([20], fill=255))(zeros), zeros, atol=2e-3)


def test_a_label_is_not_a_mask():
    with pytest.warns(UserWarning, match="SegmentationTTAWrapper"):
        tta.ClassificationTTAWrapper(identity, aliases.hflip_transform())(noise(1, 3, 4, 4))
    with pytest.raises(ValueError, match=r"shape is \[1, 3\]"):
        Segment(lambda x: x.mean([2, 3]), aliases.hflip_transform())(noise(1, 3, 4, 4))
