"""One run of a workflow file, from importing it to its report."""

import hashlib
import importlib
import os
import signal
import sys
import time
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from aliquot.flow import tasks
from aliquot.flow.cache.sources import Sources
from aliquot.flow.engine.commands import Elsewhere, elsewhere_for
from aliquot.flow.engine.dispatch import Dispatcher, uninterrupted
from aliquot.flow.engine.engine import Engine, Stopped
from aliquot.flow.engine.staging import Stage
from aliquot.flow.environments import Environment, find_project
from aliquot.flow.graph import Status
from aliquot.flow.output.console import Console, summary
from aliquot.flow.output.report import duration, write_reports
from aliquot.flow.settings.parameters import parse_parameters, split_words
from aliquot.flow.settings.profiles import Profile
from aliquot.flow.tasks import Task, TaskError, Workflow
from aliquot.flow.workdir.runs import Run, RunInfo, all_runs, sole_use
from aliquot.flow.workdir.work import WorkDir
from aliquot.support.errors import AliquotError, InputError, suggestion
from aliquot.support.text import printable


class Request(NamedTuple):
    file: Path
    workflow: str | None
    words: Sequence[str]
    profile: Profile
    dry_run: bool = False
    wait: bool = True


class Finished(NamedTuple):
    info: RunInfo
    counts: Counter[Status]
    value: Any


class _Terminated(BaseException):
    pass


def current_environment() -> Environment:
    """For a workflow with no project. Installing or upgrading a package changes its identity."""
    packages = []
    for folder in sys.path:
        with suppress(OSError):
            packages += [name for name in os.listdir(folder) if name.endswith((".dist-info", ".egg-info"))]
    identity = hashlib.sha256(repr((sys.version_info[:3], sorted(packages))).encode()).hexdigest()
    variables = (
        {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, os.environ["PYTHONPATH"].split(os.pathsep)))}
        if os.environ.get("PYTHONPATH")
        else {}
    )
    return Environment(identity, (sys.executable,), variables, ())


def precompiler(profile: Profile) -> Elsewhere | None:
    """A profile sends precompilation to a compute node by giving the label `precompile` a meaning."""
    return elsewhere_for(profile, Path.cwd()) if "precompile" in profile.labels else None


@contextmanager
def _users_code(file: Path) -> Iterator[None]:
    """Its mistakes are told by their place in the user's own files."""
    try:
        yield
    except (Exception, SystemExit) as error:
        ours = (str(Path(__file__).parents[2]) + "/", "<")
        frames = [
            f
            for f in traceback.extract_tb(error.__traceback__)
            if not f.filename.startswith(ours) and "/importlib/" not in f.filename
        ]
        own = [
            f for f in frames if "/site-packages/" not in f.filename and not f.filename.startswith(sys.base_prefix)
        ] or frames
        if isinstance(error, SyntaxError):
            raise InputError(f"{os.path.relpath(error.filename or file)}:{error.lineno}: {error.msg}.") from None
        if not own or (isinstance(error, AliquotError) and not isinstance(error, InputError)):
            raise
        what = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{os.path.relpath(own[-1].filename)}:{own[-1].lineno}: {what}") from None


def _load(request: Request, sources: Sources) -> Workflow:
    file, name = request.file, request.file.stem
    if not name.isidentifier() or name in sys.modules or name in sys.stdlib_module_names:
        name = "__workflow__"
    try:
        sources.add(name, str(file))
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(
            f"{file}: {getattr(error, 'strerror', None) or error}. Give a workflow's Python file."
        ) from None
    project = find_project(file.absolute().parent)
    sys.path[:0] = [str(folder) for folder in dict.fromkeys((file.absolute().parent, project)) if folder]
    sources.install()
    sources.note_files_read()
    with _users_code(file):
        found = {
            key: value for key, value in vars(importlib.import_module(name)).items() if isinstance(value, Workflow)
        }
    own = [key for key, value in found.items() if value.function.__module__ == name] or list(found)
    chosen = request.workflow or (own[0] if len(own) == 1 else "main")
    if chosen not in found:
        hint = (
            f"Choose one of {', '.join(found)} with --workflow."
            if found
            else "Put @workflow on the function that calls the tasks."
        )
        raise InputError(f"{file} has no workflow {chosen}.{suggestion(chosen, found)} {hint}")
    return found[chosen]


def run_workflow(request: Request, python: Environment, console: Console) -> Finished:
    workflow = _load(request, sources := Sources())
    parameters = parse_parameters(workflow, given := split_words(request.words))
    project = find_project(request.file.absolute().parent)

    @cache
    def julia(folder: Path | None) -> Environment:
        from aliquot.flow.environments.julia import prepare_julia

        return prepare_julia(folder, project, console.step, precompiler(request.profile))

    def environment_of(task: Task) -> Environment:
        return julia(Path(task.project) if task.project else None) if task.kind == "julia" else python

    work = WorkDir(Path.cwd())
    try:
        work.create()
        with sole_use(work, console.say if request.wait else None):
            run = Run(work, max((run.number for run in all_runs(work)), default=0) + 1)
            shown = {name: printable("true" if text is None else text) for name, text in sorted(given.items())}
            file, host = printable(os.path.relpath(request.file)), os.uname().nodename
            info = RunInfo(
                run.number,
                file,
                workflow.name,
                shown,
                request.profile.name,
                host,
                os.getpid(),
                time.time(),
                request.dry_run,
            )
            run.save(info)
            console.line(f"Launching {file} [run {run.number}] - profile: {printable(info.profile)}")
            dispatcher = Dispatcher(work, request.profile.site, console.say)
            engine = Engine(
                work, run, info, Stage(work, request.profile, sources, environment_of, console.say), dispatcher, console
            )
            engine.parameters = parameters
            with run.beating():
                return _Session(engine, run, dispatcher, console).conduct(workflow, request.file)
    except OSError as error:
        raise AliquotError(
            f"{error.filename or work.path}: {error.strerror}. Put that right, and run again to resume."
        ) from None


class _Session:
    def __init__(self, engine: Engine, run: Run, dispatcher: Dispatcher, console: Console) -> None:
        self._engine, self._run, self._dispatcher, self._console = engine, run, dispatcher, console
        self._notes: list[str] = []

    def conduct(self, workflow: Workflow, file: Path) -> Finished:
        def terminate(*_: object) -> None:
            raise _Terminated

        engine, info, value = self._engine, self._engine.info, None
        signal.signal(signal.SIGTERM, terminate)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell ignores it for a program in the background.
        tasks.running.append(engine)
        try:
            info.outcome = "failed"
            value = self._evaluate(workflow, file)
            info.outcome = "succeeded"
        except Stopped:
            pass
        except KeyboardInterrupt:
            info.outcome = "cancelled"
        except _Terminated:
            info.outcome = "interrupted"
        finally:
            tasks.running.pop()
            with suppress(KeyboardInterrupt, _Terminated), uninterrupted():
                counts = self._conclude()
        return Finished(info, counts, value)

    def _evaluate(self, workflow: Workflow, file: Path) -> Any:
        with _users_code(file):
            value = workflow.function(**self._engine.parameters)
        self._engine.run_until()
        if self._engine.failed:
            raise Stopped
        self._notes += [action() for action in self._engine.afterwards]
        with suppress(TaskError):  # It needs a task whose failure was ignored.
            return self._engine.result(value)
        return None

    def _conclude(self) -> Counter[Status]:
        engine, info, console, dispatcher = self._engine, self._engine.info, self._console, self._dispatcher
        counts: Counter[Status] = Counter()
        try:
            for folder in list(dispatcher.left_over) if info.outcome == "cancelled" else ():
                dispatcher.adopt(folder)
            if info.outcome != "interrupted":
                engine.cancel()
            if (
                left := sum(map(bool, map(dispatcher.adopt, list(dispatcher.left_over))))
                if info.outcome == "succeeded"
                else 0
            ):
                console.say(f"{left} of an earlier run's jobs are still in flight. End them with aliquot flow cancel.")
        finally:
            for (_, status), count in engine.counts.items():
                counts[status] += count
            console.refresh(engine.counts)
            console.close()
            dispatcher.close()
            engine.stage.files.save()
            info.ended = time.time()
            engine.flush()
            self._run.save(info)
        write_reports(self._run.path, info, self._run.tasks())
        console.line(f"Run {info.number} {info.outcome} in {duration(info.ended - info.began)}: {summary(counts)}.")
        if info.outcome == "interrupted":
            console.line("Its jobs go on. Run it again to pick them up, or end them with aliquot flow cancel.")
        for note in (*self._notes, f"Report: {os.path.relpath(self._run.path)}/report.html"):
            console.line(printable(note))
        console.flush()
        return counts
