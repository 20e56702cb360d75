"""Draws a policy's views of one image."""

from __future__ import annotations

import math
from pathlib import Path

import cv2
import numpy as np

from .. import arrays
from ..storing.policy_files import load_views
from . import drawing
from .building import alias_text
from .images import read_image
from .preprocessing import Normalize

SIDE = 256  # Of the plain image on the sheet.
MOST_VIEWS = 100


def contact_sheet(image: Path, policy: str, normalize: Normalize, max_pixels: int) -> np.ndarray:
    views = load_views(policy) if alias_text.is_file(policy) else alias_text.of_aliases(policy)
    if len(views) > MOST_VIEWS:
        raise ValueError(f"A sheet holds {MOST_VIEWS} views, but this policy has {len(views)}.")
    factor, offset = normalize.terms(3)
    x = normalize.apply(read_image(image, max_pixels).transpose(2, 0, 1)[None])
    zoom = SIDE / max(x.shape[2:])  # One for all views, so that their sizes can be compared.
    cells = []
    for index, (transformer, view) in enumerate(zip(views, views.views)):
        shown = (arrays.to_numpy(transformer.augment_image(x))[0] - offset) / factor
        height, width = shown.shape[1:]
        size = [max(round(side * zoom), 1) for side in (width, height)]
        small = cv2.resize(
            drawing.as_rgb(np.moveaxis(shown, 0, -1)), size, interpolation=cv2.INTER_AREA
        )
        name = view.name.replace(" + ", "\n+ ")
        cells.append((f"{index}: {name} ({height} x {width})", small))
    columns = len(cells) if len(cells) <= 5 else math.ceil(math.sqrt(len(cells)))
    return drawing.sheet(cells, columns)
