"""Classes or plain scores for a whole image."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from ... import arrays
from ...kinds.label import BoundLabel, Label
from ...wrappers import plan_of
from ..drawing import Canvas
from ..feed import Item
from ..journal import Row
from ..options import option
from ..result import OF_CLASSES, Result, Task, Values, rounded


class Classify(Task[BoundLabel]):
    name, kind_type = "classify", Label
    options: ClassVar[tuple[str, ...]] = (*OF_CLASSES, "early_exit", "crop", "top_k")

    def read(self, x: np.ndarray, bound: BoundLabel, item: Item) -> Values:
        scores = _flat(x)
        if not arrays.is_float(scores):
            self._refuse_top_k("gives a class id and no scores")
            return scores.reshape(()), None
        if self.class_names and len(self.class_names) != max(len(scores), 2):
            raise ValueError(
                f"The model has {max(len(scores), 2)} classes, but {len(self.class_names)} have "
                "names."
            )
        chosen = self.decide(scores[None], bound.classes)
        if bound.classes.independent and len(scores) > 1:
            self._refuse_top_k("has independent classes, and all that it finds are listed")
            return np.flatnonzero(chosen), scores
        return chosen.astype("int64").reshape(()), scores

    def _refuse_top_k(self, cause: str) -> None:
        if self.top_k > 1:
            raise ValueError(f"{option('top_k')} does not apply, as the model {cause}.")

    def rows(self, result: Result) -> list[Row]:
        more: Row = {}
        if result.entropy is not None and result.agreement is not None:
            more = {
                "entropy": rounded(result.entropy.max()),
                "agreement": rounded(result.agreement.min()),
                "views": result.views_used,
            }
        rows = [
            {"rank": rank, **self.named(label), "score": score, **more}
            for rank, (label, score) in enumerate(self._ranked(result), 1)
        ]
        return rows or [{"rank": None, **self.named(None), "score": None, **more}]

    def _ranked(self, result: Result) -> list[tuple[int, float | None]]:
        """All independent classes that were found, or else the chosen class and the next best."""
        if result.scores is None:
            return [(int(result.value), None)]
        x = result.scores
        if len(x) == 1:  # A lone score is class 1's, and class 0 has the rest of each view's.
            weights = [look.weight for look in plan_of(self.wrapper).looks]
            x = np.concatenate([(sum(weights) if self.kind.merge_mode == "sum" else 1) - x, x])
        order = np.argsort(-x, kind="stable")
        chosen = np.isin(order, result.value)
        listed = (
            order[chosen] if result.value.ndim else [*order[chosen], *order[~chosen]][: self.top_k]
        )
        return [(int(label), rounded(x[label])) for label in listed]

    def draw(self, result: Result) -> np.ndarray:
        canvas = Canvas(result.image)
        for place, (label, score) in enumerate(self._ranked(result)):
            canvas.line(label, place, self.caption(label, score))
        return canvas.pixels()


class Score(Classify):
    """Numbers that stand for themselves, such as a rating. No class is chosen."""

    name, options = "score", ("activation", "crop", "uncertainty", "save_scores")

    def read(self, x: np.ndarray, bound: BoundLabel, item: Item) -> Values:
        return _flat(x), _flat(x)

    def _ranked(self, result: Result) -> list[tuple[int, float | None]]:
        return list(enumerate(map(rounded, result.value)))

    def rows(self, result: Result) -> list[Row]:
        rows = [{**self.named(label), "score": score} for label, score in self._ranked(result)]
        if result.std is None:
            return rows
        return [{**row, "std": rounded(std)} for row, std in zip(rows, result.std.ravel())]


def _flat(x: np.ndarray) -> np.ndarray:
    x = np.atleast_1d(x.squeeze())
    if x.ndim > 1 or (x.size > 1 and not arrays.is_float(x)):
        raise ValueError(
            f"The model's output for an image has the shape {list(x.shape)}, which is neither "
            f"class scores nor a class id. Is {option('task')} right?"
        )
    return x
