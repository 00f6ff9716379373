import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from aliquot.cli import completers, units
from aliquot.cli.groups import Group
from aliquot.cli.inputs import FOLDER, WRAPPER, dry_run_option, json_option, program_argument
from aliquot.cli.text import age, console, disk_size, print_json, printable, table
from aliquot.support.errors import InputError

if TYPE_CHECKING:
    from aliquot.flow.environments import Elsewhere, Environment
    from aliquot.flow.environments.cleaning import Entry

JULIA_ENV = "julia_env"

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
    import os

    from aliquot.flow.environments.settings import settings_of, store_of

    project = None if os.environ.get("ALIQUOT_STORE") else _project()
    return store_of(project or Path.cwd(), settings_of(project))


def _say(step: str, digest: str, cached: bool) -> None:
    print(f"[{digest[:2]}/{digest[2:8]}] {'Cached' if cached else 'Running'} > {step}", file=sys.stderr, flush=True)


def _prepare(
    julia_env: Path | None, elsewhere: "Elsewhere | None" = None, upgrade: bool = False, quiet: bool = False
) -> "dict[str, Environment]":
    from aliquot.flow.environments.julia import prepare_julia
    from aliquot.flow.environments.julia_project import project_file
    from aliquot.flow.environments.python import prepare_python

    def say(step: str, digest: str, cached: bool) -> None:
        if not (quiet and cached):
            _say(step, digest, cached)

    project = _project()
    found = {"python": prepare_python(project, say, elsewhere, upgrade=upgrade)}
    if julia_env or project_file(project / JULIA_ENV).exists():
        folder = julia_env or project / JULIA_ENV
        found["julia"] = prepare_julia(folder, project, lambda step, *rest: say(f"{step} (Julia)", *rest), elsewhere)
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
        print_json({kind: one._asdict() | {"locks": list(map(str, one.locks))} for kind, one in found.items()})
    else:
        for kind, one in found.items():
            print(printable(f"{kind.title()} is ready: {one.variables.get('JULIA_PROJECT', one.command[0])}"))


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

    with store.explained(root := _store()):
        entries = [entry for entry in cleaning.survey(root) if entry.size_bytes]
    if json:
        print_json({"store": str(root), "entries": [entry._asdict() for entry in entries]})
    else:
        print(printable(f"The store is {root}.{' It is empty.' * (not entries)}"))
        _show(entries)


@command.command()
@dry_run_option
@click.option(
    "--keep-days",
    type=units.duration("0s", "36500d", "d"),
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

    with store.explained(root := _store()):
        entries = list(cleaning.clean(root, keep_days, dry_run))
    freed = sum(entry.size_bytes for entry in entries)
    if json:
        removed = [entry._asdict() for entry in entries]
        print_json({"store": str(root), "dry_run": dry_run, "entries": removed, "bytes": freed})
    else:
        _show(entries)
        print(f"{'Would free' if dry_run else 'Freed'} {disk_size(freed)}." if entries else "Nothing to remove.")


def _show(entries: "Iterable[Entry]") -> None:
    rows = table("KIND", "NAME", "SIZE", "IDLE", "USED BY")
    for entry in entries:
        users = [*["a process"] * entry.running, *entry.projects]
        name = Path(entry.path).name + " (unfinished)" * (not entry.ready)
        rows.add_row(
            entry.kind, name, disk_size(entry.size_bytes), age(entry.idle_days * 86400), printable(", ".join(users))
        )
    if rows.row_count:
        console().print(rows)
