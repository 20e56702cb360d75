"""What "equal, up to rounding" means for arrays, results, tables and folders."""

import csv
import json

import numpy as np

from .setups import read_image

ROUNDING = 2e-4  # As a share of an array's largest value.
TIES = 0.003  # The share of a map's pixels at which rounding may tip a choice.
FIELDS = ("value", "scores", "std", "entropy", "agreement")


def same_arrays(found, expected, what, rounding=ROUNDING, ties=TIES):
    if found is None or expected is None:
        assert found is None, f"Only one side has {what}."
        assert expected is None, f"Only one side has {what}."
        return
    found, expected = (
        np.ma.filled(np.ma.array(x, dtype="float64"), np.nan) for x in (found, expected)
    )
    assert found.shape == expected.shape, f"{what}: {found.shape} is not {expected.shape}."
    limit = rounding * np.nanmax(np.abs(expected), initial=1)
    is_wrong = ~np.isclose(found, expected, rtol=0, atol=limit, equal_nan=True)
    assert is_wrong.sum() <= int(ties * is_wrong.size), (
        f"{what}: {is_wrong.sum()} of {is_wrong.size} entries differ, "
        f"by up to {np.abs(found - expected)[is_wrong].max():.3g}."
    )


def same_results(found, expected, rounding=ROUNDING, ties=TIES):
    if _has_objects(expected):
        _same_objects(found, expected, rounding)
        return
    for name in FIELDS:
        # A deviation is a square root, which magnifies the rounding of a variance near zero.
        allowed = max(rounding, 2e-3) if name == "std" else rounding
        same_arrays(getattr(found, name), getattr(expected, name), name, allowed, ties)


def _has_objects(result):
    return result.scores is not None and result.value.shape[1:] in ((6,), (10,))


def _same_objects(found, expected, rounding):
    """Objects with equal scores may come in any order."""
    count = len(expected.value)
    assert len(found.value) == count, f"{len(found.value)} objects are not {count}."
    if not count:
        return
    nearest = np.abs(found.value[None] - expected.value[:, None]).max(2).argmin(1)
    same_arrays(found.value[nearest, :2], expected.value[:, :2], "classes and scores", rounding, 0)
    same_arrays(found.value[nearest, 2:], expected.value[:, 2:], "corners", rounding, 0)
    if expected.masks is not None:
        same_arrays(found.masks[nearest], expected.masks, "masks", ties=TIES / 3)


def same_data(found, expected, what):
    """For rows and other JSON, whose numbers may be rounded differently."""
    if isinstance(expected, dict):
        assert list(found) == list(expected), f"{what}: {list(found)} is not {list(expected)}."
        for key in expected:
            same_data(found[key], expected[key], f"{what}, {key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), f"{what}: {len(found)} items are not {len(expected)}."
        for index, pair in enumerate(zip(found, expected)):
            same_data(*pair, f"{what}, {index}")
    elif isinstance(expected, float):
        same_arrays(found, expected, what, rounding=2e-3)
    else:
        assert found == expected, f"{what}: {found!r} is not {expected!r}."


def read_table(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".jsonl":
        return [json.loads(line) for line in text.splitlines()]
    rows = csv.DictReader(text.splitlines())
    return [{key: _cell(x) for key, x in row.items()} for row in rows]


def _cell(text):
    try:
        return float(text)
    except ValueError:
        return text


def read_array(path):
    if path.suffix == ".npy":
        return np.load(path)
    if path.suffix == ".flo":
        width, height = np.fromfile(path, "<i4", 3)[1:]
        return np.fromfile(path, "<f4")[3:].reshape(height, width, 2)
    return read_image(path)


def visible_files(folder):
    """The bytes of each file by its path, without patta's own hidden ones."""
    paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
    return {name: x.read_bytes() for name, x in paths.items() if x.is_file() and name[0] != "."}


def same_folders(found, expected, apart_from=()):
    ours, theirs = visible_files(found), visible_files(expected)
    names = set(theirs) - set(apart_from)
    odd = (set(ours) - set(apart_from)) ^ names
    assert not odd, f"Only one folder has {sorted(odd)}."
    for name in sorted(names):
        if ours[name] != theirs[name]:
            _same_files(found / name, expected / name, name)


def _same_files(found, expected, name):
    if name.endswith((".csv", ".jsonl")):
        same_data(read_table(found), read_table(expected), name)
    elif name.endswith("json"):
        same_data(json.loads(found.read_bytes()), json.loads(expected.read_bytes()), name)
    elif name.endswith(".jpg"):  # One pixel that tips changes its whole block.
        same_arrays(read_array(found), read_array(expected), name, rounding=0.05, ties=0.05)
    else:
        is_picture = name.endswith(".png") and not name.startswith("masks/")
        rounding = 1.5 / 255 if is_picture else ROUNDING
        same_arrays(read_array(found), read_array(expected), name, rounding)
