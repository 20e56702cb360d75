"""`patta demo`: the whole way from training to a measured gain, on shapes that it draws itself."""

from __future__ import annotations

import tempfile
import warnings
from pathlib import Path

import cv2
import numpy as np
import yaml

from .. import api, arrays
from ..arrays.compat import paddle
from ..pipeline import drawing
from ..pipeline.images import write_image
from ..pipeline.preprocessing import Normalize
from . import terminal

CLASSES = ("background", "disc", "triangle", "bar")
SIDE = 64
STEPS, BATCH = 150, 12
TEST_IMAGES = 100

_normalize = Normalize((0.5,), (0.5,), 1 / 255)  # PaddleSeg's default.
_OUTLINES = {
    1: np.exp(2j * np.pi * np.arange(24) / 24) * 0.8,
    2: np.exp(2j * np.pi * np.arange(3) / 3) * 1.2,
    3: np.array([1.4 + 0.28j, -1.4 + 0.28j, -1.4 - 0.28j, 1.4 - 0.28j]),
}


def scene(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A noisy image and its mask. Colour says nothing of a class, and no way is up."""
    image = cv2.resize(rng.uniform(20, 100, (3, 3, 3)), (SIDE, SIDE))
    mask = np.zeros((SIDE, SIDE), "uint8")
    for quarter in rng.permutation([1 + 1j, 1 + 3j, 3 + 1j, 3 + 3j])[:3]:
        label = int(rng.integers(1, len(CLASSES)))
        centre = quarter * SIDE / 4 - (0.5 + 0.5j) + complex(*rng.uniform(-4, 4, 2))
        points = centre + _OUTLINES[label] * rng.uniform(9, 13) * np.exp(2j * np.pi * rng.random())
        corners = [np.stack([points.real, points.imag], 1).round().astype("int32")]
        cv2.fillPoly(image, corners, rng.uniform(110, 240, 3).tolist())
        cv2.fillPoly(mask, corners, label)
    return drawing.as_rgb(image + rng.normal(0, 20, image.shape)), mask


def _as_batch(scenes: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    images, masks = zip(*scenes)
    return _normalize.apply(np.stack(images).transpose(0, 3, 1, 2)), np.stack(masks).astype("int64")


class Net(paddle.nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        nn, layers = paddle.nn, []
        for before, after, stride, gap in [(3, 12, 2, 1), (12, 24, 2, 1), *[(24, 24, 1, 2)] * 2]:
            convolution = nn.Conv2D(before, after, 3, stride, gap, gap, bias_attr=False)
            layers += [convolution, nn.BatchNorm2D(after), nn.ReLU()]
        self.body = nn.Sequential(*layers, nn.Conv2D(24, len(CLASSES), 1))

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        return paddle.nn.functional.interpolate(self.body(x), paddle.shape(x)[2:], mode="bilinear")


def _train(rng: np.random.Generator, prefix: Path) -> None:
    paddle.seed(0)
    net = Net()
    rate = paddle.optimizer.lr.CosineAnnealingDecay(0.02, STEPS)
    optimizer = paddle.optimizer.Adam(rate, parameters=net.parameters())
    with terminal.progress("Training", STEPS) as advance, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Paddle remarks on batch norm and on its own conversion.
        for _ in range(STEPS):
            images, masks = map(paddle.to_tensor, _as_batch([scene(rng) for _ in range(BATCH)]))
            paddle.nn.functional.cross_entropy(net(images), masks[:, None], axis=1).backward()
            optimizer.step()
            optimizer.clear_grad()
            rate.step()
            advance(1)
        net.eval()
        paddle.jit.save(net, str(prefix), [paddle.static.InputSpec([None, 3, None, None])])


def _picture(wrapper: api.TTAWrapper, scenes: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    images, masks = _as_batch(scenes)
    merged = wrapper.predict(images)
    doubts = map(drawing.doubt, arrays.to_numpy(merged.entropy))
    columns = {
        "input": [image for image, _ in scenes],
        "truth": drawing.COLOURS[masks],
        "plain prediction": drawing.COLOURS[arrays.to_numpy(wrapper.model(images)).argmax(1)],
        "with TTA": drawing.COLOURS[arrays.to_numpy(merged.value).argmax(1)],
        "uncertainty": [cv2.applyColorMap(x, cv2.COLORMAP_INFERNO)[..., ::-1] for x in doubts],
    }
    cells = [
        ("" if row else title, column[row].repeat(3, 0).repeat(3, 1))
        for row in range(len(scenes))
        for title, column in columns.items()
    ]
    return drawing.sheet(cells, len(columns))


def _write_data(folder: Path, scenes: list[tuple[np.ndarray, np.ndarray]]) -> None:
    names = [f"{index:03}.png" for index in range(len(scenes))]
    for part, contents in zip(("images", "labels"), zip(*scenes)):
        for name, pixels in zip(names, contents):
            write_image(folder / part / name, pixels)
    (folder / "val.txt").write_text("".join(f"images/{name} labels/{name}\n" for name in names))
    (folder / "classes.txt").write_text("".join(f"{name}\n" for name in CLASSES))
    steps = [{"type": "Normalize", "mean": [*_normalize.mean], "std": [*_normalize.std]}]
    (folder / "model/deploy.yaml").write_text(yaml.safe_dump({"Deploy": {"transforms": steps}}))


def run(out: Path | None) -> None:
    if out and out.exists() and any(out.iterdir()):
        raise FileExistsError(f"{out} is not empty. Choose another --out.")
    rng = np.random.default_rng(0)
    scenes = [scene(rng) for _ in range(TEST_IMAGES)]
    terminal.say(f"Training a small network to segment shapes, on {STEPS * BATCH:,} drawn images.")
    with tempfile.TemporaryDirectory(prefix="patta-") as scratch:
        folder = (out or Path(scratch)) / "model"
        _train(rng, folder / "model")
        model = api.load_model(folder)
    wrapper = api.SegmentationTTAWrapper(model, api.aliases.d4_transform())
    terminal.say(f"Scoring it on {TEST_IMAGES} others, plain and with 8 flips and turns.\n")
    data = [_as_batch(scenes[start : start + 10]) for start in range(0, len(scenes), 10)]
    terminal.say(api.evaluate(wrapper, data, class_names=CLASSES, progress=False))
    if out:
        _write_data(out, scenes)
        write_image(out / "demo.png", _picture(wrapper, scenes[:3]))
        terminal.say(f"\n{out} holds the model, the images, their labels and demo.png. Try:")
        terminal.say(f"  patta predict {out}/model {out}/images --tta d4 --out {out}/predicted")
