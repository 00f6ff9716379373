"""This machine's devices as `aliquot run` sees them: which a job may use, and what other programs hold."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.drivers.discovery import Discovery
from aliquot.drivers.errors import DriverError
from aliquot.drivers.nvidia.gpu_shares import GpuShares
from aliquot.drivers.nvidia.nvml import GpuUse
from aliquot.host.ledger import Job, Ledger
from aliquot.host.processes import ProcessTree
from aliquot.host.queue import machine_state
from aliquot.host.state import ledger_path
from aliquot.model.device import Device
from aliquot.model.grant import Slice
from aliquot.model.kind import Offer
from aliquot.placement.fleet import NodeState
from aliquot.support.errors import InputError
from aliquot.support.native import BOARD_FILE
from aliquot.support.quantity import MIB
from aliquot.vendors.ascend.kinds import chips_in
from aliquot.vendors.nvidia.kinds import NVIDIA

GPU_VARIABLE = "CUDA_VISIBLE_DEVICES"
NPU_VARIABLE = "ASCEND_RT_VISIBLE_DEVICES"

_OFFER = Offer(gpu_slots=100)  # Memory runs out first.


class Machine:
    def __init__(self) -> None:
        self.chips = chips_in(Config().kinds)
        self._discovery = Discovery(Config(), _OFFER)
        self._shares: dict[str, GpuShares] = {}
        self.rescan()

    def rescan(self) -> None:
        self.scan = self._discovery.scan()

    def gpu_count(self) -> int:
        """With those that NVML counts and can't describe."""
        with suppress(DriverError):
            if self._discovery.nvml:
                return self._discovery.nvml.count()
        return sum(device.kind == NVIDIA for device in self.scan.devices)

    def number(self, device: Device | Slice) -> int:
        """What its vendor's runtime calls it."""
        return self.scan.npus[device.id].logic_id if device.id in self.scan.npus else device.index

    def allowed(self, gpus: bool, environment: Mapping[str, str]) -> list[Device]:
        """The GPUs or NPUs that a preset variable leaves. Like CUDA, stop at the first name that means none."""
        devices = [device for device in self.scan.devices if (device.kind == NVIDIA) == gpus]
        variable = GPU_VARIABLE if gpus else NPU_VARIABLE
        if variable not in environment or not devices:
            return devices
        allowed = []
        for name in map(str.strip, environment[variable].split(",")):
            named = [
                d for d in devices if name == str(self.number(d)) or (name.startswith("GPU-") and d.id.startswith(name))
            ]
            if len(named) != 1:
                break
            allowed += named
        if not allowed:
            raise InputError(f"{variable}={environment[variable]!r} leaves no device. Correct it, or unset it.")
        return allowed

    def use(self, device: Device | Slice) -> GpuUse | None:
        try:
            return self._discovery.nvml.use(device.id) if self._discovery.nvml and device.kind == NVIDIA else None
        except DriverError:
            return None

    def busy_percent(self, device: Slice, pids: Collection[int]) -> dict[int, float] | None:
        """Of those processes, since the last call or over the last second."""
        nvml = self._discovery.nvml
        if nvml is None or device.kind != NVIDIA:
            return None
        shares = self._shares.setdefault(device.id, GpuShares(device.id, [ledger_path() / BOARD_FILE]))
        try:
            ratios = shares.read(pids, partial(nvml.samples, device.id))
        except DriverError:
            return None
        return None if ratios is None else {pid: 100 * ratio for pid, ratio in ratios.items()}

    def without_jobs(self, jobs: Sequence[Job], ledger: Ledger) -> NodeState:
        """The devices, less what programs started some other way hold."""
        devices, taken = [], []
        for device in self.scan.devices:
            use = self.use(device)
            strangers_mib = -(-_strangers_bytes(device, use, jobs, ledger) // MIB) if use and use.compute_bytes else 0
            vnpus = self.scan.npus[device.id].vnpus if device.id in self.scan.npus else None
            for vnpu in vnpus or ():
                taken.append(Slice(device.id, device.kind, device.index, device.memory_mib, 0, vnpu.template))
            if strangers_mib:
                taken.append(Slice(device.id, device.kind, device.index, strangers_mib, 0))
            # A desktop never lets go, so the GPU is that much smaller rather than in use.
            devices.append(
                replace(device, memory_mib=max(1, device.memory_mib - (use.graphics_bytes // MIB if use else 0)))
            )
        return machine_state(tuple(devices), taken)


def _strangers_bytes(device: Device, use: GpuUse, jobs: Sequence[Job], ledger: Ledger) -> int:
    """By process id, or by what the limiters have counted. Inside a container, where ids don't match, that is less."""
    here = [(ledger.folder(job.id), at) for job in jobs for at, piece in enumerate(job.slices) if piece.id == device.id]
    tree = ProcessTree()
    ours = {pid for folder, _ in here for pid in tree.of_job(folder)}
    counted = sum(folder.counters().used_bytes[at] for folder, at in here)
    by_id = sum(size for pid, size in use.compute_bytes.items() if pid not in ours)
    return max(0, min(by_id, sum(use.compute_bytes.values()) - counted))
