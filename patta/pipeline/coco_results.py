"""A table of results in COCO's format, with the ids that an annotation file gives."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from .inputs import Sample
from .journal import Row
from .labels import Coco, Entry
from .result import Task
from .tasks import check_options


class CocoResults:
    """It is made before the model runs, so that a file that does not fit fails at once."""

    def __init__(self, path: Path, task: Task, samples: Sequence[Sample]) -> None:
        check_options(type(task), ["coco"])
        self.task, self.coco = task, Coco(path, task)
        self.ids = self.coco.image_ids(samples)

    def entries(self, rows: Iterable[Row]) -> Iterator[Entry]:
        """A class that the file has no category for is left out."""
        for name, own in itertools.groupby(rows, lambda row: str(row["file"])):
            for entry in self.task.coco_entries(list(own)):
                if (category := self.coco.category_id(entry["category_id"])) is not None:
                    yield {"image_id": self.ids[name], **entry, "category_id": category}
