"""Save a segmentation model, load it on the fast runtime, and wrap it."""

import tempfile

import paddle
from paddle import nn

import patta as tta

net = nn.Sequential(nn.Conv2D(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2D(8, 4, 1))
with tempfile.TemporaryDirectory() as folder:
    paddle.jit.save(net, f"{folder}/model", [paddle.static.InputSpec([None, 3, None, None])])
    model = tta.load_model(folder)

wrapper = tta.SegmentationTTAWrapper(model, tta.aliases.d4_transform(), activation="softmax")
prediction = wrapper.predict(paddle.rand([2, 3, 96, 128]))
print("probabilities:", list(prediction.value.shape))
print(f"views that agree on a pixel, on average: {prediction.agreement.mean().item():.0%}")
