"""Trained ImageNet classifiers from Hugging Face, as Paddle Layers."""

import sys
import tempfile

import numpy as np
from safetensors.numpy import load_file

from benchmarks.vit import ViT
from examples.resnet18 import downloaded, resnet18
from patta.arrays.compat import paddle


def resnet50():
    weights = load_file(downloaded("timm/resnet50.a1_in1k"))
    model = paddle.vision.models.resnet50()
    for name, tensor in model.state_dict().items():
        value = weights[name.replace("_mean", "running_mean").replace("_variance", "running_var")]
        tensor.set_value(value.T.copy() if name == "fc.weight" else value)
    model.eval()
    return model


MODELS = {"resnet18": resnet18, "resnet50": resnet50, "vit": ViT}


def ten_crops_on_openvino(model):
    """What users would write by hand for one `[3, 256, 256]` image, in fp32."""
    sys.modules["openvino.tools.ovc"] = None  # Importing that part sends a usage report.
    import openvino

    with tempfile.TemporaryDirectory() as folder, paddle.pir_utils.OldIrGuard():
        spec = paddle.static.InputSpec([10, 3, 224, 224], "float32")
        paddle.jit.save(model, f"{folder}/model", input_spec=[spec])
        options = {"INFERENCE_PRECISION_HINT": "f32"}
        compiled = openvino.Core().compile_model(f"{folder}/model.pdmodel", "CPU", options)
    corners = [(0, 0), (0, 32), (32, 0), (32, 32), (16, 16)]

    def predict(image):
        crops = [
            x[:, y : y + 224, i : i + 224] for x in (image, image[..., ::-1]) for y, i in corners
        ]
        return compiled(np.stack(crops))[0].mean(0)

    return predict
