"""The tasks, a file each. A new kind of output joins the pipeline and the command by this table."""

from __future__ import annotations

from collections.abc import Iterable

from ..options import option
from ..result import Task
from .classify import Classify, Score
from .detect import Detect
from .flow import Flow
from .images import Depth, Matte, Restore
from .instances import DetectInstances
from .keypoints import Locate
from .pose import Pose
from .rotated import DetectRotated
from .segment import Segment

# Of two tasks with one kind, a policy file stands for the first.
TASKS: dict[str, type[Task]] = {
    task.name: task for task in (
        Classify, Score, Segment, Detect, DetectInstances, DetectRotated, Locate, Pose, Restore,
        Matte, Depth, Flow,
    )
}  # fmt: skip


def check_options(task: type[Task], given: Iterable[str]) -> None:
    """Raise if one of the given keywords is for other tasks."""
    for key in given:
        if key not in task.options and any(key in other.options for other in TASKS.values()):
            raise ValueError(f"{option(key)} does not apply to the task {task.name}.")
