"""What a newcomer may get wrong with `Pipeline` is refused, with the cause."""

import logging
from pathlib import Path

import numpy as np
import pytest
import rasterio
from cli_support import PLAIN, Channels, LeftColour, patta, photo, write
from support import identity, save

import patta as tta

PIXELS = np.zeros((8, 9, 3), "uint8")
BATCHES = [(np.zeros((2, 3, 4, 4), "float32"), np.zeros((2, 4, 4), int))]


def pipeline(model=identity, policy="hflip", **options):
    return tta.Pipeline(model, policy, **{"task": "segment", "mean": 0, "std": 1, **options})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"top_k": 3}, "top_k.*does not apply to the task segment"),
        ({"top_k": 3, "task": "score"}, "top_k.*does not apply to the task score"),
        ({"min_score": 0.5, "task": "classify"}, "min_score.*does not apply to the task classify"),
        ({"overlap": 0.5}, "overlap.*needs tile"),
        ({"precision": "bf16"}, "precision= only applies to a model that is given by its path"),
        ({"config": "a.yml", "no_config": True}, "config.*or no_config.*not both"),
        ({"policy": None}, 'For the plain model, give "none"'),
        ({"bands": "1,2"}, r"numbers, such as \[4, 3, 2\], not the text"),
        ({"mean": "0.5,0.5,0.5"}, r"such as \[0.5,0.5,0.5\], not the text"),
        ({"mean": [0] * 3, "bands": [1, 2]}, r"picks 2 band\(s\), but the model takes 3"),
        ({"mean": [0] * 3, "after": "."}, "after.*second date.*3 bands, which cannot hold two"),
    ],
)
def test_options_that_cannot_apply(options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        pipeline(**options)


def test_top_k_needs_a_ranking():
    with pytest.raises(ValueError, match=r"top_k.*independent classes"):
        pipeline(LeftColour(), task="classify", multi_label=True, top_k=2)(PIXELS)
    with pytest.raises(ValueError, match=r"top_k.*class id"):
        pipeline(lambda x: LeftColour()(x).argmax(1), "none", task="classify", top_k=2)(PIXELS)


@pytest.mark.parametrize(
    ("options", "image", "cause"),
    [
        ({}, None, "not NoneType. cv2.imread gives None"),
        ({}, ".", r"is a folder. Give it to map\(\)"),
        ({"max_value": 1, "mean": [0] * 3}, np.zeros((3, 9, 9)), "with its channels last"),
        ({"mean": [0] * 3}, np.zeros((9, 9, 5), "uint8"), "5 band.*takes 3. Pick them with bands"),
        ({"mean": [0] * 6}, PIXELS, "3 band.*takes 6. If those are two dates.*after"),
        ({"mean": [0] * 6}, "a.png", "a picture.*takes 6. If those are two dates.*after"),
        ({"after": "later"}, "a.png", "no second date: there is no file .*later.a.png"),
        ({"after": "later"}, PIXELS, r"pipeline\(image, after\)"),
        ({"task": "matte"}, PIXELS, "A matte has 1 channel, but the model gives 3"),
    ],
)
def test_images_that_do_not_fit(options, image, cause):
    photo("a.png")
    photo("later/b.png")
    with pytest.raises((ValueError, OSError), match=cause):
        pipeline(**options)(image)


def test_two_dates_share_the_bands():
    five = np.zeros((9, 9, 5), "uint8")
    with pytest.raises(ValueError, match=r"5 band.*takes 3 of each date"):
        pipeline(mean=[0] * 6)(five, five)


def test_saved_models_that_do_not_fit():
    save(Channels(), "model/model")
    loaded = tta.load_model("model", backend="jit")
    with pytest.raises(ValueError, match="Flow has 2 channels, x and y, but the model gives 3"):
        pipeline(loaded, task="flow")
    assert pipeline(tta.Tiled(loaded, 8))(PIXELS).value.shape == (8, 9)
    Path("model/deploy.yaml").write_text("Deploy: {transforms: [{type: Normalize}]}")
    with pytest.raises(ValueError, match=r"Tiled hides the config.*deploy.yaml.*tile="):
        tta.Pipeline(tta.Tiled(loaded, 8), "hflip")


def test_data_that_cannot_be_scored():
    with pytest.raises(TypeError, match=r"scored on files.*not tuple.*pipeline.wrapper"):
        tta.evaluate(pipeline(), BATCHES)
    with pytest.raises(TypeError, match="groups must be a list with each image's group"):
        tta.evaluate(pipeline().wrapper, BATCHES, groups=5)
    save(Channels(), "model/model")
    photo("in/a.png")
    write("labels/a.png", np.zeros((3, 3), "uint8"))
    flags = ["--labels", "labels", "--task", "segment", "--tta", "hflip", "--backend", "jit"]
    said = patta("evaluate", "model", "in", *flags, *PLAIN, status=1).err
    assert "but its mask's is (3, 3)" in said
    assert "every image was left out" in said


def test_gdal_does_not_log_what_is_raised(caplog):
    shape = {"height": 300, "width": 300, "count": 3, "dtype": "uint8"}
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(1, 0, 5e5, 0, -1, 4e6)}
    with rasterio.open("a.tif", "w", **shape, **place) as file:
        file.write(np.ones((3, 300, 300), "uint8"))
    Path("a.tif").write_bytes(Path("a.tif").read_bytes()[:100_000])
    with caplog.at_level(logging.INFO):
        with pytest.raises(ValueError, match="damaged"):
            pipeline()("a.tif")
        assert "GDAL" not in caplog.text
        with pytest.raises(OSError, match="failed"), rasterio.open("a.tif") as file:
            file.read()
        assert "GDAL" in caplog.text  # Users' own reading is left alone.
