"""Looks in the work folder for what a call can take over: a job in flight, a result, or a checkpoint."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from aliquot.flow.engine import released
from aliquot.flow.engine.attempts import Attempts
from aliquot.flow.engine.checkpoints import Checkpoints
from aliquot.flow.engine.dispatch import Dispatcher
from aliquot.flow.engine.judging import Judge, Verdict
from aliquot.flow.engine.reasons import Reasons
from aliquot.flow.engine.staging import Stage
from aliquot.flow.executors import Job
from aliquot.flow.graph import TaskCall
from aliquot.flow.output.console import Console
from aliquot.flow.record.changes import Change
from aliquot.flow.record.launch import Launch
from aliquot.flow.tasks import ALL_TASKS
from aliquot.flow.workdir.folder import exit_status
from aliquot.flow.workdir.recording import launch_name_in
from aliquot.flow.workdir.runs import ActiveJobs
from aliquot.flow.workdir.work import WorkDir
from aliquot.support.text import printable

_MOST_REASONS = 10


class Found(NamedTuple):
    job: Job | None = None
    result: Verdict | None = None


class Reuse:
    def __init__(
        self,
        work_dir: WorkDir,
        run_number: int,
        stage: Stage,
        attempts: Attempts,
        dispatcher: Dispatcher,
        console: Console,
        force: Sequence[str],
    ) -> None:
        self._work_dir = work_dir
        self._stage = stage
        self._dispatcher = dispatcher
        self._console = console
        self._force = force
        self._attempts = attempts
        self._left_over = set(ActiveJobs(work_dir).all())  # the folders of earlier drivers' jobs
        self._restarted: set[TaskCall] = set()  # those that have lost a checkpoint that this run made
        self.judge = Judge(work_dir, stage, attempts, console.say)
        self.checkpoints = Checkpoints(work_dir, stage.files, attempts)
        self._reasons = Reasons(work_dir, run_number, self.changes)

    def find(self, call: TaskCall) -> Found:
        """Set the call's hash, and its folder if anything is found. If nothing is, say why in `call.why`."""
        key, *released_keys = self._stage.keys(call)
        refusal = self._refusal(call)
        rejected: dict[str, list[str]] = {}  # the objections to each attempt, the newest first
        # What this release has stored is newer, so the first release's can't be right if that is wrong.
        candidates = released_keys if released_keys and not self._work_dir.attempts(key) else [key]
        for candidate in [] if refusal else candidates:
            call.key = candidate
            call.is_released = candidate != key
            for name in self._work_dir.attempts(candidate):
                call.folder = name
                found, objections = self._examine(call)
                if not objections:
                    return found
                rejected[name] = objections
        call.key = key
        call.is_released = False
        call.folder = ""
        if not call.why:
            reasons = [refusal] if refusal else self._reasons.to_run(call, rejected)
            call.why = tuple(printable(reason) for reason in reasons[:_MOST_REASONS])
        if call.resources.checkpoint:
            call.continues = self._attempt_to_continue(call, is_refused=bool(refusal))
        return Found()

    def _refusal(self, call: TaskCall) -> str:
        if ALL_TASKS in self._force or call.task.name in self._force:
            return "it was forced"
        return "" if call.resources.cache else "its cache is off"

    def _examine(self, call: TaskCall) -> tuple[Found, list[str]]:
        """Return what the attempt in `call.folder` offers, and the objections to taking it."""
        if call.folder in self._left_over:
            if objections := self._objections_to_job(call):
                return Found(), objections
            self._left_over.remove(call.folder)
            if job := self._dispatcher.adopt(call.folder):
                return Found(job=job), []
        verdict = self.judge.verdict(call, just_ended=False)
        if verdict.problem.startswith("exit status"):
            return Found(), [f"it failed last time, with {verdict.problem}"]
        if verdict.problem:
            return Found(), [verdict.problem]
        # A simulated GPU computes nothing, so what ran on one is no result outside the simulator.
        if verdict.trace and verdict.trace.simulated and not os.environ.get("ALIQUOT_SIM_DIR"):
            return Found(), ["it ran on a simulated GPU"]
        if call.is_released:
            self._console.notice(released.NOTICE)
            if call.task.name == "combine_csvs":
                self._console.notice(released.TABLES_NOTICE)
            return Found(result=verdict), []
        return Found(result=verdict), [change.text for change in self.changes(call, verdict.records)]

    def _objections_to_job(self, call: TaskCall) -> list[str]:
        """A job that was started under other conditions is not worth waiting for."""
        folder = self._work_dir.folder(call.folder)
        if call.is_released or exit_status(folder) is not None:
            return []
        changes = self._attempts.records.changed_launch(launch_name_in(folder), self._launch(call))
        return [change.text for change in changes]

    def _launch(self, call: TaskCall) -> Launch:
        return self._attempts.launch(call, self._dispatcher.executor)

    def changes(self, call: TaskCall, records: Sequence[str]) -> list[Change]:
        return self._attempts.records.changes(records, self._launch(call))

    def _attempt_to_continue(self, call: TaskCall, is_refused: bool) -> str:
        name = self.checkpoints.last_unfinished(call)
        is_own = call.attempt > 0
        if not name or (not is_own and (is_refused or name in self._left_over)):
            return ""
        records = self.checkpoints.records(call, name)
        self._attempts.records.forget()
        changes = self.changes(call, records) if records else []
        if is_own:
            # A task that rewrites a database, or reads a file that never stays the same, must still come to an end.
            changes = [change for change in changes if change.is_others_edit and call not in self._restarted]
        if not changes:
            return name
        if is_own:
            self._restarted.add(call)
        self._console.notice(f"{call.label} starts without its checkpoint: {changes[0].text}.")
        return ""

    def warn_if_mixed(self, call: TaskCall, records: Sequence[str]) -> None:
        for change in self.changes(call, records)[:1] if call in self._restarted else []:
            self._console.say(f"{call.label} kept its checkpoint, though {change.text}. Its result mixes the two.")
