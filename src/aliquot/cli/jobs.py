"""`aliquot jobs`."""

import shlex
import time
from typing import TYPE_CHECKING, Any

import click

from aliquot.cli.inputs import json_option
from aliquot.cli.text import age, console, print_json, printable, table

if TYPE_CHECKING:
    from aliquot.host.ledger import Job
    from aliquot.host.usage import Reading
    from aliquot.model.grant import Slice

_LONGEST_COMMAND = 80


@click.command()
@json_option
def command(json: bool) -> None:
    """List who holds and who waits for this machine's devices.

    \b
    Example:
      aliquot jobs
    """
    from aliquot.host.ledger import Ledger
    from aliquot.host.machine import Machine
    from aliquot.host.processes import ProcessTree
    from aliquot.host.usage import measure

    ledger = Ledger()
    machine = Machine()
    tree = ProcessTree()
    jobs = ledger.jobs()
    running = [job for job in jobs if job.slices]
    waiting = [job for job in jobs if not job.slices]
    running.sort(key=lambda job: job.id)
    waiting.sort(key=lambda job: (job.turn, job.id))  # the order in which they are served
    listed = [_job_as_json(job, measure(job, ledger, machine, tree)) for job in running + waiting]
    simulated = any("simulated" in device.model for device in machine.scan.devices)
    if json:
        print_json({"jobs": listed, "simulated": simulated})
    elif listed:
        _show(listed, simulated)
    else:
        print("No jobs. Start one with: aliquot run --memory 8Gi -- CMD")


def _job_as_json(job: "Job", readings: list["Reading"]) -> dict[str, Any]:
    from aliquot.config.config import Config
    from aliquot.drivers.procfs import user_name
    from aliquot.placement.reasons import describe_request

    since = job.started_at or job.submitted_at
    return {
        "id": job.id,
        "user": user_name(job.uid),
        "state": "running" if job.slices else "waiting",
        "age_s": max(0, round(time.time() - since)),
        "command": job.command,
        "request": describe_request(job.request, Config()),
        "devices": [_slice_as_json(piece, reading) for piece, reading in zip(job.slices, readings, strict=True)],
    }


def _slice_as_json(piece: "Slice", reading: "Reading") -> dict[str, Any]:
    return {
        "id": piece.id,
        "kind": piece.kind,
        "index": piece.index,
        "memory_mib": piece.memory_mib,
        "cores": piece.cores,
        "used_memory_mib": reading.memory_mib,
        "peak_memory_mib": reading.peak_memory_mib,
        "used_cores": reading.cores,
    }


def _show(jobs: list[dict[str, Any]], simulated: bool) -> None:
    from aliquot.config.config import Config

    config = Config()
    nouns = {kind: config.vendor_of(kind).noun for kind in config.kinds}
    rows = table("JOB", "USER", "STATE", "AGE", "DEVICE", "MEMORY", "COMPUTE", "COMMAND")
    for job in jobs:
        job_cells = [str(job["id"]), printable(job["user"]), job["state"], age(job["age_s"])]
        command_line = _shortened(printable(shlex.join(job["command"])))
        if not job["devices"]:
            rows.add_row(*job_cells, "", "", "", f"{command_line}  (needs {job['request']})")
        for device in job["devices"]:
            noun = nouns.get(device["kind"], "device")  # Another user's Aliquot may know more kinds.
            rows.add_row(*job_cells, f"{noun} {device['index']}", _memory(device), _compute(device), command_line)
            # Only a job's first row names it.
            job_cells = [""] * len(job_cells)
            command_line = ""
    console().print(rows)
    if simulated:
        print("These devices are simulated.")


def _shortened(command_line: str) -> str:
    if len(command_line) <= _LONGEST_COMMAND:
        return command_line
    return command_line[: _LONGEST_COMMAND - len("...")] + "..."


def _memory(device: dict[str, Any]) -> str:
    used = "?" if device["used_memory_mib"] is None else device["used_memory_mib"]
    return f"{used} of {device['memory_mib']} MiB"


def _compute(device: dict[str, Any]) -> str:
    used = "?" if device["used_cores"] is None else device["used_cores"]
    return f"{used}% of {device['cores']}%" if device["cores"] else f"{used}%, no cap"
