"""The kinds of all of a model's outputs, and the structure in which they are returned."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Callable, Optional, Union

from ..arrays import Nested
from ..arrays.compat import paddle
from ..merging.merge import MergeMode
from ..merging.scores import Activation
from .kind import Key, Leaf, Output, Value, bare
from .labels import Label
from .maps import Mask

Kinds = Union[Output, Sequence[Optional[Output]], Mapping[Any, Output]]


@dataclass(frozen=True)
class Outputs:
    structure: Nested  # What the user gave, or else what the model returned.
    keys: Sequence[Key]
    kinds: Sequence[Output]

    @classmethod
    def of(cls, given: Kinds) -> Outputs:
        keyed: Mapping[Any, Any] = given if isinstance(given, Mapping) else {None: given}
        if isinstance(given, (list, tuple)):
            keyed = {position: kind for position, kind in enumerate(given) if kind is not None}
        if not keyed or not all(isinstance(kind, Output) for kind in keyed.values()):
            raise TypeError(
                "outputs must be a kind such as Mask(), or a list or dict of kinds such as "
                f'{{"mask": Mask(), "label": Label()}}, not {given!r}.'
            )
        return cls(given, list(keyed), list(keyed.values()))

    @classmethod
    def like(cls, output: object, rank: int) -> Outputs:
        """For a model that is called with no kinds: each array is a map if it has the axes."""
        arrays = map(bare, paddle.utils.flatten(output))
        kinds = [Mask() if getattr(x, "ndim", 0) > rank else Label() for x in arrays]
        structure = paddle.utils.pack_sequence_as(output, kinds)
        return cls(structure, list(map(Leaf, range(len(kinds)))), kinds)

    def map(self, change: Callable[[Output], Output]) -> Outputs:
        return replace(self, kinds=list(map(change, self.kinds)))

    def with_defaults(self, merge_mode: MergeMode, activation: Activation) -> Outputs:
        """The wrapper's options fill the gaps. One that no kind can use is an error."""
        if merge_mode != "mean" and not any(kind.takes(merge_mode) for kind in self.kinds):
            raise ValueError(
                f"merge_mode={merge_mode!r} does not apply to {self.structure!r}. Use one of "
                f"{', '.join(map(repr, self.kinds[0].modes))}."
            )
        if activation and not any(kind.with_activation(activation) for kind in self.kinds):
            raise ValueError(f"activation={activation!r} does not apply to {self.structure!r}.")
        merging = self.map(lambda kind: kind.with_merge_mode(merge_mode))
        return merging.map(lambda x: x.with_activation(activation) or x) if activation else merging

    def arrange(self, values: Sequence[Value]) -> Nested:
        """One value for each kind, in the structure."""
        if isinstance(self.keys[0], Leaf):
            return paddle.utils.pack_sequence_as(self.structure, list(values))
        if isinstance(self.structure, Output):
            return values[0]
        keyed = dict(zip(self.keys, values))
        if isinstance(self.structure, Mapping):
            return keyed
        listed = [keyed.get(position) for position in range(len(self.structure))]
        return tuple(listed) if isinstance(self.structure, tuple) else listed
