"""Version 1 of the policy file. Whatever it accepts must load in every later release."""

from typing import Any, Literal, Optional, Union

from pydantic import BaseModel, ConfigDict, Field

Activation = Optional[Literal["softmax", "sigmoid"]]


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Step(Part):
    transform: str
    value: Any = True
    options: dict[str, Any] = {}


class View(Part):
    weight: float = Field(1, ge=0)
    steps: list[Step]


class Output(Part):
    kind: Literal["Label", "Mask", "Heatmap", "Keypoints", "Boxes"]
    key: Union[str, int, None] = None
    merge_mode: Optional[str] = None
    activation: Activation = None
    flip_pairs: Optional[list[list[int]]] = None
    shift: Union[bool, float, None] = None
    scaled: Optional[bool] = None
    pixel_centers: Optional[bool] = None
    iou_threshold: Optional[float] = None


class Policy(Part):
    version: Literal[1]
    outputs: list[Output] = Field(min_length=1)
    returns: Literal["dict", "list", "tuple"] = "dict"  # Of outputs that have keys.
    merge_mode: str = "mean"
    activation: Activation = None
    early_exit: Union[bool, float] = False
    pad_to_multiple: int = 1
    data_format: str = "NCHW"
    max_batch: Optional[int] = None
    views: list[View] = Field(min_length=1)
