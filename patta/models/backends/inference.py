"""Paddle's own back ends: Paddle Inference, on a GPU or a CPU, and `paddle.jit.load`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ... import arrays
from ...arrays import compat
from ...arrays.compat import paddle
from ..files import WEIGHTS_SUFFIX, SavedModel
from ..graph import CONVOLUTIONS, Graph, Operator, Variable
from . import Predictor, first_line
from .settings import Settings

PADDLE_ERRORS = (RuntimeError, ValueError, TypeError, IndexError, OSError)


FIRST_GPU_MEGABYTES = 256  # Paddle takes more as it needs it.

# oneDNN keeps its own copy of the weights for each input shape.
CACHED_SHAPES = 16
CACHED_BYTES = 2**30

# Each pass has several names, by version and by format.
# A fused activation turns NaN into a number, and a leaky ReLU crashes the first pass.
_FUSE_ACTIVATIONS = ("conv_activation_onednn_fuse_pass", "conv_activation_mkldnn_fuse_pass")
_FUSE_AFTER_ARITHMETIC = ("elementwise_act_onednn_fuse_pass", "elt_act_mkldnn_fuse_pass")
_MISREAD_ATTENTION = (
    "reshape_transpose_matmul_fuse_pass",
    "reshape_transpose_matmul_onednn_fuse_pass",
    "reshape_transpose_matmul_mkldnn_fuse_pass",
)

_HIDE_NAN = ("relu", "relu6", "clip", "hardswish", "hardsigmoid", "pool2d")

# Paddle 3 mixes up dtypes if a .pdmodel's element-wise operators run in bfloat16 too.
_BF16_OPERATORS = {
    "conv2d", "fused_conv2d", "conv2d_transpose", "pool2d", "concat", "fc", "matmul_v2",
    "fused_matmul",
}  # fmt: skip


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
    elif tuned and hasattr(config, "set_mkldnn_cache_capacity"):  # Paddle for Arm has no oneDNN.
        _enable_onednn(config, saved, settings.precision)
    else:
        config.disable_mkldnn()


def _enable_onednn(config: paddle.inference.Config, saved: SavedModel, precision: str) -> None:
    """Leave out what gives other numbers at some sizes only, which a trial may not show."""
    config.enable_mkldnn()
    config.set_mkldnn_cache_capacity(
        min(CACHED_SHAPES, 2 + CACHED_BYTES // (len(saved.weights) + 1))
    )
    if precision == "bf16":
        config.enable_mkldnn_bfloat16()
        if compat.PADDLE_3 and not saved.is_json:
            config.set_bfloat16_op(_BF16_OPERATORS)
    graph = saved.program.graph
    after_nan = _may_meet_nan(graph)
    is_unsafe = "leaky_relu" in graph.names or any(op.name in CONVOLUTIONS for op in after_nan)
    for name in _MISREAD_ATTENTION + (_FUSE_ACTIVATIONS if is_unsafe else ()):
        config.delete_pass(name)
    if any(op.name in _HIDE_NAN for op in after_nan):
        for name in _FUSE_AFTER_ARITHMETIC:
            config.delete_pass(name)
    if graph.has_float64:  # It finds no such kernel, and silently drops the scale.
        config.delete_pass("operator_scale_onednn_fuse_pass")
    unlike = {op.saved_name for op in graph.operators if _differs_on_onednn(op)}
    unlike |= {op.saved_name for op in after_nan if op.name in _HIDE_NAN}
    if unlike and saved.is_json:
        config.delete_pass("onednn_placement_pass")  # Fused convolutions stay on oneDNN.
    elif unlike:
        config.set_mkldnn_op({op.saved_name for op in graph.operators if op.saved_name} - unlike)


def _may_meet_nan(graph: Graph) -> list[Operator]:
    """The operators after a root or a log of the input's values, or after a division by them."""
    varying: set[Variable | None] = set(graph.inputs.values())
    suspect: set[Variable | None] = set()
    for op in graph.operators:
        if op.name not in ("shape", "shape64") and not varying.isdisjoint(op.inputs):
            varying.update(op.outputs)
            makes_nan = op.name in ("log", "sqrt", "rsqrt", "divide") and op.inputs[-1] in varying
            if makes_nan or not suspect.isdisjoint(op.inputs):
                suspect.update(op.outputs)
    return [op for op in graph.operators if op.source in suspect]


def _differs_on_onednn(op: Operator) -> bool:
    if op.name == "log_softmax":  # It lacks Paddle's floor of -64.
        return True
    if op.name in ("bilinear_interp", "nearest_interp"):  # It reads other pixels, or fails.
        return True
    if op.saved_name == "elementwise_div":  # It swaps the operands if the first is broadcast.
        return True
    if op.name != "pool2d":
        return False
    # Its windows are all of one size, and count the padding that `ceil_mode` or "SAME" adds.
    option = op.attributes.get
    if option("adaptive"):
        return option("kernel_size") != [1, 1]
    is_padded = option("ceil_mode") or option("padding_algorithm") == "SAME"
    return bool(is_padded and option("pooling_type") == "avg" and not option("exclusive"))


class Jit:
    """The slowest back end, and the last resort."""

    def __init__(self, saved: SavedModel) -> None:
        self.layer = saved.jit_layer()

    def __call__(self, inputs: Sequence[np.ndarray], count: int) -> list[np.ndarray]:
        with paddle.no_grad():
            outputs = self.layer(*(arrays.tensor(x).clone() for x in inputs))
        return [np.array(output) for output in paddle.utils.flatten(outputs)[:count]]


class Plain:
    """Paddle's plain operators: the reference in every trial, and what is left if all fail.

    They run on Paddle Inference with no optimisation, or on `jit` if that refuses the graph.
    """

    def __init__(self, saved: SavedModel, settings: Settings) -> None:
        self.saved, self.settings = saved, settings
        self.backend, self.has_run = "inference", False
        self.predictor: Predictor | None = None
        try:
            self.predictor = self._open()
        except PADDLE_ERRORS as error:
            self.backend = "jit"
            with suppress(*PADDLE_ERRORS):
                self.predictor = self._open()
                return
            problem = f"Paddle {paddle.__version__} cannot load {saved.path}"
            raise ValueError(f"{problem}: {first_line(error)}") from error

    def __call__(self, inputs: Sequence[np.ndarray], count: int) -> list[np.ndarray]:
        predictor, self.predictor = (
            self.predictor or self._open(),
            None,
        )  # An error spoils a predictor.
        try:
            outputs = predictor(inputs, count)
        except PADDLE_ERRORS:
            if self.backend == "inference" and not self.has_run:
                with suppress(*PADDLE_ERRORS):
                    outputs = Jit(self.saved)(inputs, count)
                    self.backend = "jit"
                    return outputs
            raise
        self.predictor, self.has_run = predictor, True
        return outputs

    def all_outputs(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self(inputs, self.saved.program.output_count)

    def release(self) -> None:
        """Free its memory, until it is needed again."""
        self.predictor = None

    def _open(self) -> Predictor:
        if self.backend == "jit":
            return Jit(self.saved)
        return Inference(self.saved, self.settings, tuned=False)
