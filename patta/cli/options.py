"""The groups of flags that commands share. Typer reads these annotations at run time."""

import functools
import inspect
from dataclasses import dataclass, is_dataclass
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Callable, Optional

from typer import Argument, Option

from ..pipeline import options
from ..pipeline.options import MAX_PIXELS


class Format(str, Enum):
    csv = "csv"
    jsonl = "jsonl"


def _panel(title: str) -> Callable[..., Any]:
    def option(text: str, *names: str, **more: Any) -> Any:
        return Option(*names, help=text, rich_help_panel=title, **more)

    return option


_model, _views, _input, _result = map(_panel, ["Model", "Views", "Images", "Results"])

Text = Optional[str]
Policy = Annotated[
    str,
    _views(
        "A policy file, or aliases joined by +: none, hflip, vflip, flip, d4, five_crop, "
        "ten_crop, wide_crop, multiscale:0.75,1,1.25, candidate.",
        "--tta",
        metavar="POLICY",
    ),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what --out already holds.")]
Overlay = Annotated[bool, _result("Also draw each result on its image.", "--overlay")]
CocoFile = Annotated[
    Optional[Path], _result("Also write COCO's results.json, with the ids of this annotation file.")
]
MaxPixels = Annotated[int, _input("Refuse larger images before decoding them.", min=1)]
Mean = Annotated[Text, _input("Subtracted from pixels of 0..1: one value, or R,G,B.")]
Std = Annotated[Text, _input("What to divide by after that. 1/255 gives 0..255.")]


@dataclass(frozen=True)
class ModelOptions:
    """What makes the wrapper."""

    model: Annotated[Path, Argument(help="A saved model: its folder, prefix or file.")]
    also: Annotated[
        Optional[list[Path]], _model("Another model to merge with it; may be repeated.")
    ] = None
    task: Annotated[
        Text,
        _model(
            "Unless a config tells: classify, score, segment, detect, instances, rotated, "
            "keypoints, pose, restore, matte, depth or flow."
        ),
    ] = None
    config: Annotated[Optional[Path], _model("A config that is not beside the model.")] = None
    no_config: Annotated[bool, _model("Ignore the config beside the model.", "--no-config")] = False
    output_index: Annotated[Optional[int], _model("Which output to use.", min=0)] = None
    channels_last: Annotated[bool, _model("Its maps are [B, H, W, C].", "--channels-last")] = False
    scaled: Annotated[bool, _model("Keypoints come as 0..1, not as pixels.", "--scaled")] = False
    multi_label: Annotated[bool, _model("Each class is a yes or no.", "--multi-label")] = False
    threshold: Annotated[Text, _model("For such a yes: 0.5, or one for each class.")] = None
    value_range: Annotated[Text, _model("Black and white in an image that it gives: 0,255.")] = None
    any_size: Annotated[bool, _model("Ignore the size it was saved for.", "--any-size")] = False
    pad_to_multiple: Annotated[Optional[int], _model("Pad each view's sides.", min=1)] = None
    backend: Annotated[str, _model("auto, openvino, inference or jit.")] = "auto"
    device: Annotated[Text, _model("cpu, gpu or such as gpu:1.")] = None
    threads: Annotated[Optional[int], _model("CPU threads; all cores if not given.", min=1)] = None
    precision: Annotated[str, _model("fp32, bf16 (CPU) or fp16 (GPU).")] = "fp32"
    merge: Annotated[
        Text, _views("mean (default), gmean, max, min, sum, tsharpen, vote; for boxes wbf, nms.")
    ] = None
    iou_threshold: Annotated[
        Optional[float], _views("Boxes that overlap more become one; 0.55 if not given.")
    ] = None
    score_floor: Annotated[
        Optional[float], _views("Leave out each view's boxes below this, before fusion.")
    ] = None
    activation: Annotated[Text, _views("softmax or sigmoid, applied before merging.")] = None
    flip_pairs: Annotated[Text, _views("What a mirror swaps, such as 1-2,3-4; or none.")] = None
    early_exit: Annotated[bool, _views("Stop once the class is settled.", "--early-exit")] = False
    tile: Annotated[Text, _views("Run on tiles of this size.", metavar="HxW")] = None
    overlap: Annotated[float, _views("Of tiles: pixels, or a fraction if below 1.")] = (
        options.OVERLAP
    )


@dataclass(frozen=True)
class ImageOptions:
    """Which images to read, and how they become the model's input."""

    inputs: Annotated[list[Path], Argument(help="Images, folders of images, or .txt lists.")]
    root: Annotated[
        Optional[Path], _input("Where a list's paths start; its own folder if not given.")
    ] = None
    mean: Mean = None
    std: Std = None
    resize: Annotated[Text, _input("Resize to this size.", metavar="HxW")] = None
    resize_short: Annotated[Optional[int], _input("Resize the short side to this.", min=1)] = None
    crop: Annotated[Text, _input("Then keep the centre (classify only).", metavar="HxW")] = None
    bgr: Annotated[bool, _input("The model takes blue first.", "--bgr")] = False
    bands: Annotated[Text, _input("The bands to use, in order and from 1, such as 4,3,2.")] = None
    max_value: Annotated[Optional[float], _input("The number that stands for 1.")] = None
    after: Annotated[
        Optional[Path], _input("The second date: a file, or a folder with the inputs' names.")
    ] = None
    class_names: Annotated[Optional[Path], _input("A text file with one class a line.")] = None
    max_pixels: MaxPixels = MAX_PIXELS
    batch_size: Annotated[int, _input("The most images in a batch.", min=1)] = 8


@dataclass(frozen=True)
class ResultOptions:
    """What `predict` records of each image."""

    uncertainty: Annotated[bool, _result("Also say how sure it is.", "--uncertainty")] = False
    top_k: Annotated[int, _result("Classes to list for each image.", min=1)] = 1
    min_score: Annotated[float, _result("Leave out boxes below this.", min=0, max=1)] = 0.0
    save_scores: Annotated[bool, _result("Also save merged scores.", "--save-scores")] = False
    rle: Annotated[bool, _result("List each class's mask as runs.", "--rle")] = False


@dataclass(frozen=True)
class LabelOptions:
    """What `evaluate` and `tune` compare with."""

    labels: Annotated[Optional[Path], Option(help="A folder of targets, or a COCO .json.")] = None
    metric: Annotated[Text, Option(help="Another than the task's usual one.")] = None
    ignore_index: Annotated[int, Option(help="The label that is not scored.")] = 255
    group_by_folder: Annotated[
        bool, Option("--group-by-folder", help="A folder's images are one video, or one scan.")
    ] = False


@dataclass(frozen=True)
class SearchOptions:
    """What `tune` may choose. A view costs its pixels over those of the plain view."""

    max_views: Annotated[int, Option(help="The most views to keep.", min=1)] = 4
    max_cost: Annotated[
        Optional[float], Option(help="The most that they may cost; the plain view costs 1.", min=1)
    ] = None
    budget: Annotated[
        Optional[float], Option(help="The mean cost that early exit may spend.", min=1)
    ] = None
    suggestions: Annotated[
        Optional[Path], Option(help="A .json report, whose transforms to try join the candidates.")
    ] = None


# How the flags that hold several numbers are read.
_READERS: dict[str, Callable[[str, str], object]] = {
    **dict.fromkeys(["mean", "std", "bands", "value_range"], options.numbers),
    "threshold": options.one_or_more,
    **dict.fromkeys(["resize", "crop", "tile"], options.size),
    "flip_pairs": options.pairs,
}


def keywords(*groups: object) -> dict[str, Any]:
    """The groups' flags as the keywords of `Pipeline`, which have the same names."""
    flags = {name: value for group in groups for name, value in vars(group).items()}
    for name, read in _READERS.items():
        if flags.get(name) is not None:
            flags[name] = read("--" + name.replace("_", "-"), flags[name])
    return {name: flags[name] for name in flags if name not in ("model", "also", "inputs")}


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of a command's dataclass parameters as parameters of their own."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {k: p.annotation for k, p in own.items() if is_dataclass(p.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = [p for name in own for p in fields.get(name, {name: own[name]}).values()]

    @functools.wraps(command)
    def call(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field: given.pop(field) for field in fields[name]})
        command(**given)

    signature = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])
    vars(call)["__signature__"] = signature
    call.__annotations__ = {p.name: p.annotation for p in flat}
    return call
