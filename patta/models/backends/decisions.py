"""Shows the scores behind a model's decisions, so that a trial has something to compare.

On noise, a trained detector finds no box and a segmenter one class, however wrong the engine is.
"""

from __future__ import annotations

from dataclasses import replace

from ..files import SavedModel

# The operators that decide, and how many of their first inputs they go by.
_DECISIONS = {"argmax": 1, "multiclass_nms3": 2, "matrix_nms": 2}


def with_scores(saved: SavedModel) -> SavedModel:
    """The same model, with the scores behind its decisions as further outputs after its own.

    On noise, a trained detector finds no box and a segmenter one class, however wrong the scores.
    """
    graph = saved.program.graph
    # Two-stage detectors loop over proposals, whose order rounding can change.
    if graph.names.isdisjoint(_DECISIONS) or graph.has_branches:
        return saved
    scores = dict.fromkeys(x for op in graph.main for x in op.inputs[: _DECISIONS.get(op.name, 0)])
    outputs = {fetch.source for fetch in graph.fetches}
    added = [x for x in scores if x and x not in outputs]
    return replace(saved, program=saved.program.with_outputs(added))
