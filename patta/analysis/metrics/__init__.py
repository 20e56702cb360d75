"""The metrics of each kind of output, and the table that finds them."""

from __future__ import annotations

from ...kinds.boxes import Boxes, RotatedBoxes
from ...kinds.instances import Instances
from ...kinds.keypoints import Heatmap, Keypoints
from ...kinds.kind import Bound, Output, Value
from ...kinds.labels import Label
from ...kinds.maps import Image, Mask, Vectors
from .images import MapScorer
from .keypoints import HeatmapScorer, KeypointScorer
from .labels import LabelScorer
from .masks import MaskFunctionScorer, MaskScorer, may_be_binary
from .objects import BoxScorer, InstanceScorer, RotatedBoxScorer
from .scorer import FunctionScorer, Scorer, Scoring

SCORERS: dict[type[Output], type[Scorer]] = {
    Boxes: BoxScorer,
    Heatmap: HeatmapScorer,
    Image: MapScorer,
    Instances: InstanceScorer,
    Keypoints: KeypointScorer,
    Label: LabelScorer,
    Mask: MaskScorer,
    RotatedBoxes: RotatedBoxScorer,
    Vectors: MapScorer,
}


def scorer_for(scoring: Scoring, x: Value, bound: Bound[Output]) -> Scorer:
    """The scorer for outputs like `x`. A kind that is not in the table has its base's metrics."""
    if callable(scoring.metric):
        if isinstance(bound.kind, Mask) and may_be_binary(x, bound):
            return MaskFunctionScorer(scoring.metric, scoring.ignore_index)
        return FunctionScorer(scoring.metric)
    for kind in type(bound.kind).__mro__:
        if kind in SCORERS:
            return SCORERS[kind].for_output(scoring, x, bound)
    raise ValueError(f"{bound.kind!r} has no metric of its own. Pass a function as metric.")
