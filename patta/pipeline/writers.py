"""The files that a result becomes: a subfolder for each writer, and rows of the table."""

from __future__ import annotations

import csv
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Callable, NamedTuple, TextIO, cast

import numpy as np

from ..merging import runs
from ..support.atomic import replacing
from ..support.checks import OptionError
from . import drawing, geofiles, images
from .inputs import Sample
from .journal import Journal
from .labels import Coco
from .reporter import Advance
from .result import Result, SceneResult
from .tasks import Row, Task, check_options, rounded
from .tasks.maps import Flow, PictureTask

Files = dict[str, bytes]  # The content of each file, by its path.


class Writer(NamedTuple):
    """Makes the files of one subfolder.

    `encode` gets a whole result. So unless a writer names a `scene_map`, a scene's maps must fit
    in memory.
    """

    folder: str
    encode: Callable[[Result, str], Files]  # From a result and its stem, with paths in `folder`.
    scene_map: str | None = None  # The map that a scene gives here as a GeoTIFF instead.


def writers_for(task: Task, overlay: bool) -> list[Writer]:
    writers = [_VALUE_WRITERS[task.name]] if task.name in _VALUE_WRITERS else []
    if task.options.uncertainty and task.gives_maps:
        writers.append(Writer("uncertainty", _uncertainty, "entropy"))
    if task.options.save_scores:
        writers.append(Writer("scores", _scores, "scores"))
    if overlay:
        writers.append(Writer("overlays", _overlay))
    return writers


def _masks(result: Result, stem: str) -> Files:
    if result.value.ndim == 2:
        return {f"{stem}.png": images.encode(result.value, ".png")}
    return {f"{i}/{stem}.png": images.encode(x, ".png") for i, x in enumerate(result.value)}


def _restored(result: Result, stem: str) -> Files:
    """In the form of the input: its depth, grey or colour, alpha and profile."""
    options = result.task.options
    form = images.form_of(cast(str, result.path), options.max_pixels)
    pixels = cast(PictureTask, result.task).pixels(result.value, result.image)
    if options.max_value is not None:
        pixels = pixels * (options.max_value / (2**form.bits - 1))
    return {f"{stem}.png": images.encode_like(pixels, form)}


def _matte(result: Result, stem: str) -> Files:
    alpha = cast(PictureTask, result.task).pixels(result.value, result.image)
    return {f"{stem}.png": images.encode(alpha.clip(0, 255).round().astype("uint8"), ".png")}


def _depth(result: Result, stem: str) -> Files:
    return {f"{stem}.npy": images.as_npy(result.value)}


def _flow(result: Result, stem: str) -> Files:
    return {f"{stem}.flo": images.as_flo(cast(Flow, result.task).vectors(result.value))}


def _geojson(result: Result, stem: str) -> Files:
    if isinstance(result, SceneResult) and geofiles.can_locate(result.scene.place):
        return {f"{stem}.geojson": result.geojson()}
    return {}


def _uncertainty(result: Result, stem: str) -> Files:
    entropy = result.entropy
    if entropy is None:  # The scores are no probabilities.
        return {}
    highest = entropy.max(0) if entropy.ndim == 3 else entropy
    return {f"{stem}.png": images.encode(drawing.doubt(highest), ".png")}


def _scores(result: Result, stem: str) -> Files:
    if result.scores is None:
        raise OptionError("The model gives class ids, so it has no scores to save.")
    return {f"{stem}.npy": images.as_npy(result.scores)}


def _overlay(result: Result, stem: str) -> Files:
    return {f"{stem}.jpg": images.encode(result.draw(), ".jpg")}


# By task. The results of the others are only rows of the table.
_VALUE_WRITERS = {
    "segment": Writer("masks", _masks, "value"),
    "restore": Writer("restored", _restored, "value"),
    "matte": Writer("mattes", _matte, "value"),
    "depth": Writer("depth", _depth, "value"),
    "flow": Writer("flow", _flow, "value"),
    **dict.fromkeys(["detect", "instances", "rotated"], Writer("geojson", _geojson)),
}


def write(
    result: Result,
    sample: Sample,
    writers: Sequence[Writer],
    journal: Journal,
    advance: Advance,
) -> tuple[list[str], list[Row]]:
    """Write one result to the journal's folder. Gives its files' paths there, and its rows."""
    rasters = _rasters(result, sample.stem, writers)
    if not isinstance(result, SceneResult):
        advance(1)
    elif _needs_whole(result, writers):
        _require_room(result)
        result.decoded(rasters, advance)
    files = _encoded(result, sample.stem, writers)
    paths = [*files, *rasters.values()]
    journal.claim(sample.name, paths)
    for path, content in files.items():
        with replacing(journal.folder / path, journal.state) as draft:
            draft.write_bytes(content)
    if rasters:
        targets = {name: journal.folder / path for name, path in rasters.items()}
        plane_count = cast(SceneResult, result).write_maps(targets, advance, journal.state)
    if not result.task.gives_maps or result.task.options.rle:
        return paths, result.rows()
    if rasters:  # One GeoTIFF holds the masks of all independent classes.
        return paths, _rows_naming(result.task, [rasters["value"]] * plane_count)
    value_folder = _VALUE_WRITERS[result.task.name].folder
    return paths, _rows_naming(result.task, [x for x in files if x.startswith(f"{value_folder}/")])


def try_out(result: Result, sample: Sample, writers: Sequence[Writer]) -> None:
    """Raise if a result could not be written. Of a scene, only the first strip is run."""
    if not isinstance(result, SceneResult):
        _encoded(result, sample.stem, writers)
        result.rows()
        return
    if _needs_whole(result, writers):
        _require_room(result)
    next(result.strips(()))


def _rasters(result: Result, stem: str, writers: Sequence[Writer]) -> dict[str, str]:
    """The paths of the maps that are written strip by strip, by the maps' names."""
    if not isinstance(result, SceneResult):
        return {}
    return {x.scene_map: f"{x.folder}/{stem}.tif" for x in writers if x.scene_map}


def _needs_whole(result: SceneResult, writers: Sequence[Writer]) -> bool:
    return result.task.options.rle or not all(writer.scene_map for writer in writers)


def _require_room(result: SceneResult) -> None:
    if result.task.gives_maps:
        result.scene.require_room("Overlays and runs need the whole result, so leave those out.")


def _encoded(result: Result, stem: str, writers: Sequence[Writer]) -> Files:
    files: Files = {}
    for writer in writers:
        if not (writer.scene_map and isinstance(result, SceneResult)):
            files |= {
                f"{writer.folder}/{x}": data for x, data in writer.encode(result, stem).items()
            }
    return files


def _rows_naming(task: Task, value_paths: Sequence[str]) -> list[Row]:
    """A map's rows name its files. `value_paths` has one for each independent class."""
    if task.name != "segment":
        return [{"result": value_paths[0]}]
    if len(value_paths) == 1:
        return [{"mask": value_paths[0]}]
    return [{**task.class_columns(i), "mask": path} for i, path in enumerate(value_paths)]


TableWriter = Callable[[Iterable[Row], TextIO], None]


def write_table(path: Path, writer: TableWriter, rows: Iterable[Row], drafts: Path) -> None:
    with replacing(path, drafts) as draft:
        # A file's name need not be valid Unicode.
        stream = draft.open("w", encoding="utf-8", errors="backslashreplace", newline="")
        with stream:
            writer(rows, stream)


def _write_csv(rows: Iterable[Row], stream: TextIO) -> None:
    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
    for index, row in enumerate(rows):
        if index == 0:
            writer.writerow(row.keys())
        writer.writerow(map(_as_text, row.values()))


def _as_text(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula, even in quotes."""
    is_risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_risky else cell


def _write_jsonl(rows: Iterable[Row], stream: TextIO) -> None:
    stream.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


# By the format's name, which is also the table's suffix.
TABLE_WRITERS: dict[str, TableWriter] = {"csv": _write_csv, "jsonl": _write_jsonl}


class CocoWriter:
    """Writes the table's rows in COCO's format of results, with an annotation file's ids.

    It is made before the model runs, so that a file that does not fit fails at once.
    """

    def __init__(self, annotations: Path, task: Task, samples: Sequence[Sample]) -> None:
        check_options(type(task), ["coco"])
        self.coco = Coco(annotations, task)
        self.image_ids = self.coco.image_ids(samples)

    def __call__(self, rows: Iterable[Row], stream: TextIO) -> None:
        stream.write("[")
        for index, entry in enumerate(self._entries(rows)):
            stream.write((",\n" if index else "") + json.dumps(entry))
        stream.write("]\n")

    def _entries(self, rows: Iterable[Row]) -> Iterator[dict[str, object]]:
        """A class that the annotations have no category for is left out."""
        for name, own_rows in itertools.groupby(rows, lambda row: str(row["file"])):
            for class_id, fields in _coco_objects(list(own_rows)):
                category_id = self.coco.category_id(class_id)
                if category_id is not None:
                    yield {"image_id": self.image_ids[name], "category_id": category_id, **fields}


def _coco_objects(rows: Sequence[Mapping[str, Any]]) -> Iterator[tuple[int, dict[str, object]]]:
    """The class and COCO's fields of each object in one image's rows."""
    if "point" in rows[0]:
        points = [number for row in rows for number in (row["x"], row["y"], 1)]
        score = rounded(float(np.mean([row.get("score", 1) for row in rows])))
        yield 0, {"score": score, "keypoints": points}
        return
    for row in rows:
        if row["class"] is None:  # The row of an image without objects.
            continue
        corners = [(row[f"x{i}"], row[f"y{i}"]) for i in range(1, 5) if f"x{i}" in row]
        xs, ys = zip(*corners)
        box = [min(xs), min(ys), rounded(max(xs) - min(xs)), rounded(max(ys) - min(ys))]
        fields = {"score": row["score"], "bbox": box}
        if "rle" in row:
            size = row["height"], row["width"]
            fields["segmentation"] = runs.compressed(runs.of_text(row["rle"], size), size)
        elif len(corners) == 4:  # PaddleDetection keeps DOTA's rotated boxes as polygons.
            fields["segmentation"] = [[number for corner in corners for number in corner]]
        yield row["class"], fields
