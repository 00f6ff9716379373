"""Compiled kernels on disk, as `NAME-DIGEST/TARGET`. The digest covers all that a kernel reaches.

Nothing in a file depends on where it is, and reading writes nothing.
"""

import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from aliquot.config.project import PREBUILT_KERNELS
from aliquot.kernels.compiler.client import Binary
from aliquot.kernels.compiler.program import Program
from aliquot.kernels.errors import notice
from aliquot.support.atomic import write_atomically

CACHE_VERSION = 1


def prebuilt_folders() -> list[Path]:
    named = [Path(folder) for folder in os.environ.get("ALIQUOT_KERNEL_PATH", "").split(os.pathsep) if folder]
    return [folder for folder in (*named, Path(sys.prefix, PREBUILT_KERNELS)) if os.path.isdir(folder)]


def own_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "aliquot", "kernels")
    return Path(os.environ.get("ALIQUOT_KERNEL_CACHE") or default).absolute()


def _folder_name(program: Program) -> str:
    return f"{program.name.strip('<>')[:40]}-{program.digest()}"


def find(program: Program, folders: Iterable[Path], choose: Callable[[list[str]], Iterable[str]]) -> Binary | None:
    """Return the best binary in the folders. `choose` is given the targets there, and ranks those that will do."""
    name = _folder_name(program)
    paths: dict[str, list[Path]] = {}  # by target
    for folder in folders:
        with suppress(OSError):
            for target in os.listdir(folder / name):
                paths.setdefault(target, []).append(folder / name / target)
    for target in choose(list(paths)):
        for path in paths.get(target, ()):
            if binary := _read(path):
                return binary
    return None


def _read(path: Path) -> Binary | None:
    """Read a line of JSON and then the image. A damaged file is as good as none."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        line, _, image = path.read_bytes().partition(b"\n")
        header = json.loads(line)
        if header["version"] == CACHE_VERSION and header["sha256"] == hashlib.sha256(image).hexdigest():
            return Binary(target=path.name, entry=header["entry"], image=image)
    return None


def store(program: Program, binary: Binary, folder: Path) -> None:
    path = folder / _folder_name(program) / binary.target
    path.parent.mkdir(parents=True, exist_ok=True)
    header = {"version": CACHE_VERSION, "entry": binary.entry, "sha256": hashlib.sha256(binary.image).hexdigest()}
    write_atomically(path, json.dumps(header).encode() + b"\n" + binary.image)


def obtain(
    program: Program, device: str, choose: Callable[[list[str]], Iterable[str]], build: Callable[[], Binary]
) -> Binary:
    """Return the program's binary from a prebuilt folder or the user's cache, or else build and cache it."""
    prebuilt = prebuilt_folders()
    if binary := find(program, [*prebuilt, own_folder()], choose):
        return binary
    if program.backend == "cuda" or (prebuilt and not program.variant.debug):
        arguments = ", ".join(map(str, program.variant.arguments))
        notice(f"{program.name}({arguments}) has no prebuilt code for {device}, so it is compiled now.")
    binary = build()
    try:
        store(program, binary, own_folder())
    except OSError as error:
        notice(f"compiled kernels can't be kept in {own_folder()} ({error.strerror}). Set ALIQUOT_KERNEL_CACHE.")
    return binary
