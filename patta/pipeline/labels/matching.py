"""Tells which label belongs to which image, by their names. A match must be unique."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

from ..inputs import Sample, has_image_suffix

Parts = tuple[str, ...]

# An ending starts at a separator, or at a letter after a digit: a_mask, 0001x2.
_ENDING_START = re.compile(r"[-_. ]|(?<=\d)[^\W\d_]")
# Where a file could be an image or a label, only these endings tell which it is.
_LABEL_ENDING = re.compile(
    r".?(mask|label|seg|segmentation|gt|target|alpha|matte|hr)", re.IGNORECASE
)
_IMAGE_ENDING = re.compile(r".?(x\d|lr)", re.IGNORECASE)


def by_path(samples: Sequence[Sample], names: Sequence[str], source: Path) -> dict[str, int]:
    """For the path of each sample that `source` lists, the index of its name there.

    Names are often paths on another machine, so they are compared from the end, and the longest
    agreement wins.
    """
    paths = [sample.path for sample in samples]
    if not any(has_image_suffix(name.strip()) for name in names):
        paths = [os.path.splitext(path)[0] for path in paths]
    image_parts, name_parts = list(map(_parts, paths)), list(map(_parts, names))
    images, listed = dict(enumerate(image_parts)), dict(enumerate(name_parts))  # Not matched yet.
    matches = {}
    for length in range(max(map(len, name_parts), default=0), 0, -1):
        folder = slice(-length - 1, -1)
        shared_folders = {x[folder] for x in image_parts} & {x[folder] for x in name_parts}
        listed_by_end = _by_end(listed, length)
        for end, found in _by_end(images, length).items():
            rows = listed_by_end.get(end, [])
            # A whole name beats the end of a longer one.
            if whole := [row for row in rows if len(listed[row]) == length]:
                rows = whole
            else:  # If both sides have a folder train, then train/1.png is not val/1.png.
                rows = [row for row in rows if listed[row][folder] not in shared_folders]
                found = [i for i in found if images[i][folder] not in shared_folders]
            found = [i for i in found if len(_parts(samples[i].name)) == length] or found
            if rows and found:
                _require_one([samples[i].name for i in found], [names[i] for i in rows], source)
                matches[samples[found[0]].path] = rows[0]
                del images[found[0]], listed[rows[0]]
    return matches


def _require_one(images: list[str], names: list[str], source: Path) -> None:
    if len(names) > 1:
        raise ValueError(
            f"Both {names[0]} and {names[1]} in {source} could be the image {images[0]}. Name "
            "each image once, with its folder."
        )
    if len(images) > 1:
        raise ValueError(
            f"{names[0]} in {source} could be both {images[0]} and {images[1]}. Give only the "
            "folder that it describes."
        )


def _parts(path: str) -> Parts:
    """macOS keeps a letter apart from its accent, and Windows writes backslashes."""
    return PurePosixPath(unicodedata.normalize("NFC", path.strip()).replace("\\", "/")).parts


def _by_end(paths: Mapping[int, Parts], length: int) -> dict[Parts, list[int]]:
    groups = defaultdict(list)
    for index, parts in paths.items():
        if len(parts) >= length:
            groups[parts[-length:]].append(index)
    return groups


def by_stem(samples: Sequence[Sample], files: Mapping[str, str], what: str) -> dict[str, str]:
    """For the path of each sample that has one, its file among `files`, which are given by stem.

    Equal stems match. If there are none, the images or the files may all have one ending more.
    """
    stems = {sample.path: os.path.splitext(sample.name)[0] for sample in samples}
    named = {x.path: files.get(x.stem) or files.get(stems[x.path]) for x in samples}
    if equal := {image: file for image, file in named.items() if file and file != image}:
        return equal
    images = {stem: path for path, stem in stems.items()}
    undecided = stems.keys() & files.values()
    # Each reading is one way to pair them all: by which side has an ending, and what that is.
    readings: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for stem, ending in _split_endings(files, images):
        if images[stem] not in undecided or _LABEL_ENDING.fullmatch(ending):
            readings["file", ending][images[stem]] = files[stem + ending]
    for stem, ending in _split_endings(images, files):
        if images[stem + ending] not in undecided or _IMAGE_ENDING.fullmatch(ending):
            readings["image", ending][images[stem + ending]] = files[stem]
    best = max(readings.values(), key=len, default={})
    pair_of = {path: pair for pair in best.items() for path in pair}
    for reading in readings.values():
        for image, file in reading.items():
            rival = pair_of.get(image) or pair_of.get(file)
            if rival and rival != (image, file):
                raise ValueError(
                    f"{rival[1]} could be the {what} of {rival[0]}, and {file} that of {image}. "
                    f"Say which is meant in a list of `image {what}` lines."
                )
    return best


def _split_endings(longer: Iterable[str], shorter: Container[str]) -> Iterator[tuple[str, str]]:
    """The stems in `longer` that are one of `shorter` and an ending, as these two parts.

    An ending has a letter, since a_2 is more likely another image than the label of a.
    """
    for stem in longer:
        starts = [x.start() for x in _ENDING_START.finditer(stem, stem.rfind("/") + 1)]
        for start in reversed(starts):
            if stem[:start] in shorter and any(map(str.isalpha, stem[start:])):
                yield stem[:start], stem[start:]
                break
