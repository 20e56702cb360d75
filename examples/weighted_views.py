"""Half the plain image's logits plus half those of a flipped or a blurred one."""

import paddle
from photograph import cat, print_top_three
from resnet18 import resnet18

import patta as tta

model, image = resnet18(), cat()
for transform in (tta.VerticalFlip(), tta.AverageBlur([3])):
    wrapper = tta.ClassificationTTAWrapper(model, transform, weights=[0.5, 0.5])
    print(wrapper.transforms)
    print_top_three(paddle.nn.functional.softmax(wrapper(image)))
