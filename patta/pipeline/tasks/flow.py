"""A vector for each pixel, as optical flow gives for a pair of images."""

from __future__ import annotations

import numpy as np

from ...kinds.vectors import Vectors
from ...models.programs import Program
from .. import drawing, images
from ..options import option
from ..result import Result
from .maps import MapTask


class Flow(MapTask):
    name, kind_type = "flow", Vectors
    folder, suffix = "flow", ".flo"

    @classmethod
    def check_outputs(cls, program: Program, kind: Vectors) -> None:
        shape = program.output_shapes[0]
        if len(shape) == 4 and shape[1] > 2 and shape[-1] != 2 and not kind.channels:
            raise ValueError(
                f"Flow has 2 channels, x and y, but the model gives {shape[1]}. Is "
                f"{option('task')} right? If two of them are the flow, give a policy file whose "
                "kind is such as Vectors(channels=(0, 1))."
            )

    def _vectors(self, result: Result) -> np.ndarray:
        return result.value[list(self.kind.channels or (0, 1))]

    def content(self, result: Result) -> bytes:
        return images.as_flo(self._vectors(result))

    def draw(self, result: Result) -> np.ndarray:
        return drawing.directions(self._vectors(result))
