"""A config's centre crop is the plain view. The other views are cut from before that crop."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...arrays import Array, sizes
from ...arrays.sizes import Size
from ...functional.rearrange import window
from ...policies.policy import Recipe, Views
from ...transforms import FiveCrops, Resize, Scale, Zoom
from ...views.geometry import Crop, Orient
from ...views.steps import Step
from ...wrappers import TTAWrapper
from ..preprocessing import Centre
from . import alias_text


@dataclass(frozen=True)
class Surroundings(Centre):
    """Keeps equal margins around a centre crop, so that a view's centre is the toolkit's."""

    def output_size(self, size: Size) -> Size:
        crop = super().output_size(size) if sizes.known(*size) else self.size
        return tuple(kept + 2 * sizes.floor((side - kept) / 2) for side, kept in zip(size, crop))

    def apply(self, image: Array) -> Array:
        return window(image, (0, 0), self.output_size(sizes.size_of(image, 2)))


def leave_to_views(
    wrapper: TTAWrapper, given: object, steps: Sequence[tuple[Step, ...]]
) -> list[tuple[Step, ...]]:
    """Move the members' crop from their `steps` into the wrapper's views, if those need more.

    `given` is the policy as the user named it. Flips and tones need only the crop, and crops share
    batches whatever their images' shapes.
    """
    last = {next((step for step in own[::-1] if step.moves), None) for own in steps}
    crop = next((step for step in last if isinstance(step, Centre)), None)
    if crop is None:
        return list(steps)
    is_text = isinstance(given, str) and not alias_text.is_file(given)
    policy = alias_text.of_aliases(str(given), crop.size) if is_text else wrapper.transforms
    if all(isinstance(x, Orient) or not x.moves for view in policy.views for x in view.steps):
        return list(steps)
    if len(last) > 1:
        raise ValueError(
            "The members' configs differ in their centre crops, so they can share only flips, "
            "turns and changes of colour. For other views, give each model a pipeline of its own."
        )
    crops = FiveCrops(*crop.size)
    first = _cut(policy.recipes[0], crops)
    # A policy that starts with the centre crop, as tuned ones do, may also show the whole image.
    is_complete = policy.views[0].steps == Views([first]).views[0].steps == (crops.check("centre"),)
    wrapper.transforms = policy if is_complete else Views(_cut(x, crops) for x in policy.recipes)
    return [tuple(Surroundings(crop.size) if x is crop else x for x in own) for own in steps]


def _cut(recipe: Recipe, crops: FiveCrops) -> Recipe:
    """The view at the crop's size, unless it names another. A scale becomes a zoom."""
    if Views([recipe]).views[0].has(Crop):
        return tuple(
            (crops, t.name_of(value))
            if isinstance(t, FiveCrops) and not t.crop_height
            else (t, value)
            for t, value in recipe
        )
    zoomed = as_zooms(recipe)
    end = next((i for i, (t, _) in enumerate(zoomed) if isinstance(t, Resize)), len(zoomed))
    return (*zoomed[:end], (crops, "centre"), *zoomed[end:])


def as_zooms(recipe: Recipe) -> Recipe:
    return tuple((Zoom([value]) if isinstance(t, Scale) else t, value) for t, value in recipe)


def with_crop(config: dict[str, Any], size: Size) -> dict[str, Any]:
    """PaddleClas's config, for a model that cuts its own views from an input of this size."""
    section = config["PreProcess"]
    crop = [{"CropImage": {"size": list(size[::-1])}}] if all(size) else []
    steps = [new for x in section["transform_ops"] for new in (crop if "CropImage" in x else [x])]
    return {**config, "PreProcess": {**section, "transform_ops": steps}}
