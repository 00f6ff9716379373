"""One run of a workflow file, from importing it to its report."""

import os
import signal
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from aliquot.flow.cache.values import digest_of
from aliquot.flow.engine import forcing
from aliquot.flow.engine.commands import elsewhere_for
from aliquot.flow.engine.dispatch import Dispatcher, uninterrupted
from aliquot.flow.engine.engine import Engine, Stopped
from aliquot.flow.engine.loading import Loaded, load_workflow, users_code
from aliquot.flow.engine.staging import Stage
from aliquot.flow.environments import Elsewhere, Environment, find_project
from aliquot.flow.output.console import Console, summary
from aliquot.flow.output.report import duration, write_reports
from aliquot.flow.settings.parameters import Given, parse_words, take_option, with_defaults
from aliquot.flow.settings.profiles import Profile
from aliquot.flow.settings.resources import Resources
from aliquot.flow.tasks import ALL_TASKS, Task, TaskError, Workflow, running
from aliquot.flow.workdir.runs import Run, RunInfo, Status, last_run, sole_use
from aliquot.flow.workdir.work import WorkDir
from aliquot.support.errors import AliquotError, InputError, located
from aliquot.support.text import printable

if TYPE_CHECKING:
    from aliquot.flow.environments.conda import Conda


class Request(NamedTuple):
    file: Path
    workflow: str | None
    words: Sequence[str]
    profile: Profile
    dry_run: bool = False
    wait: bool = True
    force: Sequence[str] = ()  # the names of tasks to run whatever the cache holds, or "*" for all
    params: Sequence[Path] = ()  # files of parameters, of which later ones win


class Finished(NamedTuple):
    info: RunInfo
    counts: Counter[Status]
    value: Any


class _Terminated(BaseException):
    """SIGTERM has come. The driver ends, and leaves its jobs running."""


def current_environment() -> Environment:
    """Describe this Python, for a workflow with no project. Any change of packages changes its identity."""
    packages = []
    for folder in sys.path:
        with suppress(OSError):
            packages += [name for name in os.listdir(folder) if name.endswith((".dist-info", ".egg-info"))]
    identity = digest_of((sys.version_info[:3], sorted(packages)))
    # An upgrade from the first release installs this package, which is no reason to lose that release's results.
    before_upgrade = [name for name in packages if not name.startswith("charset_normalizer-")]
    released_as = (digest_of((sys.version_info[:3], sorted(before_upgrade))),)
    variables = {}
    if search_path := os.environ.get("PYTHONPATH"):  # Tasks run in other folders, so it is made absolute.
        variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, search_path.split(os.pathsep)))
    return Environment(identity, command=(sys.executable,), variables=variables, locks=(), released_as=released_as)


def precompiler(profile: Profile) -> Elsewhere | None:
    """A profile sends precompilation to a compute call by giving the label `precompile` a meaning."""
    return elsewhere_for(profile, Path.cwd()) if "precompile" in profile.labels else None


def run_workflow(request: Request, python: Environment, console: Console) -> Finished:
    return run_loaded(load_workflow(request.file, request.workflow), request, python, console, arguments={})


def run_loaded(
    loaded: Loaded, request: Request, python: Environment, console: Console, arguments: dict[str, Given]
) -> Finished:
    """Run a workflow that has been imported. `arguments` are those of a call from Python."""
    workflow = loaded.workflow
    sources = loaded.sources
    if loaded.layout.notice:
        console.say(loaded.layout.notice)
    request = _with_options_among_words(request, workflow)
    forcing.refuse_misspelt(request.force, sources)
    given = _from_files(request.params, workflow) | parse_words(workflow, request.words) | arguments
    parameters = with_defaults(workflow, given)
    project = find_project(request.file.absolute().parent)

    @cache
    def julia(folder: Path | None) -> Environment:
        from aliquot.flow.environments.julia import prepare_julia

        return prepare_julia(folder, project, console.step, precompiler(request.profile))

    work_dir = WorkDir(Path.cwd())

    @cache
    def conda(name: str) -> "Conda":
        from aliquot.flow.environments.conda import Conda

        with located("conda"):
            return Conda(name, request.file.absolute().parent, work_dir.path)

    def environment_of(task: Task, resources: Resources) -> Environment:
        if task.kind == "julia":
            environment = julia(Path(task.project) if task.project else None)
            return conda(resources.conda).around(environment, resources.env) if resources.conda else environment
        # A task of Aliquot's own, such as combine_csvs, may need the packages that came with it.
        is_ours = task.kind == "python" and task.body.__module__.startswith("aliquot.")
        if is_ours or not resources.conda:
            return python.importing_from(loaded.layout.package_roots)
        if task.kind == "python":
            conda(resources.conda).check_python()
        return conda(resources.conda).environment(resources.env).importing_from(loaded.layout.package_roots)

    try:
        work_dir.create()
        with sole_use(work_dir, console.say if request.wait else None):
            last = last_run(work_dir)
            run = Run(work_dir, last.number + 1 if last else 1)
            info = _new_run_info(run.number, request, workflow, given)
            run.save(info)
            console.line(f"Launching {info.file} [run {run.number}] - profile: {printable(info.profile)}")
            dispatcher = Dispatcher(work_dir, request.profile.site, console.say)
            stage = Stage(work_dir, request.profile, sources, environment_of, console.say)
            engine = Engine(work_dir, run, info, stage, dispatcher, console, request.force)
            with run.heartbeat():
                return _Driver(engine, run, dispatcher, console).drive(workflow, parameters, request)
    except OSError as error:
        raise AliquotError(
            f"{error.filename or work_dir.path}: {error.strerror}. Put that right, and run again to resume."
        ) from None


def _with_options_among_words(request: Request, workflow: Workflow) -> Request:
    """Move --force and --params out of the words, now that the workflow's own parameters are known."""
    forced, words = take_option("force", request.words, workflow)
    files, words = take_option("params", words, workflow)
    if not all(files):
        raise InputError("--params needs a file, as in --params small.yaml.")
    force = [*request.force, *(ALL_TASKS if name is None else name for name in forced)]
    params = [*request.params, *(Path(name) for name in files if name)]
    return request._replace(words=words, force=force, params=params)


def _from_files(paths: Sequence[Path], workflow: Workflow) -> dict[str, Given]:
    given: dict[str, Given] = {}
    for path in paths:
        from aliquot.flow.settings.parameter_files import read_parameters  # Most runs needn't load YAML's parser.

        given |= read_parameters(path.expanduser(), workflow)
    return given


def _new_run_info(number: int, request: Request, workflow: Workflow, given: dict[str, Given]) -> RunInfo:
    return RunInfo(
        number=number,
        file=printable(os.path.relpath(request.file)),
        workflow=workflow.name,
        parameters={name: printable(given[name].text) for name in sorted(given)},
        profile=request.profile.name,
        host=os.uname().nodename,
        pid=os.getpid(),
        began=time.time(),
        dry_run=request.dry_run,
    )


class _Driver:
    """Calls the workflow's function, and however that ends, settles its jobs and writes its reports."""

    def __init__(self, engine: Engine, run: Run, dispatcher: Dispatcher, console: Console) -> None:
        self._engine = engine
        self._info = engine.info
        self._run = run
        self._dispatcher = dispatcher
        self._console = console
        self._deliverables: Path | None = None
        self._began = time.monotonic()

    def drive(self, workflow: Workflow, parameters: dict[str, Any], request: Request) -> Finished:
        def terminate(*_: object) -> None:
            raise _Terminated

        signal.signal(signal.SIGTERM, terminate)
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell ignores it for a program in the background.
        running.append(self._engine)
        value = None
        try:
            self._info.outcome = "failed"
            value = self._evaluate(workflow, parameters, request)
            self._info.outcome = "succeeded"
        except Stopped:
            pass
        except KeyboardInterrupt:
            self._info.outcome = "cancelled"
        except _Terminated:
            self._info.outcome = "interrupted"
        finally:
            running.pop()
            with suppress(KeyboardInterrupt, _Terminated), uninterrupted():
                self._conclude()
        return Finished(self._info, self._counts(), value)

    def _evaluate(self, workflow: Workflow, parameters: dict[str, Any], request: Request) -> Any:
        with users_code(request.file):
            value = workflow.function(**parameters)
        complaints = forcing.complaints(request.force, called={name for name, _ in self._engine.counts})
        has_begun = any(status != "waiting" for status in self._counts())  # The workflow waited for a result.
        if complaints and not has_begun:
            raise InputError(complaints[0])
        self._engine.run_until()
        for complaint in complaints:
            self._console.say(complaint)
        if self._engine.failed:
            raise Stopped
        self._deliverables = self._engine.write_deliverables(parameters)
        try:
            return self._engine.result(value)
        except TaskError:  # It needs a task whose failure was ignored.
            return None

    def _conclude(self) -> None:
        try:
            self._settle_jobs()
        finally:
            self._console.refresh(self._engine.counts)
            self._console.close()
            self._dispatcher.close()
            self._engine.stage.files.save()
            self._info.ended = self._info.began + time.monotonic() - self._began  # The clock may have been set.
            self._engine.flush()
            self._run.save(self._info)
        write_reports(self._run.path, self._info, self._run.tasks())
        self._print_summary(took_s=self._info.ended - self._info.began)

    def _settle_jobs(self) -> None:
        outcome = self._info.outcome
        if outcome == "interrupted":
            return
        if outcome == "cancelled":
            self._dispatcher.adopt_all()  # so that an earlier driver's jobs end too
        self._engine.cancel()
        if outcome == "succeeded":
            left = len(self._dispatcher.adopt_all())
            if left:
                self._console.say(
                    f"{left} of an earlier run's jobs are still in flight. End them with aliquot flow cancel."
                )

    def _counts(self) -> Counter[Status]:
        counts: Counter[Status] = Counter()
        for (_, status), count in self._engine.counts.items():
            counts[status] += count
        return counts

    def _print_summary(self, took_s: float) -> None:
        info = self._info
        console = self._console
        console.line(f"Run {info.number} {info.outcome} in {duration(took_s)}: {summary(self._counts())}.")
        if info.outcome == "interrupted":
            console.line("Its jobs go on. Run it again to pick them up, or end them with aliquot flow cancel.")
        if self._deliverables:
            console.line(printable(f"Deliverables: {os.path.relpath(self._deliverables)}"))
        console.line(printable(f"Report: {os.path.relpath(self._run.path)}/report.html"))
        console.flush()
