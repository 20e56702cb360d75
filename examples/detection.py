"""Find objects in a large image, over tiles and flips. One object is larger than a tile."""

import cv2
import numpy as np

import patta as tta


def detector(images):
    """One row of (label, score, x1, y1, x2, y2) for each bright blob of each image."""
    blobs = (cv2.connectedComponentsWithStats(x[0].astype("uint8"))[2][1:] for x in images.numpy())
    return [np.array([(0, 0.9, x, y, x + w, y + h) for x, y, w, h, _ in found]) for found in blobs]


image = np.zeros((1, 1, 300, 500), "float32")
image[..., 20:60, 100:140] = image[..., 150:200, 50:450] = 1

wrapper = tta.DetectionTTAWrapper(tta.Tiled(detector, tile=128), tta.aliases.flip_transform())
print(wrapper(image)[0])
