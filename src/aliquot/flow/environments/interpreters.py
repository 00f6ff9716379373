"""Chooses the Python under an environment, which every node must see at the same path."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from aliquot.flow.environments.content import digest
from aliquot.flow.environments.settings import expand
from aliquot.flow.environments.steps import Say, run
from aliquot.support.errors import AliquotError, InputError

_SHARED = re.compile(r"nfs|lustre|gpfs|beegfs|ceph|cifs|smb|panfs|wekafs|cvmfs|gluster|afs|dvs|fuse")


class Interpreter(NamedTuple):
    path: Path
    version: tuple[int, ...]

    @property
    def minor_version(self) -> str:
        """Such as 3.12."""
        return f"{self.version[0]}.{self.version[1]}"

    def matches(self, wanted: tuple[int, ...]) -> bool:
        return self.version[: len(wanted)] == wanted


def uv(doing: str, arguments: Sequence[str | Path], root: Path, cwd: Path) -> str:
    from uv import find_uv_bin

    # A home's quota is too small for CUDA's wheels.
    variables = {"UV_CACHE_DIR": os.environ.get("UV_CACHE_DIR") or str(root / "downloads")}
    return run(doing, [find_uv_bin(), "--no-progress", "--color=never", *arguments], variables, cwd)


def is_shared(path: Path, mounts: str) -> bool:
    """Return whether the path is on a network file system, going by the text of /proc/mounts."""
    longest = -1
    file_system = ""
    for line in mounts.splitlines():
        _, mount_point, kind, *_ = line.split()
        # Of mounts at one point, the last hides the others.
        if len(mount_point) >= longest and path.is_relative_to(mount_point.replace("\\040", " ")):
            longest = len(mount_point)
            file_system = kind
    return bool(_SHARED.match(file_system))


def choose(project: Path, pin: str | None, root: Path, say: Say) -> Interpreter:
    """Return the Python that `pin` names by path or version. Download one if this one won't do."""
    if pin and "/" in pin:
        return _inspect(project, expand(project, "python", pin))
    running_path = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    running = Interpreter(running_path, sys.version_info[:3])
    wanted = tuple(map(int, pin.split("."))) if pin else running.version[:2]
    mounts = os.fsdecode(Path("/proc/mounts").read_bytes())
    # A store that other nodes share needs a Python that they share too.
    nodes_see_it = is_shared(running.path, mounts) or not is_shared(root, mounts)
    if running.matches(wanted) and nodes_see_it:
        return running
    return _find_downloaded(root, wanted) or _download(project, root, wanted, say)


def _download(project: Path, root: Path, wanted: tuple[int, ...], say: Say) -> Interpreter:
    version = ".".join(map(str, wanted))
    say("python", digest(version), False)
    options: list[str | Path] = ["--install-dir", root / "interpreters", "--no-bin", "--compile-bytecode"]
    try:
        uv(f"downloading Python {version}", ["python", "install", *options, version], root, project)
    except AliquotError as error:
        raise AliquotError(f"{error} Or set `python` in [tool.aliquot] to one that the nodes have.") from None
    found = _find_downloaded(root, wanted)
    if found is None:
        raise AliquotError(f"uv put no Python {version} in {root}/interpreters. Set `python` to one's path.")
    return found


def _find_downloaded(root: Path, wanted: tuple[int, ...]) -> Interpreter | None:
    """Return the oldest that will do, so that another project's newer one reruns nothing here."""
    found = []
    for path in root.glob(f"interpreters/cpython-*-linux-{os.uname().machine}-*/bin/python3"):
        installation = path.parents[1]
        if match := re.match(r"cpython-(\d+)\.(\d+)\.(\d+)-", installation.name):
            python = Interpreter(path.resolve(), version=tuple(map(int, match.groups())))
            if python.matches(wanted):
                found.append(python)
    return min(found, key=lambda python: python.version, default=None)


def _inspect(project: Path, path: Path) -> Interpreter:
    """Start the Python at this path, to learn its version and where it really is."""
    place = f"{project}/pyproject.toml: [tool.aliquot]: python"
    if not path.is_file() or not os.access(path, os.X_OK):
        raise InputError(f"{place}: {path} is no program. Check the path.")
    script = "import sys; print('%d %d %d ' % sys.version_info[:3] + getattr(sys, '_base_executable', sys.executable))"
    output = run(f"starting {path}", [path, "-Ec", script], variables={})
    match = re.fullmatch(r"(\d+) (\d+) (\d+) (?P<path>.+)\n", output)
    version = tuple(map(int, match.group(1, 2, 3))) if match else ()
    if not match or version < (3, 11):
        raise InputError(f'{place}: {path} is not Python 3.11 or newer. Write a version, such as "3.12", to get one.')
    return Interpreter(Path(match["path"]).resolve(), version)
