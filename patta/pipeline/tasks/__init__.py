"""The tasks, a file each. A new kind of output joins the pipeline and the command by this table."""

from __future__ import annotations

from ..results import Task
from .classify import Classify, Score
from .detect import Detect
from .keypoints import Locate
from .segment import Segment

# Of two tasks with one kind, a policy file stands for the first.
TASKS: dict[str, type[Task]] = {
    task.name: task for task in (Classify, Segment, Locate, Detect, Score)
}
