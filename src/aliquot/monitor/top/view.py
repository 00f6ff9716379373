"""Lays out `aliquot top` as lines of a given width."""

import math
from collections.abc import Callable, Iterator

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from aliquot.model.shares import SliceUse
from aliquot.monitor.page.history import FULL, UNKNOWN, DeviceHistory, Recent, Series
from aliquot.monitor.snapshot import DeviceUse

NEAR_LIMIT = 0.9
_LEVELS = "_▁▂▃▄▅▆▇"  # A full block would run into the row above.
_MEMORY_CELLS, _COMPUTE_CELLS = 16, 12  # as "78.1 of 79.6 GiB" and "100% of 100%"


class View:
    def __init__(self, width: int, printable: Callable[[str], str]) -> None:
        """`printable` makes users' text safe for a terminal."""
        self._width, self._printable = width, printable
        spare = width - _MEMORY_CELLS - _COMPUTE_CELLS - 5
        self._chart_cells = max(0, min(40, (spare - 16) // 2, max(spare // 5, (spare - 48) // 2)))
        self._name_cells = max(8, spare - 2 * self._chart_cells)

    def heading(self, recent: Recent, outage: str = "") -> list[Text]:
        snapshot = recent.snapshot
        counts = {"device": len(snapshot.devices), "slice": sum(len(device.slices) for device in snapshot.devices)}
        summary = "".join(f" · {number} {noun}{'s' * (number != 1)}" for noun, number in counts.items())
        summary += f" · every {snapshot.interval_s:g} s" + " · profiling paused" * snapshot.profiling_paused
        host = self._fit(snapshot.hostname, max(8, self._width - len(summary)))
        lines = [Text.assemble((host, "bold"), (summary, "dim")), *self._notice(outage, "bold red")]
        for source, problem in snapshot.problems.items():
            lines += self._notice(f"{source}: {problem}", "yellow")
        return [*lines, self._row("", Text("MEMORY", "bold"), Text("COMPUTE", "bold"))]

    def body(self, recent: Recent) -> list[Text]:
        pairs = zip(recent.snapshot.devices, recent.devices, strict=True)
        lines = [line for pair in pairs for line in (Text(), *self._device(*pair))]
        return lines[1:] or [Text("No NVIDIA GPU or Ascend chip found.")]

    def _device(self, device: DeviceUse, history: DeviceHistory) -> Iterator[Text]:
        sensors = ((device.temperature_c, "°C"), (device.power_w, "W"))
        sensed = "".join(f" · {value:.0f} {unit}" for value, unit in sensors if value is not None)
        name = self._fit(device.name, 16)
        model = self._fit(device.model, max(8, self._width - cell_len(name) - len(sensed) - 1))
        yield Text.assemble((name, "bold"), " ", model, (sensed, "dim"))
        yield from self._notice(device.trouble, "bold red")
        memory = _memory(device.memory_used_bytes, device.memory_total_bytes)
        yield self._row("whole device", memory, _compute(device.compute_used_ratio, None), history.whole)
        for piece, series in zip(device.slices, history.slices, strict=True):
            yield self._slice(piece, series)
        if device.unowned_memory_bytes or device.unowned_compute_ratio:
            memory = _memory(device.unowned_memory_bytes, None)
            yield self._row("other processes", memory, _compute(device.unowned_compute_ratio, None))

    def _slice(self, piece: SliceUse, series: Series) -> Text:
        used, limit, cap = piece.memory_used_bytes, piece.memory_limit_bytes, piece.compute_limit_ratio
        memory = _memory(used, limit)
        if used and limit and used >= NEAR_LIMIT * limit:
            memory.stylize("bold yellow")
        name = f"{piece.owner} ({piece.part})" if piece.part else str(piece.owner)
        if cell_len(name) > self._name_cells - 2:
            name = str(piece.owner)
        return self._row(name, memory, _compute(piece.compute_used_ratio, cap), series, cap or 1)

    def _row(self, name: str, memory: Text, compute: Text, series: Series | None = None, cap: float = 1) -> Text:
        series = series or Series()
        row = Text.assemble(
            set_cell_size(f"  {self._fit(name, self._name_cells - 2)}", self._name_cells),
            " " * max(1, 1 + _MEMORY_CELLS - len(memory)),
            memory,
            (f" {self._chart(series.memory, 1)}", "blue"),
            " " * max(1, 2 + _COMPUTE_CELLS - len(compute)),
            compute,
            (f" {self._chart(series.compute, cap)}", "cyan"),
        )
        row.rstrip()
        return row

    def _chart(self, points: bytes, top: float) -> str:
        """A cell for each sample, which is full at `top`."""
        cells = (
            " " if point == UNKNOWN else _LEVELS[max(0, math.ceil(min(7, 7 * point / (FULL * top))))]
            for point in points[max(0, len(points) - self._chart_cells) :]
        )
        return "".join(cells).rjust(self._chart_cells)

    def _notice(self, text: str, style: str) -> list[Text]:
        notice = Text(self._fit(text, 3 * self._width), style)
        return list(notice.wrap(Console(), self._width, overflow="fold")) if text else []

    def _fit(self, text: str, cells: int) -> str:
        """Cuts from the middle, since the pods of one workload differ only at the end."""
        text = self._printable(text)
        if cell_len(text) <= cells:
            return text
        tail = text[-(cells * 3 // 5) :]
        while cell_len(tail) > cells * 3 // 5:
            tail = tail[1:]
        return f"{set_cell_size(text, cells - cell_len(tail) - 1)}…{tail}"


def _memory(used: int | None, of: int | None) -> Text:
    size, unit = (2**30, "GiB") if (of or used or 0) >= 2**30 else (2**20, "MiB")

    def figure(amount: int) -> str:
        return f"{amount / size:.{int(unit == 'GiB' and amount < 100 * size)}f}"

    rest = f" of {figure(of).removesuffix('.0')} {unit}" if of else "" if used is None else f" {unit}"
    return Text.assemble("?" if used is None else figure(used), (rest, "dim"))


def _compute(used: float | None, cap: float | None) -> Text:
    return Text.assemble("?" if used is None else f"{used:.0%}", (f" of {cap:.0%}" if cap else "", "dim"))
