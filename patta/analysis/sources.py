"""A wrapper comes with its data, and a pipeline with the files that it is to read."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Union, cast

from ..pipeline.images import Location
from ..pipeline.inputs import Locations, as_paths
from ..pipeline.labelled import Labelled
from ..pipeline.pipeline import Pipeline
from ..wrappers import TTAWrapper
from .batches import Data

DataOrFiles = Union[Data, Locations]


class Opened(NamedTuple):
    wrapper: TTAWrapper
    data: Data
    class_names: Sequence[str] | None


def opened(
    given: TTAWrapper | Pipeline,
    data: DataOrFiles,
    labels: Location | None,
    class_names: Sequence[str] | None,
) -> Opened:
    if not isinstance(given, Pipeline):
        if labels is not None:
            raise ValueError("labels= names files, so it needs a Pipeline in place of the wrapper.")
        return Opened(given, data, class_names)
    files = data if isinstance(data, Labelled) else given.labelled(_paths(data), labels)
    return Opened(given.wrapper, files, files.class_names if class_names is None else class_names)


def _paths(data: DataOrFiles) -> list[Path]:
    try:
        return as_paths(cast(Locations, data))
    except TypeError as error:
        raise TypeError(
            f"A Pipeline is scored on files. {error} For batches that are preprocessed already, "
            "pass pipeline.wrapper."
        ) from None
