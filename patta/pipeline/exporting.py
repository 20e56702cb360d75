"""Saves a pipeline's model and views as one model, with its config beside it."""

from __future__ import annotations

import os
from pathlib import Path

import yaml

from ..storing.exporting import export
from ..support.atomic import replacing
from ..support.documents import from_yaml
from ..wrappers import plan_of
from . import toolkits
from .building import cropping
from .building.prepared import Prepared
from .job import Job
from .layout import Layout


def export_with_config(
    job: Job, out: Path, size: tuple[int | None, ...] | None, overwrite: bool
) -> Path:
    """The new model takes the old one's input, at `size` if that is given.

    Views that are cut from before the config's crop need the whole image, so that crop is dropped,
    or else widened to `size`.
    """
    first, *others = job.members
    if any(member.config != first.config for member in others):
        raise ValueError("Models whose configs differ cannot be exported as one.")
    if out.exists() and any(out.samefile(path.parent) for path in job.files):
        raise ValueError(f"{out} holds the model or its config. Choose another --out.")
    if out.exists() and any(out.iterdir()) and not overwrite:
        raise FileExistsError(f"{out} is not empty. Choose another --out, or pass --overwrite.")

    (kind,) = plan_of(job.task.wrapper).kinds
    if "threshold" in kind.options() and "threshold" not in dict(first.config.kind_options):
        raise ValueError("A model cannot hold a threshold. Give --threshold to predict instead.")

    spec = first.image_spec(job.task.extra_inputs)
    channels, is_last, saved_size = Layout.of(spec, any_size=False)
    wrapper, steps = job.task.wrapper, job.feed.preprocessing.steps
    if cuts_views := tuple(x for x in steps if isinstance(x, cropping.Surroundings)):
        # No config can state this trim, so the graph makes it.
        wrapper = wrapper.with_views(
            wrapper.transforms, weights=wrapper.weights, early_exit=wrapper.early_exit
        )
        wrapper.model = Prepared(wrapper.model, cuts_views)
    sides = size or ((None, None) if cuts_views else saved_size)
    shape = [spec.shape[0], *((*sides, channels) if is_last else (channels, *sides))]
    # The same prefix, since a PaddleSeg config names the model's files.
    prefix = out / (first.saved.path.name if first.saved else "model")
    shapes = [shape, shape] if job.feed.reader.second else [shape]
    saved = export(wrapper, prefix, shapes, dtype=spec.dtype)

    for name in toolkits.FILE_NAMES:  # An earlier model's config must not meet this one.
        (out / name).unlink(missing_ok=True)
    if config := first.config.path:
        name = config.name if config.name in toolkits.FILE_NAMES else "inference.yml"
        content = config.read_bytes()
        if first.saved:  # The new program's format may be another.
            content = content.replace(os.fsencode(first.saved.path.name), os.fsencode(saved.name))
        if cuts_views:
            edited = cropping.with_crop(from_yaml(content), sides)
            content = yaml.safe_dump(edited, encoding="utf-8", allow_unicode=True, sort_keys=False)
        with replacing(out / name) as draft:
            draft.write_bytes(content)
    return saved
