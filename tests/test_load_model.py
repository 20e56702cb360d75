import copy
import pickle
import re
import runpy
import shutil
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import paddle
import pytest
from packaging.requirements import Requirement
from paddle import nn
from support import PADDLE_3, Classifier, SegNet, close, eager, noise, save

import patta as tta
from patta.models.backends import settings

D4, FLIP = tta.aliases.d4_transform(), tta.aliases.hflip_transform()
PROGRAM = "model.json" if PADDLE_3 else "model.pdmodel"
PADDLE_2_MODEL = Path(__file__).parent / "data/paddle2"
both_backends = pytest.mark.parametrize("backend", ["auto", "jit"])
pytestmark = pytest.mark.filterwarnings("error:.*slower path")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    net = SegNet()
    return net, save(net, tmp_path_factory.mktemp("v1.2 模型") / "model").parent


@pytest.fixture
def folder(saved, tmp_path):
    return Path(shutil.copytree(saved[1], tmp_path / "copy"))


@both_backends
@pytest.mark.parametrize("name", ["", "model", PROGRAM, "model.pdiparams"])
def test_a_prefix_a_folder_or_a_file(saved, backend, name):
    net, folder = saved
    x = noise(2, 3, 17, 23)
    model = tta.load_model(folder / name if name else str(folder), backend)
    close(tta.SegmentationTTAWrapper(model, D4)(x), tta.SegmentationTTAWrapper(net, D4)(x))


@both_backends
def test_paddle_2s_format_runs_everywhere(backend):
    model = tta.load_model(PADDLE_2_MODEL, backend)
    x = paddle.to_tensor(noise(2, 3, 6, 8))
    pooled = nn.functional.avg_pool2d(x, 2).sum(1, keepdim=True) + 1
    close(model(x).numpy(), nn.functional.interpolate(pooled, (6, 8), mode="bilinear"))


class TwoByTwo(nn.Layer):
    def forward(self, image, gain):
        return {"mask": image * gain.unsqueeze([2, 3]), "label": image.mean([2, 3])}


@both_backends
def test_several_inputs_and_named_outputs_without_weights(tmp_path, backend):
    prefix = save(
        TwoByTwo(), tmp_path / "model", [None, 3, None, None], [None, 3], names=["image", "gain"]
    )
    model = tta.load_model(prefix, backend, output_names=["mask", "label"])
    x, gain = noise(2, 3, 4, 5), noise(2, 3)
    wrapper = tta.TTAWrapper(model, D4, {"mask": tta.Mask(), "label": tta.Label()})
    for result in (wrapper(x, paddle.to_tensor(gain)), wrapper(x, gain=tta.PerSample(gain))):
        close(result["mask"], x * gain[..., None, None])
        close(result["label"], x.mean((2, 3)))
    with pytest.raises(TypeError, match=r"\['image', 'gain'\]"):
        wrapper(x)
    with pytest.raises(ValueError, match="2 distinct"):
        tta.load_model(prefix, backend, output_names=["mask"])


def test_many_outputs_keep_their_order(tmp_path):
    class Many(nn.Layer):
        def forward(self, x):
            return [x * float(i) for i in range(2, 14)]

    outputs = tta.load_model(save(Many(), tmp_path / "model", [1]))(np.ones(1, "float32"))
    assert [y.item() for y in outputs] == list(range(2, 14))


def test_a_graph_that_paddle_inference_refuses_still_runs(tmp_path):
    x = noise(1, 3, 4, 5)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*slower path")
        close(tta.load_model(save(nn.Identity(), tmp_path / "model"))(x), x)


class Baked(nn.Layer):
    def forward(self, x):
        return x.reshape([x.shape[0], -1]).reshape([x.shape[0], 1, 4, 8]) * 2


@both_backends
@pytest.mark.parametrize("batch", [1, 2])
def test_a_fixed_shape_is_served_or_refused(tmp_path, backend, batch):
    model = tta.load_model(save(Baked(), tmp_path / "model", [batch, 1, 4, 8]), backend)
    x = noise(3, 1, 4, 8)
    close(tta.SegmentationTTAWrapper(model, tta.aliases.flip_transform())(x), 2 * x)
    with pytest.raises(
        ValueError, match=r"4 view.*Rotate90\(90\).*HorizontalFlip \+ Rotate90\(270\).*Zoom"
    ):
        tta.SegmentationTTAWrapper(model, D4)(x)
    with pytest.raises(ValueError, match=f"saved for {batch} x 1 x 4 x 8"):
        model(paddle.ones([batch, 1, 8, 4]))


def test_the_shape_check_can_be_lifted(tmp_path):
    net, x = Classifier(), noise(1, 3, 9, 12)
    prefix = save(net, tmp_path / "model", [None, 3, 8, 8])
    close(tta.load_model(prefix, check_shape=False)(x), eager(net, x))


@both_backends
@pytest.mark.parametrize("name", [PROGRAM, "model.pdiparams"])
def test_every_cut_of_a_file_is_named(folder, name, backend):
    content = (folder / name).read_bytes()
    for length in [*range(0, len(content) - 8, len(content) // 40), len(content) - 4]:
        (folder / name).write_bytes(content[:length])
        with pytest.raises(ValueError, match=name):
            tta.load_model(folder / "model", backend)


def test_missing_and_foreign_weights(folder, tmp_path):
    (folder / "model.pdiparams").unlink()
    with pytest.raises(FileNotFoundError, match=r"model\.pdiparams is missing"):
        tta.load_model(folder)
    for other in (SegNet(classes=5), Classifier()):
        shutil.copy(f"{save(other, tmp_path / 'other')}.pdiparams", folder / "model.pdiparams")
        with pytest.raises(ValueError, match="does not belong"):
            tta.load_model(folder)


def test_paths_that_are_no_single_model(folder, tmp_path):
    (folder / "labels.json").write_text("{}")
    assert tta.load_model(folder).saved.path.name == PROGRAM
    save(Classifier(), folder / "second")
    with pytest.raises(ValueError, match="several models"):
        tta.load_model(folder)
    with pytest.raises(FileNotFoundError, match="holds no saved model"):
        tta.load_model(tmp_path)
    (tmp_path / "net.pdparams").touch()
    with pytest.raises(FileNotFoundError, match=r"paddle\.jit\.save"):
        tta.load_model(tmp_path / "net")


@pytest.fixture
def paddle_1_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("old").mkdir()
    shutil.copy(PADDLE_2_MODEL / "model.pdmodel", "old/__model__")
    return Path("old")


@pytest.mark.parametrize("name", ["", "__model__", "__params__"])
def test_paddle_1s_format_is_named_with_the_way_that_works(paddle_1_folder, name):
    shutil.copy(PADDLE_2_MODEL / "model.pdiparams", paddle_1_folder / "__params__")
    with pytest.raises(ValueError, match=r"Paddle 1's format\. Rename") as refusal:
        tta.load_model(paddle_1_folder / name)
    for old, new in re.findall(r"(__\w+) to (model\.\w+)", str(refusal.value)):
        (paddle_1_folder / old).rename(paddle_1_folder / new)
    close(
        tta.load_model(paddle_1_folder, "jit")(paddle.ones([1, 3, 2, 2])), np.full((1, 1, 2, 2), 4)
    )


def test_paddle_1s_format_with_a_file_for_each_weight(paddle_1_folder):
    with pytest.raises(ValueError, match=r"Paddle 1's format.*Paddle 2\.6") as refusal:
        tta.load_model(paddle_1_folder)
    if PADDLE_3:
        return
    for name, value in tta.load_model(PADDLE_2_MODEL).saved.parameters().items():
        tensor = paddle.to_tensor(value.copy())
        paddle.save(tensor.get_tensor(), str(paddle_1_folder / name), use_binary_format=True)
    exec(str(refusal.value).split("\n\n")[1], {"paddle": paddle})
    close(tta.load_model("joined", "jit")(paddle.ones([1, 3, 2, 2])), np.full((1, 1, 2, 2), 4))


def test_paddle_3_0_cannot_be_installed(monkeypatch):
    declared = {}
    monkeypatch.setattr("setuptools.setup", declared.update)
    runpy.run_path(str(Path(__file__).parents[1] / "setup.py"))
    for extra in ("cpu", "gpu"):
        wanted = map(Requirement, declared["extras_require"][extra])
        versions = next(x.specifier for x in wanted if x.name.startswith("paddlepaddle"))
        assert list(versions.filter(["2.6.1", "2.6.2", "3.0.0", "3.1.1"])) == ["2.6.2", "3.1.1"]


@pytest.mark.skipif(PADDLE_3, reason="Paddle 3 reads both formats")
def test_paddle_3s_format_is_refused_on_paddle_2(tmp_path):
    (tmp_path / "model.json").write_text('{"base_code": {}}')
    with pytest.raises(ValueError, match="Paddle 3's format"):
        tta.load_model(tmp_path)


def test_the_files_may_go_and_the_model_may_be_copied(saved, folder):
    model, x = tta.load_model(folder), noise(1, 3, 8, 8)
    shutil.rmtree(folder)
    close(copy.deepcopy(model)(x), eager(saved[0], x))


def test_threads_get_their_own_results(saved):
    net, folder = saved
    model, images = tta.load_model(folder), [noise(1, 3, 8 + i, 30 - i, seed=i) for i in range(24)]
    with ThreadPoolExecutor(4) as pool:
        for x, result in zip(images, list(pool.map(model, images))):
            close(result, eager(net, x))


def test_raw_pixels_and_a_wrong_layout_are_refused(saved):
    model, x = tta.load_model(saved[1]), noise(2, 8, 8, 3)
    with pytest.raises(TypeError, match="normalise"):
        model(np.zeros((1, 3, 8, 8), "uint8"))
    for layout in ("NCHW", "NHWC"):
        with pytest.raises(ValueError, match=r"2 x 8 x 8 x 3.*any x 3 x any x any.*layout"):
            tta.SegmentationTTAWrapper(model, FLIP, data_format=layout)(x)


def test_strided_and_float64_input(saved):
    net, folder = saved
    model, x = tta.load_model(folder), noise(1, 3, 9, 12)
    turned = paddle.to_tensor(x).transpose([0, 1, 3, 2])
    close(model(turned), eager(net, x.swapaxes(2, 3).copy()))
    close(model(x.astype("float64")), eager(net, x))


@pytest.mark.parametrize("threads", [1, 2])
def test_an_input_that_cannot_run_does_not_cost_the_fast_path(tmp_path, threads):
    class Halves(nn.Layer):
        def forward(self, x):
            return x + nn.functional.interpolate(nn.functional.max_pool2d(x, 2), scale_factor=2)

    net, x = Halves(), noise(1, 3, 8, 8)
    model = tta.load_model(save(net, tmp_path / "model"), threads=threads)
    model(x)
    with pytest.raises(ValueError, match="pad_to_multiple"):
        model(noise(1, 3, 9, 9))
    close(model(x), eager(net, x))
    assert model.backend == "openvino"


def test_gradients_need_the_jit_backend(saved):
    with pytest.raises(ValueError, match='backend="jit"'):
        tta.SegmentationTTAWrapper(tta.load_model(saved[1]), FLIP, differentiable=True)
    gradients = []
    for model in (saved[0], tta.load_model(saved[1], "jit")):
        x = paddle.to_tensor(noise(1, 3, 8, 8), stop_gradient=False)
        tta.SegmentationTTAWrapper(model, FLIP, differentiable=True)(x).sum().backward()
        gradients.append(x.grad)
    close(*gradients)


def test_a_loaded_layer_in_train_mode(saved):
    net, folder = saved
    layer, x = paddle.jit.load(str(folder / "model")), noise(2, 3, 8, 8)
    layer.train()
    close(tta.SegmentationTTAWrapper(layer, FLIP)(x), tta.SegmentationTTAWrapper(net, FLIP)(x))
    assert layer.training


@pytest.mark.skipif(not settings.has_bf16(), reason="needs a CPU with bfloat16")
def test_bf16_is_close_but_not_equal(saved):
    net, folder = saved
    x = noise(1, 3, 32, 32)
    error = np.abs(tta.load_model(folder, precision="bf16")(x).numpy() - eager(net, x).numpy())
    assert 1e-5 < error.max() < 0.05


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "onnx"}, "backend"),
        ({"device": "gpu:99"}, "GPU"),
        *([] if paddle.is_compiled_with_cuda() else [({"device": "gpu"}, "0 GPU")]),
        ({"device": "cpu", "precision": "fp16"}, "needs a GPU"),
        ({"threads": 0}, "threads"),
        ({"backend": "jit", "threads": 2}, "do not apply"),
    ],
)
def test_bad_options(saved, options, message):
    with pytest.raises(ValueError, match=message):
        tta.load_model(saved[1], **options)


def test_no_setting_of_paddles_changes(saved):
    flags = paddle.base.framework._global_flags()
    names = flags.keys()
    before = [flags[name] for name in names]
    tta.load_model(saved[1])(noise(1, 3, 8, 8))
    assert [flags[name] for name in names] == before


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "atol"), [("fp32", 5e-3), ("fp16", 5e-2)])
def test_on_a_gpu(saved, precision, atol):
    net, x = saved[0], noise(2, 3, 17, 23)
    model = tta.load_model(saved[1], device="gpu", precision=precision)
    result = tta.SegmentationTTAWrapper(model, D4)(paddle.to_tensor(x))
    assert result.place.is_gpu_place()
    close(result, tta.SegmentationTTAWrapper(net, D4)(x), atol=atol)


def test_a_cpu_gets_batches_of_a_size_that_suits_it(saved):
    model, batches = tta.load_model(saved[1], device="cpu"), []
    model.register_forward_pre_hook(lambda layer, inputs: batches.append(len(inputs[0])))
    x = noise(11, 3, 224, 224)
    close(tta.SegmentationTTAWrapper(model, FLIP)(x), tta.SegmentationTTAWrapper(saved[0], FLIP)(x))
    tta.SegmentationTTAWrapper(model, D4)(x[:1])
    assert batches == [3, 4, 4, 3, 4, 4, 4, 4]


def test_code_in_a_models_notes_is_never_run(folder, tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (folder / "model.pdiparams.info").write_bytes(pickle.dumps(Touch()))
    assert tta.load_model(folder, "jit")(paddle.ones([1, 3, 8, 8])).shape[1] == 4
    assert not (tmp_path / "ran").exists()


def test_a_layer_in_place_of_a_path_points_to_accelerate():
    with pytest.raises(TypeError, match=r"not SegNet\..*accelerate"):
        tta.load_model(SegNet())


@pytest.fixture
def devices(monkeypatch):
    """Pretends that there is an NPU, and lists each device that has been the current one."""
    history = ["cpu"]
    monkeypatch.setattr(paddle.device, "get_all_custom_device_type", lambda: ["npu"])
    monkeypatch.setattr(paddle, "get_device", lambda: history[-1])
    monkeypatch.setattr(paddle, "set_device", history.append)
    return history


def test_another_accelerator_runs_the_jit_layer_on_that_device(saved, devices, monkeypatch):
    (net, folder), x, moves = saved, noise(1, 3, 8, 8), []
    monkeypatch.setattr(paddle.Tensor, "to", lambda x, device: moves.append(device) or x)
    model = tta.load_model(folder, device="npu:0")
    assert (model.backend, devices) == ("jit", ["cpu", "npu:0", "cpu"])
    close(tta.SegmentationTTAWrapper(model, FLIP)(x), tta.SegmentationTTAWrapper(net, FLIP)(x))
    assert devices[3:] == moves == ["npu:0", "cpu"] * 2
    with pytest.raises(ValueError, match="a Paddle that is built for it"):
        tta.load_model(folder, device="mlu:0")


def test_options_are_checked_when_another_accelerator_is_current(saved, devices):
    paddle.set_device("npu:0")
    assert tta.load_model(saved[1]).backend == "jit"
    for precision in ("nonsense", "fp16"):
        with pytest.raises(ValueError, match="precision"):
            tta.load_model(saved[1], precision=precision)


def test_paddle_is_given_ascii_paths_only_as_it_needs_on_windows(saved, tmp_path, monkeypatch):
    (net, folder), x, paths = saved, noise(1, 3, 8, 8), []

    def spy(module, name, position):
        real = getattr(module, name)
        monkeypatch.setattr(
            module,
            name,
            lambda *args, **named: paths.append(args[position]) or real(*args, **named),
        )

    for name in ("用户", "Public"):
        (tmp_path / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "用户"))
    monkeypatch.setenv("PUBLIC", str(tmp_path / "Public"))
    spy(paddle.jit, "save", 1)
    spy(paddle.jit, "load", 0)
    spy(paddle.inference, "Config", 0)
    expected = eager(net, x)
    close(tta.load_model(folder, "inference")(x), expected)
    close(tta.accelerate(net)(x), expected)
    exported = tta.export(tta.SegmentationTTAWrapper(net, FLIP), tmp_path / "用户/模型", x.shape)
    assert exported.is_file()
    assert paths
    assert all(path.isascii() for path in paths)
    assert not list((tmp_path / "Public").iterdir())
