"""The loop that takes images through a pipeline's wrapper to their results."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Callable, TypeVar

from .. import arrays
from ..engine.loop import Outcome
from ..engine.plan import Plan
from ..support.checks import OptionError
from ..wrappers import TTAWrapper, plan_of
from . import windows
from .batching import Chunks, HeldError, LoadedImage, Loader, batches
from .inputs import Sample
from .members import ConfiguredModel
from .options import Options
from .preprocessing import Normalize
from .reporter import Advance, Reporter
from .result import Result, SceneResult
from .tasks import Decoded, Task

Made = TypeVar("Made")


@dataclass(frozen=True)
class Runner:
    """All that a pipeline is made of, as `build` settled it."""

    options: Options
    members: Sequence[ConfiguredModel]
    normalizes: frozenset[Normalize]  # One, unless the members differ in it.
    loader: Loader
    wrapper: TTAWrapper
    task: Task

    def run(
        self, chunks: Chunks, finish: Callable[[Sample, Result], Made], reporter: Reporter
    ) -> Iterator[Made]:
        """What `finish` makes of each image's result, in order.

        While the model runs on one batch, threads finish the last one and read the next.
        """

        def decode_and_finish(loaded: LoadedImage, outcome: Outcome, index: int) -> Made:
            decoded = self.task.decode(outcome, index, loaded.route)
            return finish(loaded.sample, self._whole_result(loaded, decoded))

        def collect(sample: Sample, made: Callable[[], Made]) -> list[Made]:
            try:
                return [made()]
            except ValueError as error:
                reporter.failed(sample, error)
                return []

        load = partial(self.loader.load, tile_height=self.tile_height)
        held = HeldError()
        with ThreadPoolExecutor(self.options.batch_size) as pool:
            pending: list[tuple[Sample, Future[Made]]] = []
            for batch in held.until_error(batches(chunks, load, reporter)):
                is_windowed = batch[0].is_windowed
                predicted = [] if is_windowed else self._predict_or_split(batch, reporter)
                for sample, future in pending:
                    yield from collect(sample, future.result)
                pending = [
                    (loaded.sample, pool.submit(decode_and_finish, loaded, outcome, index))
                    for loaded, outcome, index in predicted
                ]
                if is_windowed:  # Finishing such a result runs the model, so it takes no thread.
                    for loaded in batch:
                        result = self._windowed_result(loaded)
                        yield from collect(loaded.sample, partial(finish, loaded.sample, result))
            for sample, future in pending:
                yield from collect(sample, future.result)
        held.release()

    def _predict_or_split(
        self, batch: list[LoadedImage], reporter: Reporter
    ) -> list[tuple[LoadedImage, Outcome, int]]:
        """Each image with its batch's outcome and its index there.

        A batch that fails is tried image by image, so that only those at fault are left out.
        """
        try:
            outcome = self._predict(batch, plan_of(self.wrapper), self.options.uncertainty)
        except ValueError as error:
            if len(batch) > 1 and not isinstance(error, OptionError):
                return [x for loaded in batch for x in self._predict_or_split([loaded], reporter)]
            reporter.failed(batch[0].sample, error)
            return []
        return [(loaded, outcome, index) for index, loaded in enumerate(batch)]

    def _predict(self, batch: Sequence[LoadedImage], plan: Plan, measured: bool) -> Outcome:
        image, extras = self.loader.arguments(batch)
        (outcome,) = plan.outcomes(image, (), extras, measured)
        return Outcome._make(arrays.to_numpy(x) if arrays.is_array(x) else x for x in outcome)

    def _whole_result(self, loaded: LoadedImage, decoded: Decoded) -> Result:
        decoded = replace(decoded, valid=loaded.valid)

        def as_one_strip(advance: Advance) -> Iterator[Decoded]:
            advance(1)
            yield decoded

        if loaded.scene and self.task.keeps_place:
            return SceneResult(self.task, loaded, as_one_strip)
        return Result(self.task, loaded, decoded)

    def _windowed_result(self, loaded: LoadedImage) -> Result:
        plan = plan_of(self.wrapper)
        strips = partial(windows.strips, self.task, plan, self.loader, loaded)
        return SceneResult(
            self.task, loaded, strips, windows.count_tiles(plan, loaded.image.shape[:2])
        )

    @property
    def tile_height(self) -> int | None:
        """None unless scenes can be read by window."""
        by_tile = plan_of(self.wrapper).by_tile
        if by_tile is None or self.loader.preprocessing.moves:
            return None
        tile, _ = by_tile.tiling.layout(2)
        return tile[0]

    def count_steps(self, samples: Sequence[Sample]) -> int:
        """What a progress bar counts: a scene's tiles, and 1 for any other image."""
        if not self.tile_height:
            return len(samples)
        plan, total = plan_of(self.wrapper), 0
        for sample in samples:
            scene = None
            with suppress(ValueError, OSError):  # The run itself names the files that fail.
                scene = self.loader.reader.scene(sample, by_window=True)
            total += windows.count_tiles(plan, scene.size) if scene else 1
        return total

    def count_classes(self, samples: Sequence[Sample]) -> int | None:
        """From the first image that can be read; None if the model returns class ids."""
        for sample in samples:
            with suppress(Exception):  # The run itself names the images that fail.
                loaded = self.loader.load(sample)
                break
        else:
            return None
        plan = plan_of(self.wrapper)
        # One view tells, and a pool of candidates may hold others that the model cannot take.
        first_view = replace(plan, views=plan.views[:1], weights=[1])
        scores = self._predict([loaded], first_view, measured=False).value
        return max(scores.shape[-1], 2) if arrays.is_float(scores) else None

    @property
    def root(self) -> Path | None:
        """Where the paths in a list of images start."""
        return None if self.options.root is None else Path(self.options.root)

    @property
    def model_files(self) -> list[Path]:
        """The models' programs and configs."""
        programs = [member.saved.path for member in self.members if member.saved]
        return programs + [member.config.path for member in self.members if member.config.path]
