"""Fills an attempt's folder with all that its job needs, and reads back what the job recorded there."""

import hashlib
import os
import pickle
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from shlex import join

from msgspec.structs import replace

from aliquot.flow.cache.arguments import Blob, joined
from aliquot.flow.cache.shared import Shared
from aliquot.flow.cache.values import PROTOCOL, Reference, resolver, thaw_arguments
from aliquot.flow.engine.launches import Launches, tools_folder
from aliquot.flow.engine.staging import Stage
from aliquot.flow.executors import Executor, Job
from aliquot.flow.graph import TaskCall
from aliquot.flow.record.launch import Launch
from aliquot.flow.record.records import Recorded, Records
from aliquot.flow.tasks import Handle
from aliquot.flow.workdir import scripts
from aliquot.flow.workdir.folder import (
    CODE,
    INPUT_TIMES,
    INPUTS,
    MOUNTS,
    READS,
    SCRIPT,
    WRAPPER,
    read_text,
    write_bytes,
)
from aliquot.flow.workdir.recording import Recorder
from aliquot.flow.workdir.trace import read_trace
from aliquot.flow.workdir.work import WorkDir
from aliquot.support.atomic import write_atomically

_JULIA_INPUTS = ".inputs.jl"
_JULIA_SCRIPT = ".command.jl"


class Attempts:
    def __init__(self, work_dir: WorkDir, stage: Stage) -> None:
        self._work_dir = work_dir
        self._stage = stage
        self._shared = Shared(work_dir.shared)
        self._recorder = Recorder(self._shared)
        self._launches = Launches(work_dir, stage.files)
        self._sources_file = cache(self._save_sources)
        self._launch_name = cache(self._save_launch)
        self.records = Records(work_dir.path, self._shared, stage.files, stage.sources)

    def launch(self, call: TaskCall, executor: Executor) -> Launch:
        return self._launches.of(call.task, call.resources, call.environment, executor)

    def references(self, found: Sequence[Path | Handle]) -> list[Reference]:
        """Return paths and handles in the form that `thaw` takes."""
        return [
            str(each) if isinstance(each, Path) else (f"{self._work_dir.path}/{each.call.folder}", each.steps)
            for each in found
        ]

    def write(self, call: TaskCall, job: Job, executor: Executor, checkpoint: Path | None) -> None:
        task = call.task
        folder = job.folder
        environment = call.environment
        variables = environment.variables | ({"ALIQUOT_TASK_CHECKPOINT": str(checkpoint)} if checkpoint else {})
        lines = scripts.preamble(job.resources, call.attempt, variables, tools_folder(task, environment))
        lines += environment.activation
        references = self.references(call.references)
        sources_file = ""
        if task.kind == "python":
            write_bytes(folder, INPUTS, self._python_inputs(call, references))
            sources_file = self._sources_file(len(self._stage.sources.modules))
            (folder / CODE).symlink_to(f"../../code/{sources_file}")
            command = [*environment.command, "-P", "-m", "aliquot.flow.call", str(folder)]
            lines.append(f"exec {join(command)}")
        elif task.kind == "shell":
            _, named = thaw_arguments(joined(call.arguments), resolver(references))
            lines += [*scripts.shell_variables(named), "", task.body]
        else:
            _, named = thaw_arguments(joined(call.arguments), resolver(references))
            write_bytes(folder, _JULIA_INPUTS, scripts.julia_variables(named).encode())
            write_bytes(folder, _JULIA_SCRIPT, os.fsencode(task.body + "\n"))
            flags = [f"--threads={job.resources.cpus}", "-L", str(folder / _JULIA_INPUTS), str(folder / _JULIA_SCRIPT)]
            lines.append(f"exec {join([*environment.command, *flags])}")
        if times := self._stage.inputs.times(call):
            write_bytes(folder, INPUT_TIMES, times.encode())
        write_bytes(folder, SCRIPT, os.fsencode("\n".join(lines) + "\n"))
        self._write_wrapper(call, job, executor, sources_file)

    def _write_wrapper(self, call: TaskCall, job: Job, executor: Executor, sources_file: str) -> None:
        launch_name = self._launch_name(self.launch(call, executor), sources_file)
        recording = self._recorder.recording(launch_name, has_scratch=job.resources.scratch)
        wrapper = scripts.wrapper(
            job.resources, call.task.outputs, executor.container(job.resources, call.inputs), recording
        )
        write_bytes(job.folder, WRAPPER, os.fsencode(wrapper))
        if not job.resources.uses_device:  # Such a one is started by `aliquot run`, which is no part of the task.
            job.variables = self._recorder.variables(job.folder, executor.inherited.get("LD_PRELOAD", ""))

    def _python_inputs(self, call: TaskCall, references: list[Reference]) -> bytes:
        """Return what `aliquot.flow.call` reads. A large piece of the arguments is there as a shared file's name."""
        task = call.task
        pieces = [
            self._shared.save(each.data, each.name) if isinstance(each, Blob) else each for each in call.arguments
        ]
        inputs = {
            "module": task.body.__module__,
            "function": task.body.__qualname__,
            "pieces": pieces,
            "references": references,
            "outputs": task.outputs[0] if task.one_output else task.outputs,
        }
        return pickle.dumps(inputs, PROTOCOL)

    def _save_launch(self, launch: Launch, sources_file: str) -> str:
        return self.records.save_launch(replace(launch, code=sources_file))

    def _save_sources(self, _module_count: int) -> str:
        """Save the user's modules, and return the file's name.

        The count is the key under which this is cached, so they are saved again when the workflow has imported more.
        """
        data = self._stage.sources.dump()
        name = f"{hashlib.sha256(data).hexdigest()[:32]}.json"
        write_atomically(self._work_dir.code / name, data)
        return name

    def record(self, call: TaskCall, folder: Path) -> Recorded:
        """Make the records of an attempt that has ended."""
        mounts = read_text(folder, MOUNTS)
        is_elsewhere = bool(mounts) and read_trace(folder).host != os.uname().nodename
        recorded = self.records.make(folder, READS, SCRIPT, mounts, is_elsewhere, _follower_of(call))
        if recorded.written:
            self._stage.inputs.note_written(recorded.written)
            self.records.forget()
        return recorded


def _follower_of(call: TaskCall) -> Callable[[str], bool]:
    """Return a test for the folders of the calls that this one follows, however far back. It looks only as needed."""
    folders: set[str] = set()
    pending = list(call.follows)

    def follows(folder: str) -> bool:
        while pending and folder not in folders:
            earlier = pending.pop()
            if earlier.folder not in folders:
                folders.add(earlier.folder)
                pending[:0] = earlier.follows
        return folder in folders

    return follows
