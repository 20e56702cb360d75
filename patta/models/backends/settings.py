"""Where and how a model is asked to run."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

import cv2

from ...arrays.compat import paddle
from ...support import checks

PRECISIONS = ("fp32", "bf16", "fp16")
TF32_ROUNDING = 1e-2  # Recent GPUs round products to 10 bits, and each kernel in its own way.


@dataclass(frozen=True)
class Settings:
    gpu: int | None
    threads: int
    precision: str
    backend: str = "auto"

    @classmethod
    def of(
        cls, device: str | None, threads: int | None, precision: str, backend: str = "auto"
    ) -> Settings:
        gpu = _gpu_of(paddle.get_device() if device is None else device)
        checks.choice("precision", precision, PRECISIONS)
        if precision == "fp16" and gpu is None:
            raise ValueError('precision="fp16" needs a GPU. On a CPU, use "bf16" or "fp32".')
        if precision == "bf16" and (gpu is not None or not has_bf16()):
            raise ValueError('precision="bf16" needs a CPU with AVX-512 BF16. Use "fp32".')
        if backend == "openvino" and gpu is not None:
            raise ValueError('backend="openvino" runs on the CPU, so it needs device="cpu".')
        cores = usable_cores() if threads is None else checks.whole("threads", threads, 1, 1024)
        return cls(gpu, cores, precision, backend)

    @property
    def tolerance(self) -> float:
        """How far a result may be from Paddle's plain one, as a share of how much it varies."""
        if self.precision != "fp32":
            return 0.1
        return 1e-3 if self.gpu is None else TF32_ROUNDING


def eager_rounding() -> float:
    """How far two right ways to one result may differ on Paddle's current device, beyond a CPU."""
    return 0 if paddle.get_device() == "cpu" else TF32_ROUNDING


def other_accelerator(device: str | None) -> str | None:
    """The device, such as "npu:0", if it is one that only Paddle's eager mode reaches."""
    named = paddle.get_device() if device is None else device
    if not isinstance(named, str) or named.startswith(("cpu", "gpu")):
        return None
    kinds = list(paddle.device.get_all_custom_device_type() or ())
    if paddle.is_compiled_with_xpu():
        kinds.append("xpu")
    return named if device is None or named.partition(":")[0] in kinds else None


def _gpu_of(device: str) -> int | None:
    """A bare "gpu" is the one that Paddle uses, or else the one that its launcher selected."""
    if not isinstance(device, str) or not re.fullmatch(r"cpu|gpu(:\d+)?", device):
        raise ValueError(
            f'device must be "cpu", "gpu" or such as "gpu:1", not {device!r}. Another accelerator '
            'needs a Paddle that is built for it, and load_model with backend "auto" or "jit".'
        )
    if device == "cpu":
        return None
    named = paddle.get_device() if device == "gpu" else device
    count = paddle.device.cuda.device_count() if paddle.is_compiled_with_cuda() else 0
    selected = paddle.distributed.ParallelEnv().device_id if count else 0
    gpu = int(named[4:]) if named.startswith("gpu:") else selected
    if gpu >= count:
        raise ValueError(f"device={device!r} is not there: this Paddle sees {count} GPU(s).")
    return gpu


def usable_cores() -> int:
    """OpenCV knows the container's quota; the affinity may have changed since it looked."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min(cv2.getNumberOfCPUs(), allowed or 1))


def has_bf16() -> bool:
    return bool(paddle.base.core.supports_bfloat16_fast_performance())
