"""The tables of `aliquot jobs`: one with every column for a pipe, and a narrow one for each stage on a terminal."""

import re
import shlex
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from typing import Any

from aliquot.cli.columns import Row, as_shown, cut, lines_of
from aliquot.cli.text import age, console, printable
from aliquot.config.config import Config
from aliquot.host.history import name_of
from aliquot.support.text import duration_text

_Job = dict[str, Any]  # as in `jobs --json`

_LONGEST_PIPED_COMMAND = 80
_LONGEST_USER = 12
_LEAST_COMMAND_WIDTH = 20
_MOST_IN_THE_WAY = 2
_INDENT = "     "

_COLUMNS = {
    "ended": ("JOB", "USER", "STATE", "STATUS", "AGE", "RAN", "PEAK", "COMMAND"),
    "running": ("JOB", "USER", "AGE", "DEVICE", "MEMORY", "COMPUTE", "LIMIT", "COMMAND"),
    "waiting": ("JOB", "USER", "AGE", "PLACE", "BEHIND", "LIMIT", "COMMAND"),
}
_SPARE_COLUMNS = ("LIMIT", "RAN", "PLACE")  # in the order in which they give way to the command


def show_jobs(jobs: list[_Job], with_ended: bool) -> None:
    config = Config()
    nouns = {kind: config.vendor_of(kind).noun for kind in config.kinds}
    if not sys.stdout.isatty():
        _show_piped(jobs, nouns, with_ended)
        return
    for position, (stage, its_jobs) in enumerate(groupby(jobs, _stage)):
        if position:
            print()
        _show_stage(stage, list(its_jobs), nouns)


def show_outsiders(outsiders: list[dict[str, Any]]) -> None:
    rows = [
        {
            "PID": str(outsider["pid"]),
            "USER": outsider["user"] or "?",
            "DEVICE": f"GPU {outsider['index']}",
            "MEMORY": f"{outsider['memory_mib']} MiB",
            "PROGRAM": outsider["program"] or "?",
        }
        for outsider in outsiders
    ]
    heading, *lines = lines_of(list(rows[0]), rows)
    screen = console()
    print("\nStarted outside Aliquot:")
    screen.print(heading, style="bold", soft_wrap=True)
    for line in lines:
        print(cut(line, screen.width))


def _show_piped(jobs: list[_Job], nouns: dict[str, str], with_ended: bool) -> None:
    columns = ["JOB", "USER", "STATE", "AGE", "DEVICE", "MEMORY", "COMPUTE"]
    if any(job["time_limit_s"] for job in jobs):
        columns.append("LIMIT")
    if with_ended:
        columns += ["STATUS", "RAN", "PEAK"]
    rows: list[Row] = []
    for job in jobs:
        cells = _job_cells(job, _LONGEST_PIPED_COMMAND)
        if job["reason"]:
            cells["COMMAND"] += f"  ({_reason(job)})"
        rows += _device_rows(job, cells, nouns)
    print(*lines_of([*columns, "COMMAND"], rows), sep="\n")


def _show_stage(stage: str, jobs: list[_Job], nouns: dict[str, str]) -> None:
    screen = console()
    notes = _notes(_waiting_alike(jobs) if stage == "waiting" else _ended_alike(jobs))
    rows: list[Row] = []
    notes_by_row = {}
    for job in jobs:
        cells = _job_cells(job, screen.width)
        cells["USER"] = cut(cells["USER"], _LONGEST_USER)
        rows += _device_rows(job, cells, nouns) if stage == "running" else [cells]
        notes_by_row[len(rows) - 1] = notes.get((job["id"], job["user"]), "")

    heading, *lines = _fitted(_COLUMNS[stage], rows, screen.width)
    print(f"{len(jobs)} {stage}:")
    screen.print(heading, style="bold", soft_wrap=True)
    wrapper = textwrap.TextWrapper(screen.width, _INDENT, _INDENT, break_long_words=False, break_on_hyphens=False)
    for position, line in enumerate(lines):
        print(line)
        if note := notes_by_row.get(position):
            print(wrapper.fill(as_shown(note)))


def _fitted(wanted: Iterable[str], rows: list[Row], width: int) -> list[str]:
    columns = [column for column in wanted if column == "COMMAND" or any(row.get(column) for row in rows)]
    lines = lines_of(columns, rows)
    for spare in _SPARE_COLUMNS:
        if spare in columns and width - lines[0].index("COMMAND") < _LEAST_COMMAND_WIDTH:
            columns.remove(spare)
            lines = lines_of(columns, rows)
    return [cut(line, width) for line in lines]


def _stage(job: _Job) -> str:
    state: str = job["state"]
    return state if state in ("running", "waiting") else "ended"


def _waiting_alike(jobs: list[_Job]) -> list[list[_Job]]:
    """Users take turns, so the jobs that wait for one reason need not be neighbours."""
    groups = defaultdict(list)
    for job in jobs:
        is_in_a_chain = not set(job["after"]).isdisjoint(job["in_the_way"])
        groups[job["user"], job["needs"], None if is_in_a_chain else job["reason"]].append(job)
    return list(groups.values())


def _ended_alike(jobs: list[_Job]) -> list[list[_Job]]:
    runs = groupby(jobs, lambda job: re.sub(r"job \d+", "", job["reason"] or ""))
    return [list(run) for reason, run in runs if reason]


def _notes(groups: list[list[_Job]]) -> dict[tuple[int, str], str]:
    """Only the first job of each group gives the reason."""
    notes = {}
    for first, *others in groups:
        note = _reason(first)
        if len(others) == 1:
            note += f". Likewise job {others[0]['id']}"
        elif others:
            note += f". Likewise {len(others)} more, up to job {others[-1]['id']}"
        notes[first["id"], first["user"]] = note
    return notes


def _reason(job: _Job) -> str:
    return f"needs {job['needs']}: {job['reason']}" if job["state"] == "waiting" else str(job["reason"])


def _job_cells(job: _Job, command_width: int) -> dict[str, str]:
    cells = {
        "JOB": str(job["id"]),
        "USER": printable(job["user"]),
        "STATE": job["state"],
        "AGE": age(job["age_s"]),
        "COMMAND": _command_line(job, command_width),
    }
    if job["state"] == "waiting":
        cells["PLACE"] = f"#{job['place']}"
        cells["STATE"] += f" {cells['PLACE']}"
        cells["BEHIND"] = ",".join(map(str, job["in_the_way"][:_MOST_IN_THE_WAY]))
        if len(job["in_the_way"]) > _MOST_IN_THE_WAY:
            cells["BEHIND"] += ",..."
    if job["time_limit_s"]:
        cells["LIMIT"] = duration_text(job["time_limit_s"])
    if job["status"] is not None:
        cells["STATUS"] = str(job["status"])
    if job["ran_s"] is not None:
        cells["RAN"] = age(job["ran_s"])
    if job["devices"]:
        cells["PEAK"] = "?" if job["peak_memory_mib"] is None else f"{job['peak_memory_mib']} MiB"
    return cells


def _command_line(job: _Job, width: int) -> str:
    if not job["command"]:
        return printable(job["name"])
    line = cut(printable(shlex.join(job["command"])[: 2 * width]), width)
    was_named = job["name"] not in ("", name_of(job["command"]))
    return f"[{printable(job['name'])}] {line}" if was_named else line


def _device_rows(job: _Job, cells: dict[str, str], nouns: dict[str, str]) -> list[Row]:
    """Return a row for each of a job's devices. Only the first names the job."""
    rows = []
    for device in job["devices"]:
        noun = nouns.get(device["kind"], "device")  # Another user's Aliquot may know more kinds.
        rows.append({"DEVICE": f"{noun} {device['index']}", **_use_cells(device, job["state"] == "running")})
    first, *others = rows or [{}]
    return [cells | first, *others]


def _use_cells(device: dict[str, Any], is_running: bool) -> dict[str, str]:
    if not is_running:
        return {
            "MEMORY": f"{device['memory_mib']} MiB",
            "COMPUTE": f"{device['cores']}%" if device["cores"] else "no cap",
        }
    used_mib = "?" if device["used_memory_mib"] is None else device["used_memory_mib"]
    used_cores = "?" if device["used_cores"] is None else device["used_cores"]
    memory = f"{used_mib} of {device['memory_mib']} MiB"
    if lent_mib := device["memory_mib"] - device["guaranteed_memory_mib"]:
        memory += f" ({lent_mib} lent)"
    return {
        "MEMORY": memory,
        "COMPUTE": f"{used_cores}% of {device['cores']}%" if device["cores"] else f"{used_cores}%, no cap",
    }
