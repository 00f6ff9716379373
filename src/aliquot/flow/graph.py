"""One call of a task, and where it stands."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from aliquot.flow.executors import Job
from aliquot.flow.settings.resources import Resources
from aliquot.flow.tasks import Handle, Task
from aliquot.support.text import printable

Status = Literal["waiting", "submitted", "cached", "completed", "failed", "ignored", "skipped", "cancelled"]
GOOD = ("cached", "completed")


@dataclass(eq=False, slots=True)
class TaskCall:
    number: int
    task: Task
    resources: Resources
    parameters: dict[str, Any]  # its arguments that are numbers or text
    arguments: bytes
    references: list[Path | Handle]  # what `arguments` leaves out
    digest: str  # of the call, without what its input files hold and its handles give
    status: Status = "waiting"
    unmet: int = 0
    followers: list["TaskCall"] = field(default_factory=list)
    inputs: dict[Path, str] = field(default_factory=dict)
    files: set[str] = field(default_factory=set)  # in its folder, that handles name
    key: str = ""
    folder: str = ""  # in the work folder
    token: str = ""
    attempt: int = 0
    job: Job | None = None
    submitted: float | None = None

    @property
    def label(self) -> str:
        tag = ", ".join(f"{name}={value}" for name, value in self.parameters.items())
        return printable(f"{self.task.name} ({tag if len(tag) <= 70 else tag[:67] + '...'})" if tag else self.task.name)

    @property
    def is_open(self) -> bool:
        return self.status in ("waiting", "submitted")
