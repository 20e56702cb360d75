"""The plain image and five random draws, with their probabilities averaged."""

from photograph import cat, print_top_three
from resnet18 import resnet18

import patta as tta

choices = [tta.HorizontalFlip(), tta.VerticalFlip(), tta.Rotate(limit=30), tta.Transpose()]
views = tta.RandomViews(choices, n=5, seed=0)
wrapper = tta.ClassificationTTAWrapper(resnet18(), views, activation="softmax")

print(views)
print_top_three(wrapper(cat()))
