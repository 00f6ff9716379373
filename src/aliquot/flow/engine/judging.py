"""Decides whether an attempt's folder holds a result, and whether that result still holds."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from aliquot.flow.cache.values import RESULT
from aliquot.flow.engine import released
from aliquot.flow.engine.attempts import Attempts
from aliquot.flow.engine.checkpoints import earlier_records
from aliquot.flow.engine.reasons import summary
from aliquot.flow.engine.staging import Stage
from aliquot.flow.graph import TaskCall
from aliquot.flow.record.changes import shown
from aliquot.flow.record.launch import is_within
from aliquot.flow.record.records import NO_RECORD, Recorded
from aliquot.flow.workdir.folder import EXIT, TRACE, exit_status, read_bytes
from aliquot.flow.workdir.seal import (
    SEAL_VERSION,
    MissingOutputError,
    Outputs,
    Seal,
    complete_result,
    named_outputs,
    read_seal,
    token_of,
    write_seal,
)
from aliquot.flow.workdir.trace import Trace, parse_trace
from aliquot.flow.workdir.work import WorkDir

_HINTS = {137: " (killed, as for too much memory)", 143: " (told to stop, as at a time limit)"}
_INPUT_CHANGED = "an input changed while it ran"


class Verdict(NamedTuple):
    """Whether a folder holds a result. It does if there is no problem."""

    problem: str = ""
    token: str = ""
    files_missing: bool = False
    records: Sequence[str] = ()
    trace: Trace | None = None


class Judge:
    def __init__(self, work_dir: WorkDir, stage: Stage, attempts: Attempts, say: Callable[[str], None]) -> None:
        self._work_dir = work_dir
        self._stage = stage
        self._attempts = attempts
        self._say = say

    def verdict(self, call: TaskCall, *, just_ended: bool) -> Verdict:
        """Judge the call's latest attempt. The first time that it has a result, that is sealed."""
        folder = f"{self._work_dir.path}/{call.folder}"  # A Path takes as long to make as a file to read.
        status = exit_status(folder)
        if status is None:
            return Verdict("it never finished")
        if status != 0:
            return Verdict(f"exit status {status}{_HINTS.get(status, '')}")
        trace = read_bytes(folder, TRACE)
        verdict = Verdict(token=token_of(trace), trace=parse_trace(trace.decode(errors="backslashreplace")))
        try:
            for name in call.files:
                if not os.path.exists(os.path.join(folder, name)):
                    raise MissingOutputError(f"it did not write {name}")
            if call.is_released:
                problem = released.problem_with(
                    Path(folder), call.task, verdict.token, lambda: self._stage.inputs.files_held(call)
                )
                return verdict._replace(problem=problem)
            seal = None if just_ended else read_seal(folder)
            if seal is None or seal.token != verdict.token:  # It may have been run again by hand.
                return self._seal(call, self._work_dir.folder(call.folder), verdict, just_ended)
        except MissingOutputError as error:
            return Verdict(str(error), files_missing=True)
        if changed := Outputs(folder, self._stage.files).changed(seal):
            return Verdict(_damage(changed))
        return verdict._replace(records=seal.records)

    def _seal(self, call: TaskCall, folder: Path, verdict: Verdict, just_ended: bool) -> Verdict:
        outputs = Outputs(folder, self._stage.files)
        names = complete_result(folder, call.task)
        recorded = self._attempts.record(call, folder)
        if call.task.kind == "python":
            names += named_outputs(folder, recorded.made)
        states = outputs.states([*names, *(call.files - {"."})])
        if not just_ended:
            written_by_task = [name for name in states if name != RESULT or call.task.kind == "python"]
            if name := outputs.written_after_the_end(written_by_task):
                return Verdict(_damage(name))
        if problem := self._input_problem(call, recorded):
            return Verdict(problem)
        records = recorded.names
        if records and call.resources.checkpoint:
            records = earlier_records(folder, records)
        seal = Seal(SEAL_VERSION, verdict.token, records, summary(call), states, outputs.leftovers(states))
        write_seal(folder, seal)
        if just_ended and call.resources.cache:
            self._warn(call, recorded)
        return verdict._replace(records=records)

    def _input_problem(self, call: TaskCall, recorded: Recorded) -> str:
        """Return how the call's inputs have not stayed as its hash says, or ""."""
        if not self._stage.inputs.files_held(call):
            return _INPUT_CHANGED
        # It may itself write in a folder that it was given, and then it only runs again next time.
        unsteady = [change.path for change in recorded.unsteady if change.path not in recorded.written]
        if any(os.path.isfile(path) and self._stage.inputs.has_in_a_folder(call, path) for path in unsteady):
            return _INPUT_CHANGED
        is_seen_whole = recorded.names and not recorded.unseen
        if not is_seen_whole and not self._stage.inputs.folders_held(call):
            return _INPUT_CHANGED
        return self._damage_to_others(recorded.written)

    def _damage_to_others(self, written: set[str]) -> str:
        """Return which result of another task this one has changed, or "". It may add files, such as an index."""
        inside = [Path(path) for path in written if is_within(path, str(self._work_dir.path))]
        depth = len(self._work_dir.path.parts) + 2
        for folder in {Path(*path.parts[:depth]) for path in inside}:
            seal = read_seal(folder)
            outputs = Outputs(folder, self._stage.files)
            name = outputs.changed(seal, adding_allowed=True) if seal else released.rewritten_output(folder)
            if name:
                (folder / EXIT).unlink(missing_ok=True)
                return f"it changed its input {os.path.relpath(folder / name)}, which is another task's result"
            if seal:
                outputs.accept_additions(seal)
                write_seal(folder, seal)
        return ""

    def _warn(self, call: TaskCall, recorded: Recorded) -> None:
        name = call.task.name
        if not recorded.names:
            self._say(f"{name} will run again next time: {NO_RECORD.text}. The recorder does not load where it ran.")
        for change in recorded.unsteady[:1]:
            self._say(f"{name} will run again next time: {change.text}. If that can't matter, list it in `untracked`.")
        for program in recorded.unseen[:1]:
            self._say(
                f"{name} runs {shown(program, os.getcwd())}, whose reads can't be seen. Of those, only the files that "
                "its arguments name count. Pass any others to the task as a Path."
            )


def _damage(name: str) -> str:
    return "its stored result is damaged" if name == RESULT else f"its output {name} is missing or has changed"
