"""Writes a pipeline's results to a folder, in which a later run can resume."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..support import checks
from . import inputs
from .coco_results import CocoResults
from .inputs import Sample
from .job import Job
from .journal import TABLE_FORMATS, Row, Store
from .ranks import Ranks
from .reporting import Advance, Reporter
from .result import Result, overlay_file
from .scenes import scene_results
from .scenes.scene_results import SceneResult


class Summary(NamedTuple):
    table: Path
    images: int
    kept: int  # How many of them are from an earlier run.


@dataclass(frozen=True)
class FolderRun:
    job: Job
    root: Path | None
    overlay: bool
    ranks: Ranks
    reporter: Reporter
    coco: Path | None = None  # The annotation file whose ids a COCO result file takes.

    def write(self, given: Sequence[Path], out: Path, form: str, overwrite: bool) -> Summary | None:
        """Only the leading rank gets a summary."""
        job, ranks = self.job, self.ranks
        top, samples = inputs.find(given, self.root)
        checks.choice("format", form, TABLE_FORMATS)
        coco = None if self.coco is None else CocoResults(self.coco, job.task, samples)
        folders = [*job.task.folders(), *(job.scene_run.folders if job.scene_run else ())]
        folders += ["overlays"] * self.overlay
        store = Store(out, {**job.fingerprint(), "input folder": top}, folders)
        paths = [str(path) for sample in samples for path in job.feed.reader.dates(sample)]
        with store.held(paths, overwrite) if ranks.leads else nullcontext():
            if ranks.leads:
                if overwrite and store.has_results():
                    self._require_one_result(samples, out)
                store.begin(overwrite)
            chunks = ranks.share(samples, job.feed.batch_size)  # It waits for the leader, too.
            if store.differences():
                raise ValueError(
                    f"All processes need the same model and options, and must share {out}."
                )
            kept = sum(ranks.gather(self._write_missing(chunks, store)))
            self.reporter.gather(ranks)
            if not ranks.leads:
                return None
            names = [sample.name for sample in samples if sample.name not in self.reporter.reasons]
            if coco:
                store.write_coco(coco.entries(store.rows(names)))
            return Summary(store.write_table(names, form), len(names), kept)

    def _written(self, sample: Sample, result: Result) -> tuple[list[Row], dict[str, bytes]]:
        rows, files = result.task.files(result, sample.stem)
        return rows, files | overlay_file(result, sample.stem) if self.overlay else files

    def _tried(self, sample: Sample, result: Result) -> None:
        if isinstance(result, SceneResult):
            if self.overlay:
                result.run.require_room()
            result.run.try_out()
        else:
            self._written(sample, result)

    def _require_one_result(self, samples: Sequence[Sample], out: Path) -> None:
        """Old results are only deleted once an image has passed with the new options."""
        for sample in samples:
            if list(self.job.stream([[sample]], self._tried, self.reporter)):
                return
        raise ValueError(f"No image gives a result, so those in {out} were left as they are.")

    def _write_missing(self, chunks: Sequence[Sequence[Sample]], store: Store) -> int:
        """Gives the number of images whose results were there already."""
        stamps = {sample.name: self._stamp(sample) for chunk in chunks for sample in chunk}
        finished = store.finished()
        due = {name for name, stamp in stamps.items() if finished.get(name) != stamp}
        todo = [chunk for chunk in chunks if any(sample.name in due for sample in chunk)]

        def write(advance: Advance, sample: Sample, result: Result) -> None:
            if sample.name not in due:  # It only keeps the batch as it was.
                return
            if isinstance(result, SceneResult):
                written = scene_results.write_in(result, store, sample.stem, self.overlay, advance)
                store.add(sample.name, stamps[sample.name], *written)
            else:
                store.add(sample.name, stamps[sample.name], *self._written(sample, result))
                advance(1)

        total = sum(self.job.steps(x) for chunk in todo for x in chunk if x.name in due)
        with self.reporter.progress("Predicting", total) as advance:
            for _ in self.job.stream(todo, partial(write, advance), self.reporter):
                pass
        return len(stamps) - len(due)

    def _stamp(self, sample: Sample) -> str:
        """What changes when an image must be done again."""
        with suppress(OSError):
            found = (os.stat(str(path)) for path in self.job.feed.reader.dates(sample))
            return " ".join([*(f"{x.st_size} {x.st_mtime_ns}" for x in found), sample.stem])
        return "missing"
