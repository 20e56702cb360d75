import warnings

import numpy as np
import paddle
import pytest
from support import Replay, brightest, centroid, close, identity, noise

import patta as tta
from patta import KeypointsTTAWrapper as Locate

pytestmark = pytest.mark.filterwarnings("ignore:A view mirrors")

POLICY = tta.Compose(
    [
        tta.aliases.d4_transform(),
        tta.HorizontalShift([0.3]),
        tta.VerticalShift([-0.45]),
        tta.Scale([3], "linear"),
    ]
)


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("scaled", [False, True])
def test_the_true_points_come_back(count, scaled):
    outputs = []

    def model(x):
        points = centroid(x) / (x.shape[:1:-1] if scaled else 1)
        outputs.append((paddle.to_tensor(points.reshape(2, -1), "float32"), points))
        return outputs[-1][0]

    x = np.zeros((2, count, 11, 17), "float32")
    for channel in range(count):
        x[0, channel, 2 + 4 * channel % 7, 3 + 5 * channel] = x[1, channel, 8 - channel, 14] = 1
    expected = model(x).numpy()
    close(Locate(model, POLICY, scaled=scaled)(x), expected, atol=0.02)
    for output, points in outputs:
        close(output, points.reshape(2, -1))


def test_the_manual_loop_takes_points_in_the_unit_square():
    x = noise(2, 3, 11, 17)
    for transformer in tta.Compose([tta.aliases.d4_transform(), tta.HorizontalShift([0.3])]):
        view = transformer.augment_image(x)
        points = transformer.deaugment_keypoints(brightest(view) / np.float32(view.shape[:1:-1]))
        close(points, brightest(x) / (17, 11))


def test_hooks_work_on_points_alone():
    points = paddle.to_tensor([[0.1, 0.3], [0.6, 1.0]])
    close(tta.HorizontalFlip().apply_deaug_keypoints(points, apply=True), [[0.9, 0.3], [0.4, 1]])
    close(tta.Rotate90([90]).apply_deaug_keypoints(points, angle=90), [[0.7, 0.1], [0, 0.6]])
    close(
        tta.HorizontalShift([0.2]).apply_deaug_keypoints(points, shifts=0.2), [[0.9, 0.3], [0.4, 1]]
    )
    close(tta.Scale([0.3]).apply_deaug_keypoints(points, scale=0.3), points)
    with pytest.raises(ValueError, match="needs the image's size"):
        tta.Rotate([9]).apply_deaug_keypoints(points, angle=9)


def test_no_shift_wraps_nothing():
    points = np.float32([[1.0, 0.5, -0.05, 0.5]])
    wrapper = Locate(lambda x: points, tta.HorizontalShift([0, 0.01]), scaled=True)
    close(wrapper(noise(1, 1, 8, 8)), points)


def test_pixel_centres_and_scores():
    x = noise(2, 3, 5, 7)

    def model(image):
        return np.concatenate([brightest(image) - 0.5, image.numpy().max((2, 3))[..., None]], -1)

    result = Locate(model, tta.aliases.d4_transform(), pixel_centers=True)(x)
    close(result, model(paddle.to_tensor(x)))


@pytest.mark.parametrize(
    ("transform", "swapped"),
    [
        (tta.HorizontalFlip(), True),
        (tta.Transpose(), True),
        (tta.Rotate90([180]), False),
        (tta.Rotate90([90]), False),
    ],
)
def test_pairs_swap_on_an_odd_number_of_reflections(transform, swapped):
    x = noise(1, 3, 5, 7)
    result = Locate(brightest, transform, flip_pairs=[(0, 2)], weights=[0, 1])(x)
    close(result, brightest(x)[:, ::-1] if swapped else brightest(x))


def test_pairs_are_checked_against_the_output():
    x = noise(1, 3, 5, 7)
    close(Locate(brightest, tta.HorizontalFlip(), flip_pairs=[])(x), brightest(x))
    with pytest.raises(ValueError, match=r"index 5.* only 3"):
        Locate(brightest, tta.HorizontalFlip(), flip_pairs=[(0, 5)])(x)


def test_a_view_has_no_say_on_a_point_outside_it():
    model = Replay([[[1.0, 1.0], [8.0, 8.0]]], [[[5.0, 5.0], [10.0, 8.0]]])
    close(Locate(model, tta.Zoom([2]))(noise(1, 1, 16, 16)), [[[1, 1], [8.5, 8]]])


def test_crops_and_votes_are_refused():
    with pytest.raises(ValueError, match="crops"):
        Locate(brightest, tta.aliases.five_crop_transform())
    with pytest.raises(ValueError, match="does not apply to Keypoints"):
        Locate(brightest, tta.HorizontalFlip(), "vote")


def pose_net(image):
    """Draws pixel x at cell x / 4."""
    (x, y), (height, width) = (brightest(image)[0, 0] - 0.5) / 4, image.shape[2:]
    rows, columns = np.indices((height // 4, width // 4))
    return np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 2).astype("float32")[None, None]


@pytest.mark.parametrize("shift", [True, 1])
def test_shift_aligns_a_flipped_heatmap(shift):
    x = np.zeros((1, 1, 4, 16), "float32")
    x[..., 0, 4] = 1
    for transformer in tta.aliases.hflip_transform():
        heatmap = pose_net(transformer.augment_image(x))
        assert transformer.deaugment(heatmap, tta.Heatmap(shift=shift)).argmax() == 1


def test_the_exact_shift_holds_for_turns_too():
    x = np.zeros((1, 1, 48, 64), "float32")
    x[..., 21, 30] = 1
    result = tta.TTAWrapper(pose_net, tta.aliases.d4_transform(), tta.Heatmap(shift=True))(x)
    close(centroid(result) - 0.5, [[[30 / 4, 21 / 4]]], atol=0.01)


def test_a_mirror_without_pairs_warns_once(tmp_path):
    x = noise(1, 3, 5, 7)
    tta.save_policy(Locate(brightest, "hflip", flip_pairs=[]), tmp_path / "policy.json")
    for wrapper, count in [
        (Locate(brightest, "d4"), 1),
        (tta.TTAWrapper(identity, "hflip", tta.Heatmap()), 1),
        (Locate(brightest, "d4", flip_pairs=[]), 0),
        (Locate(brightest, tta.Rotate90([180])), 0),
        (tta.load_policy(tmp_path / "policy.json", brightest), 0),
    ]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            wrapper(x)
            wrapper.predict(x)
        assert sum("flip_pairs=[]" in str(warning.message) for warning in caught) == count
