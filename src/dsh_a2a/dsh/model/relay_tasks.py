"""The tasks that a relay is open for, and which of them a model call belongs to."""

import time
from collections.abc import Callable

from msgspec import Struct, field

from dsh_a2a.background import BackgroundTasks
from dsh_a2a.cost import Tokens
from dsh_a2a.executor import Note, Progress

# The bridge names the task of each of DSH's own calls. A jail can name another, but all of them are one account's.
TASK_HEADER = "x-a2a-task"


class RelayTask(Struct, eq=False):
    id: str
    deadline: float  # the latest time at which it may end, by the monotonic clock
    report: Callable[[Note | Progress], None]
    add_usage: Callable[[Tokens, int | None], None]  # with the cost
    is_running_tool: Callable[[], bool]
    calls: BackgroundTasks = field(default_factory=BackgroundTasks)  # those that name it


class RelayTasks:
    def __init__(self) -> None:
        self._running: dict[str, RelayTask] = {}
        self._ending: list[RelayTask] = []

    def __bool__(self) -> bool:
        return bool(self._running)

    def add(self, task: RelayTask) -> None:
        self._running[task.id] = task

    def remove(self, task: RelayTask) -> None:
        self._ending.append(self._running.pop(task.id))

    def release(self, task: RelayTask) -> None:
        """Once the calls that its end cut short have been charged."""
        self._ending.remove(task)

    def named(self, task_id: str | None) -> RelayTask | None:
        return self._running.get(task_id or "")

    def likeliest(self) -> RelayTask | None:
        """For a call that names no task, as a command's does: the oldest that is running a tool, or else the oldest."""
        return max(self._running.values() or self._ending, key=lambda task: task.is_running_tool(), default=None)

    def payer(self, task: RelayTask | None) -> RelayTask | None:
        """`task` is the one that a call began for. A call that names no task can outlast it."""
        return task if task in self._running.values() or task in self._ending else self.likeliest()

    def time_left(self) -> float:
        return max((task.deadline for task in self._running.values()), default=0) - time.monotonic()

    def report(self, update: Note | Progress) -> None:
        """What concerns the provider concerns them all."""
        for task in self._running.values():
            task.report(update)
