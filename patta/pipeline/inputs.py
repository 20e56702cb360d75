"""Finds the images that files, folders and lists stand for."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Union, cast

import numpy as np

from .images import SUFFIXES, InMemory, Location
from .journal import result_folders
from .options import option

Locations = Union[Location, Iterable[Location]]
# One or more class ids, the path of a target or of each of its planes, or annotations.
Truth = Union[int, str, np.ndarray, tuple[Any, ...]]
Listed = Union[int, str, tuple[int, ...], None]  # The label on a line of a list.

TARGET_SUFFIXES = (*SUFFIXES, ".npy", ".flo")
LIST_SUFFIXES = (".txt", ".list", ".lst")

# An image's path ends at its suffix, which lets it hold spaces.
_END = "(?:{})".format("|".join(map(re.escape, SUFFIXES)))
_LINES = [
    re.compile(rf'"?(.+{_END})"?[\s,;|]+(-?\d+(?:, ?\d+)*)', re.IGNORECASE),
    re.compile(rf'"?(.+?{_END})"?(?:[\s,;|]+"?(.+?)"?)?', re.IGNORECASE),
]


class Sample(NamedTuple):
    path: str
    name: str  # The path from the folder that holds all inputs, so it is unique.
    stem: str  # What files made from it are called, before their suffix.
    label: Truth | None = None
    pixels: InMemory | None = None  # An image that is no file.
    after: str | InMemory | None = None  # The same place at a later date.


def as_paths(inputs: Locations) -> list[Path]:
    is_one = isinstance(inputs, (str, os.PathLike)) or not isinstance(inputs, Iterable)
    return list(map(_as_path, [inputs] if is_one else cast(Iterable[Location], inputs)))


def _as_path(given: object) -> Path:
    if not isinstance(given, (str, os.PathLike)):
        raise TypeError(
            f"The inputs must be paths of images, folders or lists, not {type(given).__name__}."
        )
    return Path(given)


def find(inputs: Sequence[Path], root: Path | None = None) -> tuple[str, list[Sample]]:
    """The folder that holds all the images, and each image once, in the order of their names."""
    if not inputs:
        raise ValueError("There are no inputs. Give images, folders of images or lists.")
    labels: dict[str, Listed] = {}
    folders: set[str] = set()
    for given in inputs:
        found: list[tuple[str, Listed]]
        if given.is_dir():
            found = [(path, None) for path in walk(os.path.abspath(given))]
            folders.add(os.path.abspath(given))
        elif not given.exists():
            is_number = given.name.replace(".", "", 1).isdigit()
            hint = " Join an option's values with commas: --mean 0.4,0.5,0.6" if is_number else ""
            raise FileNotFoundError(f"There is no file or folder {given}.{hint}")
        elif given.suffix.lower() in LIST_SUFFIXES:
            found = list(_listed(given, given.parent if root is None else root))
        else:
            found = [(os.path.abspath(given), None)]
        if not found:
            raise ValueError(f"{given} holds no images ({', '.join(SUFFIXES)}).")
        for path, label in found:
            if labels.get(path) is None:
                labels[path] = label
            elif label not in (None, labels[path]):
                raise ValueError(f"{given} labels {path} as both {labels[path]} and {label}.")
    top = os.path.commonpath([*folders, *{os.path.dirname(path) for path in labels}])
    paths = sorted(labels)
    names = [path[len(top) :].lstrip(os.sep).replace(os.sep, "/") for path in paths]
    return top, list(map(Sample, paths, names, _stems(names), map(labels.get, paths)))


def _stems(names: Sequence[str]) -> list[str]:
    """Names without their suffix, except where that would give two images one stem."""
    stems = [os.path.splitext(name)[0] for name in names]
    taken = Counter(text.casefold() for text in (*stems, *names))
    return [stem if taken[stem.casefold()] == 1 else name for stem, name in zip(stems, names)]


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def walk(
    folder: str, suffixes: tuple[str, ...] = SUFFIXES, above: tuple[str, ...] = ()
) -> Iterator[str]:
    """The images at any depth, but for hidden ones and the results of `predict`.

    A link or a folder that cannot be followed counts as an image, to be named when it is read.
    """
    real = os.path.realpath(folder)
    if real in above:  # A link that leads back up.
        return
    results = result_folders(Path(folder))
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_hidden(entry.name) or entry.name in results:
                continue
            try:
                if entry.is_dir():
                    yield from walk(entry.path, suffixes, (*above, real))
                elif entry.name.lower().endswith(suffixes):
                    yield entry.path
            except OSError:
                yield entry.path


def lines(path: Path) -> Iterator[tuple[int, str]]:
    """A text file's lines that are not blank, with their numbers."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    return ((n, line.strip()) for n, line in enumerate(text.split("\n"), 1) if line.strip())


def _listed(path: Path, root: Path) -> Iterator[tuple[str, Listed]]:
    """Lines of `image`, `image 7` or `image 0,1,1` (PaddleClas), or `image mask` (PaddleSeg)."""

    def located(text: str) -> str:
        return os.path.abspath(os.path.join(root, text.replace("\\", "/")))

    images = []
    for number, line in lines(path):
        found = _LINES[0].fullmatch(line) or _LINES[1].fullmatch(line)
        label = found and found[2]
        ids = tuple(map(int, found[2].split(","))) if found and found.re is _LINES[0] else ()
        if not found or (label and not ids and not label.lower().endswith(TARGET_SUFFIXES)):
            raise ValueError(
                f"{path}, line {number}: {line!r} is not an image's path, alone or followed by "
                "class ids or a mask's path."
            )
        images.append(located(found[1]))
        yield images[-1], (ids if ids[1:] else ids[0]) if ids else label and located(label)
    if images and not any(map(os.path.exists, images)):
        raise FileNotFoundError(
            f"None of the images in {path} exists; the first would be {images[0]}. Say where the "
            f"list's paths start with {option('root')}."
        )


def class_names(path: Path) -> tuple[str, ...]:
    """One name a line, or PaddleClas's `id name`."""
    names = [line for _, line in lines(path)]
    numbered = [found for name in names if (found := re.fullmatch(r"(\d+)\s+(.+)", name))]
    if len(numbered) < len(names):
        return tuple(names)
    by_id = {int(found[1]): found[2] for found in numbered}
    if not names or sorted(by_id) != list(range(len(names))):
        raise ValueError(f"{path} must name each class once, with ids that count from 0.")
    return tuple(name for _, name in sorted(by_id.items()))
