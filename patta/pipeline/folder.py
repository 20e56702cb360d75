"""Writes a pipeline's results to a folder, in which only the same work can resume."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, fields, replace
from numbers import Real
from pathlib import Path
from typing import NamedTuple

from ..engine.plan import Plan
from ..support import checks
from ..support.version import __version__
from ..wrappers import plan_of
from . import inputs, rasters, writers
from .inputs import Sample
from .journal import Journal, Manifest
from .ranks import Ranks
from .reporter import Reporter
from .result import Result
from .run import Runner

CODE = "Python code"  # In a fingerprint, for what cannot be compared with an earlier run's.

_NO_FILE = "missing"  # The stamp of an image that cannot be found.

# The options that change how a run goes, or where it reads from, but not what comes of it. The
# config and the class names count by their content.
_NOT_IN_FINGERPRINT = (
    "backend", "device", "threads", "batch_size", "max_pixels", "root", "config", "no_config",
    "class_names",
)  # fmt: skip


class Summary(NamedTuple):
    table: Path
    images: int
    kept: int  # How many of them are from an earlier run.


@dataclass(frozen=True)
class Folder:
    """The folder of one call of `predict` or `Pipeline.save`, which all ranks share."""

    path: Path
    runner: Runner
    overlay: bool
    ranks: Ranks
    reporter: Reporter

    def write(
        self, given: Sequence[Path], table_format: str, coco: Path | None, overwrite: bool
    ) -> Summary | None:
        """Write what is missing for these inputs, and the table. Only the leader gets a summary."""
        runner, ranks, journal = self.runner, self.ranks, Journal(self.path)
        top, samples = inputs.find(given, runner.root)
        table = f"results.{checks.choice('format', table_format, writers.TABLE_WRITERS)}"
        tables = {table: writers.TABLE_WRITERS[table_format]}
        if coco is not None:
            tables["results.json"] = writers.CocoWriter(coco, runner.task, samples)
        fingerprint = {**fingerprint_of(runner), "overlay": str(self.overlay), "input folder": top}
        if not journal.state.exists():  # Leave no trace in a folder that is refused.
            journal.require_free(self._subfolders, tables)

        with journal.locked() if ranks.leads else nullcontext():
            if ranks.leads:
                journal.require_free(self._subfolders, tables)
                self._begin(journal, fingerprint, samples, overwrite)
            chunks = ranks.share(samples, runner.options.batch_size)  # This waits for the leader.
            if Manifest.of(self.path).fingerprint != fingerprint:
                raise ValueError(
                    f"All processes need the same model and options, and must share {self.path}."
                )
            kept = sum(ranks.gather(self._write_missing(journal, chunks)))
            self.reporter.gather(ranks)
            if not ranks.leads:
                return None
            names = [sample.name for sample in samples if sample.name not in self.reporter.reasons]
            journal.load()
            journal.claim_tables(tables)
            for name, writer in tables.items():
                writers.write_table(self.path / name, writer, journal.rows(names), journal.state)
            return Summary(self.path / table, len(names), kept)

    @property
    def _writers(self) -> list[writers.Writer]:
        return writers.writers_for(self.runner.task, self.overlay)

    @property
    def _subfolders(self) -> list[str]:
        return [writer.folder for writer in self._writers]

    def _begin(
        self,
        journal: Journal,
        fingerprint: Mapping[str, str],
        samples: Sequence[Sample],
        overwrite: bool,
    ) -> None:
        """Make the folder this run's, or raise with nothing changed."""
        journal.load()
        before = Manifest.of(self.path)
        self._require_outside(before.folders, samples)
        if journal.has_results and overwrite:
            self._try_until_one_result(samples)
        elif journal.has_results:
            self._require_same_work(before.fingerprint, fingerprint)
        journal.begin(fingerprint, self._subfolders, afresh=overwrite)

    def _require_outside(self, subfolders: Sequence[str], samples: Sequence[Sample]) -> None:
        places = tuple(os.path.realpath(self.path / name) + os.sep for name in subfolders)
        if not places:
            return
        for sample in samples:
            for path in self.runner.loader.reader.dates(sample):
                if os.path.realpath(str(path)).startswith(places):
                    raise ValueError(
                        f"The input {path} lies among the results. Choose another --out."
                    )

    def _require_same_work(self, before: Mapping[str, str], now: Mapping[str, str]) -> None:
        remedy = "Choose another --out, or pass --overwrite to delete them."
        changed = [name for name in now if before.get(name) != now[name]]
        if changed:
            # Another version may describe all else differently.
            listed = "patta version" if "patta version" in changed else ", ".join(changed)
            raise FileExistsError(
                f"{self.path} holds the results of a run that differs in: {listed}. {remedy}"
            )
        if in_code := [name for name in now if now[name] == CODE]:
            raise FileExistsError(
                f"{self.path} holds results, and the {in_code[0]} is Python code, which may have "
                f"changed since. Only a saved model with built-in views can resume. {remedy}"
            )

    def _try_until_one_result(self, samples: Sequence[Sample]) -> None:
        """Old results are only deleted once an image has passed with the new options."""

        def try_out(sample: Sample, result: Result) -> None:
            writers.try_out(result, sample, self._writers)

        for sample in samples:
            if list(self.runner.run([[sample]], try_out, self.reporter)):
                return
        raise ValueError(f"No image gives a result, so those in {self.path} were left as they are.")

    def _write_missing(self, journal: Journal, chunks: Sequence[Sequence[Sample]]) -> int:
        """Gives the number of images whose results were there already."""
        journal.load()
        samples = [sample for chunk in chunks for sample in chunk]
        stamps = {sample.name: self._stamp(sample) for sample in samples}
        missing = {x.name: x for x in samples if not journal.is_done(x.name, stamps[x.name])}
        # Whole chunks are run, so that the model meets the same batches and rounds in the same way.
        unfinished = [chunk for chunk in chunks if any(x.name in missing for x in chunk)]
        steps, own_writers = self.runner.count_steps(list(missing.values())), self._writers

        with self.reporter.progress("Predicting", steps) as advance:

            def write(sample: Sample, result: Result) -> None:
                if sample.name in missing:
                    files, rows = writers.write(result, sample, own_writers, journal, advance)
                    journal.add(sample.name, stamps[sample.name], files, rows)

            for _ in self.runner.run(unfinished, write, self.reporter):
                pass
        for name in missing.keys() & self.reporter.reasons.keys():
            if stamps[name] != _NO_FILE and journal.is_outdated(name, stamps[name]):
                journal.claim(name, [])  # Its results are those of an image that it no longer is.
        return len(samples) - len(missing)

    def _stamp(self, sample: Sample) -> str:
        """What changes when an image must be done again."""
        images = list(map(str, self.runner.loader.reader.dates(sample)))
        side_files = [str(file) for image in images for file in rasters.side_files(image)]
        try:
            found = [os.stat(path) for path in (*images, *side_files)]
        except OSError:
            return _NO_FILE
        return " ".join([*(f"{x.st_size} {x.st_mtime_ns}" for x in found), sample.stem])


def fingerprint_of(runner: Runner) -> dict[str, str]:
    """All that results depend on but images and hardware. A new option joins it by itself."""
    options, plan = runner.options, plan_of(runner.wrapper)
    values: dict[str, object] = {
        **{x.name: getattr(options, x.name) for x in fields(options)},
        "task": runner.task.name,
        "after": runner.loader.reader.after,
    }
    return {
        "patta version": __version__,
        "model": _describe_models(runner, plan),
        **{name: _as_text(x) for name, x in values.items() if name not in _NOT_IN_FINGERPRINT},
        "config": _digest(repr(replace(x.config, path=None)).encode() for x in runner.members),
        "class names": _digest([repr(runner.task.class_names).encode()]),
        "policy": _describe_policy(plan),
    }


def _as_text(value: object) -> str:
    """The same for equal numbers, be they a flag's floats, a list or an array."""
    if callable(value):
        return CODE
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ",".join(map(_as_text, value))
    return str(float(value) if isinstance(value, Real) else value)


def _describe_models(runner: Runner, plan: Plan) -> str:
    running = [member.model for member in plan.ensemble]
    if not (all(x.saved for x in runner.members) and all(x.saved for x in running)):
        return CODE

    def contents() -> Iterator[bytes]:
        for model in running:
            assert model.saved
            yield from (model.saved.content, model.saved.weights)
            # A model on Paddle's own operators can be trained after it is loaded.
            for layer in model.layers():
                yield from (weight.numpy().tobytes() for weight in layer.state_dict().values())

    return _digest(contents())


def _describe_policy(plan: Plan) -> str:
    kind_options = [x for kind in plan.kinds for x in kind.options().values()]
    if any(view.opaque for view in plan.views) or any(map(callable, kind_options)):
        return CODE
    passes = [(pass_.view.steps, pass_.weight, pass_.member) for pass_ in plan.passes]
    described = repr(
        (passes, plan.outputs, plan.early_exit, plan.pad_to_multiple, plan.channels_last)
    )
    return _digest([re.sub(r" at 0x\w+", "", described).encode()])  # Of built-in functions.


def _digest(parts: Iterable[bytes]) -> str:
    """Part by part, as joining them would copy all of a model's weights."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()
