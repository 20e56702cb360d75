"""A policy file runs the members of an ensemble that `tune` chose, and no others."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from cli_support import PLAIN, LeftColour, contents, patta, photo
from support import SegNet, close, save

import patta as tta
from patta.arrays.compat import paddle
from patta.storing.policy_files import mark_of

FLAGS = ["--task", "classify", "--backend", "jit", *PLAIN]


class Wrong(paddle.nn.Layer):
    def forward(self, x):
        return x[:, :, :, :4].mean([2, 3]) * -30


def test_the_command_finds_the_chosen_models_in_any_order_and_place():
    save(Wrong(), "bad/model")
    save(LeftColour(), "good/model")
    for index in range(30):
        label = photo("scratch.png", seed=index)[:, :4].mean((0, 1)).argmax()
        photo(f"in/{label}/{index}.png", seed=index)
    patta("tune", "bad", "in", "--also", "good", "--tta", "hflip", *FLAGS, "--out", "p.json")
    shutil.copytree("good", "moved")

    patta("predict", "good", "in", "--tta", "none", *FLAGS, "--out", "right")
    tuned = ["in", "--tta", "p.json", "--backend", "jit", *PLAIN, "--overwrite", "--out", "out"]
    for models in (["bad", "--also", "good"], ["moved", "--also", "bad"], ["good"]):
        patta("predict", *models, *tuned)
        assert contents("out") == contents("right")
    assert "1 are not among those given" in patta("predict", "bad", *tuned, status=1).err
    patta("preview", "scratch.png", "--tta", "p.json")

    both = tta.Ensemble(map(tta.load_model, ["bad", "good"]), weights=[3, 1])
    loaded = tta.load_policy("p.json", both)
    assert loaded.model.models == both.models[1:]
    tta.save_policy(loaded, "again.json")
    assert Path("again.json").read_text() == Path("p.json").read_text()


def test_live_members_are_counted():
    images = np.random.default_rng(0).random((60, 3, 4, 8), "float32")
    labels = images[..., :4].mean((2, 3)).argmax(1)
    both = tta.Ensemble([Wrong(), LeftColour()])
    wrapper = tta.ClassificationTTAWrapper(both, tta.HorizontalFlip())
    tuned = tta.tune(wrapper, [(images, labels)])
    assert tuned.tuning.members == [1]
    tta.save_policy(tuned, "p.json")
    with pytest.raises(ValueError, match=r"tuned with 1 member.*given 2 model"):
        tta.load_policy("p.json", both)
    close(tta.load_policy("p.json", LeftColour())(images), tuned(images))

    tta.save_policy(wrapper, "untuned.json")
    assert "members" not in json.loads(Path("untuned.json").read_text())


def test_a_members_digest_is_that_of_its_file_of_weights():
    save(SegNet(), "net/model")
    digest = hashlib.sha256(Path("net/model.pdiparams").read_bytes()).hexdigest()
    assert mark_of(tta.load_model("net")) == digest[:16]
