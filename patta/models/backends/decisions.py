"""Shows the scores behind a model's decisions, so that a trial has something to compare.

On noise, a trained detector finds no box and a segmenter one class, however wrong the engine is.
"""

from __future__ import annotations

from .. import graph, programs
from ..files import SavedModel

# The operators that decide, and the inputs that they go by.
_IN_JSON = {"1.argmax": 1, "1.multiclass_nms3": 2, "1.matrix_nms": 2}
_IN_PDMODEL = {
    "arg_max": ("X",),
    "multiclass_nms3": ("BBoxes", "Scores"),
    "matrix_nms": ("BBoxes", "Scores"),
}


def shown(saved: SavedModel) -> SavedModel:
    """The same model, with those scores as further outputs after its own."""
    deciders = saved.program.operators & {*_IN_JSON, *_IN_PDMODEL}
    # Two-stage detectors loop over proposals, whose order rounding can change.
    if not deciders or saved.program.has_branches:
        return saved
    return saved.with_program((_in_json if saved.is_json else _in_pdmodel)(saved.content))


def _in_json(content: bytes) -> bytes:
    program = graph.Graph(content)
    for op in list(program.main):
        for number in graph.inputs(op)[: _IN_JSON.get(op["#"], 0)]:
            program.add_output(number)
    return bytes(program)


def _in_pdmodel(content: bytes) -> bytes:
    program = programs.proto.ProgramDesc.FromString(content)
    ops = program.blocks[0].ops
    fetches = [op for op in ops if op.type == "fetch"]
    slots = [x for op in ops for x in op.inputs if x.parameter in _IN_PDMODEL.get(op.type, ())]
    names = {x.arguments[0] for x in slots} - {op.inputs[0].arguments[0] for op in fetches}
    for position, name in enumerate(sorted(names), len(fetches)):
        fetch = ops.add()
        fetch.CopyFrom(fetches[0])
        fetch.inputs[0].arguments[0] = name
        next(entry for entry in fetch.attrs if entry.name == "col").i = position
    return program.SerializeToString()
