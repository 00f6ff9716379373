"""Runs tasks in a conda or pixi environment that the user has made, and in which Aliquot need not be installed."""

import json
import os
import shutil
import subprocess
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from shlex import quote

from aliquot.flow.environments.conda_places import find_environment
from aliquot.flow.environments.content import digest
from aliquot.flow.environments.settings import read
from aliquot.flow.environments.steps import Environment
from aliquot.flow.settings.resources import is_variable_name
from aliquot.support.atomic import write_atomically
from aliquot.support.errors import InputError

_PACKAGE = Path(__file__).parents[2]
_OLDEST_PYTHON = (3, 11)
_PACKAGE_LIST = "conda-packages.txt"


class Conda:
    """An environment that the setting `conda` names. `work` is a folder that every node sees."""

    def __init__(self, written: str, workflow_folder: Path, work: Path) -> None:
        self._written = written
        self._prefix, manifest = find_environment(written, workflow_folder)
        self._packages = _packages_in(self._prefix)
        self._activation = (manifest and _pixi_activation(manifest, self._prefix)) or _activation(self._prefix)
        self._identity = digest("conda", self._packages)
        self._library = _link_aliquot(work / "conda")
        self._locks = [self._write_package_list(work / "conda")]
        if manifest and manifest.with_name("pixi.lock").exists():
            self._locks.append(manifest.with_name("pixi.lock"))

    def check_python(self) -> None:
        """Raise InputError unless Python tasks can run here."""
        version = next((version for name, version, _ in self._packages if name == "python"), None)
        if version and tuple(map(int, version.split(".")[:2])) >= _OLDEST_PYTHON:
            return
        found = f"Python {version}" if version else "no Python"
        raise InputError(
            f"conda: {self._written} has {found}, and a Python task needs 3.11 or newer. "
            "Install that there, or run your program from a shell() task."
        )

    def environment(self, own_variables: Collection[str]) -> Environment:
        """Return the environment for a Python or shell task. `own_variables` are those that the task sets itself."""
        variables = {"PYTHONNOUSERSITE": "1"}
        if inherited := os.environ.get("PYTHONPATH"):
            # Packages that were installed for another Python would be found before the environment's own.
            kept = [os.path.abspath(folder) for folder in inherited.split(os.pathsep) if "-packages" not in folder]
            variables["PYTHONPATH"] = os.pathsep.join(kept)
        activation = (
            "unset PYTHONHOME VIRTUAL_ENV",
            *self._activation_lines(own_variables),
            f'export PYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}"{quote(str(self._library))}',
        )
        command = (str(self._prefix / "bin/python"),)
        return Environment(self._identity, command, variables, tuple(self._locks), activation=activation)

    def around(self, julia: Environment, own_variables: Collection[str]) -> Environment:
        """Return Julia's environment, with this one's programs and variables."""
        return julia._replace(locks=(*julia.locks, *self._locks), activation=self._activation_lines(own_variables))

    def _activation_lines(self, own_variables: Collection[str]) -> tuple[str, ...]:
        overridden = tuple(f"export {name}=" for name in own_variables)
        missing = f"aliquot: this node does not see the conda environment {self._prefix}."
        return (
            f"[[ -d {quote(str(self._prefix))} ]] || {{ echo {quote(missing)} >&2; exit 1; }}",
            f'export PATH={quote(str(self._prefix / "bin"))}:"$PATH"',
            "set +euo pipefail  # Packages' scripts are written for a shell without these.",
            *(line for line in self._activation if not line.startswith(overridden)),
            "set -euo pipefail",
        )

    def _write_package_list(self, parent: Path) -> Path:
        """Write the packages as `conda list --export` does. The folder's name tells two environments' lists apart."""
        path = parent / f"{self._prefix.name}-{self._identity[:8]}" / _PACKAGE_LIST
        lines = [f"# The packages of {self._written}", *("=".join(package) for package in self._packages), ""]
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, os.fsencode("\n".join(lines)))
        return path


def _packages_in(prefix: Path) -> list[tuple[str, ...]]:
    """Return each package's name, version and build, with those that pip or uv has added."""
    packages = {tuple(path.stem.rsplit("-", 2)) for path in prefix.glob("conda-meta/*-*-*.json")}
    for installer in prefix.glob("lib/python*/site-packages/*.dist-info/INSTALLER"):
        if read(installer).strip() != b"conda":
            name, _, version = installer.parent.stem.partition("-")
            packages.add((name, version, "pypi_0"))
    return sorted(packages)


def _link_aliquot(parent: Path) -> Path:
    """Return a folder that holds only a link to this Aliquot, so that none of the packages beside it come along."""
    folder = parent / f"aliquot-{digest(_PACKAGE)[:8]}"
    folder.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        (folder / "aliquot").symlink_to(_PACKAGE)
    return folder


def _activation(prefix: Path) -> list[str]:
    """Return what `conda activate` does, apart from the PATH. Nodes then need no conda, which is slow to start."""
    variables = {"CONDA_PREFIX": str(prefix), "CONDA_DEFAULT_ENV": prefix.name}
    for path in sorted(prefix.glob("etc/conda/env_vars.d/*.json")):
        variables |= _read_variables(path)
    if (prefix / "conda-meta/state").exists():  # from `conda env config vars set`
        variables |= _read_variables(prefix / "conda-meta/state", key="env_vars")
    lines = [f"export {name}={quote(value)}" for name, value in variables.items()]
    scripts = quote(str(prefix / "etc/conda/activate.d"))
    lines.append(f'for _script in {scripts}/*.sh; do [[ -e $_script ]] && . "$_script"; done; unset _script')
    return lines


def _read_variables(path: Path, key: str | None = None) -> dict[str, str]:
    try:
        document = json.loads(read(path))
        variables = document.get(key, {}) if key else document
        if not all(map(is_variable_name, variables.keys())):
            raise ValueError(path)
    except (ValueError, AttributeError):
        raise InputError(f"{path} is no JSON object of variables. Correct it.") from None
    return {name: str(value) for name, value in variables.items() if value != "***unset***"}


def _pixi_activation(manifest: Path, prefix: Path) -> list[str] | None:
    """Return pixi's own lines, which add the manifest's [activation]. Return None if conda's will do."""
    search_path = os.pathsep.join([*os.get_exec_path(), str(Path.home() / ".pixi/bin")])
    pixi = shutil.which(os.environ.get("PIXI_EXE") or "pixi", path=search_path)
    if pixi is None:
        if b"activation" in read(manifest):
            raise InputError(f"{manifest} has an [activation] table, which needs pixi. Put pixi on the PATH.")
        return None
    # With an environment active here, pixi would add lines that deactivate it.
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("CONDA_", "PIXI_"))}
    options = ["--as-is", "--shell=bash", "--change-ps1=false", f"--manifest-path={manifest}", "-e", prefix.name]
    result = subprocess.run(
        [pixi, "shell-hook", "--no-completions", "--color=never", *options],
        env=variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if result.returncode:
        reason = " ".join(result.stderr.decode(errors="backslashreplace").split())
        raise InputError(f"pixi can't activate {prefix.name}: {reason[:500]}")
    # Its first line spells out this login's PATH, where a task has its own.
    lines = os.fsdecode(result.stdout).splitlines()
    return lines[1:] if lines and lines[0].startswith("export PATH=") else lines
