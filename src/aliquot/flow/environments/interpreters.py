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


def uv(doing: str, arguments: Sequence[str | Path], root: Path, cwd: Path) -> str:
    from uv import find_uv_bin

    # A home's quota is too small for CUDA's wheels.
    variables = {"UV_CACHE_DIR": os.environ.get("UV_CACHE_DIR") or str(root / "downloads")}
    return run(doing, [find_uv_bin(), "--no-progress", "--color=never", *arguments], variables, cwd)


def is_shared(path: Path, mounts: str) -> bool:
    rows = [line.split() for line in mounts.splitlines()]
    above = [row for row in rows if path.is_relative_to(row[1].replace("\\040", " "))]
    return bool(above and _SHARED.match(max(reversed(above), key=lambda row: len(row[1]))[2]))


def choose(project: Path, pin: str | None, root: Path, say: Say) -> Interpreter:
    if pin and "/" in pin:
        return _ask(project, expand(project, "python", pin))
    running = Interpreter(Path(getattr(sys, "_base_executable", sys.executable)).resolve(), sys.version_info[:3])
    wanted = tuple(map(int, pin.split("."))) if pin else running.version[:2]
    mounts = Path("/proc/mounts").read_text(errors="replace")
    if running.version[: len(wanted)] == wanted and (is_shared(running.path, mounts) or not is_shared(root, mounts)):
        return running
    if not (found := _managed(root, wanted)):
        version = ".".join(map(str, wanted))
        say("python", digest(version), False)
        options: list[str | Path] = ["--install-dir", root / "interpreters", "--no-bin", "--compile-bytecode"]
        try:
            uv(f"downloading Python {version}", ["python", "install", *options, version], root, project)
        except AliquotError as error:
            raise AliquotError(f"{error} Or set `python` in [tool.aliquot] to one that the nodes have.") from None
        if not (found := _managed(root, wanted)):
            raise AliquotError(f"uv put no Python {version} in {root}/interpreters. Set `python` to one's path.")
    return found


def _managed(root: Path, wanted: tuple[int, ...]) -> Interpreter | None:
    found = [
        Interpreter(path.resolve(), tuple(map(int, match.groups())))
        for path in root.glob(f"interpreters/cpython-*-linux-{os.uname().machine}-*/bin/python3")
        if (match := re.match(r"cpython-(\d+)\.(\d+)\.(\d+)-", path.parts[-3]))
    ]
    # The oldest, so that another project's newer one reruns nothing here.
    return min((one for one in found if one.version[: len(wanted)] == wanted), key=lambda i: i.version, default=None)


def _ask(project: Path, path: Path) -> Interpreter:
    place = f"{project}/pyproject.toml: [tool.aliquot]: python"
    if not path.is_file() or not os.access(path, os.X_OK):
        raise InputError(f"{place}: {path} is no program. Check the path.")
    script = "import sys; print('%d %d %d ' % sys.version_info[:3] + getattr(sys, '_base_executable', sys.executable))"
    match = re.fullmatch(r"(\d+) (\d+) (\d+) (.+)\n", run(f"starting {path}", [path, "-Ec", script], {}))
    if not match or (version := tuple(map(int, match.groups()[:3]))) < (3, 11):
        raise InputError(f'{place}: {path} is not Python 3.11 or newer. Write a version, such as "3.12", to get one.')
    return Interpreter(Path(match[4]).resolve(), version)
