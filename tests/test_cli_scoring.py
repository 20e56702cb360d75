"""`patta evaluate` and `tune`, and two ranks."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import cli_support as models
import numpy as np
import pytest
import yaml
from cli_support import PLAIN, contents, patta, photo, table, write
from PIL import Image
from support import SegNet, close, save

from patta.arrays.compat import paddle

CLASSIFY = ["--task", "classify", "--tta", "hflip", *PLAIN]
SEGMENT = ["--task", "segment", "--tta", "hflip", *PLAIN]
DETECT = ["in", "--task", "detect", "--tta", "hflip", *PLAIN]
CATEGORIES = [{"id": 3, "name": "other"}, {"id": 7, "name": "red"}]
COLOURS = ["red", "green", "blue"]


def evaluate(*args, status=0):
    run = patta("evaluate", "model", *args, "--out", "report.json", "--overwrite", status=status)
    report = json.loads(Path("report.json").read_text("utf-8"))
    return [report["baseline"], report["score"]], run


def class_folders(names, count=30):
    """Images whose class shows in the left and the right edge together. Gives the plain score."""
    save(models.LeftColour(), "model/model")
    hits, lines = [], []
    for index in range(count):
        pixels = photo("scratch.png", seed=index)
        left, right = pixels[:, :4].mean((0, 1)), pixels[:, -4:].mean((0, 1))
        label = (left + right + [0, 1e-3, 2e-3]).argmax()
        write(path := f"in/{names[label]}/{index} a.png", pixels)
        hits.append(left.argmax() == label)
        lines.append(f"{path} {label}\n")
    Path("val.txt").write_text("".join(lines))
    return np.mean(hits)


def test_class_folders_and_lists():
    plain = class_folders("abc")
    assert plain < 0.9
    close(evaluate("in", *CLASSIFY)[0], [plain, 1])
    close(evaluate("val.txt", *CLASSIFY)[0], [plain, 1])
    shutil.rmtree("in/a")  # The others' places in the sorted order are now wrong.
    run = patta("evaluate", "model", "in", *CLASSIFY, status=1)
    assert "2 class folders, but the model has 3" in run.err


def test_class_folders_by_name():
    plain = class_folders(COLOURS)
    Path("names.txt").write_text("\n".join(COLOURS))
    close(evaluate("in", *CLASSIFY, "--class-names", "names.txt")[0], [plain, 1])
    os.rename("in/red", "in/Red")
    run = patta("evaluate", "model", "in", *CLASSIFY, "--class-names", "names.txt", status=1)
    assert "'Red' is not among" in run.err


def test_numbered_folders_with_two_orders_are_refused():
    class_folders(["1", "2", "10"])
    assert "sort differently" in patta("evaluate", "model", "in", *CLASSIFY, status=1).err


def test_tune_writes_a_policy_that_predict_uses():
    class_folders("abc", 200)
    patta("tune", "model", "in", *CLASSIFY, "--tta", "flip", "--out", "policy.json")
    patta("predict", "model", "in", "--tta", "policy.json", *PLAIN, "--out", "out")
    assert all("abc"[int(row["class"])] == row["file"][0] for row in table("out"))


def mask_folders(count):
    found, truth = [], []
    for index in range(count):
        ids = photo(f"in/{index % 2}/{index}.bmp", 10 + index // 4, 14, index).argmax(2)
        mask = ids.astype("uint8")
        mask[:3], mask[-1] = 1, 255
        image = Image.fromarray(mask)
        image.putpalette(bytes(range(256))[::-1] * 3)
        write(f"masks/{index % 2}/{index}.png", image)
        found.append(ids[:-1].ravel())
        truth.append(mask[:-1].ravel())
    found, truth = np.concatenate(found), np.concatenate(truth)
    classes = [(found == label, truth == label) for label in range(3)]
    return np.mean([(a & b).sum() / (a | b).sum() for a, b in classes])


def test_mask_folders_with_padding_and_bad_pairs():
    save(models.Channels(), "model/model")
    steps = [{"type": "Padding", "target_size": [20, 16]}, {"type": "Normalize"}]
    Path("model/deploy.yaml").write_text(yaml.safe_dump({"Deploy": {"transforms": steps}}))
    expected = mask_folders(9)
    photo("in/alone.png")
    photo("in/misfit.png")
    write("masks/misfit.png", np.zeros((3, 3), "uint8"))
    scores, run = evaluate("in", "--labels", "masks", "--tta", "hflip", status=1)
    close(scores, [expected, expected])
    assert "alone.png: It has no label" in run.err
    assert "misfit.png: Its size is (12, 18), but its mask's is (3, 3)" in run.err


def test_masks_of_0_and_255_score_as_those_of_0_and_1():
    save(models.TwoChannels(), "model/model")
    steps = [{"type": "Padding", "target_size": [24, 16]}, {"type": "Normalize"}]
    Path("model/deploy.yaml").write_text(yaml.safe_dump({"Deploy": {"transforms": steps}}))
    found = photo("in/a.png")[..., :2].argmax(2)
    truth = found.astype("uint8")
    truth[:4] = 1
    ious = [
        ((found == c) & (truth == c)).sum() / ((found == c) | (truth == c)).sum() for c in (0, 1)
    ]
    for foreground in (1, 255):
        write("masks/a.png", truth * foreground)
        close(evaluate("in", "--labels", "masks", "--tta", "hflip")[0], [np.mean(ious)] * 2)


def write_coco(annotations, categories=()):
    coco = {
        "images": [{"id": 10 + i, "file_name": f"{i}.png"} for i in range(len(annotations))],
        "annotations": [{"image_id": 10 + i, **entry} for i, entry in enumerate(annotations)],
        "categories": list(categories),
    }
    Path("coco.json").write_text(json.dumps(coco))


def red_boxes(count):
    shapes = [None, 2], [None, 3, None, None], [None, 2]
    save(models.RedBox(), "model/model", *shapes, names=["im_shape", "image", "scale_factor"])
    pixels = np.zeros((40, 60, 3), "uint8")
    pixels[10:18, 8:28, 0] = 255
    for index in range(count):
        write(f"in/{index}.png", pixels)


def test_coco_boxes():
    red_boxes(1)
    flags = [*DETECT, "--resize", "20x15"]
    # An IoU of 20 / 29 passes four of the ten thresholds.
    write_coco([{"category_id": 7, "bbox": [8, 10, 29, 8]}], CATEGORIES)
    close(evaluate(*flags, "--labels", "coco.json")[0], [0.4, 0.4])
    Path("coco.json").write_text("[" * 5000 + "]" * 5000)
    assert (
        "nested more" in patta("evaluate", "model", *flags, "--labels", "coco.json", status=1).err
    )


def test_a_box_on_a_crowd_is_not_false():
    red_boxes(2)
    crowd = {"category_id": 7, "bbox": [0, 0, 50, 30], "iscrowd": 1}
    write_coco([crowd, {"category_id": 7, "bbox": [8, 10, 20, 8]}], CATEGORIES)
    close(evaluate(*DETECT, "--labels", "coco.json")[0], [1, 1])


def test_the_command_counts_the_images_that_the_coco_file_does_not_list():
    red_boxes(3)
    write_coco([{"category_id": 7, "bbox": [8, 10, 20, 8]}], CATEGORIES)
    scores, run = evaluate(*DETECT, "--labels", "coco.json")
    assert (scores, json.loads(Path("report.json").read_bytes())["unlisted"]) == ([1, 1], 2)
    assert "do not list, left out: 2" in run.out


def test_coco_keypoints():
    save(models.Centroids(), "model/model")
    pixels = np.zeros((40, 60, 3), "uint8")
    pixels[20:24, 28:32] = 255
    write("in/0.png", pixels)
    write_coco([{"keypoints": [30, 22, 2, 50, 22, 2, 0, 0, 0]}])
    flags = ["in", "--task", "keypoints", "--tta", "hflip", "--flip-pairs", "none", *PLAIN]
    close(evaluate(*flags, "--resize", "20x30", "--labels", "coco.json")[0], [0.5, 0.5])


def isolated(*command):
    """The launcher's store listens on every interface, so it only gets a loopback of its own."""
    inside = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", *command]
    return ["unshare", "--map-root-user", "--net", *inside]


def without_times(path):
    report = json.loads(Path(path).read_bytes())
    return {key: value for key, value in report.items() if not key.endswith("seconds")}


# Starting the ranks takes far longer than their work, so one launch runs both commands.
BOTH_COMMANDS = """
import os
from patta.cli.app import main
try:
    main({})
except SystemExit as stop:
    assert bool(stop.code) == (os.environ["PADDLE_TRAINER_ID"] == "0")
main({})
"""


def test_two_ranks_give_what_one_process_gives():
    if not shutil.which("unshare") or subprocess.run(isolated("true")).returncode:
        pytest.skip("needs a network namespace")
    if paddle.is_compiled_with_cuda():
        pytest.skip("the launcher would want a GPU for each rank")
    save(SegNet(), "model/model")
    mask_folders(11)
    Path("in/0/1 broken.png").write_text("It falls to the second rank.")
    flags = ["model", "in", *SEGMENT, "--batch-size", "1", "--threads", "1"]
    predict = ["predict", *flags, "--uncertainty", "--out"]
    score = ["evaluate", *flags, "--labels", "masks", "--batch-size", "4", "--out"]
    patta(*predict, "one", status=1)
    patta(*score, "one.json", status=1)
    Path("both.py").write_text(BOTH_COMMANDS.format([*predict, "two"], [*score, "two.json"]))
    launch = [sys.executable, "-m", "paddle.distributed.launch", "--nproc_per_node", "2"]
    ranks = isolated(*launch, "--master", "127.0.0.1:6170", "both.py")
    done = subprocess.run(ranks, capture_output=True, text=True, timeout=300)
    assert done.returncode, done.stdout + done.stderr
    assert done.stdout.count("1 image(s) were left out") >= 2, done.stdout + done.stderr
    assert len(list(Path("two/.patta").glob("*.jsonl"))) == 2
    assert contents("one") == contents("two")
    assert without_times("one.json") == without_times("two.json")
