"""Finds the environment that the setting `conda` names, without starting conda."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from aliquot.flow.environments.settings import read_toml
from aliquot.support.errors import InputError, suggestion

_ROOTS_AT_HOME = ("miniforge3", "miniconda3", "anaconda3", "mambaforge", "micromamba", ".local/share/mamba", ".conda")


class Place(NamedTuple):
    prefix: Path
    manifest: Path | None = None  # of its pixi project


def find_environment(written: str, workflow_folder: Path) -> Place:
    """Return the environment with this name or in this folder, or that of a pixi project, as in `pixi:gpu`."""
    target, _, pixi_name = written.partition(":")
    if target == "pixi":
        return _of_pixi(_nearest_manifest(workflow_folder), pixi_name)
    # Relative to the workflow, as a script's file is, or else to where the run was started.
    for folder in (workflow_folder, Path.cwd()):
        path = Path(os.path.abspath(folder / os.path.expanduser(target)))
        if manifest := _manifest_at(path):
            return _of_pixi(manifest, pixi_name)
        if _is_environment(path) and not pixi_name:
            in_pixi = path.parent.parts[-2:] == (".pixi", "envs")
            return Place(path, _manifest_at(path.parents[2]) if in_pixi else None)
    if target.endswith((".yml", ".yaml", ".txt")):
        raise InputError(f"{written} is a list of packages. Create the environment, and give its name or its folder.")
    if "/" in target or pixi_name:
        raise InputError(f"{written} is no conda environment and no pixi project. Create it, or check the path.")
    return Place(_by_name(written))


def _is_environment(path: Path) -> bool:
    return os.path.isdir(path / "conda-meta")


def _by_name(name: str) -> Path:
    for prefix in _candidates(name):
        if _is_environment(prefix):
            return prefix
    listed = [prefix for prefix in _registered() if prefix.name == name]
    if len(listed) > 1:
        raise InputError(f"both {listed[0]} and {listed[1]} are named {name}. Give the folder.")
    if listed:
        return listed[0]
    known = {prefix.name for prefix in _registered()}
    for folder in _environment_folders():
        known.update(path.parent.name for path in folder.glob("*/conda-meta"))
    raise InputError(f"there is no environment {name[:60]}.{suggestion(name, known)} Create it, or give its folder.")


def _candidates(name: str) -> Iterator[Path]:
    if name == "base":
        yield from _roots()
    if os.environ.get("CONDA_DEFAULT_ENV") == name and os.environ.get("CONDA_PREFIX"):
        yield Path(os.environ["CONDA_PREFIX"])
    for folder in _environment_folders():
        yield folder / name


def _roots() -> Iterator[Path]:
    """Yield where conda, mamba or micromamba may be installed, the one that this shell uses first."""
    if program := os.environ.get("CONDA_EXE"):
        yield Path(program).absolute().parent.parent
    for variable in ("MAMBA_ROOT_PREFIX", "CONDA_ROOT"):
        if root := os.environ.get(variable):
            yield Path(root).expanduser().absolute()
    for name in _ROOTS_AT_HOME:
        yield Path.home() / name


def _environment_folders() -> Iterator[Path]:
    for variable in ("CONDA_ENVS_PATH", "CONDA_ENVS_DIRS"):
        for folder in filter(None, os.environ.get(variable, "").split(os.pathsep)):
            yield Path(folder).expanduser().absolute()
    for root in _roots():
        yield root / "envs"


def _registered() -> list[Path]:
    """Return the environments that conda and mamba have noted as they made them, wherever they are."""
    try:
        lines = os.fsdecode((Path.home() / ".conda/environments.txt").read_bytes()).splitlines()
    except OSError:
        return []
    return [Path(line) for line in dict.fromkeys(lines) if line and _is_environment(Path(line))]


def _nearest_manifest(start: Path) -> Path:
    for folder in (start, *start.parents, Path.cwd()):
        if manifest := _manifest_at(folder):
            return manifest
    raise InputError(f"there is no pixi project at or above {start}. Run pixi init, or give the project's folder.")


def _manifest_at(path: Path) -> Path | None:
    """Return the pixi manifest that is this file, or is in this folder."""
    for file in (path, path / "pixi.toml", path / "pyproject.toml"):
        if not os.path.isfile(file):
            continue
        if file.name == "pixi.toml":
            return file
        if file.name == "pyproject.toml" and "pixi" in read_toml(file).get("tool", {}):
            return file
    return None


def _of_pixi(manifest: Path, name: str) -> Place:
    name = name or "default"
    prefix = manifest.parent / ".pixi/envs" / name
    if _is_environment(prefix):
        return Place(prefix, manifest)
    document = read_toml(manifest)
    tables = document if manifest.name == "pixi.toml" else document["tool"]["pixi"]
    known = ["default", *tables.get("environments", ())]
    if name not in known:
        raise InputError(
            f"{manifest} has no environment {name[:60]}.{suggestion(name, known)} It has {', '.join(known)}."
        )
    raise InputError(f"{prefix} is not installed. Run pixi install -e {name} in {manifest.parent}.")
