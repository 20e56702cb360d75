"""Runs a model on an image of any size, one batch of tiles at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from .. import arrays
from ..arrays import Nested
from ..kinds.outputs import Kinds, Outputs
from ..models.calls import DATA_FORMATS, Call, Images
from ..models.interface import ArrayLayer, Model, ModelLike, adapt
from ..support import checks
from ..views.geometry import Window
from ..views.routes import View
from .plan import Composite, Member, Plan, members_of
from .tiles import TileSource, Tiling, is_local


class Tiled(ArrayLayer):
    """A dense model or a detector that takes any size, by blending overlapping tiles.

    >>> import paddle
    >>> tiled = Tiled(lambda x: 2 * x, tile=4, overlap=1)
    >>> list(tiled(paddle.ones([1, 3, 9, 7])).shape)
    [1, 3, 9, 7]

    `tile` is one side, or a side for each axis. `overlap` is in pixels, or a fraction of the tile
    if below 1. `outputs` are the model's kinds, such as `Boxes()`; without them, and outside a
    wrapper, every output must be a map. `data_format` and `max_batch` are as in a wrapper. The
    result is built in the host's memory.
    """

    def __init__(
        self,
        model: ModelLike,
        tile: int | Sequence[int],
        overlap: float | Sequence[float] = 0.25,
        *,
        outputs: Kinds | None = None,
        data_format: str = "NCHW",
        max_batch: int | None = None,
    ) -> None:
        super().__init__()
        self.model, self.tile, self.overlap, self.outputs = model, tile, overlap, outputs
        self.data_format, self.max_batch = data_format, max_batch
        self._interface()  # A bad option fails now, and not at the first call.

    def _interface(self) -> TiledModel:
        model = adapt(self.model)
        layout = checks.choice("data_format", self.data_format, DATA_FORMATS)
        return TiledModel(
            model,
            Tiling.of(self.tile, self.overlap, self.max_batch),
            None if self.outputs is None else Outputs.of(self.outputs),
            layout.endswith("C") or model.channels_last,
        )

    def as_layer(self) -> NoReturn:
        raise NotImplementedError("Tiled")

    def forward(self, image: Images, *args: object, **kwargs: object) -> Nested:
        tiles = self._interface()
        plan = tiles.plan()
        with plan.running(Call.of(image, args, kwargs, tiles.channels_last)) as loop:
            outcomes = plan.merge(loop)
        on_cpu = arrays.cpu_tensor(np.zeros(1))
        return loop.outputs.arrange([outcome.returned(like=on_cpu) for outcome in outcomes])


@dataclass(frozen=True)
class TiledModel(Composite):
    """`Tiled` as the engine knows it."""

    model: Model
    tiling: Tiling
    outputs: Outputs | None
    channels_last: bool = False

    def members(self, outputs: Outputs | None) -> list[Member]:
        """Each member has tiles of its own. The wrapper does the activating."""
        wanted = self.outputs or (outputs and _unactivated(outputs))
        return [
            Member(replace(self, model=member.model, outputs=wanted), member.share)
            for member in members_of(self.model, wanted)
        ]

    def untiled(self, outputs: Outputs, views: Sequence[View]) -> tuple[Tiling, Model] | None:
        """A view may only change a tile's size if the model inside is tiled too."""
        suits = is_local if isinstance(self.model, TiledModel) else self.tiling.is_kept_by
        if all(map(suits, views)) and self.outputs == _unactivated(outputs):
            return self.tiling, self.model
        return None

    def describe_outputs(self, call: Call) -> Nested | None:
        tile = self.tiling.layout(len(call.size))[0]
        first = TileSource(call).cut(call, Window((0,) * len(tile), tile))
        is_raw = self.outputs is None or self.outputs == _unactivated(self.outputs)
        return self.model.describe_outputs(first) if is_raw else None

    def traceable(self) -> NoReturn:
        raise NotImplementedError("Tiled")

    def run(self, call: Call) -> Nested:
        return self.plan().run(call)

    def plan(self) -> Plan:
        return Plan(self.model, self.outputs, tiling=self.tiling)


def _unactivated(outputs: Outputs) -> Outputs:
    return outputs.map(lambda kind: kind.unactivated())
