"""Removes leaked vNPUs, and reports the surplus that has to stay."""

import logging
import time
from collections.abc import Awaitable, Callable, Iterable

from msgspec.structs import replace

from aliquot.drivers.ascend.dcmi import Dcmi, Npu, Vnpu
from aliquot.drivers.errors import DriverError
from aliquot.kube.agent.partitions import Audit, audit
from aliquot.model.device import Device
from aliquot.podspec.pod import Pod
from aliquot.podspec.pod_requests import PodReader

# vNPU ids are reused, so a verdict holds only for less time than a new pod needs to be bound and started.
_VERDICT_S = 0.5
_log = logging.getLogger(__name__)


class Sweeper:
    """Acts on what two looks in a row agree on, since a pod's status trails its containers by a moment."""

    def __init__(self, reader: PodReader, list_pods: Callable[[], Awaitable[list[Pod]]]) -> None:
        self._reader = reader
        self._list_pods = list_pods
        self._last: dict[str, Audit] = {}

    async def sweep(self, dcmi: Dcmi, device: Device, npu: Npu, watched: Iterable[Pod]) -> Device:
        if npu.vnpus is None:  # The device's notes already say so.
            return device
        now = audit(npu, watched, self._reader)
        # At the first look there is nothing to compare with, and offering too little is the safe mistake.
        before = self._last.get(npu.uuid, now._replace(leaked=()))
        self._last[npu.uuid] = now
        surplus = now.surplus & before.surplus
        notes = list(device.notes)
        if suspects := set(now.leaked) & set(before.leaked):
            surplus.subtract(vnpu.template for vnpu in await self._destroy(dcmi, npu, suspects, notes))
        templates = tuple(sorted(surplus.elements()))
        return replace(device, surplus=templates, scattered_groups=now.scattered_groups, notes=tuple(notes))

    async def _destroy(self, dcmi: Dcmi, npu: Npu, suspects: set[Vnpu], notes: list[str]) -> list[Vnpu]:
        """Returns those that are gone, and adds to `notes` why any could not be removed."""
        # The watch may be late, so ask the API server itself before doing what can't be undone.
        pods = await self._list_pods()
        listed = time.monotonic()
        destroyed = []
        for vnpu in suspects.intersection(audit(npu, pods, self._reader).leaked):
            try:
                if dcmi.vnpu(npu.address, vnpu.id) == vnpu and time.monotonic() - listed < _VERDICT_S:
                    dcmi.destroy_vnpu(npu.address, vnpu.id)
                    destroyed.append(vnpu)
                    _log.info("removed leaked vNPU %d (%s) from chip %d", vnpu.id, vnpu.template, npu.physical_id)
            except DriverError as error:
                _log.warning("can't remove leaked vNPU %d: %s", vnpu.id, error)
                if (note := f"a leaked vNPU can't be removed: {error}") not in notes:
                    notes.append(note)
        return destroyed
