"""A run's trace, and its report: one HTML page with a timeline."""

import csv
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from html import escape
from pathlib import Path

from aliquot.flow.output.console import summary
from aliquot.flow.workdir.runs import RunInfo, TaskRecord
from aliquot.model.use import Use
from aliquot.support.markup import page_top, table_row
from aliquot.support.tables import spreadsheet_cell

_MOST_ROWS = 1000
# The trace's columns for what a task used of its GPUs, each with its field of Use.
_GPU_COLUMNS = {"size_mib": "device_mib", "granted_mib": "memory_mib"} | {
    name: name
    for name in Use.__struct_fields__
    if name not in ("seconds", "device_mib", "memory_mib", "cores", "is_soft")
}
_STYLE = """
:root { color-scheme: light dark; --rule: #8884; --dim: #808694; }
body { font: 14px/1.45 system-ui, sans-serif; margin: 24px auto; max-width: 1200px; padding: 0 16px; }
h1 { font-size: 22px; margin-bottom: 4px; } h2 { font-size: 16px; margin-top: 28px; }
p { color: var(--dim); margin: 4px 0; overflow-wrap: anywhere; }
table { border-collapse: collapse; width: 100%; }
th { color: var(--dim); font-weight: 500; }
th, td { border-bottom: 1px solid var(--rule); padding: 4px 14px 4px 0; text-align: left; }
td { overflow-wrap: anywhere; } .short { white-space: nowrap; } .lane { position: relative; width: 42%; }
.lane i { position: absolute; top: calc(50% - 6px); height: 12px; min-width: 2px; border-radius: 2px;
  background: var(--dim); }
.lane .queued { background: var(--rule); } .lane .completed { background: #14967a; }
.lane .failed, .lane .ignored { background: #d4483b; }
td.failed, td.ignored { color: #d4483b; } th.lane span { float: right; }
"""


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s"
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min"


def run_time_s(record: TaskRecord) -> float | None:
    if not (record.ended and record.began):
        return None
    return max(record.ended - record.began, 0)  # The first release's records go by the clock, which may be set back.


def _timestamp(seconds: float | None) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds") if seconds else ""


def _figure(use: Use | None, field: str) -> object:
    value = getattr(use, field, None)
    return int(value) if isinstance(value, bool) else value


def _gpu_figures(use: Use | None) -> dict[str, object]:
    return {f"gpu_{name}": _figure(use, field) for name, field in _GPU_COLUMNS.items()}


_NO_GPU_FIGURES = _gpu_figures(None)


def trace_row(record: TaskRecord) -> dict[str, object]:
    asked = record.resources
    took_s = run_time_s(record)
    return {
        "task_id": record.number,
        "hash": record.folder[:9],
        "native_id": record.job,
        "task": record.task,
        "name": record.label,
        "status": record.status,
        "exit": record.exit,
        "attempt": record.attempt,
        "submit": _timestamp(record.submitted),
        "start": _timestamp(record.began),
        "realtime_s": took_s and round(took_s, 3),
        "cpu_s": record.cpu_s and round(record.cpu_s, 3),
        "peak_rss_bytes": record.peak_bytes,
        "cpus": asked.cpus,
        "memory_mib": asked.memory_mib,
        "gpus": asked.gpus,
        "gpu_memory_mib": asked.gpu_memory_mib,
        "gpu_cores": asked.gpu_cores,
        **(_gpu_figures(record.gpu_use) if record.gpu_use else _NO_GPU_FIGURES),
        "npus": asked.npus,
        "npu_memory_mib": asked.npu_memory_mib,
        "npu_cores": asked.npu_cores,
        "host": record.host,
        "problem": record.problem,
        "folder": record.folder,
        "why": "; ".join(record.why),
    }


def write_reports(folder: Path, info: RunInfo, records: Sequence[TaskRecord]) -> None:
    with open(folder / "trace.csv", "w", newline="", encoding="utf-8") as file:
        blank = TaskRecord(number=0, task="", label="", status="waiting")
        writer = csv.writer(file)
        writer.writerow(trace_row(blank))
        for row in map(trace_row, records):
            cells = [spreadsheet_cell(cell) if cell and isinstance(cell, str) else cell for cell in row.values()]
            writer.writerow(cells)
    (folder / "report.html").write_text("\n".join(_page(info, records)), encoding="utf-8")


def _page(info: RunInfo, records: Sequence[TaskRecord]) -> Iterator[str]:
    span_s = max((info.ended or info.began) - info.began, 1e-3)
    yield page_top(f"{info.file}: run {info.number} {info.outcome}", _STYLE)
    began = datetime.fromtimestamp(info.began).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")
    overview = f"{began} on {info.host} · {duration(span_s)} · profile {info.profile}"
    parameters = " ".join(f"--{name} {value}" for name, value in info.parameters.items())
    yield f"<p>{escape(overview)}</p>"
    yield f"<p>{escape(parameters)}</p>"
    yield from _tasks(records)
    yield from _timeline(records, info.began, span_s)


def _tasks(records: Sequence[TaskRecord]) -> Iterator[str]:
    yield "<h2>Tasks</h2><table>"
    yield table_row(("Task", "Attempts", "Longest", "CPUs used of asked", "Peak memory of asked"), "th")
    by_task: dict[str, list[TaskRecord]] = defaultdict(list)
    for record in records:
        by_task[record.task].append(record)
    for name, attempts in by_task.items():
        times_s = [took_s for took_s in map(run_time_s, attempts) if took_s]
        counts = summary(Counter(record.status for record in attempts))
        longest = duration(max(times_s, default=None))
        yield table_row((name, counts, longest, _cpus(attempts, times_s), _memory(attempts)))
    yield "</table>"


def _cpus(records: Sequence[TaskRecord], times_s: Sequence[float]) -> str:
    asked = max(record.resources.cpus for record in records)
    if not times_s:
        return f"? of {asked}"
    cpu_s = sum(record.cpu_s or 0 for record in records)
    return f"{cpu_s / sum(times_s):.1f} of {asked}"


def _memory(records: Sequence[TaskRecord]) -> str:
    peak_bytes = max(record.peak_bytes or 0 for record in records)
    peak_mib = peak_bytes // 2**20 if peak_bytes else "?"
    if asked_mib := max(record.resources.memory_mib or 0 for record in records):
        return f"{peak_mib} of {asked_mib} MiB"
    return f"{peak_mib} MiB" if peak_bytes else "?"


def _timeline(records: Sequence[TaskRecord], began: float, span_s: float) -> Iterator[str]:
    yield "<h2>Timeline</h2>"
    yield "<p>A pale bar is time in a queue. A cached task shows the time that it took when it ran.</p>"
    yield "<table>" + table_row(("Task", "Folder", "Status", "Time"), "th")
    yield f'<th class="lane">0<span>{duration(span_s)}</span></th>'
    # If there are too many to show, failures come first and cached tasks last.
    shown = sorted(records, key=lambda record: (not record.problem, record.status == "cached"))[:_MOST_ROWS]
    for record in sorted(shown, key=lambda record: (record.submitted or 0, record.number)):
        link = f'<a href="../../{escape(record.folder)}/">{escape(record.folder[:9])}</a>' if record.folder else ""
        status = f"{record.status}: {record.problem}" if record.problem else record.status
        yield table_row([record.label])
        yield f'<td class="short">{link}</td><td class="{record.status}">{escape(status)}</td>'
        yield f'<td class="short">{duration(run_time_s(record))}</td>'
        yield f'<td class="lane">{"".join(_bars(record, began, span_s))}</td>'
    yield "</table>"
    if len(records) > _MOST_ROWS:
        yield f"<p>These are {_MOST_ROWS} of {len(records)}. trace.csv has them all.</p>"


def _bars(record: TaskRecord, began: float, span_s: float) -> Iterator[str]:
    """Yield a bar for the attempt's time in a queue, and one for its time running."""
    if record.status == "cached":
        return

    def percent(moment: float) -> float:
        return min(max(100 * (moment - began) / span_s, 0), 100)

    end = began + span_s
    queued = ("queued", record.submitted, record.began or end)
    running = (record.status, record.began, record.ended or end)
    for css_class, start, stop in (queued, running):
        if start and stop > start:
            left = percent(start)
            width = percent(stop) - left
            yield f'<i class="{css_class}" style="left:{left:.2f}%;width:{width:.2f}%"></i>'
