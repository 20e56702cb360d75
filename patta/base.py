"""What users build on: the base classes of transforms, and the parts of a hand-written loop."""

from .policies.manual import Merger, Transformer
from .policies.policy import Compose
from .transforms.custom import BaseTransform, DualTransform, ImageOnlyTransform

__all__ = [
    "BaseTransform",
    "Compose",
    "DualTransform",
    "ImageOnlyTransform",
    "Merger",
    "Transformer",
]
