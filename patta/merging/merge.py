"""Running merges, which keep no view's output, and the measures of how far the views disagree."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Callable, NamedTuple, Union

import numpy as np

from .. import arrays
from ..arrays import Array, Nested
from ..support import checks
from .scores import Classes

MergeMode = Union[str, Callable[[Array], Array]]
Slot = tuple[int, int]  # A member of an ensemble, and a position in the policy.

MODES = ("mean", "gmean", "sum", "max", "min", "tsharpen", "vote")
_EXTREMES = {"max": ("maximum", -np.inf), "min": ("minimum", np.inf)}


def check_mode(mode: MergeMode, name: str = "merge_mode") -> MergeMode:
    return mode if callable(mode) else checks.choice(name, mode, MODES)


def takes_weights(mode: MergeMode | None) -> bool:
    return not (callable(mode) or mode in _EXTREMES)


def check_weights(weights: Iterable[float], modes: Sequence[MergeMode | None]) -> list[float]:
    values = checks.listed(
        "weights", arrays.to_numpy(weights) if arrays.is_array(weights) else weights
    )
    values = [checks.number("weights", weight, low=0) for weight in values]
    if not any(values):
        raise ValueError(f"weights must hold a value above 0, but it is {values}.")
    for mode in modes:
        if not takes_weights(mode):
            raise ValueError(f"weights have no meaning with merge_mode={mode!r}. Leave them out.")
    return values


class Tally:
    """The weight of the views that saw each part."""

    def __init__(self) -> None:
        self.everywhere = 0.0
        self.partly: Array = None

    def add(self, weight: float, seen: Array) -> None:
        if seen is None:
            self.everywhere += weight
            return
        share = seen.astype("float32") * weight
        self.partly = share if self.partly is None else arrays.beside(self.partly, share) + share

    def total(self, like: Array) -> Array:
        if self.partly is None:
            return self.everywhere
        return arrays.beside((self.partly + self.everywhere).astype(arrays.dtype(like)), like)

    def require_coverage(self) -> None:
        if self.everywhere:
            return
        if self.partly is None:
            raise ValueError("There is nothing to merge: no output has been appended.")
        if not arrays.tracing() and (missed := int((self.partly == 0).astype("int64").sum())):
            raise ValueError(
                f"The views leave {missed} pixels uncovered, so there is no result for them. "
                "Use larger crops, or a policy that also shows the plain image, as OneOf does."
            )


class Merge:
    """Merges outputs of one shape. The first one decides between scores and class ids."""

    def __init__(self, mode: MergeMode = "mean", classes: Classes | None = None) -> None:
        self.mode = mode
        self.classes = classes or Classes()
        self.tally = Tally()
        self.form: tuple[list[int], bool] | None = None
        self.state: Running | Majority | Stack  # The first output settles which.

    def add(
        self, x: Array, weight: float = 1, seen: Array = None, slots: Sequence[Slot] = ()
    ) -> None:
        """`slots` are the views that this output stands for, which order a function's stack."""
        form = (list(x.shape), arrays.is_float(x))
        if self.form is None:
            self.state, self.form = self._start(is_float=form[1]), form
        elif form != self.form and not arrays.tracing():
            first, given = (f"{'scores' if f else 'class ids'} {s}" for s, f in (self.form, form))
            raise ValueError(
                f"Cannot merge {first} with {given}: every view must give the same shape. "
                "A transform that changes the size must undo that in its hook."
            )
        self.state.add(x, weight, seen, slots)
        self.tally.add(weight, seen)

    def _start(self, is_float: bool) -> Running | Majority | Stack:
        if not is_float:
            if self.mode not in ("mean", "vote"):
                raise ValueError(
                    f"The output holds integers, which are taken as class ids, and merge_mode="
                    f'{self.mode!r} has no meaning for those. Use "vote", or return float scores.'
                )
            return Majority()
        return Stack(self.mode) if callable(self.mode) else Running(self.mode, self.classes)

    def result(self) -> Array:
        self.tally.require_coverage()
        result = self.state.result(self.tally)
        if arrays.tracing() and not self.tally.everywhere:
            return arrays.only_if(self.tally.partly.min() > 0, result)
        return result

    def scale(self, like: Array) -> Array:
        """What a probability of 1 comes to in the result. In a sum, that may differ by pixel."""
        return self.tally.total(like) if self.mode == "sum" else 1


class Running:
    """Every named mode is a sum or an extreme of some function of the scores."""

    def __init__(self, mode: str, classes: Classes) -> None:
        self.mode, self.classes = mode, classes
        self.value: Array = None
        self.lowest: Array = None

    def add(self, x: Array, weight: float, seen: Array, slots: Sequence[Slot]) -> None:
        operation, neutral = _EXTREMES.get(self.mode, ("add", 0))
        if self.mode == "vote":
            x = self.classes.votes(x)
        elif self.mode in ("gmean", "tsharpen"):
            x = self._root(arrays.contiguous(x) if seen is None else arrays.where(seen, x, 1))
        if seen is not None:
            x = arrays.where(seen, x, neutral)
        self.value = arrays.fold(operation, self.value, x, weight if operation == "add" else 1)

    def _root(self, x: Array) -> Array:
        if arrays.on_host(x):
            self._refuse_negative(x.min(initial=0))
        elif 0 not in x.shape:  # On a GPU the answer would stall each view, so it waits.
            self.lowest = arrays.fold("minimum", self.lowest, x.min().reshape([1]))
        with np.errstate(divide="ignore"):
            return arrays.library(x).log(x) if self.mode == "gmean" else arrays.library(x).sqrt(x)

    def _refuse_negative(self, lowest: float) -> None:
        if lowest < 0:
            raise checks.OptionError(
                f"Merging by {self.mode!r} needs probabilities, but the output holds "
                f'{lowest:.3g}. For logits, use the activation "softmax" or "sigmoid".'
            )

    def result(self, tally: Tally) -> Array:
        if self.lowest is not None and not arrays.tracing():
            self._refuse_negative(self.lowest.item())
        if self.mode in ("sum", *_EXTREMES):
            return arrays.copy(self.value)
        mean = self.value / tally.total(self.value)
        if self.lowest is not None and arrays.tracing():
            mean = arrays.only_if(self.lowest >= 0, mean)
        return arrays.library(mean).exp(mean) if self.mode == "gmean" else mean


class Majority:
    """Counts class ids, in as many maps as the most disputed pixel has candidates."""

    def __init__(self) -> None:
        self.candidates: list[tuple[Array, Array]] = []  # Each pixel's candidate and its votes.
        self.dtype = "int64"

    def add(self, x: Array, weight: float, seen: Array, slots: Sequence[Slot]) -> None:
        self.dtype = arrays.dtype(x)
        x = arrays.contiguous(x) if arrays.on_host(x) else x.astype("int64")
        xp = arrays.library(x)
        uncounted = xp.full_like(x, weight, dtype="float32")
        if seen is not None:
            uncounted = arrays.where(seen, uncounted, 0)
        for index, (ids, votes) in enumerate(self.candidates):
            ids = xp.where(votes > 0, ids, x)
            counted = uncounted * (ids == x).astype("float32")
            self.candidates[index] = ids, votes + counted
            uncounted = uncounted - counted
        if not self.candidates or arrays.tracing() or bool((uncounted > 0).any()):
            self.candidates.append((arrays.copy(x), uncounted))

    def winner(self) -> tuple[Array, Array]:
        """The ids with the most votes, and those votes. The earlier view wins a tie."""
        best, most = self.candidates[0]
        xp = arrays.library(best)
        for ids, votes in self.candidates[1:]:
            best, most = xp.where(votes > most * (1 + 1e-6), ids, best), xp.maximum(votes, most)
        return best, most

    def result(self, tally: Tally) -> Array:
        return self.winner()[0].astype(self.dtype)


class Stack:
    """Keeps every view, for a user's function of `[views, B, ...]`."""

    def __init__(self, function: Callable[[Array], Array]) -> None:
        self.function = function
        self.views: dict[Slot, tuple[Array, Array]] = {}

    def add(self, x: Array, weight: float, seen: Array, slots: Sequence[Slot]) -> None:
        kept = arrays.copy(x)[None]
        self.views.update(dict.fromkeys(slots or [(0, len(self.views))], (kept, seen)))

    def result(self, tally: Tally) -> Array:
        values, masks = zip(*(self.views[slot] for slot in sorted(self.views)))
        stack = arrays.concat(values)
        if all(seen is None for seen in masks):
            return self._call(stack)
        return self._call_by_coverage(stack, masks)

    def _call(self, stack: Array) -> Array:
        result = arrays.borrow(self.function(arrays.tensor(stack)), "The result of merge_mode")
        if list(result.shape) != list(stack.shape[1:]):
            raise ValueError(
                f"merge_mode must reduce axis 0 of {list(stack.shape)}, the views, and keep the "
                f"rest, but it returned {list(result.shape)}."
            )
        return result

    def _call_by_coverage(self, stack: Array, masks: Sequence[Array]) -> Array:
        """Call the function once for each set of pixels that the same views saw."""
        shape = list(stack.shape[1:])
        known = [True if seen is None else arrays.to_numpy(seen) for seen in masks]
        seen = np.stack(np.broadcast_arrays(*known))
        # The parts lie along the axes in which coverage varies; the others are passed whole.
        varying = [axis for axis in range(len(shape)) if seen.shape[1 + axis] > 1]
        order = [axis for axis in range(len(shape)) if axis not in varying] + varying
        whole = [shape[axis] for axis in order[: len(order) - len(varying)]]
        flat = stack.transpose([0, *(axis + 1 for axis in order)]).reshape([len(seen), *whole, -1])
        seen = seen.reshape(len(seen), -1)
        by_pattern = np.lexsort(seen)
        changes = np.flatnonzero(np.diff(seen[:, by_pattern]).any(0)) + 1
        parts = [
            self._call(
                arrays.take(arrays.take(flat, part, -1), np.flatnonzero(seen[:, part[0]]), 0)
            )
            for part in np.split(by_pattern, changes)
        ]
        merged = arrays.take(arrays.concat(parts, -1), np.argsort(by_pattern), -1)
        return merged.reshape([shape[axis] for axis in order]).transpose(np.argsort(order).tolist())


class Prediction(NamedTuple):
    """A merged result and the confidence in it. A measure that has no meaning is None.

    >>> import numpy as np, patta as tta
    >>> image = np.float32([[[[1, 3]]]])
    >>> tta.ClassificationTTAWrapper(lambda x: x[:, :, 0, 0], "hflip").predict(image).std.tolist()
    [[1.0]]

    With several outputs, each field but `views_used` has the structure of the wrapper's result.
    """

    value: Nested
    std: Nested  # The deviation of the views' scores.
    entropy: Nested  # Of the views' mean probabilities, in nats, per sample or pixel.
    agreement: Nested  # The share of views that chose the merged class, per sample or pixel.
    views_used: Array  # The model's passes for each sample.


class Spread:
    """Follows a `Merge`. `classes` is None for outputs that are not a choice among classes."""

    def __init__(self, classes: Classes | None) -> None:
        self.classes = classes
        self.tally = Tally()
        self.mean: Array = None
        self.squares: Array = None
        self.probabilities = Merge("mean")
        self.votes = Merge("vote", classes)

    def add(self, x: Array, weight: float, seen: Array, slots: Sequence[Slot] = ()) -> None:
        if not arrays.is_float(x):
            return
        x = arrays.contiguous(x)
        self._add_deviation(x, weight, seen)
        if self.classes and self.classes.is_choice:
            self.probabilities.add(self.classes.probabilities(x), weight, seen)
            self.votes.add(x, weight, seen)

    def _add_deviation(self, x: Array, weight: float, seen: Array) -> None:
        """Welford's update, which stays exact when the spread is small beside the values."""
        self.tally.add(weight, seen)
        if self.mean is None:
            self.mean = self.squares = arrays.library(x).zeros_like(x)
        gap = x - self.mean if seen is None else arrays.where(seen, x - self.mean, 0)
        share = weight / (self.tally.total(x) + 1e-30)
        self.mean = self.mean + gap * share
        self.squares = self.squares + gap * gap * (weight * (1 - share))

    def measures(self, merge: Merge, value: Array) -> tuple[Array, Array, Array]:
        """Deviation, entropy and agreement. A reduced class axis is kept, with length 1."""
        if isinstance(merge.state, Majority):
            most = merge.state.winner()[1]
            total = merge.tally.total(most)
            entropy = sum(_surprise(votes / total) for _, votes in merge.state.candidates)
            return None, entropy, most / total
        std = (self.squares / self.tally.total(value)).clip(min=0) ** 0.5
        if self.classes is None or not self.classes.is_choice:
            return std, None, None
        mean, shares = self.probabilities.result(), self.votes.result()
        # A mean of roots is no probability, so a threshold has no meaning on it.
        is_root = merge.mode == "tsharpen" and self.classes.independent
        chosen = self.classes.votes(mean if is_root else value / merge.scale(value))
        if self.classes.independent:
            agreement = shares * chosen + (1 - shares) * (1 - chosen)
            return std, _surprise(mean) + _surprise(1 - mean), agreement
        agreement = arrays.total(shares * chosen, self.classes.axis)
        return std, arrays.total(_surprise(mean), self.classes.axis), agreement


def _surprise(p: Array) -> Array:
    return -p * arrays.library(p).log(p.clip(min=1e-30))
