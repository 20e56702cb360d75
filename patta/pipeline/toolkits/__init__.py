"""Reads the config that a toolkit exports beside a model, as its own deploy code does.

Each toolkit has a file. Its table `_STEPS` gives, for each step, a function with the toolkit's own
parameters and defaults, so a new step is one more row there.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Callable

from ...support.documents import from_yaml
from ..options import option
from . import paddleclas, paddledetection, paddleocr, paddleseg
from .config import Config, Section, model_name

FILE_NAMES = ("deploy.yaml", "inference.yml", "infer_cfg.yml")

_DIRECTION = "classifies the direction of text, which a flip or a turn changes"
_VIDEO = "takes a video's frames, and not an image"
_PROMPTED = "takes a prompt beside the image, which views cannot change with it"
_NOT_DB = "detects text by offsets or kernels, and only DB's map of text can be merged"

# What reads a model's config, or why the model is refused. A row is a pattern for one of the
# config's entries, as `_entries` spells them. The first row that matches counts.
_MODELS: dict[str, Callable[[Section], Config] | str] = {
    # PaddleX, which writes the config of the toolkit that trained the model.
    "Global.model_name=*_ori": _DIRECTION,
    "Global.model_name=UVDoc": "unwarps a page, so that its answers to views do not line up",
    "Global.model_name=PP-DocLayoutV*": "gives an order of reading, which views cannot share",
    "Global.model_name=PP-TSM*": _VIDEO,
    "Global.model_name=YOWO": _VIDEO,
    "Global.model_name=GroundingDINO*": _PROMPTED,
    "Global.model_name=YOLO-World*": _PROMPTED,
    "Global.model_name=SAM-*": _PROMPTED,
    "Global.model_name=STFPM": paddleseg.read_anomaly,
    "Global.model_name=*_seal_det": paddleocr.read,
    "Global.model_name=PP-OCRv*_det": partial(paddleocr.read, paddlex_limit=(960, "max")),
    # PaddleOCR
    "PostProcess.name=*DBPostProcess": paddleocr.read,
    "PostProcess.name=ClsPostProcess": _DIRECTION,
    "PostProcess.name=*PostProcess": _NOT_DB,
    "PostProcess.name=Table*": "reads a table's structure, a sequence that views cannot share",
    "PostProcess.name=*Decode": "is for text recognition, which has no meaning under TTA",
    # PaddleClas
    "PostProcess.Topk.class_id_map_file=*text*_orientation*": _DIRECTION,
    "PostProcess.Topk.label_list=180_degree": _DIRECTION,
    "PreProcess": paddleclas.read,
    # PaddleDetection
    "tracker": "tracks objects, which has no meaning under TTA",
    "metric=Pose3DEval": "gives a pose in 3-D, which no kind of output holds",
    "arch=CLRNet": "finds lanes, which no kind of output holds",
    "arch=HigherHRNet": "groups many people's points by tags, which differ from view to view",
    "arch=PicoDet": "gives no boxes, as it was exported with post_process=False",
    "arch=HRNet": paddledetection.read_pose,
    # CenterNet answers for a batch as if that were one image.
    "arch=CenterNet": partial(paddledetection.read, max_batch=1),
    "Preprocess": paddledetection.read,
    # PaddleSeg
    "ModelName=RVM": "carries a video's state, which views cannot share",
    "ModelName": paddleseg.read_matting,
    "Deploy.transforms.type=LoadImages": paddleseg.read_matting,
    "Deploy": paddleseg.read,
}


def find(folder: Path) -> Config:
    """The config in a model's folder, or an empty one."""
    found = [read(folder / name) for name in FILE_NAMES if (folder / name).is_file()]
    if any(config != found[0] for config in found):
        raise ValueError(f"The configs in {folder} disagree. Choose one with {option('config')}.")
    return found[0] if found else Config()


def read(path: Path) -> Config:
    try:
        content = from_yaml(path.read_bytes())
        entry, reader = _recognise(content)
        if callable(reader):
            return replace(reader(content), path=path)
        name = model_name(content) or content.get("arch") or entry.partition("=")[2]
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        problem = f"{error} is missing." if isinstance(error, KeyError) else error
        raise ValueError(
            f"{path} cannot be used: {problem}\nCorrect it, or set it aside with "
            f"{option('no_config')} and give the preprocessing as options."
        ) from error
    raise ValueError(f"{path} cannot be used: Its model ({name}) {reader}.")


def _recognise(content: object) -> tuple[str, Callable[[Section], Config] | str]:
    """The entry that tells which model a config is for, and what `_MODELS` has for it."""
    entries = dict.fromkeys(_entries(content))
    for pattern, reader in _MODELS.items():
        for entry in entries:
            if fnmatchcase(entry, pattern):
                return entry, reader
    raise ValueError("It has none of the sections Deploy, PreProcess, Preprocess.")


def _entries(content: object, path: str = "") -> Iterator[str]:
    """Each key and each value, such as `Global`, `Global.model_name`, `Global.model_name=YOWO`."""
    if isinstance(content, dict):
        for key, value in content.items():
            inner = f"{path}.{key}" if path else str(key)
            yield inner
            yield from _entries(value, inner)
    elif isinstance(content, list):
        for value in content:
            yield from _entries(value, path)
    else:
        yield f"{path}={content}"
