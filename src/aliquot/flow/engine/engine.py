"""Takes each call of a task from waiting to its result, reusing what earlier runs made."""

import os
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Any

from aliquot.flow.cache.values import freeze, thaw
from aliquot.flow.engine.dispatch import Dispatcher
from aliquot.flow.engine.staging import Stage
from aliquot.flow.executors import Job
from aliquot.flow.graph import GOOD, Status, TaskCall
from aliquot.flow.output.console import Console
from aliquot.flow.tasks import Handle, Task, TaskError
from aliquot.flow.workdir.folder import EXIT, Trace, Verdict, exit_status, judge, read_gpu_use, read_trace
from aliquot.flow.workdir.runs import Run, RunInfo, TaskRecord
from aliquot.flow.workdir.work import WorkDir
from aliquot.support.errors import located
from aliquot.support.text import printable

_TICK_S = 0.25


class Stopped(BaseException):
    """A failure has ended the run. A workflow's own `except Exception` must not catch that."""


class Engine:
    def __init__(
        self, work: WorkDir, run: Run, info: RunInfo, stage: Stage, dispatcher: Dispatcher, console: Console
    ) -> None:
        self.work, self.info, self.stage = work, info, stage
        self._run, self._dispatcher, self._console = run, dispatcher, console
        self.nodes: dict[str, TaskCall] = {}  # by digest, so that the same call runs once
        self.counts: Counter[tuple[str, Status]] = Counter()
        self.parameters: dict[str, Any] = {}
        self.afterwards: list[Callable[[], str]] = []  # for when it has succeeded. Each says what it did.
        self.failed = False
        self._open = 0
        self._ready, self._queue = deque[TaskCall](), deque[TaskCall]()  # to be looked up, and to be submitted
        self._flying: dict[Job, TaskCall] = {}
        self._late: dict[TaskCall, float] = {}  # until when their files may still arrive
        self._records: list[TaskRecord] = []
        self._next_tick = 0.0

    def call(self, task: Task, arguments: Sequence[Any], named: dict[str, Any]) -> Handle:
        node = self.stage.node(len(self.nodes) + 1, task, arguments, named)
        if node.digest not in self.nodes:
            self.nodes[node.digest] = node
            self._open += 1
            self.counts[task.name, "waiting"] += 1
            self._record(node)
            follows = {each.node for each in node.references if isinstance(each, Handle)}
            for earlier in follows:
                earlier.followers.append(node)
            node.unmet = sum(earlier.status not in GOOD for earlier in follows)
            if any(not earlier.is_open and earlier.status not in GOOD for earlier in follows):
                self._set(node, "skipped")
            elif not node.unmet:
                self._ready.append(node)
        return Handle(self.nodes[node.digest])

    def result(self, value: Any) -> Any:
        """With each handle in it replaced by what it stands for."""
        data, references = freeze(value)
        for handle in references:
            if isinstance(handle, Handle) and not self.succeeds(handle):
                raise TaskError(f"{handle.node.label} has no result: it failed, or needs a task that did.")
        return thaw(data, self.stage.references(references))

    def succeeds(self, handle: Handle) -> bool:
        self.run_until(lambda: not handle.node.is_open)
        return handle.node.status in GOOD

    def run_until(self, done: Callable[[], bool] | None = None) -> None:
        while self._open and not (done and done()):
            for _ in range(min(len(self._ready), 500)):
                self._look_up(self._ready.popleft())
            self._submit()
            if self.failed and not self._flying and not self._late:
                raise Stopped
            ended = self._dispatcher.poll(0 if self._ready else _TICK_S)
            if self._queue and all(not problem and exit_status(job.folder) == 0 for job, problem in ended):
                self._submit()  # The next can start while these are looked over.
            for job, problem in ended:
                self._ended(self._flying.pop(job), problem)
            if time.monotonic() >= self._next_tick:
                self._tick()
            elif self._late and not self._flying:
                time.sleep(_TICK_S)

    def _tick(self) -> None:
        self._next_tick = time.monotonic() + _TICK_S
        for node in list(self._late):
            self._ended(node, "")
        self.flush()
        self._console.refresh(self.counts, self._flying.values())
        if self._run.should_cancel():
            raise KeyboardInterrupt

    def flush(self) -> None:
        records, self._records = self._records, []
        if records:
            self._run.append(records)

    def _look_up(self, node: TaskCall) -> None:
        with located(f"task {node.label}"):
            node.key = self.stage.key(node)
        for name in self.work.attempts(node.key):
            node.folder = name
            if job := self._dispatcher.adopt(node.folder):
                node.attempt, node.job, self._flying[job] = 1, job, node
                self._set(node, "submitted")
                self._console.event(node, "Reattached")
                return
            verdict = self._judge(node)
            if not verdict.problem and (not verdict.simulated or os.environ.get("ALIQUOT_SIM_DIR")):
                self._console.event(node, "Cached")
                self._succeed(node, "cached", verdict)
                return
        node.folder = ""
        self._queue.append(node)

    def _judge(self, node: TaskCall) -> Verdict:
        folder = self.work.path / node.folder
        verdict = judge(folder, node.task, lambda: self.stage.inputs_held(node))
        if not verdict.problem and (gone := [name for name in node.files if not os.path.exists(folder / name)]):
            return Verdict(f"it did not write {gone[0]}", files_missing=True)
        return verdict

    def _submit(self) -> None:
        batch: dict[Job, TaskCall] = {}
        while self._queue and not self.failed:
            node, executor = self._queue[0], self._dispatcher.executor
            with located(f"task {node.label}"):
                resources = executor.grant(node.task.name, node.resources.for_attempt(node.attempt + 1))
                if not executor.has_room(resources):
                    break
                self._queue.popleft()
                node.attempt, node.folder = node.attempt + 1, self.work.new_attempt(node.key)
                node.job = job = Job(node.task.name, self.work.path / node.folder, resources)
                self.stage.write(node, job.folder, resources, executor.container(resources))
            executor.add(job)
            batch[job] = node
        if batch:
            self._flying |= batch
            self._dispatcher.submit(list(batch))
        for node in batch.values():
            node.submitted = time.time()
            self._set(node, "submitted")
            self._console.event(node, "Re-submitted" if node.attempt > 1 else "Submitted")

    def _ended(self, node: TaskCall, problem: str) -> None:
        folder = self.work.path / node.folder
        verdict = Verdict(problem) if problem else self._judge(node)
        now = time.monotonic()
        if verdict.files_missing and now < self._late.setdefault(node, now + self._dispatcher.executor.file_wait_s):
            return
        self._late.pop(node, None)
        self._console.stream(node, last=True)
        if not verdict.problem:
            self._succeed(node, "completed", verdict)
            return
        again = node.attempt <= node.resources.retries and not self.failed
        ignored = node.resources.on_failure == "ignore"
        self._set(node, "ignored" if ignored and not again else "failed", verdict.problem)
        if exit_status(folder) == 0 and not verdict.files_missing:
            (folder / EXIT).unlink()  # or the next run would take it for a result
        self._console.failure(node, folder, verdict.problem, "retry" if again else node.resources.on_failure)
        if again:
            self._set(node, "waiting", record=False)
            self._ready.append(node)
            return
        skipped = list(node.followers)
        while skipped:
            if (follower := skipped.pop()).is_open:
                self._set(follower, "skipped")
                skipped += follower.followers
        self.failed |= not ignored
        if node.resources.on_failure == "stop":
            raise Stopped

    def _succeed(self, node: TaskCall, status: Status, verdict: Verdict) -> None:
        node.token = verdict.token
        self._set(node, status)
        for follower in node.followers:
            follower.unmet -= 1
            if not follower.unmet and follower.is_open:
                self._ready.append(follower)

    def cancel(self) -> None:
        try:
            self._dispatcher.cancel()
        finally:
            for node in self.nodes.values():
                if node.is_open:
                    self._set(node, "cancelled")

    def _set(self, node: TaskCall, status: Status, problem: str = "", record: bool = True) -> None:
        self.counts[node.task.name, node.status] -= 1
        self.counts[node.task.name, status] += 1
        self._open -= node.is_open
        node.status = status
        self._open += node.is_open
        if record:
            self._record(node, problem)

    def _record(self, node: TaskCall, problem: str = "") -> None:
        trace, status, job = Trace(), None, node.job
        if node.folder and not node.is_open:
            trace = read_trace(folder := self.work.path / node.folder)
            status = 0 if node.status in GOOD else exit_status(folder)
        record = TaskRecord(node.number, node.task.name, node.label, node.status, node.attempt, node.folder)
        record.problem, record.exit, record.submitted = printable(problem), status, node.submitted
        record.began, record.ended, record.cpu_s = trace.began, trace.ended, trace.cpu_s
        record.host, record.gpu_job, record.peak_bytes = trace.host, trace.gpu_job, trace.peak_bytes
        record.gpu_use = read_gpu_use(self.work.path / node.folder) if trace.gpu_job else None
        record.job, record.resources = (job.id, job.resources) if job else (None, node.resources)
        self._records.append(record)
