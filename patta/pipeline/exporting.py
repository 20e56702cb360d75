"""Saves a pipeline's model and views as one model, with its config beside it."""

from __future__ import annotations

import os
from pathlib import Path

import yaml

from ..storing.exporting import export
from ..support.atomic import replacing
from ..support.documents import from_yaml
from . import toolkits
from .members import ConfiguredModel, Layout, Preprocessed
from .policy import Surroundings
from .run import Runner

FreeSize = tuple["int | None", ...]  # None for a side that is free.


def export_with_config(runner: Runner, out: Path, size: FreeSize | None, overwrite: bool) -> Path:
    """The new model takes the old one's input, at `size` if that is given.

    Views that are cut from before the config's crop need the whole image, so that crop is dropped,
    or else widened to `size`.
    """
    first, *others = runner.members
    spec, config = first.image_spec(runner.task.extra_inputs), first.config
    assert spec
    assert first.saved
    if any(member.config != config for member in others):
        raise ValueError("Models whose configs differ cannot be exported as one.")
    if "threshold" in runner.task.kind.options() and "threshold" not in dict(config.kind_options):
        raise ValueError("A model cannot hold a threshold. Give --threshold to predict instead.")
    if out.exists() and any(out.samefile(path.parent) for path in runner.model_files):
        raise ValueError(f"{out} holds the model or its config. Choose another --out.")
    if out.exists() and any(out.iterdir()) and not overwrite:
        raise FileExistsError(f"{out} is not empty. Choose another --out, or pass --overwrite.")

    wrapper, layout = runner.wrapper, Layout.of(spec)
    trims = tuple(x for x in runner.loader.preprocessing.steps if isinstance(x, Surroundings))
    if trims:  # No config can state this step, so the graph makes it.
        wrapper = wrapper.with_views(
            wrapper.transforms, weights=wrapper.weights, early_exit=wrapper.early_exit
        )
        wrapper.model = Preprocessed(wrapper.model, trims)
    sides = size or ((None, None) if trims else layout.size)
    image_shape = (*sides, layout.channels) if layout.channels_last else (layout.channels, *sides)
    shapes = [[spec.shape[0], *image_shape]] * (2 if runner.loader.reader.second else 1)
    # The same prefix, since a PaddleSeg config names the model's files.
    program = export(wrapper, out / first.saved.path.name, shapes, dtype=spec.dtype)
    _copy_config(first, program, sides if trims else None)
    return program


def _copy_config(member: ConfiguredModel, program: Path, new_crop: FreeSize | None) -> None:
    for name in toolkits.FILE_NAMES:  # An earlier model's config must not meet this one.
        (program.parent / name).unlink(missing_ok=True)
    path = member.config.path
    if path is None or member.saved is None:
        return
    # The new program's format, and so its suffix, may be another.
    old_name, new_name = os.fsencode(member.saved.path.name), os.fsencode(program.name)
    content = path.read_bytes().replace(old_name, new_name)
    if new_crop:
        content = _with_crop(content, new_crop)
    name = path.name if path.name in toolkits.FILE_NAMES else "inference.yml"
    with replacing(program.parent / name) as draft:
        draft.write_bytes(content)


def _with_crop(content: bytes, size: FreeSize) -> bytes:
    """PaddleClas's config with a crop of this size, or with none if the size is free."""
    config = from_yaml(content)
    crop = [{"CropImage": {"size": list(size[::-1])}}] if all(size) else []
    steps: list[object] = []
    for step in config["PreProcess"]["transform_ops"]:
        steps += crop if "CropImage" in step else [step]
    config["PreProcess"]["transform_ops"] = steps
    return yaml.safe_dump(config, encoding="utf-8", allow_unicode=True, sort_keys=False)
