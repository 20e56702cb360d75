"""`patta predict`, `export` and `preview`, against answers worked out with NumPy and OpenCV."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import cli_support as models
import cv2
import numpy as np
import pytest
import rasterio
import yaml
from cli_support import PLAIN, Of, contents, patta, photo, read, segmenter, table, write
from support import SegNet, close, eager, save, softmax

import patta as tta
from patta.arrays.compat import paddle
from patta.pipeline.journal import Journal

SEGMENT = ["--task", "segment", "--tta", "hflip", *PLAIN]
CLASSIFY = ["--task", "classify", "--tta", "hflip", *PLAIN]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for layer in (models.Channels, models.FirstOrFifth, models.LeftColour, models.Centroids):
        save(layer(), folder / layer.__name__ / "model")
    save(models.Channels(), folder / "Fixed/model", [1, 3, 8, 8])
    save(models.Channels(), folder / "Grey/model", [None, 1, None, None])
    save(models.Channels(), folder / "Last/model", [None, None, None, 3])
    names = ["im_shape", "image", "scale_factor"]
    shapes = [None, 2], [None, 3, None, None], [None, 2]
    save(models.RedBox(), folder / "RedBox/model", *shapes, names=names)
    steps = [
        {"type": "Resize", "target_size": [20, 15], "keep_ratio": False},
        {"type": "NormalizeImage", "norm_type": "none"},
        {"type": "PadStride", "stride": 8},
    ]
    config = {"Preprocess": steps, "label_list": ["other", "=red"]}
    (folder / "RedBox/infer_cfg.yml").write_text(yaml.safe_dump(config))
    return folder


def predict(model, *args, status=0):
    return patta("predict", model, "in", "--out", "out", *args, status=status)


@pytest.mark.parametrize("model", ["Channels", "Last"])
def test_masks_of_mixed_sizes_and_equal_names(saved, model):
    stems = {
        "a/x.png": "a/x",
        "b/x.PNG": "b/x.PNG",
        "b/x.bmp": "b/x.bmp",
        "猫 [red].png": "猫 [red]",
    }
    pixels = {name: photo(f"in/{name}", 9 + i % 2, 13, i) for i, name in enumerate(stems)}
    before = contents("in")
    predict(saved / model, *SEGMENT, "--overlay", "--uncertainty")
    for name, stem in stems.items():
        close(read(f"out/masks/{stem}.png"), pixels[name].argmax(2))
        assert read(f"out/overlays/{stem}.jpg").shape == pixels[name].shape
        p = softmax(pixels[name] / 255 * 4, 2)
        close(read(f"out/uncertainty/{stem}.png"), 255 * (1 - (p**p).prod(2)), atol=0.51)
    assert {r["file"]: r["mask"] for r in table("out")} == {
        name: f"masks/{stem}.png" for name, stem in stems.items()
    }
    assert contents("in") == before


def test_a_resized_class_id_model_answers_at_the_images_size(saved, tmp_path):
    pixels = np.zeros((300, 500, 3), "uint8")
    pixels[60:, 100:] = 255
    write("in/a.png", pixels)
    patta("predict", saved / "FirstOrFifth", tmp_path / "in/a.png", *SEGMENT, "--resize", "30x25",
          "--uncertainty", "--out", tmp_path / "in")  # fmt: skip
    close(read("in/masks/a.png"), pixels[..., 0] // 51)
    close(read("in/a.png"), pixels)


def test_scores_are_unpadded_and_resized_before_the_argmax(saved, tmp_path):
    pixels = photo("in/a.png", 24, 36)
    steps = [
        {"type": "Resize", "target_size": [18, 12]},
        {"type": "Padding", "target_size": [20, 20]},
    ]
    (tmp_path / "c.yaml").write_text(yaml.safe_dump({"Deploy": {"transforms": steps}}))
    predict(saved / "Channels", "--tta", "none", "--config", "c.yaml")
    scores = np.sort(again := cv2.resize(cv2.resize(pixels * 1.0, (18, 12)), (36, 24)))
    clear = scores[..., 2] - scores[..., 1] > 0.01
    close(read("out/masks/a.png")[clear], again.argmax(2)[clear])


def test_tiles_and_fixed_sizes(saved):
    pixels = photo("in/a.png", 19, 21)
    assert "--tile" in predict(saved / "Fixed", *SEGMENT, status=1).err
    predict(saved / "Fixed", *SEGMENT, "--tile", "8", "--overwrite")
    close(read("out/masks/a.png"), pixels.argmax(2))


def test_one_channel_in_and_out(saved):
    grey = photo("in/a.png")[..., 0]
    write("in/a.png", grey)
    flags = [saved / "Grey", "--task", "segment", "--tta", "d4", "--mean", "0.5", "--std", "0.5"]
    assert 'activation "sigmoid"' in predict(*flags, status=1).err
    predict(*flags, "--activation", "sigmoid", "--uncertainty", "--overlay", "--overwrite")
    close(read("out/masks/a.png"), grey > 127.5)


@pytest.mark.parametrize(
    ("model", "flags", "cause"),
    [
        ("Grey", [], 'activation "sigmoid"'),
        ("Channels", ["--merge", "gmean"], "needs probabilities"),
        ("Channels", ["--tta", "flip3d"], "needs volumes"),
    ],
)
def test_an_option_that_does_not_suit_the_model_is_one_error(saved, model, flags, cause):
    for index in range(20):
        photo(f"in/{index}.png")
    run = predict(saved / model, *SEGMENT, "--mean", 0.5, *flags, status=1)
    assert run.err.count(cause) == 1
    assert "left out" not in run.err


def test_classes(saved, tmp_path):
    pixels = photo("in/=1+1.png")
    (tmp_path / "names.txt").write_text("red\n@green\nblue\n")
    flags = [*CLASSIFY, "--top-k", "3", "--activation", "softmax", "--class-names", "names.txt"]
    predict(saved / "LeftColour", *flags, "--overlay", "--uncertainty")
    sides = np.stack([pixels[:, :4], pixels[:, -4:]]).mean((1, 2)) / 25.5
    expected, rows = softmax(sides).mean(0), table("out")
    order = np.argsort(-expected)
    assert [row["name"] for row in rows] == [["red", "'@green", "blue"][i] for i in order]
    close([float(row["score"]) for row in rows], expected[order])
    close(float(rows[0]["entropy"]), -(expected * np.log(expected)).sum())
    assert {row["file"] for row in rows} == {"'=1+1.png"}

    predict(saved / "LeftColour", *flags, "--overlay", "--uncertainty", "--format", "jsonl")
    first = json.loads((tmp_path / "out/results.jsonl").read_text().splitlines()[0])
    assert (first["file"], first["class"], first["views"]) == ("=1+1.png", order[0], 2)


def test_class_names_must_be_as_many_as_the_classes(saved, tmp_path):
    photo("in/a.png")
    (tmp_path / "names.txt").write_text("background\nred\ngreen\nblue\n")
    run = predict(saved / "LeftColour", *CLASSIFY, "--class-names", "names.txt", status=1)
    assert "3 classes, but 4 have names" in run.err


def test_a_thin_image_is_not_blown_up(saved):
    photo("in/thin.png", 1, 2000)
    run = predict(saved / "LeftColour", *CLASSIFY, "--resize-short", "256", status=1)
    assert "thin.png: Resizing would make it 256 x 512000" in run.err


def test_early_exit(saved):
    write("in/clear.png", np.full((8, 8, 3), [255, 0, 0], "uint8"))
    write("in/close.png", np.full((8, 8, 3), [100, 101, 0], "uint8"))
    predict(saved / "LeftColour", *CLASSIFY, "--early-exit", "--uncertainty")
    assert [(row["class"], row["views"]) for row in table("out")] == [("0", "1"), ("1", "2")]


def test_keypoints_are_in_the_images_pixels(saved):
    pixels, points = np.zeros((40, 60, 3), "uint8"), [(6, 10), (30, 22), (54, 34)]
    for channel, (x, y) in enumerate(points):
        pixels[y - 2 : y + 2, x - 2 : x + 2, channel] = 255
    write("in/a.png", pixels)
    flags = [saved / "Centroids", "--task", "keypoints", "--tta", "d4", *PLAIN, "--resize", "20x15"]
    assert "--flip-pairs" in predict(*flags, status=1).err
    predict(*flags, "--flip-pairs", "none", "--overlay", "--uncertainty")
    close([[float(row["x"]), float(row["y"])] for row in table("out")], points, atol=1e-3)


@pytest.mark.parametrize("more", [[], ["--tile", "40", "--overlap", "30"]])
def test_boxes_are_in_the_images_pixels(saved, more):
    pixels = np.zeros((40, 60, 3), "uint8")
    write("in/empty.png", pixels)
    pixels[10:18, 8:28, 0] = 255
    write("in/box.png", pixels)
    predict(saved / "RedBox", "--tta", "hflip", "--overlay", *more)
    box, empty = table("out")
    close([float(box[key]) for key in ("score", "x1", "y1", "x2", "y2")], [0.9, 8, 10, 28, 18])
    assert (box["name"], empty["file"], empty["class"]) == ("'=red", "empty.png", "")


def test_a_policy_file_gives_the_task_and_the_weights(saved):
    pixels = photo("in/a.png")
    wrapper = tta.ClassificationTTAWrapper(abs, tta.aliases.hflip_transform(), weights=[1, 3])
    tta.save_policy(wrapper, "policy.json")
    predict(saved / "LeftColour", "--tta", "policy.json", *PLAIN)
    expected = (pixels[:, :4].mean((0, 1)) + 3 * pixels[:, -4:].mean((0, 1))) / 4 / 25.5
    close(float(table("out")[0]["score"]), expected.max())
    wrong = predict(saved / "Channels", "--tta", "policy.json", "--task", "segment", status=1)
    assert "is for the task classify" in wrong.err


def test_unreadable_images_are_named_and_the_rest_finish(saved, tmp_path):
    for name in "ad":
        photo(f"in/{name}.png")
    photo("in/large.png", 40, 40)
    photo("in/cut.jpg", 30, 30)
    (tmp_path / "in/cut.jpg").write_bytes((tmp_path / "in/cut.jpg").read_bytes()[:-200])
    (tmp_path / "in/[red]b.png").write_text("no image")
    run = predict(saved / "Channels", *SEGMENT, "--max-pixels", "1000", status=1)
    assert all(name in run.err for name in ("[red]b.png", "cut.jpg", "large.png", "3 image(s)"))
    assert sorted(contents("out")) == ["masks/a.png", "masks/d.png", "results.csv"]
    assert [row["file"] for row in table("out")] == ["a.png", "d.png"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--task", "segment", "--tta", "hflip"], "give both mean= (--mean) and std="),
        (["--tta", "hflip", *PLAIN], "--task"),
        ([*SEGMENT, "--tta", "hflp"], "Did you mean 'hflip'"),
        ([*SEGMENT, "--tta", "missing.json"], "missing.json"),
        ([*SEGMENT, "--mean", "123.7"], "Divide yours by 255"),
        ([*SEGMENT, "--mean", "0.5,0.5"], "3 channel"),
        ([*SEGMENT, "--resize", "big"], "HEIGHTxWIDTH"),
        ([*SEGMENT, "--crop", "8"], "(--crop) does not apply"),
        ([*SEGMENT, "--early-exit"], "(--early-exit) does not apply"),
        ([*SEGMENT, "nowhere"], "no file or folder nowhere"),
    ],
)
def test_user_errors_come_before_any_output(saved, tmp_path, flags, message):
    photo("in/a.png")
    assert message in predict(saved / "Channels", *flags, status=1).err
    assert not (tmp_path / "out").exists()


def test_nothing_of_the_users_is_overwritten(saved):
    photo("in/a.png")
    predict(saved / "LeftColour", *CLASSIFY)
    photo("out/masks/a.png", seed=1)
    before = contents("out")
    assert "not patta's" in predict(saved / "Channels", *SEGMENT, "--overwrite", status=1).err
    assert contents("out") == before

    for _ in range(2):  # The second run must not take the first one's masks for images.
        patta("predict", saved / "Channels", "in", *SEGMENT, "--out", "in")
    assert sorted(before := contents("in")) == ["a.png", "masks/a.png", "results.csv"]
    again = ["predict", saved / "Channels", "in/masks", *SEGMENT, "--out", "in", "--overwrite"]
    assert "lies among the results" in patta(*again, status=1).err
    assert contents("in") == before


@pytest.mark.parametrize(
    ("model", "flags", "cause"),
    [
        ("FirstOrFifth", [], "model"),
        ("Channels", ["--tta", "d4"], "policy"),
        ("Channels", ["--merge", "max"], "merge, policy"),
        ("Channels", ["--bgr"], "bgr"),
    ],
)
def test_runs_are_never_mixed(saved, tmp_path, model, flags, cause):
    photo("in/a.png")
    photo("in/b.png")
    predict(saved / "Channels", *SEGMENT)
    before = contents("out")
    assert f"differs in: {cause}." in predict(saved / model, *SEGMENT, *flags, status=1).err
    assert contents("out") == before
    (tmp_path / "in/b.png").unlink()
    predict(saved / model, *SEGMENT, *flags, "--overwrite")
    assert sorted(contents("out")) == ["masks/a.png", "results.csv"]


def test_overwrite_removes_only_what_the_journal_lists(saved):
    photo("in/a.png"), photo("in/deep/b.png")
    predict(saved / "Channels", *SEGMENT, "--overlay")
    own = ["masks/corrected/a.png", "masks/notes.png", "overlays/best.jpg"]
    for name in own:
        photo(f"out/{name}", seed=1)
    before = {name: contents("out")[name] for name in own}
    predict(saved / "LeftColour", *CLASSIFY, "--overwrite")
    assert contents("out") == {**before, "results.csv": contents("out")["results.csv"]}
    assert not Path("out/masks/deep").exists()

    photo("in/notes.png")  # Its mask would take the place of the user's file.
    run = predict(saved / "Channels", *SEGMENT, "--overwrite", status=1)
    assert "notes.png exists, but is not patta's" in run.err
    assert before.items() <= contents("out").items()
    assert [row["file"] for row in table("out")] == ["a.png", "deep/b.png"]


def test_only_pattas_own_tables_are_replaced(saved):
    photo("in/a.png")
    predict(saved / "Channels", *SEGMENT, "--format", "jsonl")
    predict(saved / "Channels", *SEGMENT)
    assert not Path("out/results.jsonl").exists()
    for name in ("results.jsonl", "results.json"):
        Path("out", name).write_text("mine")
    before = contents("out")
    predict(saved / "Channels", *SEGMENT)
    predict(saved / "Channels", *SEGMENT, "--overwrite")
    run = predict(saved / "Channels", *SEGMENT, "--format", "jsonl", status=1)
    assert "results.jsonl exists, but is not patta's" in run.err
    assert contents("out") == before


def test_a_journal_cannot_list_a_file_outside_its_folder(saved):
    photo("in/a.png")
    predict(saved / "Channels", *SEGMENT)
    files = ["../in/a.png", str(Path("in/a.png").absolute())]
    Path("out/.patta/9.jsonl").write_text(json.dumps({"name": "x", "files": files}))
    predict(saved / "Channels", *SEGMENT, "--overwrite")
    assert Path("in/a.png").exists()


def test_a_mask_that_another_image_took_over_is_made_again(saved):
    first, _ = photo("in/a.png"), photo("in/a.bmp", seed=1)
    for name in ("a.png", "a.bmp", "a.png"):
        patta("predict", saved / "Channels", f"in/{name}", *SEGMENT, "--out", "out")
    close(read("out/masks/a.png"), first.argmax(2))
    predict(saved / "Channels", *SEGMENT)  # Together they need longer names.
    assert sorted(contents("out")) == ["masks/a.bmp.png", "masks/a.png.png", "results.csv"]


def test_an_image_is_done_again_when_a_side_file_changes(saved):
    photo("in/a.png")
    for name, east in [("a.wld", 7), ("a.pgw", 100), ("a.pgw", 2000)]:
        Path("in", name).write_text(f"1\n0\n0\n-1\n{east}.5\n0\n")
        predict(saved / "Channels", *SEGMENT)
        with rasterio.open("out/masks/a.tif") as mask:
            assert mask.bounds.left == east


def test_an_image_that_changed_and_now_fails_loses_its_old_mask(saved):
    photo("in/a.png"), photo("in/b.png")
    predict(saved / "Channels", *SEGMENT)
    Path("in/a.png").write_text("no image")
    predict(saved / "Channels", *SEGMENT, status=1)
    assert sorted(contents("out")) == ["masks/b.png", "results.csv"]


def test_a_policy_file_that_reads_another_output_does_not_resume():
    photo("a.png")
    folder = segmenter(Of(lambda x: [x * 1, -x]))
    tta.save_policy(tta.TTAWrapper(abs, "hflip", {0: tta.Mask()}), "policy.json")
    tta.Pipeline(folder, "policy.json").save("a.png", "out")
    tta.save_policy(tta.TTAWrapper(abs, "hflip", {1: tta.Mask()}), "policy.json")
    with pytest.raises(FileExistsError, match="differs in: policy"):
        tta.Pipeline(folder, "policy.json").save("a.png", "out")


def test_python_code_never_resumes(saved):
    photo("a.png")
    options, net = {"task": "segment", "mean": 0, "std": 1}, paddle.nn.Conv2D(3, 2, 1)
    for model, views, part in [
        (net, "hflip", "model"),
        (lambda x: net(x), "hflip", "model"),
        (saved / "Channels", tta.Lambda(paddle.abs), "policy"),
    ]:
        pipeline = tta.Pipeline(model, views, **options)
        pipeline.save("a.png", "out", overwrite=True)
        with pytest.raises(FileExistsError, match=f"the {part} is Python code"):
            pipeline.save("a.png", "out")


def test_a_loaded_model_that_was_trained_further_does_not_resume():
    photo("a.png")
    model = tta.load_model(segmenter(SegNet()), backend="jit")
    tta.Pipeline(model, "hflip").save("a.png", "out")
    tta.Pipeline(model, "hflip").save("a.png", "out")
    model.parameters()[0].set_value(model.parameters()[0] + 1)
    with pytest.raises(FileExistsError, match="differs in: model"):
        tta.Pipeline(model, "hflip").save("a.png", "out")


@pytest.mark.parametrize(("side", "file"), [(200, r"masks.a\.png"), (2, r"\.patta.*\.json")])
def test_a_full_disk_names_the_file(saved, side, file):
    resource = pytest.importorskip("resource")
    photo("a.png", side, side)
    pipeline = tta.Pipeline(saved / "Channels", "none", task="segment", mean=0, std=1)
    pipeline("a.png")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20 * side, limits[1]))
    try:
        with pytest.raises(OSError, match=f"File too large.*{file}"):
            pipeline.save("a.png", "out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_old_results_stay_until_a_new_one_exists(saved):
    photo("in/a.png")
    predict(saved / "Channels", *SEGMENT)
    before = contents("out")
    for model, flags, cause in [
        ("Fixed", [], "left as they are"),
        ("Channels", ["--multi-label"], "must be probabilities"),
    ]:
        assert cause in predict(saved / model, *SEGMENT, *flags, "--overwrite", status=1).err
        assert contents("out") == before
    assert "1 of them from" in predict(saved / "Channels", *SEGMENT).out


def test_a_second_command_in_a_folder_is_refused(saved, monkeypatch):
    pixels, refusals, add = photo("in/a.png"), [], Journal.add

    def add_after_a_rival(store, *entry):
        monkeypatch.setattr(Journal, "add", add)
        refusals.append(predict(saved / "FirstOrFifth", *SEGMENT, "--overwrite", status=1).err)
        add(store, *entry)

    monkeypatch.setattr(Journal, "add", add_after_a_rival)
    predict(saved / "Channels", *SEGMENT)
    assert "Another command is writing to out" in refusals[0]
    close(read("out/masks/a.png"), pixels.argmax(2))


def test_another_release_does_not_resume_a_run(saved, monkeypatch):
    photo("in/a.png")
    predict(saved / "Channels", *SEGMENT)
    monkeypatch.setattr("patta.pipeline.folder.__version__", "0.9")
    assert "differs in: patta version." in predict(saved / "Channels", *SEGMENT, status=1).err


def test_a_link_to_itself_is_named_and_the_rest_finish(saved, tmp_path):
    photo("in/a.png")
    for name in ("loop", "loop.png"):
        (tmp_path / "in" / name).symlink_to(name)
    run = predict(saved / "Channels", *SEGMENT, status=1)
    assert all(text in run.err for text in ("in/loop:", "in/loop.png:", "2 image(s)"))
    assert [row["file"] for row in table("out")] == ["a.png"]


def test_changed_images_and_lost_masks_are_done_again(saved, tmp_path):
    pixels = [photo(f"in/{i}.png", seed=i) for i in range(3)]
    predict(saved / "Channels", *SEGMENT)
    write("out/masks/2.png", corrected := np.ones((12, 18), "uint8"))
    pixels[0] = photo("in/0.png", 7, 7)
    (tmp_path / "out/masks/1.png").unlink()
    assert "1 of them from" in predict(saved / "Channels", *SEGMENT).out
    for index, mask in enumerate([pixels[0].argmax(2), pixels[1].argmax(2), corrected]):
        close(read(f"out/masks/{index}.png"), mask)


# Dies without any clean-up, between writing a draft of the 21st mask and moving it into place.
KILLED = """
import itertools, os, pathlib, signal
from patta.cli.app import main
replace, count = pathlib.Path.replace, itertools.count()
def dying(draft, target):
    if target.parent.name == "masks" and next(count) == 20:
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(draft, target)
pathlib.Path.replace = dying
main()
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_killed_run_resumes_and_equals_an_unbroken_one(tmp_path):
    save(SegNet(), "model/model")
    for index in range(41):
        photo(f"in/{index:02}.png", seed=index)
    command = ["predict", "model", "in", *SEGMENT, "--uncertainty", "--out"]
    killed = subprocess.run([sys.executable, "-c", KILLED, *command, "out"])
    assert killed.returncode == -signal.SIGKILL
    assert 16 <= len(list(tmp_path.glob("out/masks/*"))) < 41
    (journal,) = tmp_path.glob("out/.patta/*.jsonl")
    journal.write_bytes(journal.read_bytes() + b'{"name": "40.png", "sta')
    kept = re.search(r"(\d+) of them from an earlier run", patta(*command, "out").out)
    assert 8 <= int(kept[1]) < 41
    patta(*command, "unbroken")
    assert contents("out") == contents("unbroken")


def test_export(tmp_path):
    save(net := SegNet(), "model/model")
    config = yaml.safe_dump({"Deploy": {"transforms": [{"type": "Normalize"}]}})
    (tmp_path / "model/deploy.yaml").write_text(config)
    patta("export", "model", "--tta", "hflip", "--out", "out")
    x = np.random.default_rng(0).random((2, 3, 10, 14), "float32")
    expected = (eager(net, x).numpy() + eager(net, x[..., ::-1].copy()).numpy()[..., ::-1]) / 2
    close(eager(paddle.jit.load("out/model"), x), expected)
    assert (tmp_path / "out/deploy.yaml").read_text() == config

    before = contents(".")
    patta("export", "model", "--tta", "d4", "--out", "out", status=1)
    patta("export", "model", "--tta", "d4", "--out", "model", "--overwrite", status=1)
    assert contents(".") == before


def test_preview():
    pixels = photo("a.png", 64, 256)
    patta("preview", "a.png", "--tta", "hflip")
    sheet = read("preview.png")
    for view in (pixels, pixels[:, ::-1]):
        _, _, (left, top), _ = cv2.minMaxLoc(cv2.matchTemplate(sheet, view.copy(), cv2.TM_SQDIFF))
        close(sheet[top : top + 64, left : left + 256], view)
        assert sheet[:top, left : left + 256].min() < 100  # The caption.
    assert "exists" in patta("preview", "a.png", "--tta", "d4", status=1).err
    patta("preview", "a.png", "--tta", "d4", "--out", "a.png", "--overwrite", status=1)
    close(read("a.png"), pixels)
