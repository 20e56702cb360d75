"""The metrics of images and vectors, against plain computations."""

import numpy as np
import pytest
from analysis_support import HFLIP
from cli_support import write
from skimage.color import rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from support import close

import patta as tta

TILT = np.linspace(-0.1, 0.1, 19, dtype="float32")  # An error that a mirror cancels.


def images(count=12, channels=3):
    return np.random.default_rng(0).uniform(0.2, 0.8, (count, channels, 13, 19)).astype("float32")


def evaluate(model, kind, data, policy=HFLIP, **options):
    return tta.evaluate(tta.TTAWrapper(model, policy, kind), [data], progress=False, **options)


@pytest.mark.parametrize("top", [1, 255])
def test_images_are_scored_as_scikit_image_scores_them(top):
    x, kind = images() * top, tta.Image(value_range=(0, top))
    report = evaluate(lambda x: x.numpy() + TILT * top, kind, (x, x))
    pairs = list(zip(x, x + TILT * top))
    window = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 0}
    expected = {
        "psnr": np.mean([peak_signal_noise_ratio(*pair, data_range=top) for pair in pairs]),
        "ssim": np.mean([structural_similarity(*p, data_range=top, **window) for p in pairs]),
        "neg_mae": -np.abs(TILT).mean() * top,
    }
    found = {name: report.metrics[name]["baseline"] for name in expected}
    assert found == pytest.approx(expected, rel=1e-4)
    assert (report.score, report.verdict, report.fixed) == (100, "helps", 12)


def test_quantities_have_an_absolute_error_on_their_labelled_pixels(tmp_path):
    x = images(channels=1) * 80
    targets = x[:, 0].copy()
    targets[..., :10] = np.nan
    with pytest.raises(ValueError, match="value_range"):
        evaluate(lambda x: x, tta.Image(), (x, targets))
    kind = tta.Image(value_range=None)
    report = evaluate(lambda x: x.numpy() + TILT, kind, (x, targets), metric="mae")
    assert report.baseline == pytest.approx(-TILT[10:].mean(), abs=1e-5)
    tta.save_policy(tta.TTAWrapper(lambda x: x, HFLIP, kind), tmp_path / "policy.json")
    assert not tta.load_policy(tmp_path / "policy.json", lambda x: x).outputs.value_range


def test_a_view_is_scored_on_what_it_saw_and_a_wrong_layout_is_named():
    x = images()
    report = evaluate(lambda x: x, tta.Image(), (x, x), tta.aliases.five_crop_transform())
    assert [view["score"] for view in report.views] == [100] * 6
    with pytest.raises(ValueError, match=r"layout .* \[3, 13, 19\]"):
        evaluate(lambda x: x, tta.Image(), (x, x.transpose(0, 2, 3, 1)))


def test_the_end_point_error_is_in_the_targets_pixels():
    def model(x):
        return np.ones((len(x), 2, 13, 19), "float32") * np.float32([3, 4])[:, None, None]

    x = images()
    report = evaluate(model, tta.Vectors(), (x, np.zeros((12, 2, 13, 19))))
    assert (report.baseline, report.score, report.verdict) == (-5, -4, "helps")
    assert evaluate(model, tta.Vectors(), (x, np.zeros((12, 2, 26, 38)))).baseline == -10


def test_tune_finds_the_view_that_helps_an_image():
    x = images(40)
    wrapper = tta.TTAWrapper(lambda x: x.numpy() + TILT, tta.aliases.flip_transform(), tta.Image())
    tuned = tta.tune(wrapper, [(x, x)], progress=False)
    np.testing.assert_allclose(tuned(x).numpy(), x, atol=1e-6)


def papers_scores(found, target, border):
    """From `[H, W, 3]` in 0..1."""
    inner = slice(border, -border or None)
    pair = [rgb2ycbcr(x.clip(0, 1))[inner, inner, 0] for x in (found, target)]
    window = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 255}
    return peak_signal_noise_ratio(*pair, data_range=255), structural_similarity(*pair, **window)


def enlarged(x, factor):
    return np.asarray(x).repeat(factor, -1).repeat(factor, -2)


@pytest.mark.parametrize(("factor", "border"), [(1, 0), (3, 3)])
@pytest.mark.parametrize("tiled", [False, True])
def test_psnr_y_and_ssim_y_are_of_luma_without_the_border(factor, border, tiled):
    x = images(1)
    found = enlarged(x, factor)
    errors = np.random.default_rng(1).normal(size=found.shape) * [[[0.01]], [[0.03]], [[0.05]]]
    target = (found + errors).clip(0, 1).astype("float32")
    target[..., 0] = 0

    def model(x):
        return enlarged(x, factor)

    model = tta.Tiled(model, 8) if tiled else model
    report = evaluate(model, tta.Image(), (x, target), metric="psnr_y")
    expected = papers_scores(found[0].transpose(1, 2, 0), target[0].transpose(1, 2, 0), border)
    close([report.baseline, report.metrics["ssim_y"]["baseline"]], expected, 1e-4)
    close(report.views[1]["score"], report.baseline)


@pytest.mark.parametrize("bgr", [False, True])
def test_a_pipelines_luma_follows_its_order_of_channels(tmp_path, bgr):
    pixels = (255 * images(1)[0]).astype("uint8")
    target = enlarged(pixels, 2)
    target[2] //= 2
    for folder, planes in {"in": pixels, "large": target}.items():
        write(tmp_path / folder / "a.png", planes.transpose(1, 2, 0))
    options = {"task": "restore", "mean": 0, "std": 1, "bgr": bgr}
    pipeline = tta.Pipeline(lambda x: enlarged(x, 2), "none", **options)
    report = tta.evaluate(pipeline, tmp_path / "in", labels=tmp_path / "large")
    expected = papers_scores(
        *(x.transpose(1, 2, 0) / 255 for x in (enlarged(pixels, 2), target)), 2
    )
    close([report.metrics[name]["score"] for name in ("psnr_y", "ssim_y")], expected, 1e-4)


def test_padding_changes_no_score_of_an_image():
    x = images(2)
    target = enlarged(x + TILT, 2)
    pad = [(0, 0), (0, 0), (0, 3), (0, 5)]
    padded = np.pad(x, pad), np.pad(target, np.multiply(pad, 2), constant_values=np.nan)
    plain, other = (
        evaluate(lambda x: enlarged(x, 2), tta.Image(), d) for d in ((x, target), padded)
    )
    close(*([x["baseline"] for x in report.metrics.values()] for report in (other, plain)))
