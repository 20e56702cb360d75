"""Trained ImageNet classifiers from Hugging Face, as Paddle Layers."""

import sys
import tempfile

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from examples.resnet18 import MEAN, STD, resnet18
from patta.arrays.compat import paddle

nn = paddle.nn


def resnet50():
    weights = load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"))
    model = paddle.vision.models.resnet50()
    for name, tensor in model.state_dict().items():
        value = weights[name.replace("_mean", "running_mean").replace("_variance", "running_var")]
        tensor.set_value(value.T.copy() if name == "fc.weight" else value)
    model.eval()
    return model


class VisionTransformer(nn.Layer):
    """ViT-B/16, for 224 x 224 images with ImageNet's normalisation."""

    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2D(3, 768, 16, 16)
        self.token, self.places = (self.create_parameter([1, count, 768]) for count in (1, 197))
        block = nn.TransformerEncoderLayer(768, 12, 3072, 0, "gelu", normalize_before=True)
        block.norm1, block.norm2 = nn.LayerNorm(768, 1e-12), nn.LayerNorm(768, 1e-12)
        self.encoder = nn.TransformerEncoder(block, 12, nn.LayerNorm(768, 1e-12))
        self.head = nn.Linear(768, 1000)
        # It was trained on pixels in -1..1.
        self.register_buffer("gain", paddle.to_tensor(2 * STD[:, None, None]))
        self.register_buffer("shift", paddle.to_tensor(2 * MEAN[:, None, None] - 1))

    def forward(self, x):
        x = self.patches(x * self.gain + self.shift).flatten(2).transpose([0, 2, 1])
        x = paddle.concat([0 * x[:, :1] + self.token, x], 1) + self.places
        return self.head(self.encoder(x)[:, 0])


VIT_NAMES = {
    "patches": "vit.embeddings.patch_embeddings.projection",
    "token": "vit.embeddings.cls_token",
    "places": "vit.embeddings.position_embeddings",
    "encoder.layers": "vit.encoder.layer",
    "encoder.norm": "vit.layernorm",
    "head": "classifier",
    "self_attn.q_proj": "attention.attention.query",
    "self_attn.k_proj": "attention.attention.key",
    "self_attn.v_proj": "attention.attention.value",
    "self_attn.out_proj": "attention.output.dense",
    "linear1": "intermediate.dense",
    "linear2": "output.dense",
    "norm1": "layernorm_before",
    "norm2": "layernorm_after",
}


def vit():
    weights = load_file(hf_hub_download("google/vit-base-patch16-224", "model.safetensors"))
    model = VisionTransformer()
    for name, tensor in model.named_parameters():
        for ours, theirs in VIT_NAMES.items():
            name = name.replace(ours, theirs)
        tensor.set_value(weights[name].T.copy() if tensor.ndim == 2 else weights[name])
    model.eval()
    return model


MODELS = {"resnet18": resnet18, "resnet50": resnet50, "vit": vit}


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
