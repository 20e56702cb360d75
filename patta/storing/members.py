"""Tells an ensemble's members apart, so that a policy file runs those that `tune` chose."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Optional

from ..engine.ensemble import Ensemble
from ..models.interface import ModelLike, adapt

Mark = Optional[str]  # A digest of a member's weights. A live model has none.


class Chosen(Ensemble):
    """The members that a policy was tuned with, which its file records."""


def mark_of(model: ModelLike) -> Mark:
    """Weights stay as they were saved, unlike a program, which patta may edit as it loads it."""
    saved = adapt(model).saved
    return hashlib.sha256(saved.weights or saved.content).hexdigest()[:16] if saved else None


def places_of(marks: Sequence[Mark] | None, models: Sequence[ModelLike]) -> list[int]:
    """Where the recorded members are among the models. Live ones can only be counted."""
    if marks is None:
        return list(range(len(models)))
    given = list(map(mark_of, models))
    if None in (*marks, *given):
        if len(marks) != len(models):
            raise ValueError(
                f"it was tuned with {len(marks)} member(s) of an ensemble, but is given "
                f"{len(models)} model(s). Give just those that tuning.members lists."
            )
        return list(range(len(models)))
    places: list[int] = []
    for mark in marks:
        places += [i for i, x in enumerate(given) if x == mark and i not in places][:1]
    if len(places) < len(marks):
        raise ValueError(
            f"it was tuned with {len(marks)} saved model(s), of which {len(marks) - len(places)} "
            "are not among those given. Give them all, or tune again. To use its views with "
            'other models, delete its line "members".'
        )
    return places


def narrowed(model: ModelLike, marks: Sequence[Mark] | None) -> ModelLike:
    """The model without the members that were left out."""
    if marks is None:
        return model
    given = model if isinstance(model, Ensemble) else Ensemble([model])
    places = places_of(marks, given.models)
    weights = given.weights and [given.weights[i] for i in places]
    return Chosen([given.models[i] for i in places], weights=weights)
