"""Writes the tests' model in Paddle 2's format. Run it with Paddle 2.6."""

import zlib  # noqa: F401
from pathlib import Path

import paddle
from paddle import nn


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        constant = nn.initializer.Constant
        self.conv = nn.Conv2D(3, 1, 2, 2, weight_attr=constant(0.25), bias_attr=constant(1))

    def forward(self, x):
        return nn.functional.interpolate(self.conv(x), paddle.shape(x)[2:], mode="bilinear")


prefix = Path(__file__).parent / "paddle2/model"
paddle.jit.save(Net(), str(prefix), [paddle.static.InputSpec([None, 3, None, None])])
prefix.with_suffix(".pdiparams.info").unlink()

# Each operator records the paths of the code that made it.
path = prefix.with_suffix(".pdmodel")
program = paddle.base.proto.framework_pb2.ProgramDesc.FromString(path.read_bytes())
for op in program.blocks[0].ops:
    for attribute in op.attrs:
        if attribute.name == "op_callstack":
            del attribute.strings[:]
path.write_bytes(program.SerializeToString())
