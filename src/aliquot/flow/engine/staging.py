"""Turns a call of a task into a node, and a node into a hash and a folder that can be run."""

import hashlib
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from shlex import join
from typing import Any

from aliquot.flow.cache.code import Code
from aliquot.flow.cache.files import Files
from aliquot.flow.cache.sources import Sources
from aliquot.flow.cache.values import PROTOCOL, Reference, fingerprint, freeze, thaw
from aliquot.flow.environments import Environment
from aliquot.flow.graph import TaskCall
from aliquot.flow.settings.profiles import Profile
from aliquot.flow.settings.resources import Resources, parse_settings
from aliquot.flow.tasks import Handle, Task
from aliquot.flow.workdir import scripts
from aliquot.flow.workdir.folder import CODE, INPUT_TIMES, INPUTS, SCRIPT, WRAPPER, read_text, write_bytes
from aliquot.flow.workdir.work import WORK_VERSION, WorkDir
from aliquot.support.atomic import write_atomically
from aliquot.support.errors import InputError


class Stage:
    def __init__(
        self,
        work: WorkDir,
        profile: Profile,
        sources: Sources,
        environment_of: Callable[[Task], Environment],
        say: Callable[[str], None],
    ) -> None:
        self._work, self._profile, self._sources = work, profile, sources
        self.files = Files(work.path / "digests.json")
        self._code = Code(sources, self.files.digest)
        self.environment_of = cache(environment_of)
        self._about, self._snapshot = cache(self._describe), cache(self._save_sources)
        self._say = say
        self._read_on_import = {
            path: self.files.digest(path) for path in map(Path, sources.files_read) if path.is_file()
        }
        # Before the workflow runs, since each task's process will see its modules as they are now.
        for value in [value for name in sources.modules for value in vars(sys.modules.get(name, object)).values()]:
            if isinstance(value, Task) and value.kind == "python":
                self._code.digest(value.body.__module__, value.body.__qualname__)

    def _describe(self, task: Task) -> tuple[Resources, str]:
        resources = self._profile.resources(
            task.name, task.labels, own := parse_settings(task.written, ("outputs", "labels"))
        )
        body = self._code.digest(task.body.__module__, task.body.__qualname__) if task.kind == "python" else task.body
        if task.kind == "python" and body != self._code.current_digest(task.body.__module__, task.body.__qualname__):
            self._say(
                f"the workflow has changed a global that {task.name} uses, and the task won't see that. "
                "Pass it as an argument."
            )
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
        return resources, hashlib.sha256(repr((facts, self.environment_of(task).identity)).encode()).hexdigest()

    def node(self, number: int, task: Task, arguments: Sequence[Any], named: dict[str, Any]) -> TaskCall:
        if task.kind == "python":
            if getattr(sys.modules.get(task.body.__module__), task.body.__qualname__, None) is None:
                raise InputError("its function can't be imported. Define it at the top of a file.")
            try:
                bound = task.signature.bind(*arguments, **named)
            except TypeError as error:
                raise InputError(f"{error}.") from None
            for name, parameter in task.signature.parameters.items():  # A default may be an input, or a table's column.
                if isinstance(parameter.default, Path | str | int | float):
                    bound.arguments.setdefault(name, parameter.default)
            given = {name: bound.arguments[name] for name in task.signature.parameters if name in bound.arguments}
            arguments, named = bound.args, bound.kwargs
        elif arguments:
            raise InputError(f"a script's arguments have names, as in {task.name}(size=3).")
        else:
            scripts.check_names(list(given := named))
        resources, about = self._about(task)
        try:
            data, references = freeze((tuple(arguments), named))
            digest = fingerprint(given, self._code.digest, self._stand_in)
        except (pickle.PickleError, TypeError, AttributeError, ValueError, RecursionError) as error:
            raise InputError(
                f"an argument can't be sent to another process: {error}. Pass plain data or a Path."
            ) from None
        references = [Path(os.path.abspath(each)) if isinstance(each, Path) else each for each in references]
        return TaskCall(
            number,
            task,
            resources,
            dict(_parameters(given)),
            data,
            references,
            hashlib.sha256((about + digest).encode()).hexdigest(),
        )

    def _stand_in(self, item: Path | Handle) -> object:
        return os.path.relpath(item) if isinstance(item, Path) else (item.node.digest, item.steps)

    def key(self, node: TaskCall) -> str:
        """Once the tasks that it follows have their results."""
        node.inputs = {path: self.files.digest(path) for path in node.references if isinstance(path, Path)}
        facts = [(os.path.relpath(path), digest) for path, digest in node.inputs.items()]
        facts += {(each.node.key, each.node.token) for each in node.references if isinstance(each, Handle)}
        return hashlib.sha256(repr((node.digest, sorted(facts))).encode()).hexdigest()[:32]

    def _watched(self, node: TaskCall) -> dict[Path, str]:
        """A Python task imports its modules again, and so reads again what they read."""
        return node.inputs | self._read_on_import if node.task.kind == "python" else node.inputs

    def inputs_held(self, node: TaskCall) -> bool:
        """Whether they were as its hash says all the while. If we weren't watching, only their times can tell."""
        watched = self._watched(node)
        if watched and not node.submitted:
            return read_text(self._work.path / node.folder, INPUT_TIMES) == self.files.times(watched)
        return all(path.exists() and self.files.digest(path) == digest for path, digest in watched.items())

    def references(self, found: Sequence[Path | Handle]) -> list[Reference]:
        return [
            str(each) if isinstance(each, Path) else (f"{self._work.path}/{each.node.folder}", each.steps)
            for each in found
        ]

    def write(self, node: TaskCall, folder: Path, resources: Resources, container: Sequence[str]) -> None:
        task, environment, references = node.task, self.environment_of(node.task), self.references(node.references)
        tools = None if task.kind == "julia" else os.path.dirname(environment.command[0])
        lines, files = scripts.preamble(resources, node.attempt, environment.variables, tools), {}
        if task.kind == "python":
            call = {"module": task.body.__module__, "function": task.body.__qualname__, "arguments": node.arguments}
            call |= {"references": references, "outputs": task.outputs[0] if task.one_output else task.outputs}
            files[INPUTS] = pickle.dumps(call, PROTOCOL)
            (folder / CODE).symlink_to(f"../../code/{self._snapshot(len(self._sources.modules))}")
            lines.append(f"exec {join([*environment.command, '-P', '-m', 'aliquot.flow.call', str(folder)])}")
        else:
            named = thaw(node.arguments, references)[1]
            if task.kind == "shell":
                lines += [*scripts.shell_variables(named), "", task.body]
            else:
                files = {
                    ".inputs.jl": scripts.julia_variables(named).encode(),
                    ".command.jl": os.fsencode(task.body + "\n"),
                }
                flags = [f"--threads={resources.cpus}", "-L", *(str(folder / name) for name in files)]
                lines.append(f"exec {join([*environment.command, *flags])}")
        if watched := self._watched(node):
            files[INPUT_TIMES] = self.files.times(watched).encode()
        files[SCRIPT] = os.fsencode("\n".join(lines) + "\n")
        files[WRAPPER] = os.fsencode(scripts.wrapper(resources, task.outputs, container))
        for name, data in files.items():
            write_bytes(folder, name, data)

    def _save_sources(self, _count: int) -> str:
        """Again whenever the workflow has imported more."""
        data = self._sources.dump()
        write_atomically(path := self._work.code / f"{hashlib.sha256(data).hexdigest()[:32]}.json", data)
        return path.name


def _parameters(given: dict[str, Any], nested: bool = False) -> Iterator[tuple[str, Any]]:
    """With the entries of a dict, such as one of a grid's."""
    for name, value in given.items():
        value = value.item() if getattr(value, "shape", None) == () else value
        if value is None or isinstance(value, str | int | float):
            yield str(name), value
        elif isinstance(value, Path):
            yield str(name), str(value)
        elif isinstance(value, dict) and not nested:
            yield from _parameters(value, True)
