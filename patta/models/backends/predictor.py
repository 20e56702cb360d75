"""Sets up Paddle Inference, and passes tensors in and out of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ... import arrays
from ...arrays import Array, compat
from ...arrays.compat import paddle
from .. import programs
from ..files import WEIGHTS_SUFFIX, SavedModel
from ..graph import Graph
from . import heads, onednn
from .settings import Settings

# oneDNN keeps its own copy of the weights for each input shape.
CACHED_SHAPES = 16
CACHED_BYTES = 2**30

# How far each precision may be from Paddle's plain result, as a share of the output's range.
TOLERANCE = {"fp32": 1e-3, "bf16": 0.1, "fp16": 0.1}

# Paddle 3 mixes up dtypes if a .pdmodel's element-wise operators run in bfloat16 too.
_BF16_OPERATORS = {
    "conv2d", "fused_conv2d", "conv2d_transpose", "pool2d", "concat", "fc", "matmul_v2",
    "fused_matmul", "bilinear_interp_v2", "nearest_interp_v2",
}  # fmt: skip


def _keep_freed_memory() -> None:
    """Paddle frees its buffers after each pass, and fresh pages cost up to a fifth of the next.

    glibc holds on to twice the largest block that it has seen freed, for blocks below 32 MB.
    """
    np.empty(2**25 - 2**16, "uint8")


class Predictor:
    """One of Paddle's predictors, through its handles: `run(tensors)` crashes or reuses buffers."""

    def __init__(self, saved: SavedModel, settings: Settings, tuned: bool) -> None:
        self.names = [spec.name for spec in saved.program.inputs]
        self.gpu, self.output_count = settings.gpu, saved.program.output_count
        self.heads: list[heads.Head] = []
        if tuned and self.gpu is None:
            _keep_freed_memory()
            if saved.is_json and (saved.program.resizes or saved.program.unlike):
                saved, self.heads = _reworked(saved)
        with saved.on_disk() as prefix:
            weights = prefix + WEIGHTS_SUFFIX if saved.weights else ""
            config = paddle.inference.Config(prefix + saved.path.suffix, weights)
            _configure(config, saved, settings, tuned)
            if self.heads:  # Two sizes may be equal, and a value can be fetched only once.
                config.delete_pass("common_subexpression_elimination_pass")
            self.predictor = paddle.inference.create_predictor(config)
        self.output_names = self.predictor.get_output_names()
        self.caught: dict[str, paddle.Tensor] | None = None

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        if self.gpu is not None:
            place = paddle.CUDAPlace(self.gpu)
            return self.run_in_place([paddle.to_tensor(x, place=place) for x in inputs])
        for name, x in zip(self.names, inputs):
            x = arrays.contiguous(arrays.to_numpy(x))
            handle = self.predictor.get_input_handle(name)
            handle.reshape(list(x.shape))
            handle.copy_from_cpu(x)
        self.predictor.run()
        outputs = [self.predictor.get_output_handle(x).copy_to_cpu() for x in self.output_names]
        for head in self.heads:
            outputs[head.position] = head.run(outputs)
        return outputs[: self.output_count]

    def run_in_place(self, inputs: Sequence[paddle.Tensor]) -> list[paddle.Tensor]:
        """Without a trip to the host. Handles only copy out to there, so a hook takes outputs."""
        if self.caught is None:
            caught = self.caught = dict.fromkeys(self.output_names)

            def catch(operator: str, name: str, output: paddle.Tensor) -> None:
                if name in caught:
                    caught[name] = output

            self.predictor.register_output_hook(catch)
        inputs = [x.contiguous() for x in inputs]
        for name, x in zip(self.names, inputs):
            self.predictor.get_input_handle(name).share_external_data(x)
        self._wait()
        self.predictor.run()
        self._wait()
        return [self.caught[name].clone() for name in self.output_names]

    def _wait(self) -> None:
        """The predictor may work on another stream than Paddle's eager operators."""
        if self.gpu is not None:
            paddle.device.synchronize(f"gpu:{self.gpu}")


def _reworked(saved: SavedModel) -> tuple[SavedModel, list[heads.Head]]:
    graph = Graph(saved.content)
    cut = heads.cut(graph)
    onednn.hide_unlike(graph)
    content = bytes(graph)
    return replace(saved, content=content, program=programs.read_json(content)), cut


def _configure(config: Any, saved: SavedModel, settings: Settings, tuned: bool) -> None:
    config.disable_glog_info()
    config.switch_ir_optim(tuned)
    config.set_cpu_math_library_num_threads(settings.threads)
    if settings.gpu is not None:
        kinds = paddle.inference.PrecisionType
        half = tuned and settings.precision == "fp16"
        config.enable_use_gpu(256, settings.gpu, kinds.Half if half else kinds.Float32)
        return
    if not tuned:
        config.disable_mkldnn()
        return
    config.enable_mkldnn()
    config.set_mkldnn_cache_capacity(
        min(CACHED_SHAPES, 2 + CACHED_BYTES // (len(saved.weights) + 1))
    )
    if settings.precision == "bf16":
        config.enable_mkldnn_bfloat16()
        if compat.PADDLE_3 and not saved.is_json:
            config.set_bfloat16_op(_BF16_OPERATORS)
    _place_operators(config, saved)


def _place_operators(config: Any, saved: SavedModel) -> None:
    """Give oneDNN all the operators that it computes as Paddle does."""
    program = saved.program
    if program.operators & {"leaky_relu", "1.leaky_relu"}:  # Fusing it crashes Paddle 3.3.
        for name in ("conv_activation_onednn_fuse_pass", "conv_activation_mkldnn_fuse_pass"):
            config.delete_pass(name)
    if saved.is_json:
        if program.unlike or (program.resizes and compat.ONEDNN_FAILS_ON_JSON_RESIZE):
            config.delete_pass("onednn_placement_pass")  # Fused convolutions stay on oneDNN.
        return
    if program.unlike:
        config.set_mkldnn_op(set(program.operators - program.unlike))
    if program.resizes and not program.resizes & program.unlike:
        config.pass_builder().insert_pass(1, compat.ONEDNN_RESIZE_PASS)
