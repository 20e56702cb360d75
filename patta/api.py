"""Everything that `import patta` offers."""

from . import aliases, base, functional, transforms
from .analysis.evaluation import evaluate
from .analysis.policy_files import load_policy, save_policy
from .analysis.report import Report
from .analysis.tuning import tune
from .core.boxes import Boxes
from .core.calls import PerSample, Spatial
from .core.confidence import Prediction
from .core.outputs import Heatmap, Keypoints, Label, Mask
from .exporting import export
from .policies import Compose, OneOf, RandomViews, Views
from .runtime.live import accelerate
from .runtime.loading import load_model
from .tiling import Tiled
from .transforms import *  # noqa: F403
from .wrappers import (
    ClassificationTTAWrapper,
    DetectionTTAWrapper,
    KeypointsTTAWrapper,
    SegmentationTTAWrapper,
    TTAWrapper,
)

__all__ = [
    "Boxes",
    "ClassificationTTAWrapper",
    "Compose",
    "DetectionTTAWrapper",
    "Heatmap",
    "Keypoints",
    "KeypointsTTAWrapper",
    "Label",
    "Mask",
    "OneOf",
    "PerSample",
    "Prediction",
    "RandomViews",
    "Report",
    "SegmentationTTAWrapper",
    "Spatial",
    "TTAWrapper",
    "Tiled",
    "Views",
    "accelerate",
    "aliases",
    "base",
    "evaluate",
    "export",
    "functional",
    "load_model",
    "load_policy",
    "save_policy",
    "tune",
]
__all__ += transforms.__all__
