"""Version 1 of the policy file. Whatever it accepts must load in every later release."""

from typing import Any, Literal, Optional, Union

from pydantic import BaseModel, ConfigDict, Field


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class StepEntry(Part):
    transform: str
    value: Any = True
    options: dict[str, Any] = {}


class ViewEntry(Part):
    weight: float = Field(1, ge=0)
    steps: list[StepEntry]


class OutputEntry(Part):
    model_config = ConfigDict(extra="allow")  # The kind's own options, which the kind checks.

    kind: str
    key: Union[str, int, None] = None


class Policy(Part):
    version: Literal[1]
    outputs: list[OutputEntry] = Field(min_length=1)
    returns: Literal["dict", "list", "tuple"] = "dict"  # Of outputs that have keys.
    length: int = Field(0, ge=0, le=1001)  # Of a list or tuple that ends in skipped outputs.
    merge_mode: str = "mean"
    activation: Optional[Literal["softmax", "sigmoid"]] = None
    early_exit: Union[bool, float] = False
    pad_to_multiple: int = 1
    data_format: str = "NCHW"
    max_batch: Optional[int] = None
    members: Optional[list[Optional[str]]] = Field(None, min_length=1)  # As `tune` chose them.
    views: list[ViewEntry] = Field(min_length=1)
