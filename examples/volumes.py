"""Segment a volume in tiles, with all eight flips."""

import paddle

import patta as tta

model = tta.Tiled(paddle.nn.Conv3D(1, 2, 3, padding=1), tile=(16, 32, 32))
wrapper = tta.SegmentationTTAWrapper(model, tta.aliases.flip3d_transform())
print("mask:", list(wrapper(paddle.rand([1, 1, 20, 48, 40])).shape))
