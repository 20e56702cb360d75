"""The samples and batches of PaddleSeg's data sets."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import arrays
from ..arrays.compat import paddle


def targets(item: Mapping[str, Any], is_sample: bool) -> Any:
    """The masks, which validation leaves at their own size, padded as the images were."""
    masks = arrays.to_numpy(item["label"])
    if "label" in paddle.utils.flatten(item.get("gt_fields", [])):
        return masks  # They went through the same transforms.
    padded = [_padded(mask, item, row) for row, mask in enumerate([masks] if is_sample else masks)]
    return padded[0] if is_sample else padded


def _padded(mask: np.ndarray, item: Mapping[str, Any], row: int) -> np.ndarray:
    """Each entry of "trans_info" has a transform's name and the size from before it."""
    steps = item.get("trans_info", [])
    sizes = [[arrays.to_numpy(side).flat[row] for side in size] for _, size, *_ in steps]
    whole = np.array(mask.shape[-2:], "float64")
    for (name, *_), before, after in zip(steps, sizes, [*sizes[1:], item["img"].shape[-2:]]):
        if np.ravel(name)[row] == "padding":
            whole *= np.divide(list(after), before)
    padded = np.ma.masked_all((*mask.shape[:-2], *whole.round().astype(int)), mask.dtype)
    padded[..., : mask.shape[-2], : mask.shape[-1]] = mask
    return padded
