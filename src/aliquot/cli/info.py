from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING

import click

from aliquot.cli.inputs import json_option, load_project
from aliquot.cli.text import print_json, printable

if TYPE_CHECKING:
    from aliquot.drivers.nvidia.toolkit import Toolkit


@click.command()
@json_option
def command(json: bool) -> None:
    """Show the CUDA driver, runtime, libraries, toolchain and devices, and what to do about any problem.

    \b
    Example:
      aliquot info
    """
    import msgspec

    from aliquot.drivers.nvidia.toolkit import survey

    found, kernels = survey(load_project()), _kernel_settings()
    if json:
        print_json(msgspec.to_builtins(found) | {"kernels": kernels})
    else:
        print(*map(printable, _lines(found, kernels)), sep="\n")


def _kernel_settings() -> dict[str, object]:
    if not (find_spec("numpy") and find_spec("llvmlite")):
        return {}
    from aliquot.kernels import cache, cpus

    return {
        "cpu": cpus.native().cpu,
        "level": cpus.runnable()[:2][-1],
        "threads": cpus.thread_count(),
        "prebuilt": ":".join(map(str, cache.prebuilt_folders())) or None,
        "cache": str(cache.own_folder()),
    }


def _lines(found: "Toolkit", kernels: dict[str, object]) -> Iterator[str]:
    yield f"CUDA runtime   {found.runtime or 'not installed'}"
    yield f"CUDA driver    {found.cuda_driver or 'none'}"
    yield f"NVIDIA driver  {found.nvidia_driver or 'none'}"
    yield f"Pinned CUDA    {found.pinned_cuda or 'none'}"
    sections: dict[str, Mapping[str, object]] = {
        "CUDA libraries": found.libraries,
        "Packages": found.packages,
        "Toolchain": found.toolchain,
        "Kernels": kernels,
    }
    for title, entries in sections.items():
        if entries:
            yield from ("", f"{title}:", *(f"  {name:15}{value or 'none'}" for name, value in entries.items()))
    count = len(found.devices)
    yield from ("", f"{count} device{'s' * (count != 1)}{':' * bool(count)}")
    for gpu in found.devices:
        free, total = ("?" if size is None else f"{size / 2**30:.3f}" for size in (gpu.free_bytes, gpu.total_bytes))
        yield f"  {gpu.ordinal}: {gpu.name} ({gpu.architecture}, {free} of {total} GiB free)"
    if found.advice:
        yield from ("", "What to do:", *(f"  - {line}" for line in found.advice))
