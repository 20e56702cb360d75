"""The laws that compare two ways to one result. Each takes a `Setup`."""

import sys
from unittest import mock

import numpy as np
from cli_support import patta

import patta as tta
from patta.arrays.compat import paddle

from .compare import read_array, read_table, same_arrays, same_data, same_folders, same_results
from .options import LIVE, MAPS, OBJECTS, SCENES, TASKS_OF
from .setups import read_image


def copies(setup):
    """An ensemble of two copies of a model, each with its own config, is the model alone."""
    same_results(setup.result(copies=2), setup.expected)


def spelling(setup):
    """A config is the same numbers as keywords."""
    case = setup.case
    if case["no_config"]:
        other = setup.but(no_config=None)
    else:
        other = setup.but(no_config=True, config=None)
    if case["toolkit"] in ("paddleseg", "paddlex") and (case["resize"] or case["resize_short"]):
        # PaddleSeg resizes floats, where the keywords round each pixel to a whole level.
        same_results(other.result(), setup.expected, rounding=0.03, ties=0.04)
    else:
        same_results(other.result(), setup.expected)


def storage(setup):
    """A policy is its saved file."""
    other = setup.but(policy=None if setup.case["policy"] else "file")
    same_results(other.result(), setup.expected)


def export(setup):
    """A wrapper is its export."""
    wrapper = setup.pipeline().wrapper
    shapes = [[None, 3, None, None]] * (2 if setup.case["after"] else 1)
    prefix = setup.folder / "exported/model"
    tta.export(wrapper, prefix, shapes if shapes[1:] else shapes[0])
    images = _noise(setup)
    found = tta.load_model(prefix, "jit")(*map(paddle.to_tensor, images))
    same_arrays(_only_output(found), _call(wrapper, images), "The export's output")


def windows(setup):
    """A file is its array, and one tile that covers the image is no tiles."""
    case, image = setup.case, setup.images[0]
    later = setup.later(image)
    pipeline = setup.pipeline(after=None)
    arrays = [read_image(image), read_image(later)] if later else [read_image(image)]
    same_results(pipeline(*arrays), setup.expected)

    if case["task"] in TASKS_OF["tile"] and not case["tile"] and not case["own_sizing"]:
        # Tiles set a config's resize aside, so both sides get theirs as a keyword.
        sizes = {key: case[key] for key in ("resize", "resize_short") if case[key]}
        expected = setup.result(**sizes) if sizes and case["toolkit"] else setup.expected
        same_results(setup.result(tile=96, **sizes), expected)


def devices(setup):
    """Tensors that say they are off the CPU give what NumPy arrays do."""
    pipeline, image = setup.pipeline(), setup.images[0]
    with _off_the_cpu():
        same_results(pipeline(image, setup.later(image)), setup.expected)
    if setup.case["task"] in OBJECTS or setup.case["ensemble"] == "two configs":
        return  # Their wrappers take more than a normalised image.
    images = _noise(setup)
    with _off_the_cpu():
        found = _call(pipeline.wrapper, list(map(paddle.to_tensor, images)))
    same_arrays(found, _call(pipeline.wrapper, images), "The wrapper's output")


def _off_the_cpu():
    """Only patta is told so, since Paddle's own code must still find the memory."""
    place = paddle.base.core.Place
    truthful = place.is_cpu_place

    def is_cpu_place(self):
        caller = sys._getframe(1).f_globals["__name__"]
        return not caller.startswith("patta.") and truthful(self)

    return mock.patch.object(place, "is_cpu_place", is_cpu_place)


def _noise(setup):
    """A batch for each date."""
    dates = 2 if setup.case["after"] else 1
    return list(np.random.default_rng(0).normal(size=(dates, 1, 3, 24, 30)).astype("float32"))


def _call(wrapper, images):
    later = {"later": tta.Spatial(images[1], image=True)} if images[1:] else {}
    return _only_output(wrapper(images[0], **later))


def _only_output(output):
    if isinstance(output, dict):
        (output,) = output.values()
    if isinstance(output, (list, tuple)):
        (output,) = (x for x in output if x is not None)
    return output.numpy()


def doors(setup):
    """The command, `save`, `map` and single calls agree, at any batch size."""
    case, pipeline = setup.case, setup.pipeline()
    on_error = setup.save_keywords().get("on_error")
    mapped = {x.path: x for x in pipeline.map(setup.inputs(), on_error=on_error)}
    assert sorted(mapped) == sorted(map(str, setup.images)), f"map gave {list(mapped)}."
    second = setup.images[1]  # In `map` it shares a batch with the first.
    same_results(mapped[str(second)], pipeline(second, setup.later(second)))

    saved = setup.save(setup.folder / "saved", pipeline)
    table = read_table(saved / f"results.{case['format'] or 'csv'}")
    for image in setup.images:
        name = image.relative_to(setup.folder / "images").as_posix()
        rows = [row for row in table if row["file"] == name]
        assert rows, f"The table lacks {name}."
        _holds_the_result(case, saved, rows, image, mapped[str(image)])

    other = setup.but(batch_size=None if case["batch_size"] == 1 else 1)
    out = setup.folder / "other"
    if case["model"] in LIVE:
        other.save(out)
    else:
        patta(*other.command(out), status=1 if case["on_error"] else 0)
    same_folders(out, saved)


def _holds_the_result(case, out, rows, image, result):
    """An image's rows, or the files that they name, are what a call returns."""
    task = case["task"]
    if task not in MAPS or case["rle"]:
        expected = [{key: _as_cell(case, x) for key, x in row.items()} for row in result.rows()]
        same_data([{key: row[key] for key in expected[0]} for row in rows], expected, image.name)
        return
    paths = dict.fromkeys(out / row["mask" if task == "segment" else "result"] for row in rows)
    written = np.dstack([read_array(path) for path in paths])
    value = np.atleast_3d(
        result.value if result.value.ndim == 2 else result.value.transpose(1, 2, 0)
    )
    if task not in ("restore", "matte") or written.dtype.kind == "f":
        same_arrays(written, value, f"The file of {image.name}")
        return

    source = np.atleast_3d(read_image(image))
    if task == "restore" and not case["bands"]:
        assert written.dtype == source.dtype, f"{source.dtype} was restored as {written.dtype}."
        assert written.shape == source.shape, f"{source.shape} was restored as {written.shape}."
        same_arrays(written[..., 3:], source[..., 3:], "Alpha")
    if written.shape[2] >= value.shape[2] and not case["max_value"] and case["image"] not in SCENES:
        black, white = case["value_range"] or ((-1, 1) if task == "restore" else (0, 1))
        levels = written[..., : value.shape[2]] / np.iinfo(written.dtype).max
        same_arrays(levels, (value - black) / (white - black), image.name, rounding=0.6 / 255)


def _as_cell(case, value):
    return "" if value is None and case["format"] is None else value
