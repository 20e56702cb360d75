"""A case as files, as the keywords of `Pipeline` and `save`, and as the command's flags."""

import json
from functools import cached_property

import cv2
import numpy as np
import rasterio
import yaml
from PIL import Image

import patta as tta

from . import models
from .configs import config_of
from .options import KEYWORDS, LIVE, POINTS, RUNTIME, SAVE_KEYWORDS, SCENES

CLASS_NAMES = ["ant", "bee", "cat", "dog"]
GRID = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)}
SUFFIXES = {"jpeg": ".jpg", "tiff": ".tif", "geotiff": ".tif", "geotiff16": ".tif"}

# The keywords that a policy file holds, and those of them that a bare one leaves out.
BESIDE_A_BARE_FILE = ["threshold", "iou_threshold", "score_floor"]
IN_A_POLICY_FILE = [
    *BESIDE_A_BARE_FILE, "merge", "activation", "early_exit", "pad_to_multiple", "multi_label",
    "flip_pairs", "scaled", "channels_last", "value_range", "output_index",
]  # fmt: skip


def put(path, content):
    """Write a file, unless it holds these bytes already."""
    if not path.exists() or path.read_bytes() != content:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return path


def write_image(path, pixels, is_scene=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    if is_scene:
        planes = np.atleast_3d(pixels).transpose(2, 0, 1)
        count, height, width = planes.shape
        with rasterio.open(
            path, "w", "GTiff", width, height, count, dtype=planes.dtype, **GRID
        ) as f:
            f.write(planes)
    elif pixels.dtype == "uint16":
        path.write_bytes(cv2.imencode(".png", pixels[..., ::-1])[1].tobytes())
    else:
        Image.fromarray(pixels).save(path)


def read_image(path):
    """`[H, W]` or `[H, W, C]`, as the file holds it."""
    if path.suffix == ".tif":
        with rasterio.open(path) as file:
            pixels = file.read().transpose(1, 2, 0)
        return pixels[..., 0] if pixels.shape[2] == 1 else pixels
    pixels = cv2.imdecode(np.fromfile(path, "uint8"), cv2.IMREAD_UNCHANGED)
    if pixels.dtype == "uint16":  # Pillow would cut colours to 8 bits.
        return pixels if pixels.ndim == 2 else pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]
    with Image.open(path) as image:
        return np.asarray(image)


class Setup:
    """One case in a folder. Its models, configs and policy file are written anew for each pipeline.

    So a variant from `but` uses the same paths, as a user who edits those files would.
    """

    def __init__(self, case, folder, model_store):
        self.case, self.folder, self.model_store = case, folder, model_store
        self.first_seed = 0  # Of the models' weights.
        self.layers = []  # Those behind the latest live models.

    def but(self, **changes):
        """The same images, with other options."""
        other = Setup({**self.case, **changes}, self.folder, self.model_store)
        other.images = self.images
        return other

    @cached_property
    def images(self):
        """Two files of the case's size, which can share a batch, and a smaller one. Sorted."""
        suffix = SUFFIXES.get(self.case["image"], ".png")
        names = {
            None: [f"a{suffix}", f"b{suffix}", f"sub/a{suffix}"],
            "same stem": [f"a{suffix}", f"a{suffix.upper()}", f"a{suffix}{suffix}"],
            "file as folder": [f"d{suffix}", f"d.png/in{suffix}", f"d.npy/in{suffix}"],
        }[self.case["names"]]
        if self.case["names"] == "file as folder" and suffix == ".png":
            names[0] = "d.tif" if self.case["image"] != "png16" else "d.PNG"
        if self.case["names"] == "same stem":
            names[1] = "a.bmp"
        paths = sorted(self.folder / "images" / name for name in names)
        for seed, (path, size) in enumerate(zip(paths, [self.case["size"]] * 2 + [(23, 26)])):
            self.draw_image(path, size, seed)
            if self.case["after"]:
                later = self.folder / "later" / path.relative_to(self.folder / "images")
                self.draw_image(later, size, seed + 10)
        return paths

    def write_images(self):
        return self.images

    def draw_image(self, path, size, seed):
        """Patches of colour with some noise, in the case's format."""
        form, rng = self.case["image"], np.random.default_rng(seed)
        if path.suffix == ".bmp":
            form = "png"
        channels = {"grey": 1, "rgba": 4, "geotiff16": 5 if self.case["bands"] else 3}.get(form, 3)
        patches = np.dstack([cv2.resize(rng.random((4, 4)), size[::-1]) for _ in range(channels)])
        levels = (patches * 0.8 + rng.random(patches.shape) * 0.2).squeeze()
        white, dtype = (65535, "uint16") if form.endswith("16") else (255, "uint8")
        write_image(path, (levels * white).astype(dtype), form in SCENES)

    def later(self, image):
        """The second date of an image, if the case has such."""
        if not self.case["after"]:
            return None
        return self.folder / "later" / image.relative_to(self.folder / "images")

    def inputs(self):
        """A folder, or a list that needs `root`. With `on_error`, one more image is broken."""
        paths = list(self.images)
        if self.case["on_error"]:
            paths.append(put(self.folder / "images/broken.png", b"no image"))
        if not self.case["root"]:
            return self.folder / "images"
        lines = [path.relative_to(self.folder / "images").as_posix() for path in paths]
        return put(self.folder / "lists/all.txt", "\n".join(lines).encode())

    def numbers(self):
        """The whole case as keywords, as if no config or policy file held any of it."""
        case = self.case
        given = {key: case[key] for key in KEYWORDS if case[key] is not None}
        fitted = {
            "max_value": 60_000 if case["image"].endswith("16") else 240,
            "after": self.folder / "later",
            "root": self.folder / "images",
            "class_names": CLASS_NAMES,
        }
        given.update({key: value for key, value in fitted.items() if key in given})
        if case["toolkit"] == "paddleocr":
            given.update(pad_to_multiple=32, class_names=["background", "text"])
            given.setdefault("threshold", 0.3)
        given.pop("config", None)
        return given

    def arguments(self, copies=1):
        """The models, the policy and the keywords of `Pipeline`."""
        self.layers = []
        self.write_images()
        count = 2 if self.case["ensemble"] else 1
        members = [self._member(place, place % count) for place in range(count * copies)]
        sources, keywords = [source for source, _ in members], members[0][1]
        if self.case["model"] == "loaded":
            runtime = {key: keywords.pop(key) for key in RUNTIME if key in keywords}
            check_shape = not self.case["any_size"]
            sources = [tta.load_model(x, check_shape=check_shape, **runtime) for x in sources]
        if not self.case["policy"]:
            return sources, self.case["alias"], keywords

        beside = BESIDE_A_BARE_FILE if self.case["policy"] == "bare file" else []
        saved = {key: value for key, value in keywords.items() if key not in beside}
        draft = self.folder / "draft.json"
        tta.save_policy(tta.Pipeline(sources, self.case["alias"], **saved).wrapper, draft)
        held = set(IN_A_POLICY_FILE) - set(beside)
        keywords = {key: value for key, value in keywords.items() if key not in held}
        return sources, put(self.folder / "policy.json", draft.read_bytes()), keywords

    def _member(self, place, index):
        """One model, and the keywords that its config leaves to be given."""
        case, folder = self.case, self.folder / f"model{place}"
        design = models.Design.of(case, self.first_seed + index)
        keywords = self._write_config(folder, is_other=case["ensemble"] == "two configs" and index)
        if case["model"] in LIVE:
            net = models.layer(design)
            self.layers.append(net)
            return (net if case["model"] == "layer" else models.as_function(net)), keywords
        for name, content in models.saved_files(design, self.model_store).items():
            put(folder / name, content)
        return folder, keywords

    def _write_config(self, folder, is_other):
        case, keywords = self.case, self.numbers()
        path = folder / "inference.yml"
        if case["config"] or not case["toolkit"]:
            path.unlink(missing_ok=True)
        if not case["toolkit"]:
            return keywords

        left = dict(keywords)
        if is_other or case["no_config"]:
            left["mean"] = 0.3
            if "resize" in left:
                left["resize"] = (30, 24)
        config = config_of(case["toolkit"], left, case["own_sizing"])
        if is_other and case["own_sizing"] and case["task"] == "pose":
            config["Preprocess"][0]["trainsize"] = [30, 40]
        if case["config"]:
            path = keywords["config"] = left["config"] = self.folder / "elsewhere.yml"
        put(path, yaml.safe_dump(config).encode())
        return keywords if case["no_config"] else left

    def pipeline(self, copies=1, **more):
        sources, policy, keywords = self.arguments(copies)
        return tta.Pipeline(sources if sources[1:] else sources[0], policy, **{**keywords, **more})

    def result(self, copies=1, **more):
        """For the first image."""
        image = self.images[0]
        return self.pipeline(copies, **more)(image, self.later(image))

    @cached_property
    def expected(self):
        """The result for the first image, which the other ways must equal."""
        return self.result()

    def save_keywords(self):
        given = {key: self.case[key] for key in SAVE_KEYWORDS if self.case[key] is not None}
        if "on_error" in given:
            given["on_error"] = _pass_over_the_broken_image
        if "coco" in given:
            given["coco"] = self._write_coco()
        return given

    def _write_coco(self):
        names = [path.relative_to(self.folder / "images").as_posix() for path in self.images]
        classes = ["person"] if self.case["task"] in POINTS else CLASS_NAMES
        content = {
            "images": [{"id": 7 + i, "file_name": x} for i, x in enumerate([*names, "broken.png"])],
            "categories": [{"id": 1 + 2 * i, "name": x} for i, x in enumerate(classes)],
        }
        return put(self.folder / "coco.json", json.dumps(content).encode())

    def save(self, out, pipeline=None, **more):
        pipeline = pipeline or self.pipeline()
        pipeline.save(self.inputs(), out, **{**self.save_keywords(), **more})
        return out

    def command(self, out):
        """The arguments of `patta predict` that do what `save` does."""
        (first, *others), policy, keywords = self.but(model="path").arguments()
        keywords.update(self.save_keywords())
        keywords.pop("on_error", None)  # The command always goes on.
        if "class_names" in keywords:
            lines = "\n".join(keywords["class_names"])
            keywords["class_names"] = put(self.folder / "names.txt", lines.encode())
        words = ["predict", first, self.inputs(), "--tta", policy, "--out", out]
        for other in others:
            words += ["--also", other]
        return words + flags(keywords)


def flags(keywords):
    words = []
    for key, value in keywords.items():
        words.append("--" + key.replace("_", "-"))
        if key == "flip_pairs":
            words.append(",".join(f"{a}-{b}" for a, b in value) or "none")
        elif isinstance(value, tuple):
            words.append(("x" if key in ("resize", "crop", "tile") else ",").join(map(str, value)))
        elif value is not True:
            words.append(value)
    return words


def _pass_over_the_broken_image(name, error):
    if "broken.png" not in str(name):
        raise AssertionError(f"{name} was left out: {error}") from error
