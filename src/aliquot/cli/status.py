"""`aliquot status`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from aliquot.cli.inputs import config_option, json_option, kubeconfig_option
from aliquot.cli.text import console, print_json, printable, table

if TYPE_CHECKING:
    from aliquot.kube.client.api import Api
    from aliquot.kube.inspect.live import Installed
    from aliquot.kube.inspect.mig_status import MigStatus
    from aliquot.kube.inspect.queue_status import TeamStatus, WaitingPod
    from aliquot.kube.inspect.slice_status import SliceStatus
    from aliquot.kube.inspect.status import ClusterStatus

_MOST_DEVICES_LISTED = 64  # In a larger cluster, only devices that have slices or notes are.
_MOST_NODES_NAMED = 16


@click.command()
@click.option("-n", "--namespace", metavar="NAME", help="List only its slices and pods.")
@config_option
@kubeconfig_option
@json_option
def command(namespace: str | None, config: tuple[Path, ...], kubeconfig: Path | None, json: bool) -> None:
    """Show a cluster's nodes, devices, slices and teams, and the queue of pods that wait.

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
    lines = list(_hand_off_lines(status))
    for node in status.nodes:
        lines += [f"node {node.name}: {note}" for note in node.notes]
    for quota in status.quotas:
        lines.append(f"quota: {quota.namespace}/{quota.quota}: {quota.used} of {quota.limit} {quota.resource}")
    lines += map(_team_line, status.teams)
    lines += _queue_lines(status.waiting)
    for line in lines:
        print(printable(line))
    if lines:
        print()
    print(_totals(status))


def _hand_off_lines(status: "ClusterStatus") -> Iterator[str]:
    """Yield a line for each hand-off that is in use. A cluster with only the device plugin needs none."""
    if not any(node.hand_off == "dra" for node in status.nodes):
        return
    for hand_off, title in (("dra", "DRA"), ("device-plugin", "the device plugin")):
        names = [node.name for node in status.nodes if node.hand_off == hand_off]
        rest = f" and {len(names) - _MOST_NODES_NAMED} more" if len(names) > _MOST_NODES_NAMED else ""
        if names:
            yield f"hand-off: {title} on {', '.join(names[:_MOST_NODES_NAMED])}{rest}"


def _team_line(team: "TeamStatus") -> str:
    line = f"team: {team.team}: uses {round(team.used, 3):g} {team.resource}, is guaranteed {team.guarantee:g}"
    if team.used > team.guarantee:
        line += f", borrows {round(team.used - team.guarantee, 3):g}"
    return line if team.ceiling is None else f"{line}, may use {team.ceiling:g}"


def _queue_lines(waiting: "list[WaitingPod]") -> Iterator[str]:
    """Yield a line for each pod, in the queue's order. A gang's members that wait for the same reason share one."""
    alike: dict[object, list[WaitingPod]] = {}
    for pod in waiting:
        alike.setdefault((pod.namespace, pod.gang or pod.pod, pod.position, pod.reason), []).append(pod)
    for first, *others in alike.values():
        names = f"{first.pod} and {len(others)} more" if others else first.pod
        of_gang = f" of {first.gang}" if first.gang else ""
        # Room that is kept for it is in the reason already, unless kube-scheduler refused it without asking us.
        room = f" Meanwhile {first.room}." if first.room and first.room not in first.reason else ""
        yield f"waiting: {first.namespace}/{names}{of_gang}: {first.reason}{room}"


def _show_devices(status: "ClusterStatus") -> None:
    devices = [device for node in status.nodes for device in node.devices]
    if len(devices) > _MOST_DEVICES_LISTED:
        devices = [device for device in devices if device.slices or device.notes]
    rows = table("DEVICE", "MODEL AND SLICES", "MEMORY", "COMPUTE", "ENFORCED BY", "NOTES")
    for device in devices:
        memory = f"{device.granted_memory_mib} of {device.memory_mib} MiB"
        notes = printable("; ".join([*_mig_notes(device.mig), *device.notes]))
        rows.add_row(printable(device.id), printable(device.model), memory, f"{device.granted_cores}%", "", notes)
        for piece in device.slices:
            owner = printable(f"  {piece.namespace}/{piece.pod}/{','.join(piece.containers) or piece.container}")
            sizes = (f"{piece.memory_mib} MiB", _cap(piece.cores))
            rows.add_row("", owner, *sizes, piece.enforced_by, printable(_slice_note(piece)), style="cyan")
    if rows.rows:
        console().print(rows, "")


def _cap(cores: int) -> str:
    return f"{cores}%" if cores else "no cap"


def _slice_note(piece: "SliceStatus") -> str:
    notes = []
    if piece.template:
        notes.append(piece.template if piece.start is None else f"{piece.template} at {piece.start}")
    if piece.mode == "soft":
        notes.append("soft")
    if piece.claim:
        notes.append(f"claim {piece.claim}")
    if piece.borrowed_mib:
        notes.append(f"{piece.guaranteed_mib} MiB guaranteed, {piece.borrowed_mib} borrowed")
    if piece.ceiling_mib:
        notes.append(f"ceiling {piece.ceiling_mib} MiB")
    if piece.resizing_to:
        notes.append(f"resizing to {piece.resizing_to.memory_mib} MiB and {_cap(piece.resizing_to.cores)}")
    if piece.driver_limit_problem:
        notes.append(f"driver's limit: {piece.driver_limit_problem}")
    return "; ".join(notes)


def _mig_notes(mig: "MigStatus | None") -> list[str]:
    """Draw the layout with a character for each position: its instance's start, x if blocked, or a dot if free."""
    if mig is None:
        return []
    marks = dict.fromkeys(mig.blocked, "x")
    for instance in mig.instances:
        marks |= dict.fromkeys(range(instance.start, instance.start + instance.size), f"{instance.start:x}")
    layout = "".join(marks.get(position, ".") for position in range(mig.positions))
    room = f"room for {mig.largest_free}" if mig.largest_free else "full"
    return [f"MIG |{layout}|, {room}"]


def _totals(status: "ClusterStatus") -> str:
    devices = [device for node in status.nodes for device in node.devices]
    idle = [device for device in devices if not device.granted_memory_mib]
    slice_count = sum(len(device.slices) for device in devices)
    totals = (
        f"Nodes: {len(status.nodes)}. Devices: {len(devices)}, {len(idle)} idle. Slices: {slice_count}. "
        f"Pods waiting: {len(status.waiting)}."
    )
    return totals if devices else f"{totals} Run aliquot doctor."
