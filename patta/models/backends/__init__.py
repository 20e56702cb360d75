"""The back ends that run a saved model, and what they have in common. This file needs no Paddle."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Callable, Protocol

import numpy as np

_PREAMBLE = (
    r"Exception from |In transformed code|Check '.* failed at |FrontEnd API failed|While validating"
)


class Predictor(Protocol):
    """A model that one back end has made ready to run."""

    def __call__(self, inputs: Sequence[np.ndarray], count: int) -> list[np.ndarray]:
        """The first `count` outputs, in memory of their own. The inputs are contiguous."""


Factory = Callable[[], Predictor]  # It can be pickled, so that the sandbox can call it first.


def first_line(error: BaseException) -> str:
    """The cause in one of Paddle's or OpenVINO's long messages."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    lines = [line for line in lines if not re.match(_PREAMBLE, line)]
    causes = [line for line in lines if re.match(r"\([A-Z]\w+\) |\w+(Error|Exception): ", line)]
    return (causes[-1:] or lines or [type(error).__name__])[0][:400]
