"""Loads a kernel's cubin, and launches it through the CUDA driver."""

import ctypes
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from math import prod
from typing import Any

from aliquot.drivers.nvidia import cuda
from aliquot.kernels import cache
from aliquot.kernels.arguments import Packer, View, group_counts
from aliquot.kernels.compiler.client import compile_for
from aliquot.kernels.compiler.program import Program

_MAX_GROUPS = (65535, 65535, 2**31 - 1)  # in one launch, along z, y and x
_TARGET = re.compile(r"(?P<form>sm|compute)_(?P<architecture>\d+)\.cuda(?P<toolkit>\d+)")  # sm is a cubin.


def loadable(architecture: int, driver_major: int, targets: list[str]) -> list[str]:
    """Return the targets that this GPU and driver can run, the best first.

    A cubin runs on later GPUs of its own family, and PTX on any later one.
    """
    ranked = []
    for target in targets:
        match = _TARGET.fullmatch(target)
        if not match:
            continue
        is_cubin = match["form"] == "sm"
        built_for = int(match["architecture"])
        toolkit_major = int(match["toolkit"])
        if built_for > architecture or toolkit_major > driver_major:
            continue
        if is_cubin and built_for // 10 != architecture // 10:
            continue
        ranked.append((is_cubin, built_for, toolkit_major, target))
    return [target for *_, target in sorted(ranked, reverse=True)]


def grids(sizes: tuple[int, ...], group: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
    """Split a range into launches that CUDA accepts. Yield each one's first group, and its count of groups."""
    axes = []
    for count, most in zip(group_counts(sizes, group), _MAX_GROUPS[-len(group) :], strict=True):
        axes.append([(first, min(most, count - first)) for first in range(0, count, most)])
    for pieces in product(*axes):
        firsts, counts = zip(*pieces, strict=True)
        yield firsts, counts


class GpuKernel:
    def __init__(self, program: Program, context: cuda.Context) -> None:
        self.program = program
        self._packer = Packer(program.stored, trailing=2 * len(program.variant.group))  # the range, and the first group
        architecture = context.device.architecture
        driver_major = cuda.driver_version() // 1000
        binary = cache.obtain(
            program,
            device=f"sm_{architecture}",
            choose=partial(loadable, architecture, driver_major),
            build=partial(compile_for, program, architecture=architecture, threads=prod(program.variant.group)),
        )
        self._kernel = cuda.Module(context, binary.image).kernel(binary.entry)

    def launch(self, leaves: Sequence[Any], sizes: tuple[int, ...], stream: int | None) -> None:
        """By default it uses the arrays' own stream, so that it comes between what made them and what uses them."""
        context = self._kernel.context
        group = self.program.variant.group
        streams = {leaf.stream for leaf in leaves if isinstance(leaf, View) and leaf.stream}
        if stream is None:
            stream = min(streams, default=cuda.LEGACY_STREAM)
        elif not stream:
            stream = cuda.LEGACY_STREAM
        other_streams = streams - {stream}
        for other in other_streams:
            context.synchronize_stream(other)
        for first, counts in grids(sizes, group):
            packed = ctypes.create_string_buffer(self._packer.pack(leaves, (*sizes, *first)))
            addresses = [ctypes.addressof(packed) + offset for offset in self._packer.offsets]
            self._kernel.launch_at(counts[::-1], group[::-1], addresses, stream=stream)  # CUDA has x first.
        if other_streams:
            context.synchronize_stream(stream)
