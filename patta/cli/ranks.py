"""This process's place among those that `paddle.distributed.launch` started."""

from __future__ import annotations

import os
from typing import Any

from ..arrays.compat import paddle
from ..models.backends.settings import usable_cores


class Ranks:
    """Without the launcher there is one rank, and nothing is opened or sent."""

    def __init__(self) -> None:
        self.index, self.count = paddle.distributed.get_rank(), paddle.distributed.get_world_size()
        self.leads = self.index == 0
        if self.count > 1 and not paddle.distributed.is_initialized():
            paddle.distributed.init_parallel_env()

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value. It returns once all have called it."""
        if self.count == 1:
            return [value]
        values: list[Any] = []
        paddle.distributed.all_gather_object(values, value)
        return values

    def agree(self, value: Any, what: str) -> None:
        if any(other != value for other in self.gather(value)):
            raise ValueError(f"The processes do not all see the same {what}.")


def cores_for_each() -> int:
    """The ranks on one machine share its cores."""
    return max(usable_cores() // int(os.environ.get("PADDLE_LOCAL_SIZE", 1)), 1)
