"""`Image`, `Vectors`, and kinds of a user's own."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from paddle import nn
from policy_support import GEOMETRY, ODD, naive_policies, naive_views
from support import Replay, centroid, close, identity, noise, positional, smooth

import patta as tta
from patta.base import Bound, Output, Undone

D4 = tta.aliases.d4_transform()


def test_an_8_bit_image_is_averaged_and_not_put_to_a_vote():
    model = Replay(*(np.full((1, 1, 2, 2), level, "uint8") for level in (250, 250, 10)))
    close(
        tta.TTAWrapper(model, tta.Add([1, 2]), tta.Image())(noise(1, 1, 2, 2)),
        np.full((1, 1, 2, 2), 170),
    )


@given(naive_policies(), ODD, ODD)
def test_an_image_equals_a_naive_loop(parts, height, width):
    x, policy = noise(2, 3, height, width), tta.Compose([transform for transform, _ in parts])
    expected = np.nanmean(list(naive_views(parts, x)), 0)
    close(tta.TTAWrapper(positional, policy, tta.Image())(x), expected, atol=1e-4)


@given(st.lists(st.sampled_from(GEOMETRY[:6]), min_size=1, max_size=3), ODD, ODD, st.booleans())
def test_a_magnified_image_comes_back(parts, height, width, tiled):
    def triple(x):
        return np.asarray(x).repeat(3, 2).repeat(3, 3)

    x, model = noise(1, 2, height, width), tta.Tiled(triple, 16) if tiled else triple
    close(tta.TTAWrapper(model, tta.RandomViews(parts, 3), tta.Image())(x), triple(x))


def spot(height, width, at):
    rows, columns = np.indices((height, width)) + 0.5
    return np.exp(-((columns - at[0]) ** 2 + (rows - at[1]) ** 2) / 4).astype("float32")[None, None]


def flow(before, after):
    """How far the spot moved, on every pixel."""
    moved = (centroid(after) - centroid(before))[:, 0]
    return np.broadcast_to(moved[..., None, None], (*moved.shape, *before.shape[2:]))


@given(
    st.lists(st.sampled_from(GEOMETRY), min_size=1, max_size=4, unique=True),
    ODD,
    ODD,
    st.integers(0, 99),
)
def test_exact_flow_comes_back_from_any_view(parts, height, width, seed):
    before, after = (
        spot(height, width, (width / 2 + x, height / 2 + y)) for x, y in [(-1, 1), (2, -1)]
    )
    for view in list(tta.RandomViews(parts, 2, seed))[1:]:
        wrapper = tta.TTAWrapper(flow, tta.Views([[], view]), tta.Vectors(), weights=[1e-6, 1])
        found = wrapper(before, tta.Spatial(after, image=True))
        close(found[0, :, height // 2, width // 2], [3, -2], atol=0.2)


def gradient(x):
    """Of the first channel, x first."""
    x = np.asarray(x)
    return np.stack(np.gradient(x[:, 0], axis=range(1, x.ndim - 1))[::-1], 1)


@given(ODD, ODD)
def test_vectors_equal_a_naive_loop(height, width):
    x = noise(1, 2, height, width)
    mirrored = positional(x[..., ::-1])[..., ::-1] * np.reshape([-1, 1], (2, 1, 1))
    right, down = np.rot90(positional(np.rot90(x, 1, (2, 3))), -1, (2, 3))[0]
    expected = (positional(x) + mirrored + np.stack([-down, right])) / 3
    policy = tta.OneOf([tta.HorizontalFlip(), tta.Rotate90([90])])
    close(tta.TTAWrapper(positional, policy, tta.Vectors())(x), expected)


def test_vectors_in_volumes_tiles_ensembles_and_the_manual_loop():
    volume, x = noise(1, 1, 5, 6, 7), noise(1, 1, 9, 12)
    turns = [tta.DepthFlip(), tta.Rotate90([90], axes=(-3, -1))]
    close(tta.TTAWrapper(gradient, turns, tta.Vectors())(volume), gradient(volume))
    ramp = np.indices((9, 12)).transpose(1, 2, 0).astype("float32")[None, None] @ np.float32([2, 5])
    model = tta.Tiled(tta.Ensemble([gradient, gradient]), (9, 9))
    close(tta.TTAWrapper(model, D4, tta.Vectors())(ramp), gradient(ramp))
    for view in D4:
        close(view.deaugment(gradient(view.augment_image(x)), tta.Vectors()), gradient(x))


def test_unit_vectors_keep_their_length_beside_other_channels():
    def normals(x):
        return np.ones((1, 1, *x.shape[2:]), "float32") * np.float32([7, 0.8, 0.6])[:, None, None]

    kind = tta.Vectors(channels=[2, 1], unit=True)
    wrapper = tta.TTAWrapper(
        normals, [tta.HorizontalFlip(), tta.Scale([2])], kind, weights=[0, 0, 0, 1]
    )
    close(wrapper(noise(1, 1, 4, 4))[0, :, 0, 0], [7, 0.8, -0.6])
    with pytest.raises(ValueError, match=r"channels=\(0, 1\)"):
        tta.TTAWrapper(normals, D4, tta.Vectors())(noise(1, 1, 4, 4))


@pytest.mark.parametrize("kind", [tta.Image(), tta.Vectors(), tta.Vectors(unit=True)], ids=repr)
def test_dense_kinds_are_exported(tmp_path, kind):
    net = nn.Sequential(nn.Conv2D(3, 8, 3, padding=1), nn.PixelShuffle(2))
    policy = tta.OneOf([tta.HorizontalFlip(), tta.Rotate90([90]), tta.Scale([1.5], "linear")])
    wrapper, x = tta.TTAWrapper(net, policy, kind), smooth(2, 3, 21, 34)
    close(tta.load_model(tta.export(wrapper, tmp_path, [None, 3, None, None]))(x), wrapper(x), 1e-3)


@dataclass(frozen=True)
class Signed(Output):
    """A map whose sign a mirror changes, such as the curl of a flow."""

    def bind(self, context):
        return BoundSigned(self, context)


class BoundSigned(Bound):
    def undo(self, x, route):
        value, seen = route.undo_dense(x, route.trail[0])
        return Undone(-value if route.view.reflects else value, seen)


def handed(x):
    """The cross product of the two channels' slopes."""
    (ay, ax), (by, bx) = (np.gradient(np.asarray(x)[:, channel], axis=(1, 2)) for channel in (0, 1))
    return (ax * by - ay * bx)[:, None]


def test_a_users_kind_works_everywhere():
    x = noise(3, 2, 9, 12)
    wrapper = tta.TTAWrapper(handed, D4, Signed())
    close(wrapper(x), handed(x))
    close(wrapper.predict(x).std, 0 * handed(x))
    merger = tta.base.Merger()
    for view in D4:
        merger.append(view.deaugment(handed(view.augment_image(x)), Signed()))
    close(merger.result, handed(x))

    ramps = np.indices((9, 12), "float32")[None]
    close(tta.TTAWrapper(tta.Tiled(handed, 5), D4, Signed())(ramps), handed(ramps))
    close(tta.Tiled(identity, 5, outputs=Signed())(x), x)

    def nearness(prediction, target):
        return -np.abs(prediction - target).max()

    report = tta.evaluate(wrapper, [(x, handed(x))], metric=nearness)
    close([report.baseline, report.score], [0, 0])
