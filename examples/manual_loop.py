"""A hand-written loop, for a model with two inputs and two outputs."""

import paddle
from paddle import nn

import patta as tta
from patta.base import Merger


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2D(3, 4, 3, padding=1), nn.Linear(4 + 2, 5)

    def forward(self, image, metadata):
        mask = self.conv(image)
        return {"mask": mask, "label": self.head(paddle.concat([mask.mean([2, 3]), metadata], 1))}


model, image, metadata = Net(), paddle.rand([2, 3, 37, 53]), paddle.rand([2, 2])
model.eval()

masks, labels = Merger("mean"), Merger("max")
with paddle.no_grad():
    for transformer in tta.Compose([tta.HorizontalFlip(), tta.Scale([0.75, 1.25], "linear")]):
        output = model(transformer.augment_image(image), metadata)
        masks.append(transformer.deaugment_mask(output["mask"]))
        labels.append(transformer.deaugment_label(output["label"]))

print("mask:", list(masks.result.shape), "label:", list(labels.result.shape))
