"""The output of segmentation models."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeVar

from ..arrays import Array
from .kind import Answer, Context
from .maps import BoundMap, Map
from .scored import BoundScores, Classified, Scored

ScoreMapKind = TypeVar("ScoreMapKind", bound="ScoreMap")


@dataclass(frozen=True, repr=False)
class ScoreMap(Map, Scored):
    """A map that an activation applies to."""


@dataclass(frozen=True, repr=False)
class Mask(ScoreMap, Classified):
    """Scores or class ids per pixel, `[B, C, H, W]` or `[B, H, W]`, at any stride.

    >>> import numpy as np, patta as tta
    >>> _, flip = tta.aliases.hflip_transform()
    >>> flip.deaugment(np.array([[[0, 0, 1]]]), tta.Mask(flip_pairs=[(1, 2)])).tolist()
    [[[2, 0, 0]]]

    `channels_last` says where the classes lie. Unless it is given, that is read from a saved
    model's graph, or else is as in the image. The other options are those of `Label`.
    """

    def bind(self, context: Context) -> BoundMask:
        return BoundMask(self, context)


class BoundScoreMap(BoundMap[ScoreMapKind], BoundScores[ScoreMapKind]):
    def is_class_axis(self, axis: int, ndim: int) -> bool:
        return ndim == len(self.context.size) + 2 and axis in (1, ndim - 1)

    def read(self, answer: Answer) -> Array:
        return BoundScores.read(self, answer)

    def describe(self, x: Array) -> str:
        return BoundScores.describe(self, x)


class BoundMask(BoundScoreMap[Mask]):
    def finish_measure(self, x: Array) -> Array:
        return self.finish(x) if self.classes.independent and not self.holds_ids else x[:, 0]
