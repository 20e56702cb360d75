"""A pipeline knows how its images are normalised, so its changes of colour can be true ones."""

from __future__ import annotations

import copy
import math
from collections.abc import Collection

from ...policies.custom import BaseTransform
from ...policies.policy import Views
from ...transforms import AdjustBrightness, AdjustContrast, AdjustHue, AdjustSaturation
from ..preprocessing import Normalize


def on_true_colours(policy: Views, normalizes: Collection[Normalize]) -> Views:
    """Tells each change of colour what the members' `normalizes` do to the images."""
    recipes = [tuple((_told(t, normalizes), x) for t, x in recipe) for recipe in policy.recipes]
    return policy if recipes == policy.recipes else Views(recipes)


def _told(transform: BaseTransform, normalizes: Collection[Normalize]) -> BaseTransform:
    if not isinstance(transform, (AdjustBrightness, AdjustContrast, AdjustHue, AdjustSaturation)):
        return transform
    told = copy.copy(transform)
    if isinstance(told, (AdjustHue, AdjustSaturation)):
        told.bgr |= all(normalize.bgr for normalize in normalizes)
    if (told.mean, told.std) == ((0,), (1,)):
        normalize, *others = normalizes
        if others or math.inf in normalize.std:
            why = "the members normalise them differently" if others else "a channel is blanked"
            raise ValueError(
                f"{type(told).__name__} cannot change the true colours, because {why}. Leave it "
                "out, or give it a mean and a std of its own."
            )
        told.mean, told.std = normalize.mean, normalize.std
    return told
