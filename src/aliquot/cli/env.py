"""`aliquot env`."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from aliquot.cli import completers, units
from aliquot.cli.groups import Group
from aliquot.cli.inputs import FOLDER, WRAPPER, dry_run_option, json_option, program_argument
from aliquot.cli.text import age, console, describe_freed, disk_size, print_json, printable, table
from aliquot.support.errors import InputError

if TYPE_CHECKING:
    from aliquot.flow.environments import Elsewhere, Environment
    from aliquot.flow.environments.cleaning import Entry

JULIA_ENV = "julia_env"
_DAY_S = 86400

julia_option = click.option(
    "--julia-env",
    help=f"The Julia project. By default {JULIA_ENV}, beside pyproject.toml.",
    **FOLDER,
)


@click.group(cls=Group)
def command() -> None:
    """Prepare environments for nodes that have no network.

    \b
    Examples:
      aliquot env add scipy
      aliquot env run -- python train.py
    """


def _project() -> Path:
    from aliquot.flow.environments import find_project

    if project := find_project(Path.cwd()):
        return project
    raise InputError("no pyproject.toml here or above has a [tool.aliquot] table. Add one, or run aliquot flow init.")


def _store() -> Path:
    from aliquot.flow.environments.settings import settings_of, store_of

    if os.environ.get("ALIQUOT_STORE"):  # Then no project is needed.
        return store_of(Path.cwd(), settings_of(None))
    project = _project()
    return store_of(project, settings_of(project))


def _say(step: str, digest: str, cached: bool) -> None:
    state = "Cached" if cached else "Running"
    print(f"[{digest[:2]}/{digest[2:8]}] {state} > {step}", file=sys.stderr, flush=True)


def _prepare(
    julia_env: Path | None, elsewhere: "Elsewhere | None" = None, upgrade: bool = False, quiet: bool = False
) -> "dict[str, Environment]":
    """Return the project's environments, by language. With `quiet`, steps that were cached are not shown."""
    from aliquot.flow.environments.julia import prepare_julia
    from aliquot.flow.environments.julia_project import project_file
    from aliquot.flow.environments.python import prepare_python

    def say(step: str, digest: str, cached: bool) -> None:
        if not (quiet and cached):
            _say(step, digest, cached)

    def say_for_julia(step: str, digest: str, cached: bool) -> None:
        say(f"{step} (Julia)", digest, cached)

    project = _project()
    found = {"python": prepare_python(project, say, elsewhere, upgrade=upgrade)}
    if julia_env or project_file(project / JULIA_ENV).exists():
        folder = julia_env or project / JULIA_ENV
        found["julia"] = prepare_julia(folder, project, say_for_julia, elsewhere)
    return found


@command.command()
@click.option(
    "--profile",
    metavar="NAME",
    shell_complete=completers.profiles,
    help="Precompile in jobs of this profile, and only download here.",
)
@julia_option
@click.option("--upgrade", is_flag=True, help="Lock the newest Python packages that fit.")
@click.option(
    "--activate", type=click.Path(path_type=Path), metavar="FILE", help="Write a script for shells to source."
)
@json_option
def prepare(profile: str | None, julia_env: Path | None, upgrade: bool, activate: Path | None, json: bool) -> None:
    """Lock, download and precompile this project. It needs a network, and no GPU.

    \b
    Example:
      aliquot env prepare --profile cluster
    """
    elsewhere = None
    if profile:
        from aliquot.flow.engine.commands import elsewhere_for

        elsewhere = elsewhere_for(profile, Path.cwd())
    found = _prepare(julia_env, elsewhere, upgrade)
    if activate:
        from aliquot.flow.environments.activation import script

        try:
            activate.write_text(script(list(found.values())))
        except OSError as error:
            raise InputError(f"{activate}: {error.strerror}. Check the path.") from None
    if json:
        print_json({language: _as_json(environment) for language, environment in found.items()})
        return
    for language, environment in found.items():
        place = environment.variables.get("JULIA_PROJECT", environment.command[0])
        print(printable(f"{language.title()} is ready: {place}"))


def _as_json(environment: "Environment") -> dict[str, object]:
    return environment._asdict() | {"locks": [str(lock) for lock in environment.locks]}


@command.command()
@click.argument("packages", nargs=-1, required=True, metavar="PACKAGE...", shell_complete=completers.files)
@click.option("--julia", is_flag=True, help="They are Julia's.")
@julia_option
def add(packages: tuple[str, ...], julia: bool, julia_env: Path | None) -> None:
    """Add packages to this project, by name or by path, and prepare it.

    \b
    Examples:
      aliquot env add 'scipy>=1.14' ./mylibrary
      aliquot env add --julia CUDA
    """
    from aliquot.flow.environments.adding import add_julia, add_python

    project = _project()
    if julia or julia_env:
        add_julia((julia_env or project / JULIA_ENV).resolve(), project, packages, _say)
    else:
        add_python(project, packages, _say)
    print(printable(f"Added {', '.join(packages)}."))


@command.command(context_settings=WRAPPER)
@julia_option
@program_argument
def run(julia_env: Path | None, program: tuple[str, ...]) -> None:
    """Run a command in this project's environment, which is prepared if need be.

    \b
    Example:
      aliquot env run -- python train.py
    """
    from aliquot.flow.environments.activation import become

    found = _prepare(julia_env, quiet=True)
    try:
        become(program, list(found.values()))
    except (OSError, ValueError) as error:
        raise InputError(f"{program[0]!r} can't be run: {getattr(error, 'strerror', error)}. Check its name.") from None


@command.command("list")
@json_option
def list_(json: bool) -> None:
    """Show what is in the store, and what uses it.

    \b
    Example:
      aliquot env list
    """
    from aliquot.flow.environments import cleaning, store

    root = _store()
    with store.explained(root):
        entries = [entry for entry in cleaning.survey(root) if entry.size_bytes]
    if json:
        print_json({"store": str(root), "entries": [entry._asdict() for entry in entries]})
    elif entries:
        print(printable(f"The store is {root}."))
        _show(entries)
    else:
        print(printable(f"The store is {root}. It is empty."))


@command.command()
@dry_run_option
@click.option(
    "--keep-days",
    type=units.duration("0s", "36500d", unit="d"),
    default="7d",
    metavar="DURATION",
    help="Keep what was in use this lately, since jobs in a queue may want it.",
)
@json_option
def clean(dry_run: bool, keep_days: float, json: bool) -> None:
    """Remove the environments that no project and no running job uses.

    \b
    Example:
      aliquot env clean --dry-run
    """
    from aliquot.flow.environments import cleaning, store

    root = _store()
    with store.explained(root):
        entries = list(cleaning.clean(root, keep_days, dry_run))
    freed = sum(entry.size_bytes for entry in entries)
    if json:
        removed = [entry._asdict() for entry in entries]
        print_json({"store": str(root), "dry_run": dry_run, "entries": removed, "bytes": freed})
    elif entries:
        _show(entries)
        print(describe_freed(freed, dry_run))
    else:
        print("Nothing to remove.")


def _show(entries: "Iterable[Entry]") -> None:
    rows = table("KIND", "NAME", "SIZE", "IDLE", "USED BY")
    for entry in entries:
        users = list(entry.projects)
        if entry.running:
            users.insert(0, "a process")
        name = Path(entry.path).name
        if not entry.ready:
            name += " (unfinished)"
        idle = age(entry.idle_days * _DAY_S)
        rows.add_row(entry.kind, name, disk_size(entry.size_bytes), idle, printable(", ".join(users)))
    console().print(rows)
