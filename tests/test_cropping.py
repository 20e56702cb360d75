"""A config's centre crop is the plain view, and the other views are cut from before it."""

import json
from pathlib import Path

import cli_support as models
import cv2
import numpy as np
import pytest
import yaml
from cli_support import patta, photo, write
from support import Recorder, close, save

import patta as tta


def configured(crop, path="inference.yml"):
    steps = [{"CropImage": {"size": crop}}, {"NormalizeImage": {"mean": [0], "std": [1]}}]
    with open(path, "w") as file:
        yaml.safe_dump({"PreProcess": {"transform_ops": steps}}, file)
    return path


def shown(policy, pixels, crop):
    """What the model gets, as `[H, W, 3]` pixels."""
    inputs = []

    def model(x):
        inputs.extend(np.moveaxis(x.numpy(), 1, -1) * 255)
        return x.mean([2, 3])

    tta.Pipeline(model, policy, config=configured(crop))(pixels)
    return inputs


@pytest.mark.parametrize("crop", [7, 8])
@pytest.mark.parametrize("policy", ["five_crop", "wide_crop", "multiscale", tta.Rotate([10])])
def test_the_plain_view_is_the_toolkits_crop_and_all_have_its_size(policy, crop):
    pixels = photo("a.png", 12, 17)
    top, left = (12 - crop) // 2, (17 - crop) // 2
    plain, *others = shown(policy, pixels, crop)
    close(plain, pixels[top : top + crop, left : left + crop], 1e-3)
    assert {x.shape for x in others} == {plain.shape}


def test_other_views_see_what_the_crop_leaves_out():
    pixels = photo("a.png", 16, 16)
    _, corner, *_ = shown("five_crop", pixels, 14)
    close(corner, pixels[:14, :14], 1e-3)
    close(shown("wide_crop", pixels, 14)[2], cv2.resize(pixels.astype("f4"), (14, 14)), 0.01)
    assert any(
        x.shape == pixels.shape and np.allclose(x, pixels) for x in shown("candidate", pixels, 14)
    )


@pytest.mark.parametrize("policy", ["ten_crop", "five_crop:8"])
def test_a_crop_that_is_given_as_an_option_is_as_a_configs(policy):
    pixels, model = photo("a.png", 12, 16), Recorder(models.LeftColour())
    by_option = tta.Pipeline(model, policy, task="classify", mean=0, std=1, crop=8)(pixels)
    assert {shape[2:] for shape in model.shapes} == {(8, 8)}
    corners = [(0, 0), (4, 0), (4, 8), (0, 8), (2, 4)]
    crops = [pixels[top : top + 8, left : left + 8] for top, left in corners]
    seen = [crop if policy == "ten_crop" else crop[:, :4] for crop in crops]
    close(by_option.scores, np.mean(seen, (0, 1, 2)) / 25.5)


def test_a_scale_after_a_crop_zooms_for_a_model_of_one_size():
    save(models.LeftColour(), "model/model", [None, 3, 8, 8])
    configured(8, "model/inference.yml")
    pixels, zooms = photo("a.png", 12, 16), [tta.FiveCrops(8, 8), tta.Zoom([1, 1.25])]
    scaled = tta.Pipeline("model", "five_crop+multiscale:1,1.25")(pixels)
    close(scaled.scores, tta.Pipeline("model", zooms)(pixels).scores)


def test_every_member_sees_the_views_from_before_its_crop():
    for folder in ("first", "second"):
        save(models.LeftColour(), f"{folder}/model")
        configured(8, f"{folder}/inference.yml")
    pixels = photo("a.png", 12, 16)
    alone = tta.Pipeline("first", "ten_crop")(pixels).scores
    close(tta.Pipeline(["first", "second"], "ten_crop")(pixels).scores, alone)
    patta("export", "first", "--also", "second", "--tta", "ten_crop", "--out", "both")
    close(tta.Pipeline("both", "none")(pixels).scores, alone)


def labelled_folders(count=40):
    """The class shows at the left edge, which the crop cuts off, and each folder is one scene."""
    lines = []
    for index in range(count):
        pixels = photo(f"images/{index // 4}/{index}.png", 16, 16, seed=index)
        pixels[:, :4] = 255 * np.eye(3, dtype="uint8")[index % 3]
        write(f"images/{index // 4}/{index}.png", pixels)
        lines.append(f"images/{index // 4}/{index}.png {index % 3}")
    with open("val.txt", "w") as file:
        file.write("\n".join(lines))


def test_the_command_tunes_by_cost_and_its_policy_is_used_as_it_was_judged():
    labelled_folders()
    save(models.LeftColour(), "model/model")
    configured(8, "model/inference.yml")
    patta("evaluate", "model", "val.txt", "--tta", "none", "--out", "plain.json")
    tune = ["tune", "model", "val.txt", "--group-by-folder", "--suggestions", "plain.json"]
    run = patta(*tune, "--max-cost", 1, "--out", "policy.json", "--report", "tuning.json")
    assert "40 images in 10 groups" in run.out
    patta("evaluate", "model", "val.txt", "--tta", "policy.json", "--out", "tuned.json")
    plain, tuning, tuned = (
        json.loads(Path(f"{name}.json").read_text()) for name in ("plain", "tuning", "tuned")
    )
    assert plain["score"] == tuning["baseline"] == tuned["baseline"] < 0.6
    assert (tuning["score"], tuned["score"], tuned["cost"]) == (1, 1, 1)
    assert "budget=1.5" in patta(*tune, "--budget", 1.5, "--out", "frugal.json").out
    assert "not a report" in patta(*tune[:-1], "policy.json", "--out", "x.json", status=1).err


@pytest.mark.parametrize("policy", ["ten_crop", "wide_crop"])
def test_an_export_cuts_its_views_from_the_whole_image(policy):
    save(models.LeftColour(), "model/model", [None, 3, 8, 8])
    configured(8, "model/inference.yml")
    patta("export", "model", "--tta", policy, "--out", "exported")
    exported, original = tta.Pipeline("exported", "none"), tta.Pipeline("model", policy)
    for pixels in (photo("a.png", 12, 18), photo("b.png", 13, 17)):
        close(exported(pixels).scores, original(pixels).scores)


def test_an_export_of_one_size_gets_a_config_that_crops_to_it():
    save(models.LeftColour(), "model/model", [None, 3, 8, 8])
    configured(8, "model/inference.yml")
    patta("export", "model", "--tta", "ten_crop", "--size", "10x12", "--out", "exported")
    pixels = photo("a.png", 14, 18)
    close(
        tta.Pipeline("exported", "none")(pixels).scores,
        tta.Pipeline("model", "ten_crop")(pixels[2:12, 3:15]).scores,
    )


def test_members_with_different_crops_share_only_what_needs_no_more():
    for side in (8, 6):
        save(models.LeftColour(), f"{side}/model")
        configured(side, f"{side}/inference.yml")
    assert tta.Pipeline(["8", "6"], "hflip")(photo("a.png")).scores.shape == (3,)
    with pytest.raises(ValueError, match="differ in their centre crops"):
        tta.Pipeline(["8", "6"], "ten_crop")


def test_tune_leaves_out_the_whole_image_for_a_model_of_the_crops_size():
    save(models.LeftColour(), "model/model", [None, 3, 8, 8])
    configured(8, "model/inference.yml")
    for index in range(6):
        photo(f"images/{index % 3}/{index}.png", seed=index)
    tuned = tta.tune(tta.Pipeline("model", "candidate"), "images", progress=False)
    assert "whole image" in tuned.tuning.left_out
