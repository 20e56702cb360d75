"""`patta predict`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from .. import arrays
from ..merging.confidence import Prediction
from . import inputs, terminal
from .batches import Failures, Item, batches, share_of
from .inputs import Sample
from .job import Job
from .options import Format, ImageOptions, ModelOptions, ResultOptions, Task
from .ranks import Ranks
from .results import Results
from .store import Store


def run(
    model: ModelOptions,
    images: ImageOptions,
    wanted: ResultOptions,
    policy: str,
    out: Path,
    form: Format,
    overwrite: bool,
) -> None:
    top, samples = inputs.find(images.inputs, images.root)
    ranks = Ranks()
    job = Job(model, policy, images)
    if wanted.uncertainty and job.task is Task.detect:
        raise ValueError("--uncertainty is not for boxes: their scores show how the views agree.")
    results = Results(job, wanted)
    settings = {**job.fingerprint(), "input folder": top, "outputs": repr(wanted)}
    store = Store(out, settings, results.folders)
    if ranks.leads:
        store.claim((sample.path for sample in samples), overwrite)
    chunks = share_of(samples, images.batch_size, ranks)  # It waits for the claim, too.
    if store.differences():
        raise ValueError(f"All processes need the same model and options, and must share {out}.")

    stamps = {sample.name: _stamp(sample) for chunk in chunks for sample in chunk}
    finished = store.finished()
    due = {name: stamp for name, stamp in stamps.items() if finished.get(name) != stamp}
    todo = [chunk for chunk in chunks if any(sample.name in due for sample in chunk)]
    failures = Failures()
    _work(todo, results, store, due, failures)

    failures.gather(ranks)
    kept = sum(ranks.gather(len(stamps) - len(due)))
    if ranks.leads:  # Only this rank may fail now, or the launcher would kill it halfway.
        names = [sample.name for sample in samples if sample.name not in failures]
        table = store.write_table(names, form)
        earlier = f", {kept} of them from an earlier run" if kept else ""
        terminal.say(f"{table} has the results for {len(names)} image(s){earlier}.")
        failures.exit_if_any()


def _stamp(sample: Sample) -> str:
    """What changes when an image must be done again."""
    with suppress(OSError):
        found = os.stat(sample.path)
        return f"{found.st_size} {found.st_mtime_ns} {sample.stem}"
    return "missing"


def _work(
    chunks: Sequence[Sequence[Sample]],
    results: Results,
    store: Store,
    due: dict[str, str],
    failures: Failures,
) -> None:
    """While the model runs on one batch, the last is written and the next is read."""
    job, wanted = results.job, results.options

    def load(sample: Sample) -> Item:
        return job.load(sample, keep_pixels=wanted.overlay)

    def write(item: Item, answer: Prediction) -> None:
        if (name := item.sample.name) in due:  # The others only keep the batch as it was.
            store.add(name, due[name], *results.of(item, answer))

    with ThreadPoolExecutor(job.images.batch_size) as pool:
        writing: list[Future[None]] = []
        for batch in batches(chunks, load, failures, "Predicting"):
            try:
                answers = list(_answers(job, batch, wanted.uncertainty))
            except ValueError as error:  # Such as a size that the model does not take.
                for item in batch:
                    failures.add(item.sample, error)
                continue
            for future in writing:
                future.result()
            writing = [pool.submit(write, *pair) for pair in zip(batch, answers)]
        for future in writing:
            future.result()


def _answers(job: Job, batch: list[Item], measured: bool) -> Iterator[Prediction]:
    """Each image's part of the wrapper's result, as NumPy arrays."""
    x, extras = job.arguments(batch)
    if measured:
        found = job.wrapper.predict(x, **extras)
    else:
        found = Prediction(job.wrapper(x, **extras), None, None, None, None)
    fields = [job.unkeyed(field) for field in found]
    fields = [arrays.to_numpy(field) if arrays.is_array(field) else field for field in fields]
    for index in range(len(batch)):
        yield Prediction(*(None if field is None else field[index] for field in fields))
