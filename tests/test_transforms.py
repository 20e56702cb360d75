import pickle

import cv2
import numpy as np
import paddle
import pytest
from support import brightest, close, identity, noise, resized, smooth

import patta as tta
from patta import functional as F

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def per_plane(function):
    return lambda x: np.array([[function(plane) for plane in image] for image in x])


def per_image(function):
    return lambda x: np.array([function(i.transpose(1, 2, 0).copy()).transpose(2, 0, 1) for i in x])


def affine(angle=0, zoom=1, move=(0, 0)):
    def warp(plane):
        height, width = plane.shape
        matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), angle, zoom)
        matrix[:, 2] += move
        return cv2.warpAffine(plane, matrix, (width, height))

    return per_plane(warp)


def turn_hue(image):
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
    hsv[..., 0] = (hsv[..., 0] + 0.2 * 360) % 360
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)


def desaturate(image):
    return (image + cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None]) / 2


def nearest(x, size):
    rows, columns = (((np.arange(n) + 0.5) * o / n).astype(int) for n, o in zip(size, x.shape[2:]))
    return x[:, :, rows][..., columns]


ORACLES = [
    (tta.HorizontalFlip(), True, lambda x: x[..., ::-1]),
    (tta.VerticalFlip(), True, lambda x: x[..., ::-1, :]),
    (tta.Transpose(), True, lambda x: x.swapaxes(2, 3)),
    *[(tta.Rotate90([90]), 90 * k, lambda x, k=k: np.rot90(x, k, (2, 3))) for k in (-1, 1, 2, 7)],
    (tta.HorizontalShift([0.3]), 0.3, lambda x: np.roll(x, 12, 3)),
    (tta.VerticalShift([0.3]), -0.3, lambda x: np.roll(x, -11, 2)),
    (tta.Scale([1.3]), 1.3, lambda x: nearest(x, (48, 53))),
    (tta.Scale([0.6], "linear"), 0.6, lambda x: resized(x, (22, 24))),
    (tta.Scale([2], "bicubic"), 2, lambda x: resized(x, (74, 82), cv2.INTER_CUBIC)),
    (tta.Resize([(1, 50)], interpolation="bilinear"), (1, 50), lambda x: resized(x, (1, 50))),
    (tta.FiveCrops(5, 8), "right-top", lambda x: x[..., :5, -8:]),
    (tta.Rotate([20]), 20, affine(angle=20)),
    (tta.Zoom([0.7]), 0.7, affine(zoom=0.7)),
    (tta.Translate([(3, -0.1)]), (3, -0.1), affine(move=(3, -3))),
    (tta.Add([2]), 2, lambda x: x + 2),
    (tta.Multiply([0.5]), 0.5, lambda x: x / 2),
    (tta.AdjustBrightness([3], value_range=(0, 1)), 3, lambda x: np.minimum(3 * x, 1)),
    (tta.AdjustContrast([2]), 2, lambda x: 2 * x - x.mean((1, 2, 3), keepdims=True)),
    (tta.AdjustContrast([2], pivot=74), 2, lambda x: 2 * x - 74),
    (tta.AdjustSaturation([0.5]), 0.5, per_image(desaturate)),
    (tta.AdjustHue([0.2]), 0.2, per_image(turn_hue)),
    (tta.AverageBlur([(5, 3)]), (5, 3), per_plane(lambda p: cv2.blur(p, (5, 3)))),
    (tta.GaussianBlur([5]), 5, per_plane(lambda p: cv2.GaussianBlur(p, (5, 5), 1))),
    (
        tta.GaussianBlur([3], (2, 1)),
        (3, 7),
        per_plane(lambda p: cv2.GaussianBlur(p, (3, 7), 2, None, 1)),
    ),
    (tta.Sharpen([3]), 3, per_plane(lambda p: 10 * p - 9 * cv2.blur(p, (3, 3)))),
]
each_transform = pytest.mark.parametrize(
    ("transform", "value", "oracle"), ORACLES, ids=[t.describe(v) for t, v, _ in ORACLES]
)


def augment(transform, value, x):
    return transform.apply_aug_image(x, **{transform.pname: value})


@each_transform
@pytest.mark.parametrize("gradients", [False, True], ids=["host kernels", "Paddle kernels"])
def test_matches_its_oracle_and_leaves_the_input_alone(transform, value, oracle, gradients):
    x = smooth(2, 3, 37, 41)
    given = paddle.to_tensor(x, stop_gradient=not gradients)
    result = augment(pickle.loads(pickle.dumps(transform)), value, given)
    close(result.numpy(), oracle(x), atol=2e-2 if "fill" in vars(transform) else 1e-4)
    close(given.numpy(), x, atol=0)
    assert result.stop_gradient != gradients


@each_transform
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "uint8", "int64"])
def test_keeps_the_dtype(transform, value, oracle, dtype):
    x = paddle.to_tensor(smooth(1, 3, 37, 41) * 100).astype(dtype)
    result = augment(transform, value, x)
    expected = augment(transform, value, x.astype("float32")).numpy()
    assert result.dtype == x.dtype
    expected = expected.clip(0, 255) if dtype == "uint8" else expected
    np.testing.assert_allclose(result.astype("float32").numpy(), expected, atol=2, rtol=0.01)


@each_transform
def test_batch_mates_and_memory_layout_do_not_matter(transform, value, oracle):
    x = noise(3, 3, 37, 41)
    strided = paddle.to_tensor(x.swapaxes(2, 3).copy()).transpose([0, 1, 3, 2])
    close(augment(transform, value, strided[1:2]), augment(transform, value, x).numpy()[1:2])


@pytest.mark.parametrize("mode", ["linear", "bicubic", "area"])
@pytest.mark.parametrize("aligned", [False, True])
def test_resizing_equals_paddles(mode, aligned):
    x = paddle.to_tensor(noise(2, 2, 7, 11))
    name = mode.replace("linear", "bilinear")
    expected = paddle.nn.functional.interpolate(
        x, (13, 5), mode=name, align_corners=aligned and mode != "area"
    )
    close(F.resize(x, (13, 5), mode, aligned), expected)


def test_identity_comes_first_when_left_out():
    assert tta.Rotate90([90, -90]).params == [0, 90, -90]
    assert tta.Scale([2, 1]).params == [2, 1]
    assert tta.Resize([[4, 4]], (8, 8)).params == [(8, 8), (4, 4)]
    assert tta.GaussianBlur([3]).params == [1, 3]
    assert tta.Rotate(limit=30).params == [0, -30, 30]


def test_five_crops_come_in_order():
    x = np.arange(20.0).reshape(1, 1, 4, 5)
    corners = [crop_fn(x)[0, 0, 0, 0] for crop_fn in tta.FiveCrops(2, 3).params]
    kernels = (F.crop_lt, F.crop_lb, F.crop_rb, F.crop_rt, F.center_crop)
    assert corners == [crop(x, 2, 3)[0, 0, 0, 0] for crop in kernels] == [0, 10, 12, 2, 6]
    assert tta.FiveCrops(2, 3).apply_aug_image(x, crop_fn=lambda x: x[..., :1]).shape[-1] == 1


def test_crops_default_to_seven_eighths():
    shapes = {
        tuple(t.augment_image(noise(1, 3, 256, 64)).shape) for t in tta.aliases.ten_crop_transform()
    }
    assert shapes == {(1, 3, 224, 56)}


def test_brightness_neither_truncates_nor_clips():
    close(
        augment(tta.AdjustBrightness([1.1]), 1.1, np.float32([[-1, 0.5, 0.9]])),
        [[-1.1, 0.55, 0.99]],
    )


@pytest.mark.parametrize("level", [-1.5, 0.3, 200])
@pytest.mark.parametrize(
    "kind", [tta.AdjustContrast, tta.AverageBlur, tta.GaussianBlur, tta.Sharpen]
)
def test_a_flat_image_stays_flat(kind, level):
    x = np.full((1, 2, 5, 7), level, "float32")
    close(augment(kind([3]), 3, x), x)


@pytest.mark.parametrize(("dtype", "top"), [("uint8", 255), ("uint16", 65535)])
def test_integers_saturate(dtype, top):
    assert augment(tta.Add([10]), 10, np.full((1, 1, 1, 1), top - 5, dtype)).item() == top


@pytest.mark.parametrize("scale", [0.75, 1.25])
def test_nearest_scaling_does_not_drift(scale):
    ramp = np.tile(np.arange(64, dtype="float32"), (1, 1, 64, 1))
    *_, transformer = tta.Compose([tta.Scale([scale])])
    moved = transformer.deaugment_mask(transformer.augment_image(ramp)).numpy() - ramp
    assert np.abs(moved).mean() <= 0.3


@pytest.mark.parametrize(
    ("kind", "value"),
    [(tta.AdjustHue, 0.2), (tta.AdjustSaturation, 1.5), (tta.AdjustBrightness, 1.2)],
)
def test_colours_are_right_on_normalised_images(kind, value):
    x, mean, std = noise(2, 3, 5, 7), MEAN[:, None, None], STD[:, None, None]
    result = augment(kind([value], mean=MEAN, std=STD), value, (x - mean) / std)
    close(result, (augment(kind([value]), value, x).numpy() - mean) / std)


def test_noise_is_seeded():
    x = np.zeros((2, 3, 64, 64), "float32")
    first, again, other = (
        augment(tta.GaussianNoise([0.5], seed=s), 0.5, x).numpy() for s in (1, 1, 2)
    )
    close(first, again, atol=0)
    assert first.std() == pytest.approx(0.5, rel=0.03)
    assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.05


def test_lambda_takes_batches_or_single_images():
    x = noise(2, 3, 6, 7)
    blur = tta.Lambda(lambda image: cv2.blur(image, (3, 3)), per_image=True)
    close(augment(blur, True, x), per_plane(lambda p: cv2.blur(p, (3, 3)))(x))
    close(tta.SegmentationTTAWrapper(identity, tta.Lambda(lambda t: t.scale_(3)))(x), 2 * x)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: tta.Rotate90([45]), "multiples of 90, not 45"),
        (lambda: tta.Rotate90(90), "must be a list"),
        (lambda: tta.Scale([0]), "above 0"),
        (lambda: tta.Scale([float("nan")]), "finite"),
        (lambda: tta.Scale([2], "lineer"), "Did you mean 'linear'"),
        (lambda: tta.Resize([224, 224]), "sides"),
        (lambda: tta.Resize([]), "at least one"),
        (lambda: tta.HorizontalShift([10]), "fraction"),
        (lambda: tta.GaussianBlur([4]), "odd"),
        (lambda: tta.FiveCrops(0, 2), "crop_height"),
        (lambda: tta.Rotate(), "angles or limit"),
        (lambda: tta.Translate([3]), "right, down"),
        (lambda: tta.AdjustHue([30]), "between -0.5 and 0.5"),
        (lambda: tta.Add([1], std=0), "std"),
        (lambda: tta.Add([1], value_range=(1, 0)), "low, high"),
        (lambda: tta.Compose([tta.HorizontalFlip]), "Call it"),
    ],
)
def test_bad_options_raise_at_construction(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


def test_keypoint_kernels_follow_the_image_kernels():
    x, size = paddle.to_tensor(noise(2, 3, 5, 10)), np.float32([10, 5])
    points = paddle.to_tensor(brightest(x) / size)
    for name, args in [
        ("hflip", ()),
        ("vflip", ()),
        ("rot90", (1,)),
        ("rot90", (-1,)),
        ("hshift", (0.5,)),
        ("vshift", (-0.4,)),
    ]:
        moved = getattr(F, name)(x, *args)
        close(getattr(F, f"keypoints_{name}")(points, *args), brightest(moved) / moved.shape[:1:-1])


def test_laplacian_kernel():
    assert F.get_laplacian_kernel(3).tolist() == [[1, 1, 1], [1, -8, 1], [1, 1, 1]]
