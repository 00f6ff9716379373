"""`aliquot kernels`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import click

from aliquot.cli import completers
from aliquot.cli.groups import Group
from aliquot.cli.inputs import FOLDER, json_option, load_project, require_extra
from aliquot.cli.text import print_json, printable
from aliquot.support.errors import InputError

if TYPE_CHECKING:
    from aliquot.kernels import Kernel


@click.group(cls=Group)
def command() -> None:
    """Compile kernels ahead of time.

    \b
    Example:
      aliquot kernels build examples/kernels/basics.py --out prebuilt
    """


@command.command()
@click.argument("sources", nargs=-1, metavar="[FILE|MODULE]...", shell_complete=completers.files)
@click.option("--gpu", "gpus", multiple=True, metavar="ARCH", help="Such as sm_80, or sm_70,sm_90. May be repeated.")
@click.option(
    "--cpu", metavar="LEVEL", help="x86-64-v3 by default. Also x86-64, x86-64-v2, x86-64-v4, armv8-a and native."
)
@click.option("--out", help="By default your own kernel cache.", **FOLDER)
@json_option
def build(sources: tuple[str, ...], gpus: tuple[str, ...], cpu: str | None, out: Path | None, json: bool) -> None:
    """Compile each declared signature for a CPU level and for GPUs. No GPU is needed.

    What is left out comes from [tool.aliquot] in pyproject.toml. Programs find DIR through ALIQUOT_KERNEL_PATH.

    \b
    Example:
      aliquot kernels build examples/kernels/basics.py --gpu sm_70,sm_80,sm_90 --out prebuilt
    """
    require_extra("kernels", "numpy", "llvmlite")
    from aliquot.config.project import architecture_number
    from aliquot.kernels import build, cache

    project = load_project()
    architectures = []
    for listed in gpus or project.gpus:
        architectures += [architecture_number(name) for name in listed.split(",")]
    kernels = _import_kernels(sources or project.kernels)
    folder = out or cache.own_folder()
    rows = []
    for built in build.build(kernels, folder, cpu=cpu or project.cpu, gpus=architectures):
        rows.append(built._asdict())
        if not json:
            state = "compiled" if built.compiled else "kept"
            print(f"{state:9}{built.target:15}{built.kernel}({built.signature})", flush=True)
    if json:
        print_json({"folder": str(folder), "kernels": rows})
    else:
        print(printable(f"They are in {folder}."))


def _import_kernels(sources: tuple[str, ...]) -> list["Kernel"]:
    """Return the kernels of these files and modules, and warn of each that has no signature."""
    from aliquot.kernels.build import import_kernels

    if not sources:
        raise InputError("name the files or modules that hold the kernels, here or as `kernels` in [tool.aliquot].")
    imported = []
    with redirect_stdout(sys.stderr):  # What a module prints must not end up in our JSON.
        for source in sources:
            imported += import_kernels(source)
    kernels = list(dict.fromkeys(imported))
    advice = 'Declare one, as in @kernel(signatures="float32[:], int").'
    if not any(kernel.declared() for kernel in kernels):
        raise InputError(f"{', '.join(sources)}: no kernel has a signature. {advice}")
    for kernel in kernels:
        if not kernel.declared():
            print(f"aliquot: {kernel.name} has no signature, so it is left out. {advice}", file=sys.stderr)
    return kernels
