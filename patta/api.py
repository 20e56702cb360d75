"""Everything that `import patta` offers."""

from . import aliases, base, functional, transforms
from .analysis.evaluation import evaluate
from .analysis.report import Report
from .analysis.tuning import tune
from .engine.ensemble import Ensemble
from .engine.tiled import Tiled
from .kinds.boxes import Boxes, RotatedBoxes
from .kinds.instances import Instances
from .kinds.keypoints import Heatmap, Keypoints
from .kinds.labels import Label
from .kinds.maps import Image, Mask, Vectors
from .merging.merge import Prediction
from .models.accelerate import accelerate
from .models.calls import PerSample, Spatial
from .models.loading import load_model
from .pipeline.pipeline import Pipeline
from .pipeline.result import Result
from .policies.policy import Compose, OneOf, RandomViews, Views
from .storing.exporting import export
from .storing.policy_files import load_policy, save_policy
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
    "Ensemble",
    "Heatmap",
    "Image",
    "Instances",
    "Keypoints",
    "KeypointsTTAWrapper",
    "Label",
    "Mask",
    "OneOf",
    "PerSample",
    "Pipeline",
    "Prediction",
    "RandomViews",
    "Report",
    "Result",
    "RotatedBoxes",
    "SegmentationTTAWrapper",
    "Spatial",
    "TTAWrapper",
    "Tiled",
    "Vectors",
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
