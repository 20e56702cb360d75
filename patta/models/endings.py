"""What a saved graph shows of its outputs."""

from __future__ import annotations

from typing import NamedTuple


class Argmax(NamedTuple):
    """How a model turns its scores into class ids."""

    axis: int  # Of the scores, counted from 0.
    keepdim: bool
    dtype: str


class Ending(NamedTuple):
    """One output. None stands for what the graph does not show."""

    activation: str | None = None  # "softmax" or "sigmoid", if the scores have been through it.
    class_axis: int | None = None  # Of the scores, counted from 0.
    argmax: Argmax | None = None  # The last step, which was cut off to reach the scores.
