"""The report as one HTML page, which needs no script and no other file."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from importlib.resources import files

from aliquot.monitor.advice.report import POOL_HEADINGS, Report, cells, headline, pool_cells
from aliquot.monitor.advice.savings import Pool
from aliquot.monitor.advice.sizing import Advice
from aliquot.support.markup import page_top, table_row
from aliquot.support.text import plural


def page(report: Report) -> str:
    return "\n".join(_parts(report))


def _parts(report: Report) -> Iterator[str]:
    yield page_top("What to resize", (files(__package__) / "page.css").read_text())
    period = f"{report.source} · {_when(report.start)} to {_when(report.end)} UTC"
    yield f"<p class=dim>{escape(period)}</p>"
    yield f"<p class=headline>{escape(headline(report))}</p>"
    for note in report.notes:
        yield f"<p class=dim>{escape(note)}</p>"
    if report.pools:
        yield from _pools_table(report.pools)
    yield from _workloads_table(report.workloads)


def _pools_table(pools: Sequence[Pool]) -> Iterator[str]:
    yield "<h2>Devices at the busiest moment</h2><table>"
    headings = [heading.capitalize() for heading in POOL_HEADINGS]
    yield table_row([*headings, ""], "th")
    widest = max(pool.held for pool in pools)
    for pool in pools:
        bars = {"asked": pool.held, "peak": pool.needed_as_asked, "typical": pool.needed}
        plot = _plot(bars, widest, f"{pool.needed} of {pool.held} devices")
        yield f"{table_row(pool_cells(pool))}<td class=wide>{plot}<small>dark: still needed</small>"
    yield "</table>"


def _workloads_table(workloads: Sequence[Advice]) -> Iterator[str]:
    keys = "".join(f'<span><i class="{name}"></i>{name}</span>' for name in ("asked", "peak", "typical", "suggested"))
    yield f"<h2>Workloads</h2><p class='dim keys'>{keys}</p><table>"
    yield table_row(("Workload", "Memory", "Compute", "Idle device-hours", "Advice"), "th")
    widest_mib = 0
    for advice in workloads:
        widest_mib = max(widest_mib, advice.asked.memory_mib or 0, advice.peak_memory_mib or 0)
    for advice in workloads:
        yield _workload(advice, widest_mib)
    yield "</table>"


def _workload(advice: Advice, widest_mib: int) -> str:
    name, *_, idle, verdict = map(escape, cells(advice))
    asked = advice.asked
    memory = {"asked": asked.memory_mib, "peak": advice.peak_memory_mib, "typical": advice.typical_memory_mib}
    compute = {"asked": asked.cores or None, "peak": advice.peak_cores, "typical": advice.typical_cores}
    if advice.suggested:
        memory["suggested"] = advice.suggested.memory_mib
        compute["suggested"] = advice.suggested.cores or None
    paste = f"<code>{escape(advice.request)}</code>" if advice.request else ""
    notes = "".join(f"<small>{escape(note[:1].upper() + note[1:])}</small>" for note in advice.notes)
    devices = f"{asked.devices} x {advice.model}" if asked.devices > 1 else advice.model
    return (
        f"<tr><td>{name}<small>{escape(devices)} · {plural(advice.runs, 'run')}</small>"
        f"<td class=plot>{_captioned(memory, widest_mib, ' MiB')}<td class=plot>{_captioned(compute, 100, '%')}"
        f'<td>{idle}<td><b class="{advice.verdict}">{verdict}</b>{notes}{paste}'
    )


def _captioned(figures: Mapping[str, float | None], scale: float, unit: str) -> str:
    peak = figures["peak"]
    asked = figures["asked"]
    caption = "unknown" if peak is None else f"peak {peak:g}{unit}"
    caption += f" of {asked:g}{unit}" if asked else ", no limit"
    return f"{_plot(figures, scale, caption)}<small>{caption}</small>"


def _plot(figures: Mapping[str, float | None], scale: float, label: str) -> str:
    """Draw bars on top of each other, and a mark for the suggestion. Each figure's name is its CSS class."""
    shapes = []
    for name, value in figures.items():
        if value is None:
            continue
        percent = min(100, 100 * value / (scale or 1))
        if name == "suggested":
            box = f'x="{min(percent, 99):.1f}%" width="3" height="22"'
        else:
            box = f'y="4" width="{percent:.1f}%" height="14"'
        shapes.append(f'<rect class="{name}" {box}><title>{value:g}</title></rect>')
    return f'<svg role="img" aria-label="{label}" width="100%" height="22">{"".join(shapes)}</svg>'


def _when(moment: str | None) -> str:
    """Shorten an ISO time to its date, hour and minute."""
    if not moment:
        return "?"
    return moment[: len("2026-01-31T12:00")].replace("T", " ")
