"""A project's Python environment: its locked packages and this very Aliquot, but none of its own files."""

import os
import shlex
from importlib import metadata
from pathlib import Path

from aliquot.config.project import PREPARED_SETTINGS
from aliquot.flow.environments import interpreters, store
from aliquot.flow.environments.content import copy_tree, digest, file_digest, source_files
from aliquot.flow.environments.locking import LOCK, Lock, lock_project, read_lock
from aliquot.flow.environments.prebuilt import inside_command, prepare_kernels
from aliquot.flow.environments.settings import settings_of, store_of
from aliquot.flow.environments.steps import Elsewhere, Environment, Say, compute
from aliquot.support.errors import AliquotError, InputError

_PACKAGE = Path(__file__).parents[2]

# Every Python of the environment runs this as it starts, on whatever node, so that `clean` sees it.
_HOLD = """\
import fcntl, os, sys
for entry in (sys.prefix, *os.environ.get("ALIQUOT_KERNEL_PATH", "").split(":")):
    try:
        if entry:
            fcntl.flock(os.open(entry + ".lock", os.O_RDONLY), fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        pass
"""


def prepare_python(
    project: Path, say: Say, elsewhere: Elsewhere | None = None, *, upgrade: bool = False
) -> Environment:
    """Lock, install and precompile the project's environment, skipping what has been done before."""
    project = project.resolve()
    settings = settings_of(project)
    if settings.kernels and settings.gpus and not settings.cuda:
        raise InputError(f'{project}/pyproject.toml: [tool.aliquot]: gpus needs a CUDA version. Add cuda = "12.9".')
    root = store_of(project, settings)
    with store.explained(root):
        python = interpreters.choose(project, settings.python, root, say)
        lock = lock_project(project, settings.cuda, python, root, say, upgrade)
        packages = lock.content(project)
        own = _own_files(_PACKAGE)

        def identity_with(aliquot_files: dict[str, str | None]) -> str:
            # Our compiled libraries differ with the compiler, and change no result.
            source = {name: value for name, value in aliquot_files.items() if not name.startswith("_native/")}
            return digest("python", packages, python.version, settings.cuda, source)

        identity = identity_with(own)
        entry = root / "python" / digest(store.VERSION, identity, own, python.path, os.uname().machine)

        def fill(draft: Path) -> None:
            say("instantiate", entry.name, False)
            _install(project, lock, python, root, draft)
            site = draft / f"lib/python{python.minor_version}/site-packages"
            _add_aliquot(draft, site, entry, settings.cuda)
            if read_lock(project / LOCK).content(project) != packages or _own_files(site / "aliquot") != own:
                raise AliquotError("the lock or a local package changed while it was being installed. Try again.")
            say("precompile", entry.name, False)
            compute("precompile", inside_command(draft, "bytecode", site), {}, elsewhere)

        made_now = store.ensure(entry, fill)
        if not made_now:
            say("instantiate", entry.name, True)
            say("precompile", entry.name, True)
        store.remember(root, "python", project, entry.name)
        variables = {"VIRTUAL_ENV": str(entry)}
        if kernels := prepare_kernels(project, settings, entry, say, elsewhere):
            variables["ALIQUOT_KERNEL_PATH"] = str(kernels)
        released_as = {identity_with(_own_files(package)) for package in _released_packages(root)}
    command = (str(entry / "bin/python"),)
    return Environment(identity, command, variables, locks=(project / LOCK,), released_as=tuple(sorted(released_as)))


def _released_packages(root: Path) -> list[Path]:
    """Return the store's copies of an Aliquot that did not record tasks. Its files were in their hashes."""
    packages = root.glob("python/*/lib/python*/site-packages/aliquot")
    return [package for package in packages if not (package / "flow/record").exists()]


def _install(project: Path, lock: Lock, python: interpreters.Interpreter, root: Path, draft: Path) -> None:
    """Make a virtual environment in `draft`, with the locked packages."""
    options: list[str | Path] = ["--no-project", "--relocatable", "--allow-existing", "--python", python.path]
    interpreters.uv("making the environment", ["venv", *options, draft], root, project)
    options = ["--link-mode=copy"]  # Links would share their permissions with uv's cache.
    options += [f"--reinstall-package={name}" for name in lock.local(project)]  # uv doesn't see their edits.
    options += ["--preview-features=pylock", "--python", draft / "bin/python"]
    interpreters.uv("installing", ["pip", "sync", *options, LOCK], root, project)


def _own_files(package: Path) -> dict[str, str | None]:
    return {str(name): file_digest(package / name) for name in source_files(package)}


def _add_aliquot(draft: Path, site: Path, entry: Path, cuda: str | None) -> None:
    copy_tree(_PACKAGE, site / "aliquot")
    ours = metadata.distribution("aliquot")
    info = site / f"aliquot-{ours.version}.dist-info"
    info.mkdir()
    for name in ("METADATA", "WHEEL", "entry_points.txt"):
        (info / name).write_text(ours.read_text(name) or "")
    (site / "_aliquot_hold.py").write_text(_HOLD)
    (site / "aliquot.pth").write_text("import _aliquot_hold\n")
    # Through sh, since a #! line can't be long or hold a space.
    (draft / "bin/aliquot").write_text(f'#!/bin/sh\nexec {shlex.quote(f"{entry}/bin/python")} -P -m aliquot "$@"\n')
    (draft / "bin/aliquot").chmod(0o755)
    (draft / PREPARED_SETTINGS).parent.mkdir(parents=True, exist_ok=True)
    (draft / PREPARED_SETTINGS).write_text("[tool.aliquot]\n" + (f'cuda = "{cuda}"\n' if cuda else ""))
