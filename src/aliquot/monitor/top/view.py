"""Lays out `aliquot top` as lines of a given width."""

import math
from collections.abc import Callable, Iterator

from msgspec.structs import replace
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from aliquot.monitor.page.history import FULL, UNKNOWN, DeviceHistory, Recent, Series
from aliquot.monitor.snapshot import DeviceUse, NamedSlice
from aliquot.support.quantity import MIB
from aliquot.support.text import plural

NEAR_LIMIT = 0.9
_GIB = 1024 * MIB
_LEVELS = "_▁▂▃▄▅▆▇"  # A full block would run into the row above.

# Widths, in the terminal's cells.
_MEMORY_CELLS = 16  # as "78.1 of 79.6 GiB"
_COMPUTE_CELLS = 12  # as "100% of 100%"
_GAP_CELLS = 5  # between the columns, in all
_MOST_CHART_CELLS = 40
_LEAST_NAME_CELLS = 8
_SHORT_NAME_CELLS = 16  # Charts shrink to nothing to leave this much.
_LONG_NAME_CELLS = 48  # Charts take whatever is left beside this much.
_LEAST_JOB_NAME_CELLS = 4
_INDENT = "  "
_SEPARATOR = " · "
_MOST_NOTICE_LINES = 3


class View:
    def __init__(self, width: int, printable: Callable[[str], str]) -> None:
        """`printable` makes users' text safe for a terminal."""
        self._width = width
        self._printable = printable
        spare = width - _MEMORY_CELLS - _COMPUTE_CELLS - _GAP_CELLS  # for the name and two charts
        preferred = max(spare // 5, (spare - _LONG_NAME_CELLS) // 2)
        most = min(_MOST_CHART_CELLS, (spare - _SHORT_NAME_CELLS) // 2)
        self._chart_cells = max(0, min(preferred, most))
        self._name_cells = max(_LEAST_NAME_CELLS, spare - 2 * self._chart_cells)

    def heading(self, recent: Recent, outage: str = "") -> list[Text]:
        snapshot = recent.snapshot
        devices = plural(len(snapshot.devices), "device")
        slices = plural(sum(len(device.slices) for device in snapshot.devices), "slice")
        summary = f" · {devices} · {slices} · every {snapshot.interval_s:g} s"
        if snapshot.profiling_paused:
            summary += " · profiling paused"
        host = self._fit(snapshot.hostname, max(_LEAST_NAME_CELLS, self._width - len(summary)))
        lines = [Text.assemble((host, "bold"), (summary, "dim")), *self._notice(outage, "bold red")]
        for source, problem in snapshot.problems.items():
            lines += self._notice(f"{source}: {problem}", "yellow")
        return [*lines, self._row("", Text("MEMORY", "bold"), Text("COMPUTE", "bold"))]

    def body(self, recent: Recent) -> list[Text]:
        lines: list[Text] = []
        for device, history in zip(recent.snapshot.devices, recent.devices, strict=True):
            if lines:
                lines.append(Text())
            lines += self._device(device, history)
        return lines or [Text("No NVIDIA GPU or Ascend chip found.")]

    def _device(self, device: DeviceUse, history: DeviceHistory) -> Iterator[Text]:
        sensors = ""
        if device.temperature_c is not None:
            sensors += f" · {device.temperature_c:.0f} °C"
        if device.power_w is not None:
            sensors += f" · {device.power_w:.0f} W"
        name = self._fit(device.name, _SHORT_NAME_CELLS)
        model = self._fit(device.model, max(_LEAST_NAME_CELLS, self._width - cell_len(name) - len(sensors) - 1))
        yield Text.assemble((name, "bold"), " ", model, (sensors, "dim"))
        yield from self._notice(device.trouble, "bold red")
        if device.mig_profiles:
            yield from self._notice(f"{_INDENT}MIG: {', '.join(device.mig_profiles)}", "dim")
        memory = _memory(device.memory_used_bytes, device.memory_total_bytes)
        yield self._row("whole device", memory, _compute(device.compute_used_ratio, None), history.whole)
        for piece, series in zip(device.slices, history.slices, strict=True):
            yield self._slice(piece, series)
            for use in piece.containers:
                memory = _memory(use.memory_used_bytes, None)
                yield self._row(_INDENT + use.container, memory, _compute(use.compute_used_ratio, None))
        if device.unowned_memory_bytes or device.unowned_compute_ratio:
            memory = _memory(device.unowned_memory_bytes, None)
            yield self._row("other processes", memory, _compute(device.unowned_compute_ratio, None))

    def _slice(self, piece: NamedSlice, series: Series) -> Text:
        used = piece.memory_used_bytes
        limit = piece.memory_limit_bytes
        memory = _memory(used, limit)
        if used and limit and used >= NEAR_LIMIT * limit:
            memory.stylize("bold yellow")
        cap = piece.compute_limit_ratio
        return self._row(self._label(piece), memory, _compute(piece.compute_used_ratio, cap), series, cap or 1)

    def _label(self, piece: NamedSlice) -> str:
        """Where room is short the note goes first, and then the job's name, so that the owner stays whole."""
        cells = self._name_cells - len(_INDENT)
        # The containers that share a slice have rows of their own.
        holder = replace(piece.owner, container=piece.claim) if piece.containers else piece.owner
        owner = self._printable(str(holder))
        name = self._printable(piece.name)
        label = f"{owner}{_SEPARATOR}{name}" if name else owner
        note = piece.part or _loan(piece)
        with_note = f"{label} ({note})"
        if note and cell_len(with_note) <= cells:
            return with_note
        if cell_len(label) <= cells:
            return label
        left_cells = cells - cell_len(owner) - len(_SEPARATOR)
        if left_cells < _LEAST_JOB_NAME_CELLS:
            return owner
        return f"{owner}{_SEPARATOR}{self._fit(name, left_cells)}"

    def _row(self, name: str, memory: Text, compute: Text, series: Series | None = None, cap: float = 1) -> Text:
        series = series or Series()
        indented_name = _INDENT + self._fit(name, self._name_cells - len(_INDENT))
        row = Text.assemble(
            set_cell_size(indented_name, self._name_cells),
            _padding(memory, _MEMORY_CELLS + 1),
            memory,
            (f" {self._chart(series.memory, top=1)}", "blue"),
            _padding(compute, _COMPUTE_CELLS + 2),
            compute,
            (f" {self._chart(series.compute, top=cap)}", "cyan"),
        )
        row.rstrip()
        return row

    def _chart(self, points: bytes, top: float) -> str:
        """Draw a cell for each of the latest samples. It is full at the ratio `top`."""
        latest = points[max(0, len(points) - self._chart_cells) :]
        return "".join(_bar(point, top) for point in latest).rjust(self._chart_cells)

    def _notice(self, text: str, style: str) -> list[Text]:
        if not text:
            return []
        notice = Text(self._fit(text, _MOST_NOTICE_LINES * self._width), style)
        return list(notice.wrap(Console(), self._width, overflow="fold"))

    def _fit(self, text: str, cells: int) -> str:
        """Cut from the middle, since the pods of one workload differ only at the end."""
        text = self._printable(text)
        if cell_len(text) <= cells:
            return text
        tail_cells = cells * 3 // 5
        tail = text[-tail_cells:]
        while cell_len(tail) > tail_cells:  # Some characters take two cells.
            tail = tail[1:]
        head = set_cell_size(text, cells - cell_len(tail) - 1)
        return f"{head}…{tail}"


def _loan(piece: NamedSlice) -> str:
    if piece.memory_limit_bytes is None or piece.memory_guaranteed_bytes is None:
        return ""
    borrowed_bytes = piece.memory_limit_bytes - piece.memory_guaranteed_bytes
    return f"{_memory(borrowed_bytes, None).plain} borrowed" if borrowed_bytes else ""


def _padding(text: Text, cells: int) -> str:
    """Return the spaces that align a text to the right of a column. There is always one."""
    return " " * max(1, cells - len(text))


def _bar(point: int, top: float) -> str:
    if point == UNKNOWN:
        return " "
    highest = len(_LEVELS) - 1
    level = min(highest, highest * point / (FULL * top))
    return _LEVELS[max(0, math.ceil(level))]


def _memory(used_bytes: int | None, of_bytes: int | None) -> Text:
    in_gib = (of_bytes or used_bytes or 0) >= _GIB
    unit = "GiB" if in_gib else "MiB"

    def figure(size_bytes: int) -> str:
        if not in_gib:
            return f"{size_bytes / MIB:.0f}"
        gib = size_bytes / _GIB
        return f"{gib:.1f}" if gib < 100 else f"{gib:.0f}"

    rest = ""
    if of_bytes:
        rest = f" of {figure(of_bytes).removesuffix('.0')} {unit}"
    elif used_bytes is not None:
        rest = f" {unit}"
    used = "?" if used_bytes is None else figure(used_bytes)
    return Text.assemble(used, (rest, "dim"))


def _compute(used_ratio: float | None, cap: float | None) -> Text:
    used = "?" if used_ratio is None else f"{used_ratio:.0%}"
    rest = f" of {cap:.0%}" if cap else ""
    return Text.assemble(used, (rest, "dim"))
