"""What evaluation and tuning need to know of a wrapper: an output, its scorer and a baseline."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import arrays
from ..engine.looks import Look
from ..engine.loop import Pass
from ..kinds.boxes import Boxes
from ..kinds.heatmap import Heatmap
from ..kinds.keypoints import Keypoints
from ..kinds.kind import Key, Output
from ..kinds.label import Label
from ..kinds.mask import Mask
from ..policies.policy import Recipe, Views
from ..support import checks
from ..transforms import FiveCrops, Resize
from ..views.geometry import Crop
from ..views.routes import Undone
from ..wrappers import TTAWrapper, plan_of
from .coco import Detections
from .metrics import Custom, Labels, Masks, Metric, Points, Scorer


class Subject:
    def __init__(self, wrapper: TTAWrapper, output: Key) -> None:
        self.plan = plan_of(wrapper)
        keys = self.plan.outputs.keys if self.plan.outputs else []
        if output not in keys and (output is not None or len(keys) > 1):
            raise ValueError(f"output={output!r} must say which to score of the outputs {keys}.")
        self.wrapper, self.index = wrapper, 0 if output is None else keys.index(output)
        self.kind: Output = self.plan.kinds[self.index]
        self.plain_recipe = self._plain_recipe()
        (alone,) = self.plan.looks_at(Views([self.plain_recipe]).views, [1])
        # A baseline that is no view of the policy has no weight in it.
        same = (task for task in self.plan.looks if task.view == alone.view)
        self.plain: Look = next(same, alone._replace(weight=0, places=()))
        self.others = [task for task in self.plan.looks if task is not self.plain]

    def _plain_recipe(self) -> Recipe:
        """A classifier that is shown crops was made for their size, so it gets the centre one."""
        policy = self.wrapper.transforms
        cropped = [recipe for recipe, view in zip(policy.recipes, policy.views) if view.has(Crop)]
        has_plain = any(not view.steps for view in policy.views)
        if has_plain or not cropped or not all(isinstance(k, Label) for k in self.plan.kinds):
            return ()
        return tuple(
            (t, t.check("centre") if isinstance(t, FiveCrops) else value)
            for t, value in cropped[0]
            if isinstance(t, (FiveCrops, Resize))
        )

    def scorer(
        self,
        metric: Metric,
        class_names: Sequence[str] | None,
        ignore_index: int | None,
        pck_threshold: float,
    ) -> Scorer:
        if callable(metric):
            return Custom(metric)
        if isinstance(self.kind, (Keypoints, Heatmap)):
            return Points(metric, class_names, pck_threshold)
        if isinstance(self.kind, Mask):
            if ignore_index is not None:
                checks.number("ignore_index", ignore_index)
            return Masks(metric, class_names, ignore_index)
        if isinstance(self.kind, Boxes):
            return Detections(metric, class_names)
        if isinstance(self.kind, Label):
            return Labels(metric, class_names)
        raise ValueError(f"{self.kind!r} has no metric of its own. Pass a function as metric.")

    def output_of(self, done: Pass) -> Undone:
        return Undone(*map(on_host, done.outputs[self.index]))

    def result_of(self, merge: Any) -> Any:
        """A sum is scored as a mean, so that 0.5 stays the middle of a probability."""
        x = on_host(merge.result())
        return x / on_host(merge.tally.total(x)) if self.kind.merge_mode == "sum" else x


def on_host(x: Any) -> Any:
    return arrays.to_numpy(x) if arrays.is_array(x) else x
