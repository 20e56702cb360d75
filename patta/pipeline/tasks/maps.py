"""What the tasks share that give values for each pixel, and write a file for each image."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from ...kinds.maps import BoundMap
from ..feed import Item
from ..journal import Row
from ..result import Result, Task, Values, rounded


class MapTask(Task[BoundMap[Any]]):
    options: ClassVar[tuple[str, ...]] = ("tile",)
    folder: ClassVar[str]
    suffix: ClassVar[str]  # Of the files that it writes.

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
