"""Gathers the conditions in which this run would start each task."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from aliquot.flow.cache.files import Files
from aliquot.flow.cache.scripts import essence
from aliquot.flow.cache.shared import encode
from aliquot.flow.environments import Environment
from aliquot.flow.executors import Executor
from aliquot.flow.record.ignored import SEARCH_PATHS
from aliquot.flow.record.launch import Launch, new_launch
from aliquot.flow.settings.resources import Resources
from aliquot.flow.tasks import Task
from aliquot.flow.workdir.work import WorkDir


def tools_folder(task: Task, environment: Environment) -> str | None:
    """Return the folder that comes first on the task's PATH."""
    return None if task.kind == "julia" else os.path.dirname(environment.command[0])


class Launches:
    def __init__(self, work_dir: WorkDir, files: Files) -> None:
        self._work_dir = work_dir
        self._files = files
        self._of_task: dict[Task, Launch] = {}
        self._distinct: dict[bytes, Launch] = {}  # Equal ones are one, so that a record is checked once for them all.
        self._image_digest = cache(self._digest_image)

    def of(self, task: Task, resources: Resources, environment: Environment, executor: Executor) -> Launch:
        if task not in self._of_task:
            launch = self._make(task, resources, environment, executor)
            self._of_task[task] = self._distinct.setdefault(encode(launch), launch)
        return self._of_task[task]

    def _make(self, task: Task, resources: Resources, environment: Environment, executor: Executor) -> Launch:
        image = executor.image(resources)
        conditions = {f"{name} in its env": value for name, value in resources.env.items()}
        conditions |= {
            "its list of outputs": repr((task.outputs, task.one_output)),
            "its script": "" if task.kind == "python" else essence(task),
            "its setup": "\n".join(resources.setup),
            "its image": self._image_digest(image) if image else "",
            "its conda environment": resources.conda or "",
            "how its environment is activated": "\n".join(environment.activation).replace(os.getcwd(), "."),
        }
        ours = [str(self._work_dir.shared), str(self._work_dir.path / "conda")]
        ours += environment.variables.get("ALIQUOT_KERNEL_PATH", "").split(":")
        if task.kind == "julia":
            conditions["its Julia environment"] = environment.identity
            conditions.update(_julia_packages(environment))
            ours += _julia_folders(environment)
        return new_launch(
            conditions=conditions,
            devices=executor.devices(resources),
            variables=_variables(task, resources, environment, executor.inherited),
            scripts=[*resources.setup, *([task.body] if task.kind == "shell" else [])],
            in_image=image is not None,
            untracked=list(resources.untracked),
            ours=[folder for folder in ours if folder],
        )

    def _digest_image(self, image: str) -> str:
        """An image in a registry is known only by its name."""
        return self._files.digest(Path(image).absolute()) if os.path.exists(image) else image


def _variables(
    task: Task, resources: Resources, environment: Environment, inherited: Mapping[str, str]
) -> dict[str, str]:
    """Return the variables that the task will start with, but for those that say where its environment is."""
    variables = {name: value for name, value in inherited.items() if name not in environment.variables}
    variables |= {name: value for name, value in environment.variables.items() if name in SEARCH_PATHS}
    variables["ALIQUOT_TASK_CPUS"] = str(resources.cpus)
    variables["ALIQUOT_TASK_MEMORY_MIB"] = str(resources.memory_mib)
    variables |= resources.env
    if tools := tools_folder(task, environment):
        variables["PATH"] = f"{tools}:{variables.get('PATH', '')}"
    return variables


def _julia_folders(environment: Environment) -> list[str]:
    """Return the folders whose content the environment's identity stands for."""
    home = Path(environment.command[0]).resolve().parents[1]
    depots = environment.variables["JULIA_DEPOT_PATH"].split(":")
    return [*depots, str(home / "lib/julia"), str(home / "share/julia")]


def _julia_packages(environment: Environment) -> Iterator[tuple[str, str]]:
    """Yield each package's entry in the manifest, only so that one that changes can be named."""
    import tomllib

    for lock in environment.locks:
        if "Manifest" in lock.name:
            with suppress(OSError, ValueError):
                for name, entries in tomllib.loads(lock.read_text()).get("deps", {}).items():
                    yield f"the Julia package {name}", repr(entries)
