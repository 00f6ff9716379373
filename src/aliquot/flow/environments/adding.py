"""Adds packages to a project. If they can't be prepared, its files are put back."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from aliquot.flow.environments import interpreters, julia, store
from aliquot.flow.environments.julia_project import needs_registry, project_file, read_project
from aliquot.flow.environments.locking import LOCK
from aliquot.flow.environments.python import prepare_python
from aliquot.flow.environments.settings import read_toml, settings_of, store_of
from aliquot.flow.environments.steps import Say
from aliquot.support.errors import InputError


@contextmanager
def _restoring(paths: Iterable[Path]) -> Iterator[None]:
    """Put these files back as they were if the block fails."""
    before = {path: path.read_bytes() if path.exists() else None for path in paths}
    try:
        yield
    except BaseException:
        for path, data in before.items():
            if data is None:
                path.unlink(missing_ok=True)
            elif not path.exists() or path.read_bytes() != data:
                path.write_bytes(data)
        raise


def _with_paths(packages: Sequence[str]) -> list[str]:
    """Make absolute the words that are paths, which the user gives from the current folder."""
    words = []
    for word in packages:
        is_url = ":" in word or "@" in word
        if word.startswith((".", "/")) or ("/" in word and not is_url):
            if not Path(word).exists():
                raise InputError(f"{word} is not there. Check the path.")
            word = str(Path(word).resolve())
        words.append(word)
    return words


def add_python(project: Path, packages: Sequence[str], say: Say) -> None:
    if any(re.match(r"(?i)\s*aliquot(?![\w./-])", word) for word in packages):
        raise InputError('every environment has Aliquot already. For GPUs, put cuda = "12.9" in [tool.aliquot].')
    path = project / "pyproject.toml"
    settings = settings_of(project)
    root = store_of(project, settings)
    # A relative path stays relative, so that the project can be moved with its packages.
    words = []
    for word in _with_paths(packages):
        words.append(f"./{os.path.relpath(word, project)}" if word.startswith("/") else word)
    with store.explained(root), _restoring([path, project / LOCK]):
        if "project" not in read_toml(path):
            with path.open("a") as file:
                file.write('\n[project]\nname = "workflow"\nversion = "0"\n')
        python = interpreters.choose(project, settings.python, root, say)
        options: list[str | Path] = ["--frozen", "--no-workspace", "--python", python.path]
        interpreters.uv("adding", ["add", *options, "--", *words], root, project)
        prepare_python(project, say)


def add_julia(folder: Path, project: Path, packages: Sequence[str], say: Say) -> None:
    settings = settings_of(project)
    words = _with_paths(packages)
    root = store_of(project, settings)
    program = julia.find_julia(project, settings)
    present = read_project(folder, program.version).files if project_file(folder).exists() else []
    with store.explained(root), _restoring([folder / "Project.toml", folder / "Manifest.toml", *present]):
        folder.mkdir(parents=True, exist_ok=True)
        registry = needs_registry(folder, program.version, program.stdlib, words)
        julia.run_pkg(program, root, folder, registry, "add", *words)
        julia.prepare_julia(folder, project, say)
