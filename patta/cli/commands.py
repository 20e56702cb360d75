"""Hands each command's flags to the library, and prints what comes of it."""

from __future__ import annotations

import posixpath
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from typer import Exit

from .. import api
from ..analysis import sensitivity
from ..analysis.evaluation import Measurements, measure
from ..arrays.compat import paddle
from ..pipeline import options
from ..pipeline.exporting import export_with_config
from ..pipeline.folders import FolderRun
from ..pipeline.images import write_image
from ..pipeline.inputs import Sample
from ..pipeline.journal import check_target
from ..pipeline.pipeline import job_of
from ..pipeline.preprocessing import Normalize
from ..pipeline.preview import contact_sheet
from ..pipeline.ranks import Ranks, cores_for_each
from ..pipeline.reporting import Advance, Reporter
from . import terminal
from .options import (
    ImageOptions,
    LabelOptions,
    ModelOptions,
    ResultOptions,
    SearchOptions,
    keywords,
)


class Printed(Reporter):
    """Lets a run go on, and names each image that is left out, once."""

    def failed(self, sample: Sample, error: BaseException) -> None:
        self.note(sample.name, sample.path, str(error) or type(error).__name__)

    def note(self, name: str, path: str, reason: str) -> None:
        if name not in self.reasons:
            terminal.complain(f"{path}: {reason}")
        super().note(name, path, reason)

    def progress(self, title: str, total: int) -> AbstractContextManager[Advance]:
        return terminal.progress(title, total)

    def exit_if_any(self) -> None:
        """Only the leading rank may fail, or the launcher would kill it before it has written."""
        if self.reasons:
            terminal.complain(f"{len(self.reasons)} image(s) were left out, as named above.")
            raise Exit(1)


def _pipeline(model: ModelOptions, policy: str, *groups: object, **more: Any) -> api.Pipeline:
    if model.backend != "jit":
        more["threads"] = model.threads or cores_for_each()
    models = [model.model, *(model.also or ())]
    pipeline = api.Pipeline(models, policy, **{**keywords(model, *groups), **more})
    if model.device:  # Paddle's own operators, which merge the views, run on its current device.
        paddle.set_device(model.device)
    return pipeline


def _scoring(labels: LabelOptions) -> dict[str, Any]:
    chosen = {"metric": labels.metric, "ignore_index": labels.ignore_index}
    groups = posixpath.dirname if labels.group_by_folder else None
    return {**chosen, "groups": groups, "progress": False}


def predict(
    model: ModelOptions,
    images: ImageOptions,
    results: ResultOptions,
    policy: str,
    out: Path,
    form: str,
    coco: Path | None,
    overlay: bool,
    overwrite: bool,
) -> None:
    ranks, failures = Ranks.launched(), Printed()
    job = job_of(_pipeline(model, policy, images, results))
    run = FolderRun(job, images.root, overlay, ranks, failures, coco)
    if done := run.write(images.inputs, out, form, overwrite):
        earlier = f", {done.kept} of them from an earlier run" if done.kept else ""
        terminal.say(f"{done.table} has the results for {done.images} image(s){earlier}.")
        failures.exit_if_any()


def evaluate(
    model: ModelOptions,
    images: ImageOptions,
    labels: LabelOptions,
    policy: str,
    out: Path | None,
    overwrite: bool,
) -> None:
    ranks, failures = Ranks.launched(), Printed()
    pipeline = _pipeline(model, policy, images)
    ranks.agree(job_of(pipeline).fingerprint(), "model and options")
    if out:
        check_target(
            out, (".json", ".html"), overwrite, [*job_of(pipeline).files, policy, labels.labels]
        )
    data = pipeline.labelled(images.inputs, labels.labels, reporter=failures, ranks=ranks)
    parts = ranks.gather(measure(pipeline, data, **_scoring(labels)))
    failures.gather(ranks)
    if not ranks.leads:
        return
    report = Measurements.combine(parts).report()
    terminal.say(report)
    if out:
        report.save(out)
        terminal.say(f"The report is in {out}.")
    failures.exit_if_any()


def tune(
    model: ModelOptions,
    images: ImageOptions,
    labels: LabelOptions,
    search: SearchOptions,
    policy: str,
    out: Path,
    report: Path | None,
    overwrite: bool,
) -> None:
    if Ranks.launched().count > 1:
        raise ValueError("tune runs in one process. Start it without the launcher.")
    if model.early_exit:
        raise ValueError("tune sets the early exit itself. Give --budget in place of --early-exit.")
    pipeline, failures = _pipeline(model, policy, images), Printed()
    sources = [*job_of(pipeline).files, policy, labels.labels, search.suggestions]
    check_target(out, (".json",), overwrite, sources)
    if report:
        if report.resolve() == out.resolve():
            raise ValueError("--report and --out must be different files.")
        check_target(report, (".json", ".html"), overwrite, sources)
    candidates = None
    if search.suggestions:
        candidates = sensitivity.suggested_in(search.suggestions)
        if not candidates.transforms:
            terminal.say(f"{search.suggestions} has no transforms to try, so it adds none.")
    data = pipeline.labelled(images.inputs, labels.labels, reporter=failures)
    limits: dict[str, Any] = {"max_cost": search.max_cost, "budget": search.budget}
    tuned = api.tune(
        pipeline, data, search.max_views, candidates=candidates, **limits, **_scoring(labels)
    )
    terminal.say(tuned.tuning)
    api.save_policy(tuned.wrapper, out)
    if report:
        tuned.tuning.save(report)
    models = [model.model, *(model.also or ())]
    kept = ", ".join(str(models[i]) for i in tuned.tuning.members or ())
    terminal.say(f"Use it with --tta {out}" + (f", and these models: {kept}" if kept else ""))
    failures.exit_if_any()


def export(model: ModelOptions, policy: str, size: str | None, out: Path, overwrite: bool) -> None:
    if model.precision != "fp32":
        raise ValueError("A model cannot hold a precision. Give --precision to predict instead.")
    # The new model takes what the old one takes, so how pixels are normalised does not matter.
    pipeline = _pipeline(model, policy, mean=0, std=1)
    sides = options.size("--size", size) if size else (None, None) if model.any_size else None
    saved = export_with_config(job_of(pipeline), out, sides, overwrite)
    terminal.say(f"{saved} holds the model and its views. Run it with --tta none.")


def preview(
    image: Path,
    policy: str,
    out: Path,
    mean: str,
    std: str,
    max_pixels: int,
    overwrite: bool,
) -> None:
    check_target(out, (".png", ".jpg"), overwrite, [image])
    normalize = Normalize.from_options(
        options.numbers("--mean", mean), options.numbers("--std", std)
    )
    write_image(out, contact_sheet(image, policy, normalize, max_pixels))
    terminal.say(f"{out} shows the policy's views.")
