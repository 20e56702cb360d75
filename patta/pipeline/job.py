"""What a pipeline is made of, and the loop that runs it on a stream of images."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Callable, TypeVar

from .. import arrays
from ..engine.outcomes import Outcome
from ..engine.plan import Plan
from ..support.version import __version__
from ..wrappers import plan_of
from . import fingerprints
from .building.members import Configured
from .feed import Chunks, Feed, Item, batches
from .inputs import Sample
from .preprocessing import Normalize
from .reporting import Reporter
from .result import Result, Task, masked
from .scenes.runs import MapRun, ObjectRun, SceneRun
from .scenes.scene_results import SceneResult
from .scenes.strips import count_tiles, strips, whole

Made = TypeVar("Made")


@dataclass(frozen=True)
class Job:
    members: Sequence[Configured]
    task: Task
    feed: Feed
    normalizes: frozenset[Normalize]  # One, unless the members differ in it.
    settings: Mapping[str, object]  # All that results depend on, but for the wrapper.
    unique: bytes = field(default_factory=lambda: uuid.uuid4().bytes)

    def stream(
        self, chunks: Chunks, finish: Callable[[Sample, Result], Made], reporter: Reporter
    ) -> Iterator[Made]:
        """While the model runs on one batch, the last is finished and the next is read."""

        def work(item: Item, outcome: Outcome, row: int) -> Made:
            result = self.task.result(item, outcome, row)
            if item.scene and self.scene_run:
                run = self.scene_run(self.task, item.scene, partial(whole, result, item))
                result = SceneResult(run, item)
            elif item.valid is not None and self.task.kind.is_map:
                result = masked(result, item.valid)
            return finish(item.sample, result)

        def collect(pending: list[tuple[Item, Future[Made]]]) -> Iterator[Made]:
            for item, future in pending:
                if isinstance(error := future.exception(), ValueError):
                    reporter.failed(item.sample, error)
                else:
                    yield future.result()

        load = partial(self.feed.load, tile_rows=self.tile_rows)
        with ThreadPoolExecutor(self.feed.batch_size) as pool:
            pending: list[tuple[Item, Future[Made]]] = []
            for batch in batches(chunks, load, reporter):
                answered = [] if batch[0].is_windowed else self._answered(batch, reporter)
                yield from collect(pending)
                for item in batch if batch[0].is_windowed else ():
                    yield from self._by_window(item, finish, reporter)
                pending = [(x, pool.submit(work, x, outcome, row)) for x, outcome, row in answered]
            yield from collect(pending)

    @property
    def scene_run(self) -> type[SceneRun] | None:
        """None if the results do not lie on the map, as for all tasks that cannot be tiled."""
        if "tile" not in self.task.options:
            return None
        return MapRun if self.task.kind.is_map else ObjectRun

    @cached_property
    def tile_rows(self) -> int | None:
        """The height of a tile, if scenes can be read by window."""
        by_tile = plan_of(self.task.wrapper).by_tile
        return by_tile[0].layout(2)[0][0] if by_tile and not self.feed.preprocessing.moves else None

    def steps(self, sample: Sample) -> int:
        """What a progress bar counts: a scene's tiles, and 1 for any other image."""
        with suppress(ValueError, OSError):  # The run itself names the files that fail.
            if self.tile_rows and (scene := self.feed.reader.scene(sample, by_window=True)):
                return count_tiles(self.task, scene)
        return 1

    def _by_window(
        self, item: Item, finish: Callable[[Sample, Result], Made], reporter: Reporter
    ) -> list[Made]:
        """The model runs while the result is finished, so that stays in this thread."""
        assert item.scene
        assert self.scene_run
        run = self.scene_run(
            self.task, item.scene, partial(strips, self.task, self.feed, item, item.scene)
        )
        try:
            return [finish(item.sample, SceneResult(run, item))]
        except ValueError as error:
            reporter.failed(item.sample, error)
            return []

    def _answered(self, batch: list[Item], reporter: Reporter) -> list[tuple[Item, Outcome, int]]:
        """A batch that fails is tried image by image, so that only those at fault are left out."""
        try:
            outcome = self._outcome(batch, plan_of(self.task.wrapper), self.task.uncertainty)
        except ValueError as error:
            if len(batch) > 1:
                return [found for item in batch for found in self._answered([item], reporter)]
            reporter.failed(batch[0].sample, error)
            return []
        return [(item, outcome, row) for row, item in enumerate(batch)]

    def _outcome(self, batch: Sequence[Item], plan: Plan, measured: bool = False) -> Outcome:
        image, extras = self.feed.arguments(batch)
        (found,) = plan.outcomes(image, (), extras, measured)
        return Outcome._make(arrays.to_numpy(x) if arrays.is_array(x) else x for x in found)

    def count_classes(self, samples: Sequence[Sample]) -> int | None:
        """From the first image that can be read; None if the model returns class ids."""
        for sample in samples:
            with suppress(Exception):  # The pass itself names the images that fail.
                item = self.feed.load(sample)
                break
        else:
            return None
        plan = plan_of(self.task.wrapper)
        # One view tells, and a pool may hold others that the model cannot take.
        scores = self._outcome([item], replace(plan, views=plan.views[:1], weights=[1])).value
        return max(scores.shape[-1], 2) if arrays.is_float(scores) else None

    @property
    def files(self) -> list[Path]:
        """The models' programs and configs."""
        programs = [member.saved.path for member in self.members if member.saved]
        return programs + [member.config.path for member in self.members if member.config.path]

    def fingerprint(self) -> dict[str, str]:
        """Digests of all that the command's results depend on, but for images and hardware."""
        parts: dict[str, Iterable[bytes]]
        parts = {name: [repr(value).encode()] for name, value in self.settings.items()}
        parts["policy"] = [fingerprints.of_plan(plan_of(self.task.wrapper), self.unique)]
        parts["model"] = (x for m in self.members for x in fingerprints.of_member(m, self.unique))
        digests = {name: fingerprints.digest(parts[name]) for name in parts}
        return {"patta version": __version__, **digests}
