"""What a run shows: a line for each task as Nextflow has, and on a terminal a bar for each kind of task."""

import os
import sys
from collections import Counter, defaultdict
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

_MOST_REASONS = 20  # lines of them in one run
_CONSEQUENCES = {
    "retry": "It is tried again",
    "requeue": "It goes on from its checkpoint",
    "ignore": "It is ignored",
    "finish": "Submitted tasks may finish",
}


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
        self._reasons: set[str] = set()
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
        """Print a notice, unless it has been printed already."""
        if text not in self._said:
            self._said.add(text)
            self.line(f"aliquot: {printable(text)}", error=True)

    def notice(self, text: str) -> None:
        """Print a line of the run's own output, unless it has been printed already."""
        if text not in self._said:
            self._said.add(text)
            self.line(printable(text))

    def reason(self, call: TaskCall) -> None:
        """Say why a task runs again, once for all its calls that have that reason."""
        text = f"{call.task.name} runs again: {call.why[0]}."
        self._reasons.add(text)
        self.notice(text if len(self._reasons) <= _MOST_REASONS else "aliquot flow why has the reasons for the rest.")

    def step(self, name: str, digest: str, cached: bool) -> None:
        """Print a step in preparing an environment, as if it were a task."""
        self.line(f"[{digest[:2]}/{digest[2:8]}] {'Cached' if cached else 'Submitted'} process > {name}")
        self.flush()

    def event(self, call: TaskCall, verb: str) -> None:
        if not self._live or verb == "Reattached":
            self.line(f"[{call.folder[:9]}] {verb} process > {call.label}")

    def flush(self) -> None:
        with suppress(OSError):
            self._out.flush()

    def refresh(self, counts: Counter[tuple[str, Status]], in_flight: Iterable[TaskCall] = ()) -> None:
        """Show the output of tasks that are being debugged, and on a terminal redraw the bars."""
        for call in in_flight:
            self.stream(call)
        self.flush()
        if not self._live or not counts:
            return
        if not self._progress:
            self._progress = self._start_progress()
        by_task: dict[str, Counter[Status]] = defaultdict(Counter)
        for (task, status), count in counts.items():
            by_task[task][status] = count
        for task, statuses in by_task.items():
            if task not in self._bars:
                self._bars[task] = self._progress.add_task(printable(task), detail="")
            done = statuses["cached"] + statuses["completed"]
            self._progress.update(self._bars[task], total=statuses.total(), completed=done, detail=summary(statuses))
        self._progress.refresh()

    def _start_progress(self) -> "Progress":
        from rich.console import Console as Terminal
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

        progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            MofNCompleteColumn(),
            TextColumn("{task.fields[detail]}", markup=False),
            console=Terminal(file=self._out),
            auto_refresh=False,
        )
        progress.start()
        return progress

    def stream(self, call: TaskCall, *, last: bool = False) -> None:
        """Print what a task with `debug` has written since the last time. A partial line waits until `last`."""
        if not call.resources.debug or not call.job:
            return
        for name in (STDOUT, STDERR):
            path = call.job.folder / name
            offset = self._offsets.get(path, 0)
            with suppress(OSError), open(path, "rb") as file:
                file.seek(offset)
                data = file.read()
                if not last:
                    data = data[: data.rfind(b"\n") + 1]
                if data:
                    self._offsets[path] = offset + len(data)
                    self.line(data.decode(errors="backslashreplace").removesuffix("\n"), error=name == STDERR)

    def failure(self, call: TaskCall, folder: Path, problem: str, consequence: str) -> None:
        """Report a failed attempt. `consequence` is "retry", "requeue", or the task's `on_failure`."""
        verb = "Interrupted" if consequence == "requeue" else "Failed"
        headline = f"[{call.folder[:9]}] {verb} process > {call.label}: {printable(problem).rstrip('.')}."
        if consequence in _CONSEQUENCES:
            headline += f" {_CONSEQUENCES[consequence]}."
        lines = [headline]
        if consequence not in ("retry", "requeue"):
            for name in (STDOUT, STDERR, LOG):
                if tail := log_tail(folder, name, lines=5 if consequence == "ignore" else 15):
                    lines.append(f"  End of {name}:")
                    lines += [f"    {printable(line.expandtabs())}" for line in tail]
        lines.append(f"  Folder: {printable(os.path.relpath(folder))}")
        if consequence in ("stop", "finish"):
            lines.append(f"  To run it again there: bash {WRAPPER}")
        self.line("\n".join(lines), error=True)

    def close(self) -> None:
        if progress := self._progress:
            self._progress = None
            progress.stop()
        self.flush()
