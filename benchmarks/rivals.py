"""Installs the other libraries apart from this one, under .peers/, and imports them."""

import importlib.util
import shutil
import subprocess
import sys
import venv
from pathlib import Path
from unittest.mock import MagicMock

HOME = Path(__file__).resolve().parent.parent / ".peers"
TOOLKITS_NEED = (
    "opencv-python-headless", "pyyaml", "scikit-learn", "scikit-image", "shapely", "six",
    "requests", "tqdm", "pyclipper", "pycocotools", "terminaltables", "typeguard==2.13.3",
    "matplotlib", "pandas", "setuptools",
)  # fmt: skip


def _pip(python, *arguments):
    subprocess.run([python, "-m", "pip", "install", "--quiet", *arguments], check=True)


def _import(requirement, file, name):
    folder = HOME / requirement.split("==")[0]
    if not (folder / file).exists():
        _pip(sys.executable, "--no-deps", "--target", folder, requirement)
    spec = importlib.util.spec_from_file_location(name, folder / file)
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def old_patta():
    return _import("patta==0.0.2", "patta/__init__.py", "old_patta")


def paddleseg_infer():
    return _import("paddleseg==2.8.0", "paddleseg/core/infer.py", "paddleseg_infer")


def provide_for_toolkits():
    """What their models import. It comes last on the path, so that installed versions win."""
    folder = HOME / "toolkits-need"
    if not folder.exists():
        _pip(sys.executable, "--target", folder, *TOOLKITS_NEED)
    sys.path.append(str(folder))


def paddleseg_models():
    paddleseg_infer()
    provide_for_toolkits()
    for name in ("visualdl", "filelock", "prettytable"):  # Only its training needs these.
        sys.modules.setdefault(name, MagicMock())
    sys.path.append(str(HOME / "paddleseg"))
    return importlib.import_module("paddleseg.models")


def _python(name, *requirements):
    """The interpreter of an environment of its own."""
    folder = HOME / name
    if not folder.exists():
        try:
            venv.create(folder, with_pip=True)
            _pip(folder / "bin/python", *requirements)
        except BaseException:
            shutil.rmtree(folder)
            raise
    return folder / "bin/python"


def torch_python():
    return _python("torch", "torch==2.13.0", "ttach==0.0.3", "numpy")


def paddle2_python():
    """Paddle 3 cannot save PaddleSeg's models as `.pdmodel`, so Paddle 2 does."""
    return _python("paddle2", "paddlepaddle==2.6.2", *TOOLKITS_NEED)
