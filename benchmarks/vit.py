"""Google's trained ViT-B/16 as a Paddle Layer. Its positions fix the input at 224 x 224."""

from safetensors.numpy import load_file

from examples.resnet18 import MEAN, STD, downloaded
from patta.arrays.compat import paddle

F = paddle.nn.functional
WIDTH, HEADS, BLOCKS, TOKENS = 768, 12, 12, 197


class ViT(paddle.nn.Layer):
    """It takes images with ImageNet's mean and deviation, as the ResNets do."""

    def __init__(self):
        super().__init__()
        stored = load_file(downloaded("google/vit-base-patch16-224"))
        stored["scale"] = 2 * STD.reshape(3, 1, 1)
        stored["shift"] = 2 * MEAN.reshape(3, 1, 1) - 1
        for name, value in stored.items():
            value = value.T.copy() if value.ndim == 2 else value
            parameter = self.create_parameter(value.shape, is_bias=True)
            parameter.set_value(value)
            self.add_parameter(name.replace(".", "_"), parameter)
        self.eval()

    def stored(self, name):
        return getattr(self, name.replace(".", "_"))

    def linear(self, x, name):
        return F.linear(x, self.stored(f"{name}.weight"), self.stored(f"{name}.bias"))

    def norm(self, x, name):
        weight, bias = self.stored(f"{name}.weight"), self.stored(f"{name}.bias")
        return F.layer_norm(x, [WIDTH], weight, bias, 1e-12)

    def heads(self, x, name):
        return self.linear(x, name).reshape([-1, TOKENS, HEADS, 64]).transpose([0, 2, 1, 3])

    def attention(self, x, name):
        query = self.heads(x, f"{name}.attention.query")
        key = self.heads(x, f"{name}.attention.key")
        value = self.heads(x, f"{name}.attention.value")
        mixed = F.softmax(paddle.matmul(query, key, transpose_y=True) / 8) @ value
        joined = mixed.transpose([0, 2, 1, 3]).reshape([-1, TOKENS, WIDTH])
        return self.linear(joined, f"{name}.output.dense")

    def forward(self, x):
        name = "vit.embeddings.patch_embeddings.projection"
        weight, bias = self.stored(f"{name}.weight"), self.stored(f"{name}.bias")
        patches = F.conv2d(x * self.scale + self.shift, weight, bias, stride=16)
        x = patches.flatten(2).transpose([0, 2, 1])
        x = paddle.concat([0 * x[:, :1] + self.stored("vit.embeddings.cls_token"), x], 1)
        x = x + self.stored("vit.embeddings.position_embeddings")
        for block in range(BLOCKS):
            name = f"vit.encoder.layer.{block}"
            x = x + self.attention(self.norm(x, f"{name}.layernorm_before"), f"{name}.attention")
            wide = self.linear(
                self.norm(x, f"{name}.layernorm_after"), f"{name}.intermediate.dense"
            )
            x = x + self.linear(F.gelu(wide), f"{name}.output.dense")
        return self.linear(self.norm(x, "vit.layernorm")[:, 0], "classifier")
