"""Turns the flags of `aliquot run` into a request that this machine can serve."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from aliquot.drivers.base import Say, VisibleAs
from aliquot.host.fitting import machine_state, slices_for
from aliquot.host.machine import Machine
from aliquot.model.device import Device
from aliquot.model.fit_failure import DeviceFitFailure, Reason
from aliquot.model.grant import CorePolicy
from aliquot.model.request import Request
from aliquot.placement.reasons import describe_device_failure, describe_request
from aliquot.support.errors import InputError


class RunOptions(NamedTuple):
    gpus: int | None = None
    npus: int | None = None
    memory_mib: int | None = None
    cores: int | None = None
    core_policy: CorePolicy = "hard"
    wait: bool = True
    name: str | None = None
    record: Path | None = None
    visible_as: VisibleAs = "auto"
    detach: bool = False
    time_s: float | None = None
    idle_timeout_s: float | None = None
    after: tuple[int, ...] = ()
    ceiling_mib: int | None = None
    resizable: bool = False


def candidate_devices(options: RunOptions, machine: Machine, environment: Mapping[str, str]) -> list[Device]:
    """Return the devices that the job may be put on. Without --npus they are GPUs, or else whatever there is."""
    if options.npus:
        noun = "NPU"
        devices = machine.allowed(noun, environment)
    else:
        noun = None
        devices = machine.allowed("GPU", environment) or machine.allowed(noun, environment)
    if not devices:
        wanted = " or ".join(driver.job_noun for driver in machine.drivers_for(noun))
        hint = "; ".join(machine.scan.problems) or "To try without one: aliquot sim -- aliquot run ..."
        raise InputError(f"no {wanted} found. {hint}")
    return devices


def request_for(options: RunOptions, devices: list[Device], machine: Machine, say: Say) -> Request:
    """Raise InputError if the request would not fit even while the devices are idle."""
    count = options.npus or options.gpus or 1
    driver = machine.driver_of(devices[0])
    request = driver.job_request(devices[0], count, options.memory_mib, options.cores, say)

    device_ids = frozenset(device.id for device in devices)
    when_idle = slices_for(machine_state(tuple(devices)), request, device_ids)
    if not isinstance(when_idle, DeviceFitFailure):
        return request
    if when_idle.reason == Reason.CardInsufficientMemory:
        largest_mib = max(device.memory_mib for device in devices)
        why = f"the largest has {largest_mib} MiB"
    else:
        why = describe_device_failure(when_idle)
    wanted = describe_request(request, machine.config)
    raise InputError(f"this machine can never fit {wanted}: {why}. See aliquot devices.")
