"""`aliquot jobs`."""

from typing import Any

import click

from aliquot.cli.inputs import json_option
from aliquot.cli.text import age, console, print_json, printable, say, table

_LONGEST_COMMAND = 80


@click.command()
@click.option("-a", "--all", "with_ended", is_flag=True, help="Also jobs that have ended, with their status and peak.")
@json_option
def command(with_ended: bool, json: bool) -> None:
    """List who holds and who waits for this machine's devices.

    \b
    Examples:
      aliquot jobs
      aliquot jobs --all
    """
    from aliquot.host.report import report

    found = report(with_ended, say)
    if json:
        print_json(found)
        return
    if found["jobs"]:
        _show_jobs(found["jobs"], with_ended)
    else:
        print("No jobs. Start one with: aliquot run --memory 8Gi -- CMD")
    if found["outside"]:
        _show_outsiders(found["outside"])
    if found["simulated"] and (found["jobs"] or found["outside"]):
        print("These devices are simulated.")


def _show_jobs(jobs: list[dict[str, Any]], with_ended: bool) -> None:
    from aliquot.config.config import Config

    config = Config()
    nouns = {kind: config.vendor_of(kind).noun for kind in config.kinds}
    columns = ["JOB", "USER", "STATE", "AGE", "DEVICE", "MEMORY", "COMPUTE"]
    if any(job["time_limit_s"] for job in jobs):
        columns.append("LIMIT")
    if with_ended:
        columns += ["STATUS", "RAN", "PEAK"]
    columns.append("COMMAND")
    rows = table(*columns)
    for job in jobs:
        cells = _job_cells(job)
        for device in job["devices"] or [None]:
            if device:
                noun = nouns.get(device["kind"], "device")  # Another user's Aliquot may know more kinds.
                cells |= {"DEVICE": f"{noun} {device['index']}", **_use_cells(device, job["state"] == "running")}
            rows.add_row(*(cells.get(column, "") for column in columns))
            cells = {}  # Only a job's first row names it.
    console().print(rows)


def _job_cells(job: dict[str, Any]) -> dict[str, str]:
    from aliquot.support.text import duration_text

    is_waiting = job["state"] == "waiting"
    cells = {
        "JOB": str(job["id"]),
        "USER": printable(job["user"]),
        "STATE": f"waiting #{job['place']}" if is_waiting else job["state"],
        "AGE": age(job["age_s"]),
        "COMMAND": _command_line(job),
    }
    if is_waiting:
        cells["COMMAND"] += printable(f"  (needs {job['request']}: {job['reason']})")
    elif job["reason"]:
        cells["COMMAND"] += printable(f"  ({job['reason']})")
    if job["time_limit_s"]:
        cells["LIMIT"] = duration_text(job["time_limit_s"])
    if job["status"] is not None:
        cells["STATUS"] = str(job["status"])
    if job["ran_s"] is not None:
        cells["RAN"] = age(job["ran_s"])
    if job["devices"]:
        cells["PEAK"] = "?" if job["peak_memory_mib"] is None else f"{job['peak_memory_mib']} MiB"
    return cells


def _command_line(job: dict[str, Any]) -> str:
    import shlex

    from aliquot.host.history import name_of

    if not job["command"]:
        return printable(job["name"])
    line = printable(shlex.join(job["command"])[: 2 * _LONGEST_COMMAND])
    if len(line) > _LONGEST_COMMAND:
        line = line[: _LONGEST_COMMAND - len("...")] + "..."
    was_named = job["name"] not in ("", name_of(job["command"]))
    return f"[{printable(job['name'])}] {line}" if was_named else line


def _use_cells(device: dict[str, Any], is_running: bool) -> dict[str, str]:
    if not is_running:
        return {
            "MEMORY": f"{device['memory_mib']} MiB",
            "COMPUTE": f"{device['cores']}%" if device["cores"] else "no cap",
        }
    used_mib = "?" if device["used_memory_mib"] is None else device["used_memory_mib"]
    used_cores = "?" if device["used_cores"] is None else device["used_cores"]
    return {
        "MEMORY": f"{used_mib} of {device['memory_mib']} MiB",
        "COMPUTE": f"{used_cores}% of {device['cores']}%" if device["cores"] else f"{used_cores}%, no cap",
    }


def _show_outsiders(outsiders: list[dict[str, Any]]) -> None:
    print("\nStarted outside Aliquot:")
    rows = table("PID", "USER", "DEVICE", "MEMORY", "PROGRAM")
    for outsider in outsiders:
        user = printable(outsider["user"] or "?")
        program = printable(outsider["program"] or "?")
        rows.add_row(str(outsider["pid"]), user, f"GPU {outsider['index']}", f"{outsider['memory_mib']} MiB", program)
    console().print(rows)
