"""A kernel as the CUDA kernel `entry`. The range's last axis is CUDA's x, so that neighbours read neighbours."""

from collections.abc import Sequence
from itertools import groupby
from math import prod

from aliquot.kernels.compiler.groups import Region, Sharing, flat_local_index
from aliquot.kernels.compiler.statements import Function, declaration
from aliquot.kernels.compiler.tree import Barrier, Branch, Fill, Loop, Statement, compound, indent, write


def cuda_lines(kernel: Function, parameters: list[str], *, grouped: bool, masked: bool) -> list[str]:
    """Write the kernel. It also takes the range, and its first group, since a long range needs several launches."""
    group = kernel.unit.variant.group
    axes = range(len(group))
    body = []
    for axis, (size, letter) in enumerate(zip(group, "zyx"[-len(group) :], strict=True)):
        body += [
            f"local_index{axis} = int64(cuda.threadIdx.{letter})",
            f"group_index{axis} = first_group{axis} + int64(cuda.blockIdx.{letter})",
            f"global_index{axis} = group_index{axis} * {size} + local_index{axis}",
            f"group_count{axis} = (global_size{axis} + {size - 1}) // {size}",
        ]
    in_range = " and ".join(f"global_index{axis} < global_size{axis}" for axis in axes)
    body.append(f"active = {in_range}" if masked else "active = True")
    body += [declaration(kernel.unit, allocation) for allocation in kernel.allocations]
    body += kernel.zeros()
    if grouped:
        sharing = Sharing(kernel.block)
        *plan, last = sharing.plan(kernel.block)
        writer = _Writer(group, sharing if masked else None)
        body += writer.group(plan)
        body += _if_active(last.body) if isinstance(last, Region) else writer.group([last])
    else:
        body += _if_active(kernel.block)
    sizes = [f"global_size{axis}" for axis in axes]
    first_groups = [f"first_group{axis}" for axis in axes]
    header = ", ".join([*parameters, *sizes, *first_groups])
    return [f"def entry({header}):", *indent(body)]


def _if_active(statements: Sequence[Statement]) -> list[str]:
    return ["if active:", *indent(write(statements))]


class _Writer:
    def __init__(self, group: tuple[int, ...], masking: Sharing | None) -> None:
        self._group = group
        self._masking = masking

    def group(self, plan: Sequence[Statement]) -> list[str]:
        lines: list[str] = []
        for statement in plan:
            if isinstance(statement, Region):
                lines += self._region(statement.body)
            elif isinstance(statement, Branch | Loop):
                lines += compound(statement, self.group(statement.body), self.group(statement.otherwise))
            elif isinstance(statement, Fill):
                first = flat_local_index(self._group)
                cells = f"range({first}, {statement.value.code}, {prod(self._group)})"
                lines += [f"for cell in {cells}:", *indent(write(statement.body))]
            elif isinstance(statement, Barrier):
                lines.append("cuda.syncthreads()")
            else:
                lines += write([statement])
        return lines

    def _region(self, statements: Sequence[Statement]) -> list[str]:
        """Items past the range's end compute only what the group has in common, to follow it to each barrier."""
        if not self._masking:
            return write(statements)
        lines: list[str] = []
        for varies, run in groupby(statements, self._masking.varies):
            if varies:
                lines += _if_active(list(run))
                continue
            for statement in run:
                if isinstance(statement, Branch | Loop):
                    lines += compound(statement, self._region(statement.body), self._region(statement.otherwise))
                else:
                    lines += write([statement])
        return lines
