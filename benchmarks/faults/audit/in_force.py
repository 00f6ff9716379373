"""Judges the limits that limiters really had, and the allocations that programs made under them.

Each was seen at some moment between two revisions, so it has to suit one of the sizes that the pod had between those.
"""

import os
import struct
from collections import Counter
from typing import NamedTuple

from benchmarks.faults.audit.devices import CAPACITY, DRIVERS_MIB
from benchmarks.faults.audit.sizes import Size

# Worked out from `struct counters` in native/limiter/core/counters.h.
_LIVE_AT = 16 + 32 * 32 + 1024 * 32 * 8 + 1024 * 8 + 8
_LIVE = struct.Struct("8sB7x1024x520s520s")  # its version and generation, the wishes, and two tables
_SIZE = struct.Struct("4I")
_ROUNDING_MIB = 1  # A program allocates whole pages of 2 MiB, so it may hold this much less than it was told to.


class Limits(NamedTuple):
    generation: int  # counts the changes. With 0 the limiter still goes by the grant that it started with.
    sizes: tuple[Size, ...]


class Allocation(NamedTuple):
    """A program's try to hold so much in all, on each of its devices."""

    pod: str
    total_mib: int
    has_fitted: bool
    first: int  # the revisions between which it was made
    last: int


def read_limits(descriptor, slices):
    """Read a counters file. It may be changing, so read it twice."""
    version, generation, *tables = _LIVE.unpack(os.pread(descriptor, _LIVE.size, _LIVE_AT))
    assert version == b"aliquot1", f"the counters have the version {version}"
    fields = list(_SIZE.iter_unpack(tables[generation % 2][8:]))[:slices]
    return Limits(generation, tuple(Size(limit, limit - borrowed, cores) for limit, borrowed, _, cores in fields))


class InForce:
    def __init__(self):
        self.changes = self.changes_seen = 0  # of limits
        self.allocations = []
        self._sightings = []  # that the history has yet to catch up with: (limits by pod, first, last)
        self._generations = Counter()
        self._told = set()

    def see(self, limits, first, last):
        """Take note of the limits that some pods all had at one moment."""
        self._sightings.append((limits, first, last))
        for name, (generation, _) in limits.items():
            if generation != self._generations[name]:
                self.changes += (generation - self._generations[name]) % 254
                self.changes_seen += 1
                self._generations[name] = generation

    def judge_sightings(self, audit, revision):
        """Return what is wrong with the limits that were seen before a revision, which the audit is about to replay."""
        due = [sighting for sighting in self._sightings if sighting[2] < revision]
        self._sightings = self._sightings[len(due) :]
        faults = dict(fault for sighting in due for fault in _sighting_faults(audit, *sighting))
        new = [fault for about, fault in faults.items() if about not in self._told]
        self._told.update(faults)
        return new

    def judge_allocations(self, audit):
        """Call this once every step has ended."""
        for allocation in self.allocations:
            pod = audit.sizes[allocation.pod]
            states = pod.between(allocation.first, allocation.last)
            if allocation.has_fitted:
                most_mib = max(min(size.limit_mib for size in state.set_aside) for state in states)
                if allocation.total_mib - _ROUNDING_MIB > most_mib:
                    yield f"limit passed: {allocation} had at most {most_mib} MiB"
                continue
            is_within = allocation.total_mib <= min(_sure_mib(pod, state) for state in states)
            if is_within and not _is_guaranteed_past_the_driver(audit, pod, allocation):
                yield f"guaranteed pod harmed: {allocation} was refused within {states}"


def _sighting_faults(audit, limits, first, last):
    """Yield each fault with the pod or device that it is about."""
    seen = {name: each for name, each in limits.items() if name in audit.room.holdings}
    used = Counter()
    for name, (generation, sizes) in seen.items():
        pod = audit.sizes[name]
        sizes = sizes if generation else pod.states[0].granted
        states = pod.between(first, last)
        if not any(state.allows(sizes) for state in states):
            yield name, f"wrong limit: {name} had {sizes} between revisions {first} and {last}, and not {states}"
        for device, size in zip(audit.devices_of(name), sizes, strict=True):
            used[device] += size.limit_mib
    for device, used_mib in used.items():
        others = [name for name in audit.room.held[device] if not audit.jobs[name].program]
        used_mib += sum(audit.room.held[device][name].memory_mib for name in others if audit.bound[name] <= first)
        if used_mib > CAPACITY[device.model].memory_mib:
            yield device, f"overcommitted: the limits in force on {device.id} came to {used_mib} MiB after {first}"


def _sure_mib(pod, state):
    """What a pod may hold whatever becomes of its step. A shrink that is refused must have cost it nothing."""
    sizes = state.granted
    if state.step and state.step.number not in pod.refused_steps:
        sizes += state.step.sizes
    return min(size.limit_mib for size in sizes)


def _is_guaranteed_past_the_driver(audit, pod, allocation):
    """Whether programs were guaranteed memory that the driver keeps for itself. No loan is to blame for that."""
    for device in audit.devices_of(pod.name):
        guaranteed_mib = 0
        for name, other in audit.sizes.items():
            is_there = other.job.program and device in audit.devices_of(name)
            if is_there and audit.released.get(name, allocation.first) >= allocation.first:
                states = other.between(allocation.first, allocation.last)
                guaranteed_mib += max((state.set_aside[0].guaranteed_mib for state in states), default=0)
        if guaranteed_mib > CAPACITY[device.model].memory_mib - DRIVERS_MIB:
            return True
    return False
