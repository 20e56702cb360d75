"""Files of numbers in and out: NumPy's .npy, and Middlebury's .flo for optical flow."""

from __future__ import annotations

import io
import struct
from pathlib import Path

import numpy as np

_FLO_HEADER = struct.Struct("<4sii")  # A tag, the width and the height.
_FLO_TAG = b"PIEH"
_UNKNOWN_FLOW = 1e9


def as_npy(x: np.ndarray) -> bytes:
    stream = io.BytesIO()
    np.save(stream, x)
    return stream.getvalue()


def read_npy(path: str) -> np.ndarray:
    try:  # Mapped, so that a header cannot ask for more memory than its file has.
        return np.array(np.lib.format.open_memmap(path, "r"), "float32")
    except ValueError as error:
        raise ValueError(f"{path} is no .npy file of numbers.") from error


def as_flo(flow: np.ndarray) -> bytes:
    """Of `[2, H, W]`, x first."""
    header = _FLO_HEADER.pack(_FLO_TAG, *flow.shape[:0:-1])
    return header + np.moveaxis(flow, 0, -1).astype("<f4").tobytes()


def read_flo(path: str) -> np.ndarray:
    """`[2, H, W]`, with NaN where the flow is unknown. OpenCV's reader takes a cut file."""
    content = Path(path).read_bytes()
    tag, width, height = _FLO_HEADER.unpack_from(content.ljust(_FLO_HEADER.size, b"\0"))
    if tag != _FLO_TAG or len(content) != _FLO_HEADER.size + 8 * width * height:
        raise ValueError(f"{path} is damaged, or no .flo file.")
    flow = np.frombuffer(content, "<f4", offset=_FLO_HEADER.size).reshape(height, width, 2)
    return np.moveaxis(np.where(np.abs(flow) < _UNKNOWN_FLOW, flow, np.nan), -1, 0)
