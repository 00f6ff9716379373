"""Builds simulated Ascend chips, and injects their faults."""

import ctypes
import ipaddress
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from aliquot.sim.chips import NpuModel
from aliquot.sim.state import State, forced_celsius, identity
from aliquot.support.errors import InputError
from aliquot.support.native import NATIVE_DIR

Cann = Literal["9.1", "9.2", "none"]
_CANN_LIBRARIES = {
    "libruntime.so": "libruntime-{}.so",
    "libascendcl.so": "libascendcl-{}.so",
    "libnnopbase.so": "libnnopbase.so",
    "libopapi.so": "libopapi.so",
}

_CARD_ID_STEP = 24
_FIRST_ADDRESS = ipaddress.ip_address("192.0.2.100")  # in a range that is kept for examples


def _physical_id(logic_id: int, chip_count: int) -> int:
    """Card, logic and physical ids are three numberings, as on a machine that was given only some chips."""
    if chip_count < 4:
        return logic_id + 2
    neighbour = logic_id ^ 1  # The chips swap ids in pairs.
    return neighbour if neighbour < chip_count else logic_id


_VNPU_UNUSED, _VNPU_OPEN, _VNPU_LEFT = range(3)  # enum sim_vnpu_use


class Npus(State):
    def set_npu(
        self,
        physical_id: int,
        *,
        lost: bool = False,
        health: int = 0,
        hung: bool = False,
        error_codes: Sequence[int] = (),
    ) -> None:
        """Set the chip's faults, and clear those that aren't given. Calls on a hung chip block until it is well."""
        codes = (ctypes.c_uint * len(error_codes))(*error_codes)
        self._call("sim_set_npu", physical_id, lost, health, hung, codes, len(codes))

    def set_ascend_driver(self, version: str = "", *, for_virtual_machines: bool = False) -> None:
        """What the driver reports of its version and its vNPU mode."""
        self._call("sim_set_ascend_driver", version.encode(), for_virtual_machines)

    def install_cann(self, release: Cann) -> None:
        """Replace the runtime, AscendCL and the operators, for programs that start from now on."""
        for name, built in _CANN_LIBRARIES.items():
            link = self.libraries / name
            link.unlink(missing_ok=True)
            if release != "none":
                link.symlink_to(NATIVE_DIR / built.format(release))

    def set_ascend_host(self, *, as_root: bool = True, virtual_machine: bool = False, smp: bool = False) -> None:
        """Without `as_root`, the driver takes every caller for an ordinary user.

        Otherwise whoever built the machine counts as root. `smp` is the work mode of a first-generation 910 server.
        """
        self._call("sim_set_ascend_host", not as_root, virtual_machine, smp)

    def set_ascend_files(self, root: Path) -> None:
        """Have the driver keep etc/vnpu.cfg and run/vnpu_cfg_lock under this folder. In a container it is always /."""
        if self._control.sim_set_ascend_files(self._state, bytes(root.absolute()).rstrip(b"/")):
            raise InputError(f"{root}: the path is too long for a simulated machine.")

    def share_npu(self, physical_id: int, *, shared: bool = True) -> None:
        """Set the chip's share flag as its administrator would have, whoever has the chip open."""
        self._call("sim_share_npu", physical_id, shared)

    def occupy_npu(self, physical_id: int, *, occupied: bool = True) -> None:
        """Have an unprivileged container hold the chip open.

        Meanwhile the share flag can't be changed, and unless it is set no other such container can open the chip.
        """
        self._call("sim_occupy_npu", physical_id, occupied)

    def set_npu_temperature(self, physical_id: int, celsius: int | None) -> None:
        """Hold the chip at this temperature. With None it follows the load again."""
        self._call("sim_set_npu_temperature", physical_id, forced_celsius(celsius))

    def set_npu_address(self, physical_id: int, address: str | None) -> None:
        """Give the chip's RoCE port an IPv4 or IPv6 address, or with None leave it unconfigured."""
        try:
            packed = b"" if address is None else ipaddress.ip_address(address).packed
        except ValueError:
            raise InputError(f"chip {physical_id}: {address!r} is not an IPv4 or IPv6 address.") from None
        self._call("sim_set_npu_address", physical_id, packed, len(packed))

    def set_super_pod(self, id: int, server: int) -> None:
        """Make the machine that server of that super pod, as its 910C chips report it. It starts as 0 of 0."""
        self._call("sim_set_super_pod", id, server)

    def use_npu(self, physical_id: int, pid: int, memory_mib: int, percent: int, vnpu: int | None = None) -> None:
        """Have a process hold memory, and keep a percentage of the chip's or its vNPU's AI cores busy.

        That lasts until it is given 0 of both, or its vNPU is destroyed.
        """
        if self._control.sim_use_npu(self._state, physical_id, pid, memory_mib, percent, vnpu or 0):
            place = f"chip {physical_id}, vNPU {vnpu}" if vnpu else f"chip {physical_id}"
            raise InputError(f"{place} doesn't exist, or has no room for a process with {memory_mib} MiB.")

    def open_vnpu(self, vnpu_id: int, *, in_use: bool = True, has_exited: bool = False) -> None:
        """Have a container open this vNPU. Once it has exited the vNPU can be destroyed, but still counts as used."""
        use = _VNPU_LEFT if has_exited else _VNPU_OPEN
        self._call("sim_open_vnpu", vnpu_id, use if in_use else _VNPU_UNUSED)

    def _add_npus(self, npus: list[NpuModel]) -> None:
        if not npus:
            return
        for name in ("etc", "run"):
            (self.host_root / name).mkdir(parents=True, exist_ok=True)
        self.set_ascend_files(self.host_root)
        card = 0
        position = 0
        for logic_id, npu in enumerate(npus):
            has_twin_before = logic_id > 0 and npus[logic_id - 1] == npu
            if npu.shares_a_card and has_twin_before and position == 0:
                position = 1
            else:
                card += _CARD_ID_STEP
                position = 0
            self._add_npu(npu, logic_id, card, position, _physical_id(logic_id, len(npus)))

    def _add_npu(self, npu: NpuModel, logic_id: int, card: int, position: int, physical_id: int) -> None:
        chip = npu.chip
        die_words = struct.unpack("5I", identity(chip.name, logic_id)[:20])
        self._call(
            "sim_add_npu",
            chip.name.encode(),
            npu.variant.encode(),
            npu.product.encode(),
            npu.family,
            (ctypes.c_uint * 5)(*die_words),
            card,
            position,
            physical_id,
            npu.memory_mib,
            chip.ai_cores,
            chip.ai_cpus or 0,
        )
        self.set_npu_address(physical_id, str(_FIRST_ADDRESS + physical_id))
        for template in chip.templates:
            name = template.name.encode()
            self._call("sim_add_template", name, template.memory_mib, template.ai_cores, template.ai_cpus)
