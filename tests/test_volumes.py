import numpy as np
import paddle
import pytest
from support import close, identity, noise, positional

import patta as tta
from patta import SegmentationTTAWrapper as Segment

pytestmark = pytest.mark.filterwarnings("ignore:A view mirrors")


def test_three_flips_make_eight_views():
    x, policy = noise(1, 1, 2, 3, 4), tta.aliases.flip3d_transform()
    assert len({t.augment_image(x).numpy().tobytes() for t in policy}) == 8
    close(Segment(identity, policy)(x), x)


@pytest.mark.parametrize("axes", [(-2, -1), (-3, -1), (-2, -3)])
def test_turns_in_any_plane_equal_numpys(axes):
    x = noise(2, 2, 3, 5, 7)
    policy = tta.Compose([tta.DepthFlip(), tta.Rotate90([90, 180], axes=axes), tta.Add([1])])
    views = [
        np.rot90(positional(np.rot90(x[:, :, ::step], k, axes) + add), -k, axes)[:, :, ::step]
        for step in (1, -1)
        for k in range(3)
        for add in (0, 1)
    ]
    close(Segment(positional, policy)(x), np.mean(views, 0))


@pytest.mark.parametrize("gradients", [False, True])
def test_scales_are_trilinear(gradients):
    def trilinear(x, size):
        return paddle.nn.functional.interpolate(x, size, mode="trilinear", data_format="NCDHW")

    x = paddle.to_tensor(noise(1, 2, 5, 7, 9), stop_gradient=not gradients)
    result = Segment(identity, tta.Scale([1.5], "linear"), differentiable=gradients)(x)
    close(result.numpy(), ((x + trilinear(trilinear(x, (7, 10, 13)), (5, 7, 9))) / 2).numpy())


def test_points_have_three_coordinates():
    def peak(x):
        return np.float32([[np.unravel_index(x.numpy().argmax(), x.shape[2:])[::-1]]])

    x = paddle.to_tensor(noise(1, 1, 3, 5, 7))
    policy = tta.Compose([tta.aliases.flip3d_transform(), tta.Rotate90([90], axes=(-3, -1))])
    close(tta.KeypointsTTAWrapper(peak, policy, pixel_centers=True)(x), peak(x))


@pytest.mark.parametrize(
    "transform",
    [tta.Rotate([9]), tta.Zoom([2]), tta.FiveCrops(), tta.AverageBlur([3]), tta.AdjustHue([0.1])],
)
def test_a_planar_transform_says_so(transform):
    with pytest.raises(ValueError, match=f"{type(transform).__name__} is 2-D only"):
        Segment(identity, transform)(noise(1, 3, 4, 4, 4))


def test_depth_needs_a_volume():
    with pytest.raises(ValueError, match="needs volumes"):
        Segment(identity, tta.DepthFlip())(noise(1, 3, 4, 4))


def by_side(axis):
    """Like a model of organs, it calls what lies in the first half of an axis left."""

    def model(x):
        x = np.asarray(x)
        is_left = np.indices(x.shape)[axis] < x.shape[axis] / 2
        return np.concatenate([1 - x, x * is_left, x * ~is_left], 1)

    return model


@pytest.mark.parametrize("axis", [-3, -2, -1])
def test_sided_classes_swap_when_their_axis_is_reversed(axis, tmp_path):
    x, model = noise(1, 1, 4, 6, 8), by_side(axis)
    others = [other for other in (-3, -2, -1) if other != axis]
    turns = [tta.Rotate90([90], axes=others), tta.Rotate90([180], axes=(axis, others[0]))]
    policy = [tta.aliases.flip3d_transform(), *turns]
    wrapper = Segment(model, policy, flip_pairs=[(1, 2)], side_axis=axis)
    close(wrapper(x), model(x))
    tta.save_policy(wrapper, tmp_path / "policy.json")
    close(tta.load_policy(tmp_path / "policy.json", model)(x), model(x))


def test_slices_take_a_side_axis_too():
    x, model = noise(1, 1, 6, 8), by_side(-1)
    policy = [tta.aliases.flip_transform(), tta.Rotate([180])]
    close(Segment(model, policy, flip_pairs=[(1, 2)], side_axis=-1)(x), model(x))


def test_sides_that_cannot_be_told_are_refused_before_the_model_runs():
    x, pairs = noise(1, 1, 4, 6, 8), {"flip_pairs": [(1, 2)]}
    close(Segment(by_side(-3), tta.DepthFlip(), **pairs)(x), by_side(-3)(x))
    with pytest.raises(ValueError, match="Say which: side_axis"):
        Segment(pytest.fail, "flip3d", **pairs)(x)
    with pytest.raises(ValueError, match="Say which: side_axis"):
        list(tta.aliases.flip3d_transform())[-1].deaugment(x, tta.Mask(**pairs))
    with pytest.raises(ValueError, match=r"Rotate90\(90\) leaves no way"):
        Segment(pytest.fail, tta.Rotate90([90]), side_axis=-1, **pairs)(x)
    with pytest.raises(ValueError, match="needs volumes"):
        Segment(pytest.fail, "hflip", side_axis=-3, **pairs)(x[0])
    with pytest.raises(ValueError, match="give those too"):
        tta.Mask(side_axis=-1)
