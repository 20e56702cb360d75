"""Reads the config that a toolkit exports beside a model, as its own deploy code does.

A toolkit is a file, and each of its steps a function with the toolkit's parameters and defaults.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ...support.documents import from_yaml
from ..options import option
from . import matting, paddleclas, paddledetection, paddleocr, paddleseg
from .config import Config, Section, Unsupported

FILE_NAMES = ("deploy.yaml", "inference.yml", "infer_cfg.yml")


def _by_deploy(content: Section) -> Config:
    return (matting if matting.owns(content) else paddleseg).read(content)


def _by_ending(content: Section) -> Config:
    return (paddleocr if "name" in (content.get("PostProcess") or {}) else paddleclas).read(content)


# By the section that tells a toolkit's config from the others.
_READERS = {"Deploy": _by_deploy, "PreProcess": _by_ending, "Preprocess": paddledetection.read}


def find(folder: Path) -> Config:
    """The config in a model's folder, or an empty one."""
    found = [read(folder / name) for name in FILE_NAMES if (folder / name).is_file()]
    if any(config != found[0] for config in found):
        raise ValueError(f"The configs in {folder} disagree. Choose one with {option('config')}.")
    return found[0] if found else Config()


def read(path: Path) -> Config:
    try:
        content = from_yaml(path.read_bytes())
        for section, reader in _READERS.items():
            if isinstance(content, dict) and section in content:
                return replace(reader(content), path=path)
        raise ValueError(f"It has none of the sections {', '.join(_READERS)}.")
    except Unsupported as error:
        raise ValueError(f"{path} cannot be used: {error}") from error
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        problem = f"{error} is missing." if isinstance(error, KeyError) else error
        raise ValueError(
            f"{path} cannot be used: {problem}\nCorrect it, or set it aside with "
            f"{option('no_config')} and give the preprocessing as options."
        ) from error
