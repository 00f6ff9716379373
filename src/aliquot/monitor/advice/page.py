"""The report as one HTML page, which needs no script and no other file."""

from collections.abc import Iterator, Mapping
from html import escape
from importlib.resources import files

from aliquot.monitor.advice.report import POOL_HEADINGS, Report, cells, headline, pool_cells
from aliquot.monitor.advice.sizing import Advice
from aliquot.support.markup import page_top, table_row


def page(report: Report) -> str:
    return "\n".join(_parts(report))


def _parts(report: Report) -> Iterator[str]:
    yield page_top("What to resize", (files(__package__) / "page.css").read_text())
    yield f"<p class=dim>{escape(f'{report.source} · {_when(report.start)} to {_when(report.end)} UTC')}</p>"
    yield f"<p class=headline>{escape(headline(report))}</p>"
    yield from (f"<p class=dim>{escape(note)}</p>" for note in report.notes)
    if report.pools:
        yield "<h2>Devices at the busiest moment</h2><table>"
        yield table_row([*map(str.capitalize, POOL_HEADINGS), ""], "th")
        widest = max(pool.held for pool in report.pools)
        for pool in report.pools:
            plot = _plot(
                {"asked": pool.held, "peak": pool.needed_as_asked, "typical": pool.needed},
                widest,
                f"{pool.needed} of {pool.held} devices",
            )
            yield f"{table_row(pool_cells(pool))}<td class=wide>{plot}<small>dark: still needed</small>"
        yield "</table>"
    keys = "".join(f'<span><i class="{name}"></i>{name}</span>' for name in ("asked", "peak", "typical", "suggested"))
    yield f"<h2>Workloads</h2><p class='dim keys'>{keys}</p><table>"
    yield table_row(("Workload", "Memory", "Compute", "Idle device-hours", "Advice"), "th")
    widest = max((max(each.asked.memory_mib or 0, each.peak_memory_mib or 0) for each in report.workloads), default=0)
    yield from (_workload(advice, widest) for advice in report.workloads)
    yield "</table>"


def _workload(advice: Advice, widest_mib: int) -> str:
    name, runs, *_, idle, verdict = map(escape, cells(advice))
    asked, new = advice.asked, advice.suggested
    memory = {
        "asked": asked.memory_mib,
        "peak": advice.peak_memory_mib,
        "typical": advice.typical_memory_mib,
        "suggested": new.memory_mib if new else None,
    }
    compute = {
        "asked": asked.cores or None,
        "peak": advice.peak_cores,
        "typical": advice.typical_cores,
        "suggested": (new and new.cores) or None,
    }
    paste = f"<code>{escape(advice.request)}</code>" if advice.request else ""
    notes = "".join(f"<small>{escape(note[:1].upper() + note[1:])}</small>" for note in advice.notes)
    devices = f"{asked.devices} x {advice.model}" if asked.devices > 1 else advice.model
    return (
        f"<tr><td>{name}<small>{escape(devices)} · {runs} {'runs' if advice.runs > 1 else 'run'}</small>"
        f"<td class=plot>{_captioned(memory, widest_mib, ' MiB')}<td class=plot>{_captioned(compute, 100, '%')}"
        f'<td>{idle}<td><b class="{advice.verdict}">{verdict}</b>{notes}{paste}'
    )


def _captioned(figures: Mapping[str, float | None], scale: float, unit: str) -> str:
    peak, asked = figures["peak"], figures["asked"]
    caption = ("unknown" if peak is None else f"peak {peak:g}{unit}") + (
        f" of {asked:g}{unit}" if asked else ", no limit"
    )
    return f"{_plot(figures, scale, caption)}<small>{caption}</small>"


def _plot(figures: Mapping[str, float | None], scale: float, label: str) -> str:
    """Bars on top of each other, and a mark for the suggestion."""
    shapes = []
    for name, value in figures.items():
        if value is not None:
            end = min(100, 100 * value / (scale or 1))
            box = (
                f'x="{min(end, 99):.1f}%" width="3" height="22"'
                if name == "suggested"
                else f'y="4" width="{end:.1f}%" height="14"'
            )
            shapes.append(f'<rect class="{name}" {box}><title>{value:g}</title></rect>')
    return f'<svg role="img" aria-label="{label}" width="100%" height="22">{"".join(shapes)}</svg>'


def _when(moment: str | None) -> str:
    return (moment or "?")[:16].replace("T", " ")
