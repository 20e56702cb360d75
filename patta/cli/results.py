"""Turns a wrapper's answer for one image into rows and pictures, in the image's own pixels."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from .. import arrays, functional
from ..merging.confidence import Prediction
from . import pictures
from .batches import Item
from .images import encode
from .job import Job
from .options import ResultOptions, Task
from .preprocessing import Frame
from .store import PICTURE_FOLDERS, Row

Result = tuple[list[Row], dict[str, bytes]]


@dataclass(frozen=True)
class Results:
    job: Job
    options: ResultOptions

    @property
    def folders(self) -> list[str]:
        """Where the pictures go."""
        masks = self.job.task is Task.segment
        used = (masks, self.options.overlay, masks and self.options.uncertainty)
        return list(itertools.compress(PICTURE_FOLDERS, used))

    def of(self, item: Item, answer: Prediction) -> Result:
        """The rows of the table, and the content of each picture by its path."""
        if answer.value.size and not np.isfinite(answer.value.max()):
            raise ValueError(f"The model's output for {item.sample.path} is not finite.")
        if self.job.task is Task.segment:
            return self._mask(item, answer)
        read = {Task.classify: self._classes, Task.keypoints: self._points}
        rows = read.get(self.job.task, self._boxes)(item.frame, answer)
        if not self.options.overlay:
            return rows, {}
        return rows, _overlay(item, pictures.with_rows(item.extra, rows))

    def _scores(self, x: np.ndarray) -> np.ndarray:
        """With classes first. A lone yes-or-no score becomes classes 0 and 1."""
        if len(x) > 1:
            return x
        if not 0 <= x.min() <= x.max() <= 1:
            raise ValueError(
                "The model gives one score, not one for each class. If it is a logit, pass "
                "--activation sigmoid."
            )
        return np.concatenate([1 - x, x])

    def _named(self, label: int | None) -> Row:
        names = self.job.class_names
        if names and label is not None and not 0 <= label < len(names):
            raise ValueError(f"The model gives class {label}, but {len(names)} classes have names.")
        name = {"name": None if label is None else names[label]} if names else {}
        return {"class": label, **name}

    def _mask(self, item: Item, answer: Prediction) -> Result:
        x = self._planes(answer.value)
        if arrays.is_float(x):
            ids = arrays.argmax(_restored(self._scores(x), item.frame, "linear")[None], 1)[0, 0]
        elif len(x) == 1 and 0 <= x.min() <= x.max() < 2**16:
            ids = _restored(x, item.frame, "nearest")[0]
        else:
            raise ValueError("A model that returns integers must give one map of ids in 0..65535.")
        ids = ids.astype("uint8" if ids.max() < 256 else "uint16")
        path = f"masks/{item.sample.stem}.png"
        files = {path: encode(ids, ".png")}
        if self.options.overlay:
            files.update(_overlay(item, pictures.with_mask(item.extra, ids)))
        if self.options.uncertainty:
            entropy = answer.entropy if answer.entropy.ndim == 2 else self._planes(answer.entropy)
            entropy = entropy.reshape(-1, *entropy.shape[-2:]).max(0, keepdims=True)
            doubt = uncertainty(_restored(entropy, item.frame, "linear")[0])
            files[f"uncertainty/{item.sample.stem}.png"] = encode(doubt, ".png")
        return [{"mask": path}], files

    def _planes(self, x: np.ndarray) -> np.ndarray:
        return x[None] if x.ndim == 2 else np.moveaxis(x, -1, 0) if self.job.channels_last else x

    def _classes(self, frame: Frame, answer: Prediction) -> list[Row]:
        x = np.atleast_1d(answer.value.squeeze())
        if x.ndim > 1 or (x.size > 1 and not arrays.is_float(x)):
            raise ValueError(
                f"The model's output for an image has the shape {list(x.shape)}, which is neither "
                "class scores nor a class id. Is --task right?"
            )
        best: list[tuple[int, Any]] = [(int(x[0]), None)]
        if arrays.is_float(x):
            x, names = self._scores(x), self.job.class_names
            if names and len(names) != len(x):
                raise ValueError(f"The model has {len(x)} classes, but {len(names)} have names.")
            order = np.argsort(-x, kind="stable")[: self.options.top_k]
            best = [(int(label), _rounded(x[label])) for label in order]
        more = {}
        if self.options.uncertainty:
            more = {
                "entropy": _rounded(answer.entropy.max()),
                "agreement": _rounded(answer.agreement.min()),
                "views": int(answer.views_used),
            }
        return [
            {"rank": rank, **self._named(label), "score": score, **more}
            for rank, (label, score) in enumerate(best, 1)
        ]

    def _points(self, frame: Frame, answer: Prediction) -> list[Row]:
        width = 2 if answer.value.ndim == 1 else answer.value.shape[-1]
        points = answer.value.reshape(-1, width)
        factor, offset = self.job.point_terms(frame)
        columns = dict(zip("xy", (points[:, :2] * factor + offset).T))
        if width > 2:
            columns["score"] = points[:, 2]
        if self.options.uncertainty:
            spread = answer.std.reshape(-1, width)[:, :2] * factor
            columns.update(x_std=spread[:, 0], y_std=spread[:, 1])
        return [
            {"point": index, **{name: _rounded(column[index]) for name, column in columns.items()}}
            for index in range(len(points))
        ]

    def _boxes(self, frame: Frame, answer: Prediction) -> list[Row]:
        boxes = answer.value[answer.value[:, 1] >= self.options.min_score]
        corners = (boxes[:, 2:] * np.tile(frame.scale, 2)).clip(0, frame.size[::-1] * 2)
        columns = ("score", "x1", "y1", "x2", "y2")
        rows = [
            {**self._named(int(box[0])), **dict(zip(columns, map(_rounded, (box[1], *at))))}
            for box, at in zip(boxes, corners)
            if at[0] < at[2] and at[1] < at[3]
        ]
        # A row of blanks tells an image without objects from one that was left out.
        return rows or [{**self._named(None), **dict.fromkeys(columns)}]


def uncertainty(entropy: np.ndarray) -> np.ndarray:
    """0 for a sure pixel, 128 for a tie of two classes, and towards 255 for a tie of many."""
    return cv2.convertScaleAbs(1 - np.exp(-entropy), alpha=255)


def _restored(planes: np.ndarray, frame: Frame, interpolation: str) -> np.ndarray:
    """Maps of the input, at any stride, without its padding and at the image's size."""
    if planes.shape[1:] != frame.padded:
        planes = functional.resize(planes[None], frame.padded, interpolation)[0]
    return planes[:, : frame.size[0], : frame.size[1]]


def _overlay(item: Item, pixels: np.ndarray) -> dict[str, bytes]:
    return {f"overlays/{item.sample.stem}.jpg": encode(pixels, ".jpg")}


def _rounded(value: Any) -> float:
    return float(f"{value:.6g}")
