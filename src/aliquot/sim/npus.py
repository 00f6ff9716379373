"""Builds simulated Ascend chips, and injects their faults."""

import ctypes
import struct
from collections.abc import Sequence
from pathlib import Path

from aliquot.sim.chips import NpuModel
from aliquot.sim.state import State, identity
from aliquot.support.errors import InputError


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
        """Calls on a hung chip block until it is well again."""
        codes = (ctypes.c_uint * len(error_codes))(*error_codes)
        self._call("sim_set_npu", physical_id, lost, health, hung, codes, len(codes))

    def set_ascend_driver(self, version: str = "", *, for_virtual_machines: bool = False) -> None:
        """What the driver reports of its version and its vNPU mode."""
        self._call("sim_set_ascend_driver", version.encode(), for_virtual_machines)

    def set_ascend_host(self, *, as_root: bool = True, virtual_machine: bool = False, smp: bool = False) -> None:
        """Without `as_root`, the driver takes every caller for an ordinary user.

        Otherwise whoever built the machine counts as root. `smp` is the work mode of a first-generation 910 server.
        """
        self._call("sim_set_ascend_host", not as_root, virtual_machine, smp)

    def set_ascend_files(self, root: Path) -> None:
        """Have the driver keep etc/vnpu.cfg and run/vnpu_cfg_lock under this folder. In a container it is always /."""
        if self._control.sim_set_ascend_files(self._state, bytes(root.absolute()).rstrip(b"/")):
            raise InputError(f"{root}: the path is too long for a simulated machine.")

    def set_npu_temperature(self, physical_id: int, celsius: int | None) -> None:
        """With None it follows the load again."""
        self._call("sim_set_npu_temperature", physical_id, -1 if celsius is None else max(0, round(celsius)))

    def use_npu(self, physical_id: int, pid: int, memory_mib: int, percent: int, vnpu: int | None = None) -> None:
        """Have a process hold memory, and keep a percentage of the chip's or its vNPU's AI cores busy.

        That lasts until it is given 0 of both, or its vNPU is destroyed.
        """
        if self._control.sim_use_npu(self._state, physical_id, pid, memory_mib, percent, vnpu or 0):
            place = f"chip {physical_id}" + (f", vNPU {vnpu}" if vnpu else "")
            raise InputError(f"{place} doesn't exist, or has no room for a process with {memory_mib} MiB.")

    def open_vnpu(self, vnpu_id: int, *, in_use: bool = True) -> None:
        """Have DCMI report that a container has opened this vNPU."""
        self._call("sim_open_vnpu", vnpu_id, in_use)

    def _add_npus(self, npus: list[NpuModel]) -> None:
        if not npus:
            return
        for name in ("etc", "run"):
            (self.folder / "host" / name).mkdir(parents=True, exist_ok=True)
        self.set_ascend_files(self.folder / "host")
        card, position = 0, 1
        for logic_id, npu in enumerate(npus):
            is_second = npu.shares_a_card and position == 0 and npus[logic_id - 1] == npu
            card, position = (card, 1) if is_second else (card + 24, 0)
            # Card, logic and physical ids are three numberings, as on a machine that was given only some chips.
            physical_id = logic_id + 2 if len(npus) < 4 else logic_id ^ 1 if logic_id ^ 1 < len(npus) else logic_id
            chip = npu.chip
            die = (ctypes.c_uint * 5)(*struct.unpack("5I", identity(chip.name, logic_id)[:20]))
            names = (chip.name.encode(), npu.variant.encode(), npu.product.encode())
            sizes = (npu.memory_mib, chip.ai_cores, chip.ai_cpus or 0)
            self._call("sim_add_npu", *names, npu.family, die, card, position, physical_id, *sizes)
            for each in chip.templates:
                self._call("sim_add_template", each.name.encode(), each.memory_mib, each.ai_cores, each.ai_cpus)
