"""`aliquot status`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from aliquot.cli.inputs import config_option, json_option, kubeconfig_option
from aliquot.cli.text import console, print_json, printable, table

if TYPE_CHECKING:
    from aliquot.kube.client.api import Api
    from aliquot.kube.inspect.live import Installed
    from aliquot.kube.inspect.status import ClusterStatus

_MOST_DEVICES_LISTED = 64  # In a larger cluster, only devices that have slices or notes are.


@click.command()
@click.option("-n", "--namespace", metavar="NAME", help="List only its slices and pods.")
@config_option
@kubeconfig_option
@json_option
def command(namespace: str | None, config: tuple[Path, ...], kubeconfig: Path | None, json: bool) -> None:
    """Show a cluster's nodes, devices and slices, and why each pod waits.

    \b
    Example:
      aliquot status --namespace research
    """
    import msgspec

    from aliquot.cli.live import on_cluster
    from aliquot.kube.inspect.live import look
    from aliquot.kube.inspect.status import describe
    from aliquot.podspec.pod_requests import PodReader

    async def ask(api: "Api", installed: "Installed") -> "ClusterStatus":
        return describe(await look(api, installed.config), PodReader(installed.config), namespace)

    status = on_cluster(kubeconfig, config, ask)
    if json:
        print_json(msgspec.to_builtins(status))
    else:
        _show(status)


def _show(status: "ClusterStatus") -> None:
    _show_devices(status)
    lines = []
    for node in status.nodes:
        lines += [f"node {node.name}: {note}" for note in node.notes]
    for quota in status.quotas:
        lines.append(f"quota: {quota.namespace}/{quota.quota}: {quota.used} of {quota.limit} {quota.resource}")
    for pod in status.waiting:
        lines.append(f"waiting: {pod.namespace}/{pod.pod}: {pod.reason}")
    for line in lines:
        print(printable(line))
    if lines:
        print()
    print(_totals(status))


def _show_devices(status: "ClusterStatus") -> None:
    devices = [device for node in status.nodes for device in node.devices]
    if len(devices) > _MOST_DEVICES_LISTED:
        devices = [device for device in devices if device.slices or device.notes]
    rows = table("DEVICE", "MODEL AND SLICES", "MEMORY", "COMPUTE", "NOTES")
    for device in devices:
        memory = f"{device.granted_memory_mib} of {device.memory_mib} MiB"
        notes = printable("; ".join(device.notes))
        rows.add_row(printable(device.id), printable(device.model), memory, f"{device.granted_cores}%", notes)
        for piece in device.slices:
            owner = printable(f"  {piece.namespace}/{piece.pod}/{piece.container}")
            compute = f"{piece.cores}%" if piece.cores else "no cap"
            template = printable(piece.template or "")
            rows.add_row("", owner, f"{piece.memory_mib} MiB", compute, template, style="cyan")
    if rows.rows:
        console().print(rows, "")


def _totals(status: "ClusterStatus") -> str:
    devices = [device for node in status.nodes for device in node.devices]
    idle = [device for device in devices if not device.granted_memory_mib]
    slice_count = sum(len(device.slices) for device in devices)
    totals = (
        f"Nodes: {len(status.nodes)}. Devices: {len(devices)}, {len(idle)} idle. Slices: {slice_count}. "
        f"Pods waiting: {len(status.waiting)}."
    )
    return totals if devices else f"{totals} Run aliquot doctor."
