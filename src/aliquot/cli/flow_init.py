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

    name = re.sub(r"[^a-z0-9]+", "-", folder.resolve().name.lower()).strip("-") or "experiment"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for template in sorted(files("aliquot.flow").joinpath("templates").iterdir(), key=str):
            path = folder / template.name.removesuffix(".in")
            if kept := path.exists():
                advice = " Add a [tool.aliquot] table, for a prepared environment." * (
                    path.name == "pyproject.toml" and b"[tool.aliquot" not in path.read_bytes()
                )
            else:
                path.write_text(template.read_text().replace("PROJECT_NAME", name + "-project" * (name == "aliquot")))
            print(printable(f"kept  {path}.{advice}" if kept else f"wrote {path}"))
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}. Give a folder that you can write.") from None
    print(printable(f"Next: {f'cd {folder} && ' * (folder != Path())}aliquot flow run workflow.py"))
