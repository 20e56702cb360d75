"""How a pipeline tiles its models."""

from __future__ import annotations

from dataclasses import replace

from ...engine.sweep import Tiling, is_local
from ...engine.tiling import Tiled, Tiles
from ...kinds.outputs import Outputs
from ...models.interface import ModelLike
from ...transforms import Resize
from ...wrappers import TTAWrapper
from ..layout import Layout

_SPAN = 4  # How many tiles lie along each side of a block.


class TiledInPixels(Tiled):
    """Tiles are blended at the image's resolution, so that a finished strip needs no neighbour."""

    def _interface(self) -> Tiles:
        tiles = super()._interface()
        return replace(tiles, tiling=tiles.tiling._replace(in_pixels=True))


def tiled(model: ModelLike, tiling: Tiling, layout: Layout, wrapper: TTAWrapper) -> Tiled:
    """Each tile is resized to the size that the model was saved for, and padded if need be.

    Views that change a tile's size are given to blocks of several tiles, which are then tiled.
    """
    tile, overlap = tiling.layout(2)
    size = tuple(saved or side for saved, side in zip(layout.size, tile))
    if size != tile or wrapper.pad_to_multiple > 1:
        outputs = Outputs.of(wrapper.outputs)
        model = TTAWrapper(
            model,
            [] if size == tile else Resize([size], interpolation="linear"),
            outputs.arrange([outputs.kinds[0].unactivated()]),
            pad_to_multiple=wrapper.pad_to_multiple,
            data_format=layout.data_format,
        )
    views = wrapper.transforms.views
    if all(map(is_local, views)) and not all(map(tiling.is_kept_by, views)):
        model = Tiled(model, tile, overlap, data_format=layout.data_format)
        tile = tuple(_SPAN * (side - by) + by for side, by in zip(tile, overlap))
    return TiledInPixels(model, tile, overlap, data_format=layout.data_format)
