"""How a run tells of its progress, and of the images that it leaves out."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Callable, Optional

from ..support.progress import bar
from .inputs import Sample
from .ranks import Ranks

Advance = Callable[[float], None]
OnError = Optional[Callable[[str, BaseException], object]]


class Reporter:
    """This one shows nothing, and raises unless it has `on_error`."""

    def __init__(self, on_error: OnError = None) -> None:
        self.on_error = on_error
        self.reasons: dict[str, str] = {}  # For each image that was left out, by its name.

    def failed(self, sample: Sample, error: BaseException) -> None:
        if self.on_error:
            self.on_error(sample.path or sample.name, error)
            self.note(sample.name, sample.path, str(error))
        elif isinstance(error, OSError) and error.filename:
            raise error
        else:
            raise ValueError(f"{sample.path or sample.name}: {error}") from error

    def note(self, name: str, path: str, reason: str) -> None:
        self.reasons.setdefault(name, reason)

    def gather(self, ranks: Ranks) -> None:
        """Take in the other ranks' too, as the launcher only shows the first one's messages."""
        for reasons in ranks.gather(self.reasons):
            for name, reason in reasons.items() if ranks.leads else ():
                self.note(name, name, reason)

    def progress(self, title: str, total: int) -> AbstractContextManager[Advance]:
        return bar(title, shown=False)
