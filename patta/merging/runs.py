"""Masks as the lengths of their runs. As in COCO, those go down the columns, zeros first."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .patches import Patch


def of_patch(patch: Patch, size: Sequence[int]) -> np.ndarray:
    """The runs of a whole image's mask, in a time that follows the patch alone."""
    top, left, pixels = patch
    columns, rows = np.nonzero(np.diff(pixels.T, prepend=False, append=False))
    edges, counts = np.unique((left + columns) * size[0] + top + rows, return_counts=True)
    # A run that goes on in the next column ends and starts at one place.
    lengths = np.diff(edges[counts == 1], prepend=0, append=size[0] * size[1])
    return lengths if lengths[-1] else lengths[:-1]


def compressed(lengths: Sequence[int] | np.ndarray, size: Sequence[int]) -> dict[str, Any]:
    """COCO's `segmentation`, ready for JSON."""
    from pycocotools.mask import frPyObjects

    counts = frPyObjects({"counts": np.asarray(lengths).tolist(), "size": list(size)}, *size)
    return {"size": list(size), "counts": counts["counts"].decode()}


def of_segmentation(shape: dict[str, Any] | list[Any], size: Sequence[int]) -> dict[str, Any]:
    """The compressed runs of any `segmentation` in a COCO file: polygons, or runs."""
    from pycocotools.mask import frPyObjects, merge

    if isinstance(shape, dict):
        if tuple(shape["size"]) != tuple(size):
            raise ValueError(f"Its size is {size}, but a mask's is {tuple(shape['size'])}.")
        return compressed(shape["counts"], size) if isinstance(shape["counts"], list) else shape
    polygons = [polygon for polygon in shape if len(polygon) >= 6]
    return merge(frPyObjects(polygons, *size)) if polygons else compressed([math.prod(size)], size)


def as_text(lengths: np.ndarray) -> str:
    """Kaggle's form: the start and the length of each run of ones, with pixels counted from 1."""
    pairs = np.c_[np.cumsum(lengths)[:-1:2] + 1, lengths[1::2]]
    return " ".join(map(str, pairs.ravel().tolist()))


def of_text(text: str, size: Sequence[int]) -> np.ndarray:
    starts, lengths = np.array(text.split(), "int64").reshape(-1, 2).T
    edges = np.c_[starts, starts + lengths].ravel() - 1
    return np.diff(edges, prepend=0, append=size[0] * size[1])
