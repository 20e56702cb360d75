import json
from pathlib import Path

import numpy as np
import pytest
from support import close, identity, noise, positional, softmax

import patta as tta

VERSION_1 = Path(__file__).parent / "data/policy-v1.json"

TONE = {"mean": [0.4, 0.5, 0.6], "std": 0.2, "value_range": (0, 1)}
TRANSFORMS = [
    tta.HorizontalFlip(),
    tta.VerticalFlip(),
    tta.DepthFlip(),
    tta.Transpose(),
    tta.Rotate90([90], axes=(-1, -2)),
    tta.HorizontalShift([0.2]),
    tta.VerticalShift(np.float32([0.3])),
    tta.Scale([1.5], "bilinear", True),
    tta.Resize([(8, 9)], (12, 14), "bicubic"),
    tta.FiveCrops(8, 9),
    tta.Rotate(limit=20, fill=0.5),
    tta.Translate([(2, 0.1)]),
    tta.Zoom([0.8], fill=1),
    tta.Add([0.3], **TONE),
    tta.Multiply([1.2]),
    tta.AdjustBrightness([1.2], **TONE),
    tta.AdjustContrast([1.2], pivot=0),
    tta.AdjustSaturation([0.5]),
    tta.AdjustHue([0.1]),
    tta.GaussianNoise([0.1], seed=3),
    tta.AverageBlur([(3, 5)]),
    tta.GaussianBlur([5], 0.7),
    tta.Sharpen([3]),
]


def reloaded(wrapper, folder):
    tta.save_policy(wrapper, folder / "policy.json")
    return tta.load_policy(folder / "policy.json", wrapper.model)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_1_keeps_its_meaning(encoding, tmp_path):
    path = tmp_path / "policy.json"
    path.write_bytes(VERSION_1.read_text("utf-8").replace("\n", "\r\n").encode(encoding))
    x = noise(2, 3, 5, 7)
    found = tta.load_policy(path, lambda x: {"mask": positional(x)})(x)["mask"]
    flipped = softmax(positional(x[..., ::-1]))[:, [1, 0, 2], :, ::-1]
    turned = softmax(positional((x[..., ::-1, ::-1] + 0.5).clip(0, 1)))[..., ::-1, ::-1]
    close(found, (3 * softmax(positional(x)) + 2 * flipped + turned) / 6)


def test_every_built_in_transform_is_covered():
    assert {type(t).__name__ for t in TRANSFORMS} == set(tta.transforms.__all__) - {"Lambda"}


@pytest.mark.parametrize("transform", TRANSFORMS, ids=lambda t: type(t).__name__)
def test_transforms_come_back_the_same(transform, tmp_path):
    wrapper = tta.SegmentationTTAWrapper(positional, transform)
    loaded = reloaded(wrapper, tmp_path)
    assert loaded.transforms.views == wrapper.transforms.views
    x = noise(1, 3, 4, 5, 6) if isinstance(transform, tta.DepthFlip) else noise(1, 3, 12, 14)
    close(loaded(x), wrapper(x), atol=0)


@pytest.mark.parametrize(
    ("outputs", "options"),
    [
        (tta.Label(), {"early_exit": 0.0, "weights": [2, 0.5], "max_batch": 3}),
        (tta.Boxes(merge_mode="nms", iou_threshold=0), {"pad_to_multiple": 32}),
        ({0: tta.Keypoints(scaled=True, pixel_centers=True)}, {"data_format": "NHWC"}),
        ((None, tta.Heatmap(shift=True), tta.Mask(activation="sigmoid")), {"merge_mode": "max"}),
        ([tta.Heatmap(shift=0.5, flip_pairs=[(0, 1)])], {}),
        ([tta.Mask(multi_label=True, threshold=[0.2, 1], channels_last=False), None], {}),
        (tta.Keypoints(scaled=1), {}),
        ([tta.Image(channels_last=True), tta.Vectors(channels=[2, 1], unit=True)], {}),
        ({"a": tta.Instances(score_floor=0.1), "b": tta.RotatedBoxes(merge_mode="nms")}, {}),
        (tta.Boxes(), {"merge_mode": "nms"}),
    ],
)
def test_outputs_and_options_come_back_the_same(outputs, options, tmp_path):
    wrapper = tta.TTAWrapper(identity, tta.HorizontalFlip(), outputs, **options)
    loaded = reloaded(wrapper, tmp_path)
    assert loaded.outputs == outputs
    assert {name: getattr(loaded, name) for name in options} == options


def test_code_is_refused_and_the_old_file_stays(tmp_path):
    class Zoom(tta.Zoom):
        pass

    path = tmp_path / "policy.json"
    path.write_text("old")
    for policy, mode in ((tta.Lambda(identity), "mean"), (Zoom([2]), "mean"), ([], identity)):
        with pytest.raises(ValueError, match="holds no code"):
            tta.save_policy(tta.SegmentationTTAWrapper(identity, policy, mode), path)
    assert path.read_text() == "old"


def step(**fields):
    return {"views": [{"steps": []}, {"steps": [fields]}]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version: this release of patta reads 1, not 2"),
        ({"merge": "mean"}, "merge: Extra"),
        ({"merge_mode": "maen"}, "merge_mode='maen'"),
        ({"views": []}, "views: "),
        ({"views": [{"weight": "2", "steps": []}]}, "views[0].weight"),
        ({"views": [{"weight": float("nan"), "steps": []}]}, "views[0].weight"),
        ({"outputs": [{"kind": "os.system"}]}, "outputs[0].kind"),
        ({"outputs": [{"kind": "Mask", "scaled": True}]}, "'scaled'"),
        ({"outputs": [{"kind": "Mask", "multi_label": "false"}]}, "multi_label must be true or"),
        ({"outputs": [{"kind": "Mask", "threshold": "0.5"}]}, "outputs[0]: threshold must be"),
        ({"outputs": [{"kind": "Mask", "treshold": 0.5}]}, "Did you mean 'threshold'"),
        ({"outputs": [{"kind": "Mask"}, {"kind": "Label"}]}, "outputs[0]: each"),
        (step(transform="os.system"), "views[1].steps[0]: transform='os.system'"),
        (step(transform="Lambda"), "transform='Lambda'"),
        (step(transform="Zoom"), "views[1].steps[0]: value is missing"),
        (step(transform="Zoom", value=-1), "views[1].steps[0]: A value of Zoom"),
        (step(transform="Zoom", value=2, options={"fil": 0}), "Did you mean 'fill'"),
        (step(transform="Zoom", value=2, options={"sigma": 1}), "'sigma'"),
    ],
)
def test_a_bad_field_is_named(change, message, tmp_path):
    path = tmp_path / "edited.json"
    path.write_text(json.dumps(json.loads(VERSION_1.read_text("utf-8")) | change))
    with pytest.raises(ValueError, match=r"edited\.json") as error:
        tta.load_policy(path, identity)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"outputs": [{"kind": "Keypoints", "scaled": 1}]}, tta.Keypoints(scaled=True)),
        ({"outputs": [{"kind": "Keypoints"}], "activation": "softmax"}, tta.Keypoints()),
        ({"outputs": [{"kind": "Boxes"}], "merge_mode": "max"}, tta.Boxes()),
    ],
)
def test_all_that_the_first_release_could_write_opens(fields, kind, tmp_path):
    path = tmp_path / "policy.json"
    path.write_text(json.dumps({"version": 1, "views": [{"steps": []}], **fields}))
    assert tta.load_policy(path, identity).outputs == kind


def test_a_deeply_nested_file_is_refused(tmp_path):
    (tmp_path / "policy.json").write_text("[" * 100_000 + "]" * 100_000)
    with pytest.raises(ValueError, match="levels deep"):
        tta.load_policy(tmp_path / "policy.json", identity)


def first_release():
    tone = {"mean": [0.4, 0.5, 0.6], "std": 0.2, "value_range": (0, 1)}
    transforms = [
        tta.HorizontalFlip(),
        tta.Rotate90([90], axes=(-1, -2)),
        tta.Scale([1.5], "bilinear", True),
        tta.Resize([(8, 9)], interpolation="bicubic"),
        tta.Translate([(2, 0.1)], fill=0.5),
        tta.AdjustContrast([1.2], pivot=0.5, **tone),
        tta.GaussianNoise([0.1], seed=3),
        tta.GaussianBlur([5], 0.7),
    ]
    outputs = (
        tta.Label(merge_mode="vote", flip_pairs=[(0, 1)]),
        tta.Mask(activation="sigmoid"),
        None,
        tta.Heatmap(shift=0.5),
        tta.Keypoints(scaled=True, pixel_centers=True),
        tta.Boxes(merge_mode="nms", iou_threshold=0.4),
    )
    options = {"merge_mode": "gmean", "activation": "softmax", "weights": list(range(1, 10))}
    options |= {"pad_to_multiple": 32, "data_format": "NHWC", "max_batch": 3}
    return tta.OneOf(transforms), outputs, options


def release_2_1():
    outputs = [
        tta.Mask(multi_label=True, threshold=[0.2, 0.7], channels_last=False),
        tta.Label(threshold=0.3),
        tta.Image(value_range=None),
        tta.Image(value_range=(0, 255), channels_last=True),
        tta.Vectors(channels=[2, 1], unit=True),
        tta.Instances(score_floor=0.1),
        tta.RotatedBoxes(iou_threshold=0.3),
        None,
    ]
    return tta.OneOf([tta.FiveCrops(8, 9), tta.AdjustHue([0.1], bgr=True)]), outputs, {}


@pytest.mark.parametrize(("name", "saved"), [("first", first_release), ("2.1", release_2_1)])
def test_the_files_that_earlier_releases_wrote_open_whole(name, saved, tmp_path):
    path, (policy, outputs, options) = VERSION_1.with_name(f"policy-{name}.json"), saved()
    loaded = tta.load_policy(path, identity)
    assert (loaded.transforms.views, loaded.outputs) == (policy.views, outputs)
    assert {name: getattr(loaded, name) for name in options} == options
    tta.save_policy(loaded, tmp_path / "again.json")
    assert tta.load_policy(tmp_path / "again.json", identity).outputs == outputs
