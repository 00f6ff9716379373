"""Finds Ascend chips, and judges their health and whether they can be sliced."""

from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.drivers.ascend.dcmi import ChipAddress, Dcmi, Npu, Vnpu
from aliquot.drivers.ascend.network import Network
from aliquot.drivers.ascend.sharing import obstacle_to_sharing
from aliquot.drivers.ascend.slicing import Slicing
from aliquot.drivers.base import Partition, Scan
from aliquot.drivers.health import noting_faults, unhealthy
from aliquot.model.device import Device
from aliquot.model.kind import Offer
from aliquot.vendors.ascend.catalog import Chip
from aliquot.vendors.ascend.kinds import chips_in, in_soft_mode, is_npu_hidden, offer_npu

WHOLE_ONLY = "offered only whole: "  # starts a note on a device, which goes on with the reason
NOT_SOFT = "not in soft mode: "  # likewise, where that mode was chosen


def npus_in(scan: Scan) -> dict[str, Npu]:
    """Return the chips that answered, by UUID. They include those that are hidden or not in the catalog."""
    return {uuid: npu for uuid, npu in scan.details.items() if isinstance(npu, Npu)}


def as_partition(vnpu: Vnpu) -> Partition:
    return Partition(id=vnpu.id, template=vnpu.template, in_use=vnpu.in_use, details=vnpu)


class NpuScanner:
    def __init__(self, dcmi: Dcmi, config: Config) -> None:
        self._dcmi = dcmi
        self._config = config
        self._slicing = Slicing(dcmi)
        self._network = Network(dcmi)

    def scan(self, offer: Offer) -> Scan:
        problems: list[str] = []
        npus = self._read_npus(problems)
        devices = []
        partitions = {}
        for npu in npus:
            if npu.vnpus is not None:
                partitions[npu.uuid] = tuple(as_partition(vnpu) for vnpu in npu.vnpus)
            chip = self._catalog_entry(npu)
            if chip is None:
                problems.append(
                    f"chip {npu.physical_id} is a {npu.name}, which is not in the catalog. Add it with --config."
                )
                continue
            device = self._as_device(npu, chip, offer)
            if not is_npu_hidden(offer, device, npu.address.card):
                devices.append(device)
        details = {npu.uuid: npu for npu in npus}
        return Scan(devices=tuple(devices), problems=tuple(problems), partitions=partitions, details=details)

    def _read_npus(self, problems: list[str]) -> list[Npu]:
        addresses: list[ChipAddress] = []
        with noting_faults("Ascend driver", problems):
            addresses = self._dcmi.addresses()
        npus = []
        for address in addresses:
            with noting_faults(f"card {address.card} chip {address.chip}", problems):
                npus.append(self._dcmi.npu(address))
        return sorted(npus, key=lambda npu: npu.physical_id)

    def _catalog_entry(self, npu: Npu) -> Chip | None:
        for chip in chips_in(self._config.kinds).values():
            if chip.name == npu.name:
                return chip
        return None

    def _as_device(self, npu: Npu, chip: Chip, offer: Offer) -> Device:
        variant = npu.variant if chip.variants else None
        variant_chip = chip.as_variant(variant)
        obstacle = self._obstacle_to_slicing(npu, chip, variant_chip)

        notes = []
        if obstacle:
            notes.append(f"{WHOLE_ONLY}{obstacle}")
        if npu.vnpus is None:
            notes.append("its vNPUs are unknown, since the driver tells only root")
        if not chip.sizes_vary:
            notes += _differences_from_catalog(npu, variant_chip)

        model = " ".join(part for part in (chip.word, npu.variant, npu.version) if part)
        # Huawei's container runtime takes a 950 by its logic id, and every other chip by its physical id.
        index = npu.logic_id if self._dcmi.is_v2 else npu.physical_id
        device = offer_npu(offer, npu.uuid, model, index, chip, npu.memory_mib, variant=variant, can_slice=not obstacle)
        device = replace(
            device,
            ai_cores=_lesser(variant_chip.ai_cores, npu.ai_cores),
            ai_cpus=_lesser(variant_chip.ai_cpus, npu.ai_cpus) if variant_chip.ai_cpus else None,
            duo_card=npu.address.card if npu.on_duo_card else None,
            ip=self._network.ip(npu),
            super_pod=self._network.super_pod(npu),
            notes=tuple(notes),
        )
        if offer.soft_chips:
            device = self._in_soft_mode(device, npu, chip, offer)
        if npu.health:
            return unhealthy(device, f"DCMI reports health code {npu.health}")
        return device

    def _in_soft_mode(self, device: Device, npu: Npu, chip: Chip, offer: Offer) -> Device:
        """Return the chip in soft mode if that holds, and otherwise with a note on why it doesn't."""
        other_notes = tuple(note for note in device.notes if not note.startswith(WHOLE_ONLY))
        soft = replace(in_soft_mode(device, offer), notes=other_notes)
        if not offer.in_containers:
            return soft if chip.has_soft_mode else device
        obstacle = obstacle_to_sharing(self._dcmi, npu, chip, may_switch=offer.switches_chips)
        if obstacle is None:
            return soft
        note = f"{NOT_SOFT}{obstacle.reason}"
        if obstacle.passes:
            # New vNPUs would keep it from ever being idle. It keeps its slots, since running pods hold their tokens.
            return replace(device, whole_only=True, slots=soft.slots, notes=(*other_notes, note))
        return replace(device, notes=(*device.notes, note))

    def _obstacle_to_slicing(self, npu: Npu, chip: Chip, variant_chip: Chip) -> str | None:
        """Return why this chip can't be sliced as others of its kind are. `variant_chip` has its variant's sizes."""
        if not chip.templates:
            return None
        if not variant_chip.templates:
            return f"no templates are known for its variant, {npu.variant or 'which the driver does not name'}"
        if variant_chip.is_half_size(npu.memory_mib):
            return f"with {npu.memory_mib} MiB, its vNPUs would have half of the memory that their templates promise"
        if self._config.always_slice:
            return None
        return self._slicing.obstacle(npu, chip)


def _lesser(listed: int, measured: int | None) -> int:
    return min(listed, measured) if measured else listed


def _differences_from_catalog(npu: Npu, chip: Chip) -> list[str]:
    sizes = (
        ("MiB", npu.memory_mib, chip.allocatable_mib),
        ("AI cores", npu.ai_cores, chip.ai_cores),
        ("AI CPUs", npu.ai_cpus, chip.ai_cpus),
    )
    notes = []
    for unit, measured, listed in sizes:
        if measured and listed and measured != listed:
            offered = min(measured, listed)
            notes.append(f"it has {measured} {unit} and the catalog says {listed}, so {offered} are offered")
    return notes
