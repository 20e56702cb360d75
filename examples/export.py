"""Save a model and its TTA as one Paddle model, which needs no patta to run."""

import tempfile

import paddle

import patta as tta

wrapper = tta.SegmentationTTAWrapper(
    paddle.nn.Conv2D(3, 4, 3, padding=1), tta.aliases.d4_transform()
)
with tempfile.TemporaryDirectory() as folder:
    tta.export(wrapper, f"{folder}/with_tta", input_shape=[None, 3, None, None])
    deployed = paddle.jit.load(f"{folder}/with_tta")

image = paddle.rand([2, 3, 40, 56])
print(f"largest difference: {(deployed(image) - wrapper(image)).abs().max().item():.0e}")
