"""How a back end earns trust, and the graphs on which trusting one blindly went wrong."""

import importlib.util
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from dataclasses import replace
from functools import partial

import numpy as np
import paddle
import pytest
from differential import Link, compare, loaded, with_statistics
from paddle import nn
from paddle.nn import functional as F
from paddle.vision import ops
from runtime_support import noting
from support import PADDLE_3, SegNet, close, eager, noise, save

import patta as tta
from patta.models.backends import background, candidates, fixed, inference, runtime
from patta.models.backends.agreement import agree
from patta.models.backends.settings import Settings, has_bf16
from patta.models.files import SavedModel

pytestmark = [pytest.mark.filterwarnings("error:.*slower path"), pytest.mark.usefixtures("cache")]
fast_backends = pytest.mark.parametrize("backend", ["openvino", "inference"])


@pytest.fixture(scope="module")
def segmenter(tmp_path_factory):
    net = SegNet()
    return net, save(net, tmp_path_factory.mktemp("segmenter") / "model")


def attention():
    def attend(x, query, key):
        rows = query(x).reshape([0, 0, -1]).transpose([0, 2, 1])
        return paddle.matmul(rows, key(x).reshape([0, 0, -1]))

    return Link(attend, nn.Conv2D(3, 8, 32, 32), nn.Conv2D(3, 8, 32, 32))


def shared_convolution():
    layers = nn.Conv2D(3, 4, 3, bias_attr=False), nn.BatchNorm2D(4), nn.BatchNorm2D(4)
    return with_statistics(Link(lambda x, conv, a, b: a(conv(x)) + b(conv(x * x)), *layers))


TRAPS = {
    "LeakyReLU": lambda: nn.Sequential(nn.Conv2D(3, 4, 3), nn.LeakyReLU(0.2)),
    "attention": attention,
    "shared convolution": shared_convolution,
}


@fast_backends
@pytest.mark.parametrize("name", TRAPS)
def test_graphs_that_paddles_fusions_get_wrong(tmp_path, name, backend, recwarn):
    net = TRAPS[name]()
    compare(net, loaded(net, tmp_path, backend), [(1, 3, 32, 32), (2, 3, 224, 224)])
    assert not recwarn or (name, backend) == ("shared convolution", "inference")


@fast_backends
def test_attention_in_a_live_layer(backend):
    net = attention()
    compare(net, tta.accelerate(net, backend=backend), [(1, 3, 32, 32), (1, 3, 224, 224)])


@pytest.mark.parametrize(
    "activation", [nn.Hardswish, nn.GELU, lambda: Link(lambda x: x * F.sigmoid(x))]
)
def test_an_activation_stays_after_its_max_pool(tmp_path, activation):
    net = nn.Sequential(nn.Conv2D(3, 8, 3), nn.MaxPool2D(2), activation())
    compare(net, loaded(net, tmp_path, "openvino"), [(1, 3, 32, 32)])


def test_an_lstm_loads(tmp_path):
    net, x = Link(lambda x, lstm: lstm(x)[0], nn.LSTM(4, 5)), noise(2, 7, 4)
    close(tta.load_model(save(net, tmp_path / "model", [None, None, 4]))(x), eager(net, x))


def use_factory(monkeypatch, factory, backend="openvino"):
    monkeypatch.setitem(candidates.FACTORIES, backend, lambda *_: factory)


def with_other_weights(saved, settings, shapes, original=candidates.FACTORIES["openvino"]):
    """As wrong as a predictor can be while it stays right on a blank image."""
    weights = saved.parameters()
    kernel = max(weights.values(), key=np.size)
    content = saved.weights.replace(kernel.tobytes(), (kernel * 1.02).tobytes())
    return original(replace(saved, weights=content), settings, shapes)


def test_a_wrong_predictor_is_passed_over_in_silence(tmp_path, monkeypatch):
    monkeypatch.setitem(candidates.FACTORIES, "openvino", with_other_weights)
    net = nn.Conv2D(3, 4, 3)
    model = loaded(net, tmp_path)
    compare(net, model, [(1, 3, 9, 9)])
    assert model.backend == "inference"


def test_the_slow_path_comes_with_a_warning(segmenter, monkeypatch):
    monkeypatch.setitem(candidates.FACTORIES, "openvino", with_other_weights)
    use_factory(monkeypatch, partial(int, "no number"), "inference")
    with pytest.warns(RuntimeWarning, match="slower path.*other numbers.*no number"):
        compare(segmenter[0], tta.load_model(segmenter[1]), [(1, 3, 9, 9)])


def test_auto_needs_no_openvino(segmenter, monkeypatch):
    monkeypatch.setattr(candidates, "find_spec", lambda name: None)
    model = tta.load_model(segmenter[1])
    compare(segmenter[0], model, [(1, 3, 9, 9)])
    assert model.backend == "inference"
    monkeypatch.setitem(sys.modules, candidates.OPENVINO_MODULE, None)
    with pytest.raises(ValueError, match="pip install openvino"):
        tta.load_model(segmenter[1], "openvino")(noise(1, 3, 9, 9))


QUIET = """
import sys
network = ("socket.connect", "socket.getaddrinfo")
sys.addaudithook(lambda event, _: event in network and sys.exit(event))
from patta.models.backends.openvino import predictor
assert "paddle" not in sys.modules
assert not [name for name in sys.modules if "telemetry" in name or "tools.ovc" in name]
"""


def test_openvino_is_loaded_without_its_usage_report(segmenter):
    subprocess.run([sys.executable, "-c", QUIET], check=True)
    assert tta.load_model(segmenter[1]).backend == "openvino"
    assert not [name for name in sys.modules if name.startswith("openvino_telemetry")]
    assert importlib.util.find_spec("openvino.tools.ovc")  # Still there for those who ask for it.


def test_a_size_that_only_the_model_knows(tmp_path):
    net = nn.Sequential(nn.Conv2D(3, 2, 5, 5), nn.Flatten(), nn.Linear(2 * 3 * 4, 3))
    model = loaded(net, tmp_path)
    compare(net, model, [(1, 3, 15, 20), (3, 3, 15, 20), (2, 3, 20, 15)])
    assert model.backend == "openvino"


def test_float64_is_not_narrowed(tmp_path):
    net = Link(lambda x: ((x.astype("float64") + 1e9) - paddle.full([1], 1e9, "float64")) * 2)
    close(loaded(net, tmp_path)(noise(1, 3, 4, 4)), noise(1, 3, 4, 4) * 2)


@pytest.mark.skipif(not PADDLE_3, reason="only a .json is judged operator by operator")
@pytest.mark.parametrize("shape", [[None, 3, None, None], [2, 3, 9, 301]])
def test_an_exported_flip_counts_in_float64_but_runs_on_openvino(shape, segmenter, tmp_path):
    views = tta.OneOf([tta.HorizontalFlip(), tta.Rotate90([90, 180])])
    wrapper = tta.SegmentationTTAWrapper(tta.load_model(segmenter[1]), views)
    model = tta.load_model(tta.export(wrapper, tmp_path, shape), "openvino")
    close(model(noise(2, 3, 9, 301)), wrapper(noise(2, 3, 9, 301)))


GUARDED = {
    "a sum": lambda x, bad: x + paddle.zeros([1]).reshape(1 + bad).sum(),
    "a term": lambda x, bad: x + paddle.zeros([1]).reshape(1 + bad),
    "the output": lambda x, bad: x.reshape(paddle.shape(x).astype("int32") + bad),
    "between reshapes": lambda x, bad: x.reshape(bad * 8 - 1).reshape(paddle.shape(x)),
}


@pytest.mark.parametrize("form", GUARDED)
def test_a_reshape_that_guards_a_graph_fails(tmp_path, form):
    def guarded(x):
        is_bad = paddle.logical_or(paddle.shape(x)[2:3] < 32, x.max().reshape([1]) > 100)
        return GUARDED[form](x, is_bad.astype("int32"))

    model, x = loaded(Link(guarded), tmp_path), noise(1, 3, 40, 9)
    for bad in (x[:, :, :24], x + 100) * 2:
        close(model(x), x)
        with pytest.raises(ValueError, match="cannot run on inputs of shape"):
            model(bad)


def compiled_widths(monkeypatch):
    """The width for which each predictor is made from now on. None is any."""
    return noting(monkeypatch, candidates.Candidate, "build", lambda *args: args[2][0][3])


def test_a_shape_that_keeps_coming_is_compiled_and_the_last_ones_are_kept(segmenter, monkeypatch):
    for name, value in {"PAYBACK": 0, "MIN_CALLS": 2, "KEPT_SHAPES": 2}.items():
        monkeypatch.setattr(fixed, name, value)
    net, model, widths = segmenter[0], tta.load_model(segmenter[1]), compiled_widths(monkeypatch)
    calls = [8, 8, 8, 9, 9, 10, 10, 9, 9, 8, 8]
    images = [noise(1, 3, 9, width, seed=i) for i, width in enumerate(calls)]
    for x in images:
        close(model(x), eager(net, x))
        background.wait()
    assert widths == [None, 8, 9, 10, 8]


@fast_backends
def test_a_predictor_does_not_gather_shapes_for_ever(segmenter, monkeypatch, backend):
    monkeypatch.setattr(runtime, "SHAPES_PER_PREDICTOR", 3)
    model = tta.load_model(segmenter[1], backend)
    assert model.backend == backend
    builds, counts = noting(monkeypatch, candidates.Candidate, "build", lambda *_: None), []
    for width in (8, 9, 10, 8, 11):
        close(model(noise(1, 3, 9, width)), eager(segmenter[0], noise(1, 3, 9, width)))
        counts.append(len(builds))
    assert counts == [1, 1, 1, 1, 2]


class Yolo(nn.Layer):
    def __init__(self, threshold):
        super().__init__()
        self.conv, self.threshold = nn.Conv2D(3, 2 * (5 + 3), 8, 8), threshold

    def forward(self, image, im_shape):
        anchors, size = [10, 14, 23, 27], im_shape.astype("int32")
        boxes, scores = ops.yolo_box(self.conv(image), size, anchors, 3, 0.2, 8, scale_x_y=1.1)
        return multiclass_nms(boxes, scores.transpose([0, 2, 1]), self.threshold)


@paddle.jit.not_to_static
def multiclass_nms(boxes, scores, threshold):
    """Paddle has this operator, but leaves its Python function to PaddleDetection."""
    options = {"score_threshold": threshold, "nms_top_k": 50, "keep_top_k": 20}
    options |= {"nms_threshold": 0.4, "normalized": False, "nms_eta": 1.0, "background_label": -1}
    if paddle.framework.in_dynamic_or_pir_mode():
        return paddle._C_ops.multiclass_nms3(boxes, scores, None, *options.values())[::2]
    helper = paddle.base.layer_helper.LayerHelper("multiclass_nms3")
    kinds = {"Out": "float32", "Index": "int32", "NmsRoisNum": "int32"}
    outputs = {name: helper.create_variable_for_type_inference(x) for name, x in kinds.items()}
    inputs = {"BBoxes": boxes, "Scores": scores}
    helper.append_op(type="multiclass_nms3", inputs=inputs, outputs=outputs, attrs=options)
    return outputs["Out"], outputs["NmsRoisNum"]


def detector(folder, threshold):
    net, shapes = Yolo(threshold), ([None, 3, None, None], [None, 2])
    return net, save(net, folder / "model", *shapes, names=["image", "im_shape"])


@fast_backends
@pytest.mark.parametrize("threshold", [0.3, 2.0])
def test_a_detector_with_boxes_and_with_none(tmp_path, backend, threshold):
    net, prefix = detector(tmp_path, threshold)
    model, inputs = tta.load_model(prefix, backend), (noise(2, 3, 40, 56) * 3, noise(2, 2) + 50)
    found, expected = model(*inputs), eager(net, *inputs)
    assert (len(expected[0]) > 0) == (threshold < 1)
    close(found[0], expected[0], atol=1e-4)
    close(found[1], expected[1])


def test_a_detector_is_loaded_from_the_cache_with_its_nms(tmp_path, monkeypatch):
    net, prefix = detector(tmp_path, 0.3)
    inputs = noise(2, 3, 40, 56) * 3, noise(2, 2) + 50
    tta.load_model(prefix, "openvino")(*inputs)
    monkeypatch.delattr(candidates.Candidate, "factory")  # So it cannot be compiled again.
    close(tta.load_model(prefix, "openvino")(*inputs)[0], eager(net, *inputs)[0], atol=1e-4)


def test_scores_that_nearly_tie_do_not_crash_the_nms(tmp_path):
    class Selects(nn.Layer):
        def forward(self, boxes, scores):
            return multiclass_nms(boxes, scores, 0.1)

    shapes = [1, 500, 4], [1, 80, 500]
    model = tta.load_model(save(Selects(), tmp_path / "model", *shapes))
    for seed in range(5):
        boxes = np.cumsum(noise(1, 500, 2, 2, seed=seed) * 90, 2).reshape(1, 500, 4)
        scores = 1 - noise(1, 80, 500, seed=seed) * 3e-6
        close(model(boxes, scores)[0], eager(Selects(), boxes, scores)[0], atol=0)
    assert model.backend == "openvino"


def test_a_detector_that_finds_nothing_in_noise_is_still_checked(tmp_path, monkeypatch):
    monkeypatch.setitem(candidates.FACTORIES, "openvino", with_other_weights)
    assert tta.load_model(detector(tmp_path, 2.0)[1]).backend == "inference"


def test_boxes_are_compared_as_sets():
    boxes = np.concatenate([np.full((30, 2), [3, 0.5], "float32"), noise(30, 4) * 99], 1)
    boxes[:20, 1] = 0.9
    assert agree([boxes[::-1]], [boxes], 1e-3)
    assert agree([boxes[:25]], [np.delete(boxes, range(20, 25), 0)], 1e-3)  # Ties at the cut.
    for change in ([1, 0, 0, 0, 0, 0], [0, 0.05, 0, 0, 0, 0], [0, 0, 0, 0, 2, 0]):
        assert not agree([boxes + np.float32(change)], [boxes], 1e-3)
    assert not agree([boxes[:15]], [boxes], 1e-3)


def test_an_output_that_is_not_asked_for_goes_to_no_earlier_array(tmp_path):
    saved = SavedModel.read(save(Link(lambda x: [x * 2, x * 3]), tmp_path / "model", [4]))
    predictor = candidates.Candidate("openvino", Settings(None, 1, "fp32")).factory(saved, [(4,)])()
    _, tripled = predictor([noise(4)], 2)
    predictor([noise(4) + 1], 1)
    close(tripled, noise(4) * 3)


def test_a_constant_output(tmp_path):
    net = Link(lambda x: [x * 2, paddle.full([2], 7.0)])
    close(loaded(net, tmp_path, "inference")(noise(1, 3, 4, 4))[1], [7, 7])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@fast_backends
@pytest.mark.parametrize(("live", "threads"), [(False, 2), (True, 1)])
def test_a_fork_while_another_thread_is_in_the_model(segmenter, backend, live, threads):
    net, x, stop = segmenter[0], noise(2, 3, 120, 120), threading.Event()
    build = partial(tta.accelerate, net) if live else partial(tta.load_model, segmenter[1])
    model = build(backend=backend, threads=threads)
    expected = model(x).numpy()

    def keep_busy():
        while not stop.is_set():
            model(x)

    def child():
        close(model(x), expected)
        close(tta.load_model(segmenter[1], "openvino")(x), expected)

    thread = threading.Thread(target=keep_busy)
    thread.start()
    children = [multiprocessing.get_context("fork").Process(target=child) for _ in range(2)]
    try:
        for process in children:
            process.start()
        for process in children:
            process.join(30)
        assert [process.exitcode for process in children] == [0, 0]
    finally:
        stop.set()
        thread.join()
        for process in children:
            process.kill()


class Recording:
    """Stands for the Config of another build of Paddle, and checks each call against this one's."""

    def __init__(self, lacks=()):
        self.calls, self.lacks = {}, lacks

    def __getattr__(self, name):
        if name in self.lacks or not hasattr(paddle.inference.Config, name):
            raise AttributeError(name)
        return lambda *args: self.calls.update({name: args})


def test_paddle_for_arm_has_no_onednn(segmenter):
    config = Recording(lacks=["set_mkldnn_cache_capacity"])
    inference.configure(config, SavedModel.read(segmenter[1]), Settings(None, 2, "fp32"), True)
    assert "enable_mkldnn" not in config.calls
    assert config.calls["switch_ir_optim"] == (True,)


@pytest.mark.parametrize(
    ("device", "current", "gpu"), [("gpu", "cpu", 3), ("gpu", "gpu:2", 2), ("gpu:1", "gpu:0", 1)]
)
def test_the_gpu_that_was_meant(segmenter, monkeypatch, device, current, gpu):
    monkeypatch.setenv("FLAGS_selected_gpus", "3")
    monkeypatch.setattr(paddle, "is_compiled_with_cuda", lambda: True)
    monkeypatch.setattr(paddle.base.core, "is_compiled_with_cuda", lambda: True)
    monkeypatch.setattr(paddle.device.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(paddle, "get_device", lambda: current)
    config, settings = Recording(), Settings.of(device, 1, "fp16")
    inference.configure(config, SavedModel.read(segmenter[1]), settings, True)
    assert config.calls["enable_use_gpu"][1:] == (gpu, paddle.inference.PrecisionType.Half)
    assert {candidate.backend for candidate in candidates.candidates_for(settings)} == {"inference"}


@pytest.mark.parametrize("mixes_images", [False, True])
def test_a_batch_is_halved_when_memory_runs_out(tmp_path, monkeypatch, mixes_images):
    net = Link(lambda x: x - x.mean([0, 1] if mixes_images else 1, keepdim=True))
    model, x, batches = loaded(net, tmp_path, "inference"), noise(7, 3, 4, 5), []
    run = inference.Inference.__call__

    def cramped(self, inputs, count):
        if len(inputs[0]) > 2:
            batches.append(len(inputs[0]))
            raise MemoryError("ResourceExhaustedError")
        return run(self, inputs, count)

    monkeypatch.setattr(inference.Inference, "__call__", cramped)
    if mixes_images:
        with pytest.raises(MemoryError):
            model(x)
        return
    for _ in range(2):
        close(model(x), eager(net, x))
    assert batches == [7, 4]


def test_a_nearest_resize_picks_paddles_pixels_at_every_size(tmp_path):
    net = Link(lambda x: F.interpolate(F.max_pool2d(x, 3, 3, 1), paddle.shape(x)[2:]))
    model = loaded(net, tmp_path, "openvino")
    compare(net, model, [(1, 3, 4, width) for width in range(70, 130)])


@pytest.mark.skipif(not has_bf16(), reason="needs a CPU with bfloat16")
def test_bf16_does_not_round_positions(tmp_path):
    net = Link(lambda x, conv: F.interpolate(conv(x), paddle.shape(x)[2:]), nn.Conv2D(3, 2, 3, 3))
    model, x = tta.load_model(save(net, tmp_path / "model"), precision="bf16"), noise(1, 3, 9, 1001)
    close(model(x), eager(net, x), atol=0.05)


@pytest.mark.skipif(not has_bf16(), reason="needs a CPU with bfloat16")
@pytest.mark.filterwarnings('ignore:.*runs in "fp32"')
def test_a_loop_in_bf16(tmp_path):
    class Loop(nn.Layer):
        def forward(self, x):
            for _ in range(paddle.shape(x)[0]):
                x = x * 2
            return x

    x = noise(3, 3, 4, 4)
    close(tta.load_model(save(Loop(), tmp_path / "model"), precision="bf16")(x), x * 8, atol=0.05)


# These end the sandbox. They come last, as a new one takes a second to import Paddle.


@pytest.mark.parametrize("factory", [os.abort, partial(time.sleep, 60), partial(int, "no number")])
def test_a_predictor_that_crashes_hangs_or_fails_harms_nothing(segmenter, monkeypatch, factory):
    use_factory(monkeypatch, factory)
    monkeypatch.setattr(candidates, "PATIENCE_SECONDS", 0.2)
    monkeypatch.setattr(candidates, "PATIENCE_FACTOR", 1)
    with pytest.raises(ValueError, match=r'cannot run on "openvino".*(crashed or hung|no number)'):
        tta.load_model(segmenter[1], "openvino")(noise(1, 3, 8, 8))


def test_a_predictor_that_is_slow_to_build_holds_no_call_up(segmenter, monkeypatch):
    model, x = tta.load_model(segmenter[1]), noise(1, 3, 9, 8)
    model(x)
    for name, value in {"PAYBACK": 0, "MIN_CALLS": 1}.items():
        monkeypatch.setattr(fixed, name, value)
    use_factory(monkeypatch, partial(time.sleep, 600))
    widths = noting(monkeypatch, candidates.Candidate, "prove", lambda *args: args[2][0][3])
    for _ in range(3):
        close(model(x), eager(segmenter[0], x))
    (thread,) = (thread for thread in threading.enumerate() if thread.name == "patta-compile")
    while thread.is_alive():
        candidates.SANDBOX.interrupt()
        thread.join(0.05)
    close(model(x), eager(segmenter[0], x))
    background.wait()
    assert widths == [8]
