"""Carries a model that OpenVINO has compiled out of the sandbox, and into later runs.

Loading one takes a fifth of the time that compiling does, and lets other threads run meanwhile.
"""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any, Callable

from . import Factory, Predictor
from .openvino.detection import PaddleNms
from .openvino.library import ov
from .openvino.predictor import OpenVino


class Loaded(OpenVino):
    compiled = b""  # Only the sandbox's keeps a copy, to send with its reply.

    def __init__(self, compiled: bytes) -> None:
        """`compiled` is a line of JSON, and then what OpenVINO exported."""
        header, _, content = compiled.partition(b"\n")
        self.names, options = json.loads(header)
        core = ov.Core()
        core.add_extension(ov.OpExtension(PaddleNms))
        model = core.import_model(content, "CPU", options)
        if _options_of(model.get_property) != options:  # With fewer cores, it might swallow errors.
            raise RuntimeError("It was compiled for other threads.")
        self._bind(model)


def reloaded(factory: Factory) -> Predictor:
    """A predictor as other processes will load it, since that is the one to try."""
    predictor = factory()
    if type(predictor) is OpenVino:
        model = predictor.request.get_compiled_model()
        header = json.dumps([predictor.names, _options_of(model.get_property)]).encode()
        with suppress(RuntimeError):  # Then each process compiles it for itself.
            compiled = b"\n".join([header, model.export_model().getvalue()])
            predictor = Loaded(compiled)
            predictor.compiled = compiled
    return predictor


def _options_of(read: Callable[[str], Any]) -> dict[str, object]:
    return {
        "INFERENCE_PRECISION_HINT": read("INFERENCE_PRECISION_HINT").get_type_name(),
        "INFERENCE_NUM_THREADS": read("INFERENCE_NUM_THREADS") or 1,
        "NUM_STREAMS": read("NUM_STREAMS"),
        "ENABLE_CPU_PINNING": False,
    }
