import os
import sys
from pathlib import Path

import click

from aliquot.cli.inputs import config_option, json_option, load_config
from aliquot.cli.text import console, print_json, printable, table


@click.command()
@config_option
@json_option
def command(config: tuple[Path, ...], json: bool) -> None:
    """List this machine's GPUs and NPUs, as its agent would offer them.

    \b
    Example:
      aliquot sim --devices 2xA100-80GB,1xAscend910B3 -- aliquot devices
    """
    from aliquot.drivers.discovery import Discovery

    settings = load_config(config)
    scan = Discovery(settings, settings.offer_on(os.environ.get("NODE_NAME") or os.uname().nodename)).scan()
    known = {uuid: npu.vnpus for uuid, npu in scan.npus.items() if npu.vnpus is not None}
    vnpus = {uuid: [vnpu.template for vnpu in found] for uuid, found in known.items()}
    if json:
        shown = ("id", "kind", "model", "index", "memory_mib", "cores", "slots", "ai_cores", "ai_cpus", "numa", "group")
        devices = [
            {name: getattr(device, name) for name in (*shown, "healthy", "notes", "variant", "whole_only", "duo_card")}
            | {"resource": settings.kinds[device.kind].resources.count, "vnpus": vnpus.get(device.id)}
            for device in scan.devices
        ]
        print_json({"devices": devices, "problems": scan.problems})
        return

    rows = table("INDEX", "MODEL", "MEMORY", "SLOTS", "NUMA", "GROUP", "HEALTH", "UUID")
    notes = []
    for device in scan.devices:
        rows.add_row(
            str(device.index),
            printable(device.model),
            f"{device.memory_mib} MiB",
            str(device.slots),
            *("-" if number is None else str(number) for number in (device.numa, device.group)),
            "ok" if device.healthy else "unhealthy",
            printable(device.id),
        )
        slices = [f"vNPUs: {', '.join(vnpus[device.id])}"] if vnpus.get(device.id) else []
        notes += [f"{device.model}, index {device.index}: {note}" for note in (*device.notes, *slices)]
    if scan.devices:
        console().print(rows)
    else:
        print("No NVIDIA GPU or Ascend chip found. To try without one: aliquot sim -- aliquot devices")
    for note in notes:
        print(printable(note))
    for problem in scan.problems:
        print(f"aliquot: {printable(problem)}", file=sys.stderr)
