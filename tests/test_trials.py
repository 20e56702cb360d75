"""What a trial can see, what is remembered of it, and when a model is compiled."""

import multiprocessing
import os
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import paddle
import pytest
from differential import Link
from paddle import nn
from paddle.nn import functional as F
from runtime_support import noting
from support import close, eager, noise, save

import patta as tta
from patta.models.backends import background, candidates, fixed, inference, proofs, runtime, sandbox
from patta.models.backends.agreement import agree
from patta.models.backends.settings import Settings
from patta.models.backends.trials import Trial, noise_like
from patta.models.files import SavedModel

pytestmark = [pytest.mark.filterwarnings("error:.*slower path"), pytest.mark.usefixtures("cache")]


def scaling_net(mode="reflect"):
    """It takes reflectances of 0..10,000, and its biases dwarf what an input of size 1 adds."""
    conv = nn.Conv2D(3, 4, 3)
    conv.weight.set_value(noise(4, 3, 3, 3) - 0.5)
    conv.bias.set_value(np.float32([50, 60, 70, 80]))
    return Link(lambda x, conv: conv(F.pad(x / 10_000, [1, 1, 1, 1], mode)), conv)


@pytest.fixture(scope="module")
def scaling(tmp_path_factory):
    return scaling_net(), save(scaling_net(), tmp_path_factory.mktemp("scaling") / "model")


@pytest.fixture
def trials_run(monkeypatch):
    """The shapes that each trial from now on is for."""
    return noting(monkeypatch, candidates.Candidate, "prove", lambda *args: args[2][0])


@pytest.fixture
def builds(monkeypatch):
    return noting(monkeypatch, candidates.Candidate, "build", lambda *args: args[2][0])


ANY = (None, 3, None, None)


def check(net, model, x):
    close(model(x), eager(net, x), atol=1e-4)


# What a trial can see


@pytest.fixture
def wrong_edges(tmp_path, monkeypatch):
    """OpenVINO repeats the edge that it should reflect. Paddle Inference is not tried."""
    wrong = SavedModel.read(save(scaling_net("replicate"), tmp_path / "wrong"))
    right = candidates.FACTORIES["openvino"]
    monkeypatch.setitem(candidates.FACTORIES, "openvino", lambda _, *rest: right(wrong, *rest))


@pytest.mark.usefixtures("wrong_edges")
@pytest.mark.parametrize("first", [None, 0, 1], ids=["at once", "after a blank", "after a dim one"])
def test_a_fault_that_only_shows_in_the_callers_range(scaling, first):
    if first is not None:
        tta.load_model(scaling[1], "openvino")(noise(1, 3, 9, 9) * first)
    with pytest.raises(ValueError, match="other numbers"):
        tta.load_model(scaling[1], "openvino")(noise(1, 3, 9, 9) * 10_000)


def test_a_larger_range_gets_one_more_trial(scaling, trials_run):
    model = tta.load_model(scaling[1])
    for factor in (0, 1, 10_000, 0, 1, 3_000, 20_000):
        check(scaling[0], model, noise(1, 3, 9, 9) * factor)
    assert trials_run == [ANY, ANY]


def test_a_trials_image_has_the_range_a_part_of_the_real_one_and_zeros(scaling):
    real = np.round(noise(1, 3, 40, 40) * 9_000 + 1_000)
    real[0, 0, 0, 0] = np.nan
    (image,) = noise_like(SavedModel.read(scaling[1]).program.inputs, [real])
    assert 9_000 < image.max() <= 10_000
    assert 0.05 < np.mean(image == 0) < 0.2
    assert 0.2 < np.mean(image == real) < 0.3


def test_agreement_is_measured_against_the_variation():
    maps = noise(1, 2, 8, 8) + np.float32([1000, -1000]).reshape(2, 1, 1)
    assert agree([maps * np.float32(1 + 1e-6)], [maps], 1e-3)
    assert not agree([maps[..., ::-1]], [maps], 1e-3)
    flat = np.full((1, 2, 8, 8), 7, "float32")
    assert agree([flat + 1e-6], [flat], 1e-3)


@pytest.mark.parametrize(
    ("found", "expected"), [(np.nan, -np.inf), (np.inf, -np.inf), (0, np.nan), (np.inf, 1)]
)
def test_one_infinity_or_nan_out_of_place_is_a_fault(found, expected):
    a, b = noise(1, 3, 40, 40), noise(1, 3, 40, 40)
    a[0, 0, 0, 0], b[0, 0, 0, 0] = found, expected
    assert agree([b], [b], 1e-3)
    assert not agree([a], [b], 1e-3)


def test_a_call_with_nan_or_infinity_runs_on_the_plain_operators(tmp_path):
    net = nn.Sequential(nn.Conv2D(3, 4, 3), nn.ReLU6(), nn.MaxPool2D(2))
    model = tta.load_model(save(net, tmp_path / "model"), "openvino")
    for special in (np.nan, 0.5, np.inf, -np.inf):
        x = noise(1, 3, 12, 12)
        x[0, 1, 5, 5] = special
        np.testing.assert_allclose(model(x).numpy(), eager(net, x), atol=1e-5)


# The sandbox


def test_patience_follows_the_plain_pass(scaling, monkeypatch):
    patience = noting(monkeypatch, sandbox.SANDBOX, "run", lambda *args: args[3])
    saved, x = SavedModel.read(scaling[1]), noise(1, 3, 9, 9)
    candidate = candidates.Candidate("openvino", Settings(None, 1, "fp32"))
    for seconds in (0.01, 60):
        candidate.prove(saved, [ANY], [Trial([x], [np.array(eager(scaling[0], x))])], seconds)
    assert patience[0] < 30 < 600 < patience[1]


def test_what_python_prints_as_it_starts_is_no_reply(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('Hello', end='')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    own = type(sandbox.SANDBOX)()
    try:
        assert own.run(partial(partial, np.repeat), [[7]], 2, 10).outputs[0].tolist() == [7, 7]
    finally:
        own.stop()


@pytest.mark.parametrize("is_exclusive", [True, False])
def test_a_gpu_that_allows_one_process_is_tried_in_this_one(scaling, monkeypatch, is_exclusive):
    def run(factory, calls, count, patience):
        if calls or is_exclusive:
            raise sandbox.Failure("It failed there.")

    monkeypatch.setattr(sandbox.SANDBOX, "run", run)
    monkeypatch.setattr(sandbox.SANDBOX, "stop", lambda: None)
    monkeypatch.setitem(candidates.FACTORIES, "inference", lambda *_: lambda: lambda x, count: x)
    candidate, x = candidates.Candidate("inference", Settings(0, 1, "fp32")), noise(1, 3, 9, 9)
    prove = partial(candidate.prove, SavedModel.read(scaling[1]), [ANY], seconds=0)
    if is_exclusive:
        prove([Trial([x], [x])])
    with pytest.raises(sandbox.Failure, match="other numbers" if is_exclusive else "failed there"):
        prove([Trial([x], [-x])])


def test_a_gpus_outputs_are_not_sent_back_to_it(scaling, monkeypatch):
    model = tta.load_model(scaling[1])
    model(noise(1, 3, 9, 9))
    model.runtime.settings = replace(model.runtime.settings, gpu=0)
    monkeypatch.setattr(paddle, "get_device", lambda: "gpu:0")
    assert isinstance(model.runtime(noise(1, 3, 9, 9))[0], np.ndarray)


# The cache


def forbid(monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail(f"{name} was called"))


@pytest.mark.parametrize("threads", [1, 2])
def test_a_second_run_neither_tries_nor_compiles(scaling, monkeypatch, builds, threads):
    x = noise(1, 3, 130, 130) * 10_000
    first = tta.load_model(scaling[1], threads=threads)(x)
    builds.clear()
    forbid(monkeypatch, sandbox.SANDBOX, "start")
    forbid(monkeypatch, inference.Plain, "__init__")
    forbid(monkeypatch, candidates.Candidate, "factory")
    model = tta.load_model(scaling[1], threads=threads)
    close(model(x), first, atol=0)
    assert (model.backend, builds) == ("openvino", [x.shape])
    check(scaling[0], model, x[:, :, 1:])
    assert builds == [x.shape, ANY]
    check(scaling[0], tta.load_model(scaling[1], threads=threads), x[..., 1:])


@pytest.mark.parametrize("threads", [1, 2])
def test_a_loaded_model_still_reports_errors(tmp_path, threads):
    prefix = save(Link(lambda x: x.reshape([0, 0, 0, -1, 2]).sum(-1)), tmp_path / "model")
    for _ in range(2):
        model = tta.load_model(prefix, "openvino", threads=threads)
        for width in (8, 10):
            model(noise(1, 3, 4, width))
        with pytest.raises(ValueError, match="cannot run on inputs"):
            model(noise(1, 3, 4, 9))


def test_other_weights_settings_or_versions_are_tried_anew(tmp_path, monkeypatch, trials_run):
    net, x = nn.Conv2D(3, 2, 1), noise(1, 3, 9, 9)

    def is_tried(**settings):
        trials_run.clear()
        check(net, tta.load_model(tmp_path / "model", **{"threads": 1, **settings}), x)
        return bool(trials_run)

    save(net, tmp_path / "model")
    assert [is_tried(), is_tried(), is_tried(threads=2)] == [True, False, True]
    weights, old = tmp_path / "model.pdiparams", net.weight.numpy()
    weights.write_bytes(weights.read_bytes().replace(old.tobytes(), (old * 2).tobytes()))
    net.weight.set_value(old * 2)
    assert is_tried()
    for module in (proofs, paddle, sys.modules["openvino"]):
        monkeypatch.setattr(module, "__version__", "99.0")
        assert is_tried()


def test_a_refusal_is_remembered_but_not_a_mishap(scaling, monkeypatch, trials_run):
    for factory, reason, count in (
        (partial(partial, int), "int", 2),
        (partial(int, "no number"), "no number", 1),
    ):
        monkeypatch.setitem(candidates.FACTORIES, "openvino", lambda *_, it=factory: it)
        trials_run.clear()
        for _ in range(2):
            with pytest.raises(ValueError, match=f'cannot run on "openvino".*{reason}'):
                tta.load_model(scaling[1], "openvino")(noise(1, 3, 9, 9))
        assert len(trials_run) == count


def test_a_damaged_or_unusable_cache_only_costs_time(scaling, cache, monkeypatch, trials_run):
    def run():
        check(scaling[0], tta.load_model(scaling[1], "openvino"), noise(1, 3, 9, 9) * 10_000)

    run()
    for suffix, count in ((".model", 1), (".proof", 2)):
        (file,) = cache.rglob(f"*{suffix}")
        file.write_bytes(file.read_bytes()[:-9])
        run()
        assert len(trials_run) == count
    monkeypatch.setenv("PATTA_CACHE_DIR", str(file))  # No folder can be made there.
    run()
    assert len(trials_run) == 3


@pytest.mark.skipif(os.name == "nt", reason="Windows makes up a home for any name")
def test_a_user_with_no_home_has_no_cache(scaling, monkeypatch, tmp_path):
    monkeypatch.setenv("PATTA_CACHE_DIR", "~no-such-user/cache")
    check(scaling[0], tta.load_model(scaling[1]), noise(1, 3, 9, 9))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("limit", "value"), [("KEPT_FILES", 1), ("KEPT_BYTES", 1000)])
def test_the_cache_is_bounded(scaling, cache, monkeypatch, limit, value):
    monkeypatch.setattr(proofs, limit, value)
    check(scaling[0], tta.load_model(scaling[1]), noise(1, 3, 9, 9))
    assert len(list(cache.glob("*/*"))) <= 1


# When a model is compiled


def test_the_first_size_is_compiled_at_once_and_new_ones_never(scaling, builds, monkeypatch):
    monkeypatch.setattr(runtime, "SHAPES_PER_PREDICTOR", 4)
    model = tta.load_model(scaling[1])
    for width in (130, 131, 132, 133, 130, 130):
        check(scaling[0], model, noise(1, 3, 130, width))
    assert builds == [ANY, (1, 3, 130, 130)]
    for width in (134, 130):
        check(scaling[0], model, noise(1, 3, 130, width))
    assert builds[2:] == [ANY]


def test_a_pipeline_whose_sizes_vary_does_not_compile_for_the_first(scaling, builds):
    image, options = np.full((130, 130, 3), 9, "uint8"), {"task": "depth", "mean": 0, "std": 1}
    tta.Pipeline(scaling[1], "none", resize_short=140, **options)(image)
    assert builds == [ANY]
    tta.Pipeline(tta.load_model(scaling[1], threads=1), "none", resize=140, **options)(image)
    assert builds[-1] == (1, 3, 140, 140)


def test_expected_sizes_are_compiled_when_they_first_come(scaling, builds):
    model = tta.load_model(scaling[1])
    model.runtime.expect([(9, 8), (9, 7)])
    for shape in ((1, 3, 130, 130), (2, 3, 9, 8), (2, 3, 9, 7), (1, 3, 9, 7)):
        check(scaling[0], model, noise(*shape))
    assert builds == [ANY, (2, 3, 9, 8), (2, 3, 9, 7)]
    check(scaling[0], model, noise(1, 3, 9, 7))
    background.wait()
    assert builds[3:] == [(1, 3, 9, 7)]


def test_a_fixed_shape_is_tried_too(scaling, monkeypatch, request):
    model, x = tta.load_model(scaling[1]), noise(1, 3, 130, 130) * 10_000
    model(x[..., :9])
    request.getfixturevalue("wrong_edges")
    check(scaling[0], model, x)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("calls", [0, fixed.MIN_CALLS], ids=["untried", "compiling"])
def test_a_forks_child_may_drop_what_its_parent_built(scaling, monkeypatch, calls):
    monkeypatch.setattr(fixed, "PAYBACK", 0)
    model, x = tta.load_model(scaling[1], threads=2), noise(1, 3, 9, 9)
    expected = eager(scaling[0], x)
    for _ in range(calls):
        model(x)

    def call_and_drop():
        runtime.SHAPES_PER_PREDICTOR = 0
        for _ in range(2):
            close(model(x), expected, atol=1e-4)

    child = multiprocessing.get_context("fork").Process(target=call_and_drop)
    child.start()
    child.join(30)
    child.kill()
    background.wait()
    assert child.exitcode == 0


EXITS = """
import functools, time
from patta.models.backends import background, sandbox
def job():
    try:
        sandbox.SANDBOX.run(functools.partial(time.sleep, 600), [], 0, 600)
    except sandbox.Mishap:
        print("ended")
background.Worker().start(job)
while sandbox.SANDBOX.process is None:
    time.sleep(0.01)
"""


def test_python_exits_cleanly_without_waiting_for_a_trial():
    done = subprocess.run([sys.executable, "-c", EXITS], capture_output=True, timeout=60)
    assert (done.returncode, done.stdout.strip(), done.stderr) == (0, b"ended", b"")
