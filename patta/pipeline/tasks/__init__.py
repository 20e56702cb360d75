"""The tasks. Each decodes one kind of output, and joins the pipeline and the command by `TASKS`."""

from __future__ import annotations

from collections.abc import Iterable

from ..options import option
from .classify import Classify, Score
from .maps import Depth, Flow, Matte, Restore
from .objects import Detect, DetectInstances, DetectRotated
from .points import Locate, Pose
from .segment import Segment
from .task import MAPS, Decoded, Row, Task, magnified, rounded

__all__ = ["MAPS", "TASKS", "Decoded", "Row", "Task", "check_options", "magnified", "rounded"]

# Of two tasks with one kind, a policy file stands for the first.
_TASK_TYPES: list[type[Task]] = [
    Classify, Score, Segment, Detect, DetectInstances, DetectRotated, Locate, Pose, Restore, Matte,
    Depth, Flow,
]  # fmt: skip
TASKS = {task.name: task for task in _TASK_TYPES}


def check_options(task: type[Task], given: Iterable[str]) -> None:
    """Raise if one of the given keywords is only for other tasks."""
    for name in given:
        if name not in task.own_options and any(name in x.own_options for x in _TASK_TYPES):
            raise ValueError(f"{option(name)} does not apply to the task {task.name}.")
