"""How much of a node's CPU and memory it takes to feed a device.

While CPU is plentiful, the mix's mean says enough. Where it runs out before the devices do, which takes many pods that
ask for no device, it matters who gets it. So the mix is then split into bands, from its most frugal pods to its
hungriest. A node that is short of CPU is starved for fewer of the bands the more it has left, so frugal pods are sent
there, and hungry ones to nodes with CPU to spare.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from aliquot.model.device import Device
from aliquot.placement.device_types import in_devices
from aliquot.placement.mix import JobShape
from aliquot.placement.prices import Floats

_BANDS = 4
# The bands part from the mean between these two pressures.
_PRESSURES = (0.9, 0.95)


class HostNeeds(NamedTuple):
    """What the mix asks of the host for each device that it asks for."""

    cpu_milli: tuple[float, ...] = (0,)  # by band. Each band asks for as many devices as the others.
    memory_bytes: float = 0


def host_needs(jobs: Sequence[JobShape], devices: Mapping[Device, int], cpu_pressure: float) -> HostNeeds:
    """Return the needs of jobs of one kind.

    `devices` has one of each type, with how many there are of it. `cpu_pressure` is the share of the CPU that would be
    taken once the devices were as full as they can get.
    """
    mean_device_mib = sum(device.memory_mib * count for device, count in devices.items()) / sum(devices.values())
    devices_asked = np.array([_devices_asked(job, mean_device_mib) for job in jobs])
    all_asked = devices_asked.sum()
    if not all_asked:
        return HostNeeds()
    cpu_milli = np.array([job.cpu_milli for job in jobs], float)
    mean_milli = cpu_milli.sum() / all_asked
    memory_bytes = sum(job.host_memory_bytes for job in jobs) / all_asked

    scarcity = np.interp(cpu_pressure, _PRESSURES, (0, 1))
    if not scarcity:
        return HostNeeds((mean_milli,), memory_bytes)
    band_milli = mean_milli + scarcity * (_band_means(cpu_milli, devices_asked) - mean_milli)
    return HostNeeds(tuple(band_milli), memory_bytes)


def _devices_asked(job: JobShape, mean_device_mib: float) -> float:
    requests = [shape.request for shape in job.shapes if shape.request.kind == job.shapes[0].request.kind]
    # A request for more than the mean device's memory still takes only one device for each slice.
    return sum(min(float(in_devices(request, mean_device_mib)), request.count) for request in requests)


def _band_means(cpu_milli: Floats, devices_asked: Floats) -> Floats:
    """Return each band's CPU for a device. Both arguments are by job, and a job may straddle two bands."""
    frugal_first = np.arctan2(cpu_milli, devices_asked).argsort()  # by their ratio, with no division by zero
    devices_so_far = np.append(0, devices_asked[frugal_first].cumsum())
    milli_so_far = np.append(0, cpu_milli[frugal_first].cumsum())
    bounds = np.linspace(0, devices_so_far[-1], _BANDS + 1)
    means: Floats = np.diff(np.interp(bounds, devices_so_far, milli_so_far)) / np.diff(bounds)
    return means
