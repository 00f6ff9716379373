"""Finds a machine's devices, and judges their health."""

import contextlib
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.drivers.ascend.dcmi import Dcmi, Npu
from aliquot.drivers.ascend.slicing import Slicing
from aliquot.drivers.errors import DriverAbsentError, DriverError
from aliquot.drivers.nvidia.nvml import Gpu, Nvml
from aliquot.model.device import Device
from aliquot.model.kind import Offer
from aliquot.vendors.ascend.catalog import Chip
from aliquot.vendors.ascend.kinds import chips_in, is_npu_hidden, offer_npu
from aliquot.vendors.nvidia.kinds import is_gpu_hidden, offer_gpu
from aliquot.vendors.nvidia.xids import PROGRAM_XIDS

T = TypeVar("T")

XID_QUIET_S = 300
# Notes on devices that can't be shared as others of their kind are. The first goes on with the reason.
WHOLE_ONLY = "offered only whole: "
EXCLUSIVE = "offered to one job at a time, since its compute mode is EXCLUSIVE_PROCESS"


class Scan(NamedTuple):
    devices: tuple[Device, ...]
    npus: dict[str, Npu]  # by UUID, for the chips that answered
    problems: tuple[str, ...]


class Discovery:
    """Remembers what it has seen, so that a device that stops answering is reported unhealthy instead of missing."""

    def __init__(self, config: Config, offer: Offer, clock: Callable[[], float] = time.monotonic) -> None:
        self._config = config
        self._offer = offer
        self._clock = clock
        self.nvml: Nvml | None = None
        self.dcmi: Dcmi | None = None
        self._slicing: Slicing | None = None
        self._seen: dict[str, Device] = {}
        self._xids: dict[str, tuple[int, float]] = {}

    def scan(self) -> Scan:
        problems: list[str] = []
        self.nvml = self.nvml or _attempt(Nvml, "NVIDIA driver", problems)
        self.dcmi = self.dcmi or _attempt(Dcmi, "Ascend driver", problems)
        found = self._gpus(self.nvml, problems) if self.nvml else []
        npus = self._npus(self.dcmi, problems) if self.dcmi else []
        for npu in npus:
            device = self._npu_device(self.dcmi, npu, problems) if self.dcmi else None
            if device and not is_npu_hidden(self._offer, device, npu.address.card):
                found.append(device)
        self._seen = {id: unhealthy(device, "it no longer answers") for id, device in self._seen.items()}
        self._seen |= {device.id: device for device in found}
        return Scan(tuple(self._seen.values()), {npu.uuid: npu for npu in npus}, tuple(problems))

    def _gpus(self, nvml: Nvml, problems: list[str]) -> list[Device]:
        gpus = []
        for index in range(_attempt(nvml.count, "NVIDIA driver", problems) or 0):
            if gpu := _attempt(lambda: nvml.gpu(index), f"GPU {index}", problems):  # noqa: B023
                gpus.append(gpu)
                with contextlib.suppress(DriverError):
                    nvml.watch_xids(gpu)
        self._xids |= {uuid: (code, self._clock()) for uuid, code in nvml.new_xids() if code not in PROGRAM_XIDS}
        groups = _nvlink_sets(nvml, gpus)
        devices = (self._gpu_device(gpu, groups.get(gpu.position), problems) for gpu in gpus)
        return [device for device in devices if device and not is_gpu_hidden(self._offer, device)]

    def _gpu_device(self, gpu: Gpu, group: int | None, problems: list[str]) -> Device | None:
        memory_mib = gpu.memory_mib or self._offer.unified_memory_mib
        if memory_mib is None:
            problems.append(f"GPU {gpu.position} ({gpu.name}) reports no memory. Set nvidia.preConfiguredDeviceMemory.")
            return None
        device = replace(
            offer_gpu(self._offer, gpu.uuid, gpu.name, gpu.position, memory_mib), numa=gpu.numa, group=group
        )
        code, when = self._xids.get(gpu.uuid, (None, 0))
        if gpu.exclusive:
            device = replace(device, slots=1, notes=(EXCLUSIVE,))
        if gpu.prohibited:
            return unhealthy(device, "its compute mode is PROHIBITED, so no program can use it")
        if gpu.mig:
            return unhealthy(device, "it is in MIG mode, which is not supported")
        if gpu.needs_reset:
            return unhealthy(device, "it needs a reset to remap bad memory rows")
        if code is not None and self._clock() - when < XID_QUIET_S:
            return unhealthy(device, f"it raised XID {code} in the last {XID_QUIET_S // 60} minutes")
        return device

    def _npus(self, dcmi: Dcmi, problems: list[str]) -> list[Npu]:
        addresses = _attempt(dcmi.addresses, "Ascend driver", problems) or []
        npus = (_attempt(lambda: dcmi.npu(at), f"card {at.card} chip {at.chip}", problems) for at in addresses)  # noqa: B023
        return sorted((npu for npu in npus if npu), key=lambda npu: npu.physical_id)

    def _npu_device(self, dcmi: Dcmi, npu: Npu, problems: list[str]) -> Device | None:
        chip = next((chip for chip in chips_in(self._config.kinds).values() if chip.name == npu.name), None)
        if chip is None:
            problems.append(
                f"chip {npu.physical_id} is a {npu.name}, which is not in the catalog. Add it with --config."
            )
            return None
        variant = npu.variant if chip.variants else None
        own = chip.as_variant(variant)
        obstacle = self._obstacle(dcmi, npu, chip, own)
        model = " ".join(filter(None, (chip.word, npu.variant, npu.version)))
        # Huawei's container runtime takes a 950 by its logic id, and every other chip by its physical id.
        index = npu.logic_id if dcmi.is_v2 else npu.physical_id
        notes = [f"{WHOLE_ONLY}{obstacle}"] if obstacle else []
        if npu.vnpus is None:
            notes.append("its vNPUs are unknown, since the driver tells only root")
        if not chip.sizes_vary:
            notes += _differences(npu, own)
        device = replace(
            offer_npu(
                self._offer, npu.uuid, model, index, chip, npu.memory_mib, variant=variant, can_slice=not obstacle
            ),
            ai_cores=min(own.ai_cores, npu.ai_cores or own.ai_cores),
            ai_cpus=min(own.ai_cpus, npu.ai_cpus or own.ai_cpus) if own.ai_cpus else None,
            duo_card=npu.address.card if npu.on_duo_card else None,
            notes=tuple(notes),
        )
        return unhealthy(device, f"DCMI reports health code {npu.health}") if npu.health else device

    def _obstacle(self, dcmi: Dcmi, npu: Npu, chip: Chip, own: Chip) -> str | None:
        """Why this chip can't be sliced as others of its kind are. `own` has the sizes of its variant."""
        if not chip.templates:
            return None
        if not own.templates:
            return f"no templates are known for its variant, {npu.variant or 'which the driver does not name'}"
        if own.is_half_size(npu.memory_mib):
            return f"with {npu.memory_mib} MiB, its vNPUs would have half of the memory that their templates promise"
        if self._config.always_slice:
            return None
        self._slicing = self._slicing or Slicing(dcmi)
        return self._slicing.obstacle(npu, chip)


def unhealthy(device: Device, why: str) -> Device:
    note = f"unhealthy: {why}"
    return replace(device, healthy=False, notes=(note, *(n for n in device.notes if not n.startswith("unhealthy:"))))


def _attempt(call: Callable[[], T], subject: str, problems: list[str]) -> T | None:
    try:
        return call()
    except DriverAbsentError:
        return None
    except DriverError as error:
        problems.append(f"{subject}: {error}")
        return None


def _nvlink_sets(nvml: Nvml, gpus: list[Gpu]) -> dict[int, int]:
    """By index, the first index of a set in which every two GPUs are linked."""
    sets: list[list[int]] = []
    for index in (gpu.position for gpu in gpus):
        with contextlib.suppress(DriverError):
            if members := next((s for s in sets if all(nvml.linked(index, other) for other in s)), None):
                members.append(index)
            else:
                sets.append([index])
    return {index: members[0] for members in sets if len(members) > 1 for index in members}


def _differences(npu: Npu, chip: Chip) -> tuple[str, ...]:
    sizes = (
        ("MiB", npu.memory_mib, chip.allocatable_mib),
        ("AI cores", npu.ai_cores, chip.ai_cores),
        ("AI CPUs", npu.ai_cpus, chip.ai_cpus),
    )
    return tuple(
        f"it has {measured} {unit} and the catalog says {listed}, so {min(measured, listed)} are offered"
        for unit, measured, listed in sizes
        if measured and listed and measured != listed
    )
