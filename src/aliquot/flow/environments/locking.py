"""The project's lock: its own requirements and Aliquot's, resolved together into a standard pylock file."""

import os
import re
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from aliquot.flow.environments.content import digest, file_digest, tree_digest
from aliquot.flow.environments.interpreters import Interpreter, uv
from aliquot.flow.environments.settings import read_toml
from aliquot.flow.environments.steps import Say
from aliquot.support.atomic import write_atomically
from aliquot.support.errors import InputError, located

LOCK = "pylock.aliquot.toml"
_HEADER = "# Written by aliquot env prepare (format 1) from inputs {}. Commit it.\n"


class Lock(NamedTuple):
    packages: list[dict[str, Any]]
    hashes: list[str]
    oldest_python: tuple[int, ...]

    def local(self, project: Path) -> dict[str, Path]:
        """The packages that come from a folder or a file."""
        sources = ((package["name"], package.get("directory") or package.get("archive")) for package in self.packages)
        return {name: project / source["path"] for name, source in sources if source and "path" in source}

    def content(self, project: Path) -> str:
        """The same from any mirror."""
        pins = [
            (
                p["name"],
                p.get("version"),
                p.get("marker"),
                [p.get("vcs", {}).get(k) for k in ("commit-id", "subdirectory")],
            )
            for p in self.packages
        ]
        return digest(pins, self.hashes, {name: tree_digest(path) for name, path in self.local(project).items()})


def own_requirements(cuda: str | None) -> list[str]:
    extras = {"kernels", *([] if not cuda else ["cuda13" if cuda.startswith("13") else "cuda"])}
    found = {f"cuda-toolkit[nvjitlink]=={cuda}.*"} if cuda else set()
    for line in metadata.requires("aliquot") or ():
        requirement, *extra = re.split(r"""\s*;\s*extra == ['"](.+)['"]$""", line)
        if not extra or extra[0] in extras:
            found.add(requirement)
    return sorted(found)


def read_lock(path: Path) -> Lock:
    from aliquot.support.decoding import decode_text
    from aliquot.support.documents import load_toml

    with located(str(path)):
        text = decode_text(path.read_bytes()).replace("\r\n", "\n")
    # The lists of wheels are nearly all of the file, and would take a second to parse.
    brief = re.sub(r"(?m)^    \{ .*\},$", "", text)
    try:
        with located(str(path)):
            document = load_toml(brief.encode())
        oldest = tuple(map(int, re.findall(r"\d+", document["requires-python"])[:2]))
        lock = Lock(document["packages"], sorted(re.findall(r'sha256 = "(\w+)"', text)), oldest)
        lock.local(path.parent)
    except (InputError, LookupError, TypeError, AttributeError):
        raise InputError(f"{path} is damaged. Restore it, or delete it to lock afresh.") from None
    return lock


def _inputs(project: Path, document: dict[str, Any], cuda: str | None, lock: Lock) -> str:
    table = document.get("project", {})
    local = {
        name: [file_digest(path / file) for file in ("pyproject.toml", "setup.py", "setup.cfg")] + [path.is_dir()]
        if not path.is_file()
        else file_digest(path)
        for name, path in lock.local(project).items()
    }
    own = [table.get(key) for key in ("dependencies", "requires-python")]
    return digest(own, document["tool"].get("uv"), file_digest(project / "uv.toml"), own_requirements(cuda), local)


def _check(path: Path, document: dict[str, Any], python: Interpreter) -> None:
    table = document.get("project", {})
    if not isinstance(table, dict) or "dependencies" in str(table.get("dynamic")).replace("optional-dependencies", ""):
        raise InputError(f"{path}: list the packages as `dependencies` in the table [project].")
    oldest = re.search(r"(?:>=|~=|==)\s*3\.(\d+)", str(table.get("requires-python")))
    if oldest and python.version[1] < int(oldest[1]):
        raise InputError(
            f"{path}: requires-python rules out Python 3.{python.version[1]}. "
            f'Put python = "3.{oldest[1]}" in [tool.aliquot].'
        )


def lock_project(project: Path, cuda: str | None, python: Interpreter, root: Path, say: Say, upgrade: bool) -> Lock:
    """Resolves only if what the lock was made from has changed, and then keeps the versions that it can."""
    path, document = project / LOCK, read_toml(project / "pyproject.toml")
    _check(project / "pyproject.toml", document, python)
    before = b""
    if path.exists() and not upgrade:
        lock, before = read_lock(path), path.read_bytes()
        if _inputs(project, document, cuda, lock).encode() in before[:200] and lock.oldest_python <= python.version:
            return lock
    say("lock", _inputs(project, document, cuda, Lock([], [], ())), False)
    draft = project / f"pylock.draft-{os.urandom(4).hex()}.toml"  # here, since its paths are relative to it
    try:
        if before:
            draft.write_bytes(before)
        with tempfile.TemporaryDirectory() as scratch:
            (ours := Path(scratch, "aliquot.in")).write_text("\n".join(own_requirements(cuda)))
            # Whatever an index has under our name is someone else's.
            (excluded := Path(scratch, "excluded.in")).write_text("aliquot")
            sources = ["pyproject.toml"] * ("project" in document)
            options = ["--universal", "--no-header", "--quiet", "--python-version", "{}.{}".format(*python.version)]
            files: list[str | Path] = ["--python", python.path, "--excludes", excluded, "--output-file", draft.name]
            uv("locking", ["pip", "compile", *sources, ours, *options, *files], root, project)
        # An editable package would let the environment change.
        text = draft.read_text().replace(", editable = true", "")
        lock = read_lock(draft)
        write_atomically(path, (_HEADER.format(_inputs(project, document, cuda, lock)) + text).encode())
    finally:
        draft.unlink(missing_ok=True)
    return lock
