"""A vector for each pixel, as optical flow gives for a pair of images."""

from __future__ import annotations

import numpy as np

from ...kinds.vectors import Vectors
from .. import array_files, pictures
from ..results import Result
from .maps import MapTask


class Flow(MapTask):
    name, kind_type = "flow", Vectors
    folder, suffix, label_suffixes = "flow", ".flo", (".flo", ".npy")

    def _vectors(self, result: Result) -> np.ndarray:
        return result.value[list(self.kind.channels or (0, 1))]

    def content(self, result: Result) -> bytes:
        return array_files.as_flo(self._vectors(result))

    def draw(self, result: Result) -> np.ndarray:
        return pictures.directions(self._vectors(result))

    def read_target(self, path: str, max_pixels: int) -> np.ndarray:
        is_flo = path.lower().endswith(".flo")
        return array_files.read_flo(path) if is_flo else array_files.read_npy(path)
