"""What a workflow file is written with: tasks, workflows, and handles to results that are still to come."""

import inspect
import os
import sys
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, update_wrapper
from pathlib import Path, PurePosixPath
from types import FunctionType
from typing import Any, ClassVar, Literal, NamedTuple, NoReturn, Protocol, overload
from weakref import WeakKeyDictionary

from aliquot.support.decoding import decode_text
from aliquot.support.errors import AliquotError, InputError, located

Names = str | Sequence[str]
ALL_TASKS = "*"  # what --force stands for with no name


class Call(Protocol):
    """What a handle knows of the call that it stands for. `graph.TaskCall` implements it and explains each field."""

    task: "Task"
    parameters: dict[str, Any]
    files: set[str]
    digest: str
    released_digests: tuple[str, ...]
    key: str
    token: str
    folder: str

    @property
    def label(self) -> str: ...

    @property
    def ignores_failure(self) -> bool: ...


class Runner(Protocol):
    """What a workflow's code asks of the engine that runs it."""

    @property
    def dry_run(self) -> bool: ...

    def add_call(self, task: "Task", arguments: Sequence[Any], named: dict[str, Any]) -> "Handle": ...

    def arguments_of(self, handle: "Handle") -> dict[str, Any]: ...

    def result(self, value: Any) -> Any: ...

    def succeeds(self, handle: "Handle") -> bool: ...

    def deliver(self, unnamed: Sequence[Any], named: Mapping[str, Any]) -> Path: ...


running: list[Runner] = []  # A workflow's calls go to the last of these.
imported_for_a_run: list[Path] = []  # While one of these files is being imported, no workflow may start.


class TaskError(AliquotError):
    """Raised by `Handle.result` for a task that failed, or that needs one that did, and by a run that failed."""


def engine_for(what: str) -> Runner:
    """Return the engine of the running workflow. `what` names the caller in the error if there is none."""
    if not running:
        raise InputError(f"{what} works only inside a workflow. Run the file with aliquot flow run.")
    return running[-1]


@dataclass(frozen=True, eq=False, repr=False)
class Handle:
    """A task's result. Passing it to another task, even inside a list or a dict, makes that one wait for it."""

    call: Call
    steps: tuple[tuple[str, Any], ...] = ()  # from the result to a part of it: ("item", key) or ("file", name)

    def __getitem__(self, key: Any) -> "Handle":
        return Handle(self.call, (*self.steps, ("item", key)))

    def file(self, name: str = ".") -> "Handle":
        """A path in the task's folder."""
        self.call.files.add(name)
        return Handle(self.call, (("file", name),))

    def result(self) -> Any:
        """Wait for the result, while other tasks go on. Use it where a result decides which tasks come next."""
        return engine_for("result()").result(self)

    def __repr__(self) -> str:
        return f"<handle to {self.call.label}>"

    def _not_yet(self, *_: object) -> NoReturn:
        raise InputError(f"{self.call.label} has not run yet. Pass its handle to a task, or wait with .result().")

    __bool__ = __iter__ = __format__ = __fspath__ = __reduce__ = _not_yet


@dataclass
class _ScriptFile:
    path: Path
    data: bytes

    @cached_property
    def text(self) -> str:
        with located(str(self.path)):
            text = decode_text(self.data)
        return text.replace("\r\n", "\n").replace("\r", "\n").strip("\n")


class Task:
    """A Python function, or a script. In a workflow a call gives a handle, and elsewhere a function just runs."""

    def __init__(
        self,
        name: str,
        kind: Literal["python", "shell", "julia"],
        body: Any,  # the function, or the script's text or file
        outputs: Names = (),
        labels: Names = (),
        label: str | None = None,
        project: str | Path | None = None,
        **written: Any,
    ) -> None:
        self.name = name
        self.kind = kind
        self._source = body
        self.project = project
        self.was_called = False  # as a plain function, which makes it part of the code of the task that did so
        self.written = written  # Checked by the driver, so that each task's process needn't load the parser.
        # With one output that is no pattern, the result is a path and not a list of paths.
        self.one_output = isinstance(outputs, str) and "*" not in outputs and "?" not in outputs
        if isinstance(outputs, str | Path):
            outputs = [outputs]
        self.outputs = tuple(str(output) for output in outputs)
        self.labels = (labels,) if isinstance(labels, str) else tuple(labels)
        if label:
            self.labels += (label,)
        for output in self.outputs:
            parts = PurePosixPath(output).parts
            if not parts or output.startswith("/") or ".." in parts:
                raise InputError(
                    f"task {name}: the output {output!r} is not inside the task's folder. "
                    "Use deliver() to copy it elsewhere."
                )
        if kind == "python":
            update_wrapper(self, body)
            self.signature = inspect.signature(body)

    @property
    def body(self) -> Any:
        """The function, or the script's text. A file is decoded only now, which spares each Python task's process."""
        return self._source.text if isinstance(self._source, _ScriptFile) else self._source

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if self.kind == "python" and not running:
            self.was_called = True
            return self.body(*arguments, **named)
        with located(f"task {self.name}"):
            return engine_for("a script").add_call(self, arguments, named)

    def with_options(self, **options: Any) -> "Task":
        """Return a copy of this task with other resources or labels, for some of its calls."""
        return Task(kind=self.kind, body=self._source, **self.options | options)

    @property
    def options(self) -> dict[str, Any]:
        outputs = self.outputs[0] if self.one_output else self.outputs
        return {"name": self.name, "outputs": outputs, "labels": self.labels, "project": self.project} | self.written

    def current_script(self) -> str:
        """Return a script's text. Its file is read again, since a session may have made this task long ago."""
        if isinstance(self._source, _ScriptFile):
            return _read_script(self.name, self._source.path).text
        return str(self._source)

    def __reduce__(self) -> str:
        return str(self.body.__qualname__)


class TaskOptions:
    """The decorator that `@task(cpus=2)` gives."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options

    def __call__(self, function: Callable[..., Any]) -> Task:
        if not isinstance(inspect.unwrap(function), FunctionType):
            raise InputError("@task goes on a function, and its options have names: @task(cpus=2).")
        if not function.__qualname__.isidentifier():
            raise InputError(
                f"task {function.__name__}: define it with def at the top of a file, so that its own process "
                "can find it."
            )
        options = {"name": function.__name__} | self._options
        return Task(kind="python", body=function, **options)


@overload
def task(function: Callable[..., Any], /, **options: Any) -> Task: ...
@overload
def task(**options: Any) -> TaskOptions: ...
def task(function: Callable[..., Any] | None = None, /, **options: Any) -> Task | TaskOptions:
    """Makes a task of a function, which runs in its own process and folder.

    Options: outputs, labels, cpus, memory, time, gpus, gpu_memory, gpu_cores, and more in docs/workflows.md.
    """
    return TaskOptions(options) if function is None else TaskOptions(options)(function)


def shell(name: str, script: str | Path, **options: Any) -> Task:
    """A Bash script, or the file that holds one. Call it with named arguments, which become its variables."""
    return Task(name, "shell", _script_source(name, script), **options)


def julia(name: str, script: str | Path, **options: Any) -> Task:
    """A Julia script, or the file that holds one. `project` is the folder of its Project.toml."""
    if options.get("project") is not None:
        options["project"] = _beside_caller(Path(options["project"]), depth=2)
    return Task(name, "julia", _script_source(name, script), **options)


def checkpoint_folder() -> Path:
    """In a task with `checkpoint=True`, the folder that outlives its attempts. Save there, and resume from there."""
    folder = os.environ.get("ALIQUOT_TASK_CHECKPOINT")
    if not folder:
        raise InputError(
            "checkpoint_folder() works only in a running task that has one. Add checkpoint=True to the task."
        )
    return Path(folder)


def _beside_caller(path: Path, depth: int) -> Path:
    """Resolve `path` against the folder of the file whose code is `depth` frames up the stack."""
    caller = sys._getframe(depth)
    if "__file__" not in caller.f_globals:  # A notebook's cell goes by the name of a temporary file.
        return path.absolute()
    caller_file = caller.f_code.co_filename
    return Path(os.path.abspath(caller_file)).parent / path


def _script_source(name: str, script: str | Path) -> str | _ScriptFile:
    if isinstance(script, str):
        return textwrap.dedent(script).strip("\n")
    return _read_script(name, _beside_caller(script, depth=3))


def _read_script(name: str, path: Path) -> _ScriptFile:
    try:
        return _ScriptFile(path, path.read_bytes())
    except OSError as error:
        raise InputError(f"task {name}: {path}: {error.strerror}. Check the path.") from None


class LaunchOptions(NamedTuple):
    """How a call from Python runs a workflow. Each but `quiet` is an option of `aliquot flow run`."""

    profile: str | None = None
    force: tuple[str, ...] = ()
    params: tuple[Path, ...] = ()
    dry_run: bool = False
    wait: bool = True
    quiet: bool = False


class Workflow:
    """A function that calls tasks. Calling one workflow from another makes its tasks part of the caller.

    Any other call runs it as `aliquot flow run` does, and returns its result.
    """

    # It needs every layer above this one, so the package sets it.
    launcher: ClassVar[Callable[["Workflow", LaunchOptions, Sequence[Any], dict[str, Any]], Any]]

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function)
        self.function = function
        self.name = function.__name__
        homes[self] = _home_of_caller()

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        if running:
            return self.function(*arguments, **named)
        return self._launch(LaunchOptions(), *arguments, **named)

    def with_options(
        self,
        *,
        profile: str | None = None,
        force: bool | Names = False,
        params: str | Path | Sequence[str | Path] = (),
        dry_run: bool = False,
        wait: bool = True,
        quiet: bool = False,
    ) -> Callable[..., Any]:
        """Return a function that runs this workflow so, as in main.with_options(profile="cluster")(seeds=3)."""
        if isinstance(force, bool):
            force = [ALL_TASKS] if force else []
        forced = [force] if isinstance(force, str | Task) else force
        names = tuple(each.name if isinstance(each, Task) else each for each in forced)
        files = [params] if isinstance(params, str | Path) else params
        options = LaunchOptions(profile, names, tuple(map(Path, files)), dry_run, wait, quiet)
        return partial(self._launch, options)

    def _launch(self, options: LaunchOptions, /, *arguments: Any, **named: Any) -> Any:
        if running:
            raise InputError(
                f"{self.name}.with_options() is for starting a run. In a workflow, call {self.name} itself."
            )
        if os.environ.get("ALIQUOT_TASK_ATTEMPT"):
            raise InputError(f"a task can't start the workflow {self.name}. Call it from a workflow.")
        if imported_for_a_run:
            raise InputError(f'importing this file starts {self.name}. Put the call under if __name__ == "__main__".')
        return Workflow.launcher(self, options, arguments, named)


class Home(NamedTuple):
    """The module, script or notebook that made a workflow."""

    variables: dict[str, Any]
    modified_ns: int | None  # of a script's file, at that time


# These are no attributes of a workflow, since those count in the hash of a task that mentions it.
homes: WeakKeyDictionary[Workflow, Home] = WeakKeyDictionary()


def _home_of_caller() -> Home:
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_name != "<module>":  # A helper of another module may have made it.
        frame = frame.f_back
    variables = frame.f_globals
    is_script = variables.get("__name__") == "__main__" and os.path.isfile(variables.get("__file__") or "")
    return Home(variables, os.stat(variables["__file__"]).st_mtime_ns if is_script else None)


def workflow(function: Callable[..., Any] | None = None) -> Any:
    """Marks a function that calls tasks. Its parameters come from the command line, a file or a call."""
    return Workflow if function is None else Workflow(function)
