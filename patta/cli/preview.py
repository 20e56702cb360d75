"""`patta preview`."""

from __future__ import annotations

import math
from pathlib import Path

import cv2
import numpy as np

from .. import api, arrays
from ..support.atomic import replacing
from . import pictures, terminal
from . import policy as policies
from .images import encode, read_image
from .preprocessing import Normalize
from .store import check_target

SIDE = 256  # Of the plain image on the sheet.
MOST_VIEWS = 100


def run(
    image: Path,
    policy: str,
    out: Path,
    mean: str | None,
    std: str | None,
    max_pixels: int,
    overwrite: bool,
) -> None:
    check_target(out, (".png", ".jpg"), overwrite, [image])
    if policies.is_file(policy):
        views = api.load_policy(policy, lambda x: x).transforms
    else:
        views = policies.of_aliases(policy)
    if len(views) > MOST_VIEWS:
        raise ValueError(f"A sheet holds {MOST_VIEWS} views, but this policy has {len(views)}.")
    normalize = Normalize.from_flags(mean, std)
    factor, offset = normalize.terms(3)
    x = normalize(read_image(image, max_pixels))[None]
    zoom = SIDE / max(x.shape[2:])  # One for all views, so that their sizes can be compared.
    cells = []
    for index, (transformer, view) in enumerate(zip(views, views.views)):
        shown = (arrays.to_numpy(transformer.augment_image(x))[0] - offset) / factor
        height, width = shown.shape[1:]
        size = [max(round(side * zoom), 1) for side in (width, height)]
        small = cv2.resize(
            pictures.as_rgb(np.moveaxis(shown, 0, -1)), size, interpolation=cv2.INTER_AREA
        )
        name = view.name.replace(" + ", "\n+ ")
        cells.append((f"{index}: {name} ({height} x {width})", small))
    columns = len(cells) if len(cells) <= 5 else math.ceil(math.sqrt(len(cells)))
    with replacing(out) as draft:
        draft.write_bytes(encode(pictures.sheet(cells, columns), out.suffix))
    terminal.say(f"{out} shows {len(cells)} view(s).")
