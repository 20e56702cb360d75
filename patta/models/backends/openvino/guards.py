"""Finds the reshapes by which a graph refuses its input, as exported wrappers do.

Such a reshape is to an impossible size if some condition holds. OpenVINO takes it for granted that
a reshape is possible, and would give a result where the graph must fail.
"""

from __future__ import annotations

from .library import ov
from .nodes import Model


def has_guard(model: Model) -> bool:
    """Whether the size of some reshape follows from a truth value."""
    conditional = set()
    for node in model.get_ordered_ops():
        sources = [x.get_node().get_instance_id() in conditional for x in node.input_values()]
        if node.get_type_name() == "Reshape" and sources[1]:
            return True
        is_condition = any(x.get_element_type() == ov.Type.boolean for x in node.outputs())
        if is_condition or (any(sources) and node.get_type_name() != "ShapeOf"):
            conditional.add(node.get_instance_id())
    return False
