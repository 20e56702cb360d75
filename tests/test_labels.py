"""Labels as people's tools write them: each must reach its own image, or be refused."""

import json
from pathlib import Path

import numpy as np
import pytest
from cli_support import photo, write

import patta as tta


def pipeline(task, model=lambda x: x, **options):
    return tta.Pipeline(model, "none", task=task, mean=0, std=1, **options)


def targets(data):
    return {name: x for _, batch, names in data for name, x in zip(names, batch)}


# COCO


def boxes_by_channel(x):
    """An exact detector, whose classes 0 and 1 are the red and the green pixels."""
    found = []
    for image in np.asarray(x):
        places = [np.nonzero(plane > 0.5) for plane in image[:2]]
        rows = [
            [label, 0.9, xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]
            for label, (ys, xs) in enumerate(places)
        ]
        found.append(np.float32(rows))
    return found


def detector(class_names=None):
    return pipeline("detect", boxes_by_channel, class_names=class_names)


def coco(names=("0.png", "1.png")):
    """Draws images whose boxes all lie elsewhere, and gives their annotations."""
    images, annotations = [], []
    for index, name in enumerate(names):
        pixels = np.zeros((12, 30, 3), "uint8")
        images.append({"id": 10 + index, "file_name": name, "height": 12, "width": 30})
        for label in range(2):
            x, y = 5 * index, 6 * label
            pixels[y : y + 5, x : x + 4, label] = 255
            box = {"category_id": label + 1, "bbox": [x, y, 4, 5]}
            annotations.append({"id": len(annotations), "image_id": 10 + index, **box})
        write(f"in/{name}", pixels)
    categories = [{"id": 1, "name": "red"}, {"id": 2, "name": "green"}]
    return {"images": images, "annotations": annotations, "categories": categories}


def saved(content):
    Path("coco.json").write_text(json.dumps(content))
    return "coco.json"


def score(content, class_names=None):
    return tta.evaluate(detector(class_names), "in", labels=saved(content)).score


def results(content, model):
    model.save("in", "out", coco=saved(content), overwrite=True)
    return json.loads(Path("out/results.json").read_text())


def objects(entries):
    return [(x["image_id"], x["category_id"], x["bbox"]) for x in entries]


def with_category_0(name):
    content = coco()
    for category in content["categories"]:
        category["supercategory"] = name if name in ("colours", "red") else None
    content["categories"].insert(0, {"id": 0, "name": name, "supercategory": "none"})
    return content


@pytest.mark.parametrize("name", ["colours", "red", "_background_", "other"])
def test_an_unused_category_0_is_passed_over(name):
    content, names = with_category_0(name), ["red", "green"]
    assert score(content, names) == pytest.approx(1)
    assert objects(results(content, detector(names))) == objects(content["annotations"])
    bare = {**content, "annotations": []}
    if name != "other":
        assert objects(results(bare, detector(names))) == objects(content["annotations"])


@pytest.mark.parametrize("name", ["colours", "red"])
def test_a_model_may_count_the_unused_category_0(name):
    def shifted(x):
        return [rows + np.float32([1, 0, 0, 0, 0, 0]) for rows in boxes_by_channel(x)]

    content = with_category_0(name)
    model = pipeline("detect", shifted, class_names=[name, "red", "green"])
    assert tta.evaluate(model, "in", labels=saved(content)).score == pytest.approx(1)
    assert objects(results(content, model)) == objects(content["annotations"])


@pytest.mark.parametrize("name", ["colours", "_background_", "other"])
def test_an_unused_category_0_needs_class_names(name):
    content, message = with_category_0(name), f"{name}.*could be that or 'red'.*class_names"
    with pytest.raises(ValueError, match=message):
        score(content)
    with pytest.raises(ValueError, match=message):
        results(content, detector())


def test_a_category_0_in_use_is_class_0():
    content = coco()
    for category in content["categories"]:
        category["id"] -= 1
    for entry in content["annotations"]:
        entry["category_id"] -= 1
    assert score(content) == pytest.approx(1)
    bare = {**content, "annotations": []}
    assert objects(results(bare, detector())) == objects(content["annotations"])


def test_keypoints_are_not_of_an_unused_category_0():
    model = pipeline("keypoints", lambda x: np.ones((len(x), 3, 2), "float32"), flip_pairs=[])
    assert {x["category_id"] for x in results(with_category_0("colours"), model)} == {1}


def test_a_misspelt_category_is_not_taken_for_an_unused_one():
    with pytest.raises(ValueError, match="'green' is not among"):
        results({**coco(), "annotations": []}, detector(["red", "Green"]))


@pytest.mark.parametrize(("height", "width", "hint"), [(30, 12, "EXIF"), (24, 60, "at the size")])
def test_labels_for_another_size_are_refused(height, width, hint):
    content = coco()
    content["images"][1].update(height=height, width=width)
    message = f"1.png.*30 wide and 12 high.*{width} wide and {height} high.*{hint}"
    with pytest.raises(ValueError, match=message):
        score(content)


@pytest.mark.parametrize("size", [("12", 30.0), (0, 0), (None, None)])
def test_a_size_may_be_text_or_unknown(size):
    content = coco()
    content["images"][0].update(zip(("height", "width"), size))
    assert score(content) == pytest.approx(1)


@pytest.mark.parametrize("form", ["JPEGImages/{}", "D:\\data\\{}", "../x/{}", "./{}", " {} "])
@pytest.mark.parametrize("names", [("0.png", "1.png"), ("0.png", "a/0.png", "b/0.png")])
def test_a_file_name_is_matched_by_its_end(form, names):
    content = coco(names)
    for image in content["images"]:
        image["file_name"] = form.format(image["file_name"])
    assert score(content) == pytest.approx(1)
    assert objects(results(content, detector())) == objects(content["annotations"])


@pytest.mark.parametrize(
    ("files", "listed", "message"),
    [
        (["0.png", "1.png"], ["a/0.png", "b/0.png"], r"Both a/0\.png and b/0\.png"),
        (["a/0.png", "b/0.png"], ["0.png", "1.png"], r"both a/0\.png and b/0\.png"),
    ],
)
def test_a_file_name_that_fits_two_is_refused(files, listed, message):
    content = coco(files)
    for image, name in zip(content["images"], listed):
        image["file_name"] = name
    with pytest.raises(ValueError, match=message):
        score(content)


@pytest.mark.parametrize(
    ("table", "column"),
    [
        ("images", "id"),
        ("categories", "id"),
        ("annotations", "image_id"),
        ("annotations", "category_id"),
    ],
)
def test_ids_may_be_text_in_one_table(table, column):
    content = coco()
    for row in content[table]:
        row[column] = str(row[column])
    assert score(content) == pytest.approx(1)
    first = results(content, detector())[0]
    assert first["image_id"] == content["images"][0]["id"]
    assert first["category_id"] == content["categories"][0]["id"]


def test_padded_names_and_numbers_as_text():
    content = coco()
    content["categories"][0]["name"] = " red "
    for entry in content["annotations"]:
        entry.update(iscrowd="0", bbox=list(map(str, entry["bbox"])))
    assert score(content, ["red", "green"]) == pytest.approx(1)


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("images", {"id": 10}, "two images have the id 10"),
        ("categories", {"name": "red"}, "'red' names two categories"),
        ("annotations", {"image_id": 5}, "annotation 1 has the image_id 5"),
        ("annotations", {"bbox": [1, 2, None, 4]}, "annotation 1 has .* where numbers belong"),
        ("annotations", {"bbox": [5, 2, -3, 4]}, "annotation 1 has .*width, height"),
    ],
)
def test_a_coco_file_that_contradicts_itself_is_refused(table, change, message):
    content = coco()
    content[table][1].update(change)
    with pytest.raises(ValueError, match=message):
        score(content, ["red", "green"])


@pytest.mark.parametrize("inner", ["", "images/"])
def test_images_that_the_file_does_not_list_are_counted(inner):
    content = coco([f"val/{inner}0.png", f"train/{inner}1.png"])
    photo(f"in/val/{inner}1.png")
    photo(f"in/val/{inner}2.png")
    data = detector().labelled("in/val", saved(content))
    assert (list(targets(data)), data.unlisted) == ([f"{inner}0.png"], 2)
    assert score(content) == pytest.approx(1)


# Classes


def classifier(**options):
    return pipeline("classify", lambda x: x.mean([2, 3]), **options)


@pytest.mark.parametrize(
    ("names", "expected"), [(None, [2, 1, 0]), (["red", "green", "blue"], [0, 1, 2])]
)
def test_a_table_may_name_the_classes(names, expected):
    for name in "abc":
        photo(f"{name}.png")
    Path("train.csv").write_text("id,colour\na,red\nb,green\nc,blue\n")
    found = targets(classifier(class_names=names).labelled("train.csv"))
    assert found == dict(zip(["a.png", "b.png", "c.png"], expected))
    with pytest.raises(ValueError, match="label 'blue' is not among"):
        classifier(class_names=["red", "green", "Blue"]).labelled("train.csv")


def test_a_word_among_class_ids_is_not_a_class():
    for name in "abc":
        photo(f"{name}.png")
    Path("train.csv").write_text("a.png,0\nb.png,NaN\nc.png,1\n")
    with pytest.raises(ValueError, match=r"'NaN' of .*b\.png is no class id"):
        classifier().labelled("train.csv")


@pytest.mark.parametrize("suffix", ["", ".png"])
def test_a_table_labels_a_folder(suffix):
    for name in "abc":
        photo(f"in/day/{name}.png")
    Path("train.csv").write_text(f"image,label\nc{suffix},1\na{suffix},2\nz{suffix},0\n")
    data = classifier().labelled("in", "train.csv")
    assert (targets(data), data.unlisted) == ({"day/a.png": 2, "day/c.png": 1}, 1)


# Masks and other maps


def numbered(paths):
    """Writes files whose pixels are their place among the paths."""
    for index, path in enumerate(paths):
        write(path, np.full((4, 6), index, "uint8"))


@pytest.mark.parametrize("folder", ["in", "in/masks", "masks"])
@pytest.mark.parametrize(
    ("image", "mask"),
    [("{}.png", "{}_mask.png"), ("{}.jpg", "{}-outline.png"), ("{}_x2.png", "{}.png")],
)
def test_masks_or_images_may_have_an_ending(folder, image, mask):
    stems = ["1", "10", "1_b", "day/1"]
    numbered(f"{folder}/{mask.format(stem)}" for stem in stems)
    numbered(f"in/{image.format(stem)}" for stem in stems)
    found = targets(pipeline("segment").labelled("in", folder))
    expected = {image.format(stem): index for index, stem in enumerate(stems)}
    assert {name: x.max() for name, x in found.items()} == expected


def test_the_masks_of_independent_classes_may_have_endings():
    numbered(["masks/1/a_crack.png", "masks/0/a_rust.png", "in/a.png"])
    (planes,) = targets(pipeline("segment").labelled("in", "masks")).values()
    assert planes.max((1, 2)).tolist() == [1, 0]


def test_an_equal_name_beats_an_ending():
    numbered(["masks/a_colour.png", "masks/a.png", "in/a.png"])
    assert targets(pipeline("segment").labelled("in", "masks"))["a.png"].max() == 1


@pytest.mark.parametrize(
    ("paths", "folder", "message"),
    [
        (["in/a.png", "masks/a_ids.png", "masks/a_edges.png"], "masks", "Say which is meant"),
        (["in/1x2.png", "in/1x3.png", "masks/1.png"], "masks", "Say which is meant"),
        (["in/a.png", "in/a_b.png"], "in", "holds no mask"),
        (["in/1.png", "masks/10.png", "masks/1_2.png"], "masks", "holds no mask"),
        (["in/a_day.png", "masks/a_night.png"], "masks", "holds no mask"),
    ],
)
def test_a_mask_is_not_guessed(paths, folder, message):
    numbered(paths)
    with pytest.raises(ValueError, match=message):
        pipeline("segment").labelled("in", folder)


@pytest.mark.parametrize("folder", ["in", "sharp"])
def test_a_target_is_trimmed_to_a_multiple_of_its_image(folder):
    photo("in/0001x2.png", 150, 8)
    sharp = photo(f"{folder}/0001.png", 301, 17)
    found = targets(pipeline("restore").labelled("in", folder))
    assert list(found) == ["0001x2.png"]
    np.testing.assert_allclose(found["0001x2.png"] * 255, sharp[:300, :16].transpose(2, 0, 1), 1e-5)


@pytest.mark.parametrize("size", [(302, 16), (151, 8), (300, 24), (75, 4)])
def test_a_target_that_no_shrinking_explains_is_refused(size):
    photo("in/a.png", 150, 8)
    photo("sharp/a.png", *size)
    with pytest.raises(ValueError, match="is no multiple"):
        targets(pipeline("restore").labelled("in", "sharp"))
