"""An exact model has the best score there is, however it is run and its labels are written.

An image shows squares of pure red, green or blue on black. The exact models read those colours.
"""

import json

import cv2
import numpy as np
from PIL import Image
from pycocotools import mask as coco_masks

import patta as tta

from .cover import GIVEN, Not, Space
from .options import OBJECTS, POINTS, TASKS_OF, never
from .setups import put, write_image

NAMES = ["red", "green", "blue"]
CELL, SIDE = 6, 4  # Each square lies in a cell of its own.


def squares(count, seed):
    """An image's size, and a row of class, x and y for each square."""
    rows, columns = (20, 21) if count > 1 else (5, 7)
    rng = np.random.default_rng(seed)
    down, across = np.divmod(rng.permutation(rows * columns)[:count], columns)
    labels = (np.arange(count) + seed) % len(NAMES)
    size = rows * CELL + 1, columns * CELL + 3
    return size, np.c_[labels, across * CELL + 1, down * CELL + 1].tolist()


def painted(size, found):
    pixels = np.zeros((*size, 3), "uint8")
    for label, x, y in found:
        pixels[y : y + SIDE, x : x + SIDE, label] = 255
    return pixels


def _components(image):
    """The class, the score and the box of each patch of one colour."""
    rows = []
    for label, plane in enumerate(image > 0.5):
        boxes = cv2.connectedComponentsWithStats(plane.astype("uint8"))[2][1:]
        rows += [[label, 0.9, x, y, x + width, y + height] for x, y, width, height, _ in boxes]
    return np.array(rows, "float32").reshape(-1, 6)


def _instances(image):
    rows = _components(image)
    masks = np.zeros((len(rows), *image.shape[1:]), "uint8")
    for mask, (left, top, right, bottom) in zip(masks, rows[:, 2:].astype(int)):
        mask[top:bottom, left:right] = 1
    return rows, masks


def _centre(x):
    lit = x.max(1)
    ys, xs = np.indices(lit.shape[1:]) + 0.5
    return np.stack([(lit * at).sum((1, 2)) / lit.sum((1, 2)) for at in (xs, ys)], 1)[:, None]


def _heatmap(x):
    ys, xs = np.indices(x.shape[2:]) + 0.5
    across, down = _centre(x).transpose(2, 0, 1)[..., None, None]
    return np.exp(-((xs - across) ** 2 + (ys - down) ** 2) / 8).astype("float32")


def _slopes(x):
    """The gradient of the brightness, which turns with the image as flow does."""
    return np.stack(np.gradient(x.max(1), axis=(2, 1)), 1)


MODELS = {
    "classify": lambda x: x.max((2, 3)),
    "segment": lambda x: np.concatenate([1 - x.max(1, keepdims=True), x], 1),
    "detect": lambda x: [_components(image) for image in x],
    "rotated": lambda x: [_components(image)[:, [0, 1, 2, 3, 4, 3, 4, 5, 2, 5]] for image in x],
    "instances": lambda x: [_instances(image) for image in x],
    "keypoints": lambda x: _centre(x).astype("float32"),
    "pose": _heatmap,
    "restore": lambda x: x.copy(),
    "matte": lambda x: x.max(1, keepdims=True),
    "depth": lambda x: x[:, :1] * 7 + 1,
    "flow": _slopes,
}
BEST = {"restore": 100, "matte": 100, "depth": 0, "flow": 0}  # Any other task's is 1.

COCO = ["coco", "coco with gaps", "coco with category 0"]
TASKS_OF_LABELS = {
    "folder": ["classify", "segment", "restore", "matte", "depth", "flow"],
    "list": ["classify", "segment", "restore", "matte"],
    "palette": ["segment"],
    "geotiff": ["segment"],
    "0 and 255": ["segment"],
    "a mask for each class": ["segment"],
    "a 0 or 1 for each class": ["classify"],
    "flo": ["flow"],
    "runs": ["instances"],
    "coco": [*OBJECTS, *POINTS],
    **dict.fromkeys(COCO[1:], OBJECTS),
}
SPACE = Space(
    {
        "task": list(MODELS),
        "labels": list(TASKS_OF_LABELS),
        "objects": [1, 400],
        "tile": [None, True],
        "alias": ["hflip", "d4"],
        "class_names": [None, True],
        "ensemble": [None, True],
        "image": ["png", "geotiff"],
    },
    [
        *(never("for other tasks", labels=x, task=Not(*y)) for x, y in TASKS_OF_LABELS.items()),
        never("it has no tiles", tile=GIVEN, task=Not(*TASKS_OF["tile"])),
        never("a gradient is not exact at a tile's edge", tile=GIVEN, task="flow"),
        never("it finds one object", objects=400, task=["classify", *POINTS]),
        never("there are no classes", class_names=True, task=Not("classify", "segment", *OBJECTS)),
        never("only names tell whether 0 is a class", labels=COCO[2], class_names=None),
        never(
            "sorted folders are other classes", task="classify", labels="folder", class_names=None
        ),
        never("a mask on the map needs a scene", labels="geotiff", image="png"),
    ],
)


def quick_cases():
    """Fusing 400 objects is slow, so those cases are the plainest there are."""
    crowded = [
        SPACE.plainest([("task", task), ("objects", 400), ("tile", tile)])
        for task, tile in [
            ("detect", None),
            ("detect", True),
            ("rotated", True),
            ("instances", None),
        ]
    ]
    crowded[1]["labels"] = "coco with gaps"
    crowded[2].update(labels="coco with category 0", class_names=True)
    crowded[3]["labels"] = "runs"
    return SPACE.cover(0, [list(case.items()) for case in crowded], ["objects", "alias"])


def long_cases(seed):
    goals = [
        [("task", task), ("objects", 400), ("tile", tile)]
        for task in OBJECTS
        for tile in (None, True)
    ]
    return SPACE.cover(seed, goals)


def perfection(case, folder):
    task, labels = case["task"], case["labels"]
    exact, names = MODELS[task], NAMES
    options = {"flip_pairs": []} if task in POINTS else {}
    if labels in ("a mask for each class", "a 0 or 1 for each class"):
        exact = MODELS["restore" if task == "segment" else task]
        options["multi_label"] = True
    elif labels == "0 and 255":
        exact, names = MODELS["matte"], ["black", "lit"]
    elif task == "segment":
        names = ["black", *NAMES]
    if case["class_names"]:
        options["class_names"] = names
    if case["tile"]:
        options["tile"] = 80 if case["objects"] > 1 else 28

    def model(image):
        return exact(image.numpy())

    models = [model, model] if case["ensemble"] else model
    pipeline = tta.Pipeline(models, case["alias"], task=task, mean=0, std=1, **options)
    images, truth = _write_data(case, folder)
    report = tta.evaluate(pipeline, images, labels=truth, progress=False)
    best = BEST.get(task, 1)
    assert abs(report.baseline - best) < 1e-4, f"Without TTA it scores {report.baseline}."
    assert abs(report.score - best) < 1e-4, f"With TTA it scores {report.score}."


def _write_data(case, folder):
    """Write the images and their labels, and return what `evaluate` takes for each."""
    task, labels = case["task"], case["labels"]
    suffix = ".png" if case["image"] == "png" else ".tif"
    count = 3 if task == "classify" else 2 if case["objects"] == 1 else 1
    scenes = {f"{seed}{suffix}": squares(case["objects"], seed) for seed in range(count)}
    lines = []
    for name, (size, found) in scenes.items():
        pixels, first_class = painted(size, found), found[0][0]
        if task == "classify" and labels == "folder":
            name = f"{NAMES[first_class]}/{name}"
        write_image(folder / "images" / name, pixels, is_scene=suffix == ".tif")
        if task == "classify":
            row = ",".join(str(int(label == first_class)) for label in range(len(NAMES)))
            lines.append(f"images/{name} {first_class if labels == 'list' else row}")
        elif task not in (*OBJECTS, *POINTS):
            target = _write_target(case, folder / "labels", name[0], pixels)
            lines.append(f"images/{name} labels/{target}")

    if task in (*OBJECTS, *POINTS):
        content = json.dumps(_as_coco(case, scenes)).encode()
        return folder / "images", put(folder / "labels.json", content)
    if labels in ("list", "a 0 or 1 for each class"):
        return put(folder / "list.txt", "\n".join(lines).encode()), None
    return folder / "images", None if task == "classify" else folder / "labels"


def _write_target(case, folder, stem, pixels):
    """Write the right map for an image, and return the file's name."""
    task, labels = case["task"], case["labels"]
    lit = pixels.max(2)
    ids = np.where(lit, pixels.argmax(2) + 1, 0).astype("uint8")
    folder.mkdir(exist_ok=True)
    if task in ("depth", "flow"):
        down, across = np.gradient(lit / 255)
        values = np.stack([across, down]) if task == "flow" else pixels[..., 0] / 255 * 7 + 1
        if labels == "flo":
            header = b"PIEH" + np.array(lit.shape[::-1], "<i4").tobytes()
            put(folder / f"{stem}.flo", header + values.transpose(1, 2, 0).astype("<f4").tobytes())
            return f"{stem}.flo"
        np.save(folder / f"{stem}.npy", values.astype("float32"))
        return f"{stem}.npy"
    if labels == "geotiff":
        write_image(folder / f"{stem}.tif", ids, is_scene=True)
        return f"{stem}.tif"
    if labels == "a mask for each class":
        for label, name in enumerate(NAMES if case["class_names"] else "012"):
            write_image(folder / name / f"{stem}.png", pixels[..., label] // 255)
    elif labels == "palette":
        image = Image.fromarray(ids)
        image.putpalette([9, 9, 9, 200, 0, 90, 0, 70, 0, 30, 30, 250])
        image.save(folder / f"{stem}.png")
    else:
        is_grey = task == "matte" or labels == "0 and 255"
        write_image(
            folder / f"{stem}.png", pixels if task == "restore" else lit if is_grey else ids
        )
    return f"{stem}.png"


def _as_coco(case, scenes):
    ids = [3, 8, 20] if case["labels"] == "coco with gaps" else [1, 2, 3]
    categories = [{"id": number, "name": name} for number, name in zip(ids, NAMES)]
    if case["labels"] == "coco with category 0":  # As Roboflow and labelme write it.
        categories.insert(0, {"id": 0, "name": "colours"})
    images, annotations = [], []
    for number, (name, (size, found)) in enumerate(scenes.items(), 11):
        images.append({"id": number, "file_name": name, "height": size[0], "width": size[1]})
        for label, x, y in found:
            outline = [[x, y, x + SIDE, y, x + SIDE, y + SIDE, x, y + SIDE]]
            annotations.append({
                "id": len(annotations) + 1, "image_id": number, "category_id": ids[label],
                "bbox": [x, y, SIDE, SIDE], "area": SIDE**2, "iscrowd": 0,
                "segmentation": _as_runs(size, x, y) if case["labels"] == "runs" else outline,
                "keypoints": [x + SIDE / 2, y + SIDE / 2, 2],
            })  # fmt: skip
    return {"images": images, "annotations": annotations, "categories": categories}


def _as_runs(size, x, y):
    runs = coco_masks.encode(np.asfortranarray(painted(size, [(0, x, y)])[..., 0] // 255))
    return {"size": list(size), "counts": runs["counts"].decode()}
