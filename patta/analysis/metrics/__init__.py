"""The metrics of each kind of output, a file each, and the table that finds them."""

from __future__ import annotations

from typing import Any

from ...kinds.boxes import Boxes
from ...kinds.heatmap import Heatmap
from ...kinds.image import Image
from ...kinds.instances import Instances
from ...kinds.keypoints import Keypoints
from ...kinds.kind import Bound, Output
from ...kinds.label import Label
from ...kinds.mask import Mask
from ...kinds.rotated_boxes import RotatedBoxes
from ...kinds.vectors import Vectors
from .boxes import BoxScorer
from .functions import FunctionScorer
from .heatmaps import HeatmapScorer
from .images import ImageScorer
from .instances import InstanceScorer
from .keypoints import KeypointScorer
from .labels import LabelScorer
from .masks import MaskScorer
from .rotated_boxes import RotatedBoxScorer
from .scorer import Scorer, Scoring
from .vectors import VectorScorer

SCORERS: dict[type[Output], type[Scorer]] = {
    Boxes: BoxScorer,
    Heatmap: HeatmapScorer,
    Image: ImageScorer,
    Instances: InstanceScorer,
    Keypoints: KeypointScorer,
    Label: LabelScorer,
    Mask: MaskScorer,
    RotatedBoxes: RotatedBoxScorer,
    Vectors: VectorScorer,
}


def scorer_for(scoring: Scoring, x: Any, bound: Bound[Any]) -> Scorer:
    """For outputs like `x`. A kind that is not in the table has the metrics of its base."""
    if callable(scoring.metric):
        return FunctionScorer(scoring.metric)
    for kind in type(bound.kind).__mro__:
        if kind in SCORERS:
            return SCORERS[kind].for_output(scoring, x, bound)
    raise ValueError(f"{bound.kind!r} has no metric of its own. Pass a function as metric.")
