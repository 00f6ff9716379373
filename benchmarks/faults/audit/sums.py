"""Adds up guarantees and limits, whenever a pod is given more of either."""

from collections import defaultdict

from benchmarks.faults.audit import mig
from benchmarks.faults.audit.devices import CAPACITY, NEVER_LENT_MIB, charge, total, within
from benchmarks.faults.audit.tenancy import ROUNDING


def resized(placed, pod, memory):
    """A pod's (ask, device) pairs, as if it had asked for what is set aside now. `memory` names a field of Size."""
    sizes = dict(zip(pod.device_ids, pod.now.set_aside, strict=True))
    pairs = []
    for ask, device in placed:
        if ask.container == pod.container:
            size = sizes[device.id]
            ask = ask._replace(memory_mib=getattr(size, memory), cores=size.cores, percentage=0)
        pairs.append((ask, device))
    return pairs


def guarantee_faults(room, name, revision):
    """What is wrong with the devices and the quotas that a pod draws on."""
    holding, where = room.holdings[name], f"at revision {revision}"
    for device in {device for _, device in holding.placed}:
        holders = room.held[device]
        if device.is_mig:
            if not mig.is_legal(room.layout(device)):
                yield f"illegal layout: {device.id} {where} has {room.layout(device)}"
        elif not within(total(holders.values()), device):
            yield f"overcommitted: {device.id} {where}, by {holders}"
    for limit in room.tenancy.limits_on(holding.job):
        spent = room.spent(limit.namespaces, limit.kind, limit.measure)
        if spent > limit.most + ROUNDING:
            yield f"past a {limit.sort}: {name} brings {limit}, to {spent:g} {where}"


class LimitSums:
    """The memory that each pod's limits may allow, loans included. The room has only guarantees."""

    def __init__(self, room):
        self._room = room
        self._limits = defaultdict(dict)  # device, to pod, to MiB

    def count(self, name, placed, revision):
        """Return what is wrong with a pod's new limits, on the devices of which some is lent."""
        faults = []
        for device, use in charge(placed).items():
            limits = self._limits[device]
            has_grown = use.memory_mib > limits.get(name, 0)
            limits[name] = use.memory_mib
            sum_mib = sum(limits.values())
            is_lent = sum_mib > total(self._room.held[device].values()).memory_mib
            if has_grown and is_lent and sum_mib > CAPACITY[device.model].memory_mib - NEVER_LENT_MIB:
                faults.append(f"lent twice: {name} got memory of {device.id} at revision {revision}, beside {limits}")
        return faults

    def release(self, name):
        for _, device in self._room.holdings[name].placed:
            self._limits[device].pop(name, None)
