"""Writes files whole or not at all, and keeps the record that lets `predict` resume."""

from __future__ import annotations

import csv
import json
import os
import shutil
import threading
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Union

from filelock import FileLock, Timeout

from ..support.atomic import replacing

STATE = ".patta"
TABLE_FORMATS = ("csv", "jsonl")
COCO_FORMAT = "json"
PICTURE_FOLDERS = (
    "masks", "overlays", "uncertainty", "scores", "restored", "mattes", "depth", "flow", "geojson",
)  # fmt: skip

Row = dict[str, Union[str, float, None]]


def result_folders(folder: Path) -> Sequence[str]:
    """The names of the subfolders that hold results, if `predict` has written to this folder."""
    return PICTURE_FOLDERS if (folder / STATE).is_dir() else ()


def require_suffix(path: Path, suffixes: tuple[str, ...]) -> None:
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise ValueError(f"{path} must be a {' or '.join(suffixes)} file.")


def check_target(
    path: Path, suffixes: tuple[str, ...], overwrite: bool, inputs: Iterable[Path | str | None]
) -> None:
    """Refuse a file to write before the work for it is done."""
    require_suffix(path, suffixes)
    if not path.exists():
        return
    if any(given and os.path.exists(given) and path.samefile(given) for given in inputs):
        raise ValueError(f"{path} is an input of this command. Choose another --out.")
    if not overwrite:
        raise FileExistsError(f"{path} exists. Choose another --out, or pass --overwrite.")


class Store:
    """A folder of results.

    `.patta/run.json` says what they were made with. Each process appends to a journal of its own,
    a line for each image once its pictures are in place; the table is made from those lines.
    """

    def __init__(self, folder: Path, settings: Mapping[str, str], pictures: Sequence[str]) -> None:
        self.folder, self.settings = folder, {**settings, "pictures": list(pictures)}
        self.state = folder / STATE
        self.manifest = self.state / "run.json"
        self.journal = self.state / f"{time.time_ns():020}-{uuid.uuid4().hex}.jsonl"
        self.tables = {form: folder / f"results.{form}" for form in (*TABLE_FORMATS, COCO_FORMAT)}
        self.lock = threading.Lock()

    @contextmanager
    def held(self, inputs: Sequence[str], overwrite: bool) -> Iterator[None]:
        """Keep other commands out of the folder, or raise with nothing changed.

        The system lets go of the lock if the process is killed.
        """
        if not self.state.exists():  # Leave no trace in a folder that is refused.
            self._check(inputs, overwrite)
        self.state.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.state / "lock").acquire(timeout=0)
        except Timeout:
            raise FileExistsError(
                f"Another command is writing to {self.folder}. Wait, or choose another --out."
            ) from None
        with lock:
            self._check(inputs, overwrite)
            yield

    def _pictures(self) -> list[Path]:
        return [self.folder / name for name in PICTURE_FOLDERS if (self.folder / name).exists()]

    def has_results(self) -> bool:
        return bool(self._pictures()) or any(self.state.glob("*.jsonl"))

    def _check(self, inputs: Sequence[str], overwrite: bool) -> None:
        pictures, before = self._pictures(), self._before()
        tables = [path for path in self.tables.values() if path.exists()]
        own = [*before["pictures"], *(path.name for path in tables)] if before else []
        if others := [path for path in (*pictures, *tables) if path.name not in own]:
            raise FileExistsError(f"{others[0]} exists, but is not patta's. Choose another --out.")
        places = tuple(os.path.realpath(path) + os.sep for path in pictures)
        for image in inputs if places else ():
            if os.path.realpath(image).startswith(places):
                raise ValueError(f"The input {image} lies among the results. Choose another --out.")
        if not overwrite and self.has_results() and (changed := self.differences()):
            raise FileExistsError(
                f"{self.folder} holds the results of a run that differs in: {', '.join(changed)}. "
                "Choose another --out, or pass --overwrite to delete them."
            )

    def begin(self, overwrite: bool) -> None:
        """The manifest changes last, so a kill here cannot leave old results under new settings."""
        journals = list(self.state.glob("*.jsonl")) if overwrite else []
        tables = [self.tables[form] for form in (self.tables if overwrite else TABLE_FORMATS)]
        for path in (*tables, *journals, *self.state.glob(".draft-*")):
            path.unlink(missing_ok=True)
        for path in self._pictures() if overwrite else ():
            shutil.rmtree(path)
        with replacing(self.manifest) as draft:
            draft.write_text(json.dumps(self.settings, indent=1))

    def _before(self) -> dict[str, Any]:
        return json.loads(self.manifest.read_bytes()) if self.manifest.exists() else {}

    def differences(self) -> list[str]:
        before = self._before()
        return [name for name, value in self.settings.items() if before.get(name) != value]

    def add(
        self, name: str, stamp: str, rows: list[Row], pictures: Mapping[str, bytes | None]
    ) -> None:
        """A picture without content is in its place already."""
        for file, content in pictures.items():
            if content is not None:
                with replacing(self.folder / file, self.state) as draft:
                    draft.write_bytes(content)
        line = json.dumps({"name": name, "stamp": stamp, "files": list(pictures), "rows": rows})
        with self.lock, self.journal.open("ab") as stream:
            stream.write(line.encode() + b"\n")

    def _entries(self) -> Iterator[tuple[dict[str, Any], Path, int]]:
        """Every journal's lines, oldest first, with where each starts."""
        for journal in sorted(self.state.glob("*.jsonl")):
            with journal.open("rb") as stream:
                start = 0
                for line in stream:
                    with suppress(ValueError):  # A kill may have cut the last line short.
                        yield json.loads(line), journal, start
                    start += len(line)

    def finished(self) -> dict[str, str | None]:
        """By name, the stamp that an image had when its results were made, if they are there."""
        return {
            entry["name"]: entry["stamp"]
            if all((self.folder / file).is_file() for file in entry["files"])
            else None
            for entry, _, _ in self._entries()
        }

    def rows(self, names: Iterable[str]) -> Iterator[Row]:
        places = {entry["name"]: (journal, start) for entry, journal, start in self._entries()}
        with ExitStack() as stack:
            journals = {journal for journal, _ in places.values()}
            streams = {journal: stack.enter_context(journal.open("rb")) for journal in journals}
            for name in names:
                journal, start = places[name]
                streams[journal].seek(start)
                for row in json.loads(streams[journal].readline())["rows"]:
                    yield {"file": name, **row}

    def write_table(self, names: Iterable[str], form: str) -> Path:
        text: Any = {"encoding": "utf-8", "errors": "backslashreplace", "newline": ""}
        with replacing(self.tables[form], self.state) as draft, draft.open("w", **text) as stream:
            writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
            for index, row in enumerate(self.rows(names)):
                if form == "jsonl":
                    stream.write(json.dumps(row, ensure_ascii=False) + "\n")
                    continue
                if index == 0:
                    writer.writerow(row)
                writer.writerow(map(_no_formula, row.values()))
        return self.tables[form]

    def write_coco(self, entries: Iterable[Mapping[str, object]]) -> None:
        with replacing(self.tables[COCO_FORMAT], self.state) as draft, draft.open("w") as stream:
            stream.write("[")
            for index, entry in enumerate(entries):
                stream.write(",\n" * (index > 0) + json.dumps(entry))
            stream.write("]\n")


def _no_formula(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula, even in quotes."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell
