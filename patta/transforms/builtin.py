"""The base of the built-in transforms, whose hooks all come from one step."""

from __future__ import annotations

from collections.abc import Iterable

from ..arrays import Array
from ..policies.custom import HOOKS, BaseTransform, ImageOnlyTransform, Parameter
from ..policies.manual import Transformer
from ..support import checks
from ..views.routes import View
from ..views.steps import Opaque, Step


class BuiltIn(BaseTransform):
    """A hook can be given `image_size=(height, width)` where its output does not show that."""

    def __init__(self, name: str, params: Iterable[Parameter]) -> None:
        values = checks.listed(f"The values of {type(self).__name__}", params)
        super().__init__(name, map(self.check, values))

    def check(self, value: Parameter) -> Parameter:
        """A valid value in its usual form."""
        return checks.number(f"A value of {type(self).__name__}", value)

    def step(self, value: Parameter) -> Step:
        raise NotImplementedError

    def _own_steps(self, value: Parameter) -> tuple[Step, ...]:
        value = self.check(value)
        return () if self.is_identity(value) else (self.step(value),)

    def steps(self, value: Parameter) -> tuple[Step, ...]:
        own = self._own_steps(value)
        if all(getattr(getattr(self, h), "__func__", None) is getattr(BuiltIn, h) for h in HOOKS):
            return own
        moves = not isinstance(self, ImageOnlyTransform)
        return (Opaque(self, value, moves, reflects=any(step.reflects for step in own)),)

    def _transformer(
        self, args: tuple[Parameter, ...], params: dict[str, Parameter]
    ) -> Transformer:
        name = type(self).__name__
        for unknown in params:
            checks.choice(f"{name}'s keyword", unknown, (self.pname, "image_size"))
        value = args[0] if args else params.get(self.pname, self.params[0])
        return Transformer(View(self._own_steps(value), name, (name,) if self.planar else ()))

    def apply_aug_image(self, image: Array, *args: Parameter, **params: Parameter) -> Array:
        return self._transformer(args, params).augment_image(image)

    def apply_deaug_mask(self, mask: Array, *args: Parameter, **params: Parameter) -> Array:
        return self._transformer(args, params).deaugment_mask(mask, size=params.get("image_size"))

    def apply_deaug_label(self, label: Array, *args: Parameter, **params: Parameter) -> Array:
        return label

    def apply_deaug_keypoints(
        self, keypoints: Array, *args: Parameter, **params: Parameter
    ) -> Array:
        size = params.get("image_size")
        return self._transformer(args, params).deaugment_keypoints(keypoints, size=size)


class Switch(BuiltIn):
    """A transform that is either applied or not."""

    identity_param = False

    def __init__(self) -> None:
        super().__init__("apply", [False, True])

    def check(self, value: Parameter) -> bool:
        if value not in (False, True):
            raise ValueError(
                f"A value of {type(self).__name__} must be True or False, not {value!r}."
            )
        return bool(value)
