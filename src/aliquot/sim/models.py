"""The devices that can be simulated."""

import re
from typing import NamedTuple

from aliquot.sim.chips import NPU_MODELS, Family
from aliquot.sim.chips import NpuModel as NpuModel
from aliquot.support.errors import InputError, suggestion

MAX_DEVICES = 64


class GpuModel(NamedTuple):
    name: str
    memory_mib: int
    reserved_mib: int
    capability: int
    multiprocessors: int
    power_limit_w: int
    nvlink_set: int  # how many are linked to each other; 0 for none
    sm_clock_mhz: int
    memory_clock_mhz: int
    dram_gb_per_s: int
    pcie_generation: int
    nvlinks: int

    def mig_profiles(self) -> dict[str, tuple[int, int]]:
        """By name, the sevenths of the compute and the eighths of the memory."""
        shapes = ((1, 1), (1, 2), (2, 2), (3, 4), (4, 4), (7, 8)) if self.capability in (80, 90) else ()
        return {
            f"{slices}g.{round(self.memory_mib / 8192) * eighths}gb": (slices, eighths) for slices, eighths in shapes
        }


MODELS: dict[str, GpuModel | NpuModel] = {
    "T4": GpuModel("Tesla T4", 15360, 448, 75, 40, 70, 0, 1590, 5001, 320, 3, 0),
    "V100-32GB": GpuModel("Tesla V100-SXM2-32GB", 32768, 274, 70, 80, 300, 4, 1530, 877, 900, 3, 6),
    "A10": GpuModel("NVIDIA A10", 23028, 502, 86, 72, 150, 0, 1695, 6251, 600, 4, 0),
    "A100-40GB": GpuModel("NVIDIA A100-SXM4-40GB", 40960, 519, 80, 108, 400, 8, 1410, 1215, 1555, 4, 12),
    "A100-80GB": GpuModel("NVIDIA A100-SXM4-80GB", 81920, 767, 80, 108, 400, 8, 1410, 1593, 2039, 4, 12),
    "H100-80GB": GpuModel("NVIDIA H100 80GB HBM3", 81559, 480, 90, 132, 700, 8, 1980, 2619, 3350, 5, 18),
    **NPU_MODELS,
}


def parse_devices(text: str) -> list[GpuModel | NpuModel]:
    """Read a list such as 2xA100-80GB,1xAscend910B3."""
    by_lower = {name.lower(): model for name, model in MODELS.items()}
    devices: list[GpuModel | NpuModel] = []
    for item in filter(None, (item.strip() for item in text.split(","))):
        count = re.match(r"([0-9]{1,4})\s*[xX]\s*", item)
        name = item[count.end() :] if count else item
        if name.lower() not in by_lower:
            raise InputError(f"no model is called {name!r}.{suggestion(name, MODELS)} The models: {', '.join(MODELS)}.")
        devices += [by_lower[name.lower()]] * (int(count[1]) if count else 1)
    if not 0 < len(devices) <= MAX_DEVICES:
        raise InputError(
            f"that is {len(devices)} devices. List from 1 to {MAX_DEVICES}, like 2xA100-80GB,1xAscend910B3."
        )
    families = {device.family for device in devices if isinstance(device, NpuModel)}
    if Family.ASCEND_950 in families and len(families) > 1:
        raise InputError("an Ascend 950's driver serves no older Ascend chip. Simulate them apart.")
    return devices
