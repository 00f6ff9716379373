"""Prepared environments for programs that know nothing of Aliquot."""

import os
import signal
from collections.abc import Sequence
from shlex import quote

from aliquot.flow.environments import store
from aliquot.flow.environments.steps import Environment


def _variables(environments: Sequence[Environment]) -> dict[str, str]:
    return {name: value for environment in environments for name, value in environment.variables.items()}


def _path(environments: Sequence[Environment]) -> str:
    return os.pathsep.join(os.path.dirname(environment.command[0]) for environment in environments)


def script(environments: Sequence[Environment]) -> str:
    """Return a shell script that activates the environments when it is sourced."""
    lines = ["# Written by aliquot env prepare. Source it."]
    lines += [f"export {name}={quote(value)}" for name, value in _variables(environments).items()]
    lines.append(f'export PATH={quote(_path(environments))}"${{PATH:+:$PATH}}"')
    lines.append("# So that aliquot env clean sees this job. Only bash can pick a free descriptor.")
    for entry in filter(store.is_ready, list(store.held)):
        lock = quote(str(store.beside(entry, "lock")))
        hold = f'{{ exec {{aliquot_hold}}<{lock} && flock -sn "$aliquot_hold"; }}'
        lines.append(f'[ -z "${{BASH_VERSION-}}" ] || eval {quote(hold)} 2>/dev/null || true')
    return "\n".join(lines) + "\n"


def become(command: Sequence[str], environments: Sequence[Environment]) -> None:
    """Replace this process with the command, inside the environments and holding their locks."""
    for descriptor in store.held.values():
        os.set_inheritable(descriptor, True)
    path = os.pathsep.join([_path(environments), os.environ.get("PATH", os.defpath)])
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would too.
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], list(command), {**os.environ, **_variables(environments), "PATH": path})
