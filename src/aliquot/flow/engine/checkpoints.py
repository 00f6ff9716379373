"""A folder that a task's attempts hand on, one to the next, for as long as what they read stays the same.

What an attempt saved there came from what it read. So the records of all those attempts become the result's.
"""

import json
import os
from pathlib import Path

from aliquot.flow.cache.files import Files
from aliquot.flow.engine.attempts import Attempts
from aliquot.flow.graph import TaskCall
from aliquot.flow.workdir.folder import CHECKPOINT, EARLIER_RECORDS, RECORDS, TRACE, exit_status, read_text, write_bytes
from aliquot.flow.workdir.work import WorkDir

_MOST_IDLE_ATTEMPTS = 3  # in a row that were interrupted and saved nothing, before the task has failed
_UNRECORDED = "unrecorded"  # the name of no record, which stands for an attempt that has none


def earlier_records(folder: Path, own: list[str]) -> list[str]:
    """Return the attempt's records, with those of the attempts whose checkpoint it took over."""
    try:
        earlier: list[str] = json.loads(read_text(folder, EARLIER_RECORDS))
    except ValueError:
        earlier = [_UNRECORDED]
    return list(dict.fromkeys([*own, *earlier]))


class Checkpoints:
    def __init__(self, work_dir: WorkDir, files: Files, attempts: Attempts) -> None:
        self._work_dir = work_dir
        self._files = files
        self._attempts = attempts
        self._saved_before: dict[TaskCall, str] = {}  # a digest of its checkpoint's times, as its attempt was submitted
        self._idle_attempts: dict[TaskCall, int] = {}

    def last_unfinished(self, call: TaskCall) -> str:
        """Return the name of the call's newest attempt, if that left a checkpoint and no result."""
        for name in self._work_dir.attempts(call.key)[:1]:
            folder = self._work_dir.folder(name)
            if (folder / CHECKPOINT).is_dir() and exit_status(folder) != 0:
                return name
        return ""

    def records(self, call: TaskCall, name: str) -> list[str]:
        """Return the records of all that went into an unfinished attempt's checkpoint."""
        folder = self._work_dir.folder(name)
        try:
            names: list[str] = json.loads(read_text(folder, RECORDS))
        except ValueError:
            has_begun = (folder / TRACE).exists()
            own = (self._attempts.record(call, folder).names or [_UNRECORDED]) if has_begun else []
            names = earlier_records(folder, own)
            write_bytes(folder, RECORDS, json.dumps(names).encode())
        return names

    def hand_over(self, call: TaskCall, folder: Path) -> Path:
        """Give a new attempt its checkpoint folder, and return that."""
        if call.continues:
            link = os.readlink(self._work_dir.path / call.continues / CHECKPOINT)
            earlier = self.records(call, call.continues)
        else:
            link = f"../../{self._work_dir.checkpoints.name}/{call.folder.replace('/', '')}"
            earlier = []
        checkpoint = Path(os.path.normpath(folder / link))
        checkpoint.mkdir(parents=True, exist_ok=True)
        (folder / CHECKPOINT).symlink_to(link)
        write_bytes(folder, EARLIER_RECORDS, json.dumps(earlier).encode())
        self._saved_before[call] = self._files.times([checkpoint])
        return checkpoint

    def is_worth_requeuing(self, call: TaskCall) -> bool:
        """Return whether a call that has been interrupted is getting anywhere."""
        checkpoint = (self._work_dir.path / call.folder / CHECKPOINT).resolve()
        has_saved = self._files.times([checkpoint]) != self._saved_before.get(call)
        self._idle_attempts[call] = 0 if has_saved else self._idle_attempts.get(call, 0) + 1
        return self._idle_attempts[call] < _MOST_IDLE_ATTEMPTS
