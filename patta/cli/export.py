"""`patta export`."""

from __future__ import annotations

from pathlib import Path

from ..storing.exporting import export
from ..support.atomic import replacing
from . import configs, terminal, values
from .job import Wrapped
from .options import ModelOptions, Task


def run(options: ModelOptions, policy: str, size: str | None, out: Path, overwrite: bool) -> None:
    wrapped = Wrapped(options, policy)
    program, config = wrapped.model.saved.path, wrapped.config.path
    if wrapped.task is Task.detect:
        raise ValueError("A detector cannot be exported with TTA, as no graph can fuse boxes.")
    if out.exists() and any(path and out.samefile(path.parent) for path in (program, config)):
        raise ValueError(f"{out} holds the model or its config. Choose another --out.")
    if out.exists() and any(out.iterdir()) and not overwrite:
        raise FileExistsError(f"{out} is not empty. Choose another --out, or pass --overwrite.")

    shape = list(wrapped.spec.shape)
    sides = slice(1, 3) if wrapped.channels_last else slice(2, 4)
    if size or options.any_size:
        shape[sides] = values.size("--size", size) if size else (None, None)
    shape[3 if wrapped.channels_last else 1] = wrapped.channels
    # The same prefix, since a PaddleSeg config names the model's files.
    saved = export(wrapped.wrapper, out / program.name, shape, dtype=wrapped.spec.dtype)

    for name in configs.FILE_NAMES:  # An earlier model's config must not meet this one.
        (out / name).unlink(missing_ok=True)
    if config:
        name = config.name if config.name in configs.FILE_NAMES else "inference.yml"
        with replacing(out / name) as draft:
            draft.write_bytes(config.read_bytes())
    terminal.say(f"{saved} holds the model and its views. Run it with --tta none.")
