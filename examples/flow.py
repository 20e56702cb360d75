"""Optical flow under flips and turns. Its components change sign and place with each view."""

import cv2
import numpy as np

import patta as tta


def flow(before, after):
    """OpenCV's Farneback flow, as [B, 2, H, W]."""
    pairs = zip(before.numpy()[:, 0], after.numpy()[:, 0])
    found = [cv2.calcOpticalFlowFarneback(a, b, None, 0.5, 3, 15, 3, 5, 1.2, 0) for a, b in pairs]
    return np.stack(found).transpose(0, 3, 1, 2)


texture = cv2.resize(np.random.default_rng(0).random((16, 24), "float32") * 255, (96, 64))
before, after = texture[None, None], np.roll(texture, (-2, 3), (0, 1))[None, None]

wrapper = tta.TTAWrapper(flow, tta.aliases.d4_transform(), tta.Vectors())
found = wrapper(before, tta.Spatial(after, image=True)).numpy()
print("the image moved by [3, -2]; found:", np.median(found, (0, 2, 3)).round(2))
