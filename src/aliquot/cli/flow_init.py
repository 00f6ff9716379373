"""`aliquot flow init`."""

import re
from pathlib import Path

import click

from aliquot.cli import completers
from aliquot.cli.text import printable
from aliquot.support.errors import InputError


@click.command()
@click.argument("folder", type=click.Path(path_type=Path), default=".", shell_complete=completers.folders)
def init(folder: Path) -> None:
    """Write a project: an example workflow, its packages, and profiles for this machine and for Slurm.

    Files that exist are left alone.

    \b
    Example:
      aliquot flow init experiment
    """
    from importlib.resources import files

    project_name = _project_name(folder)
    templates = files("aliquot.flow").joinpath("templates")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for template in sorted(templates.iterdir(), key=str):
            path = folder / template.name.removesuffix(".in")
            if not path.exists():
                path.write_text(template.read_text().replace("PROJECT_NAME", project_name))
                print(printable(f"wrote {path}"))
            elif path.name == "pyproject.toml" and b"[tool.aliquot" not in path.read_bytes():
                print(printable(f"kept  {path}. Add a [tool.aliquot] table, for a prepared environment."))
            else:
                print(printable(f"kept  {path}."))
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}. Give a folder that you can write.") from None
    next_step = "aliquot flow run workflow.py"
    if folder != Path():
        next_step = f"cd {folder} && {next_step}"
    print(printable(f"Next: {next_step}"))


def _project_name(folder: Path) -> str:
    """Return the folder's name as a Python package's, which must differ from ours."""
    name = re.sub(r"[^a-z0-9]+", "-", folder.resolve().name.lower()).strip("-")
    if name == "aliquot":
        return "aliquot-project"
    return name or "experiment"
