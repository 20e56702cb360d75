"""How a run tells of its progress, and of the images that it leaves out."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Callable, Optional

from ..support.checks import OptionError
from ..support.progress import bar
from .inputs import Sample
from .ranks import Ranks

Advance = Callable[[float], None]  # Moves a progress bar by so many steps.
Progress = Callable[[str, int], AbstractContextManager[Advance]]  # From a title and a total.
OnError = Optional[Callable[[str, BaseException], object]]


class Reporter:
    """Without `on_error`, an image that fails ends the run. Without `progress`, no bar is shown."""

    def __init__(self, on_error: OnError = None, progress: Progress | None = None) -> None:
        self.on_error = on_error
        self.progress = progress or (lambda title, total: bar(title, shown=False))
        self.reasons: dict[str, str] = {}  # For each image that was left out, by its name.

    def failed(self, sample: Sample, error: BaseException) -> None:
        if isinstance(error, OptionError):  # Every other image would fail in the same way.
            raise error
        if self.on_error:
            self.on_error(sample.path or sample.name, error)
            self.reasons.setdefault(sample.name, str(error))
        elif isinstance(error, OSError) and error.filename:
            raise error
        else:
            raise ValueError(f"{sample.path or sample.name}: {error}") from error

    def gather(self, ranks: Ranks) -> None:
        """Take in the other ranks' failures, as the launcher only shows the leader's messages."""
        _, *others = ranks.gather(self.reasons)
        if ranks.leads:
            for reasons in others:
                for name, reason in reasons.items():
                    self.failed(Sample("", name, ""), ValueError(reason))
