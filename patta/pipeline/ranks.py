"""This process's place among those that `paddle.distributed.launch` started."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from typing import TypeVar

from ..arrays.compat import paddle
from ..models.backends.settings import usable_cores
from .inputs import Sample

Value = TypeVar("Value")


class Ranks:
    """Without the launcher there is one rank, and nothing is opened or sent."""

    def __init__(self, index: int = 0, count: int = 1) -> None:
        self.index, self.count, self.leads = index, count, index == 0

    @classmethod
    def launched(cls) -> Ranks:
        ranks = cls(paddle.distributed.get_rank(), paddle.distributed.get_world_size())
        if ranks.count > 1 and not paddle.distributed.is_initialized():
            paddle.distributed.init_parallel_env()
        return ranks

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value. It returns once all have called it."""
        if self.count == 1:
            return [value]
        values: list[Value] = []
        paddle.distributed.all_gather_object(values, value)
        return values

    def agree(self, value: object, what: str) -> None:
        if any(other != value for other in self.gather(value)):
            raise ValueError(f"The processes do not all see the same {what}.")

    def share(self, samples: Sequence[Sample], size: int) -> list[Sequence[Sample]]:
        """This rank's chunks.

        No batch spans two chunks, and a chunk is the same however the work is shared or resumed.
        So the model meets the same batches, and rounds in the same way.
        """
        listing = repr([sample.name for sample in samples]).encode()
        self.agree((size, hashlib.sha256(listing).digest()), "images")
        starts = range(self.index * size, len(samples), self.count * size)
        return [samples[start : start + size] for start in starts]


def cores_for_each() -> int | None:
    """The ranks on one machine share its cores. None stands for all."""
    count = int(os.environ.get("PADDLE_LOCAL_SIZE", 1))
    return max(usable_cores() // count, 1) if count > 1 else None
