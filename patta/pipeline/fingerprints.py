"""What tells one pipeline's results from another's, so that only the same one resumes a run."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator

from ..engine.plan import Plan
from ..models.interface import ArrayLayer, adapt
from ..models.layers import layers_of
from .building.members import Configured


def digest(parts: Iterable[bytes]) -> str:
    """Part by part, as joining them would copy all of a model's weights."""
    found = hashlib.sha256()
    for part in parts:
        found.update(part)
    return found.hexdigest()


def of_plan(plan: Plan, unique: bytes) -> bytes:
    """`unique` stands for users' own code, which cannot be compared between runs."""
    options = [option for kind in plan.kinds for option in kind.options().values()]
    if any(view.opaque for view in plan.views) or any(map(callable, options)):
        return unique
    looks = [(look.view.steps, look.weight, look.member) for look in plan.looks]
    return re.sub(r" at 0x\w+", "", repr((looks, plan.kinds, plan.early_exit))).encode()


def of_member(member: Configured, unique: bytes) -> Iterator[bytes]:
    if member.saved:
        yield from (member.saved.content, member.saved.weights)
        return
    roots = adapt(member.model).layers()
    if not roots:
        yield unique
    for layer in (layer for root in roots for layer in layers_of(root)):
        if isinstance(layer, ArrayLayer):  # Its weights are out of reach.
            yield unique
        yield f"{type(layer).__qualname__}({layer.extra_repr()})".encode()
        own = layer.state_dict(include_sublayers=False).values()
        yield from (weight.numpy().tobytes() for weight in own)
