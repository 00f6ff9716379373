"""One call of a task, and where it stands."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from aliquot.flow.cache.arguments import Pieces
from aliquot.flow.environments import Environment
from aliquot.flow.executors import Job
from aliquot.flow.settings.resources import Resources
from aliquot.flow.tasks import Handle, Task
from aliquot.flow.workdir.runs import Status
from aliquot.support.text import printable

_LONGEST_TAG = 70


@dataclass(eq=False, slots=True)
class TaskCall:
    number: int
    task: Task
    resources: Resources
    environment: Environment
    parameters: dict[str, Any]  # its arguments that are numbers or text
    arguments: Pieces  # pickled
    argument_digests: dict[str, str]
    references: list[Path | Handle]  # what `arguments` leaves out
    digest: str  # of the call, without what its input files hold and its handles give
    place: str  # a digest of the settings that its record is checked against
    ordinal: int = 0  # among the calls of tasks with its name
    released_digests: tuple[str, ...] = ()  # what the first release may have had for `digest`
    status: Status = "waiting"
    unmet: int = 0  # how many of the calls that it follows have no result yet
    follows: list["TaskCall"] = field(default_factory=list)  # the calls whose handles it was given
    followers: list["TaskCall"] = field(default_factory=list)  # the calls that were given its handle
    inputs: dict[Path, str] = field(default_factory=dict)  # each input file's digest
    files: set[str] = field(default_factory=set)  # in its folder, that handles name
    key: str = ""  # its hash: the digest, with its inputs and the results that it follows
    is_released: bool = False  # whether that is a hash of the first release's
    folder: str = ""  # of the latest attempt, in the work folder
    token: str = ""  # tells this result from that of another attempt with the same key
    attempt: int = 0
    failures: int = 0  # the attempts that count against its retries
    why: tuple[str, ...] = ()  # it was not taken from the cache
    continues: str = ""  # the folder of the attempt whose checkpoint its next attempt takes over
    job: Job | None = None
    submitted: float | None = None  # when, if this run submitted it
    label: str = field(init=False)  # the task's name, with its parameters in brackets

    def __post_init__(self) -> None:
        self.label = self._label()

    def _label(self) -> str:
        tag = ", ".join(f"{name}={value}" for name, value in self.parameters.items())
        if not tag:
            return printable(self.task.name)
        if len(tag) > _LONGEST_TAG:
            tag = tag[: _LONGEST_TAG - 3] + "..."
        return printable(f"{self.task.name} ({tag})")

    @property
    def is_open(self) -> bool:
        return self.status in ("waiting", "submitted")

    @property
    def has_result(self) -> bool:
        return self.status in ("cached", "completed")

    @property
    def ignores_failure(self) -> bool:
        return self.resources.on_failure == "ignore"
