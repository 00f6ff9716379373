"""Puts the driver under the Python that its workflow needs."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from aliquot.flow.engine.driver import current_environment, precompiler
from aliquot.flow.environments import Environment, find_project
from aliquot.flow.output.console import Console
from aliquot.flow.settings.profiles import Profile

_PREPARED = "ALIQUOT_FLOW_ENVIRONMENT"  # how the driver hands the environment to itself


def enter_environment(folder: Path, profile: Profile, console: Console, again: Sequence[str]) -> Environment:
    """Return the environment for the tasks of a workflow in this folder.

    In a project, this first starts the driver again under the project's own Python, which has what the file imports.
    `again` is the module to start for that, and its arguments.
    """
    if handed := os.environ.pop(_PREPARED, None):
        identity, command, variables, locks, *more = json.loads(handed)
        released_as = tuple(more[0]) if more else ()
        return Environment(identity, tuple(command), variables, tuple(map(Path, locks)), released_as)
    project = find_project(folder.absolute())
    if project is None:
        return current_environment()
    from aliquot.flow.environments.python import prepare_python

    prepared = prepare_python(project, console.step, precompiler(profile))
    variables = os.environ | prepared.variables | {_PREPARED: json.dumps(prepared, default=str)}
    console.flush()
    return os.execve(prepared.command[0], [*prepared.command, "-P", "-m", *again], variables)
