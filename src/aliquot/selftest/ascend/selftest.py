"""Checks discovery, the catalog's templates and soft slices against Huawei's driver."""

from collections import Counter
from collections.abc import Hashable, Iterator
from functools import partial

from aliquot.drivers.ascend.dcmi import Npu
from aliquot.drivers.ascend.driver import AscendDriver
from aliquot.drivers.ascend.scanner import WHOLE_ONLY, npus_in
from aliquot.drivers.base import Scan
from aliquot.drivers.errors import DriverError
from aliquot.model.device import Device
from aliquot.selftest.ascend import rows
from aliquot.selftest.ascend.findings import of_chips
from aliquot.selftest.ascend.idle import npu_use
from aliquot.selftest.ascend.names import SOFT_CHECKS, VNPUS_PART
from aliquot.selftest.ascend.soft import check_share_flags, check_soft_slices
from aliquot.selftest.ascend.templates import LEAST_PART_OF_MEMORY, fill_chip, judge_templates, placed_on_one_chip
from aliquot.selftest.base import VendorSelftest
from aliquot.selftest.recording.contents import Recording
from aliquot.selftest.recording.finding import Finding
from aliquot.selftest.recording.recorder import Recorder
from aliquot.selftest.recording.rows import NotRecorded, RecordedDevice
from aliquot.selftest.results import Verdict, combined
from aliquot.selftest.run import Hold, Run
from aliquot.sim.models import MODELS, GpuModel
from aliquot.support.text import plural
from aliquot.vendors.ascend.catalog import Chip
from aliquot.vendors.ascend.kinds import chips_in


class AscendSelftest(VendorSelftest[AscendDriver]):
    row_types = rows.ROW_TYPES

    def __init__(self, driver: AscendDriver, scan: Scan) -> None:
        super().__init__(driver, scan)
        self._dcmi = driver.dcmi
        self._npus = npus_in(scan)
        self._is_present = bool(scan.devices or scan.problems)
        self._trials: dict[str, list[rows.Vnpus]] = {}  # by the chip's id

    def device_name(self, device: Device) -> str:
        return f"chip {device.index}"

    def card_of(self, device: Device) -> Hashable:
        # Slicing one chip of a card constrains the other.
        return self._npus[device.id].address.card

    def why_busy(self, device: Device) -> str | None:
        return npu_use(self._npus[device.id])

    def needs_no_device(self) -> bool:
        # Chips that discovery drops are what its check is for, and that check touches no chip.
        return self._is_present and not self.scan.devices

    def describe(self, device: Device) -> RecordedDevice:
        assert self._dcmi is not None  # It found the device.
        try:
            version = self._dcmi.driver_version()
        except DriverError as error:
            version = f"unknown ({error})"
        return RecordedDevice(device.kind, device.model, device.memory_mib, version)

    def is_simulated(self) -> bool:
        return any("simulated" in npu.version for npu in self._npus.values())

    def check(self, run: Run) -> None:
        if self._is_present:
            run.check("ascend-discovery", self._check_discovery)
            run.check("ascend-templates", partial(self._check_templates, run.hold))
            run.check("ascend-share-flag", self._check_share_flags)
            self._check_soft_slices(run)

    def record(self, run: Run) -> None:
        if self._is_present:
            run.record(VNPUS_PART, partial(self._record_vnpus, run.hold, run.recorder))

    @staticmethod
    def findings(recording: Recording) -> Iterator[Finding]:
        return of_chips(recording)

    @staticmethod
    def simulated_model(device: RecordedDevice) -> str | None:
        variants = [f"{device.kind}-{word}" for word in device.model.split()]
        for name in (*variants, device.kind):
            if name in MODELS and not isinstance(MODELS[name], GpuModel):
                return name
        return None

    def _chip(self, device: Device) -> Chip:
        return chips_in(self.driver.config.kinds)[device.kind].as_variant(device.variant)

    def _check_discovery(self) -> Verdict:
        faults = list(self.scan.problems)
        if self._dcmi is not None and not faults:
            listed = len(self._dcmi.addresses())
            if listed != len({device.index for device in self.scan.devices}):
                faults.append(f"the driver lists {plural(listed, 'chip')}, but some share an id")
        for device in self.scan.devices:
            faults += _size_faults(self._npus[device.id], self._chip(device))
        if faults:
            return Verdict("fail", "; ".join(dict.fromkeys(faults)))
        counts = Counter(device.kind for device in self.scan.devices)
        found = ", ".join(f"{count} {kind}" for kind, count in counts.items())
        return Verdict("pass", f"each chip that the driver lists is found, with the catalog's sizes: {found}")

    def _check_templates(self, hold: Hold) -> Verdict:
        verdicts = []
        for kind in dict.fromkeys(device.kind for device in self.scan.devices):
            if kind not in hold.devices:
                verdicts.append(Verdict("skip", f"no {kind} is idle: {hold.refusals[kind]}"))
            elif obstacle := self._obstacle(hold.devices[kind]):
                verdicts.append(Verdict("skip", obstacle))
            else:
                device = hold.devices[kind]
                verdicts.append(judge_templates(self._chip(device), self._try_templates(device, hold)))
        return combined(verdicts) if verdicts else Verdict("skip", "no chip was found")

    def _check_share_flags(self) -> Verdict:
        if self._dcmi is None or not self._npus:
            return Verdict("skip", "no chip was found")
        return check_share_flags(self._dcmi, self._npus.values())

    def _check_soft_slices(self, run: Run) -> None:
        held = [device for device in run.hold.devices.values() if self.driver.owns(device)]
        if self._dcmi is not None and held:
            check_soft_slices(held, self._npus, self._dcmi, run)
            return
        kinds = dict.fromkeys(device.kind for device in self.scan.devices)
        reasons = "; ".join(run.hold.refusals[kind] for kind in kinds)
        run.skip(SOFT_CHECKS, f"no chip is idle: {reasons}" if reasons else "no chip was found")

    def _record_vnpus(self, hold: Hold, recorder: Recorder) -> None:
        for npu in self._npus.values():
            row = rows.Chip(
                physical_id=npu.physical_id,
                name=npu.name,
                variant=npu.variant,
                version=npu.version,
                memory_mib=npu.memory_mib,
                ai_cores=npu.ai_cores,
                ai_cpus=npu.ai_cpus,
                health=npu.health,
            )
            recorder.save(row)
        for device in hold.devices.values():
            if not self.driver.owns(device):
                continue
            if obstacle := self._obstacle(device):
                recorder.save(NotRecorded(f"the vNPUs of {self.device_name(device)}", obstacle))
                continue
            for trial in self._try_templates(device, hold):
                recorder.save(trial)

    def _obstacle(self, device: Device) -> str | None:
        """Return why no vNPU can be tried on the chip, or None."""
        for note in device.notes:
            if note.startswith(WHOLE_ONLY):
                return f"the {device.kind} is {note}"
        if not self._chip(device).templates:
            return f"the {device.kind} has no templates"
        if self._npus[device.id].vnpus is None:
            return f"only root may make vNPUs on the {device.kind}"
        return None

    def _try_templates(self, device: Device, hold: Hold) -> list[rows.Vnpus]:
        assert self._dcmi is not None
        if device.id not in self._trials:
            chip = self._chip(device)
            npu = self._npus[device.id]
            trials = []
            for template in chip.templates:
                hold.keep()
                count = placed_on_one_chip(device, chip, template)
                trials.append(fill_chip(self._dcmi, npu, chip, template, count))
            self._trials[device.id] = trials
        return self._trials[device.id]


def _size_faults(npu: Npu, chip: Chip) -> list[str]:
    """A chip with more than the catalog says only goes partly unused. With other AI cores, its templates differ."""
    if chip.sizes_vary:
        return []
    faults = []
    if npu.ai_cores is not None and npu.ai_cores != chip.ai_cores:
        faults.append(f"an {chip.word} has {npu.ai_cores} AI cores, and the catalog says {chip.ai_cores}")
    if npu.memory_mib is None:
        faults.append(f"the driver gives no size for the memory of an {chip.word}")
    elif npu.memory_mib < LEAST_PART_OF_MEMORY * chip.allocatable_mib and not chip.is_half_size(npu.memory_mib):
        faults.append(f"an {chip.word} has {npu.memory_mib} MiB, and the catalog says {chip.allocatable_mib}")
    return faults
