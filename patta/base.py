"""What users build on: the base classes of transforms and kinds, and the parts of a loop."""

from .kinds.kind import Bound, Output
from .kinds.maps import BoundMap, Map
from .policies.custom import BaseTransform, DualTransform, ImageOnlyTransform
from .policies.manual import Merger, Transformer
from .policies.policy import Compose
from .views.routes import Undone

__all__ = [
    "BaseTransform",
    "Bound",
    "BoundMap",
    "Compose",
    "DualTransform",
    "ImageOnlyTransform",
    "Map",
    "Merger",
    "Output",
    "Transformer",
    "Undone",
]
