"""The results of `evaluate` and `tune`, as text, JSON or a page."""

from __future__ import annotations

import dataclasses
import json
import math
import os
from pathlib import Path
from typing import Any

from ...support import checks
from ...support.atomic import write_text
from . import page, tables, text
from .findings import Evaluation, Selection


class _Shown:
    template: str

    def _repr_html_(self) -> str:
        return page.framed(page.render(self.template, self))

    def to_dict(self) -> dict[str, Any]:
        """All that JSON can hold, with None for a score that does not exist."""
        derived = {
            name: getattr(self, name) for name in ("gain", "suggestions") if hasattr(self, name)
        }
        return _plain(vars(self) | derived)

    def save(self, path: str | os.PathLike[str]) -> None:
        """As JSON or as one self-contained page, by the path's suffix."""
        suffix = checks.choice("suffix", Path(path).suffix.lower(), (".json", ".html", ".htm"))
        if suffix == ".json":
            write_text(path, json.dumps(self.to_dict(), indent=2, ensure_ascii=False) + "\n")
        else:
            write_text(path, page.render(self.template, self))


class Report(Evaluation, _Shown):
    """What `evaluate` found. `baseline` is the plain model's score and `score` the wrapper's."""

    template = "report.html"

    def __repr__(self) -> str:
        return text.render(tables.headline(self), tables.summary(self))


class Tuning(Selection, _Shown):
    """How `tune` judged its choice, and in `options` what other limits on the cost would give."""

    template = "tuning.html"

    def __repr__(self) -> str:
        return text.render(tables.outcome(self), [tables.policy(self), tables.options(self)])


def _plain(x: Any) -> Any:
    x = vars(x) if dataclasses.is_dataclass(x) else x
    if isinstance(x, dict):
        return {key: _plain(x[key]) for key in x if key not in ("thumbnail", "wrapper")}
    if isinstance(x, (list, tuple)):
        return [_plain(value) for value in x]
    return None if isinstance(x, float) and not math.isfinite(x) else x
