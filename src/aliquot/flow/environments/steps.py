"""What preparing gives, and how it runs other programs."""

import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from shlex import quote
from typing import NamedTuple

from aliquot.support.errors import AliquotError, InputError

Say = Callable[[str, str, bool], None]  # the step, its digest, and whether it was done before
Elsewhere = Callable[[str, Sequence[str], Mapping[str, str]], None]  # runs a named command on a compute node

# A login node is everyone's, and often limits a user's threads. The user's own values win.
_GENTLE = {
    "UV_CONCURRENT_DOWNLOADS": "4",
    "UV_CONCURRENT_INSTALLS": "2",
    "UV_CONCURRENT_BUILDS": "1",
    "RAYON_NUM_THREADS": "2",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "JULIA_NUM_PRECOMPILE_TASKS": "2",
    "JULIA_IMAGE_THREADS": "1",
    "JULIA_PKG_CONCURRENT_DOWNLOADS": "4",
}


class Environment(NamedTuple):
    identity: str  # of all that can change a task's result, and of nothing else
    command: tuple[str, ...]
    variables: dict[str, str]
    locks: tuple[Path, ...]
    released_as: tuple[str, ...] = ()  # the identities that it may have had under the first release of Aliquot
    activation: tuple[str, ...] = ()  # shell lines that start a task's script

    def importing_from(self, folders: Sequence[Path]) -> "Environment":
        """Return this environment with the folders first on the path of every Python that a task starts."""
        if not folders:
            return self
        first = os.pathsep.join(map(str, folders))
        if others := self.variables.get("PYTHONPATH"):
            return self._replace(variables=self.variables | {"PYTHONPATH": first + os.pathsep + others})
        # A line, since a variable would replace what the task's `setup` has put there.
        line = f'export PYTHONPATH={quote(first)}"${{PYTHONPATH:+:$PYTHONPATH}}"'
        return self._replace(activation=(*self.activation, line))


def run(doing: str, command: Sequence[str | Path], variables: Mapping[str, str], cwd: Path | None = None) -> str:
    """Run a program at low priority, and return what it printed. `doing` names the step in an error."""
    result = subprocess.run(
        ["nice", "-n", "10", *command],
        env={**_GENTLE, **os.environ, **variables},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="backslashreplace",
    )
    if result.returncode == 0:
        return result.stdout
    lines = (result.stderr.strip() or result.stdout).splitlines()[-40:]
    if lines and lines[-1].startswith("aliquot: "):  # One of our own steps has already put it in words.
        message = lines[-1].removeprefix("aliquot: ")
        if result.returncode == InputError.exit_status:
            raise InputError(message)
        raise AliquotError(message)
    for line in lines:
        shown = "".join(filter(str.isprintable, line[:500]))
        os.write(2, f"  {shown}\n".encode())  # stderr
    if result.returncode < 0:
        raise AliquotError(
            f"{doing} was ended by signal {-result.returncode}. If this node limits you, prepare with --profile."
        )
    raise AliquotError(f"{doing} failed, for the reason above." if lines else f"{doing} failed.")


def compute(
    name: str, command: Sequence[str | Path], variables: Mapping[str, str], elsewhere: Elsewhere | None
) -> None:
    """Run a step that needs no network: on a compute node if there is a way to, and otherwise here."""
    if elsewhere:
        elsewhere(name, [str(word) for word in command], variables)
    else:
        run(name, command, variables)
