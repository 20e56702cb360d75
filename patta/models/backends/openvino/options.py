"""The options with which OpenVINO compiles a model."""

from __future__ import annotations

import numpy as np

from .library import ops, ov

Options = dict[str, object]


def options_for(threads: int, precision: str) -> Options:
    options: Options = {
        # Left alone, OpenVINO picks half precision wherever the processor has it.
        "INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,  # Several processes would all take the same cores.
    }
    # A stream that is left with one thread swallows errors, and returns the last call's outputs.
    for tried in (options, {**options, "NUM_STREAMS": 0}):
        if _reports_errors(tried):
            return tried
    raise RuntimeError("This OpenVINO does not report the errors of a call.")


def _reports_errors(options: Options) -> bool:
    terms = [ops.parameter([-1], np.float32) for _ in range(2)]
    compiled = ov.Core().compile_model(ov.Model([ops.add(*terms)], terms), "CPU", options)
    try:
        compiled([np.zeros(2, "float32"), np.zeros(3, "float32")])
    except RuntimeError:
        return True
    return False
