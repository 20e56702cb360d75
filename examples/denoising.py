"""Average a lopsided denoiser over flips and turns, as is usual in image restoration."""

import cv2
import numpy as np

import patta as tta


def denoiser(images):
    """The mean of each pixel and of three neighbours, which all lie on one side of it."""
    return np.stack([cv2.blur(image[0], (2, 2))[None] for image in images.numpy()])


def psnr(image):
    return -10 * np.log10(np.mean((np.asarray(image) - clean) ** 2))


clean = (np.sin(np.indices((64, 96)).sum(0) / 6) / 2 + 0.5).astype("float32")[None, None]
noisy = clean + np.random.default_rng(0).normal(0, 0.1, clean.shape).astype("float32")

wrapper = tta.TTAWrapper(denoiser, tta.aliases.d4_transform(), tta.Image())
print(
    f"PSNR plain: {psnr(wrapper.with_views([])(noisy)):.1f}, with TTA: {psnr(wrapper(noisy)):.1f}"
)
