import subprocess
import sys
from pathlib import Path

import numpy as np
import paddle
import pytest
from paddle import nn
from support import Classifier, SegNet, close, identity, noise, save, smooth

import patta as tta
from patta import ClassificationTTAWrapper as Classify
from patta import SegmentationTTAWrapper as Segment
from patta import aliases

FREE = [None, 3, None, None]
FLIP, D4 = aliases.hflip_transform(), aliases.d4_transform()
# A graph's cost grows faster than its views, so each test has only those that it needs.
TURNS = tta.OneOf([FLIP, tta.Transpose()])


def crops(places, *size):
    """Some of the four corners and the centre."""
    views = list(aliases.five_crop_transform(*size))
    return [views[place] for place in places]


class Ids(SegNet):
    def forward(self, x):
        return self.body(x).argmax(1)


class Pose(nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2D(3, 4, 4, 4)

    def forward(self, x):
        maps = self.conv(x)
        return {"maps": maps, "points": nn.functional.sigmoid(maps.mean([2, 3]))}


class ChannelsLast(SegNet):
    def forward(self, x):
        return self.body(x.transpose([0, 3, 1, 2])).transpose([0, 2, 3, 1])


COLOURS = tta.OneOf(
    [
        tta.Add([0.1]),
        tta.AdjustContrast([1.2]),
        tta.AdjustHue([0.1]),
        tta.AdjustSaturation([0.5], mean=0.5, std=2),
        tta.GaussianBlur([3]),
        tta.Sharpen([3]),
    ]
)
WARPS = [(tta.Rotate([20]), 20), (tta.Zoom([1.2]), 1.2), (tta.Translate([(0.1, -3)]), (0.1, -3))]
MOVES = [(tta.HorizontalShift([-0.3]), -0.3), (tta.Scale([1.3]), 1.3), (tta.Transpose(), True)]
SHRUNK = [(tta.Scale([0.7], "linear"), 0.7)]
POSE_KINDS = {
    "maps": tta.Heatmap(flip_pairs=[(0, 1)], shift=True),
    "points": tta.Keypoints(scaled=True, flip_pairs=[(0, 1)]),
}
WRAPPERS = {
    "flip": lambda: Segment(SegNet(), FLIP),
    "warps": lambda: Segment(SegNet(), tta.Views([[], WARPS]), "gmean", activation="softmax"),
    "moves": lambda: Segment(SegNet(), tta.Views([SHRUNK, MOVES]), pad_to_multiple=8),
    "crops": lambda: Segment(SegNet(), tta.Views([[], *crops([2, 4])]), "max"),
    "ids": lambda: Segment(Ids(), TURNS),
    "votes": lambda: Classify(Classifier(), tta.Views(crops([0, 2, 4], 24, 24)), "vote"),
    "colours": lambda: Classify(Classifier(), COLOURS, weights=range(1, 8)),
    "pose": lambda: tta.TTAWrapper(
        Pose(), tta.Views([[], [(tta.HorizontalFlip(), True), WARPS[0], *SHRUNK]]), POSE_KINDS
    ),
}


@pytest.mark.filterwarnings("error:.*slower path")
@pytest.mark.parametrize("name", WRAPPERS)
def test_the_saved_model_equals_the_wrapper_at_other_shapes(tmp_path, name):
    wrapper = WRAPPERS[name]()
    path = tta.export(wrapper, tmp_path / "tta", FREE)
    for model in (paddle.jit.load(str(tmp_path / "tta")), tta.load_model(path)):
        for x in (smooth(1, 3, 40, 72), smooth(3, 3, 90, 50)):
            outputs = (paddle.utils.flatten(f(paddle.to_tensor(x))) for f in (model, wrapper))
            for found, expected in zip(*outputs):
                assert found.shape == expected.shape
                assert np.isclose(found.numpy(), expected.numpy(), atol=5e-3).mean() > 0.995
    assert wrapper.model.training


@pytest.mark.parametrize("source", ["auto", "jit", "accelerated", "paddle2"])
def test_from_any_kind_of_model(tmp_path, source):
    if source in ("auto", "jit"):
        model = tta.load_model(save(SegNet(), tmp_path / "net"), source)
    else:
        paddle2 = Path(__file__).parent / "data/paddle2"
        model = tta.load_model(paddle2) if source == "paddle2" else tta.accelerate(SegNet())
    wrapper, x = Segment(model, TURNS), noise(3, 3, 10, 14)
    close(tta.load_model(tta.export(wrapper, tmp_path / "tta", FREE))(x), wrapper(x))


def test_channels_last_volumes_and_fixed_shapes(tmp_path):
    for wrapper, shape, x in [
        (
            Segment(ChannelsLast(), TURNS, data_format="NHWC"),
            [None, None, None, 3],
            noise(2, 8, 6, 3),
        ),
        (
            Segment(nn.Conv3D(1, 2, 1), [tta.DepthFlip(), tta.Scale([1.5], "linear")]),
            [None, 1, None, None, None],
            noise(1, 1, 4, 5, 6),
        ),
        (Segment(SegNet(), tta.GaussianNoise([0.1])), [2, 3, 8, 6], noise(2, 3, 8, 6)),
    ]:
        close(tta.load_model(tta.export(wrapper, tmp_path, shape))(x), wrapper(x))


def test_it_runs_without_patta(tmp_path):
    wrapper, x = Segment(SegNet(), D4), noise(3, 3, 10, 14)
    path = tta.export(wrapper, tmp_path / "tta", FREE)
    np.save(tmp_path / "x.npy", x)
    code = f"""
import sys, zlib; sys.modules["patta"] = None
import numpy as np, paddle
config = paddle.inference.Config("{path.name}", "tta.pdiparams")
config.disable_mkldnn()
predictor = paddle.inference.create_predictor(config)
predictor.get_input_handle("image").copy_from_cpu(np.load("x.npy"))
predictor.run()
np.save("y.npy", predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu())
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    close(np.load(tmp_path / "y.npy"), wrapper(x))


class Unfaithful(nn.Layer):
    def forward(self, x):
        return x + (0.0 if paddle.in_dynamic_mode() else 1.0)


class OnlyOneImage(nn.Layer):
    def forward(self, x):
        return x.mean([2, 3]).reshape([1, 3])


def test_a_free_side_must_be_shown_to_vary(tmp_path):
    with pytest.raises(ValueError, match=r"does not run on inputs of shape \[None, 3, 8, 8\]: ."):
        tta.export(Classify(OnlyOneImage(), FLIP), tmp_path, [None, 3, 8, 8])
    assert not list(tmp_path.iterdir())


def test_crops_that_are_larger_than_the_usual_trials(tmp_path):
    wrapper, x = Classify(Classifier(), tta.Views(crops([4], 448, 448))), smooth(1, 3, 450, 460)
    model = tta.load_model(tta.export(wrapper, tmp_path, FREE), "jit")
    close(model(paddle.to_tensor(x)), wrapper(x))


def test_a_failure_leaves_earlier_files_untouched(tmp_path):
    tta.export(Segment(SegNet(), FLIP), tmp_path / "tta", FREE)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(ValueError, match="nothing was saved"):
        tta.export(Segment(Unfaithful(), FLIP), tmp_path / "tta", FREE)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (lambda: Classify(Classifier(), FLIP, early_exit=True), "early_exit"),
        (lambda: tta.DetectionTTAWrapper(SegNet(), FLIP), "box fusion"),
        (lambda: Segment(SegNet(), FLIP, paddle.median), "merge_mode"),
        (lambda: Segment(SegNet(), tta.Lambda(identity)), "Lambda"),
        (lambda: Segment(identity, FLIP), "function as model"),
        (lambda: Segment(tta.Tiled(SegNet(), 8), FLIP), "Tiled"),
        (lambda: Segment(SegNet(), tta.GaussianNoise([1])), "GaussianNoise"),
    ],
)
def test_what_is_no_graph_is_refused_by_name(tmp_path, build, name):
    with pytest.raises(ValueError, match=name):
        tta.export(build(), tmp_path / "tta", FREE)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("build", "bad"),
    [
        (lambda: Classify(Classifier(), tta.Views(crops([0, 4], 32, 32))), noise(1, 3, 64, 24)),
        (lambda: Segment(SegNet(), tta.Views(crops([0, 2], 64, 64))), noise(1, 3, 64, 200)),
        (lambda: Segment(nn.LeakyReLU(), FLIP, "gmean"), -noise(1, 3, 64, 8)),
    ],
    ids=["crop too large", "gaps", "gmean of logits"],
)
def test_the_graph_fails_where_the_wrapper_would(tmp_path, build, bad):
    wrapper, good = build(), smooth(1, 3, 64, 80)
    path = tta.export(wrapper, tmp_path / "tta", [None, 3, 64, None])
    for model in (paddle.jit.load(str(tmp_path / "tta")), tta.load_model(path)):
        close(model(paddle.to_tensor(good)), wrapper(good), atol=1e-3)
        with pytest.raises(ValueError, match="shape"):
            model(paddle.to_tensor(bad))


class Change(SegNet):
    def forward(self, before, after):
        return self.body(before - 2 * after)


def test_a_model_of_two_images(tmp_path):
    wrapper = Segment(Change(), [tta.Rotate90([90]), tta.Add([0.3])])
    model = tta.load_model(tta.export(wrapper, tmp_path, [FREE, FREE]))
    before, after = noise(2, 3, 10, 14), noise(2, 3, 10, 14, seed=1)
    close(model(before, after), wrapper(before, tta.Spatial(after, image=True)))


class Rounding(nn.Layer):
    """Its graph is a little off, as when a GPU picks another kernel and multiplies in TF32."""

    def forward(self, x):
        return x * (1 if paddle.in_dynamic_mode() else 1.008)


def test_the_check_allows_for_the_rounding_of_a_gpu(monkeypatch):
    wrapper = Segment(Rounding(), FLIP)
    with pytest.raises(ValueError, match="results differ"):
        tta.export(wrapper, "model", [1, 3, 8, 8])
    monkeypatch.setattr(paddle, "get_device", lambda: "gpu:0")
    assert tta.export(wrapper, "model", [1, 3, 8, 8]).is_file()
