"""A kernel as the function `entry`, which runs some of its items or groups on one CPU thread.

With barriers, each region becomes a loop over the group's items, which can use SIMD like any other.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import prod

from aliquot.kernels.compiler.groups import Region, Sharing, flat_local_index, group_level, regions
from aliquot.kernels.compiler.scope import Allocation
from aliquot.kernels.compiler.statements import Function, declaration
from aliquot.kernels.compiler.tree import (
    Barrier,
    Branch,
    Fill,
    Jump,
    Loop,
    Statement,
    compound,
    exposed,
    indent,
    walk,
    write,
)
from aliquot.kernels.compiler.values import tuple_code
from aliquot.kernels.errors import KernelError
from aliquot.kernels.types import PRIVATE, Array, Number, Tuple, Type

_MAX_STACK_BYTES = 2**20
_FAULT_ITEM = 3  # where the item's index starts in `fault`, after a check's number and two figures
_NOT_NEGATIVE = 2**62 - 1  # Told by this mask that an index can't be negative, LLVM drops what // and % need for one.


def cpu_lines(kernel: Function, parameters: list[str], *, grouped: bool, masked: bool) -> list[str]:
    """Write `one`, which runs an item or a group, and `entry`, which calls it for those from `start` to `stop`."""
    group = kernel.unit.variant.group
    axes = range(len(group))
    index = "group_index" if grouped else "global_index"
    extent = "group_count" if grouped else "global_size"
    packed = [*parameters, *(f"global_size{axis}" for axis in axes)]
    header = ", ".join(["fault", *packed, *(f"{index}{axis}" for axis in axes)])
    counts = [f"group_count{axis} = (global_size{axis} + {size - 1}) // {size}" for axis, size in enumerate(group)]
    one = counts + (_Grouped(kernel, masked).lines() if grouped else _one_item(kernel))

    # The inner loop runs along the last axis, a row at a time.
    *outer_axes, last = axes
    row = [
        f"row, first = divmod(start, {extent}{last})",
        f"count = min({extent}{last} - first, stop - start)",
        *(f"row, {index}{axis} = divmod(row, {extent}{axis})" for axis in reversed(outer_axes)),
        *(f"{index}{axis} &= {_NOT_NEGATIVE}" for axis in outer_axes),
        f"first &= {_NOT_NEGATIVE}",
        "for step in range(count):",
        *indent([f"{index}{last} = first + step", f"one({header})"]),
        "start += count",
    ]
    entry = [f"{', '.join(packed)}, = packed[0]", *counts, "while start < stop:", *indent(row)]
    return [
        "@device",
        f"def one({header}):",
        *indent(_without_unused_coordinates(one)),
        "def entry(packed, fault, start, stop):",
        *indent(entry),
    ]


def _one_item(kernel: Function) -> list[str]:
    group = kernel.unit.variant.group
    lines = [f"local_index{axis} = global_index{axis} % {size}" for axis, size in enumerate(group)]
    lines += [f"group_index{axis} = global_index{axis} // {size}" for axis, size in enumerate(group)]
    lines += _note_item(kernel)
    lines += [declaration(kernel.unit, array) for array in kernel.allocations]
    lines += kernel.zeros()
    lines += write(kernel.block)
    return lines


def _without_unused_coordinates(lines: list[str]) -> list[str]:
    """Drop the lines that set a coordinate that nothing reads, which numba would take time to compile."""
    text = "\n".join(lines)
    targets = [line.strip().partition(" = ")[0] for line in lines]
    coordinates = {name for name in targets if name.startswith(("local_index", "group_", "global_"))}
    unused = {name for name in coordinates if text.count(name) == targets.count(name)}
    return [line for line, target in zip(lines, targets, strict=True) if target not in unused]


def _note_item(kernel: Function) -> list[str]:
    """In debug mode, write down which item is running, for the message if a check fails."""
    variant = kernel.unit.variant
    if not variant.debug:
        return []
    return [f"fault[{_FAULT_ITEM + axis}] = global_index{axis}" for axis in range(len(variant.group))]


class _Grouped:
    """Writes the code that runs one whole group."""

    def __init__(self, kernel: Function, masked: bool) -> None:
        self._kernel = kernel
        self._masked = masked
        self._group = kernel.unit.variant.group
        self._sharing = Sharing(kernel.block)
        self._plan = self._sharing.plan(kernel.block)
        self._recomputed = _recomputable(kernel.block)
        # The variables whose values must outlast the region that set them.
        carried = {name for region in regions(self._plan) for name in exposed(region.body).read_early}
        carried |= {name for statement in group_level(self._plan) for name in statement.value.reads}
        self._kept = (carried & self._sharing.varying) - self._recomputed.keys()  # an element for each item
        self._common = frozenset(carried - self._sharing.varying)

    def lines(self) -> list[str]:
        lines = []
        for axis, size in enumerate(self._group):
            width = f"min({size}, global_size{axis} - group_index{axis} * {size})" if self._masked else size
            lines.append(f"width{axis} = {width}")
        lines += [declaration(self._kernel.unit, array) for array in self._stack_arrays()]
        lines += self._kernel.zeros(self._common)
        lines += self._write(self._plan)
        return lines

    def _stack_arrays(self) -> list[Allocation]:
        """Return the group's arrays, every item's private arrays, and those that keep variables across barriers."""
        items = prod(self._group)
        arrays = []
        for array in self._kernel.allocations:
            if array.origin == PRIVATE:
                array = array._replace(name=f"all_{array.name}", shape=(items, *array.shape))
            arrays.append(array)
        for name in sorted(self._kept):
            for cell, _, dtype in self._cells(name, f"kept_{name}", name, self._kernel.type_of(name)):
                arrays.append(Allocation(cell, PRIVATE, (items,), dtype, self._kernel.place))
        size = sum(array.size_bytes for array in arrays)
        if size > _MAX_STACK_BYTES:
            largest = max(arrays, key=lambda array: array.size_bytes)
            message = (
                f"a group's private arrays take {size // 1024} KiB, and the limit is {_MAX_STACK_BYTES // 1024}. "
                "Use smaller groups."
            )
            raise KernelError(largest.place.explain(message))
        return arrays

    def _cells(self, name: str, cell: str, code: str, type_: Type) -> Iterator[tuple[str, str, str]]:
        """For each number in a variable: the array that keeps it, its code and its dtype."""
        if isinstance(type_, Array):
            place = next(statement.place for statement in walk(self._kernel.block) if statement.target == name)
            raise KernelError(
                place.explain(
                    "this array differs between items, and can't be kept across a barrier. "
                    "Take it again after the barrier."
                )
            )
        if isinstance(type_, Number):
            yield cell, code, type_.dtype
        elif isinstance(type_, Tuple):
            for index, item in enumerate(type_.items):
                yield from self._cells(name, f"{cell}_{index}", f"{code}[{index}]", item)

    def _write(self, plan: Sequence[Statement]) -> list[str]:
        lines: list[str] = []
        for statement in plan:
            if isinstance(statement, Region):
                lines += self._region(statement.body)
            elif isinstance(statement, Branch | Loop):
                lines += compound(statement, self._write(statement.body), self._write(statement.otherwise))
            elif isinstance(statement, Fill):
                lines += [f"for cell in range({statement.value.code}):", *indent(write(statement.body))]
            elif not isinstance(statement, Barrier):
                lines += write([statement])
        return lines

    def _region(self, body: Sequence[Statement]) -> list[str]:
        """Every item starts from the same common variables, and the last item's are the group's afterwards."""
        read_early, surely_assigned = exposed(body)
        assigned = {statement.target for statement in walk(body)}
        reset = sorted(read_early & assigned & self._common)
        position = flat_local_index(self._group)
        lines = [
            f"global_index{axis} = group_index{axis} * {size} + local_index{axis}"
            for axis, size in enumerate(self._group)
        ]
        lines += [f"item = uint64({position})", *_note_item(self._kernel)]
        lines += [
            f"{array.name} = all_{array.name}[item]" for array in self._kernel.allocations if array.origin == PRIVATE
        ]
        lines += [f"{name} = before_{name}" for name in reset]
        for name in sorted((read_early | (assigned - surely_assigned)) & self._kept):
            lines.append(f"{name} = {_restored(f'kept_{name}', self._kernel.type_of(name))}")
        lines += write(self._recompute(read_early))
        lines += _write_with_returns(body, in_loop=False)
        for name in sorted(assigned & self._kept):
            cells = self._cells(name, f"kept_{name}", name, self._kernel.type_of(name))
            lines += [f"{cell}[item] = {code}" for cell, code, _ in cells]
        for axis in reversed(range(len(self._group))):
            lines = [f"for local_index{axis} in range(width{axis}):", *indent(lines)]
        return [f"before_{name} = {name}" for name in reset] + lines

    def _recompute(self, names: frozenset[str]) -> list[Statement]:
        """Return the steps that set these variables again. LLVM can't tell that a stored index is consecutive."""
        wanted = set(names)
        steps = []
        for name, step in reversed(self._recomputed.items()):
            if name in wanted and name in self._sharing.varying:
                wanted |= step.value.reads
                steps.append(step)
        return steps[::-1]


def _recomputable(body: Sequence[Statement]) -> dict[str, Statement]:
    """Return the variables that can be computed again in any region, each with its one assignment."""
    assignments = Counter(statement.target for statement in walk(body))
    found: dict[str, Statement] = {}
    for statement in walk(body):
        value = statement.value
        if not statement.target or assignments[statement.target] != 1 or isinstance(statement, Loop):
            continue
        if value.volatile or not value.reads <= found.keys():
            continue
        if statement in body or not value.reads:  # It is outside every branch and loop, or reads no variable.
            found[statement.target] = statement
    return found


def _restored(cell: str, type_: Type) -> str:
    if isinstance(type_, Tuple):
        return tuple_code(_restored(f"{cell}_{index}", item) for index, item in enumerate(type_.items))
    return f"{cell}[item]" if isinstance(type_, Number) else "None"


def _write_with_returns(statements: Sequence[Statement], *, in_loop: bool) -> list[str]:
    """Write statements so that `return` ends only this item's turn. Only the last region can have one."""
    leave = "break" if in_loop else "continue"
    lines = []
    for statement in statements:
        if not any(isinstance(inner, Jump) and inner.returns for inner in statement.walk()):
            lines += write([statement])
        elif isinstance(statement, Jump):
            if in_loop:
                lines.append("returned = True")
            lines.append(leave)
        elif isinstance(statement, Branch):
            body = _write_with_returns(statement.body, in_loop=in_loop)
            otherwise = _write_with_returns(statement.otherwise, in_loop=in_loop)
            lines += compound(statement, body, otherwise)
        else:
            loop = compound(statement, _write_with_returns(statement.body, in_loop=True), [])
            lines += ["returned = False", *loop, "if returned:", *indent([leave])]
    return lines
