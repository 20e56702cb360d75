"""A segmenter with a flip, from files to files, as a user would write it on OpenVINO.

    python benchmarks/script.py MODEL.pdmodel IMAGES OUT SIDE

It imports nothing of patta's, so that its start-up is its own.
"""

import sys
from pathlib import Path

import cv2
import numpy as np

sys.modules["openvino.tools.ovc"] = None  # Loading that would send a usage report.
import openvino as ov  # noqa: E402

program, images, out, side = *sys.argv[1:4], int(sys.argv[4])
core = ov.Core()
model = core.read_model(program)
model.reshape([2, 3, side, side])
compiled = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
Path(out).mkdir()
for path in sorted(Path(images).iterdir()):
    image = cv2.imread(str(path))[..., ::-1].astype("float32")
    x = (cv2.resize(image, (side, side)) / 127.5 - 1).transpose(2, 0, 1)
    plain, mirrored = compiled(np.stack([x, x[..., ::-1]]))[0]
    scores = cv2.resize((plain + mirrored[..., ::-1]).transpose(1, 2, 0), image.shape[1::-1])
    cv2.imwrite(f"{out}/{path.stem}.png", scores.argmax(2).astype("uint8"))
