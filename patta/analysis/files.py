"""Writes a file whole or not at all."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path


def write_text(path: str | os.PathLike[str], text: str) -> None:
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    # A file in a temporary folder gets the usual permissions, which a temporary file does not.
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".patta-") as folder:
        draft = Path(folder, path.name)
        draft.write_text(text, "utf-8", "backslashreplace")  # File names need not be Unicode.
        draft.replace(path)
