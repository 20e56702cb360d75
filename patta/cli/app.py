"""The commands. Each imports its work when it runs, so that `--help` does not wait for Paddle."""

import os
import posixpath
import sys
from collections.abc import Iterable, Sequence
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Optional, Union

from PIL import Image
from typer import Argument, Exit, Option, Typer

from ..pipeline.options import MAX_PIXELS, require_suffix
from ..support import text
from ..support.version import __version__
from . import terminal
from .flags import Keywords, with_options

if TYPE_CHECKING:
    from ..pipeline.pipeline import Pipeline
    from ..pipeline.reporter import Reporter

app = Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

ModelPath = Annotated[Path, Argument(help="A saved model: its folder, prefix or file.")]
Inputs = Annotated[list[Path], Argument(help="Images, folders, or .txt or .csv lists of them.")]
Also = Annotated[
    Optional[list[Path]],
    Option(help="Another model to merge with it; may be repeated.", rich_help_panel="Model"),
]
PolicyText = Annotated[
    str,
    Option(
        "--tta",
        help="A policy file, or aliases joined by +: none, hflip, vflip, flip, d4, five_crop, "
        "ten_crop, wide_crop, multiscale:0.75,1,1.25, candidate.",
        metavar="POLICY",
    ),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what patta wrote to --out.")]
LabelsPath = Annotated[Optional[Path], Option(help="A folder of targets, a list, or a COCO .json.")]
MetricName = Annotated[Optional[str], Option(help="Another than the task's usual one.")]
IgnoreIndex = Annotated[Optional[int], Option(help="The label that is not scored; usually 255.")]
GroupByFolder = Annotated[
    bool, Option("--group-by-folder", help="A folder's images are one video, or one scan.")
]


class TableFormat(str, Enum):
    csv = "csv"
    jsonl = "jsonl"


def _show_version(asked: bool) -> None:
    if asked:
        terminal.say(f"patta {__version__}")
        raise Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Test-time augmentation for saved PaddlePaddle models. Start with: patta demo"""


@app.command()
def demo(
    out: Annotated[
        Optional[Path], Option(help="A new folder for the model, the data and a picture.")
    ] = None,
) -> None:
    """Train a small model on drawn shapes, and score it without and with TTA."""
    from .demo import run

    run(out)


@app.command()
@with_options("Model", "Views", "Images", "Results")
def predict(
    model: ModelPath,
    inputs: Inputs,
    policy: PolicyText,
    out: Annotated[Path, Option(help="The folder for the results. A run in it is resumed.")],
    options: Keywords,
    also: Also = None,
    table_format: Annotated[
        TableFormat, Option("--format", help="Of the table of results.")
    ] = TableFormat.csv,
    coco: Annotated[
        Optional[Path], Option(help="Also write COCO's results.json, with this file's ids.")
    ] = None,
    overlay: Annotated[bool, Option("--overlay", help="Also draw each result.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write the classes, masks, objects, points or maps of images."""
    from ..pipeline.folder import Folder
    from ..pipeline.pipeline import runner_of
    from ..pipeline.ranks import Ranks

    ranks, reporter = Ranks.launched(), _reporter()
    runner = runner_of(_pipeline(model, also, policy, options))
    folder = Folder(out, runner, overlay, ranks, reporter)
    summary = folder.write(inputs, table_format.value, coco, overwrite)
    if summary:
        earlier = f", {summary.kept} of them from an earlier run" if summary.kept else ""
        terminal.say(f"{summary.table} has the results for {summary.images} image(s){earlier}.")
        _exit_if_any_failed(reporter)


@app.command()
@with_options("Model", "Views", "Images")
def evaluate(
    model: ModelPath,
    inputs: Inputs,
    policy: PolicyText,
    options: Keywords,
    also: Also = None,
    labels: LabelsPath = None,
    metric: MetricName = None,
    ignore_index: IgnoreIndex = None,
    group_by_folder: GroupByFolder = False,
    out: Annotated[Optional[Path], Option(help="Save the report as .json or .html.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Measure on labelled images whether a policy helps."""
    from ..analysis.evaluation import Measurements, measure
    from ..pipeline.folder import fingerprint_of
    from ..pipeline.pipeline import runner_of
    from ..pipeline.ranks import Ranks

    ranks, reporter = Ranks.launched(), _reporter()
    pipeline = _pipeline(model, also, policy, options)
    if ranks.count > 1:
        ranks.agree(fingerprint_of(runner_of(pipeline)), "model and options")
    if out:
        sources = [*runner_of(pipeline).model_files, policy, labels]
        _check_target(out, (".json", ".html"), overwrite, sources)
    data = pipeline.labelled(inputs, labels, reporter=reporter, ranks=ranks)
    parts = ranks.gather(measure(pipeline, data, **_scoring(metric, ignore_index, group_by_folder)))
    reporter.gather(ranks)
    if not ranks.leads:
        return
    report = Measurements.combine(parts).report()
    terminal.say(report)
    if out:
        report.save(out)
        terminal.say(f"The report is in {out}.")
    _exit_if_any_failed(reporter)


@app.command()
@with_options("Model", "Views", "Images")
def tune(
    model: ModelPath,
    inputs: Inputs,
    out: Annotated[Path, Option(help="The policy file to write, for --tta.")],
    options: Keywords,
    policy: PolicyText = "candidate",
    also: Also = None,
    labels: LabelsPath = None,
    metric: MetricName = None,
    ignore_index: IgnoreIndex = None,
    group_by_folder: GroupByFolder = False,
    max_views: Annotated[int, Option(help="The most views to keep.", min=1)] = 4,
    max_cost: Annotated[
        Optional[float], Option(help="The most that they may cost; the plain view costs 1.", min=1)
    ] = None,
    budget: Annotated[
        Optional[float], Option(help="The mean cost that early exit may spend.", min=1)
    ] = None,
    suggestions: Annotated[
        Optional[Path], Option(help="A .json report, whose transforms to try join the candidates.")
    ] = None,
    report: Annotated[
        Optional[Path], Option(help="Save the gain at each cost as .json or .html.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Choose the views of a policy that help on labelled images."""
    from .. import api
    from ..analysis import sensitivity
    from ..pipeline.pipeline import runner_of
    from ..pipeline.ranks import Ranks

    if Ranks.launched().count > 1:
        raise ValueError("tune runs in one process. Start it without the launcher.")
    if options["early_exit"]:
        raise ValueError("tune sets the early exit itself. Give --budget in place of --early-exit.")
    pipeline, reporter = _pipeline(model, also, policy, options), _reporter()
    sources = [*runner_of(pipeline).model_files, policy, labels, suggestions]
    _check_target(out, (".json",), overwrite, sources)
    if report:
        if report.resolve() == out.resolve():
            raise ValueError("--report and --out must be different files.")
        _check_target(report, (".json", ".html"), overwrite, sources)
    candidates = None
    if suggestions:
        candidates = sensitivity.suggested_in(suggestions)
        if not candidates.transforms:
            terminal.say(f"{suggestions} has no transforms to try, so it adds none.")
    tuned = api.tune(
        pipeline,
        pipeline.labelled(inputs, labels, reporter=reporter),
        max_views,
        candidates=candidates,
        max_cost=max_cost,
        budget=budget,
        **_scoring(metric, ignore_index, group_by_folder),
    )
    terminal.say(tuned.tuning)
    api.save_policy(tuned.wrapper, out)
    if report:
        tuned.tuning.save(report)
    models = [model, *(also or ())]
    kept = ", ".join(str(models[place]) for place in tuned.tuning.members or ())
    terminal.say(f"Use it with --tta {out}" + (f", and these models: {kept}" if kept else ""))
    _exit_if_any_failed(reporter)


@app.command()
@with_options("Model", "Views")
def export(
    model: ModelPath,
    policy: PolicyText,
    out: Annotated[Path, Option(help="The folder for the new model and its config.")],
    options: Keywords,
    also: Also = None,
    size: Annotated[
        Optional[str], Option(help="Fix the input's size; else as the model's.", metavar="HxW")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Save a model and its views as one model that needs no patta."""
    from ..pipeline.exporting import FreeSize, export_with_config
    from ..pipeline.pipeline import runner_of

    if options["precision"] != "fp32":
        raise ValueError("A model cannot hold a precision. Give --precision to predict instead.")
    sides: Optional[FreeSize] = (None, None) if options["any_size"] else None
    if size:
        sides = text.size("--size", size)
    # The new model takes what the old one takes, so how pixels are normalised does not matter.
    pipeline = _pipeline(model, also, policy, {**options, "mean": 0, "std": 1})
    saved = export_with_config(runner_of(pipeline), out, sides, overwrite)
    terminal.say(f"{saved} holds the model and its views. Run it with --tta none.")


@app.command()
def preview(
    image: Annotated[Path, Argument(help="Any image.")],
    policy: PolicyText,
    out: Annotated[Path, Option(help="The picture to write.")] = Path("preview.png"),
    mean: Annotated[str, Option(help="The model's, so that colours and fills are its own.")] = "0",
    std: Annotated[str, Option(help="The model's, as for --mean.")] = "1",
    max_pixels: Annotated[int, Option(help="Refuse a larger image.", min=1)] = MAX_PIXELS,
    overwrite: Overwrite = False,
) -> None:
    """Draw a labelled contact sheet of a policy's views."""
    from .. import aliases
    from ..pipeline.drawing import sheet_of_views
    from ..pipeline.images import read_image, write_image
    from ..pipeline.policy import is_policy_file
    from ..pipeline.preprocessing import Normalize
    from ..storing.policy_files import read_policy

    _check_target(out, (".png", ".jpg"), overwrite, [image])
    normalize = Normalize.from_options(text.numbers("--mean", mean), text.numbers("--std", std))
    views = read_policy(policy).views if is_policy_file(policy) else aliases.from_text(policy)
    write_image(out, sheet_of_views(read_image(image, max_pixels), views, normalize))
    terminal.say(f"{out} shows the policy's views.")


def _pipeline(
    model: Path, also: Optional[list[Path]], policy: str, options: dict[str, Any]
) -> "Pipeline":
    from ..arrays.compat import paddle
    from ..pipeline.pipeline import Pipeline
    from ..pipeline.ranks import cores_for_each

    if options["threads"] is None and options["backend"] != "jit":
        options = {**options, "threads": cores_for_each()}
    pipeline = Pipeline([model, *(also or ())], policy, **options)
    if options["device"]:  # Paddle's own operators, which merge the views, run on its current one.
        paddle.set_device(options["device"])
    return pipeline


def _scoring(
    metric: Optional[str], ignore_index: Optional[int], group_by_folder: bool
) -> dict[str, Any]:
    """The keywords that `evaluate` and `tune` share. The reporter shows the progress."""
    groups = posixpath.dirname if group_by_folder else None
    return {"metric": metric, "ignore_index": ignore_index, "groups": groups, "progress": False}


def _reporter() -> "Reporter":
    """Lets a run go on, and names each image that is left out once, though it is met again."""
    from ..pipeline.reporter import Reporter

    named = set()

    def complain(name: str, error: BaseException) -> None:
        if name not in named:
            named.add(name)
            terminal.complain(f"{name}: {str(error) or type(error).__name__}")

    return Reporter(complain, terminal.progress)


def _exit_if_any_failed(reporter: "Reporter") -> None:
    """Only the leading rank may fail, or the launcher would kill it before it has written."""
    if reporter.reasons:
        terminal.complain(f"{len(reporter.reasons)} image(s) were left out, as named above.")
        raise Exit(1)


def _check_target(
    path: Path,
    suffixes: tuple[str, ...],
    overwrite: bool,
    sources: Iterable[Union[Path, str, None]],
) -> None:
    """Refuse a file to write before the work for it is done."""
    require_suffix(path, suffixes)
    if not path.exists():
        return
    if any(source and os.path.exists(source) and path.samefile(source) for source in sources):
        raise ValueError(f"{path} is an input of this command. Choose another --out.")
    if not overwrite:
        raise FileExistsError(f"{path} exists. Choose another --out, or pass --overwrite.")


def main(args: Optional[Sequence[str]] = None) -> None:
    # The process is the command's own, and --max-pixels takes the place of Pillow's limit.
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        app(args, prog_name="patta")
    except (ValueError, TypeError, LookupError, OSError, ImportError, MemoryError) as error:
        reason = str(error.args[0] if isinstance(error, KeyError) else error)
        terminal.complain(f"Error: {reason or type(error).__name__}")
        sys.exit(1)
    finally:
        Image.MAX_IMAGE_PIXELS = limit
