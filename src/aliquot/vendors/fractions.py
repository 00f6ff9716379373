"""Devices that can be shared in any proportions of memory and compute, under HAMi's rules."""

from aliquot.model.device import Device
from aliquot.model.fit_failure import DeviceFitFailure, Reason
from aliquot.model.request import Request
from aliquot.model.usage import Usage
from aliquot.vendors.fit_rule import Amounts, FitRule


class FractionRule(FitRule):
    def __init__(self, noun: str) -> None:
        """`noun` is what messages call one device, such as GPU."""
        self._noun = noun

    def check(self, device: Device, used: Usage, request: Request) -> DeviceFitFailure | None:
        if used.slots >= device.slots:
            return DeviceFitFailure(Reason.CardTimeSlicingExhausted, need=device.slots)
        free_mib = device.memory_mib - used.memory_mib
        memory_mib = request.memory_on(device)
        if free_mib < memory_mib:
            return DeviceFitFailure(Reason.CardInsufficientMemory, max(0, free_mib), memory_mib)
        free_cores = device.cores - used.cores
        if free_cores < request.cores:
            return DeviceFitFailure(Reason.CardInsufficientCore, max(0, free_cores), request.cores)
        if used.slots and request.cores == device.cores == 100:
            return DeviceFitFailure(Reason.ExclusiveDeviceAllocateConflict)
        if free_cores == 0:
            return DeviceFitFailure(Reason.CardComputeUnitsExhausted)
        return None

    def is_plain(self, device: Device, request: Request) -> bool:
        return type(self).check is FractionRule.check

    def free(self, device: Device, used: Usage) -> Amounts:
        slots = device.slots - used.slots
        memory_mib = device.memory_mib - used.memory_mib
        cores = device.cores - used.cores
        if used.slots and device.cores == 100:
            cores = min(cores, 99)  # Only a job that is alone may have all 100.
        # With no cores left, even a job that reserves none is refused.
        if slots <= 0 or memory_mib < 0 or cores <= 0:
            return (0, 0, 0)
        return (slots, memory_mib, cores)

    def least_memory_mib(self, request: Request) -> int:
        # What a percentage comes to depends on the device.
        return request.memory_mib or 0

    def describe(self, request: Request) -> str:
        share = f"{request.memory_mib} MiB" if request.memory_mib else f"{request.memory_percent}% of the memory"
        if request.cores:
            share += f" and {request.cores}% compute"
        if request.count == 1:
            return f"1 {self._noun} with {share}"
        return f"{request.count} {self._noun}s, each with {share}"
