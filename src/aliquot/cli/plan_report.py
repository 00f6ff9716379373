"""How `aliquot plan` shows its result."""

from collections import Counter, defaultdict
from itertools import cycle
from typing import TYPE_CHECKING, Any, NamedTuple

from aliquot.cli.text import console, printable, table
from aliquot.kube.plan.inputs import DEFAULT_NAMESPACE
from aliquot.kube.plan.notes import some_names
from aliquot.kube.plan.planner import Planned
from aliquot.kube.plan.start import Start
from aliquot.model.device import Device
from aliquot.model.grant import Slice
from aliquot.placement.fleet import Fleet, NodeState, charge
from aliquot.podspec.claims import is_claimed
from aliquot.podspec.pod import Pod
from aliquot.support.text import plural

if TYPE_CHECKING:
    from rich.table import Table
    from rich.text import Text

_BAR_WIDTH = 24
_MOST_IDLE_DEVICES = 32  # With more than this on idle nodes, those nodes are not shown.
_FILLS = (("█", "cyan"), ("▓", "magenta"), ("▒", "yellow"))
_ASCII = str.maketrans("█▓▒·", "#=+.")
_STATUS_STYLES = {"placed": "green", "pending": "yellow", "refused": "red", "skipped": "dim"}


class _Share(NamedTuple):
    """What one pod holds of one device."""

    pod: str
    memory_mib: int


def as_json(pods: list[Planned], fleet: Fleet, warnings: list[str]) -> dict[str, Any]:
    report: dict[str, Any] = {"pods": [_pod_as_json(pod, fleet) for pod in pods]}
    if warnings:
        report["warnings"] = warnings
    return report


def _pod_as_json(pod: Planned, fleet: Fleet) -> dict[str, Any]:
    node = None
    containers = []
    if pod.allocation:
        node = pod.allocation.node
        for grant in pod.allocation.grants:
            devices = [_slice_as_json(piece, fleet.state(node)) for piece in grant.slices]
            containers.append({"name": grant.container, "devices": devices})
    shown: dict[str, Any] = {
        "name": pod.name,
        "status": pod.status,
        "node": node,
        "reason": pod.reason,
        "warnings": list(pod.warnings),
        "containers": containers,
    }
    if pod.namespace != DEFAULT_NAMESPACE:
        shown["namespace"] = pod.namespace
    if pod.gang:
        shown["gang"] = {"kind": pod.gang.key.kind, "name": pod.gang.key.name, "size": pod.gang.size}
    if pod.is_from_before:
        shown["from_before"] = True
    return shown


def _slice_as_json(piece: Slice, state: NodeState) -> dict[str, Any]:
    return {
        "id": _device_name(piece, state),
        "memory_mib": piece.memory_mib,
        "cores": piece.cores,
        "template": piece.template,
    }


def _device_name(piece: Slice, state: NodeState) -> str:
    """Return the node's name with the position of the slice's device there, such as gpu-0/3."""
    ids = [device.id for device in state.node.devices]
    if piece.id not in ids:  # A saved pod's device or node may have gone.
        return piece.id
    return f"{state.node.name}/{ids.index(piece.id)}"


def show(pods: list[Planned], start: Start) -> None:
    out = console()
    fleet = start.fleet
    new = [pod for pod in pods if not pod.is_from_before]
    # A saved cluster has thousands of pods that have nothing to do with devices.
    shown = [pod for pod in pods if not pod.is_from_before or pod.allocation or pod.warnings]
    if shown:
        out.print(_pod_table(shown, fleet))
    if any(pod.gang for pod in new):
        out.print()
        out.print(_gang_table(new))
    remarks = _remarks(shown)
    if remarks:
        out.print()
    for (label, text), names in remarks.items():
        who = names[0]
        if len(names) > 1:
            who += f" and {len(names) - 1} more"
        out.print(printable(f"{label}: {who}: {text}"), style=_STATUS_STYLES.get(label, "yellow"), soft_wrap=True)
    out.print()
    running = [_as_running(pod, fleet) for pod in start.bound_pods()]
    out.print(_device_table(running + new, fleet, out.options.ascii_only))
    out.print("\n" + _totals(pods))


def _as_running(pod: Pod, fleet: Fleet) -> Planned:
    metadata = pod.metadata
    return Planned(metadata.name, "placed", fleet.allocations.get(metadata.uid), namespace=metadata.namespace)


def _full_name(pod: Planned) -> str:
    return pod.name if pod.namespace == DEFAULT_NAMESPACE else f"{pod.namespace}/{pod.name}"


def _totals(pods: list[Planned]) -> str:
    counts = Counter[str](pod.status for pod in pods if not pod.is_from_before)
    totals = [f"{counts[status]} {status}" for status in _STATUS_STYLES if counts[status]]
    before = Counter[str](pod.status for pod in pods if pod.is_from_before)
    if before["placed"]:
        totals.append(f"{before['placed']} running")
    if before["skipped"]:
        totals.append(f"{plural(before['skipped'], 'saved pod')} with no device")
    return ", ".join(totals)


def _gang_table(pods: list[Planned]) -> "Table":
    from rich.text import Text

    gangs = {pod.gang.key: pod.gang for pod in pods if pod.gang}
    statuses = {(pod.gang.key, pod.status) for pod in pods if pod.gang}
    rows = table("GANG", "STATUS", "SIZE", "NODES")
    for key, gang in gangs.items():
        status: str = next(status for status in _STATUS_STYLES if (key, status) in statuses)
        if gang.has_started and gang.nodes:
            status = "placed"  # also where only members beyond its size are in the plan
        name = str(key) if key.namespace == DEFAULT_NAMESPACE else f"{key} in {key.namespace}"
        nodes = some_names(sorted(gang.nodes))
        rows.add_row(printable(name), Text(status, _STATUS_STYLES[status]), str(gang.size or "?"), printable(nodes))
    return rows


def _remarks(pods: list[Planned]) -> dict[tuple[str, str], list[str]]:
    """Return the names of the pods that share each reason or warning, by its label and its text."""
    remarks: dict[tuple[str, str], list[str]] = defaultdict(list)
    for pod in pods:
        if pod.reason:
            remarks[pod.status, pod.reason].append(_full_name(pod))
        for warning in pod.warnings:
            remarks["warning", warning].append(_full_name(pod))
    return remarks


def _pod_table(pods: list[Planned], fleet: Fleet) -> "Table":
    from rich.text import Text

    rows = table("POD", "STATUS", "CONTAINER", "DEVICE", "MEMORY", "COMPUTE", "TEMPLATE")
    for pod in pods:
        status = "running" if pod.is_from_before and pod.allocation else pod.status
        pod_cells: list[str | Text] = [printable(_full_name(pod)), Text(status, _STATUS_STYLES[pod.status])]
        if pod.allocation is None or not pod.allocation.grants:
            rows.add_row(*pod_cells)
            continue
        for grant in pod.allocation.grants:
            container = printable(grant.container)
            if is_claimed(grant.container):
                container += " (claim)"
            elif grant.role != "app":
                container += f" ({grant.role})"
            for piece in grant.slices:
                compute = f"{piece.cores}%" if piece.cores else "no cap"
                device = printable(_device_name(piece, fleet.state(pod.allocation.node)))
                template = "none (soft)" if piece.mode == "soft" else piece.template or ""
                rows.add_row(*pod_cells, container, device, f"{piece.memory_mib} MiB", compute, template)
                # Only the first row of a pod, or of a container, names it.
                pod_cells = ["", ""]
                container = ""
    return rows


def _device_table(pods: list[Planned], fleet: Fleet, ascii_only: bool) -> "Table":
    shares: dict[tuple[str, str], list[_Share]] = defaultdict(list)  # by node and device id
    for pod in pods:
        if pod.allocation:
            for device_id, usage in charge(pod.allocation.grants, fleet.rules).items():
                shares[pod.allocation.node, device_id].append(_Share(_full_name(pod), usage.memory_mib))
    rows = table("DEVICE", "MODEL", "SLICES", "MEMORY", "COMPUTE", "PODS")
    bar_column = rows.columns[2]
    bar_column.min_width = _BAR_WIDTH
    left_out = _nodes_left_out(fleet)
    for state in fleet.nodes.values():
        if state.node.name in left_out:
            continue
        for position, device in enumerate(state.node.devices):
            rows.add_row(*_device_row(state, position, shares[state.node.name, device.id], ascii_only))
    if left_out:
        rows.caption = f"{len(left_out)} idle nodes are not shown."
        rows.caption_justify = "left"
    return rows


def _nodes_left_out(fleet: Fleet) -> set[str]:
    idle = []
    for state in fleet.nodes.values():
        if not any(usage.slots for usage in state.used):
            idle.append(state)
    if sum(len(state.used) for state in idle) <= _MOST_IDLE_DEVICES:
        return set()
    return {state.node.name for state in idle}


def _device_row(state: NodeState, position: int, shares: list[_Share], ascii_only: bool) -> list["str | Text"]:
    device = state.node.devices[position]
    used = state.used[position]
    return [
        printable(f"{state.node.name}/{position}"),
        printable(device.model),
        _bar(device, shares, ascii_only),
        f"{used.memory_mib} of {device.memory_mib} MiB",
        f"{used.cores}%",
        printable(", ".join(share.pod for share in shares)) or _why_closed(device, state),
    ]


def _why_closed(device: Device, state: NodeState) -> str:
    if not device.healthy:
        return "unhealthy"
    if device.id in state.node.cordoned:
        return "cordoned"
    return ""


def _bar(device: Device, shares: list[_Share], ascii_only: bool) -> "Text":
    """Draw a segment per pod, as long as its share of the memory. Neighbours differ in fill as well as in colour."""
    from rich.text import Text

    bar = Text(no_wrap=True)
    used_mib = 0
    for share, (fill, colour) in zip(shares, cycle(_FILLS)):
        used_mib += share.memory_mib
        end = round(_BAR_WIDTH * used_mib / device.memory_mib)
        end = max(end, len(bar) + 1)  # Even the smallest share shows,
        end = min(end, _BAR_WIDTH)  # until the bar is full.
        bar.append(fill * (end - len(bar)), colour)
    bar.append("·" * (_BAR_WIDTH - len(bar)), "dim")
    if ascii_only:
        bar.plain = bar.plain.translate(_ASCII)
    return bar
