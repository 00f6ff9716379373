"""Prepares a task's call: binds its arguments, and computes its hash."""

import hashlib
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from inspect import BoundArguments
from pathlib import Path
from typing import Any, NamedTuple

from aliquot.flow.cache.arguments import Arguments, joined
from aliquot.flow.cache.code import Code
from aliquot.flow.cache.files import Files
from aliquot.flow.cache.scripts import essence
from aliquot.flow.cache.sources import Sources
from aliquot.flow.cache.values import digest_of, fingerprint, thaw_arguments
from aliquot.flow.engine.inputs import Inputs
from aliquot.flow.engine.released import was_used_by_release
from aliquot.flow.environments import Environment
from aliquot.flow.graph import TaskCall
from aliquot.flow.settings.profiles import Profile
from aliquot.flow.settings.resources import Resources, parse_settings
from aliquot.flow.tasks import Handle, Task
from aliquot.flow.workdir import scripts
from aliquot.flow.workdir.work import WORK_VERSION, WorkDir
from aliquot.support.errors import InputError

_UNSENDABLE = (pickle.PickleError, TypeError, AttributeError, ValueError, RecursionError)


class _Description(NamedTuple):
    """What a task's calls have in common."""

    resources: Resources
    environment: Environment
    digest: str
    place: str
    released_digests: tuple[str, ...]


class Stage:
    def __init__(
        self,
        work_dir: WorkDir,
        profile: Profile,
        sources: Sources,
        environment_of: Callable[[Task, Resources], Environment],
        say: Callable[[str], None],
    ) -> None:
        self._profile = profile
        self._find_environment = environment_of
        self._say = say
        self.sources = sources
        self.files = Files(work_dir.path / "digests.json", work_dir.path.parent)
        self.inputs = Inputs(work_dir, self.files, sources.files_read)
        self._code = Code(sources, self.files.digest)
        self._arguments = Arguments()
        self._descriptions: dict[Task, _Description] = {}
        self._may_have_released = was_used_by_release(work_dir)
        self._look_over(_defined_tasks(sources))

    @property
    def environments(self) -> list[Environment]:
        return [description.environment for description in self._descriptions.values()]

    def _look_over(self, tasks: Sequence[Task]) -> None:
        labels: set[str] = set()
        for task in tasks:
            labels.update(task.labels)
            if task.kind == "python":  # Now, since its process won't see what the workflow does to its modules.
                self._code.digest(task.body.__module__, task.body.__qualname__)
        for warning in self._profile.misspelt_rules({task.name for task in tasks}, labels):
            self._say(warning)

    def _describe(self, task: Task) -> _Description:
        own = parse_settings(task.written, ("outputs", "labels"))
        resources = self._profile.resources(task.name, task.labels, own)
        environment = self._find_environment(task, resources)
        body = self._function_digest(task) if task.kind == "python" else task.body
        rest = (task.outputs, task.one_output, own.get("env"), own.get("setup"))
        digest = digest_of((task.name, task.kind, body if task.kind == "python" else essence(task), rest))
        facts = (WORK_VERSION, task.name, task.kind, body, *rest)
        # The first release counted every installed package. Now a task's record has those that it used.
        identities = dict.fromkeys((environment.identity, *environment.released_as)) if self._may_have_released else {}
        released_digests = tuple(digest_of((facts, identity)) for identity in identities)
        devices = (resources.uses_device, resources.gpus)
        place = (str(task.project), devices, resources.conda, resources.image, resources.setup, resources.env)
        return _Description(resources, environment, digest, digest_of(place), released_digests)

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
        if task not in self._descriptions:
            self._descriptions[task] = self._describe(task)
        description = self._descriptions[task]
        try:
            pieces, references = self._arguments.freeze(arguments, named)
            digests = {
                name: self._arguments.digest(value, self._code.digest, _stand_in) for name, value in given.items()
            }
        except _UNSENDABLE as error:
            raise InputError(
                f"an argument can't be sent to another process: {error}. Pass plain data or a Path."
            ) from None
        return TaskCall(
            number=number,
            task=task,
            resources=description.resources,
            environment=description.environment,
            parameters=dict(_parameters(given)),
            arguments=pieces,
            argument_digests={name: digest[:8] for name, digest in digests.items()},
            references=[Path(os.path.abspath(each)) if isinstance(each, Path) else each for each in references],
            digest=digest_of((description.digest, digests)),
            place=description.place,
            released_digests=self._released_digests(description, given),
        )

    def _released_digests(self, description: _Description, given: dict[str, Any]) -> tuple[str, ...]:
        """Return the digests that the first release may have given the call, as far as it could have made it."""

        def stand_in(item: Path | Handle) -> object:
            if isinstance(item, Path):
                return os.path.relpath(item)
            earlier = item.call.released_digests
            return earlier[min(index, len(earlier) - 1)], item.steps  # A Julia task has only one.

        digests = []
        for index, task_digest in enumerate(description.released_digests):  # noqa: B007
            try:
                arguments_digest = fingerprint(given, self._code.digest, stand_in)
            except (*_UNSENDABLE, IndexError):
                return ()
            digests.append(hashlib.sha256((task_digest + arguments_digest).encode()).hexdigest())
        return tuple(digests)

    def keys(self, call: TaskCall) -> list[str]:
        """Return the call's hash, and then those of the first release. The calls that it follows must have results."""
        paths = [each for each in call.references if isinstance(each, Path)]
        call.inputs = {path: self.inputs.digest(path) for path in paths}
        facts = [(os.path.relpath(path), digest) for path, digest in call.inputs.items()]
        facts += [(earlier.key, earlier.token) for earlier in call.follows]
        facts.sort()
        return [digest_of((digest, facts))[:32] for digest in (call.digest, *call.released_digests)]


def arguments_of(call: TaskCall) -> dict[str, Any]:
    arguments, named = thaw_arguments(joined(call.arguments), call.references.__getitem__)
    if call.task.kind != "python":
        return named
    return dict(call.task.signature.bind(*arguments, **named).arguments)


def _stand_in(item: Path | Handle) -> object:
    return os.path.relpath(item) if isinstance(item, Path) else (item.call.digest, item.steps)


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
