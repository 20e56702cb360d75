"""The graphs that OpenVINO gets wrong in ways that a trial would seldom show."""

from __future__ import annotations

from .library import ov
from .nodes import Model

# Activations that fall somewhere, and the product from which OpenVINO would make one.
_NOT_RISING = {"Abs", "Gelu", "HSwish", "Mish", "Multiply", "PRelu", "Swish"}


def keep_pools_before_activations(model: Model) -> None:
    """OpenVINO swaps a max pool with any activation after it, unless the pool is an output too."""
    for pool in (x.output(0) for x in model.get_ops() if x.get_type_name() == "MaxPool"):
        if {x.get_node().get_type_name() for x in pool.get_target_inputs()} & _NOT_RISING:
            model.add_results([ov.op.Result(pool)])


def has_unsafe_sort(model: Model) -> bool:
    """These operators take scores that nearly tie for equal, which can crash their sort."""
    return any(x.get_type_name() in ("MatrixNms", "MulticlassNms") for x in model.get_ops())


def has_guard(model: Model) -> bool:
    """Whether the size of some reshape follows from a truth value.

    Exported wrappers refuse an input by a reshape to an impossible size. OpenVINO takes it for
    granted that a reshape is possible, and would give a result where the graph must fail.
    """
    conditional = set()
    for node in model.get_ordered_ops():
        sources = [x.get_node().get_instance_id() in conditional for x in node.input_values()]
        if node.get_type_name() == "Reshape" and sources[1]:
            return True
        is_condition = any(x.get_element_type() == ov.Type.boolean for x in node.outputs())
        if is_condition or (any(sources) and node.get_type_name() != "ShapeOf"):
            conditional.add(node.get_instance_id())
    return False
