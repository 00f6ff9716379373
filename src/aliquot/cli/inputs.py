"""The options and files that several commands take."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from aliquot.cli import completers
from aliquot.support.errors import AliquotError, InputError, install_advice
from aliquot.support.text import printable

if TYPE_CHECKING:
    from aliquot.config.config import Config
    from aliquot.config.project import Project

FILE = click.Path(path_type=Path, readable=False, allow_dash=True)  # Reading it gives the better message.
FOLDER: dict[str, Any] = {"type": click.Path(path_type=Path), "metavar": "DIR", "shell_complete": completers.folders}
WRAPPER = {"allow_interspersed_args": False}  # Everything from the first argument on belongs to another program.

config_option = click.option(
    "--config",
    type=FILE,
    multiple=True,
    metavar="FILE",
    help="HAMi's device configuration, or its ConfigMap. May be repeated.",
)
policy_option = click.option(
    "--policy",
    metavar="NAME",
    shell_complete=completers.policies,
    help="least-waste (the default), best-fit, binpack, spread, or hami: HAMi's defaults.",
)
json_option = click.option("--json", is_flag=True, help="Print JSON.")
dry_run_option = click.option("-n", "--dry-run", is_flag=True, help="Only list what would be removed.")
kubeconfig_option = click.option(
    "--kubeconfig", type=FILE, metavar="FILE", help="By default the pod's service account, or kubectl's file."
)
log_format_option = click.option(
    "--log-format", type=click.Choice(["text", "json"]), default="text", help="How to write the log, on stderr."
)
user_option = click.option(
    "--user", metavar="NAME", help="For basic auth. The password is ALIQUOT_PASSWORD, or is asked for."
)
cacert_option = click.option(
    "--cacert", "--ca-cert", type=FILE, metavar="FILE", help="The authority that signed the server's certificate."
)

program_argument = click.argument(
    "program", metavar="-- CMD...", nargs=-1, required=True, shell_complete=completers.program
)

STDIN = Path("-")


def display_name(path: Path) -> str:
    return "stdin" if path == STDIN else str(path)


def read_file(path: Path) -> bytes:
    """Return a file's bytes, up to one more than the size limit, which is enough for a parser to refuse it."""
    from aliquot.support.documents import MAX_BYTES

    try:
        if path == STDIN:
            return sys.stdin.buffer.read(MAX_BYTES + 1)
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None


def load_config(paths: tuple[Path, ...]) -> "Config":
    from aliquot.config.config import Config

    if not paths:
        return Config()
    from aliquot.config.hami_config import parse_config

    config = parse_config((display_name(path), read_file(path)) for path in paths)
    print_warnings(config)
    return config


def print_warnings(config: "Config") -> None:
    """Name the keys of a device configuration that were passed over."""
    for warning in config.warnings:
        print(f"aliquot: warning: {printable(warning)}", file=sys.stderr)


def load_project() -> "Project":
    """Return the settings that this environment was prepared with, or else those in the current folder."""
    from aliquot.config.project import KERNEL_SETTINGS, PREPARED_SETTINGS, Project, parse_project

    kernel_folders = [folder for folder in os.getenv("ALIQUOT_KERNEL_PATH", "").split(":") if folder]
    candidates = [Path(folder, KERNEL_SETTINGS) for folder in kernel_folders]
    candidates += [Path(sys.prefix, PREPARED_SETTINGS), Path("pyproject.toml")]
    for path in candidates:
        if path.exists():
            return parse_project(str(path), read_file(path))
    return Project()


def require_extra(extra: str, *modules: str) -> None:
    from importlib.util import find_spec

    for module in modules:
        if not find_spec(module):
            raise AliquotError(f"{module} is not installed. {install_advice(extra)}")


def login(user: str | None) -> tuple[str, str] | None:
    """Return the user and password for basic auth, or None if no user was given."""
    if user is None:
        return None
    if "ALIQUOT_PASSWORD" in os.environ:
        return user, os.environ["ALIQUOT_PASSWORD"]
    if not os.isatty(0):
        raise InputError("--user needs a password. Set ALIQUOT_PASSWORD.")
    return user, click.prompt("Password", hide_input=True, err=True)
