"""Writes a file whole or not at all, and makes short-lived folders."""

from __future__ import annotations

import errno
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: Path, drafts: Path | None = None) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` once it is complete."""
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
    draft = (drafts or path.parent) / f".draft-{uuid.uuid4().hex}{path.suffix}"
    try:
        yield draft
        draft.replace(path)
    except BaseException as error:
        draft.unlink(missing_ok=True)
        # A failed write names no file, or only the draft, which the user has never heard of.
        if isinstance(error, OSError) and error.filename in (None, draft, str(draft)):
            cause = error.strerror or str(error)
            raise OSError(error.errno or errno.EIO, cause, str(path)) from error
        raise


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with replacing(Path(path)) as draft:
        draft.write_text(text, "utf-8", "backslashreplace")  # File names need not be Unicode.


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """A short-lived folder with an ASCII path, as on Windows Paddle can open no other.

    %TEMP% holds the user's name there, so a folder that all users share may have to serve.
    """
    shared = [os.environ.get(name) for name in ("PUBLIC", "PROGRAMDATA")]
    for parent in (tempfile.gettempdir(), *shared):
        if parent and parent.isascii() and os.access(parent, os.W_OK):
            with suppress(OSError):
                return tempfile.TemporaryDirectory(prefix="patta-", dir=parent)
    return tempfile.TemporaryDirectory(prefix="patta-")
