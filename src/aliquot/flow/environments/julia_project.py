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


def _preferred_file(folder: Path, *names: str) -> Path:
    """Return the file that Julia would read: it tries JuliaNAME.toml and then NAME.toml for each name."""
    paths = [folder / f"{prefix}{name}.toml" for name in names for prefix in ("Julia", "")]
    return next((path for path in paths if path.exists()), paths[-1])


def project_file(folder: Path) -> Path:
    return _preferred_file(folder, "Project")


def _read(path: Path, shape: Any) -> Any:
    from aliquot.support.documents import convert

    document = read_toml(path) if path.exists() else {}
    with located(str(path)):
        return convert(document, shape)


def _manifest_file(folder: Path, version: str) -> Path:
    minor_version = ".".join(version.split(".")[:2])
    return _preferred_file(folder, f"Manifest-v{minor_version}", "Manifest")


def _packages(folder: Path, version: str) -> dict[str, dict[str, Any]]:
    from aliquot.support.documents import convert

    path = _manifest_file(folder, version)
    document = read_toml(path) if path.exists() else {}
    if "manifest_format" not in document and "deps" not in document:
        # Format 1, which Julia still reads, has the packages at the top.
        document = {"deps": {name: entries for name, entries in document.items() if isinstance(entries, list)}}
    with located(str(path)):
        manifest = convert(document, _Manifest)
    return {name: entries[0] for name, entries in manifest.deps.items() if entries}


def _without(table: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key not in keys}


def _local(folder: Path, tables: dict[str, dict[str, Any]]) -> dict[str, Path]:
    return {name: (folder / str(table["path"])).resolve() for name, table in tables.items() if "path" in table}


def read_project(folder: Path, version: str) -> JuliaProject:
    project_path = project_file(folder)
    manifest_path = _manifest_file(folder, version)
    preferences_path = _preferred_file(folder, "LocalPreferences")
    project = _read(project_path, _Project)
    packages = _packages(folder, version)
    preferences = project.preferences | _read(preferences_path, dict[str, dict[str, Any]])
    local = _local(folder, packages) | _local(folder, project.sources)
    local = {name: path for name, path in local.items() if path != folder}
    own_source = []
    if project.uuid:
        own_source = [folder / name for name in ("src", "ext", "deps") if (folder / name).is_dir()]
    # Where a package comes from is left out, so that moving it or changing mirror changes nothing.
    content = digest(
        _without(read_toml(project_path), "sources"),
        {name: table for name, table in project.sources.items() if "path" not in table},
        {name: _without(table, "path", "repo-url") for name, table in packages.items()},
        {name: tree_digest(path) for name, path in local.items()},
        [tree_digest(path) for path in own_source],
        preferences,
        manifest_path.exists(),
    )
    files = [path for path in (project_path, manifest_path, preferences_path) if path.exists()]
    return JuliaProject(files, packages, local, own_source, preferences, content)


def needs_registry(folder: Path, version: str, stdlib: Path, adding: Sequence[str]) -> bool:
    """Return whether any package is neither local nor part of Julia. `adding` has names and absolute paths."""
    local = _local(folder, _packages(folder, version))
    wanted = {word for word in adding if not word.startswith("/")}
    pending = [folder, *(Path(word) for word in adding if word.startswith("/"))]
    seen = set()
    while pending:
        here = pending.pop()
        if here in seen:
            continue
        seen.add(here)
        project = _read(project_file(here), _Project)
        local = _local(here, project.sources) | local
        pending += [local[name] for name in project.deps if name in local]
        wanted.update(project.deps)
    return any(name not in local and not (stdlib / name).is_dir() for name in wanted)
