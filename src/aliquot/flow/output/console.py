"""What a run shows: a line for each task as Nextflow has, and on a terminal a bar for each kind of task."""

import os
import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from aliquot.flow.graph import TaskCall
from aliquot.flow.workdir.folder import LOG, STDERR, STDOUT, WRAPPER, log_tail
from aliquot.flow.workdir.runs import Status
from aliquot.support.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_CONSEQUENCES = {"retry": "It is tried again", "ignore": "It is ignored", "finish": "Submitted tasks may finish"}


def summary(counts: Counter[Status]) -> str:
    order: tuple[Status, ...] = (
        "completed",
        "cached",
        "submitted",
        "waiting",
        "failed",
        "ignored",
        "skipped",
        "cancelled",
    )
    return ", ".join(f"{counts[status]} {status}" for status in order if counts[status]) or "no tasks"


class Console:
    def __init__(self, out: TextIO | None = None) -> None:
        self._out = out or sys.stdout
        self._said: set[str] = set()
        self._offsets: dict[Path, int] = {}
        self._progress: Progress | None = None
        self._bars: dict[str, TaskID] = {}
        self._live = self._out.isatty() and os.environ.get("TERM") != "dumb"

    def line(self, text: str, *, error: bool = False) -> None:
        if self._progress:
            self._progress.console.out(text, highlight=False)
            return
        with suppress(OSError):  # A closed pipe or a lost terminal must not end the run.
            if error:
                self._out.flush()
            print(text, file=sys.stderr if error else self._out)

    def say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.line(f"aliquot: {printable(text)}", error=True)

    def step(self, name: str, digest: str, cached: bool) -> None:
        """Of preparing an environment."""
        self.line(f"[{digest[:2]}/{digest[2:8]}] {'Cached' if cached else 'Submitted'} process > {name}")
        self.flush()

    def event(self, call: TaskCall, verb: str) -> None:
        if not self._live or verb == "Reattached":
            self.line(f"[{call.folder[:9]}] {verb} process > {call.label}")

    def flush(self) -> None:
        with suppress(OSError):
            self._out.flush()

    def refresh(self, counts: Counter[tuple[str, Status]], flying: Iterable[TaskCall] = ()) -> None:
        for call in flying:
            self.stream(call)
        self.flush()
        if not self._live or not counts:
            return
        if not self._progress:
            from rich.console import Console as Terminal
            from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

            name, detail = (TextColumn(form, markup=False) for form in ("{task.description}", "{task.fields[detail]}"))
            self._progress = Progress(
                name, BarColumn(20), MofNCompleteColumn(), detail, console=Terminal(file=self._out), auto_refresh=False
            )
            self._progress.start()
        for task in dict.fromkeys(name for name, _ in counts):
            own = Counter({status: count for (name, status), count in counts.items() if name == task})
            if task not in self._bars:
                self._bars[task] = self._progress.add_task(printable(task), detail="")
            self._progress.update(
                self._bars[task], total=own.total(), completed=own["cached"] + own["completed"], detail=summary(own)
            )
        self._progress.refresh()

    def stream(self, call: TaskCall, *, last: bool = False) -> None:
        """Whole lines, until the task has ended."""
        for name in (STDOUT, STDERR) if call.resources.debug and call.job else ():
            path = call.job.folder / name if call.job else Path()
            with suppress(OSError), open(path, "rb") as file:
                file.seek(self._offsets.get(path, 0))
                data = file.read()
                if data := data if last else data[: data.rfind(b"\n") + 1]:
                    self._offsets[path] = self._offsets.get(path, 0) + len(data)
                    self.line(data.decode(errors="replace").removesuffix("\n"), error=name == STDERR)

    def failure(self, call: TaskCall, folder: Path, problem: str, then: str) -> None:
        where = printable(os.path.relpath(folder))
        lines = [f"[{call.folder[:9]}] Failed process > {call.label}: {printable(problem).rstrip('.')}."]
        lines[0] += f" {_CONSEQUENCES[then]}." if then in _CONSEQUENCES else ""
        if then != "retry":
            for name in (STDOUT, STDERR, LOG):
                if tail := log_tail(folder, name, 5 if then == "ignore" else 15):
                    lines += [f"  End of {name}:", *(f"    {printable(line.expandtabs())}" for line in tail)]
        lines.append(f"  Folder: {where}")
        if then in ("stop", "finish"):
            lines.append(f"  To run it again there: bash {WRAPPER}")
        self.line("\n".join(lines), error=True)

    def close(self) -> None:
        if progress := self._progress:
            self._progress = None
            progress.stop()
        self.flush()
