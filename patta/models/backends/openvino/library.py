"""Imports OpenVINO without its model converter, which sends a usage report as it is loaded."""

from __future__ import annotations

import sys
from importlib import import_module
from types import ModuleType

_CONVERTER = "openvino.tools.ovc"


def _converter_on_request(name: str) -> object:
    if name != "convert_model":
        raise AttributeError(f"module 'openvino' has no attribute {name!r}")
    return import_module(_CONVERTER).convert_model


def _import_quietly() -> ModuleType:
    if "openvino" in sys.modules:
        return import_module("openvino")
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]
    try:
        module = import_module("openvino")
    finally:
        del sys.modules[_CONVERTER]
    # A program that uses the converter itself must still find it.
    vars(module).setdefault("__getattr__", _converter_on_request)
    return module


ov = _import_quietly()
ops = import_module("openvino.opset13")
