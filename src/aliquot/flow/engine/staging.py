"""Prepares a task's call: binds its arguments, computes its hash, and writes the folder that a job runs."""

import hashlib
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from inspect import BoundArguments
from pathlib import Path
from shlex import join
from typing import Any

from aliquot.flow.cache.code import Code
from aliquot.flow.cache.files import Files
from aliquot.flow.cache.sources import Sources
from aliquot.flow.cache.values import PROTOCOL, Reference, digest_of, fingerprint, freeze, thaw, thaw_as_given
from aliquot.flow.environments import Environment
from aliquot.flow.graph import TaskCall
from aliquot.flow.settings.profiles import Profile
from aliquot.flow.settings.resources import Resources, parse_settings
from aliquot.flow.tasks import Handle, Task
from aliquot.flow.workdir import scripts
from aliquot.flow.workdir.folder import CODE, INPUT_TIMES, INPUTS, SCRIPT, WRAPPER, read_text, write_bytes
from aliquot.flow.workdir.work import WORK_NAME, WORK_VERSION, WorkDir
from aliquot.support.atomic import write_atomically
from aliquot.support.errors import InputError

_JULIA_INPUTS = ".inputs.jl"
_JULIA_SCRIPT = ".command.jl"


class Stage:
    def __init__(
        self,
        work_dir: WorkDir,
        profile: Profile,
        sources: Sources,
        environment_of: Callable[[Task, Resources], Environment],
        say: Callable[[str], None],
    ) -> None:
        self._work_dir = work_dir
        self._profile = profile
        self._sources = sources
        self._say = say
        self.files = Files(work_dir.path / "digests.json", WORK_NAME)
        self._code = Code(sources, self.files.digest)
        self._find_environment = environment_of
        self._environments: dict[Task, Environment] = {}
        self._description_of = cache(self._describe)
        self._sources_file = cache(self._save_sources)
        files_read = map(Path, sources.files_read)
        self._read_on_import = {path: self.files.digest(path) for path in files_read if path.is_file()}
        self._look_over(_defined_tasks(sources))

    @property
    def environments(self) -> list[Environment]:
        return list(self._environments.values())

    def _look_over(self, tasks: Sequence[Task]) -> None:
        labels: set[str] = set()
        for task in tasks:
            labels.update(task.labels)
            if task.kind == "python":  # Now, since its process won't see what the workflow does to its modules.
                self._code.digest(task.body.__module__, task.body.__qualname__)
        for warning in self._profile.misspelt_rules({task.name for task in tasks}, labels):
            self._say(warning)

    def _describe(self, task: Task) -> tuple[Resources, str]:
        """Return the task's resources, and a digest of all that its calls have in common."""
        own = parse_settings(task.written, ("outputs", "labels"))
        resources = self._profile.resources(task.name, task.labels, own)
        body = self._function_digest(task) if task.kind == "python" else task.body
        # Variables that the task sets for itself are part of it. A profile's describe the site.
        facts = (
            WORK_VERSION,
            task.name,
            task.kind,
            body,
            task.outputs,
            task.one_output,
            own.get("env"),
            own.get("setup"),
        )
        self._environments[task] = self._find_environment(task, resources)
        return resources, digest_of((facts, self._environments[task].identity))

    def _function_digest(self, task: Task) -> str:
        digest = self._code.digest(task.body.__module__, task.body.__qualname__)
        if digest != self._code.current_digest(task.body.__module__, task.body.__qualname__):
            self._say(
                f"the workflow has changed a global that {task.name} uses, and the task won't see that. "
                "Pass it as an argument."
            )
        return digest

    def make_call(self, number: int, task: Task, arguments: Sequence[Any], named: dict[str, Any]) -> TaskCall:
        if task.kind == "python":
            bound = _bind(task, arguments, named)
            given = {name: bound.arguments[name] for name in task.signature.parameters if name in bound.arguments}
            arguments = bound.args
            named = bound.kwargs
        elif arguments:
            raise InputError(f"a script's arguments have names, as in {task.name}(size=3).")
        else:
            scripts.check_names(list(named))
            given = named
        resources, task_digest = self._description_of(task)
        try:
            data, references = freeze((tuple(arguments), named))
            arguments_digest = fingerprint(given, self._code.digest, self._stand_in)
        except (pickle.PickleError, TypeError, AttributeError, ValueError, RecursionError) as error:
            raise InputError(
                f"an argument can't be sent to another process: {error}. Pass plain data or a Path."
            ) from None
        return TaskCall(
            number=number,
            task=task,
            resources=resources,
            parameters=dict(_parameters(given)),
            arguments=data,
            references=[Path(os.path.abspath(each)) if isinstance(each, Path) else each for each in references],
            digest=hashlib.sha256((task_digest + arguments_digest).encode()).hexdigest(),
        )

    def arguments_of(self, call: TaskCall) -> dict[str, Any]:
        arguments, named = thaw_as_given(call.arguments, call.references)
        if call.task.kind != "python":
            return dict(named)
        return dict(call.task.signature.bind(*arguments, **named).arguments)

    def _stand_in(self, item: Path | Handle) -> object:
        return os.path.relpath(item) if isinstance(item, Path) else (item.call.digest, item.steps)

    def key(self, call: TaskCall) -> str:
        """Return the call's hash, and note its inputs' digests. The calls that it follows must have results."""
        call.inputs = {path: self.files.digest(path) for path in call.references if isinstance(path, Path)}
        facts = [(os.path.relpath(path), digest) for path, digest in call.inputs.items()]
        facts += {(each.call.key, each.call.token) for each in call.references if isinstance(each, Handle)}
        return digest_of((call.digest, sorted(facts)))[:32]

    def _watched(self, call: TaskCall) -> dict[Path, str]:
        """Return the files that must not change while the call runs, with their digests."""
        if call.task.kind == "python":  # It imports its modules again, and so reads again what they read.
            return call.inputs | self._read_on_import
        return call.inputs

    def inputs_held(self, call: TaskCall) -> bool:
        """Return whether the call's inputs stayed as its hash says while it ran."""
        watched = self._watched(call)
        if watched and not call.submitted:  # This driver wasn't watching, so only their times can tell.
            return read_text(self._work_dir.path / call.folder, INPUT_TIMES) == self.files.times(watched)
        return all(path.exists() and self.files.digest(path) == digest for path, digest in watched.items())

    def references(self, found: Sequence[Path | Handle]) -> list[Reference]:
        """Return paths and handles in the form that `thaw` takes."""
        return [
            str(each) if isinstance(each, Path) else (f"{self._work_dir.path}/{each.call.folder}", each.steps)
            for each in found
        ]

    def write(self, call: TaskCall, folder: Path, resources: Resources, container: Sequence[str]) -> None:
        """Fill an attempt's folder with all that its job needs."""
        task = call.task
        environment = self._environments[task]
        references = self.references(call.references)
        tools = None if task.kind == "julia" else os.path.dirname(environment.command[0])
        lines = scripts.preamble(resources, call.attempt, environment.variables, tools)
        files = {}
        if task.kind == "python":
            files[INPUTS] = _python_inputs(call, references)
            sources_file = self._sources_file(len(self._sources.modules))
            (folder / CODE).symlink_to(f"../../code/{sources_file}")
            command = [*environment.command, "-P", "-m", "aliquot.flow.call", str(folder)]
            lines.append(f"exec {join(command)}")
        elif task.kind == "shell":
            _, named = thaw(call.arguments, references)
            lines += [*scripts.shell_variables(named), "", task.body]
        else:
            _, named = thaw(call.arguments, references)
            files[_JULIA_INPUTS] = scripts.julia_variables(named).encode()
            files[_JULIA_SCRIPT] = os.fsencode(task.body + "\n")
            flags = [f"--threads={resources.cpus}", "-L", str(folder / _JULIA_INPUTS), str(folder / _JULIA_SCRIPT)]
            lines.append(f"exec {join([*environment.command, *flags])}")
        if watched := self._watched(call):
            files[INPUT_TIMES] = self.files.times(watched).encode()
        files[SCRIPT] = os.fsencode("\n".join(lines) + "\n")
        files[WRAPPER] = os.fsencode(scripts.wrapper(resources, task.outputs, container))
        for name, data in files.items():
            write_bytes(folder, name, data)

    def _save_sources(self, _module_count: int) -> str:
        """Save the user's modules, and return the file's name.

        The count is the key under which this is cached, so they are saved again when the workflow has imported more.
        """
        data = self._sources.dump()
        name = f"{hashlib.sha256(data).hexdigest()[:32]}.json"
        write_atomically(self._work_dir.code / name, data)
        return name


def _defined_tasks(sources: Sources) -> list[Task]:
    """Return the tasks at the top of the user's modules."""
    tasks = []
    for name in sources.modules:
        module_globals = vars(sys.modules.get(name, object))
        tasks += [value for value in module_globals.values() if isinstance(value, Task)]
    return tasks


def _bind(task: Task, arguments: Sequence[Any], named: dict[str, Any]) -> BoundArguments:
    if getattr(sys.modules.get(task.body.__module__), task.body.__qualname__, None) is None:
        raise InputError("its function can't be imported. Define it at the top of a file.")
    try:
        bound = task.signature.bind(*arguments, **named)
    except TypeError as error:
        raise InputError(f"{error}.") from None
    for name, parameter in task.signature.parameters.items():  # A default may be an input, or a table's column.
        if isinstance(parameter.default, Path | str | int | float):
            bound.arguments.setdefault(name, parameter.default)
    return bound


def _python_inputs(call: TaskCall, references: list[Reference]) -> bytes:
    """Return what `aliquot.flow.call` reads."""
    task = call.task
    inputs = {
        "module": task.body.__module__,
        "function": task.body.__qualname__,
        "arguments": call.arguments,
        "references": references,
        "outputs": task.outputs[0] if task.one_output else task.outputs,
    }
    return pickle.dumps(inputs, PROTOCOL)


def _parameters(given: dict[str, Any], *, nested: bool = False) -> Iterator[tuple[str, Any]]:
    """Yield the arguments that are numbers or text, and such entries of a dict, as from a grid."""
    for name, value in given.items():
        if getattr(value, "shape", None) == ():  # one of NumPy's numbers
            value = value.item()
        if value is None or isinstance(value, str | int | float):
            yield str(name), value
        elif isinstance(value, Path):
            yield str(name), str(value)
        elif isinstance(value, dict) and not nested:
            yield from _parameters(value, nested=True)
