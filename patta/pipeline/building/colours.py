"""A pipeline knows how its images are normalised, so its changes of colour can be true ones."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence

from ...policies.custom import BaseTransform
from ...policies.policy import Views
from ...transforms import AdjustBrightness, AdjustContrast, AdjustHue, AdjustSaturation
from ...views.steps import Step
from ..preprocessing import Normalize


def shared_normalize(steps: Sequence[tuple[Step, ...]]) -> Normalize:
    """What all members' `steps` do to the colours. It is nothing if they differ."""
    found, *others = {x for own in steps for x in own if isinstance(x, Normalize)}
    # An infinite deviation blanks a channel, which cannot be undone.
    return Normalize() if others or math.inf in found.std else found


def on_true_colours(policy: Views, normalize: Normalize) -> Views:
    """Gives `normalize` to each change of colour that has no mean and deviation of its own."""

    def informed(transform: BaseTransform) -> BaseTransform:
        if isinstance(transform, (AdjustBrightness, AdjustContrast, AdjustHue, AdjustSaturation)):
            transform = copy.copy(transform)
            if (transform.mean, transform.std) == ((0,), (1,)):
                transform.mean, transform.std = normalize.mean, normalize.std
        return transform

    recipes = [tuple((informed(t), value) for t, value in recipe) for recipe in policy.recipes]
    return policy if recipes == policy.recipes else Views(recipes)
