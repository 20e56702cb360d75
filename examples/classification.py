"""Classify with ten crops, and stop early on the images that are clear."""

import paddle
from paddle import nn

import patta as tta

# A model whose classes are red, green and blue, on one clearly red image and one doubtful one.
model = nn.Sequential(nn.AdaptiveAvgPool2D(1), nn.Flatten())
colours = paddle.to_tensor([[9.0, 0.0, 0.0], [0.0, 1.0, 1.1]]).reshape([2, 3, 1, 1])
images = colours + paddle.rand([2, 3, 64, 64])

wrapper = tta.ClassificationTTAWrapper(model, tta.aliases.ten_crop_transform(), early_exit=True)
prediction = wrapper.predict(images)
print("classes:", prediction.value.argmax(1).tolist())
print("views used:", prediction.views_used.tolist())
