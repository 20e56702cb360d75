"""Reads labelled data in any of its usual forms, one batch at a time."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set, Sized
from typing import Any, Callable, NamedTuple, Union, cast

import numpy as np

from .. import arrays
from ..arrays.compat import paddle
from ..engine.plan import Plan
from ..models.calls import Call, PerSample, Spatial
from ..pipeline.images import Location
from ..pipeline.inputs import Locations, as_paths
from ..pipeline.labelled import Labelled
from ..pipeline.pipeline import Pipeline, runner_of
from ..support.progress import bar
from ..wrappers import TTAWrapper
from .metrics.scorer import Scoring

Data = Union[Iterable[Any], "paddle.io.Dataset"]
DataOrFiles = Union[Data, Locations]
Groups = Union[Sequence[Hashable], np.ndarray, Callable[[str], Hashable], None]

_BATCH_VALUES = 2**21  # A data set's samples share a batch until their images hold so many.


class DataBatch(NamedTuple):
    call: Call
    targets: list[Any]  # One for each image.
    names: list[str]  # Empty if the data gives none.
    groups: list[str]  # Empty if the images are independent.
    start: int  # How many images came before.


class _Fields(NamedTuple):
    """A batch or a single sample, taken apart."""

    inputs: list[Any]
    targets: Any
    names: Any = None


def open_data(
    given: TTAWrapper | Pipeline, data: DataOrFiles, labels: Location | None, scoring: Scoring
) -> tuple[TTAWrapper, Data, Scoring]:
    """The wrapper, its data, and the options together with what the data itself says."""
    if not isinstance(given, Pipeline):
        if labels is not None:
            raise ValueError("labels= names files, so it needs a Pipeline in place of the wrapper.")
        if scoring.ignore_index is None:
            scoring = scoring._replace(ignore_index=_ignore_index_of(data))
        return given, data, scoring
    if not isinstance(data, Labelled):
        try:
            paths = as_paths(cast(Locations, data))
        except TypeError as error:
            raise TypeError(
                f"A Pipeline is scored on files. {error} For batches that are preprocessed "
                "already, pass pipeline.wrapper."
            ) from None
        data = given.labelled(paths, labels)
    if scoring.class_names is None:
        scoring = scoring._replace(class_names=data.class_names)
    return given.wrapper, data, scoring._replace(bgr=runner_of(given).task.bgr)


def _ignore_index_of(data: object) -> int | None:
    """PaddleSeg's data sets name their own, and may be inside a DataLoader or a Subset."""
    if isinstance(data, (paddle.io.DataLoader, paddle.io.Subset)):
        return _ignore_index_of(data.dataset)
    return getattr(data, "ignore_index", None)


def read_batches(
    data: Data, plan: Plan, groups: Groups, title: str, progress: bool
) -> Iterator[DataBatch]:
    is_dataset = isinstance(data, paddle.io.Dataset)
    if not (is_dataset or isinstance(data, Iterable)) or isinstance(data, (str, bytes)):
        raise TypeError(
            "data must be a Dataset, or an iterable of (images, targets) batches such as a "
            f"DataLoader, not {type(data).__name__}. To score files, pass a Pipeline."
        )
    is_listed = isinstance(groups, Sized) and not isinstance(groups, (str, Mapping, Set))
    if not (groups is None or callable(groups) or is_listed):
        raise TypeError(
            "groups must be a list with each image's group, or a function of an image's name, not "
            f"{groups!r:.60}."
        )
    start, total = 0, None
    with contextlib.suppress(TypeError, ValueError, RuntimeError):  # A stream has no length.
        total = len(data) if isinstance(data, Sized) else None
    items = _batch_samples(data, plan) if is_dataset else (_split(item, plan) for item in data)
    with bar(title, total, progress) as advance:
        for fields in items:
            batch = _checked(fields, plan, groups, start)
            start += batch.call.batch
            yield batch
            advance(batch.call.batch if is_dataset else 1)
    if isinstance(groups, Sized) and len(groups) != start:
        raise ValueError(f"groups has {len(groups)} entries, but data has {start} images.")


def _split(item: Any, plan: Plan, is_sample: bool = False) -> _Fields:
    if isinstance(item, Mapping) and {"img", "label"} <= item.keys():
        return _Fields([item["img"]], _paddleseg_masks(item, is_sample))
    if not isinstance(item, (list, tuple)) or len(item) < 2:
        raise TypeError(
            "Each batch of data must be (images, targets), (images, targets, names) or a dict of "
            f'"img" and "label", not this {type(item).__name__}. For a single batch, pass '
            "[(images, targets)]. To score files, pass a Pipeline."
        )
    *inputs, targets, names = item if _ends_in_names(item, plan) else (*item, None)
    if isinstance(inputs[0], (list, tuple)):
        inputs = list(inputs[0])
    return _Fields(inputs, targets, names)


def _ends_in_names(item: Sequence[Any], plan: Plan) -> bool:
    """Text is names. So are numbers after the targets, unless those can be a second input."""
    if len(item) < 3:
        return False
    if any(isinstance(x, str) for x in _listed(item[-1])):
        return True
    is_input = arrays.is_array(item[1]) and arrays.is_float(item[1]) and plan.model.extra_names()
    return len(item) == 3 and not is_input and all(np.ndim(x) == 0 for x in _listed(item[2]))


def _paddleseg_masks(item: Mapping[str, Any], is_sample: bool) -> np.ndarray | list[np.ndarray]:
    """The masks, which validation leaves at their own size, padded as the images were."""
    masks = arrays.to_numpy(item["label"])
    if "label" in paddle.utils.flatten(item.get("gt_fields", [])):
        return masks  # They went through the same transforms.
    if is_sample:
        return _padded(masks, item, 0)
    return [_padded(mask, item, row) for row, mask in enumerate(masks)]


def _padded(mask: np.ndarray, item: Mapping[str, Any], row: int) -> np.ndarray:
    """Each entry of "trans_info" has a transform's name and the size from before it."""
    steps = item.get("trans_info", [])
    sizes = [[arrays.to_numpy(side).flat[row] for side in size] for _, size, *_ in steps]
    whole = np.array(mask.shape[-2:], "float64")
    for (name, *_), before, after in zip(steps, sizes, [*sizes[1:], item["img"].shape[-2:]]):
        if np.ravel(name)[row] == "padding":
            whole *= np.divide(list(after), before)
    padded = np.ma.masked_all((*mask.shape[:-2], *whole.round().astype(int)), mask.dtype)
    padded[..., : mask.shape[-2], : mask.shape[-1]] = mask
    return padded


def _batch_samples(dataset: paddle.io.Dataset, plan: Plan) -> Iterator[_Fields]:
    """Batches of neighbouring samples whose inputs have the same shapes."""
    is_stream = isinstance(dataset, paddle.io.IterableDataset)
    items = dataset if is_stream else map(dataset.__getitem__, range(len(dataset)))
    samples = (_split(item, plan, is_sample=True) for item in items)
    for shapes, alike in itertools.groupby(samples, _shapes):
        while part := list(itertools.islice(alike, max(1, _BATCH_VALUES // math.prod(shapes[0])))):
            inputs, targets, names = zip(*part)
            stacked = paddle.utils.map_structure(
                lambda *x: np.stack(list(map(on_host, x))), *inputs
            )
            yield _Fields(stacked, targets, None if names[0] is None else names)


def _shapes(sample: _Fields) -> list[tuple[int, ...]]:
    """The image's shape comes first, as it has the most axes."""
    return sorted((tuple(np.shape(x)) for x in paddle.utils.flatten(sample.inputs)), key=len)[::-1]


def _checked(fields: _Fields, plan: Plan, groups: Groups, start: int) -> DataBatch:
    images, *others = fields.inputs
    pixels: Any = images.get("image") if isinstance(images, Mapping) else images
    if not arrays.is_array(pixels) or pixels.ndim not in (4, 5):
        found = f"of shape {list(pixels.shape)}" if arrays.is_array(pixels) else type(pixels)
        raise ValueError(
            f"The images of a batch must be an array such as [B, C, H, W], not {found}. Single "
            "images can come from a paddle.io.Dataset, or through a DataLoader."
        )
    call = plan.call(images, others)
    call = call.with_extras({key: _marked(x, call) for key, x in call.extras.items()})
    targets = [on_host(x) for x in _listed(fields.targets)]
    names = [] if fields.names is None else [str(name) for name in _listed(fields.names)]
    for what, values in (("targets", targets), ("names", names or targets)):
        if len(values) != call.batch:
            raise ValueError(f"A batch has {call.batch} images, but {len(values)} {what}.")
    return DataBatch(call, targets, names, _groups_of(groups, names, start, call.batch), start)


def _marked(x: Any, call: Call) -> object:
    """A DataLoader cannot hold markers, so an input that covers the image moves with it."""
    if not arrays.is_array(x) or list(x.shape[:1]) != [call.batch]:
        return x
    if not call.lines_up(x):
        return PerSample(x)
    is_alike = list(x.shape) == list(call.source.shape) and x.dtype == call.source.dtype
    return Spatial(x, image=is_alike)


def _groups_of(groups: Groups, names: list[str], start: int, count: int) -> list[str]:
    if groups is None:
        return []
    if callable(groups):
        if not names:
            raise ValueError("groups is a function of an image's name, but the data has no names.")
        return [str(groups(name)) for name in names]
    return [str(group) for group in _listed(groups[start : start + count])]


def on_host(x: Any) -> Any:
    return arrays.to_numpy(x) if isinstance(x, paddle.Tensor) else x


def _listed(values: Any) -> list[Any]:
    if arrays.is_array(values):
        return list(np.atleast_1d(on_host(values)))
    return list(values) if isinstance(values, (list, tuple, range)) else [values]
