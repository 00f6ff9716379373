"""NVIDIA GPUs: any share of memory and compute, under HAMi's rules."""

from aliquot.model.device import Device
from aliquot.model.fit_failure import DeviceFitFailure, Reason
from aliquot.model.grant import Slice
from aliquot.model.request import Request
from aliquot.model.usage import IDLE, Usage


class FractionRule:
    module_size = 1
    ring_size: int | None = None

    def cut(self, device: Device, request: Request) -> Slice:
        return Slice(device.id, device.kind, device.index, request.memory_on(device), request.cores)

    def cost(self, piece: Slice) -> Usage:
        return Usage(1, piece.memory_mib, piece.cores)

    def check(self, device: Device, used: Usage, request: Request) -> DeviceFitFailure | None:
        free_mib, free_cores = device.memory_mib - used.memory_mib, device.cores - used.cores
        if used.slots >= device.slots:
            return DeviceFitFailure(Reason.CardTimeSlicingExhausted, need=device.slots)
        if free_mib < (memory_mib := request.memory_on(device)):
            return DeviceFitFailure(Reason.CardInsufficientMemory, max(0, free_mib), memory_mib)
        if free_cores < request.cores:
            return DeviceFitFailure(Reason.CardInsufficientCore, max(0, free_cores), request.cores)
        if used.slots and request.cores == device.cores == 100:
            return DeviceFitFailure(Reason.ExclusiveDeviceAllocateConflict)
        if free_cores == 0:
            return DeviceFitFailure(Reason.CardComputeUnitsExhausted)
        return None

    def free(self, device: Device, used: Usage) -> Usage:
        # All of the cores are only ever given to a job that has the device to itself.
        cores = device.cores - max(used.cores, used.slots > 0 and device.cores == 100)
        free = Usage(device.slots - used.slots, device.memory_mib - used.memory_mib, cores)
        return free if free.slots > 0 and free.memory_mib >= 0 and cores > 0 else IDLE

    def with_reported(self, device: Device, held: Usage) -> Usage:
        return held
