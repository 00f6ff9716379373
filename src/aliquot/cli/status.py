from pathlib import Path
from typing import TYPE_CHECKING

import click

from aliquot.cli.inputs import config_option, json_option, kubeconfig_option
from aliquot.cli.text import console, print_json, printable, table

if TYPE_CHECKING:
    from aliquot.kube.client.api import Api
    from aliquot.kube.inspect.live import Installed
    from aliquot.kube.inspect.status import ClusterStatus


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
    devices = [device for node in status.nodes for device in node.devices]
    rows = table("DEVICE", "MODEL AND SLICES", "MEMORY", "COMPUTE", "NOTES")
    for device in devices:
        if device.slices or device.notes or len(devices) <= 64:
            sizes = f"{device.granted_memory_mib} of {device.memory_mib} MiB", f"{device.granted_cores}%"
            rows.add_row(*map(printable, (device.id, device.model, *sizes, "; ".join(device.notes))))
        for piece in device.slices:
            owner, compute = (
                f"  {piece.namespace}/{piece.pod}/{piece.container}",
                f"{piece.cores}%" if piece.cores else "no cap",
            )
            rows.add_row(
                "", printable(owner), f"{piece.memory_mib} MiB", compute, printable(piece.template or ""), style="cyan"
            )
    if rows.rows:
        console().print(rows, "")
    lines = [f"node {node.name}: {note}" for node in status.nodes for note in node.notes]
    lines += [f"quota: {q.namespace}/{q.quota}: {q.used} of {q.limit} {q.resource}" for q in status.quotas]
    lines += [f"waiting: {pod.namespace}/{pod.pod}: {pod.reason}" for pod in status.waiting]
    idle, slices = (
        sum(not device.granted_memory_mib for device in devices),
        sum(len(device.slices) for device in devices),
    )
    total = (
        f"Nodes: {len(status.nodes)}. Devices: {len(devices)}, {idle} idle. Slices: {slices}. Pods waiting: "
        f"{len(status.waiting)}."
    )
    print(*map(printable, lines + [""] * bool(lines)), total if devices else f"{total} Run aliquot doctor.", sep="\n")
