"""Kernels on `[..., H, W]` tensors or arrays. Each returns the kind it was given, and never
writes to it.

>>> import numpy as np
>>> hflip(np.array([[1, 2, 3]])).tolist()
[[3, 2, 1]]
"""

from .colour import (
    add,
    adjust_brightness,
    adjust_contrast,
    adjust_hue,
    adjust_saturation,
    gaussian_noise,
    multiply,
)
from .filters import average_blur, filter2d, gaussian_blur, get_laplacian_kernel, sharpen
from .keypoints import (
    keypoints_hflip,
    keypoints_hshift,
    keypoints_rot90,
    keypoints_vflip,
    keypoints_vshift,
)
from .rearrange import (
    center_crop,
    crop,
    crop_lb,
    crop_lt,
    crop_rb,
    crop_rt,
    hflip,
    hshift,
    rot90,
    vflip,
    vshift,
)
from .resample import resize, scale

__all__ = [
    "add",
    "adjust_brightness",
    "adjust_contrast",
    "adjust_hue",
    "adjust_saturation",
    "average_blur",
    "center_crop",
    "crop",
    "crop_lb",
    "crop_lt",
    "crop_rb",
    "crop_rt",
    "filter2d",
    "gaussian_blur",
    "gaussian_noise",
    "get_laplacian_kernel",
    "hflip",
    "hshift",
    "keypoints_hflip",
    "keypoints_hshift",
    "keypoints_rot90",
    "keypoints_vflip",
    "keypoints_vshift",
    "multiply",
    "resize",
    "rot90",
    "scale",
    "sharpen",
    "vflip",
    "vshift",
]
