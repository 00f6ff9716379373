"""How `aliquot plan` shows its result."""

from collections import Counter, defaultdict
from itertools import cycle
from typing import Any

from aliquot.cli.text import console, printable, table
from aliquot.kube.plan.planner import Planned
from aliquot.model.device import Device
from aliquot.model.grant import Slice
from aliquot.model.usage import Usage
from aliquot.placement.fleet import Fleet, NodeState, charge

_BAR_WIDTH = 24
_FILLS = (("█", "cyan"), ("▓", "magenta"), ("▒", "yellow"))
_ASCII = str.maketrans("█▓▒·", "#=+.")
_STATUS_STYLES = {"placed": "green", "pending": "yellow", "refused": "red", "skipped": "dim"}

Tenants = list[tuple[str, int]]  # pod name, MiB


def as_json(pods: list[Planned], fleet: Fleet) -> dict[str, Any]:
    def device(pod: Planned, piece: Slice) -> dict[str, Any]:
        return {
            "id": _label(pod, piece, fleet),
            "memory_mib": piece.memory_mib,
            "cores": piece.cores,
            "template": piece.template,
        }

    return {
        "pods": [
            {
                "name": pod.name,
                "status": pod.status,
                "node": pod.holding.node if pod.holding else None,
                "reason": pod.reason,
                "warnings": list(pod.warnings),
                "containers": [
                    {"name": grant.container, "devices": [device(pod, piece) for piece in grant.slices]}
                    for grant in (pod.holding.grants if pod.holding else ())
                ],
            }
            for pod in pods
        ]
    }


def show(pods: list[Planned], fleet: Fleet, running: list[Planned]) -> None:
    out = console()
    out.print(_pod_table(pods, fleet))
    remarks: dict[tuple[str, str], list[str]] = defaultdict(list)
    for pod in pods:
        for label, text in [(pod.status, pod.reason), *(("warning", warning) for warning in pod.warnings)]:
            if text:
                remarks[label, text].append(pod.name)
    out.print("\n" * bool(remarks), end="")
    for (label, text), names in remarks.items():
        who = names[0] + (f" and {len(names) - 1} more" if len(names) > 1 else "")
        out.print(printable(f"{label}: {who}: {text}"), style=_STATUS_STYLES.get(label, "yellow"), soft_wrap=True)
    out.print()
    out.print(_device_table(running + pods, fleet, out.options.ascii_only))
    counts = Counter[str](pod.status for pod in pods)
    out.print("\n" + ", ".join(f"{counts[status]} {status}" for status in _STATUS_STYLES if counts[status]))


def _label(pod: Planned, piece: Slice, fleet: Fleet) -> str:
    node = fleet.state(pod.holding.node if pod.holding else "").node
    return f"{node.name}/{[device.id for device in node.devices].index(piece.id)}"


def _pod_table(pods: list[Planned], fleet: Fleet) -> Any:
    from rich.text import Text

    rows = table("POD", "STATUS", "CONTAINER", "DEVICE", "MEMORY", "COMPUTE", "TEMPLATE")
    for pod in pods:
        lead: list[str | Text] = [printable(pod.name), Text(pod.status, _STATUS_STYLES[pod.status])]
        if pod.holding is None:
            rows.add_row(*lead)
        for grant in pod.holding.grants if pod.holding else ():
            container = printable(grant.container) + ("" if grant.role == "app" else f" ({grant.role})")
            for piece in grant.slices:
                compute = f"{piece.cores}%" if piece.cores else "no cap"
                where = printable(_label(pod, piece, fleet))
                rows.add_row(*lead, container, where, f"{piece.memory_mib} MiB", compute, piece.template or "")
                lead, container = ["", ""], ""
    return rows


def _device_table(pods: list[Planned], fleet: Fleet, ascii_only: bool) -> Any:
    tenants: dict[tuple[str, str], Tenants] = defaultdict(list)
    for pod in pods:
        if pod.holding:
            for id, usage in charge(pod.holding.grants, fleet.rules).items():
                tenants[pod.holding.node, id].append((pod.name, usage.memory_mib))
    rows = table("DEVICE", "MODEL", "SLICES", "MEMORY", "COMPUTE", "PODS")
    rows.columns[2].min_width = _BAR_WIDTH
    idle = [state for state in fleet.nodes.values() if not any(usage.slots for usage in state.used)]
    left_out = {state.node.name for state in idle} if sum(len(state.used) for state in idle) > 32 else set()
    for state in fleet.nodes.values():
        for at, device in enumerate(() if state.node.name in left_out else state.node.devices):
            rows.add_row(*_device_row(state, at, state.used[at], tenants[state.node.name, device.id], ascii_only))
    if left_out:
        rows.caption, rows.caption_justify = f"{len(left_out)} idle nodes are not shown.", "left"
    return rows


def _device_row(state: NodeState, at: int, used: Usage, tenants: Tenants, ascii_only: bool) -> list[Any]:
    device = state.node.devices[at]
    closed = "unhealthy" if not device.healthy else "cordoned" if device.id in state.node.cordoned else ""
    return [
        printable(f"{state.node.name}/{at}"),
        printable(device.model),
        _bar(device, tenants, ascii_only),
        f"{used.memory_mib} of {device.memory_mib} MiB",
        f"{used.cores}%",
        printable(", ".join(name for name, _ in tenants)) or closed,
    ]


def _bar(device: Device, tenants: Tenants, ascii_only: bool) -> Any:
    """A segment per pod, as long as its share of the memory. Neighbours differ in fill as well as in colour."""
    from rich.text import Text

    bar, used_mib = Text(no_wrap=True), 0
    for (_, memory_mib), (fill, colour) in zip(tenants, cycle(_FILLS)):
        used_mib += memory_mib
        end = min(_BAR_WIDTH, max(len(bar) + 1, round(_BAR_WIDTH * used_mib / device.memory_mib)))
        bar.append(fill * (end - len(bar)), colour)
    bar.append("·" * (_BAR_WIDTH - len(bar)), "dim")
    if ascii_only:
        bar.plain = bar.plain.translate(_ASCII)
    return bar
