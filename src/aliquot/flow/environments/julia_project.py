"""Reads a Julia project's files, without starting Julia."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from aliquot.flow.environments.content import digest, tree_digest
from aliquot.flow.environments.settings import read_toml
from aliquot.support.errors import located


class _Project(Struct):
    uuid: str | None = None
    deps: dict[str, str] = {}
    sources: dict[str, dict[str, str]] = {}
    preferences: dict[str, dict[str, Any]] = {}


class _Manifest(Struct):
    deps: dict[str, list[dict[str, Any]]] = {}


class JuliaProject(NamedTuple):
    files: list[Path]  # the project's, the manifest and the preferences
    packages: dict[str, dict[str, Any]]
    local: dict[str, Path]
    own_source: list[Path]  # of a project that is a package itself
    preferences: dict[str, dict[str, Any]]
    content: str


def _first(folder: Path, *names: str) -> Path:
    """Julia prefers each name with its own before it."""
    paths = [folder / f"{prefix}{name}.toml" for name in names for prefix in ("Julia", "")]
    return next((path for path in paths if path.exists()), paths[-1])


def project_file(folder: Path) -> Path:
    return _first(folder, "Project")


def _read(path: Path, shape: Any) -> Any:
    from aliquot.support.documents import convert

    document = read_toml(path) if path.exists() else {}
    with located(str(path)):
        return convert(document, shape)


def _manifest_file(folder: Path, version: str) -> Path:
    return _first(folder, "Manifest-v" + ".".join(version.split(".")[:2]), "Manifest")


def _packages(folder: Path, version: str) -> dict[str, dict[str, Any]]:
    return {name: found[0] for name, found in _read(_manifest_file(folder, version), _Manifest).deps.items() if found}


def _local(folder: Path, tables: dict[str, dict[str, Any]]) -> dict[str, Path]:
    return {name: (folder / str(table["path"])).resolve() for name, table in tables.items() if "path" in table}


def read_project(folder: Path, version: str) -> JuliaProject:
    files = [project_file(folder), _manifest_file(folder, version), _first(folder, "LocalPreferences")]
    project, packages = _read(files[0], _Project), _packages(folder, version)
    preferences = project.preferences | _read(files[2], dict[str, dict[str, Any]])
    local = _local(folder, packages) | _local(folder, project.sources)
    local = {name: path for name, path in local.items() if path != folder}
    own = [folder / name for name in ("src", "ext", "deps") if project.uuid and (folder / name).is_dir()]
    content = digest(
        {key: value for key, value in read_toml(files[0]).items() if key != "sources"},
        {name: table for name, table in project.sources.items() if "path" not in table},
        {name: {k: v for k, v in table.items() if k not in ("path", "repo-url")} for name, table in packages.items()},
        {name: tree_digest(path) for name, path in local.items()},
        [tree_digest(path) for path in own],
        preferences,
        files[1].exists(),
    )
    return JuliaProject([file for file in files if file.exists()], packages, local, own, preferences, content)


def needs_registry(folder: Path, version: str, stdlib: Path, adding: Sequence[str]) -> bool:
    """False if every package is local or comes with Julia."""
    known = _local(folder, _packages(folder, version))
    waiting, seen = [folder, *(Path(word) for word in adding if word.startswith("/"))], set()
    wanted = {word for word in adding if not word.startswith("/")}
    while waiting:
        if (here := waiting.pop()) not in seen:
            seen.add(here)
            project = _read(project_file(here), _Project)
            known = _local(here, project.sources) | known
            waiting += [known[name] for name in project.deps if name in known]
            wanted |= set(project.deps)
    return any(name not in known and not (stdlib / name).is_dir() for name in wanted)
