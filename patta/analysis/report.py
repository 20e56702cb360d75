"""The result of `evaluate`, as text, JSON or a page."""

from __future__ import annotations

import dataclasses
import json
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..support import checks
from ..support.atomic import write_text
from . import page, tables
from .cases import Case


@dataclass(frozen=True, repr=False)
class Report:
    """`baseline` is the plain model's score and `score` the wrapper's, both by `metric`."""

    metric: str
    images: int
    baseline: float
    score: float
    interval: tuple[float, float]  # Of the gain.
    confidence: float
    verdict: str  # "helps", "hurts" or "cannot tell".
    fixed: int  # Images of which TTA gets more right.
    broken: int
    passes: float  # These three are means for an image.
    baseline_seconds: float
    seconds: float
    metrics: dict[str, dict[str, float]]
    classes: list[dict[str, Any]]
    calibration: dict[str, Any] | None
    views: list[dict[str, Any]]  # The baseline is first.
    sensitivity: dict[str, Any]
    cases: list[Case]

    @property
    def gain(self) -> float:
        return self.score - self.baseline

    @property
    def suggestions(self) -> list[dict[str, Any]]:
        """The transforms that follow from `sensitivity`, the largest spread first."""
        found = [
            {"class": line["name"], "quality": quality, "transform": line["suggestion"]}
            | {"fifths": line["fifths"], "std": line["std"]}
            for quality, split in self.sensitivity.items()
            for line in (split["overall"], *split["classes"])
            if line["suggestion"]
        ]
        return sorted(found, key=lambda line: -line["std"])

    def __repr__(self) -> str:
        return tables.as_text(tables.headline(self), tables.summary(self))

    def _repr_html_(self) -> str:
        return page.framed(self)

    def to_dict(self) -> dict[str, Any]:
        """Everything but the thumbnails, with None for a score that does not exist."""
        found = {**dataclasses.asdict(self), "gain": self.gain, "suggestions": self.suggestions}
        for case in found["cases"]:
            del case["thumbnail"]
        return _plain(found)

    def save(self, path: str | os.PathLike[str]) -> None:
        """As JSON or as one self-contained page, by the path's suffix."""
        suffix = checks.choice("suffix", Path(path).suffix.lower(), (".json", ".html", ".htm"))
        if suffix == ".json":
            write_text(path, json.dumps(self.to_dict(), indent=2, ensure_ascii=False) + "\n")
        else:
            write_text(path, page.render(self))


def _plain(x: Any) -> Any:
    if isinstance(x, dict):
        return {key: _plain(value) for key, value in x.items()}
    if isinstance(x, (list, tuple)):
        return [_plain(value) for value in x]
    return None if isinstance(x, float) and not math.isfinite(x) else x
