"""npu-exporter's families."""

from aliquot.drivers.ascend.npu_meter import NPU_FIELD_LABELS, NPU_FIELDS
from aliquot.model.holding import Owner
from aliquot.model.readings import Missing, NpuReading
from aliquot.monitor.attribution import Shares
from aliquot.monitor.metrics.text import SHARED, Exposition, Family, Naming, labels, owner_labels
from aliquot.monitor.sample import Sample
from aliquot.support.quantity import MIB

_CHIPS = Family("machine_npu_nums", "Ascend chips in this machine.")
_CARDS = Family("machine_card_nums", "Ascend cards in this machine.")
_NAME = Family("npu_chip_info_name", "1, with the chip's name as a label.")
_PROCESS = Family("npu_chip_info_process_info", "MiB of the chip's memory that a process holds.")
_CONTAINER = Family("npu_container_info", "1 for each container that holds some of the chip.")
_HELD_BUSY = Family("container_npu_utilization", "AI Core use in percent, of a chip that one container holds.")
_HELD_USED = Family("container_npu_used_memory", "MiB in use, of a chip that one container holds.")
_HELD_SIZE = Family("container_npu_total_memory", "MiB in all, of a chip that one container holds.")
_VNPU_BUSY = Family("vnpu_pod_aicore_utilization", "Use of a vNPU's own AI Cores, in percent.")
_VNPU_USED = Family("vnpu_pod_used_memory", "KiB of a vNPU's memory in use.")
_VNPU_SIZE = Family("vnpu_pod_total_memory", "KiB of memory that a vNPU has.")


def write_npus(out: Exposition, sample: Sample, naming: Naming) -> None:
    host = labels([("Hostname", naming.hostname)])
    if sample.npus:
        out.add(_CHIPS, host, len(sample.npus))
        out.add(_CARDS, host, len({npu.card for npu, _ in sample.npus}))
    for npu, shares in sample.npus:
        unnamed = labels((("id", npu.physical_id), ("pcie_bus_info", npu.pci_bus_id), ("vdie_id", npu.uuid))) + host
        chip = unnamed + labels([("model_name", npu.name)])
        owners = [holding.owner for holding in shares.holdings]
        owned = _owned(owners[0] if len(owners) == 1 else Owner(container=SHARED if owners else ""))
        out.add(_NAME, unnamed + labels([("name", npu.name)]) + owned, 1)
        for key, value in npu.fields.items():
            name = f"npu_chip_info_{key}"
            if isinstance(value, Missing):
                out.missing(naming.device_labels(npu), name, value)
            else:
                out.add(Family(name, NPU_FIELDS[key]), chip + owned + labels(NPU_FIELD_LABELS.get(key, ())), value)
        for process in npu.processes or ():
            owner = sample.ownership.pids.get(process.pid, Owner())
            which = labels((("container_id", _container_id(sample, owner)), ("process_id", process.pid)))
            out.add(_PROCESS, chip + _owned(owner) + which, _per(process.memory_bytes, MIB))
        for owner in filter(lambda owner: owner.pod, owners):
            joined = f"{owner.namespace}_{owner.pod}_{owner.container}"
            which = labels((("containerID", _container_id(sample, owner)), ("containerName", joined)))
            out.add(_CONTAINER, chip + _owned(owner) + which, 1)
        if len(owners) == 1 and owners[0].pod and not shares.holdings[0].template:
            busy = npu.fields.get("utilization")
            out.add(_HELD_BUSY, chip + owned, None if isinstance(busy, Missing) else busy)
            out.add(_HELD_USED, chip + owned, _per(npu.used_bytes, MIB))
            out.add(_HELD_SIZE, chip + owned, _per(npu.memory_bytes, MIB))
        if npu.vnpus is None:
            out.missing(naming.device_labels(npu), _VNPU_SIZE.name, Missing.NO_PERMISSION)
        _write_vnpus(out, npu, shares, host)


def _write_vnpus(out: Exposition, npu: NpuReading, shares: Shares, host: str) -> None:
    owners = {use.part_id: use.owner for use in shares.slices}
    for vnpu in npu.vnpus or ():
        if vnpu.id in owners and vnpu.used_bytes is not None:
            named = {"aicore_count": f"{vnpu.ai_cores:.2f}", "id": npu.physical_id, "is_virtual": "true"}
            labelled = labels((*named.items(), ("model_name", npu.name), ("v_dev_id", vnpu.id)))
            labelled += host + _owned(owners[vnpu.id])
            out.add(_VNPU_BUSY, labelled, None if vnpu.busy_ratio is None else round(100 * vnpu.busy_ratio))
            out.add(_VNPU_USED, labelled, _per(vnpu.used_bytes, 1024))
            out.add(_VNPU_SIZE, labelled, _per(vnpu.memory_bytes, 1024))


def _owned(owner: Owner) -> str:
    pod = {"container_name": owner.container, "namespace": owner.namespace, "pod_name": owner.pod}
    return labels((pod if owner.pod else pod | owner_labels(owner)).items())


def _container_id(sample: Sample, owner: Owner) -> str:
    return details.container_id if (details := sample.ownership.details.get(owner)) else ""


def _per(size_bytes: int | None, unit: int) -> int | None:
    return None if size_bytes is None else size_bytes // unit
