"""Takes each call of a task from waiting to its result, reusing what earlier runs made."""

import pickle
import time
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aliquot.flow.cache.values import digest_of, freeze, thaw
from aliquot.flow.engine.attempts import Attempts
from aliquot.flow.engine.dispatch import Dispatcher
from aliquot.flow.engine.judging import Verdict
from aliquot.flow.engine.reuse import Reuse
from aliquot.flow.engine.staging import Stage, arguments_of
from aliquot.flow.executors import Ended, Job
from aliquot.flow.graph import TaskCall
from aliquot.flow.output.console import Console
from aliquot.flow.tasks import Handle, Task, TaskError
from aliquot.flow.workdir.folder import CHECKPOINT, EXIT, exit_status
from aliquot.flow.workdir.runs import NEW, Run, RunInfo, Status, TaskRecord
from aliquot.flow.workdir.trace import Trace, read_gpu_use, read_trace
from aliquot.flow.workdir.work import WorkDir
from aliquot.support.errors import InputError, located
from aliquot.support.text import printable

if TYPE_CHECKING:
    from aliquot.flow.engine.deliverables import Delivery

_TICK_S = 0.25
_NO_TRACE = Trace()
_LOOKUPS_PER_PASS = 500  # so that the first jobs start while a large sweep is still being looked up


class Stopped(BaseException):
    """A failure has ended the run. A workflow's own `except Exception` must not catch that."""


def _exited_cleanly(ended: Ended) -> bool:
    return not ended.problem and exit_status(ended.job.folder) == 0


class Engine:
    """Runs the calls of one workflow.

    A call waits for those that it follows. It is then ready, and is looked up in the work folder. If there is no
    result there, it is queued until the executor has room, and is in flight until its job ends.
    """

    def __init__(
        self,
        work_dir: WorkDir,
        run: Run,
        info: RunInfo,
        stage: Stage,
        dispatcher: Dispatcher,
        console: Console,
        force: Sequence[str],
    ) -> None:
        self.info = info
        self.stage = stage
        self._work_dir = work_dir
        self._run = run
        self._dispatcher = dispatcher
        self._console = console
        self._attempts = Attempts(work_dir, stage)
        self._reuse = Reuse(work_dir, run.number, stage, self._attempts, dispatcher, console, force)
        self._calls_by_name: Counter[str] = Counter()
        self.calls: dict[str, TaskCall] = {}  # by digest, so that the same call runs once
        self.counts: Counter[tuple[str, Status]] = Counter()  # by the task's name and the status
        self.failed = False
        self._delivery: Delivery | None = None
        self._open_count = 0
        self._ready: deque[TaskCall] = deque()  # to be looked up
        self._queue: deque[TaskCall] = deque()  # to be submitted
        self._in_flight: dict[Job, TaskCall] = {}
        self._late: dict[TaskCall, float] = {}  # until when their files may still arrive
        self._records: list[TaskRecord] = []  # not yet written
        self._next_tick = 0.0

    @property
    def dry_run(self) -> bool:
        return self.info.dry_run

    def add_call(self, task: Task, arguments: Sequence[Any], named: dict[str, Any]) -> Handle:
        call = self.stage.make_call(len(self.calls) + 1, task, arguments, named)
        if call.digest in self.calls and self.calls[call.digest].place != call.place:
            # Such as one function with a GPU and without, whose results the workflow means to compare.
            call.digest = digest_of((call.digest, call.place))
            call.released_digests = ()
        while call.digest in self.calls and self.stage.inputs.were_rewritten(self.calls[call.digest]):
            call.digest = digest_of((call.digest, "again"))
            call.released_digests = ()
        if call.digest in self.calls:
            return Handle(self.calls[call.digest])
        self.calls[call.digest] = call
        call.ordinal = self._calls_by_name[task.name]
        self._calls_by_name[task.name] += 1
        self._open_count += 1
        self.counts[task.name, "waiting"] += 1
        self._record(call)

        followed = dict.fromkeys(each.call.digest for each in call.references if isinstance(each, Handle))
        call.follows = [self.calls[digest] for digest in followed]
        for earlier in call.follows:
            earlier.followers.append(call)
        unmet = [earlier for earlier in call.follows if not earlier.has_result]
        call.unmet = len(unmet)
        if not unmet:
            self._ready.append(call)
        elif not all(earlier.is_open for earlier in unmet):
            self._set_status(call, "skipped")
        return Handle(call)

    def arguments_of(self, handle: Handle) -> dict[str, Any]:
        """Return a new copy of a call's arguments as they were given, by name. Paths and handles stay as they are."""
        return arguments_of(self.calls[handle.call.digest])

    def result(self, value: Any) -> Any:
        """Wait for each handle in the value, and return the value with their results in their places."""
        try:
            data, references = freeze(value)
        except (pickle.PickleError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"the workflow's result can't be kept: {error}. Return plain data or handles.") from None
        for handle in references:
            if isinstance(handle, Handle) and not self.succeeds(handle):
                raise TaskError(f"{handle.call.label} has no result: it failed, or needs a task that did.")
        return thaw(data, self._attempts.references(references))

    def succeeds(self, handle: Handle) -> bool:
        """Wait for the handle's call to end, and return whether it has a result."""
        call = self.calls[handle.call.digest]
        self.run_until(lambda: not call.is_open)
        return call.has_result

    def deliver(self, unnamed: Sequence[Any], named: Mapping[str, Any]) -> Path:
        """Note results for `write_deliverables`, and return the folder that they will be in."""
        if self._delivery is None:
            from aliquot.flow.engine.deliverables import Delivery

            self._delivery = Delivery(self._work_dir.path.parent, self.info)
        self._delivery.add(unnamed, named)
        return self._delivery.folder

    def write_deliverables(self, parameters: dict[str, Any]) -> Path | None:
        """Copy out what the workflow asked to deliver, if anything, and return the folder."""
        if self._delivery is None:
            return None
        self._delivery.write(self, parameters, self.stage.environments)
        return self._delivery.folder

    def run_until(self, done: Callable[[], bool] | None = None) -> None:
        """Run tasks until `done` says so, or until no call is open."""
        if self._ready or self._in_flight:
            self._attempts.records.forget()  # The workflow's own code has run since the last look.
        while self._open_count and not (done and done()):
            for _ in range(min(len(self._ready), _LOOKUPS_PER_PASS)):
                self._look_up(self._ready.popleft())
            self._submit()
            if self.failed and not self._in_flight and not self._late:
                raise Stopped
            ended = self._dispatcher.poll(0 if self._ready else _TICK_S)
            if self._queue and all(map(_exited_cleanly, ended)):
                self._submit()  # The next can start while these are looked over.
            for each in ended:
                self._conclude(self._in_flight.pop(each.job), each)
            if time.monotonic() >= self._next_tick:
                self._tick()
            elif self._late and not self._in_flight:
                time.sleep(_TICK_S)

    def _tick(self) -> None:
        self._next_tick = time.monotonic() + _TICK_S
        for call in list(self._late):
            self._conclude(call, ended=None)
        self.flush()
        self._console.refresh(self.counts, self._in_flight.values())
        if self._run.should_cancel():
            raise KeyboardInterrupt

    def flush(self) -> None:
        records, self._records = self._records, []
        if records:
            self._run.append(records)

    def _look_up(self, call: TaskCall) -> None:
        """Adopt an earlier driver's job for the call, or reuse an earlier result, or else queue it."""
        with located(f"task {call.label}"):
            found = self._reuse.find(call)
        if found.job:
            call.attempt = 1
            call.job = found.job
            self._in_flight[found.job] = call
            self._set_status(call, "submitted")
            self._console.event(call, "Reattached")
        elif found.result:
            self._console.event(call, "Cached")
            self._succeed(call, "cached", found.result)
        else:
            if not call.attempt and call.why != (NEW,):
                self._console.reason(call)
            self._queue.append(call)

    def _submit(self) -> None:
        """Stage and submit queued calls, in order, while the executor has room."""
        batch: dict[Job, TaskCall] = {}
        while self._queue and not self.failed:
            call = self._queue[0]
            executor = self._dispatcher.executor
            with located(f"task {call.label}"):
                resources = executor.grant(call.task.name, call.resources.for_attempt(call.failures + 1))
                if not executor.has_room(resources):
                    break
                self._queue.popleft()
                call.folder = self._work_dir.new_attempt(call.key)
                call.attempt += 1
                job = Job(call.task.name, self._work_dir.folder(call.folder), resources)
                call.job = job
                checkpoint = self._reuse.checkpoints.hand_over(call, job.folder) if resources.checkpoint else None
                self._attempts.write(call, job, executor, checkpoint)
            executor.add(job)
            batch[job] = call
        if batch:
            self._in_flight |= batch
            self._dispatcher.submit(list(batch))
        for call in batch.values():
            call.submitted = time.time()
            self._set_status(call, "submitted")
            self._console.event(call, "Re-submitted" if call.attempt > 1 else "Submitted")

    def _conclude(self, call: TaskCall, ended: Ended | None) -> None:
        """Deal with a call whose job has ended. `ended` is what the executor knows of that, if it has just said."""
        problem = ended.problem if ended else ""
        verdict = Verdict(problem) if problem else self._reuse.judge.verdict(call, just_ended=True)
        if verdict.files_missing:  # A shared file system may show them late.
            now = time.monotonic()
            deadline = self._late.setdefault(call, now + self._dispatcher.executor.file_wait_s)
            if now < deadline:
                return
        self._late.pop(call, None)
        self._console.stream(call, last=True)
        if verdict.problem:
            self._fail(call, verdict, interrupted=bool(ended and ended.interrupted))
        elif self._is_outdated(call, verdict):
            call.attempt = 0
            self._set_status(call, "waiting", record=False)
            self._ready.append(call)
        else:
            self._reuse.warn_if_mixed(call, verdict.records)
            self._succeed(call, "completed", verdict)

    def _is_outdated(self, call: TaskCall, verdict: Verdict) -> bool:
        """Return whether a job that was adopted read something, such as a variable, that this run has otherwise."""
        if call.submitted or call.is_released:
            return False
        return any(not change.is_doubt for change in self._reuse.changes(call, verdict.records))

    def _fail(self, call: TaskCall, verdict: Verdict, interrupted: bool) -> None:
        folder = self._work_dir.folder(call.folder)
        consequence = self._consequence(call, interrupted)
        self._set_status(call, "ignored" if consequence == "ignore" else "failed", verdict.problem)
        if exit_status(folder) == 0 and not verdict.files_missing:
            (folder / EXIT).unlink()  # or the next run would take it for a result
        if (folder / CHECKPOINT).exists():
            self._reuse.checkpoints.records(call, call.folder)  # now, while the files that it read are as it left them
        self._console.failure(call, folder, verdict.problem, consequence)
        if consequence in ("retry", "requeue"):
            self._set_status(call, "waiting", record=False)
            self._ready.append(call)
            return
        self._skip_followers(call)
        if not call.ignores_failure:
            self.failed = True
        if consequence == "stop":
            raise Stopped

    def _consequence(self, call: TaskCall, interrupted: bool) -> str:
        """Return "requeue", "retry" or the call's `on_failure`. Only a requeue is not counted as a failure."""
        can_go_on = interrupted and call.resources.checkpoint and not self.failed
        if can_go_on and self._reuse.checkpoints.is_worth_requeuing(call):
            return "requeue"
        call.failures += 1
        if call.failures <= call.resources.retries and not self.failed:
            return "retry"
        return call.resources.on_failure

    def _skip_followers(self, call: TaskCall) -> None:
        pending = list(call.followers)
        while pending:
            follower = pending.pop()
            if follower.is_open:
                self._set_status(follower, "skipped")
                pending += follower.followers

    def _succeed(self, call: TaskCall, status: Status, verdict: Verdict) -> None:
        call.token = verdict.token
        self._set_status(call, status, record=False)
        self._record(call, trace=verdict.trace)
        for follower in call.followers:
            follower.unmet -= 1
            if not follower.unmet and follower.is_open:
                self._ready.append(follower)

    def cancel(self) -> None:
        try:
            self._dispatcher.cancel()
        finally:
            for call in self.calls.values():
                if call.is_open:
                    self._set_status(call, "cancelled")

    def _set_status(self, call: TaskCall, status: Status, problem: str = "", record: bool = True) -> None:
        self.counts[call.task.name, call.status] -= 1
        self.counts[call.task.name, status] += 1
        if call.is_open:
            self._open_count -= 1
        call.status = status
        if call.is_open:
            self._open_count += 1
        if record:
            self._record(call, problem)

    def _record(self, call: TaskCall, problem: str = "", trace: Trace | None = None) -> None:
        exit_code = None
        gpu_use = None
        if call.folder and not call.is_open:
            folder = f"{self._work_dir.path}/{call.folder}"
            trace = trace or read_trace(folder)
            exit_code = 0 if call.has_result else exit_status(folder)
            if call.resources.uses_device:
                gpu_use = read_gpu_use(folder)
        trace = trace or _NO_TRACE
        record = TaskRecord(
            number=call.number,
            task=call.task.name,
            label=call.label,
            status=call.status,
            attempt=call.attempt,
            folder=call.folder,
            job=call.job.id if call.job else None,
            problem=printable(problem),
            exit=exit_code,
            submitted=call.submitted,
            began=trace.began,
            ended=trace.ended,
            cpu_s=trace.cpu_s,
            peak_bytes=trace.peak_bytes,
            host=trace.host,
            gpu_job=trace.gpu_job,
            gpu_use=gpu_use,
            resources=call.job.resources if call.job else call.resources,
            why=call.why,
            unrecorded=call.is_released,
        )
        self._records.append(record)
