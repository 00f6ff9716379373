"""Whether a running job's slices can grow where they are."""

from collections.abc import Iterable

from aliquot.model.device import Device
from aliquot.model.grant import Slice
from aliquot.model.resize import Refusal
from aliquot.model.usage import Usage
from aliquot.placement.fleet import Allocation, NodeState, charge
from aliquot.support.text import plural

_ALL_CORES = 100


def why_cannot_grow(state: NodeState, old: Allocation, new: Allocation) -> Refusal | None:
    """Check `new` in the place of `old`, which the node holds. Only a figure that grows has to fit."""
    before = charge(old.grants, state.rules)
    positions = {device.id: position for position, device in enumerate(state.node.devices)}
    for device_id, after in charge(new.grants, state.rules).items():
        own = before[device_id]
        if after.memory_mib <= own.memory_mib and after.cores <= own.cores:
            continue
        position = positions.get(device_id)
        if position is None:
            return Refusal("no-room", f"its node doesn't offer {device_id} at the moment.")
        device = state.node.devices[position]
        if refusal := why_closed(state, device) or _why_too_large(device, state.used[position], own, after):
            return refusal
    return None


def strands_memory(devices: Iterable[Device], slices: Iterable[Slice]) -> bool:
    """Return whether a slice has all of a device's compute, so that nobody can be given the memory that it leaves."""
    by_id = {device.id: device for device in devices}
    for piece in slices:
        device = by_id.get(piece.id)
        if device and piece.cores == device.cores == _ALL_CORES and piece.guaranteed_mib < device.memory_mib:
            return True
    return False


def why_closed(state: NodeState, device: Device) -> Refusal | None:
    """Return why the device gives out nothing, however much of it is free."""
    if not device.healthy:
        return Refusal("no-room", f"{_name(device)} is unhealthy, and gives out nothing more.")
    if device.id in state.node.cordoned:
        return Refusal("no-room", f"{_name(device)} is cordoned, and gives out nothing more.")
    if state.node.unknown_holders:
        return Refusal("no-room", "a pod on its node holds devices that Aliquot can't name.")
    return None


def _why_too_large(device: Device, used: Usage, own: Usage, wanted: Usage) -> Refusal | None:
    """`used` includes `own`."""
    name = _name(device)
    if wanted.memory_mib > own.memory_mib:
        if wanted.memory_mib > device.memory_mib:
            return Refusal("impossible", f"{name} has only {device.memory_mib} MiB.")
        most_mib = own.memory_mib + max(0, device.memory_mib - used.memory_mib)
        if wanted.memory_mib > most_mib:
            return Refusal("no-room", f"{name} has room for {most_mib} MiB, not {wanted.memory_mib}.")
    if wanted.cores > own.cores:
        most = own.cores + max(0, device.cores - used.cores)
        if wanted.cores > most:
            return Refusal("no-room", f"{name} has room for {most}% of its compute, not {wanted.cores}%.")
        neighbours = used.slots - own.slots
        if neighbours and wanted.cores == device.cores == _ALL_CORES:
            return Refusal("no-room", f"100% needs {name} alone, and it has {plural(neighbours, 'other slice')}.")
    return None


def _name(device: Device) -> str:
    return f"device {device.index} ({device.model})"
