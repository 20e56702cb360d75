"""Several models as one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..arrays import Nested
from ..arrays.compat import paddle
from ..kinds.outputs import Outputs
from ..merging.merge import check_weights
from ..models.calls import Call, Images
from ..models.interface import Model, ModelLike, Native, adapt
from ..support import checks
from .plan import Composite, Member, Plan, members_of


class Ensemble(Native):
    """Several models that take the same input, such as the folds of a cross-validation.

    >>> import paddle
    >>> ensemble = Ensemble([lambda x: x, lambda x: 5 * x], weights=[3, 1])
    >>> ensemble(paddle.ones([1, 1, 1, 1])).item()
    2.0

    In a wrapper, each member's answer to each view is activated, undone and merged like a view of
    its own, by the product of its `weights` entry and the view's. Members may differ in stride,
    and the finest is the result's.

    Called alone, an ensemble gives the weighted mean of each of its members' outputs.
    """

    def __init__(
        self, models: Iterable[ModelLike], *, weights: Iterable[float] | None = None
    ) -> None:
        super().__init__()
        if isinstance(models, paddle.nn.Layer) and not isinstance(models, paddle.nn.LayerList):
            raise TypeError("models must be a list, such as [first, second], not a single Layer.")
        self.models = tuple(checks.listed("models", models))
        if not self.models:
            raise ValueError("An Ensemble needs at least one model, but the list is empty.")
        self.weights = None if weights is None else check_weights(weights, [])
        self.held = paddle.nn.LayerList(self._interface().layers())

    def _interface(self) -> _Members:
        weights = [1] * len(self.models) if self.weights is None else self.weights
        if len(weights) != len(self.models):
            raise ValueError(f"weights has {len(weights)} values, for {len(self.models)} models.")
        shares = [weight / max(weights) for weight in check_weights(weights, [])]
        return _Members(list(map(adapt, self.models)), shares)

    def forward(self, image: Images, *args: object, **kwargs: object) -> Nested:
        members = self._interface()
        plan = Plan(members, channels_last=members.channels_last, differentiable=True)
        return plan.result(plan.call(image, args, kwargs))


@dataclass(frozen=True)
class _Members(Composite):
    models: Sequence[Model]
    shares: Sequence[float]

    @property
    def model(self) -> Model:  # type: ignore[override]
        return self.models[0]

    @property
    def channels_last(self) -> bool:  # type: ignore[override]
        return self.model.channels_last

    @property
    def saved(self) -> None:
        return None

    def members(self, outputs: Outputs | None) -> list[Member]:
        """A member that is an ensemble itself divides its share among its own."""
        found = []
        for model, share in zip(self.models, self.shares):
            inner = members_of(model, outputs)
            whole = sum(member.share for member in inner)
            found += [Member(member.model, share * member.share / whole) for member in inner]
        return found

    def layers(self) -> list[paddle.nn.Layer]:
        return [layer for model in self.models for layer in model.layers()]

    def run(self, call: Call) -> Nested:
        return Plan(self).run(call)

    def traceable(self) -> Model:
        return _Members([model.traceable() for model in self.models], self.shares)
