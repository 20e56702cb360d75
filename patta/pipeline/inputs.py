"""Finds the images that files, folders and lists stand for."""

from __future__ import annotations

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Union, cast

import numpy as np

from .images import SUFFIXES, InMemory, Location
from .journal import result_folders
from .options import option

TARGET_SUFFIXES = (*SUFFIXES, ".npy", ".flo")
TABLE_SUFFIXES = (".csv", ".tsv")
LIST_SUFFIXES = (".txt", ".list", ".lst", *TABLE_SUFFIXES)
_LABEL_COLUMNS = ("label", "labels", "class", "class_id", "category", "target", "mask", "mask_path")

# An image's path ends at its suffix, which lets it hold spaces.
_SUFFIX = "(?:{})".format("|".join(map(re.escape, SUFFIXES)))
_CLASS_IDS = r"-?\d+(?:\.0+|(?:, ?\d+)*)"  # pandas writes 3.0 in a column that has blanks.
_IMAGE_AND_IDS = re.compile(rf'"?(.+{_SUFFIX})"?[\s,;|]+({_CLASS_IDS})', re.IGNORECASE)
_IMAGE_AND_TEXT = re.compile(rf'"?(.+?{_SUFFIX})"?(?:[\s,;|]+"?(.*?)"?)?', re.IGNORECASE)


@dataclass(frozen=True)
class ClassName:
    """A label that a list gives as a word. Only the model's class names tell its id."""

    text: str

    def __str__(self) -> str:
        return self.text


Locations = Union[Location, Iterable[Location]]
# A class, several class ids, the path of a target or of each of its planes, or annotations.
Truth = Union[int, ClassName, str, np.ndarray, tuple[Any, ...]]
ListedLabel = Union[int, ClassName, str, tuple[int, ...], None]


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
    labels: dict[str, ListedLabel] = {}
    for given in inputs:
        found = _images_of(given, root)
        if not found:
            raise ValueError(f"{given} holds no images ({', '.join(SUFFIXES)}).")
        for path, label in found.items():
            _add_label(labels, path, label, given)
    folders = [os.path.abspath(given) for given in inputs if given.is_dir()]
    top = os.path.commonpath([*folders, *{os.path.dirname(path) for path in labels}])
    paths = sorted(labels)
    names = [path[len(top) :].lstrip(os.sep).replace(os.sep, "/") for path in paths]
    return top, list(map(Sample, paths, names, _stems(names), map(labels.get, paths)))


def _images_of(given: Path, root: Path | None) -> dict[str, ListedLabel]:
    """The images that one input stands for, with the labels that it gives them."""
    if given.is_dir():
        return dict.fromkeys(walk(os.path.abspath(given)))
    if not given.exists():
        is_number = given.name.replace(".", "", 1).isdigit()
        hint = " Join an option's values with commas: --mean 0.4,0.5,0.6" if is_number else ""
        raise FileNotFoundError(f"There is no file or folder {given}.{hint}")
    if given.suffix.lower() not in LIST_SUFFIXES:
        return {os.path.abspath(given): None}
    listed = _with_suffixes(read_list(given, root), given)
    if listed and not any(map(os.path.exists, listed)):
        raise FileNotFoundError(
            f"None of the images in {given} exists; the first would be {next(iter(listed))}. Say "
            f"where the list's paths start with {option('root')}."
        )
    return listed


def _add_label(labels: dict[str, ListedLabel], path: str, label: ListedLabel, source: Path) -> None:
    if labels.get(path) is None:
        labels[path] = label
    elif label not in (None, labels[path]):
        raise ValueError(f"{source} labels {path} as both {labels[path]} and {label}.")


def _stems(names: Sequence[str]) -> list[str]:
    """Names without their suffix, unless a result would then clash with another or a folder."""
    short = [os.path.splitext(name)[0] for name in names]
    taken = Counter(text.casefold() for text in (*short, *names))
    # With the right suffix, a result of one of these stems would be named as a folder is.
    parents = {PurePosixPath(folder) for folder in {name.rpartition("/")[0] for name in names}}
    folders = {folder for parent in parents for folder in (parent, *parent.parents)}
    blocked = {str(folder.with_suffix("")).casefold() for folder in folders if folder.suffix}
    taken.update(blocked)
    stems = []
    for stem, name in zip(short, names):
        if taken[stem.casefold()] > 1:
            stem = name
        if stem.casefold() in blocked:
            while stem.casefold() in taken:
                stem += "_"
            taken[stem.casefold()] = 1
        stems.append(stem)
    return stems


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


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


def read_list(path: Path, root: Path | None = None) -> dict[str, ListedLabel]:
    """The label of each image in a list or a table, by its absolute path. It need not exist."""

    def located(text: str) -> str:
        return os.path.abspath(os.path.join(root or path.parent, text.replace("\\", "/")))

    is_table = path.suffix.lower() in TABLE_SUFFIXES
    labels: dict[str, ListedLabel] = {}
    for number, image, text in _table_rows(path) if is_table else _list_rows(path):
        label: ListedLabel
        if not text:
            label = None
        elif re.fullmatch(_CLASS_IDS, text):
            ids = tuple(map(int, text.partition(".")[0].split(",")))
            label = ids if len(ids) > 1 else ids[0]
        elif text.lower().endswith(TARGET_SUFFIXES):
            label = located(text)
        elif any(map(str.isalpha, text)):
            label = ClassName(text)
        else:
            raise ValueError(
                f"{path}, line {number}: {text!r} is not a class, class ids with commas between "
                "them, or a mask's path."
            )
        _add_label(labels, located(image), label, path)
    return labels


def _list_rows(path: Path) -> Iterator[tuple[int, str, str]]:
    """The number, the image and the label of lines such as `image 7` and `image mask`."""
    for index, (number, line) in enumerate(_lines(path)):
        if found := _IMAGE_AND_IDS.fullmatch(line) or _IMAGE_AND_TEXT.fullmatch(line):
            yield number, found[1], found[2] or ""
        elif index > 0 or not _is_header(re.split(r"[\s,;|]+", line)):
            raise ValueError(
                f"{path}, line {number}: {line!r} is not an image's path, alone or followed by "
                "class ids or a mask's path."
            )


def _table_rows(path: Path) -> Iterator[tuple[int, str, str]]:
    """The same for a CSV file, which may have other columns too."""
    text = _read_text(path)
    # The first separator outside quotes parts the columns. Later ones may part class ids.
    first_line = re.sub(r'"[^"]*"', "", text.lstrip("\n").partition("\n")[0])
    delimiter = next((letter for letter in first_line if letter in ",;\t|"), ",")
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise ValueError(f"{path}, line {reader.line_num}: {error}.") from error
    rows = [(number, cells) for number, cells in rows if any(cells)]
    header = rows.pop(0)[1] if rows and _is_header(rows[0][1]) else []
    if not rows:
        return
    image, label = _columns(header, rows[0][1])
    names = [cells[image] if image < len(cells) else "" for _, cells in rows]
    have_suffixes = any(map(has_image_suffix, names))
    for (number, cells), name in zip(rows, names):
        if not name or have_suffixes != has_image_suffix(name):
            raise ValueError(f"{path}, line {number}: {name!r} in column {image + 1} is no image.")
        if header and any(cells[len(header) :]):
            raise ValueError(
                f"{path}, line {number}: there are more cells than the header, {header}, has."
            )
        yield number, name, ",".join(filter(None, cells[label]))


def _is_header(cells: Sequence[str]) -> bool:
    """A first row with a number or a file's name in it is data, even if that is misspelt."""
    return not any(re.search(r"^-?\d|\.\w+$", cell) for cell in cells)


def _columns(header: Sequence[str], first_row: Sequence[str]) -> tuple[int, slice]:
    """The column of the images, and those of the labels: none, if several could be meant."""
    titles = [title.lower().replace(" ", "_") for title in header]
    labels = [i for i, title in enumerate(titles) if title in _LABEL_COLUMNS]
    # pandas writes its index as a column without a title.
    others = [i for i, title in enumerate(titles) if title and i not in labels]
    files = [i for i, cell in enumerate(first_row) if has_image_suffix(cell) and i not in labels]
    image = (files or others or [0])[0]
    if not header:
        return image, slice(image + 1, None)
    if "label" in titles:
        labels = [titles.index("label")]
    labels = labels or [i for i in others if i > image]
    return image, slice(labels[0], labels[0] + 1) if len(labels) == 1 else slice(0)


def _with_suffixes(listed: dict[str, ListedLabel], source: Path) -> dict[str, ListedLabel]:
    """Complete the images' names, which the tables of competitions often give without a suffix."""
    folders = {os.path.dirname(path) for path in listed if not has_image_suffix(path)}
    files: dict[str, str] = {}
    for folder in filter(os.path.isdir, folders):
        for name in filter(has_image_suffix, sorted(os.listdir(folder))):
            path = os.path.join(folder, name)
            stem = os.path.splitext(path)[0]
            if stem in listed and files.setdefault(stem, path) != path:
                raise ValueError(f"{source} could mean both {files[stem]} and {path}.")
    return {files.get(path, path): label for path, label in listed.items()}


def class_names(path: Path) -> tuple[str, ...]:
    """One name a line, or PaddleClas's `id name`."""
    names = [line for _, line in _lines(path)]
    numbered = [found for name in names if (found := re.fullmatch(r"(\d+)[\s,;:]+(.+)", name))]
    if len(numbered) < len(names):
        return tuple(names)
    by_id = {int(found[1]): found[2] for found in numbered}
    if not names or sorted(by_id) != list(range(len(names))):
        raise ValueError(f"{path} must name each class once, with ids that count from 0.")
    return tuple(name for _, name in sorted(by_id.items()))


def _lines(path: Path) -> list[tuple[int, str]]:
    """A text file's lines that are not blank, with their numbers."""
    stripped = map(str.strip, _read_text(path).split("\n"))
    return [(number, line) for number, line in enumerate(stripped, 1) if line]


def _read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
