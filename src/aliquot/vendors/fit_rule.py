"""What placement needs to know about one way of sharing a device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from itertools import starmap, zip_longest
from operator import add, sub
from typing import NamedTuple

from aliquot.model.device import Device
from aliquot.model.fit_failure import DeviceFitFailure
from aliquot.model.grant import Slice
from aliquot.model.request import Request
from aliquot.model.usage import Usage

# How much there is of each thing that a device can run out of. Placement packs these as plain vectors. The first two
# are always slots and MiB of memory, and the fit rule chooses the rest.
Amounts = tuple[int, ...]
SLOTS = 0
MEMORY = 1

Demand = tuple[int, ...]  # a fit rule's own summary of a mix of requests. It is empty if the mix is unknown.


class Cut(NamedTuple):
    """One place for an instance on its device."""

    piece: Slice
    loss: float  # the share of the device that it strands for other requests. Filling a gap can make this negative.


class FitRule(ABC):
    """Says which slices fit on devices of one kind.

    Only `check` has to be written. A device that can be shared in any proportions needs no rule of its own: see
    aliquot.vendors.fractions. A rule that counts more than slots, memory and cores puts that in `Usage.extra`, in
    `cost`, and overrides `amounts` and `free` if packing should take it into account.
    """

    # One slice

    @abstractmethod
    def check(self, device: Device, used: Usage, request: Request) -> DeviceFitFailure | None:
        """Return why the request doesn't fit on the device beside what is used, or None if it fits."""

    def is_plain(self, device: Device, request: Request) -> bool:
        """Return whether `check` is FractionRule's for these two, which placement can do for many devices at once."""
        return False

    def cut(self, device: Device, request: Request) -> Slice:
        """Return the slice that the request would get of the device, if that were idle."""
        return Slice(device.id, device.kind, device.index, request.memory_on(device), request.cores)

    def cost(self, piece: Slice) -> Usage:
        """Return what a slice takes from its device."""
        return Usage(slots=1, memory_mib=piece.memory_mib, cores=piece.cores)

    def least_memory_mib(self, request: Request) -> int:
        """Return memory that a quota is sure to be charged for each slice, whichever device the request gets."""
        return 0

    def describe(self, request: Request) -> str:
        """Return the request in words that can follow "needs"."""
        return describe_by_kind(request)

    # Instances. On a device that has `mig` profiles, a slice has a place, and keeps it for as long as its pod runs.
    # These are asked only about such devices.

    def cuts(self, device: Device, used: Usage, request: Request, demand: Demand = ()) -> Sequence[Cut]:
        """Return every place that the request could have beside what is used, the least loss first."""
        return () if self.check(device, used, request) else (Cut(self.cut(device, request), loss=0),)

    def demand(self, device: Device, requests: Mapping[Request, int]) -> Demand:
        """Return what `cuts` needs to know of a mix, given how often each request is in it."""
        return ()

    def serves(self, device: Device, piece: Slice, request: Request) -> bool:
        """Return whether an instance that was cut for another request is large enough for this one."""
        return piece.memory_mib >= request.memory_on(device) and piece.cores >= request.cores

    # Adding up

    def add(self, used: Usage, cost: Usage) -> Usage:
        """Return what is used once a slice with this cost has joined."""
        extra = _combine(add, used.extra, cost.extra) if cost.extra else used.extra
        return Usage(used.slots + cost.slots, used.memory_mib + cost.memory_mib, used.cores + cost.cores, extra)

    def subtract(self, used: Usage, cost: Usage) -> Usage:
        """Return what is used once a slice with this cost has left."""
        extra = _combine(sub, used.extra, cost.extra) if cost.extra else used.extra
        return Usage(used.slots - cost.slots, used.memory_mib - cost.memory_mib, used.cores - cost.cores, extra)

    def peak(self, first: Usage, second: Usage) -> Usage:
        """Return what must be set aside for two uses that follow each other, as a pod's init container and app do."""
        return Usage(
            slots=max(first.slots, second.slots),
            memory_mib=max(first.memory_mib, second.memory_mib),
            cores=max(first.cores, second.cores),
            extra=_combine(max, first.extra, second.extra),
        )

    def with_reported(self, device: Device, allocated: Usage) -> Usage:
        """Return what grants hold of the device, plus whatever else its agent found in use."""
        return allocated

    # Packing

    def amounts(self, cost: Usage) -> Amounts:
        """Return a slice's cost in the dimensions that `free` has."""
        return (cost.slots, cost.memory_mib, cost.cores)

    def free(self, device: Device, used: Usage) -> Amounts:
        """Return what is left of the device, or zeros if nothing more can fit.

        Placement passes over a device that has less than a slice's `amounts` in any dimension, without asking `check`.
        A dimension that is 0 on an idle device doesn't count.
        """
        free = (device.slots - used.slots, device.memory_mib - used.memory_mib, device.cores - used.cores)
        return zeros_if_exhausted(free)

    # Several devices on one node

    # If set, neighbouring indices form rings of this size, and two rings form a server. A request's devices keep to
    # one ring, or take the same places in both of a server's.
    ring_size: int | None = None

    def check_count(self, count: int) -> DeviceFitFailure | None:
        """Return why rings can't link this many devices, or None if they can. Asked only if there is a `ring_size`."""
        return None

    def module_size(self, request: Request) -> int:
        """Return how many devices with neighbouring indices the request must take together, as one module."""
        return 1

    def neighbours_matter(self, devices: Sequence[Device]) -> bool:
        """Return whether `barred_by_neighbours` could ever bar one of a node's devices."""
        return False

    def barred_by_neighbours(
        self, devices: Sequence[Device], used: Sequence[Usage], request: Request
    ) -> dict[int, DeviceFitFailure]:
        """Return the devices that the request can't have because of how others are used, by position in `devices`.

        `devices` are all of one node's, of whatever kind. Asked only if `neighbours_matter`.
        """
        return {}


def describe_by_kind(request: Request) -> str:
    """Describe a request for a template or for whole devices, by the name of their kind."""
    if request.template:
        return f"a {request.template} slice ({request.memory_mib} MiB) of an {request.kind}"
    return f"{request.count} whole {request.kind}"


def zeros_if_exhausted(free: Amounts) -> Amounts:
    """Return zeros in place of a remainder that has no slot, or is overdrawn in any dimension."""
    if free[SLOTS] <= 0 or min(free) < 0:
        return (0,) * len(free)
    return free


def _combine(operation: Callable[[int, int], int], first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
    """Apply the operation field by field. An idle device's `extra` is empty, which stands for zeros."""
    return tuple(starmap(operation, zip_longest(first, second, fillvalue=0)))
