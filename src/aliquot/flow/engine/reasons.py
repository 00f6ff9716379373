"""Says why a call runs again, by comparing it with the most alike call of a past run."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from aliquot.flow.graph import TaskCall
from aliquot.flow.record.changes import Change
from aliquot.flow.record.launch import is_within
from aliquot.flow.workdir.runs import NEW, TaskRecord, all_runs
from aliquot.flow.workdir.seal import Call, read_seal
from aliquot.flow.workdir.work import WorkDir

_MOST_RUNS_BACK = 20


def summary(call: TaskCall) -> Call:
    inputs = {os.path.relpath(path): digest[:8] for path, digest in call.inputs.items()}
    return Call(call.argument_digests, inputs, follows=[earlier.token for earlier in call.follows])


class _PastCalls:
    """The calls of one task in one run."""

    def __init__(self, records: Sequence[TaskRecord]) -> None:
        self._in_order = records
        self._by_label = {record.label: record for record in reversed(records) if _has_result(record)}

    def most_like(self, call: TaskCall) -> TaskRecord | None:
        in_its_place = self._in_order[call.ordinal] if call.ordinal < len(self._in_order) else None
        if in_its_place and not _has_result(in_its_place):
            in_its_place = None
        if in_its_place and in_its_place.label == call.label:
            return in_its_place
        return self._by_label.get(call.label, in_its_place)


def _has_result(record: TaskRecord) -> bool:
    return record.status in ("cached", "completed")


class Reasons:
    def __init__(
        self, work_dir: WorkDir, run_number: int, changes: Callable[[TaskCall, Sequence[str]], list[Change]]
    ) -> None:
        self._work_dir = work_dir
        self._changes = changes
        self._unread_runs = [run for run in all_runs(work_dir) if run.number < run_number][-_MOST_RUNS_BACK:]
        self._past: dict[str, _PastCalls] = {}  # by the task's name

    def to_run(self, call: TaskCall, rejected: dict[str, list[str]]) -> list[str]:
        """Return why the call must run. `rejected` has the objections to each attempt with its hash, newest first."""
        past = self._past_calls(call.task.name)
        alike = past.most_like(call) if past else None
        if alike and alike.folder in rejected:  # The user knows what has changed since the last run.
            return rejected[alike.folder]
        if rejected:
            return next(iter(rejected.values()))
        return self._for_new_hash(call, alike) if alike else [NEW]

    def _for_new_hash(self, call: TaskCall, alike: TaskRecord) -> list[str]:
        folder = self._work_dir.folder(alike.folder)
        seal = read_seal(folder)
        if seal is None and folder.exists():
            return ["its last result is from an earlier Aliquot, and its code, inputs or packages have changed"]
        if seal is None:
            return ["its last result has been removed"]
        changes = self._changes(call, seal.records)
        if seal.call.arguments != summary(call).arguments:
            changes = [change for change in changes if not change.path]  # Those files were another call's.
        reasons = [*self._differences(call, seal.call, changes), *(change.text for change in changes)]
        return list(dict.fromkeys(reasons)) or ["a value that its code computes on import changed"]

    def _differences(self, call: TaskCall, before: Call, changes: Sequence[Change]) -> Iterator[str]:
        now = summary(call)
        tokens_before = set(before.follows)
        followed = [earlier for earlier in call.follows if earlier.token not in tokens_before]
        for earlier in followed:
            what_happened = "has another result" if earlier.status == "cached" else "ran again"
            yield f"it follows {earlier.task.name}, which {what_happened}"
        for name in {**before.arguments, **now.arguments}:
            # A handle's digest changes with the call that it stands for, and that has been said.
            if before.arguments.get(name) != now.arguments.get(name) and not (followed and name not in call.parameters):
                yield f"its argument {name} changed"
        for path in call.inputs:
            name = os.path.relpath(path)
            is_explained = any(is_within(change.path, str(path)) for change in changes)
            if name in before.inputs and before.inputs[name] != now.inputs[name] and not is_explained:
                yield f"its input {name} changed"

    def _past_calls(self, task_name: str) -> _PastCalls | None:
        """Return the task's calls in the latest run in which any had a result."""
        while task_name not in self._past and self._unread_runs:
            latest = {record.number: record for record in self._unread_runs.pop().tasks()}
            by_task = defaultdict(list)
            for record in latest.values():
                by_task[record.task].append(record)
            for name, records in by_task.items():
                if name not in self._past and any(map(_has_result, records)):
                    self._past[name] = _PastCalls(records)
        return self._past.get(task_name)
