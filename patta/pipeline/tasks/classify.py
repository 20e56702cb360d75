"""Classes or plain scores for a whole image."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from ... import arrays
from ...engine.loop import Outcome
from ...kinds.labels import Label
from ...support.checks import OptionError
from ...views.routes import Route
from ..options import option
from .task import CLASS_OPTIONS, Decoded, Row, Task, classes_of, restored, rounded, with_uncertainty


class Classify(Task[Label]):
    name, kind_type = "classify", Label
    own_options: ClassVar[tuple[str, ...]] = (*CLASS_OPTIONS, "early_exit", "crop", "top_k")

    def decode(self, outcome: Outcome, index: int, route: Route) -> Decoded:
        scores = _flat(restored(outcome, outcome.value, index, route))
        if arrays.is_float(scores):
            # Thresholds have their meaning on the scale of one view, which a sum leaves.
            chosen = self._choose(_flat(outcome.mean[index]), outcome)
            decoded = Decoded(chosen, scores, full_score=float(np.max(outcome.total)))
        else:
            self._refuse_top_k("gives a class id and no scores")
            decoded = Decoded(scores.reshape(()))
        return with_uncertainty(decoded, outcome, index, lambda x: x[0])

    def _choose(self, scores: np.ndarray, outcome: Outcome) -> np.ndarray:
        """The class id or, of independent classes, the ids of all that are found."""
        count, classes = max(len(scores), 2), classes_of(outcome)
        if self.class_names and len(self.class_names) != count:
            raise OptionError(
                f"The model has {count} classes, but {len(self.class_names)} have names."
            )
        chosen = classes.decide(scores[None])
        if classes.independent and len(scores) > 1:
            self._refuse_top_k("has independent classes, and all that it finds are listed")
            return np.flatnonzero(chosen)
        return chosen.astype("int64").reshape(())

    def _refuse_top_k(self, cause: str) -> None:
        if self.options.top_k > 1:
            raise OptionError(f"{option('top_k')} does not apply, as the model {cause}.")

    def ranking(self, decoded: Decoded) -> list[tuple[int, float | None]]:
        """Ids and scores of the chosen class and the next best, or of all that were found."""
        scores = decoded.scores
        if scores is None:
            return [(int(decoded.value), None)]
        if len(scores) == 1:  # A lone score is class 1's, and class 0 has the rest.
            scores = np.concatenate([decoded.full_score - scores, scores])
        order = np.argsort(-scores, kind="stable")
        is_chosen = np.isin(order, decoded.value)
        listed = list(order[is_chosen])
        if decoded.value.ndim == 0:
            listed += list(order[~is_chosen][: self.options.top_k - 1])
        return [(int(class_id), rounded(scores[class_id])) for class_id in listed]

    def rows(self, decoded: Decoded) -> list[Row]:
        uncertainty: Row = {}
        if decoded.entropy is not None and decoded.agreement is not None:
            uncertainty = {
                "entropy": rounded(decoded.entropy.max()),
                "agreement": rounded(decoded.agreement.min()),
                "views": decoded.views_used,
            }
        rows = [
            {"rank": rank, **self.class_columns(class_id), "score": score, **uncertainty}
            for rank, (class_id, score) in enumerate(self.ranking(decoded), 1)
        ]
        return rows or [{"rank": None, **self.class_columns(None), "score": None, **uncertainty}]


class Score(Classify):
    """Numbers that stand for themselves, such as a rating. No class is chosen."""

    name, own_options = "score", ("activation", "crop", "uncertainty", "save_scores")

    def decode(self, outcome: Outcome, index: int, route: Route) -> Decoded:
        scores = _flat(restored(outcome, outcome.value, index, route))
        return with_uncertainty(Decoded(scores, scores), outcome, index, lambda x: x[0])

    def ranking(self, decoded: Decoded) -> list[tuple[int, float | None]]:
        return list(enumerate(map(rounded, decoded.value)))

    def rows(self, decoded: Decoded) -> list[Row]:
        rows = [{**self.class_columns(i), "score": score} for i, score in self.ranking(decoded)]
        if decoded.std is None:
            return rows
        return [{**row, "std": rounded(std)} for row, std in zip(rows, decoded.std.ravel())]


def _flat(x: np.ndarray) -> np.ndarray:
    x = np.atleast_1d(x.squeeze())
    if x.ndim > 1 or (x.size > 1 and not arrays.is_float(x)):
        raise OptionError(
            f"The model's output for an image has the shape {list(x.shape)}, which is neither "
            f"class scores nor a class id. Is {option('task')} right?"
        )
    return x
