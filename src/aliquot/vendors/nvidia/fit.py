"""NVIDIA's GPUs: shared in any proportions, or cut into instances if they are in MIG mode."""

from collections import Counter
from collections.abc import Mapping, Sequence

from aliquot.model.device import Device, MigProfile
from aliquot.model.fit_failure import DeviceFitFailure, Reason
from aliquot.model.grant import Slice
from aliquot.model.request import Request
from aliquot.model.usage import Usage
from aliquot.vendors.fit_rule import Amounts, Cut, Demand
from aliquot.vendors.fractions import FractionRule
from aliquot.vendors.nvidia.mig import is_enough, profile_for, size_of
from aliquot.vendors.nvidia.mig_layouts import free_starts, layouts_of, positions
from aliquot.vendors.nvidia.mig_usage import (
    EVERY_POSITION,
    Instance,
    MigUsage,
    as_extra,
    mig_usage,
    taken_positions,
)


class GpuRule(FractionRule):
    # One slice

    def check(self, device: Device, used: Usage, request: Request) -> DeviceFitFailure | None:
        if not device.mig:
            return FractionRule.check(self, device, used, request)
        profile = profile_for(device, request)
        if profile is None:
            return _too_large(device)
        taken = taken_positions(device, used)
        return None if free_starts(profile, taken) else _no_place(device, taken, profile)

    def is_plain(self, device: Device, request: Request) -> bool:
        return not device.mig

    def cut(self, device: Device, request: Request) -> Slice:
        if device.mig and (profile := profile_for(device, request)):
            return _instance(device, profile, max(profile.starts))
        return Slice(device.id, device.kind, device.index, request.memory_on(device), request.cores)

    def cost(self, piece: Slice) -> Usage:
        if piece.start is None:
            return Usage(1, piece.memory_mib, piece.cores)
        instance = Instance(piece.start, piece.memory_mib, piece.cores)
        return Usage(slots=1, memory_mib=piece.memory_mib, cores=piece.cores, extra=MigUsage((instance,)))

    # Instances

    def cuts(self, device: Device, used: Usage, request: Request, demand: Demand = ()) -> Sequence[Cut]:
        profile = profile_for(device, request)
        if profile is None:
            return ()
        layouts = layouts_of(device.mig, demand)
        taken = taken_positions(device, used)
        cuts = []
        # Ties go to the higher start, since the largest profiles can only start at 0.
        for start in sorted(free_starts(profile, taken), reverse=True):
            stranded = layouts.stranded(taken | positions(start, profile.size)) - layouts.stranded(taken)
            cuts.append(Cut(_instance(device, profile, start), loss=round(stranded, 6)))
        return sorted(cuts, key=lambda cut: cut.loss)

    def demand(self, device: Device, requests: Mapping[Request, int]) -> Demand:
        counts: Counter[MigProfile | None] = Counter()
        for request, count in requests.items():
            counts[profile_for(device, request)] += count * request.count
        return tuple(counts[profile] for profile in device.mig)

    def serves(self, device: Device, piece: Slice, request: Request) -> bool:
        return is_enough(device, piece.memory_mib, piece.cores, request)

    # Adding up

    def add(self, used: Usage, cost: Usage) -> Usage:
        extra = used.extra
        if cost.extra:
            instances, blocked = mig_usage(used)
            extra = as_extra(instances + mig_usage(cost).instances, blocked)
        return Usage(used.slots + cost.slots, used.memory_mib + cost.memory_mib, used.cores + cost.cores, extra)

    def subtract(self, used: Usage, cost: Usage) -> Usage:
        extra = used.extra
        if cost.extra:
            instances, blocked = mig_usage(used)
            left = Counter(instances) - Counter(mig_usage(cost).instances)
            extra = as_extra(left.elements(), blocked)
        return Usage(used.slots - cost.slots, used.memory_mib - cost.memory_mib, used.cores - cost.cores, extra)

    def peak(self, first: Usage, second: Usage) -> Usage:
        """An instance lasts as long as its pod, so the pod takes every one that any of its containers has."""
        if not (first.extra or second.extra):
            return super().peak(first, second)
        peak = super().peak(self._fractions_of(first), self._fractions_of(second))
        either = Counter(mig_usage(first).instances) | Counter(mig_usage(second).instances)
        return self.add(peak, _usage_of(list(either.elements())))

    def _fractions_of(self, used: Usage) -> Usage:
        return self.subtract(used, _usage_of(mig_usage(used).instances))

    def with_reported(self, device: Device, allocated: Usage) -> Usage:
        if not device.mig:
            return allocated  # An instance from before the mode was switched off counts as a fraction of its size.
        instances = mig_usage(allocated).instances
        if allocated.slots > len(instances):
            # A pod has a fraction from before the mode was switched on. No position is safe to give beside it.
            return allocated._replace(extra=as_extra(instances, EVERY_POSITION))
        blocked = sum(positions(start, 1) for start in set(device.mig_blocked)) & ~taken_positions(device, allocated)
        if not blocked:
            return allocated
        memory_mib = allocated.memory_mib + blocked.bit_count() * device.position_mib()
        return Usage(allocated.slots + 1, memory_mib, allocated.cores, as_extra(instances, blocked))

    # Packing

    def free(self, device: Device, used: Usage) -> Amounts:
        if not device.mig:
            return FractionRule.free(self, device, used)
        if not _fitting_profiles(device, taken_positions(device, used)):
            return (0, 0, 0)
        # Only the positions decide what fits. These figures say how full it is.
        slots = max(1, device.slots - used.slots)
        return (slots, max(1, device.memory_mib - used.memory_mib), max(1, device.cores - used.cores))


def _instance(device: Device, profile: MigProfile, start: int) -> Slice:
    return Slice(device.id, device.kind, device.index, profile.memory_mib, profile.cores, profile.name, "mig", start)


def _usage_of(instances: Sequence[Instance]) -> Usage:
    memory_mib = sum(instance.memory_mib for instance in instances)
    cores = sum(instance.cores for instance in instances)
    return Usage(len(instances), memory_mib, cores, as_extra(instances))


def _fitting_profiles(device: Device, taken: int) -> list[MigProfile]:
    return [profile for profile in device.mig if free_starts(profile, taken)]


def _too_large(device: Device) -> DeviceFitFailure:
    largest = max(device.mig, key=size_of)
    size = f"{largest.memory_mib} MiB and {largest.cores}% compute"
    text = f"the largest MIG profile on offer is {largest.name}, with {size}"
    return DeviceFitFailure(Reason.CardMigProfileTooSmall, largest.memory_mib, text=text)


def _no_place(device: Device, taken: int, wanted: MigProfile) -> DeviceFitFailure:
    largest = max(_fitting_profiles(device, taken), key=size_of, default=None)
    free_mib = largest.memory_mib if largest else 0
    room = f"the largest that has a free place is {largest.name}" if largest else "no instance has a free place"
    text = f"it takes a {wanted.name} MIG instance, and {room}"
    return DeviceFitFailure(Reason.CardMigTopologyInfeasible, free_mib, wanted.memory_mib, text)
