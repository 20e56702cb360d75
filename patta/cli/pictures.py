"""Overlays and contact sheets."""

from __future__ import annotations

import colorsys
import math
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .store import Row

# Steps of the golden ratio keep neighbouring classes' hues apart. Class 0 is black.
COLOURS = np.array(
    [(0, 0, 0), *(colorsys.hsv_to_rgb(i * 0.618034 % 1, 0.75, 255) for i in range(255))], "uint8"
)
DRAWN_SCORE = 0.5

_GAP, _LINE = 8, 18


def as_rgb(pixels: np.ndarray) -> np.ndarray:
    """Any `[H, W, C]` image in 0..255 as three bytes a pixel."""
    colours = pixels[..., :3] if pixels.shape[2] > 1 else pixels.repeat(3, 2)
    return np.ascontiguousarray(colours.clip(0, 255).round(), "uint8")


def with_mask(pixels: np.ndarray, ids: np.ndarray) -> np.ndarray:
    return cv2.addWeighted(as_rgb(pixels), 0.5, COLOURS[ids.astype("uint8")], 0.5, 0)


def with_rows(pixels: np.ndarray, rows: Sequence[Row]) -> np.ndarray:
    """An image with its points, its likelier boxes or its classes drawn on it."""
    image = Image.fromarray(as_rgb(pixels))
    draw, unit = ImageDraw.Draw(image), max(min(image.size) // 200, 1)
    font = ImageFont.load_default(8 + 4 * unit)
    for place, row in enumerate(rows):
        colour = tuple(COLOURS[1 + (row.get("point") or row.get("class") or 0) % 255].tolist())
        if "point" in row:
            x, y, reach = row["x"], row["y"], 2 * unit
            draw.ellipse((x - reach, y - reach, x + reach, y + reach), colour)
            continue
        corner = (unit, place * (10 + 4 * unit))
        if "x1" in row:
            if (row["score"] or 0) < DRAWN_SCORE:
                continue
            corner = (row["x1"], row["y1"])
            draw.rectangle((*corner, row["x2"], row["y2"]), outline=colour, width=unit)
        score = "" if row["score"] is None else f" {row['score']:.2f}"
        text = f"{row.get('name') or row['class']}{score}"
        draw.text(corner, text, colour, font, stroke_width=1, stroke_fill="black")
    return np.asarray(image)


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
