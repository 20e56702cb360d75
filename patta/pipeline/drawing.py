"""Draws each task's result on its image, and contact sheets."""

from __future__ import annotations

import colorsys
import math
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .. import arrays
from ..merging.patches import Patch
from ..policies.policy import Views
from .preprocessing import Normalize
from .tasks import Decoded, Task, magnified
from .tasks.classify import Classify
from .tasks.maps import Flow, Matte, Restore
from .tasks.objects import Detect
from .tasks.points import PointTask
from .tasks.segment import Segment

# Steps of the golden ratio keep neighbouring classes' hues apart. Class 0 is black.
COLOURS = np.array(
    [(0, 0, 0), *(colorsys.hsv_to_rgb(i * 0.618034 % 1, 0.75, 255) for i in range(255))], "uint8"
)

DRAWN_SCORE = 0.5  # The least score of a box that is drawn, unless `min_score` is given.

_GAP, _LINE = 8, 18  # Of a contact sheet, in pixels.
_SHEET_SIDE = 256  # Of the plain image on a sheet of views.
_MAX_SHEET_VIEWS = 100
_GREEN = np.array([0, 177, 64], "float32")


def draw(task: Task, image: np.ndarray, decoded: Decoded) -> np.ndarray:
    """An RGB picture of a result. `image` is its `[H, W, C]` input in 0..255."""
    if isinstance(task, Classify):
        return _with_classes(task, image, decoded)
    if isinstance(task, Detect):
        return _with_boxes(task, image, decoded)
    if isinstance(task, PointTask):
        return _with_points(image, decoded.value)
    value = decoded.value
    if decoded.valid is not None:
        value = value * magnified(decoded.valid, value)
    if isinstance(task, Segment):
        return _with_mask(image, value)
    if isinstance(task, Matte):
        return _on_green(image, task.pixels(value, image).clip(0, 255))
    if isinstance(task, Restore):
        return as_rgb(task.pixels(value, image))
    if isinstance(task, Flow):
        return _directions(task.vectors(value))
    return _heat(value if value.ndim == 2 else value[0])


def _caption(task: Task, class_id: int, score: float | None) -> str:
    name = task.class_columns(class_id).get("name", class_id)
    return str(name) if score is None else f"{name} {score:.2f}"


def _with_classes(task: Classify, image: np.ndarray, decoded: Decoded) -> np.ndarray:
    canvas = Canvas(image)
    for place, (class_id, score) in enumerate(task.ranking(decoded)):
        canvas.line(class_id, place, _caption(task, class_id, score))
    return canvas.pixels()


def _with_boxes(task: Detect, image: np.ndarray, decoded: Decoded) -> np.ndarray:
    is_drawn = decoded.value[:, 1] >= (task.options.min_score or DRAWN_SCORE)
    if decoded.objects is not None:
        image = _with_patches(image, list(decoded.objects.select(is_drawn).patches()))
    canvas = Canvas(image)
    for class_id, score, *corners in decoded.value[is_drawn].tolist():
        canvas.box(int(class_id), corners, _caption(task, int(class_id), score))
    return canvas.pixels()


def _with_points(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    canvas = Canvas(image)
    for index, (x, y) in enumerate(points.tolist()):
        canvas.point(index, x, y)
    return canvas.pixels()


def as_rgb(pixels: np.ndarray) -> np.ndarray:
    """Any `[H, W, C]` image in 0..255 as three bytes a pixel."""
    colours = pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., [0, 0, 0]]
    return np.ascontiguousarray(colours.clip(0, 255).round(), "uint8")


def _with_mask(pixels: np.ndarray, ids: np.ndarray) -> np.ndarray:
    if ids.ndim == 3:  # Where independent classes overlap, the last one shows.
        ids = (ids * np.arange(1, len(ids) + 1, dtype="uint16")[:, None, None]).max(0)
    return cv2.addWeighted(as_rgb(pixels), 0.5, COLOURS[ids.astype("uint8")], 0.5, 0)


def _with_patches(pixels: np.ndarray, patches: Sequence[Patch]) -> np.ndarray:
    """Each object's mask in a colour of its own, with the first on top."""
    tinted = as_rgb(pixels).copy()
    for number, (top, left, mask) in reversed(list(enumerate(patches))):
        tinted[top : top + mask.shape[0], left : left + mask.shape[1]][mask] = _colour(number)
    return cv2.addWeighted(as_rgb(pixels), 0.5, tinted, 0.5, 0)


def _on_green(pixels: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """The foreground before a green screen. `alpha` is `[H, W, 1]` in 0..255."""
    share = np.atleast_3d(cv2.resize(alpha, pixels.shape[1::-1])) / np.float32(255)
    return as_rgb(as_rgb(pixels) * share + _GREEN * (1 - share))


def _heat(values: np.ndarray) -> np.ndarray:
    """From dark for the lowest value to bright for the highest."""
    levels = as_rgb((values - values.min())[..., None] * (255 / (np.ptp(values) or 1)))
    return np.ascontiguousarray(cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO)[..., ::-1])


def _directions(vectors: np.ndarray) -> np.ndarray:
    """Of `[2, H, W]`: the hue shows the direction, and the length shows as distance from white."""
    length, degrees = cv2.cartToPolar(
        *np.ascontiguousarray(vectors, "float32"), angleInDegrees=True
    )
    colours = np.dstack([degrees, length / (length.max() or 1), np.ones_like(length)])
    return as_rgb(cv2.cvtColor(colours, cv2.COLOR_HSV2RGB) * 255)


class Canvas:
    """An image to draw points, boxes and captions on, in a colour for each number."""

    def __init__(self, pixels: np.ndarray) -> None:
        self.image = Image.fromarray(as_rgb(pixels))
        self.pen, self.unit = ImageDraw.Draw(self.image), max(min(self.image.size) // 200, 1)
        self.font = ImageFont.load_default(8 + 4 * self.unit)

    def point(self, number: int, x: float, y: float) -> None:
        reach = 2 * self.unit
        self.pen.ellipse((x - reach, y - reach, x + reach, y + reach), _colour(number))

    def box(self, number: int, corners: list[float], text: str) -> None:
        """Two opposite corners, or all four in order."""
        shape = self.pen.rectangle if len(corners) == 4 else self.pen.polygon
        shape(corners, outline=_colour(number), width=self.unit)
        self._write(number, (corners[0], corners[1]), text)

    def line(self, number: int, place: int, text: str) -> None:
        self._write(number, (self.unit, place * (10 + 4 * self.unit)), text)

    def _write(self, number: int, corner: tuple[float, float], text: str) -> None:
        self.pen.text(corner, text, _colour(number), self.font, stroke_width=1, stroke_fill="black")

    def pixels(self) -> np.ndarray:
        return np.array(self.image)


def _colour(number: int) -> tuple[int, ...]:
    return tuple(COLOURS[1 + number % 255].tolist())


def doubt(entropy: np.ndarray) -> np.ndarray:
    """0 for a sure pixel, 128 for a tie of two classes, and towards 255 for a tie of many."""
    return cv2.convertScaleAbs(1 - np.exp(-entropy), alpha=255)


def sheet(cells: Sequence[tuple[str, np.ndarray]], columns: int) -> np.ndarray:
    """RGB images in a grid, each under its caption."""
    font = ImageFont.load_default(14)
    lines = [line for caption, _ in cells for line in caption.splitlines()]
    widths = [*(x.shape[1] for _, x in cells), *(math.ceil(font.getlength(s)) for s in lines)]
    width, height = max(widths) + _GAP, max(x.shape[0] for _, x in cells) + _GAP
    rows = [cells[start : start + columns] for start in range(0, len(cells), columns)]
    heads = [_LINE * max(len(caption.splitlines()) for caption, _ in row) for row in rows]
    size = (columns * width + _GAP, len(rows) * height + sum(heads) + _GAP)
    page = Image.new("RGB", size, "white")
    top = _GAP
    for row, head in zip(rows, heads):
        for column, (caption, pixels) in enumerate(row):
            left = _GAP + column * width
            ImageDraw.Draw(page).text((left, top), caption, "black", font)
            page.paste(Image.fromarray(pixels), (left, top + head))
        top += head + height
    return np.asarray(page)


def sheet_of_views(image: np.ndarray, policy: Views, normalize: Normalize) -> np.ndarray:
    """A policy's views of an RGB image, as a model with this normalisation would see them."""
    if len(policy) > _MAX_SHEET_VIEWS:
        raise ValueError(
            f"A sheet holds {_MAX_SHEET_VIEWS} views, but this policy has {len(policy)}."
        )
    factor, offset = normalize.terms(3)
    x = normalize.apply(image.transpose(2, 0, 1)[None])
    zoom = _SHEET_SIDE / max(x.shape[2:])  # One for all views, so that their sizes can be compared.
    cells = []
    for index, (transformer, view) in enumerate(zip(policy, policy.views)):
        planes = (arrays.to_numpy(transformer.augment_image(x))[0] - offset) / factor
        height, width = planes.shape[1:]
        size = [max(round(side * zoom), 1) for side in (width, height)]
        small = cv2.resize(as_rgb(np.moveaxis(planes, 0, -1)), size, interpolation=cv2.INTER_AREA)
        name = view.name.replace(" + ", "\n+ ")
        cells.append((f"{index}: {name} ({height} x {width})", small))
    columns = len(cells) if len(cells) <= 5 else math.ceil(math.sqrt(len(cells)))
    return sheet(cells, columns)
