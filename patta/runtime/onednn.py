"""Where oneDNN's operators give other numbers than Paddle's own.

They may agree at the first size that a model meets, so a trial run cannot be relied on to tell.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

RESIZES = ("bilinear_interp", "nearest_interp")  # Those that oneDNN has its own version of.


def resizes_alike(op: str, options: Mapping[str, Any], scale: Sequence[float] | None) -> bool:
    """It samples the last axes at pixel centres, by their ratio. None is a computed scale."""
    if options["align_corners"] or options["data_format"] == "NHWC":
        return False
    if scale is None or any(factor % 1 for factor in scale):
        return False
    return any(factor > 0 for factor in scale) if "nearest" in op else options["align_mode"] == 0


def pools_alike(options: Mapping[str, Any], size: Sequence[int]) -> bool:
    """Its windows are all of one size, and count the padding that `ceil_mode` or "SAME" adds.

    `size` is that of an adaptive pool's output.
    """
    if options["adaptive"]:
        return list(size) == [1, 1]
    is_padded = options["ceil_mode"] or options["padding_algorithm"] == "SAME"
    return options["pooling_type"] != "avg" or options["exclusive"] or not is_padded
