"""`Instances` and `RotatedBoxes`."""

import tracemalloc

import cv2
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from policy_support import GEOMETRY, ODD
from support import centroid, close, noise, resized

import patta as tta
from patta.merging import polygons

FLIP, D4, TWO = tta.aliases.hflip_transform(), tta.aliases.d4_transform(), tta.Add([0.01])
UPRIGHT = [*GEOMETRY[:4], tta.Scale([2]), tta.Translate([(3, -2)]), tta.FiveCrops(24, 26)]


def shapes(height, width):
    """An L, and a bar of another class that crosses its box."""
    x = np.zeros((1, 2, height, width), "float32")
    x[0, 0, 4:22, 5:9] = x[0, 0, 18:22, 5:27] = x[0, 1, 8:12, 12:29] = 1
    return x


def box_of(mask):
    rows, columns = np.nonzero(mask)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def segmenter(images):
    """Each channel is one object."""
    found = []
    for image in np.asarray(images) > 0.5:
        labels = [label for label, mask in enumerate(image) if mask.any()]
        found.append(([[i, 0.9 - i / 10, *box_of(image[i])] for i in labels], image[labels]))
    return found


def same_objects(found, x):
    ((boxes, masks),) = segmenter(x)
    close(found.boxes, boxes, atol=1e-3)
    assert found.masks.dtype == bool
    close(found.masks, masks)


@given(
    st.lists(st.sampled_from(UPRIGHT[:-1]), min_size=1, max_size=3, unique=True),
    ODD,
    ODD,
    st.integers(0, 99),
    st.sampled_from(["wbf", "nms"]),
)
def test_exact_instances_come_back(parts, height, width, seed, mode):
    x, kind = shapes(height, width), tta.Instances(merge_mode=mode)
    wrapper = tta.TTAWrapper(segmenter, tta.RandomViews(parts, 3, seed), kind, pad_to_multiple=8)
    same_objects(wrapper(x)[0], x)


@pytest.mark.parametrize("mode", ["wbf", "nms"])
def test_instances_that_tiles_or_crops_cut_are_whole(mode):
    x, kind = shapes(31, 37), tta.Instances(merge_mode=mode)
    same_objects(tta.Tiled(segmenter, (31, 16), (0, 8), outputs=kind)(x)[0], x)
    tiled = tta.Tiled(tta.Ensemble([segmenter] * 2), (31, 16), (0, 8))
    same_objects(tta.TTAWrapper(tiled, FLIP, kind)(x)[0], x)
    same_objects(tta.TTAWrapper(segmenter, UPRIGHT[-1], kind)(x)[0], x)


def test_instances_in_the_manual_loop():
    x = shapes(31, 37)
    for view in D4:
        same_objects(view.deaugment(segmenter(view.augment_image(x)), tta.Instances())[0], x)


@given(st.integers(0, 99))
def test_masks_are_averaged_by_score_as_in_a_naive_loop(seed):
    masks, scores = noise(3, 1, 12, 14, seed=seed) > 0.5, noise(3, seed=seed) * 0.9 + 0.1
    answers = iter(zip(masks, scores))

    def model(x):
        mask, score = next(answers)
        return [([[0, score, 0, 0, 14, 12]], mask)]

    policy = tta.OneOf([tta.HorizontalFlip(), tta.VerticalFlip()])
    (found,) = tta.TTAWrapper(model, policy, tta.Instances())(noise(1, 1, 12, 14))
    share = np.average([masks[0], masks[1][..., ::-1], masks[2][:, ::-1]], 0, scores)
    clear = np.abs(share - 0.5) > 0.01
    close(found.masks[clear], share[clear] > 0.5)
    close(found.boxes, [[0, scores.mean(), 0, 0, 14, 12]])


def original(image, im_shape, scale_factor):
    """The image as PaddleDetection's models answer for it."""
    (height, width), factor = np.asarray(im_shape)[0].astype(int), np.asarray(scale_factor)[0]
    size = (np.array([height, width]) / factor + 0.5).astype(int)
    return resized(np.asarray(image)[..., :height, :width], size.tolist(), cv2.INTER_NEAREST)


def mask_rcnn(**inputs):
    ((boxes, masks),) = segmenter(original(**inputs))
    return np.float32(boxes), np.int32([len(boxes)]), masks.astype("int32")


def solo(**inputs):
    boxes, count, masks = mask_rcnn(**inputs)
    return masks.astype("uint8"), count, boxes[:, 0].astype("int64"), boxes[:, 1]


@pytest.mark.parametrize("model", [mask_rcnn, solo])
def test_paddle_detections_masks_are_in_the_original_image(model):
    x = shapes(31, 37)
    inputs = {"image": x.repeat(2, 2).repeat(3, 3), "im_shape": np.float32([[62, 111]])}
    inputs["scale_factor"] = np.float32([[2, 3]])
    wrapper = tta.TTAWrapper(lambda given: model(**given), D4, tta.Instances(), pad_to_multiple=32)
    for found in wrapper({name: value.repeat(2, 0) for name, value in inputs.items()}):
        same_objects(found, x)


def test_memory_follows_the_objects_and_not_the_image():
    masks = np.zeros((50, 400, 400), bool)
    for index, mask in enumerate(masks):
        mask[8 * index : 8 * index + 6, 100:110] = True
    answer = [([[0, 0.9, *box_of(mask)] for mask in masks], masks)]
    wrapper, x = (
        tta.TTAWrapper(lambda x: answer, tta.Add(range(8)), tta.Instances()),
        noise(1, 1, 400, 400),
    )
    tracemalloc.start()
    (found,) = wrapper(x)
    areas = [patch.pixels.sum() for patch in found.patches()]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert areas == [60] * 50
    assert peak < masks.nbytes / 2


def test_what_instances_refuse():
    x = noise(1, 1, 4, 4)
    for answer, message in [
        ([([[0, 1, 0, 0, 2, 2]], np.ones((2, 4, 4)))], r"must be \[1, H, W\]"),
        ([([[0, 1, 0, 0, 2, 2]], np.full((1, 4, 4), 3.0))], "not logits"),
        ((np.ones((1, 6)), np.int32([1])), "SOLOv2's outputs"),
    ]:
        with pytest.raises(ValueError, match=message):
            tta.TTAWrapper(lambda x, answer=answer: answer, FLIP, tta.Instances())(x)


def corners(centre, sides, degrees):
    return cv2.boxPoints((centre, sides, degrees)).astype("float64")


def as_set(row):
    return sorted(np.reshape(row[2:], (4, 2)).tolist(), key=lambda at: at[0] + 0.1 * at[1])


@given(
    st.lists(st.sampled_from(GEOMETRY[:4] + GEOMETRY[6:]), min_size=1, max_size=3, unique=True),
    ODD,
    ODD,
    st.permutations(range(4)),
    st.integers(0, 99),
)
def test_an_exact_rotated_box_comes_back(parts, height, width, order, seed):
    box = corners((width / 2, height / 2), (12, 6), 25)
    rows, columns = np.indices((height, width)) + 0.5
    x = np.float32([[np.exp(-((columns - a) ** 2 + (rows - b) ** 2) / 3) for a, b in box]])
    orders = iter([range(4), *[order] * 3])

    def model(image):
        return [[[2, 0.9, *centroid(image)[0, list(next(orders))].ravel()]]]

    (found,) = tta.TTAWrapper(model, tta.RandomViews(parts, 3, seed), tta.RotatedBoxes())(x)
    close(found[:, :2], [[2, 0.9]])
    close(as_set(found[0]), as_set([0, 0, *box.ravel()]), atol=0.2)


def test_rotated_boxes_equal_a_naive_loop():
    near, other = corners((20, 20), (30, 4), 45), corners((20, 20), (30, 4), -45)
    mirrored = (near + 0.5)[[2, 0, 3, 1]] * [-1, 1] + [40, 0]
    views = iter(
        [[[0, 0.9, *near.ravel()], [0, 0.8, *other.ravel()]], [[0, 0.3, *mirrored.ravel()]]]
    )
    (found,) = tta.TTAWrapper(lambda x: [next(views)], FLIP, tta.RotatedBoxes())(
        noise(1, 1, 40, 40)
    )
    close(found, [[0, 0.6, *(near + 0.125).ravel()], [0, 0.4, *other.ravel()]], atol=1e-4)


def bars(images):
    """The smallest rectangle around each image's bright pixels."""
    found = [np.argwhere(image[0] > 0.5)[:, ::-1] for image in np.asarray(images)]
    outlines = [(at[:, None] + [[0, 0], [0, 1], [1, 0], [1, 1]]).reshape(-1, 2) for at in found]
    return [
        [[0, 0.9, *cv2.boxPoints(cv2.minAreaRect(np.float32(at))).ravel()]] if len(at) else []
        for at in outlines
    ]


def test_rotated_boxes_in_tiles_ensembles_and_the_manual_loop():
    x = np.zeros((1, 1, 40, 90), "float32")
    cv2.fillPoly(x[0, 0], [corners((45, 20), (70, 10), 15).round().astype("int32")], 1)
    expected = as_set(bars(x)[0][0])
    tiled = tta.Tiled(tta.Ensemble([bars, bars]), 40, 20)
    (found,) = tta.TTAWrapper(tiled, FLIP, tta.RotatedBoxes())(x)
    close(found[:, :2], [[0, 0.9]])
    close(as_set(found[0]), expected, atol=3)
    for view in D4:
        (found,) = view.deaugment(bars(view.augment_image(x)), tta.RotatedBoxes())
        close(as_set(found[0]), expected, atol=0.01)


@pytest.mark.parametrize("whole", [False, True], ids=["anywhere", "edges that coincide"])
def test_rotated_overlaps_equal_shapelys(whole):
    rng = np.random.default_rng(0)
    draw = rng.integers if whole else rng.uniform
    boxes = [
        corners(draw(2000, 2006, 2).tolist(), (2 * draw(1, 5, 2)).tolist(), 45.0 * draw(0, 4))
        for _ in range(4000)
    ]
    a, b = shapely.polygons(np.reshape(boxes, (2, -1, 4, 2)))
    expected = shapely.area(shapely.intersection(a, b)) / shapely.area(shapely.union(a, b))
    shuffled = np.reshape([rng.permutation(box) for box in boxes], (2, -1, 8))
    close(polygons.overlaps(*shuffled), expected, atol=1e-4)
    close(polygons.overlaps(shuffled[0], shuffled[0]), np.ones(2000))


def test_the_tip_of_a_tilted_object_in_a_tile_is_no_box_of_its_own():
    x = np.zeros((1, 1, 40, 70), "float32")
    cv2.fillPoly(x[0, 0], [corners((48, 20), (36, 4), 45).round().astype("int32")], 1)
    found = tta.Tiled(lambda x: [rows for rows, _ in segmenter(x)], 40, 10, outputs=tta.Boxes())(x)
    close(found[0], segmenter(x)[0][0])


def test_solov2_as_paddle_3_saves_it():
    masks = np.zeros((1, 8, 10), "uint8")
    masks[0, 2:5, 3:7] = 1
    outputs = [np.array(1), np.array([4]), np.float32([0.5]), masks]
    wrapper = tta.TTAWrapper(lambda x: outputs, tta.aliases.hflip_transform(), tta.Instances())
    (found,) = wrapper(np.zeros((1, 3, 8, 10), "float32"))
    assert found.boxes.tolist() == [[4, 0.5, 3, 2, 7, 5]]
    assert np.array_equal(found.masks, masks)


def test_a_rotated_box_without_area_overlaps_nothing():
    box, dot = corners((20, 20), (20, 20), 0).reshape(1, 8), np.float64([[20, 12] * 4])
    close(polygons.overlaps(np.r_[box, dot], np.r_[dot, box]), [0, 0])
