"""Imports Paddle, names what is not installed, and hides how its versions differ."""

from __future__ import annotations

import copy
import functools
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

_NEEDED = {"paddle": "PaddlePaddle", "cv2": "OpenCV"}

if missing := [name for name in _NEEDED if not (sys.modules.get(name) or find_spec(name))]:
    raise ModuleNotFoundError(
        f"patta needs {' and '.join(map(_NEEDED.__getitem__, missing))}. Its `cpu` extra brings "
        'both Paddle and OpenCV, as in `pip install ".[cpu]"`. Beside a Paddle of your own, such '
        "as one for a GPU, use `pip install opencv-python-headless`.",
        name=missing[0],
    )

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "No ccache found")
    import paddle

VERSION = tuple(int(part) for part in paddle.__version__.split(".")[:2])
PADDLE_3 = VERSION != (2, 6)  # Development builds call themselves 0.0.

SYMBOLIC_TYPES: tuple[type, ...] = (paddle.static.Variable,)  # Tensors of a graph being traced.
LOADED_LAYERS: tuple[type, ...] = (paddle.jit.TranslatedLayer,)
if PADDLE_3:
    SYMBOLIC_TYPES += (paddle.pir.Value,)
    LOADED_LAYERS += (paddle.jit.pir_translated_layer.PirTranslatedLayer,)
TENSOR_TYPES = (paddle.Tensor, *SYMBOLIC_TYPES)

# On a CPU, gather beats index_select and flip. Paddle 2 gets its gradient wrong but on axis 0.
GATHER_IS_RIGHT = PADDLE_3

_DTYPE_NAMES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}


@functools.cache
def dtype_name(dtype: paddle.dtype) -> str:
    """NumPy's name for a Paddle dtype."""
    name = dtype.name.lower()
    return _DTYPE_NAMES.get(name, name)


MODE_FLAGS = ("training", "_is_test")  # A loaded layer has both. Paddle 2's `eval` can miss one.


def set_training(layer: paddle.nn.Layer, training: bool) -> None:
    """Set one layer's mode, without the global switch that `Layer.eval` also flips."""
    vars(layer)["training"] = training
    if isinstance(layer, LOADED_LAYERS):
        vars(layer)["_is_test"] = not training


def is_training(layer: paddle.nn.Layer) -> bool:
    return vars(layer)["training"] or not vars(layer).get("_is_test", True)


@contextmanager
def recording_gradients(layer: paddle.nn.Layer) -> Iterator[None]:
    """A loaded layer only records gradients in train mode, so give it that, with eval's maths."""
    state = vars(layer)
    before = {name: state[name] for name in ("_is_test", "_program_holder_dict")}
    state["_is_test"] = False
    if not PADDLE_3:  # Paddle 2 would also switch its batch norms and dropouts to training.
        if "_eval_holders" not in state:
            holders = state["_program_holder_dict"].items()
            state["_eval_holders"] = {name: _eval_holder(holder) for name, holder in holders}
        state["_program_holder_dict"] = state["_eval_holders"]
    hook = layer.register_forward_post_hook(_pass_gradients)
    try:
        yield
    finally:
        hook.remove()
        state.update(before)


def _pass_gradients(layer: paddle.nn.Layer, inputs: object, outputs: object) -> None:
    """Paddle 2 marks the outputs as constants, and would let the next call erase this one's."""
    for holder in vars(layer).get("_eval_holders", {}).values():
        holder._inner_scope = paddle.base.core.Scope()
    for output in paddle.utils.flatten(outputs):
        output.stop_gradient = output.grad_fn is None


def _eval_holder(holder: Any) -> Any:
    holder = copy.copy(holder)
    holder._inner_scope = paddle.base.core.Scope()
    for name in ("train_program", "_forward_program_desc", "_backward_program_desc"):
        vars(holder).pop(name, None)
    for block in map(holder.train_program.block, range(holder.train_program.num_blocks())):
        for op in map(block.op, range(block.op_size())):
            if op.has_attr("is_test"):
                op._set_bool_attr("is_test", True)
    return holder


@contextmanager
def new_threads_stay_eager() -> Iterator[None]:
    """A thread inherits the mode that was set last, so one that starts during a save crashes."""
    state = paddle.base.framework.global_var
    start, tracer = type(state).__init__, state._dygraph_tracer_

    def start_eager(fresh: threading.local) -> None:
        start(fresh)
        fresh._dygraph_tracer_ = tracer

    type(state).__init__ = start_eager
    try:
        yield
    finally:
        type(state).__init__ = start


@contextmanager
def loaded_layers_keep_outputs() -> Iterator[None]:
    """While it converts a loaded layer, Paddle 2 takes each later output for the first again."""
    if PADDLE_3:
        yield
        return
    module = paddle.jit.translated_layer
    find = module._get_output_from_program

    def find_each(program: Any, holder: Any, renamed: Any = None) -> list[Any]:
        holders = (SimpleNamespace(output_descs=[output]) for output in holder.output_descs)
        return [find(program, one, renamed)[0] for one in holders]

    module._get_output_from_program = find_each
    try:
        yield
    finally:
        module._get_output_from_program = find


def keep_float64_unfused() -> None:
    """Part each float64 `scale` of the graph being traced from the operator before it.

    Paddle 3 fuses the two for oneDNN, finds no such kernel, and silently drops the `scale`.
    """
    if not PADDLE_3:
        return
    for op in list(paddle.static.default_main_program().global_block().ops):
        if op.name() == "pd_op.scale" and dtype_name(op.result(0).dtype) == "float64":
            paddle.pir.set_insertion_point(op)
            op.operand(0).set_source(paddle.assign(op.operand_source(0)))
    paddle.pir.reset_insertion_point_to_end()
