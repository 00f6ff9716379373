"""Works out what a claim's containers get: each vendor's devices and files, and the limiter."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

from aliquot.drivers.base import Delivery, Driver, Partition
from aliquot.kube.dra.hardware import Hardware
from aliquot.kube.dra.ledger import HeldRequest, PreparedClaim, Wanted
from aliquot.model.device import Device
from aliquot.model.grant import Slice
from aliquot.vendors.base import ContainerEdits, HostMount


class LimiterFiles(Protocol):
    """The limiter's files on the node. Its methods raise OSError or InputError."""

    def provide(self, claim: PreparedClaim, request: HeldRequest) -> list[HostMount]:
        """Make a request's files unless they are there, and return all that its containers have to mount."""

    def rewrite_grant(self, claim: PreparedClaim, request: HeldRequest) -> None:
        """Replace a request's grant file, if it has one."""

    def remove(self, claim_uid: str) -> None:
        """Remove a claim's files, if it has any."""


class Deliverer:
    """Its methods raise DriverError if the node lacks something that a container would need."""

    def __init__(self, hardware: Hardware, limiter: LimiterFiles, host_root: Path, state_dir: Path) -> None:
        self._hardware = hardware
        self.limiter = limiter
        self._host_root = host_root
        self._state_dir = state_dir

    async def edits(
        self, claim: PreparedClaim, request: HeldRequest, provided: Mapping[Wanted, Partition]
    ) -> ContainerEdits:
        slices_by_driver: dict[Driver, list[Slice]] = {}
        partitions = {}
        for piece in request.slices:
            driver = self._hardware.discovery.driver_of(self._hardware.device(piece.id))
            slices_by_driver.setdefault(driver, []).append(piece)
            if wanted := claim.partition_for(request, piece):
                partitions[piece.id] = provided[wanted]

        edits = ContainerEdits(env={})
        for driver, slices in slices_by_driver.items():
            own_partitions = {piece.id: partitions[piece.id] for piece in slices if piece.id in partitions}
            edits = _joined(edits, await self._drivers_edits(driver, slices, own_partitions))
            if any(driver.vendor.is_limited(piece.mode) for piece in slices):
                edits = _joined(edits, ContainerEdits(env={}, mounts=tuple(self.limiter.provide(claim, request))))
        return edits

    async def try_out(self, device: Device) -> None:
        """Check that a container could be given the whole device."""
        piece = Slice(device.id, device.kind, device.index, device.memory_mib, device.cores)
        await self._drivers_edits(self._hardware.discovery.driver_of(device), [piece], {})

    async def _drivers_edits(
        self, driver: Driver, slices: Sequence[Slice], partitions: Mapping[str, Partition]
    ) -> ContainerEdits:
        self._state_dir.mkdir(parents=True, exist_ok=True)
        delivery = Delivery(slices, partitions, self._hardware.last_scan, self._host_root, self._state_dir)
        return await self._hardware.call(partial(driver.cdi_edits, delivery))


def _joined(first: ContainerEdits, second: ContainerEdits) -> ContainerEdits:
    return ContainerEdits(
        first.env | second.env, first.device_nodes + second.device_nodes, first.mounts + second.mounts
    )
