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
_HEADER_BYTES = 200  # It is within this many.
# A formatter may have changed the spaces and quotes that uv wrote.
_SHA256 = re.compile(r"""sha256['"]?\s*=\s*['"](\w+)['"]""")
_FOR_EXTRA = re.compile(r"""(?P<requirement>.*?)\s*;\s*extra == ['"](?P<extra>.+)['"]""")


class Lock(NamedTuple):
    packages: list[dict[str, Any]]
    hashes: list[str]
    oldest_python: tuple[int, ...]

    def local(self, project: Path) -> dict[str, Path]:
        """Return the packages that come from a folder or a file."""
        paths = {}
        for package in self.packages:
            name = package["name"]
            source = package.get("directory") or package.get("archive")
            if source and "path" in source:
                paths[name] = project / source["path"]
        return paths

    def content(self, project: Path) -> str:
        """Digest what the lock installs, whichever mirror it comes from."""
        pins = []
        for package in self.packages:
            vcs = package.get("vcs", {})
            revision = [vcs.get("commit-id"), vcs.get("subdirectory")]
            pins.append((package["name"], package.get("version"), package.get("marker"), revision))
        local = {name: tree_digest(path) for name, path in self.local(project).items()}
        return digest(pins, self.hashes, local)


def own_requirements(cuda: str | None) -> list[str]:
    """Return what Aliquot itself needs in an environment with this CUDA version, or with none."""
    extras = {"kernels"}
    requirements = set()
    if cuda:
        extras.add("cuda13" if cuda.startswith("13") else "cuda")
        requirements.add(f"cuda-toolkit[nvjitlink]=={cuda}.*")
    for line in metadata.requires("aliquot") or ():
        match = _FOR_EXTRA.fullmatch(line)
        if not match:
            requirements.add(line)
        elif match["extra"] in extras:
            requirements.add(match["requirement"])
    return sorted(requirements)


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
        hashes = sorted(_SHA256.findall(text))
        lock = Lock(packages=document["packages"], hashes=hashes, oldest_python=oldest)
        lock.local(path.parent)  # It raises if a package's entry has the wrong shape.
    except (InputError, LookupError, TypeError, AttributeError):
        raise InputError(f"{path} is damaged. Restore it, or delete it to lock afresh.") from None
    return lock


def _inputs_digest(project: Path, document: dict[str, Any], cuda: str | None, local: dict[str, Path]) -> str:
    """Digest all that a lock is resolved from. `document` is the project's pyproject.toml."""
    table = document.get("project", {})
    return digest(
        [table.get("dependencies"), table.get("requires-python")],
        document["tool"].get("uv"),
        file_digest(project / "uv.toml"),
        own_requirements(cuda),
        {name: _requirements_digests(path) for name, path in local.items()},
    )


def _requirements_digests(package: Path) -> object:
    """Digest the files in which a local package may say what it needs."""
    if package.is_file():
        return file_digest(package)
    digests = [file_digest(package / name) for name in ("pyproject.toml", "setup.py", "setup.cfg")]
    return [*digests, package.is_dir()]


def _check_project(path: Path, document: dict[str, Any], python: Interpreter) -> None:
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
    """Return the project's lock. Resolve only if what it was made from has changed, keeping what versions can stay."""
    path = project / LOCK
    document = read_toml(project / "pyproject.toml")
    _check_project(project / "pyproject.toml", document, python)
    before = b""
    if path.exists() and not upgrade:
        lock = read_lock(path)
        before = path.read_bytes()
        inputs = _inputs_digest(project, document, cuda, lock.local(project))
        if inputs.encode() in before[:_HEADER_BYTES] and lock.oldest_python <= python.version:
            return lock
    say("lock", _inputs_digest(project, document, cuda, local={}), False)
    draft = project / f"pylock.draft-{os.urandom(4).hex()}.toml"  # here, since its paths are relative to it
    try:
        if before:
            draft.write_bytes(before)  # uv prefers the versions that it finds in its output file.
        _resolve(draft, document, cuda, python, root)
        # An editable package would let the environment change.
        text = draft.read_text().replace(", editable = true", "")
        lock = read_lock(draft)
        header = _HEADER.format(_inputs_digest(project, document, cuda, lock.local(project)))
        write_atomically(path, (header + text).encode())
    finally:
        draft.unlink(missing_ok=True)
    return lock


def _resolve(draft: Path, document: dict[str, Any], cuda: str | None, python: Interpreter, root: Path) -> None:
    """Have uv write a lock to `draft`, which is in the project's folder."""
    with tempfile.TemporaryDirectory() as scratch:
        ours = Path(scratch, "aliquot.in")
        ours.write_text("\n".join(own_requirements(cuda)))
        excluded = Path(scratch, "excluded.in")
        excluded.write_text("aliquot")  # Whatever an index has under our name is someone else's.
        arguments: list[str | Path] = ["pip", "compile"]
        if "project" in document:
            arguments.append("pyproject.toml")
        arguments += [ours, "--universal", "--no-header", "--quiet"]
        arguments += ["--python-version", python.minor_version, "--python", python.path]
        arguments += ["--excludes", excluded, "--output-file", draft.name]
        uv("locking", arguments, root, cwd=draft.parent)
