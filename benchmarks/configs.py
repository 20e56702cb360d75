"""Counts the configs of PaddleDetection whose exports patta accepts, and says why not the others.

Each config outside _base_ goes through the toolkit's own writer of infer_cfg.yml. No
model is built. The checkout is PaddleDetection's source, and needs what its exporter imports.
"""

import argparse
import logging
import multiprocessing
import sys
import tempfile
from collections import Counter
from contextlib import redirect_stdout, suppress
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np

from patta.pipeline import toolkits


def writer(checkout):
    """What writes the file that a config's export would have, unless the toolkit cannot."""
    for part in (
        "",
        ".augmenters",
        ".augmentables",
        ".augmentables.lines",
        ".augmentables.segmaps",
    ):
        sys.modules["imgaug" + part] = MagicMock()  # Only lane detectors use it.
    np.sctypes = {}
    sys.path.insert(0, str(checkout))
    from ppdet.core.workspace import create, load_config
    from ppdet.engine.export_utils import MOT_ARCH, _dump_infer_config

    def write(path, out):
        logging.disable()
        with suppress(Exception):
            config = load_config(str(path))
            reader = config["TestMOTReader" if config.architecture in MOT_ARCH else "TestReader"]
            if isinstance(config.TestDataset, dict) and "name" in config.TestDataset:
                config["TestDataset"] = create("TestDataset")()
            shape = reader.get("inputs_def", {}).get("image_shape") or [3, -1, -1]
            _dump_infer_config(config, out, [None, *shape[-3:]], None)

    return write


def exported(checkout, out):
    """Each config is loaded in a process of its own, since the toolkit keeps it in a global."""
    write, top = writer(checkout), checkout / "configs"
    for path in sorted(top.rglob("*.yml")):
        if "_base_" not in path.parts:
            out.unlink(missing_ok=True)
            child = multiprocessing.get_context("fork").Process(target=write, args=(path, out))
            child.start()
            child.join()
            yield path.relative_to(top), out if out.exists() else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    accepted, refused, unexported = Counter(), {}, []
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(None):
        for name, path in exported(parser.parse_args().checkout, Path(folder, "infer_cfg.yml")):
            if path is None:
                unexported.append(name)
                continue
            try:
                accepted[toolkits.read(path).task] += 1
            except ValueError as error:
                refused.setdefault(str(error).partition("cannot be used: ")[2], []).append(name)
    count = sum(accepted.values())
    print(f"{count} of {count + sum(map(len, refused.values()))} are accepted: {dict(accepted)}")
    for reason, names in refused.items():
        print(f"{len(names)} refused, such as {names[0]}: {reason}")
    print(f"{len(unexported)} other files are parts of configs, or the toolkit cannot export them.")


if __name__ == "__main__":
    main()
