"""A table of results in COCO's format, with the ids that an annotation file gives."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from .inputs import Sample
from .journal import Row
from .labels.coco import Coco, Entry
from .result import Task
from .tasks import check_options


class CocoResults:
    """It is made before the model runs, so that a file that does not fit fails at once."""

    def __init__(self, path: Path, task: Task, samples: Sequence[Sample]) -> None:
        check_options(type(task), ["coco"])
        coco = Coco(path, task.class_names, task.has_classes)
        self.task, self.categories = task, coco.categories
        self.ids = {sample.name: coco.image_id(sample) for sample in samples}
        if not self.categories:
            raise ValueError(f"{path} has no categories, whose ids the results need.")
        for name in (name for name, key in self.ids.items() if key is None):
            raise ValueError(f"No file_name in {path} is that of the image {name}.")

    def entries(self, rows: Iterable[Row]) -> Iterator[Entry]:
        """A class that the file has no category for is left out."""
        for name, own in itertools.groupby(rows, lambda row: str(row["file"])):
            for entry in self.task.coco_entries(list(own)):
                if (category := self.categories.get(entry["category_id"])) is not None:
                    yield {"image_id": self.ids[name], **entry, "category_id": category}
