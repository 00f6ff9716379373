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
from aliquot.kernels.arguments import Packer, View
from aliquot.kernels.compiler.client import compile_for
from aliquot.kernels.compiler.program import Program

_MAX_GROUPS = (65535, 65535, 2**31 - 1)  # in one launch, along z, y and x
_TARGET = re.compile(r"(sm|compute)_(\d+)\.cuda(\d+)")


def loadable(architecture: int, driver_major: int, targets: list[str]) -> list[str]:
    """The best first. A cubin runs on later GPUs of its own family, and PTX on any later one."""
    parsed = [(m[1] == "sm", int(m[2]), int(m[3]), m[0]) for m in map(_TARGET.fullmatch, targets) if m]
    return [
        target
        for is_cubin, number, major, target in sorted(parsed, reverse=True)
        if number <= architecture and major <= driver_major and (number // 10 == architecture // 10 or not is_cubin)
    ]


def grids(sizes: tuple[int, ...], group: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
    """Each launch's first group, and its count of groups."""
    axes = [
        [(first, min(most, count - first)) for first in range(0, count, most)]
        for size, each, most in zip(sizes, group, _MAX_GROUPS[-len(group) :], strict=True)
        for count in [-(-size // each)]
    ]
    for pieces in product(*axes):
        yield tuple(first for first, _ in pieces), tuple(count for _, count in pieces)


class GpuKernel:
    def __init__(self, program: Program, context: cuda.Context) -> None:
        self.program = program
        self._packer = Packer(program.stored, 2 * len(program.variant.group))
        architecture = context.device.architecture
        binary = cache.obtain(
            program,
            f"sm_{architecture}",
            partial(loadable, architecture, cuda.driver_version() // 1000),
            partial(compile_for, program, architecture=architecture, threads=prod(program.variant.group)),
        )
        self._kernel = cuda.Module(context, binary.image).kernel(binary.entry)

    def launch(self, leaves: Sequence[Any], sizes: tuple[int, ...], stream: int | None) -> None:
        """On the arrays' own stream, so that it follows what made them, and what they do next follows it."""
        context, group = self._kernel.context, self.program.variant.group
        streams = {leaf.stream for leaf in leaves if isinstance(leaf, View) and leaf.stream}
        stream = min(streams, default=cuda.LEGACY_STREAM) if stream is None else stream or cuda.LEGACY_STREAM
        for other in streams - {stream}:
            context.synchronize_stream(other)
        for first, counts in grids(sizes, group):
            packed = ctypes.create_string_buffer(self._packer.pack(leaves, (*sizes, *first)))
            addresses = [ctypes.addressof(packed) + offset for offset in self._packer.offsets]
            self._kernel.launch_at(counts[::-1], group[::-1], addresses, stream=stream)
        if streams - {stream}:
            context.synchronize_stream(stream)
