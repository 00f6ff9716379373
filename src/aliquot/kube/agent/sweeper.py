"""Removes leaked partitions, such as vNPUs, and reports the surplus that has to stay."""

import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence

from msgspec.structs import replace

from aliquot.drivers.base import Partition, Partitioner
from aliquot.drivers.errors import DriverError
from aliquot.kube.agent.partitions import Audit, audit
from aliquot.model.device import Device
from aliquot.podspec.pod import Pod
from aliquot.podspec.pod_requests import PodReader

# Partitions' ids are reused, so a verdict holds only for less time than a new pod needs to be bound and started.
_VERDICT_S = 0.5
_log = logging.getLogger(__name__)


class Sweeper:
    """Acts on what two audits in a row agree on, since a pod's status trails its containers by a moment."""

    def __init__(self, reader: PodReader, list_pods: Callable[[], Awaitable[list[Pod]]]) -> None:
        self._reader = reader
        self._list_pods = list_pods
        self._last_audits: dict[str, Audit] = {}  # by the device's id

    async def sweep(
        self, partitioner: Partitioner, device: Device, partitions: Sequence[Partition], watched_pods: Iterable[Pod]
    ) -> Device:
        """Return the device with the surplus that is left on it."""
        current = audit(device, partitions, watched_pods, self._reader, partitioner)
        # At the first audit there is nothing to compare with, and offering too little is the safe mistake.
        previous = self._last_audits.get(device.id, current._replace(leaked=()))
        self._last_audits[device.id] = current

        surplus = current.surplus & previous.surplus
        suspects = [partition for partition in current.leaked if partition in previous.leaked]
        notes = list(device.notes)
        if suspects:
            destroyed = await self._destroy(partitioner, device, suspects, notes)
            surplus.subtract(partition.template for partition in destroyed)
        return replace(
            device,
            surplus=tuple(sorted(surplus.elements())),
            scattered_groups=partitioner.scattered_groups(partitions),
            notes=tuple(notes),
        )

    async def _destroy(
        self, partitioner: Partitioner, device: Device, suspects: list[Partition], notes: list[str]
    ) -> list[Partition]:
        """Return the partitions that are gone, and add to `notes` why any could not be removed."""
        # The watch may be late, so ask the API server itself before doing what can't be undone.
        pods = await self._list_pods()
        verdict_expires = time.monotonic() + _VERDICT_S
        noun = partitioner.noun
        destroyed = []
        for partition in audit(device, suspects, pods, self._reader, partitioner).leaked:
            try:
                is_unchanged = partitioner.refresh(device, partition) == partition
                if is_unchanged and time.monotonic() < verdict_expires:
                    partitioner.destroy(device, partition)
                    destroyed.append(partition)
                    place = f"{partitioner.device_noun} {device.index}"
                    _log.info("removed leaked %s %d (%s) from %s", noun, partition.id, partition.template, place)
            except DriverError as error:
                _log.warning("can't remove leaked %s %d: %s", noun, partition.id, error)
                note = f"a leaked {noun} can't be removed: {error}"
                if note not in notes:
                    notes.append(note)
        return destroyed
