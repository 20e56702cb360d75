"""Adapts a policy's views to a pipeline: to its normalisation, its crop and its model's size."""

from __future__ import annotations

import copy
import math
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ..arrays import Array, sizes
from ..arrays.sizes import Size
from ..functional.rearrange import window
from ..policies.custom import BaseTransform
from ..policies.policy import Recipe, Views
from ..transforms import (
    AdjustBrightness,
    AdjustContrast,
    AdjustHue,
    AdjustSaturation,
    FiveCrops,
    Resize,
    Scale,
    Zoom,
)
from ..views.geometry import Crop, Orient
from ..views.steps import Step
from .preprocessing import Centre, Normalize


def is_policy_file(policy: object) -> bool:
    """Text is a file's path if it looks like one, and else it names aliases."""
    if not isinstance(policy, str):
        return isinstance(policy, os.PathLike)
    has_folder = os.sep in policy.partition(":")[0]
    return has_folder or policy.lower().endswith((".json", ".yaml", ".yml"))


def on_true_colours(
    policy: Views, normalizes: Collection[Normalize], kept: Collection[BaseTransform] = ()
) -> Views:
    """Tell each change of colour how the members' images are normalised, so that it can undo that.

    The transforms in `kept` stay as they are.
    """
    kept_ids = set(map(id, kept))
    recipes = [
        tuple((t if id(t) in kept_ids else _told(t, normalizes), value) for t, value in recipe)
        for recipe in policy.recipes
    ]
    return policy if recipes == policy.recipes else Views(recipes)


def _told(transform: BaseTransform, normalizes: Collection[Normalize]) -> BaseTransform:
    if not isinstance(transform, (AdjustBrightness, AdjustContrast, AdjustHue, AdjustSaturation)):
        return transform
    told = copy.copy(transform)
    if isinstance(told, (AdjustHue, AdjustSaturation)):
        told.bgr |= all(normalize.bgr for normalize in normalizes)
    if (told.mean, told.std) != ((0,), (1,)):  # The user gave it a normalisation of its own.
        return told
    normalize, *others = normalizes
    if others or math.inf in normalize.std:
        why = "the members normalise them differently" if others else "a channel is blanked"
        raise ValueError(
            f"{type(told).__name__} cannot change the true colours, because {why}. Leave it out, "
            "or give it a mean and a std of its own."
        )
    told.mean, told.std = normalize.mean, normalize.std
    return told


@dataclass(frozen=True)
class Surroundings(Centre):
    """Keeps a centre crop with equal margins around it, so that a view's centre is the crop's."""

    def output_size(self, size: Size) -> Size:
        crop = super().output_size(size) if sizes.known(*size) else self.size
        return tuple(kept + 2 * sizes.floor((side - kept) / 2) for side, kept in zip(size, crop))

    def apply(self, image: Array) -> Array:
        return window(image, (0, 0), self.output_size(sizes.size_of(image, 2)))


def final_crop(steps: Sequence[Step]) -> Centre | None:
    """The centre crop, if no later step of the preprocessing moves a pixel."""
    moves = [step for step in steps if step.moves]
    return moves[-1] if moves and isinstance(moves[-1], Centre) else None


def sees_beyond_crop(policy: Views) -> bool:
    """Flips, turns and changes of colour need no more of an image than its centre crop."""
    steps = (step for view in policy.views for step in view.steps)
    return any(step.moves and not isinstance(step, Orient) for step in steps)


def keeping_surroundings(steps: Sequence[Step]) -> tuple[Step, ...]:
    """The preprocessing for views that make its final crop themselves."""
    crop = final_crop(steps)
    return tuple(Surroundings(crop.size) if crop and step is crop else step for step in steps)


def cropping_to(policy: Views, size: Size) -> Views:
    """Views of the uncropped image. The centre crop is the plain one, and the others match it."""
    crops = FiveCrops(*size)
    centre = (crops.check("centre"),)
    first_cropped = Views([_cropped(policy.recipes[0], crops)]).views[0]
    if policy.views[0].steps == first_cropped.steps == centre:
        # It was made for this crop, as tuned policies are, and may also show the whole image.
        return policy
    return Views(_cropped(recipe, crops) for recipe in policy.recipes)


def _cropped(recipe: Recipe, crops: FiveCrops) -> Recipe:
    """The view at the crop's size, unless it names another. A scale becomes a zoom."""
    if _has_crop(recipe):
        return tuple(
            (crops, t.name_of(value))
            if isinstance(t, FiveCrops) and not t.crop_height
            else (t, value)
            for t, value in recipe
        )
    zoomed = _as_zooms(recipe)
    end = next((i for i, (t, _) in enumerate(zoomed) if isinstance(t, Resize)), len(zoomed))
    return (*zoomed[:end], (crops, "centre"), *zoomed[end:])


def zooming(policy: Views) -> Views:
    """With zooms in place of scales, for a model that was saved for one size."""

    def zoomed(recipe: Recipe) -> Recipe:
        """A scale before a crop or a resize does not change the view's size, so it stays."""
        sets_size = [isinstance(t, Resize) or _has_crop(((t, value),)) for t, value in recipe]
        end = max((index + 1 for index, does in enumerate(sets_size) if does), default=0)
        return (*recipe[:end], *_as_zooms(recipe[end:]))

    if not any(isinstance(t, Scale) for recipe in policy.recipes for t, _ in recipe):
        return policy
    return Views(map(zoomed, policy.recipes))


def _has_crop(recipe: Recipe) -> bool:
    return Views([recipe]).views[0].has(Crop)


def _as_zooms(recipe: Recipe) -> Recipe:
    return tuple((Zoom([value]) if isinstance(t, Scale) else t, value) for t, value in recipe)
