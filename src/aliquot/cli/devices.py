import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from aliquot.cli.inputs import config_option, json_option, load_config
from aliquot.cli.text import console, print_json, printable, table

if TYPE_CHECKING:
    from aliquot.config.config import Config
    from aliquot.drivers.base import Partition, Scan
    from aliquot.model.device import Device

_JSON_FIELDS = (
    "id",
    "kind",
    "model",
    "index",
    "memory_mib",
    "cores",
    "slots",
    "ai_cores",
    "ai_cpus",
    "numa",
    "group",
    "healthy",
    "notes",
    "variant",
    "whole_only",
    "soft",
    "duo_card",
)


@click.command()
@click.option("--dra", is_flag=True, help="As on a node that uses DRA, which offers GPUs in MIG mode.")
@config_option
@json_option
def command(dra: bool, config: tuple[Path, ...], json: bool) -> None:
    """List this machine's GPUs and NPUs, as its agent would offer them.

    \b
    Example:
      aliquot sim --devices 2xA100-80GB,1xAscend910B3 -- aliquot devices
    """
    from msgspec.structs import replace

    from aliquot.drivers.discovery import Discovery

    settings = load_config(config)
    node = os.environ.get("NODE_NAME") or os.uname().nodename
    offer = replace(settings.offer_on(node), cuts_mig=dra or settings.dra.enabled)
    discovery = Discovery(settings, offer)
    scan = discovery.scan()
    if json:
        devices = [_as_json(device, scan, settings) for device in scan.devices]
        print_json({"devices": devices, "problems": scan.problems})
        return

    if scan.devices:
        _print_table(scan.devices)
    else:
        wanted = " or ".join(driver.vendor.title for driver in discovery.drivers)
        print(f"No {wanted} found. To try without one: aliquot sim -- aliquot devices")
    for device in scan.devices:
        notes = list(device.notes)
        partitioner = discovery.driver_of(device).partitioner
        templates = [_described(partition) for partition in scan.partitions.get(device.id, ())]
        if device.mig:
            notes.append(f"in MIG mode, with the profiles {', '.join(profile.name for profile in device.mig)}")
        if device.soft:
            notes.append("in soft mode")
        if partitioner and templates:
            notes.append(f"{partitioner.noun}s: {', '.join(templates)}")
        for note in notes:
            print(printable(f"{device.model}, index {device.index}: {note}"))
    for problem in scan.problems:
        print(f"aliquot: {printable(problem)}", file=sys.stderr)


def _described(partition: "Partition") -> str:
    return partition.template if partition.start is None else f"{partition.template} at {partition.start}"


def _as_json(device: "Device", scan: "Scan", config: "Config") -> dict[str, object]:
    import msgspec

    entry = {name: getattr(device, name) for name in _JSON_FIELDS}
    entry["resource"] = config.kinds[device.kind].resources.count
    partitions = scan.partitions.get(device.id)  # None if they are unknown
    entry["vnpus"] = None if partitions is None or device.mig else [partition.template for partition in partitions]
    entry["mig"] = None
    if device.mig:
        instances = [{"id": each.id, "profile": each.template, "start": each.start} for each in partitions or ()]
        entry["mig"] = {"profiles": msgspec.to_builtins(device.mig), "instances": instances}
    return entry


def _print_table(devices: Sequence["Device"]) -> None:
    rows = table("INDEX", "MODEL", "MEMORY", "SLOTS", "NUMA", "GROUP", "HEALTH", "UUID")
    for device in devices:
        rows.add_row(
            str(device.index),
            printable(device.model),
            f"{device.memory_mib} MiB",
            str(device.slots),
            _or_dash(device.numa),
            _or_dash(device.group),
            "ok" if device.healthy else "unhealthy",
            printable(device.id),
        )
    console().print(rows)


def _or_dash(number: int | None) -> str:
    return "-" if number is None else str(number)
