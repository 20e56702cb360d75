"""Finds the views that are worth their cost, and judges them on images that had no say."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..kinds.kind import Key
from ..policies.policy import Views
from ..support import checks
from ..support.progress import bar
from ..wrappers import TTAWrapper
from . import exits, gains, tables
from .metrics import Metric, Rows
from .recording import Recorded, Recording
from .search import PLAIN, Mix, Search, weights_of
from .subject import Subject

FOLDS = 5
IN_MEMORY = 256 * 2**20  # Bytes of predictions, beyond which they all go to disk.
CONFIDENCE = 0.99  # Of the verdict, as in `evaluate`.
EVIDENCE = 0.9  # A search is trusted if this interval of its held-out gain lies above zero.


@dataclass(frozen=True, repr=False)
class Tuning:
    """The scores are of the search, by cross-validation, also when its choice was turned down."""

    metric: str
    images: int
    candidates: int
    baseline: float
    score: float
    interval: tuple[float, float]
    confidence: float
    verdict: str
    adopted: bool  # If not, the wrapper is the plain model.
    views: list[tuple[str, float]]  # Names and weights.
    passes: float
    early_exit: float | None

    def __repr__(self) -> str:
        outcome = f"Chose {len(self.views)} of {self.candidates} views."
        if not self.adopted:
            outcome = f"Kept the plain model: no mix of the {self.candidates} views proved better."
        stop = "" if self.early_exit is None else f", with early_exit={self.early_exit:g}"
        sentences = [
            outcome,
            f"Judged in {FOLDS} folds, each by a search on the others: {self.verdict}.",
            tables.gain(self),
            f"Passes an image: {self.passes:.2f}{stop}.",
        ]
        lines = [[name, f"{weight:g}"] for name, weight in self.views]
        return tables.as_text(sentences, [tables.Table("Policy", ["view", "weight"], lines)])


def tune(
    wrapper: TTAWrapper,
    data: Iterable[Any],
    max_views: int = 4,
    *,
    metric: Metric = None,
    budget: float | None = None,
    class_names: Sequence[str] | None = None,
    ignore_index: int | None = 255,
    pck_threshold: float = 0.05,
    output: Key = None,
    cache_dir: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> TTAWrapper:
    """A new wrapper with the best of this one's views, or the plain model if none helps.

    >>> import numpy as np, patta as tta
    >>> images = np.random.default_rng(0).random((200, 3, 4, 4), "float32")
    >>> labels = (images[:, :, 0, 0] + images[:, :, 0, -1]).argmax(1)
    >>> flips = tta.aliases.flip_transform()
    >>> wrapper = tta.ClassificationTTAWrapper(lambda x: x[:, :, 0, 0], flips)
    >>> tune(wrapper, [(images, labels)]).tuning.views
    [('plain', 1), ('HorizontalFlip', 1)]

    `budget` is the mean number of passes that early exit may spend on an image. Predictions that
    outgrow memory go to a temporary file in `cache_dir`. The other options are `evaluate`'s.
    """
    subject, max_views = Subject(wrapper, output), checks.whole("max_views", max_views)
    scorer = subject.scorer(metric, class_names, ignore_index, pck_threshold)
    if budget is not None:
        checks.number("budget", budget, low=1)
        try:
            wrapper.with_views([], early_exit=True)
        except ValueError as error:
            raise ValueError(f"budget is spent by early exit, and {error} Use max_views.") from None
    if cache_dir is not None and not os.path.isdir(cache_dir):
        raise NotADirectoryError(f"cache_dir={os.fspath(cache_dir)!r} is not a folder.")
    folder = None if cache_dir is None else os.fspath(cache_dir)
    with tempfile.SpooledTemporaryFile(IN_MEMORY, prefix="patta-", dir=folder) as file:
        recording = Recording(subject, file)
        recording.fill(data, scorer, progress)
        if recording.images < FOLDS:
            raise ValueError(f"tune needs {FOLDS} images or more, but data has {recording.images}.")
        budget = budget if budget is not None and budget < max_views else None
        with bar("Choosing views", shown=progress):
            search = Search(recording, scorer, max_views, plain_leads=budget is not None)
            return _tuned(search, budget)


def _tuned(search: Search, budget: float | None) -> TTAWrapper:
    subject, scorer, images = search.subject, search.scorer, search.recording.images
    plain = search.rows([PLAIN], smooth=False)[PLAIN]
    scorer.require_score(plain)
    folds = gains.deal(images, FOLDS, seed=1)
    subsets = [folds != fold for fold in range(FOLDS)]
    *mixes, mix = search.choose([*subsets, np.ones(images, bool)])

    smooth = search.rows([PLAIN, *mixes], smooth=True)
    held_out = _held_out([smooth[chosen] for chosen in mixes], subsets)
    evidence = gains.compare(scorer, smooth[PLAIN], held_out, images, EVIDENCE)
    if budget is None:
        results = list(map(search.rows(mixes, smooth=False).__getitem__, mixes))
    else:
        results = [_exited(search, chosen, budget, seen) for chosen, seen in zip(mixes, subsets)]
    gain = gains.compare(scorer, plain, _held_out(results, subsets), images, CONFIDENCE)
    if evidence.verdict != "helps" or gain.score < gain.baseline:
        mix = PLAIN

    weights = weights_of(mix)
    threshold, passes = None, float(len(weights))
    if budget is not None and budget < len(weights):
        threshold, passes = _calibrated(search, mix, budget, np.ones(images, bool))
    known = subject.wrapper.transforms.recipes
    recipes = [subject.plain_recipe, *(known[task.places[0]] for task in subject.others)]
    views = Views(recipes[place] for place in weights)
    tuned = subject.wrapper.with_views(
        views,
        weights=weights.values() if max(weights.values()) > 1 else None,
        early_exit=False if threshold is None else threshold,
    )
    tuned.tuning = Tuning(
        metric=scorer.metric,
        images=images,
        candidates=len(recipes),
        baseline=gain.baseline,
        score=gain.score,
        interval=gain.interval,
        confidence=CONFIDENCE,
        verdict=gain.verdict,
        adopted=mix != PLAIN,
        views=[(view.name, weight) for view, weight in zip(views.views, weights.values())],
        passes=passes,
        early_exit=threshold,
    )
    return tuned


def _held_out(results: Sequence[Rows], subsets: Sequence[np.ndarray]) -> Rows:
    """Each image's rows, from the search that did not see it."""
    return np.concatenate([x[~seen[gains.images_of(x)]] for x, seen in zip(results, subsets)])


def _stages(search: Search, mix: Mix, batch: Recorded) -> exits.Stages:
    outputs = {task: batch.outputs[place].value for place, task in search.tasks(mix).items()}
    return exits.Stages.of(outputs, batch.truth.bound.classes)


def _calibrated(search: Search, mix: Mix, budget: float, seen: np.ndarray) -> tuple[float, float]:
    """The threshold that spends the budget on some of the images, and their mean of passes."""
    parts, shares = zip(*(_stages(search, mix, batch)[1:] for batch in search.recording))
    margins = np.hstack(parts)[:, seen]
    threshold = exits.calibrate(margins, shares[0], budget)
    return threshold, float(exits.passes(margins, shares[0], threshold).mean())


def _exited(search: Search, mix: Mix, budget: float, seen: np.ndarray) -> Rows:
    threshold, _ = _calibrated(search, mix, budget, seen)
    return np.concatenate(
        [
            search.record(_stages(search, mix, batch).exit(threshold)[0], batch, smooth=False)
            for batch in search.recording
        ]
    )
