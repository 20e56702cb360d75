import numpy as np
import paddle
import pytest
from ensemble_boxes import nms, weighted_boxes_fusion
from support import blob_detector, blobs, close, noise, save

import patta as tta
from patta import DetectionTTAWrapper as Detect
from patta.merging import fusion

FLIP, D4 = tta.aliases.hflip_transform(), tta.aliases.d4_transform()


def same_boxes(found, expected, atol=1e-4):
    close(
        *(
            sorted(np.asarray(rows).tolist(), key=lambda r: (r[0], round(r[2]), r[3]))
            for rows in (found, expected)
        ),
        atol,
    )


def replay(*views):
    views = iter(views)
    return lambda x: [np.reshape(next(views), (-1, 6))]


def test_a_turned_box_comes_back():
    *_, turn = tta.Compose([tta.Rotate90([90])])
    (found,) = blob_detector(turn.augment_image(blobs(4, 6, (0, 1, 0, 3, 2))))
    close(found[:, 2:], [[0, 3, 2, 5]])
    close(turn.deaugment([found], tta.Boxes())[0][:, 2:], [[1, 0, 3, 2]])


@pytest.mark.parametrize("mode", ["wbf", "nms"])
@pytest.mark.parametrize(
    "policy",
    [
        D4,
        tta.Scale([0.5, 2]),
        tta.aliases.ten_crop_transform(30, 40),
        tta.Translate([(8, 0), (0, -9)]),
        [tta.Zoom([2]), FLIP],
    ],
    ids=["D4", "scales", "crops", "moves", "zoom"],
)
def test_every_object_comes_back_once_with_its_score(policy, mode):
    boxes = [(0, 2, 2, 10, 8), (1, 4, 2, 12, 8), (0, 16, 12, 30, 22), (1, 36, 24, 56, 38)]
    x = np.concatenate([blobs(40, 60, *boxes), blobs(40, 60)])
    found, nothing = Detect(blob_detector, policy, mode, pad_to_multiple=8, max_batch=4)(x)
    same_boxes(found, blob_detector(x)[0])
    assert nothing.shape == (0, 6)


def test_a_view_that_could_see_a_box_and_did_not_counts_against_it():
    box = [0, 0.8, 1, 1, 3, 3]
    close(Detect(replay(box, []), FLIP)(noise(1, 1, 8, 8))[0], [[0, 0.4, 1, 1, 3, 3]])
    close(Detect(replay(box, []), tta.Zoom([4]))(noise(1, 1, 16, 16))[0], [box])
    twice = Detect(replay([box, box], box), tta.Add([1]), weights=[5, 1])(noise(1, 1, 8, 8))
    close(twice[0], [box, [0, 0.8 * 5 / 6, *box[2:]]])


def test_a_single_view_gives_the_models_own_boxes():
    boxes = [[0, 0.8, 1, 1, 7, 7], [0, 0.6, 1, 1, 7, 6]]
    close(Detect(replay(boxes), [])(noise(1, 1, 8, 8))[0], boxes)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("mode", "oracle"), [("wbf", weighted_boxes_fusion), ("nms", nms)])
def test_on_objects_that_stand_apart_fusion_equals_ensemble_boxes(mode, oracle, seed):
    rng = np.random.default_rng(seed)
    corners = 5.0 + 90 * np.indices((6, 10)).reshape(2, -1).T
    objects = np.c_[
        rng.integers(0, 3, 60), np.zeros(60), corners, corners + rng.uniform(35, 80, (60, 2))
    ]
    views = [
        (objects + np.c_[np.zeros(60), rng.uniform(0.05, 1, 60), rng.uniform(-2, 2, (60, 4))])[
            rng.random(60) < 0.8
        ]
        for _ in range(4)
    ]
    (found,) = Detect(replay(*views), tta.Add([1, 2, 3]), mode)(noise(1, 1, 1000, 1000))
    columns = ([v[:, 2:] / 1000 for v in views], [v[:, 1] for v in views], [v[:, 0] for v in views])
    boxes, scores, labels = oracle(*columns, iou_thr=0.55)
    close(found, np.c_[labels, scores, boxes * 1000][np.argsort(-scores)], atol=1e-3)


def paddle_detector(image, im_shape, scale_factor):
    """Like PaddleDetection, it clips to `im_shape` and answers in the original image's pixels."""
    found = blob_detector(image)
    for rows, shape, factor in zip(found, np.asarray(im_shape), np.asarray(scale_factor)):
        rows[:, 2:] = np.minimum(rows[:, 2:], np.tile(shape[::-1], 2)) / np.tile(factor[::-1], 2)
    found = [rows if len(rows) else np.float32([[-1, 0, 0, 0, 0, 0]]) for rows in found]
    return paddle.to_tensor(np.concatenate(found)), paddle.to_tensor(
        [len(r) for r in found], "int32"
    )


@pytest.mark.parametrize("style", ["position", "name", "dict"])
@pytest.mark.parametrize("tiled", [False, True])
def test_paddle_detections_inputs_stay_true(style, tiled):
    def dict_detector(inputs):
        return dict(zip(["bbox", "bbox_num"], paddle_detector(**inputs)))

    x = np.concatenate([blobs(20, 40, (1, 24, 4, 32, 12)), blobs(20, 40)])
    extras = {
        "im_shape": np.float32([[16, 36], [20, 40]]),
        "scale_factor": np.float32([[2, 4], [1, 1]]),
    }
    model = dict_detector if style == "dict" else paddle_detector
    wrapper = Detect(
        tta.Tiled(model, 24, 12) if tiled else model, [D4, tta.Scale([2])], max_batch=4
    )
    if style == "dict":
        found = wrapper({"image": x, **extras})
    else:
        found = wrapper(x, **extras) if style == "name" else wrapper(x, *extras.values())
    close(found[0], [[1, 0.9, 6, 2, 8, 6]])
    assert found[1].shape == (0, 6)


def test_an_object_in_two_tiles_is_one_box():
    x = blobs(8, 12, (0, 5, 2, 7, 4))
    close(tta.Tiled(blob_detector, 8, 4, outputs=tta.Boxes())(x)[0], [[0, 0.9, 5, 2, 7, 4]])


@pytest.mark.parametrize("size", [(70, 90), (20, 25)])
def test_objects_cut_by_tiles_are_whole(size):
    x = blobs(
        70, 90, (0, 2, 3, 80, 9), (1, 20, 14, 50, 60), (0, 28, 28, 35, 35), (0, 84, 60, 90, 70)
    )
    x = x[..., : size[0], : size[1]]
    same_boxes(Detect(tta.Tiled(blob_detector, 32, 8), FLIP)(x)[0], blob_detector(x)[0])


def test_boxes_beside_other_outputs_with_sided_classes():
    x = blobs(8, 12, (0, 1, 2, 4, 4))
    kinds = {"boxes": tta.Boxes(flip_pairs=[(0, 1)]), "mask": tta.Mask()}
    result = tta.TTAWrapper(
        lambda x: {"boxes": blob_detector(x), "mask": x}, FLIP, kinds, weights=[0, 1]
    )(x)
    close(result["boxes"][0], [[1, 0.9, 1, 2, 4, 4]])
    close(result["mask"], x)


def test_what_boxes_refuse():
    for transform, remedy in [
        (tta.HorizontalShift([0.1]), "Translate"),
        (tta.Rotate([9]), "Rotate90"),
    ]:
        with pytest.raises(ValueError, match=remedy):
            Detect(blob_detector, transform)
    with pytest.raises(ValueError, match=r"score in 0\.\.1"):
        Detect(replay([1, 2, 5, 6, 0.9, 0]), FLIP)(noise(1, 1, 8, 8))
    with pytest.raises(ValueError, match="each of the 2 images"):
        Detect(replay([]), FLIP)(noise(2, 1, 8, 8))


@pytest.mark.parametrize("mode", ["wbf", "nms"])
@pytest.mark.parametrize(
    "boxes",
    [
        [[0, 0.99, 10, 10, 30, 30], [0, 0.01, 11, 10, 30, 30], [0, 0.01, 10, 11, 30, 30]],
        [[0, 0.9, 10, 10, 30, 30], [0, 0.8, 15, 10, 35, 30]],
    ],
    ids=["near copies", "two people"],
)
def test_views_and_tiles_that_agree_change_nothing(boxes, mode):
    close(
        Detect(replay(boxes, boxes[::-1]), tta.Add([1]), mode)(noise(1, 1, 40, 40))[0][:2],
        boxes[:2],
    )
    moved = np.subtract(boxes, [0, 0, 8, 0, 8, 0])
    (found,) = Detect(tta.Tiled(replay(boxes, moved), 40, 32), [], mode)(noise(1, 1, 40, 48))
    close(found, boxes)


def test_neighbours_keep_their_places_when_the_views_rank_them_differently():
    left, right = [10, 10, 30, 30], [15, 10, 35, 30]
    model = replay([[0, 0.9, *left], [0, 0.8, *right]], [[0, 0.88, *right], [0, 0.84, *left]])
    close(
        Detect(model, tta.Add([1]))(noise(1, 1, 40, 40))[0], [[0, 0.87, *left], [0, 0.84, *right]]
    )


def test_neighbours_that_a_tile_cuts_stay_two():
    people = np.array([[0, 0.9, 5, 10, 55, 30], [0, 0.8, 5, 14, 55, 34]])
    seen = [np.c_[people[:, :2], (people[:, 2:] - [x, 0, x, 0]).clip(0, 40)] for x in (0, 20)]
    close(tta.Tiled(replay(*seen), 40, 20, outputs=tta.Boxes())(noise(1, 1, 40, 60))[0], people)


def test_the_row_that_an_r_cnn_gives_for_no_box():
    assert Detect(replay([0, 0, 0, 0, 1, 1]), [])(noise(1, 1, 8, 8))[0].shape == (0, 6)


def test_the_plain_view_is_called_as_paddle_detections_deploy_code_calls_it():
    calls = []

    def noting(image, im_shape, scale_factor):
        calls.append((image.numpy(), im_shape.tolist(), scale_factor.tolist()))
        return [[]]

    x = noise(1, 1, 20, 40)
    Detect(noting, tta.Transpose(), pad_to_multiple=32)(
        x, np.float32([[20, 40]]), np.float32([[2, 4]])
    )
    close(calls[0][0], np.pad(x, [(0, 0), (0, 0), (0, 12), (0, 24)]))
    assert [call[1:] for call in calls] == [([[20, 40]], [[2, 4]]), ([[40, 20]], [[1, 1]])]


class WithoutImShape(paddle.nn.Layer):
    """As PP-YOLOE and PicoDet are exported."""

    def forward(self, image, scale_factor):
        one = image.mean([1, 2, 3]) * 0 + 1
        x, y = one / scale_factor[:, 1], one / scale_factor[:, 0]
        return paddle.stack([one, one / 2, 4 * x, 2 * y, 12 * x, 6 * y], 1), one.astype("int32")


def test_an_input_that_an_export_lacks_is_left_out(tmp_path):
    shapes, names = ([None, 1, None, None], [None, 2]), ["image", "scale_factor"]
    wrapper = Detect(
        tta.load_model(save(WithoutImShape(), tmp_path / "m", *shapes, names=names)), FLIP
    )
    extras = {"im_shape": np.float32([[8, 16]]), "scale_factor": np.float32([[2, 4]])}
    x = noise(1, 1, 8, 16)
    for found in (wrapper(x, **extras), wrapper({"image": x, **extras})):
        close(found[0], [[1, 0.5, 1, 1, 3, 3]])


def test_a_mask_for_each_object_is_no_mask():
    def mask_rcnn(x):
        return np.float32([[0, 0.9, 1, 1, 3, 3]] * 2), np.int32([2]), np.ones((2, 8, 8), "int32")

    with pytest.raises(ValueError, match="A mask for each object"):
        tta.TTAWrapper(mask_rcnn, FLIP, [tta.Boxes(), None, tta.Mask()])(noise(1, 1, 8, 8))


def test_a_score_floor_applies_before_fusion():
    model = replay([[0, 0.8, 1, 1, 3, 3], [1, 0.1, 1, 1, 3, 3]], [0, 0.2, 1, 1, 3, 3.5])
    close(
        Detect(model, tta.Add([1]), score_floor=0.3)(noise(1, 1, 8, 8))[0], [[0, 0.4, 1, 1, 3, 3]]
    )


def test_a_mirror_makes_no_object_of_a_box_that_ends_before_it_starts():
    def model(x):
        return [np.float32([[0, 0.9, 20, 5, 10, 15]])]

    wrapper = tta.DetectionTTAWrapper(model, tta.aliases.hflip_transform())
    assert len(wrapper(np.zeros((1, 3, 30, 30), "float32"))[0]) == 0


def test_an_accelerated_detectors_inputs_are_known_by_position():
    wrapper = Detect(tta.accelerate(WithoutImShape()), FLIP)
    close(wrapper(noise(1, 1, 8, 16), np.float32([[2, 4]]))[0], [[1, 0.5, 1, 1, 3, 3]])


@pytest.mark.parametrize("chains", [False, True])
def test_groups_are_those_of_joining_one_pair_at_a_time(chains):
    rng = np.random.default_rng(0)
    for _ in range(200):
        objects, views = rng.integers(12, size=30), rng.integers(5, size=30)
        strengths = rng.integers(1, 20, 30) / 20  # Some are tied.
        odds = np.where(objects[:, None] == objects, 0.9, 0.01) * (views[:, None] < views)
        pairs = np.array(np.nonzero(rng.random((30, 30)) < odds))
        overlaps = rng.uniform(0.45, 1, pairs.shape[1])
        links = {tuple(pair): by for pair, by in zip(pairs.T.tolist(), overlaps) if by > 0.5}
        leaders = np.arange(30)
        for pair in sorted(links, key=lambda at: -(links[at] ** 2) * strengths[list(at)].prod()):
            a, b = leaders[list(pair)]
            both = np.isin(leaders, [a, b])
            is_linked = chains or (a, b) in links or (b, a) in links
            if is_linked and len(set(views[both])) == both.sum():
                leaders[both] = a if strengths[a] >= strengths[b] else b
        close(fusion.group(pairs, overlaps, 0.5, views, strengths, chains), leaders)
