"""A pipeline's options. Each is a keyword of `Pipeline`, and a flag of the same name.

The command builds its flags from these fields, so this file must import nothing slow.
"""

# ruff: noqa: RUF009  The calls that give defaults here are dataclasses.field.

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, NamedTuple, TypeVar, Union

from ..support import checks, text

if TYPE_CHECKING:
    from ..kinds.kind import Pairs
    from ..merging.merge import MergeMode
    from ..merging.scores import Activation, Threshold

MAX_PIXELS = 100_000_000
OVERLAP = 0.25  # Of tiles.

Default = TypeVar("Default")
Sides = Union[int, Sequence[int]]  # One side for both, or a height and a width.


def option(name: str) -> str:
    """A keyword of `Pipeline` beside its flag, as a message serves the users of both."""
    return f"{name}= ({flag_name(name)})"


def flag_name(name: str) -> str:
    return "--" + name.replace("_", "-")


def _read_thresholds(name: str, given: str) -> float | tuple[float, ...]:
    found = text.numbers(name, given)
    return found if len(found) > 1 else found[0]


def _read_pairs(name: str, given: str) -> list[tuple[int, int]]:
    if not re.fullmatch(r"none|\d+-\d+(, ?\d+-\d+)*", given):
        raise ValueError(f"{name} takes pairs such as 1-2,3-4, or none, not {given!r}.")
    return [(int(a), int(b)) for a, b in re.findall(r"(\d+)-(\d+)", given)]


class Flag(NamedTuple):
    """How the command takes an option."""

    panel: str  # Its heading in --help, which also says which commands have it.
    help: str
    type: type  # As Typer reads it.
    parse: Callable[[str, str], object] | None  # For text that holds several numbers.


def _flag(
    panel: str,
    default: Default,
    help: str,
    type: type = str,
    parse: Callable[[str, str], object] | None = None,
) -> Default:
    return field(default=default, metadata={"flag": Flag(panel, help, type, parse)})


_model, _views, _images, _results = (
    partial(_flag, panel) for panel in ("Model", "Views", "Images", "Results")
)


@dataclass(frozen=True)
class Options:
    """What the user asked for. `Pipeline` explains each field, and `build` fills the gaps."""

    task: str | None = _model(
        None,
        "Unless a config tells: classify, score, segment, detect, instances, rotated, keypoints, "
        "pose, restore, matte, depth or flow.",
    )
    config: str | os.PathLike[str] | None = _model(None, "A config that lies elsewhere.", Path)
    no_config: bool = _model(False, "Ignore the config beside the model.", bool)
    output_index: int | None = _model(None, "Which output to use.", int)
    channels_last: bool = _model(False, "Its maps are [B, H, W, C].", bool)
    scaled: bool = _model(False, "Keypoints come as 0..1, not as pixels.", bool)
    multi_label: bool = _model(False, "Each class is a yes or no.", bool)
    threshold: Threshold | None = _model(
        None, "The probability for a yes: 0.5, or one for each class.", parse=_read_thresholds
    )
    value_range: Sequence[float] | None = _model(
        None, "Black and white in an image that it gives: 0,255.", parse=text.numbers
    )
    any_size: bool = _model(False, "Ignore the size it was saved for.", bool)
    pad_to_multiple: int | None = _model(None, "Pad each view's sides.", int)
    backend: str = _model("auto", "auto, openvino, inference or jit.")
    device: str | None = _model(None, "cpu, gpu or such as gpu:1.")
    threads: int | None = _model(None, "CPU threads; all cores if not given.", int)
    precision: str = _model("fp32", "fp32, bf16 (CPU) or fp16 (GPU).")

    merge: MergeMode | None = _views(
        None, "mean (default), gmean, max, min, sum, tsharpen, vote; for boxes wbf, nms."
    )
    iou_threshold: float | None = _views(
        None, "Boxes that overlap more become one; 0.55 if not given.", float
    )
    score_floor: float | None = _views(
        None, "Leave out each view's boxes below this, before fusion.", float
    )
    activation: Activation = _views(None, "softmax or sigmoid, applied before merging.")
    flip_pairs: Pairs | None = _views(
        None, "What a mirror swaps, such as 1-2,3-4; or none.", parse=_read_pairs
    )
    early_exit: bool | float = _views(False, "Stop once the class is settled.", bool)
    tile: Sides | None = _views(None, "Run on tiles of this side, or HxW.", parse=text.size)
    overlap: float = _views(OVERLAP, "Of tiles: pixels, or a fraction if below 1.", float)

    root: str | os.PathLike[str] | None = _images(
        None, "Where a list's paths start; its own folder if not given.", Path
    )
    mean: float | Sequence[float] | None = _images(
        None, "Subtracted from pixels of 0..1: one value, or R,G,B.", parse=text.numbers
    )
    std: float | Sequence[float] | None = _images(
        None, "What to divide by after that. 1/255 gives 0..255.", parse=text.numbers
    )
    resize: Sides | None = _images(None, "Resize to this side, or HxW.", parse=text.size)
    resize_short: int | None = _images(None, "Resize the short side to this.", int)
    crop: Sides | None = _images(
        None, "A classifier's centre crop, after the resize: a side, or HxW.", parse=text.size
    )
    bgr: bool = _images(False, "The model takes blue first.", bool)
    bands: Sequence[int] | None = _images(
        None, "The bands to use, in order and from 1, such as 4,3,2.", parse=text.numbers
    )
    max_value: float | None = _images(None, "The number that stands for 1.", float)
    after: str | os.PathLike[str] | None = _images(
        None, "The second date: a file, or a folder with the inputs' names.", Path
    )
    class_names: Sequence[str] | str | os.PathLike[str] | None = _images(
        None, "A text file with one class a line.", Path
    )
    max_pixels: int = _images(MAX_PIXELS, "Refuse larger images before decoding them.", int)
    batch_size: int = _images(8, "The most images in a batch.", int)

    uncertainty: bool = _results(False, "Also say how sure it is.", bool)
    top_k: int = _results(1, "Classes to list for each image.", int)
    min_score: float = _results(0.0, "Leave out boxes below this.", float)
    save_scores: bool = _results(False, "Also save merged scores.", bool)
    rle: bool = _results(False, "List each class's mask as runs.", bool)

    def __post_init__(self) -> None:
        for name, value in self.given().items():
            if isinstance(value, Iterator):  # Such as a zip, which can be read only once.
                object.__setattr__(self, name, tuple(value))
        for name in ("top_k", "max_pixels", "batch_size"):
            object.__setattr__(self, name, checks.whole(name, getattr(self, name)))
        checks.number("min_score", self.min_score, 0, 1)
        given = self.given()
        for first, second in [("config", "no_config"), ("resize", "resize_short")]:
            if first in given and second in given:
                raise ValueError(f"Give {option(first)} or {option(second)}, not both.")
        if "overlap" in given and "tile" not in given:
            raise ValueError(f"{option('overlap')} is that of tiles, so it needs {option('tile')}.")

    def given(self) -> dict[str, Any]:
        """The options that are not at their defaults, by name."""
        values = ((each.name, getattr(self, each.name), each.default) for each in fields(self))
        return {name: value for name, value, default in values if _differs(value, default)}


def _differs(value: object, default: object) -> bool:
    # By identity, since early_exit=0 is a threshold and arrays do not compare to one answer.
    if default is None or default is False:
        return value is not None and value is not default
    return value != default


def as_size(name: str, sides: Sides) -> tuple[int, ...]:
    """A height and a width."""
    return checks.sides(name, sides if isinstance(sides, Sequence) else [sides] * 2, (2,))


def require_suffix(path: Path, suffixes: tuple[str, ...]) -> None:
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise ValueError(f"{path} must be a {' or '.join(suffixes)} file.")
