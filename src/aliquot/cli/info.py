"""`aliquot info`."""

from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING

import click

from aliquot.cli.inputs import json_option, load_project
from aliquot.cli.text import print_json, printable
from aliquot.support.text import plural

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

    found = survey(load_project())
    kernels = _kernel_settings()
    if json:
        print_json(msgspec.to_builtins(found) | {"kernels": kernels})
    else:
        for line in _lines(found, kernels):
            print(printable(line))


def _kernel_settings() -> dict[str, object]:
    if not (find_spec("numpy") and find_spec("llvmlite")):
        return {}
    from aliquot.kernels import cache, cpus

    exact_target, *levels = cpus.runnable()
    return {
        "cpu": cpus.native().cpu,
        "level": levels[0] if levels else exact_target,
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
            yield ""
            yield f"{title}:"
        for name, value in entries.items():
            yield f"  {name:15}{value or 'none'}"
    yield ""
    yield f"{plural(len(found.devices), 'device')}:" if found.devices else "0 devices"
    for gpu in found.devices:
        memory = f"{_gib(gpu.free_bytes)} of {_gib(gpu.total_bytes)} GiB free"
        yield f"  {gpu.ordinal}: {gpu.name} ({gpu.architecture}, {memory})"
    if found.advice:
        yield ""
        yield "What to do:"
    for line in found.advice:
        yield f"  - {line}"


def _gib(size_bytes: int | None) -> str:
    return "?" if size_bytes is None else f"{size_bytes / 2**30:.3f}"
