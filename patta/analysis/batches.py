"""Reads labelled data one batch at a time."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any, NamedTuple

import numpy as np

from .. import arrays
from ..support.progress import bar


class Batch(NamedTuple):
    images: Any
    targets: list[Any]  # One for each image.
    names: list[str] | None
    start: int  # How many images came before.


def read(data: Iterable[Any], title: str, progress: bool) -> Iterator[Batch]:
    if not isinstance(data, Iterable) or isinstance(data, (str, bytes)):
        raise TypeError(
            "data must be an iterable of (images, targets) batches, such as a DataLoader, not "
            f"{type(data).__name__}."
        )
    start, total = 0, None
    with contextlib.suppress(TypeError, ValueError):  # A DataLoader of a stream raises the latter.
        total = len(data) if isinstance(data, Sized) else None
    with bar(title, total, progress) as advance:
        for given in data:
            batch = _checked(given, start)
            start += len(batch.targets)
            yield batch
            advance()


def _checked(batch: Any, start: int) -> Batch:
    if not isinstance(batch, (list, tuple)) or len(batch) not in (2, 3):
        raise TypeError(
            "Each batch of data must be (images, targets) or (images, targets, names), not this "
            f"{type(batch).__name__}. For a single batch, pass [(images, targets)]."
        )
    images, targets, names = (*batch, None)[:3]
    pixels: Any = images.get("image") if isinstance(images, Mapping) else images
    if not arrays.is_array(pixels) or pixels.ndim not in (4, 5):
        given = f"of shape {list(pixels.shape)}" if arrays.is_array(pixels) else type(pixels)
        raise ValueError(
            f"The images of a batch must be an array such as [B, C, H, W], not {given}. Put a "
            "Dataset in a DataLoader."
        )
    targets = [arrays.to_numpy(x) if arrays.is_array(x) else x for x in _listed(targets)]
    names = None if names is None else [str(name) for name in _listed(names)]
    for what, values in (("targets", targets), ("names", names)):
        if values is not None and len(values) != len(pixels):
            raise ValueError(f"A batch has {len(pixels)} images, but {len(values)} {what}.")
    return Batch(images, targets, names, start)


def _listed(values: Any) -> list[Any]:
    if arrays.is_array(values):
        return list(np.atleast_1d(arrays.to_numpy(values)))
    return list(values) if isinstance(values, (list, tuple, range)) else [values]
