"""The commands. Each imports its work when it runs, so that `--help` does not wait for Paddle."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Optional

from PIL import Image
from typer import Argument, Exit, Option, Typer

from ..pipeline.options import MAX_PIXELS
from ..support.version import __version__
from . import terminal
from .options import (
    CocoFile,
    Format,
    ImageOptions,
    LabelOptions,
    MaxPixels,
    Mean,
    ModelOptions,
    Overlay,
    Overwrite,
    Policy,
    ResultOptions,
    SearchOptions,
    Std,
    grouped,
)

app = Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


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
@grouped
def predict(
    model: ModelOptions,
    images: ImageOptions,
    results: ResultOptions,
    policy: Policy,
    out: Annotated[Path, Option(help="The folder for the results. A run in it is resumed.")],
    table: Annotated[Format, Option("--format", help="Of the table of results.")] = Format.csv,
    coco: CocoFile = None,
    overlay: Overlay = False,
    overwrite: Overwrite = False,
) -> None:
    """Write the classes, masks, objects, points or maps of images."""
    from .commands import predict

    predict(model, images, results, policy, out, table.value, coco, overlay, overwrite)


@app.command()
@grouped
def evaluate(
    model: ModelOptions,
    images: ImageOptions,
    labels: LabelOptions,
    policy: Policy,
    out: Annotated[Optional[Path], Option(help="Save the report as .json or .html.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Measure on labelled images whether a policy helps."""
    from .commands import evaluate

    evaluate(model, images, labels, policy, out, overwrite)


@app.command()
@grouped
def tune(
    model: ModelOptions,
    images: ImageOptions,
    labels: LabelOptions,
    search: SearchOptions,
    out: Annotated[Path, Option(help="The policy file to write, for --tta.")],
    policy: Policy = "candidate",
    report: Annotated[
        Optional[Path], Option(help="Save the gain at each cost as .json or .html.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Choose the views of a policy that help on labelled images."""
    from .commands import tune

    tune(model, images, labels, search, policy, out, report, overwrite)


@app.command()
@grouped
def export(
    model: ModelOptions,
    policy: Policy,
    out: Annotated[Path, Option(help="The folder for the new model and its config.")],
    size: Annotated[
        Optional[str], Option(help="Fix the input's size; else as the model's.", metavar="HxW")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Save a model and its views as one model that needs no patta."""
    from .commands import export

    export(model, policy, size, out, overwrite)


@app.command()
def preview(
    image: Annotated[Path, Argument(help="Any image.")],
    policy: Policy,
    out: Annotated[Path, Option(help="The picture to write.")] = Path("preview.png"),
    mean: Mean = "0",
    std: Std = "1",
    max_pixels: MaxPixels = MAX_PIXELS,
    overwrite: Overwrite = False,
) -> None:
    """Draw a labelled contact sheet of a policy's views."""
    from .commands import preview

    preview(image, policy, out, str(mean), str(std), max_pixels, overwrite)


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
