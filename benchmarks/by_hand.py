"""Four flips written by hand on OpenVINO, as fast as a careful user would make them."""

import cv2
import numpy as np

from patta.models.backends.openvino.library import ov

FLIPS = [(), (3,), (2,), (2, 3)]


def compiled(prefix, shapes):
    """For fixed shapes, in float32."""
    core = ov.Core()
    model = core.read_model(f"{prefix}.pdmodel")
    model.reshape(shapes)
    return core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})


def classifier(prefix, x):
    model = compiled(prefix, {"image": [4 * len(x), *x.shape[1:]]})

    def run():
        scores = model(np.concatenate([np.flip(x, axes) for axes in FLIPS]))[0]
        return scores.reshape(4, len(x), -1).mean(0)

    return run


def segmenter(prefix, x):
    model = compiled(prefix, {"image": list(x.shape)})

    def undone(axes):
        view = np.ascontiguousarray(np.flip(x, axes))
        return np.flip(model(view, share_outputs=True)[0], axes)

    def run():
        total = undone(FLIPS[0]).copy()
        for axes in FLIPS[1:]:
            total += undone(axes)
        total /= 4
        return total

    return run


def detector(prefix, x):
    model = compiled(prefix, {"image": list(x.shape), "scale_factor": [1, 2]})

    def undone(axes):
        view = np.ascontiguousarray(np.flip(x, axes))
        rows = model({"image": view, "scale_factor": np.ones((1, 2), "float32")})[0]
        for axis in axes:
            columns = [2, 4] if axis == 3 else [3, 5]
            rows[:, columns] = x.shape[axis] - rows[:, columns[::-1]]
        return rows

    def run():
        rows = np.concatenate([undone(axes) for axes in FLIPS])
        boxes = np.c_[rows[:, 2:4], rows[:, 4:] - rows[:, 2:4]]
        kept = cv2.dnn.NMSBoxesBatched(boxes, rows[:, 1], rows[:, 0].astype("int32"), 0, 0.55)
        return rows[kept[:1], 1:2]  # The best score, by which the results are compared.

    return run
