"""What the tasks share that give values for each pixel, and write a file for each image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ...kinds.maps import BoundMap
from ...views.routes import Route
from ..feed import Item
from ..inputs import Sample
from ..journal import Row
from ..labels import files
from ..result import Labelling, Result, Task, Values, rounded


class MapTask(Task[BoundMap[Any]]):
    options: ClassVar[tuple[str, ...]] = ("tile",)
    folder: ClassVar[str]
    suffix: ClassVar[str]  # Of the files that it writes.
    label_suffixes: ClassVar[tuple[str, ...]]

    def read(self, x: np.ndarray, bound: BoundMap[Any], item: Item) -> Values:
        return x[0, 0] if x.shape[1] == 1 else x[0], None

    def rows(self, result: Result) -> list[Row]:
        planes = result.value.reshape(-1, *result.value.shape[-2:])
        return [
            {"channel": index, "min": rounded(x.min()), "max": rounded(x.max())}
            for index, x in enumerate(planes)
        ]

    def own_folders(self) -> list[str]:
        return [self.folder]

    def written(self, result: Result, stem: str) -> tuple[list[Row], dict[str, bytes]]:
        path = f"{self.folder}/{stem}{self.suffix}"
        return [{"result": path}], {path: self.content(result)}

    def rows_naming(self, path: str, result: Result) -> list[Row]:
        return [{"result": path}]

    def content(self, result: Result) -> bytes:
        raise NotImplementedError

    def labelled(self, given: Labelling) -> tuple[list[Sample], Sequence[str]]:
        return files.with_files(given.samples, given.labels, self.label_suffixes, "target"), ()

    def target(self, sample: Sample, route: Route, max_pixels: int) -> np.ndarray | None:
        if not isinstance(sample.label, str):
            return None
        target = self.read_target(sample.label, max_pixels)
        self.check_size(target.shape[-2:], route.trail[0])
        return files.with_margin(target, route)

    def check_size(self, target: Sequence[int], image: Sequence[int]) -> None:
        if target != image:
            raise ValueError(f"Its size is {image}, but its target's is {target}.")

    def read_target(self, path: str, max_pixels: int) -> np.ndarray:
        """`[C, H, W]` or `[H, W]`, in the terms of the model's output."""
        raise NotImplementedError
