"""The record of a folder of results: which files are patta's, and what they were made from.

`.patta/run.json` holds the run's fingerprint, and names its subfolders and tables. Each process
appends to a journal of its own. An image's files are listed there before they are written, so even
after a kill, a file that is not listed is the user's. Its rows follow once the files are in place.
"""

from __future__ import annotations

import json
import os
import threading
import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Union

from filelock import FileLock, Timeout

from ..support.atomic import write_text
from ..support.version import __version__

STATE = ".patta"

Row = dict[str, Union[str, float, None]]  # Of the table of results.


class Manifest(NamedTuple):
    fingerprint: Mapping[str, str]
    folders: Sequence[str]
    tables: Sequence[str]

    @classmethod
    def of(cls, folder: Path) -> Manifest:
        """An empty one if patta has not written to the folder."""
        path = folder / STATE / "run.json"
        content = json.loads(path.read_bytes()) if path.is_file() else {}
        # "pictures" is the key under which every release has listed the subfolders.
        folders, tables = content.pop("pictures", []), content.pop("tables", [])
        return cls(content, folders, tables)

    def write(self, folder: Path) -> None:
        content = {**self.fingerprint, "pictures": [*self.folders], "tables": [*self.tables]}
        write_text(folder / STATE / "run.json", json.dumps(content, indent=1))


def result_folders(folder: Path) -> Sequence[str]:
    """The names of the subfolders that hold results, if `predict` has written to this folder."""
    return Manifest.of(folder).folders


class _Entry(NamedTuple):
    """The last line about an image."""

    files: Sequence[str]
    stamp: str | None  # What the image was when its results were made; None until they are.
    journal: Path
    offset: int


class Journal:
    """Writes to a folder of results, and never changes a file that it did not write."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.state = folder, folder / STATE
        self._path = self.state / f"{time.time_ns():020}-{uuid.uuid4().hex}.jsonl"
        self._appending = threading.Lock()
        self._entries: dict[str, _Entry] = {}  # By the image's name.
        self._owners: dict[str, str] = {}  # For each file, the name of its image.

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other commands out of the folder. The system lets go if the process is killed."""
        self.state.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.state / "lock").acquire(timeout=0)
        except Timeout:
            raise FileExistsError(
                f"Another command is writing to {self.folder}. Wait, or choose another --out."
            ) from None
        with lock:
            yield

    def load(self) -> None:
        """Read what all processes have written so far, oldest first."""
        self._entries, self._owners = {}, {}
        for path in self._journals():
            with path.open("rb") as stream:
                offset = 0
                for line in stream:
                    with suppress(ValueError):  # A kill may have cut the last line short.
                        fields = json.loads(line)
                        entry = _Entry(fields["files"], fields.get("stamp"), path, offset)
                        self._record(fields["name"], entry)
                    offset += len(line)

    def _journals(self) -> list[Path]:
        return sorted(self.state.glob("*.jsonl"))

    def _record(self, name: str, entry: _Entry) -> None:
        for file in self._files_of(name):
            del self._owners[file]
        self._entries[name] = entry
        self._owners.update(dict.fromkeys(entry.files, name))

    def _files_of(self, name: str) -> list[str]:
        """Without those that another image has taken over since, as `a.bmp` may from `a.jpg`."""
        listed = self._entries[name].files if name in self._entries else ()
        return [file for file in listed if self._owners.get(file) == name]

    @property
    def has_results(self) -> bool:
        return bool(self._entries)

    def is_done(self, name: str, stamp: str) -> bool:
        """Whether an image's results are all there, and were made from it as it is now."""
        entry = self._entries.get(name)
        if entry is None or entry.stamp != stamp or self._files_of(name) != entry.files:
            return False
        return all((self.folder / file).is_file() for file in entry.files)

    def is_outdated(self, name: str, stamp: str) -> bool:
        return name in self._entries and self._entries[name].stamp != stamp

    def require_free(self, folders: Iterable[str], tables: Iterable[str]) -> None:
        """Raise if one of the subfolders or tables that a run would write is the user's."""
        manifest = Manifest.of(self.folder)
        is_old = manifest.fingerprint.get("patta version", __version__) != __version__
        hint = " If an earlier version of patta wrote it, delete it." if is_old else ""
        for name in (*folders, *tables):
            is_ours = name in manifest.folders or name in manifest.tables
            if not is_ours and os.path.lexists(self.folder / name):
                raise FileExistsError(self._not_ours(name) + hint)

    def _not_ours(self, name: str) -> str:
        return f"{self.folder / name} exists, but is not patta's. Move it, or choose another --out."

    def begin(self, fingerprint: Mapping[str, str], folders: Sequence[str], afresh: bool) -> None:
        """Delete the tables, which only come once a run is complete, and all results if `afresh`.

        The manifest changes last, so a kill cannot leave old results under a new fingerprint.
        """
        before = Manifest.of(self.folder)
        self._delete(before.tables)
        for draft in self.state.glob(".draft-*"):
            draft.unlink()
        if afresh:
            self._delete(self._owners)
            for path in self._journals():
                path.unlink()
        # A subfolder that still holds files of the user's stays patta's to write to.
        remaining = [name for name in before.folders if (self.folder / name).exists()]
        Manifest(fingerprint, sorted({*remaining, *folders}), tables=[]).write(self.folder)

    def _delete(self, files: Iterable[str]) -> None:
        """With the subfolders that this leaves empty. A path that leads outside is passed over."""
        paths = [x for x in map(PurePosixPath, files) if not x.anchor and ".." not in x.parts]
        for path in paths:
            if not (self.folder / path).is_dir():
                (self.folder / path).unlink(missing_ok=True)
        parents = {parent for path in paths for parent in path.parents if parent.name}
        for parent in sorted(parents, reverse=True):
            with suppress(OSError):  # It is not empty.
                (self.folder / parent).rmdir()

    def claim(self, name: str, files: Sequence[str]) -> None:
        """List the files that an image is about to get, and delete those that it no longer gets."""
        for file in files:
            if file not in self._owners and os.path.lexists(self.folder / file):
                raise ValueError(self._not_ours(file))
        earlier = self._files_of(name)
        self._delete(set(earlier) - set(files))
        if files or earlier:
            self._append({"name": name, "files": files})

    def add(self, name: str, stamp: str, files: Sequence[str], rows: Sequence[Row]) -> None:
        """Record an image as done."""
        self._append({"name": name, "stamp": stamp, "files": files, "rows": rows})

    def _append(self, fields: Mapping[str, object]) -> None:
        line = json.dumps(fields).encode() + b"\n"
        try:
            with self._appending, self._path.open("ab") as stream:
                stream.write(line)
        except OSError as error:  # A failed write does not name its file.
            raise OSError(error.errno, error.strerror, str(self._path)) from error

    def claim_tables(self, tables: Collection[str]) -> None:
        self.require_free([], tables)
        Manifest.of(self.folder)._replace(tables=list(tables)).write(self.folder)

    def rows(self, names: Iterable[str]) -> Iterator[Row]:
        """The rows of these images. They are read from the journals, as they may be many."""
        with ExitStack() as stack:
            streams = {path: stack.enter_context(path.open("rb")) for path in self._journals()}
            for name in names:
                entry = self._entries[name]
                streams[entry.journal].seek(entry.offset)
                for row in json.loads(streams[entry.journal].readline())["rows"]:
                    yield {"file": name, **row}
