"""The Paddle Inference back end, on a GPU or a CPU."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...arrays.compat import paddle
from ..files import WEIGHTS_SUFFIX, SavedModel
from . import onednn
from .settings import Settings

FIRST_GPU_MEGABYTES = 256  # Paddle takes more as it needs it.

_FIRST_PROCESS = os.getpid()
_inherited: list[object] = []  # A parent's predictors. Freeing one in a fork aborts the process.


def _has_lost_its_threads() -> bool:
    """Importing scikit-learn stops OpenMP from starting again after a fork, so it would hang."""
    restarts = os.environ.get("KMP_INIT_AT_FORK", "true").lower() != "false"
    return os.getpid() != _FIRST_PROCESS and not restarts


class Inference:
    """Without `tuned`, it runs Paddle's plain operators one by one, as the Layer itself did."""

    def __init__(self, saved: SavedModel, settings: Settings, tuned: bool) -> None:
        self.names = [spec.name for spec in saved.program.inputs]
        self.saved, self.tuned = saved, tuned
        self._open(replace(settings, threads=1) if _has_lost_its_threads() else settings)

    def _open(self, settings: Settings) -> None:
        saved, self.settings = self.saved, settings
        with saved.on_disk() as prefix:
            weights = prefix + WEIGHTS_SUFFIX if saved.weights else ""
            config = paddle.inference.Config(prefix + saved.path.suffix, weights)
            configure(config, saved, settings, self.tuned)
            self.predictor = paddle.inference.create_predictor(config)

    def __call__(self, inputs: Sequence[np.ndarray], count: int) -> list[np.ndarray]:
        """Through the handles, as `Predictor.run(tensors)` crashes or reuses its buffers."""
        if self.settings.threads > 1 and _has_lost_its_threads():
            _inherited.append(self.predictor)
            self._open(replace(self.settings, threads=1))
        for name, x in zip(self.names, inputs):
            handle = self.predictor.get_input_handle(name)
            handle.reshape(list(x.shape))
            handle.copy_from_cpu(x)
        self.predictor.run()
        names = self.predictor.get_output_names()[:count]
        return [self.predictor.get_output_handle(name).copy_to_cpu() for name in names]


def configure(
    config: paddle.inference.Config, saved: SavedModel, settings: Settings, tuned: bool
) -> None:
    config.disable_glog_info()
    config.switch_ir_optim(tuned)
    config.set_cpu_math_library_num_threads(settings.threads)
    if not saved.is_json:  # A .json model's executor frees each tensor after its last use.
        config.enable_memory_optim()
    if settings.gpu is not None:
        kinds = paddle.inference.PrecisionType
        half = tuned and settings.precision == "fp16"
        precision = kinds.Half if half else kinds.Float32
        config.enable_use_gpu(FIRST_GPU_MEGABYTES, settings.gpu, precision)
    elif tuned and onednn.is_built_into(config):
        onednn.enable(config, saved, settings.precision)
    else:
        config.disable_mkldnn()
