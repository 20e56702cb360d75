"""Find instance masks over tiles and flips, and draw them. Each object is cut by a tile's edge."""

import cv2
import numpy as np

import patta as tta


def segmenter(images):
    """For each image, a row of (label, score, x1, y1, x2, y2) and a mask for each bright blob."""
    found = []
    for image in images.numpy():
        count, ids, boxes, _ = cv2.connectedComponentsWithStats(image[0].astype("uint8"))
        rows = [(0, 0.9, x, y, x + w, y + h) for x, y, w, h, _ in boxes[1:]]
        found.append((rows, ids == np.arange(1, count)[:, None, None]))
    return found


image = np.zeros((200, 320), "float32")
cv2.ellipse(image, ((110, 70), (170, 60), 20), 1, -1)
cv2.circle(image, (240, 135), 45, 1, -1)

tiled = tta.Tiled(segmenter, tile=128)
(objects,) = tta.TTAWrapper(tiled, tta.aliases.flip_transform(), tta.Instances())(image[None, None])
print(objects.boxes, "areas:", objects.masks.sum((1, 2)))

picture = np.full((*image.shape, 3), 240, "uint8")
for mask, colour in zip(objects.masks, [(115, 158, 0), (0, 94, 213)]):
    picture[mask] = colour
cv2.imwrite("instances.png", picture)
