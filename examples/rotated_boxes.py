"""Find tilted boxes over tiles and quarter turns, and draw them. One is longer than a tile."""

import cv2
import numpy as np

import patta as tta


def detector(images):
    """For each image, a row of (label, score, x1, y1, ..., x4, y4) for each bright blob."""
    found = []
    for image in images.numpy()[:, 0].astype("uint8"):
        outlines, _ = cv2.findContours(image, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        found.append([(0, 0.9, *cv2.boxPoints(cv2.minAreaRect(at)).flat) for at in outlines])
    return found


image = np.zeros((200, 320), "float32")
for ship in [((130, 70), (200, 24), 18), ((250, 150), (70, 20), -35)]:
    cv2.fillPoly(image, [cv2.boxPoints(ship).round().astype("int32")], 1)

tiled = tta.Tiled(detector, tile=128, overlap=0.5)
wrapper = tta.TTAWrapper(tiled, tta.aliases.d4_transform(), tta.RotatedBoxes())
(boxes,) = wrapper(image[None, None])
print(boxes.astype(float).round(1).tolist())

picture = cv2.cvtColor((240 - 70 * image).astype("uint8"), cv2.COLOR_GRAY2BGR)
cv2.polylines(
    picture, boxes[:, 2:].reshape(-1, 4, 2).round().astype("int32"), True, (0, 94, 213), 2
)
cv2.imwrite("rotated_boxes.png", picture)
