"""Installs the other libraries apart from this one, under .peers/, and imports them."""

import importlib.util
import subprocess
import sys
import venv
from pathlib import Path

HOME = Path(__file__).resolve().parent.parent / ".peers"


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


def torch_python():
    """The interpreter of an environment that has PyTorch and ttach."""
    folder = HOME / "torch"
    if not (folder / "ready").exists():
        venv.create(folder, with_pip=True)
        _pip(folder / "bin/python", "torch==2.13.0", "ttach==0.0.3", "numpy")
        (folder / "ready").touch()
    return folder / "bin/python"
