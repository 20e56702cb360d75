"""What a model that patta did not load ends in."""

from __future__ import annotations

from enum import Enum

from .endings import Ending


class Last(Enum):
    """The last operator that decides what an output's values mean."""

    SIGMOID = "sigmoid"
    LINEAR = "linear"
    UNKNOWN = "unknown"

    @classmethod
    def of(cls, spec: Ending) -> Last:
        if spec.activation == "sigmoid":
            return cls.SIGMOID
        return cls.LINEAR if spec.is_linear else cls.UNKNOWN
