"""Checks discovery and the catalog's templates against Huawei's driver."""

from collections import Counter
from contextlib import ExitStack

from aliquot.config.config import Config
from aliquot.drivers.ascend.dcmi import Dcmi, Npu, Vnpu
from aliquot.drivers.ascend.driver import AscendDriver
from aliquot.drivers.ascend.scanner import WHOLE_ONLY, npus_in
from aliquot.drivers.base import Scan
from aliquot.drivers.discovery import Discovery
from aliquot.drivers.errors import DriverError
from aliquot.model.device import Device
from aliquot.model.request import Request
from aliquot.model.usage import IDLE
from aliquot.selftest.hold import Hold, device_name
from aliquot.selftest.recording import rows
from aliquot.selftest.recording.file import Recorder
from aliquot.selftest.results import Verdict, combined
from aliquot.selftest.signals import uninterrupted
from aliquot.support.text import plural
from aliquot.vendors.ascend.catalog import Chip, Template
from aliquot.vendors.ascend.kinds import chips_in
from aliquot.vendors.ascend.templates import TemplateRule
from aliquot.vendors.nvidia.kinds import NVIDIA

# The sizes in Huawei's tables are nominal. Some boards keep an eighth of a template's memory for the driver.
_LEAST_PART_OF_MEMORY = 0.85


class Ascend:
    def __init__(self, discovery: Discovery, scan: Scan, config: Config) -> None:
        self._dcmi, self._scan, self._config = discovery.driver(AscendDriver).dcmi, scan, config
        self._devices = [device for device in scan.devices if device.kind != NVIDIA]
        self._problems = [problem for problem in scan.problems if not problem.startswith(("GPU", "NVIDIA"))]
        self._trials: dict[str, list[rows.Vnpus]] = {}  # by the chip's id

    @property
    def is_present(self) -> bool:
        return bool(self._devices or self._problems)

    @property
    def has_only_dropped_chips(self) -> bool:
        return self.is_present and not self._devices

    def _chip(self, device: Device) -> Chip:
        return chips_in(self._config.kinds)[device.kind].as_variant(device.variant)

    def check_discovery(self) -> Verdict:
        faults = list(self._problems)
        if self._dcmi is not None and not faults:
            listed = len(self._dcmi.addresses())
            if listed != len({device.index for device in self._devices}):
                faults.append(f"the driver lists {plural(listed, 'chip')}, but some share an id")
        for device in self._devices:
            faults += _size_faults(npus_in(self._scan)[device.id], self._chip(device))
        if faults:
            return Verdict("fail", "; ".join(dict.fromkeys(faults)))
        counts = Counter(device.kind for device in self._devices)
        found = ", ".join(f"{count} {kind}" for kind, count in counts.items())
        return Verdict("pass", f"each chip that the driver lists is found, with the catalog's sizes: {found}")

    def check_templates(self, hold: Hold) -> Verdict:
        verdicts = []
        for kind in dict.fromkeys(device.kind for device in self._devices):
            if kind not in hold.devices:
                verdicts.append(Verdict("skip", f"no {kind} is idle: {hold.refusals[kind]}"))
            elif obstacle := self._obstacle(hold.devices[kind]):
                verdicts.append(Verdict("skip", obstacle))
            else:
                device = hold.devices[kind]
                verdicts.append(judge_templates(self._chip(device), self._try_templates(device, hold)))
        return combined(verdicts) if verdicts else Verdict("skip", "no chip was found")

    def record(self, hold: Hold, recorder: Recorder) -> None:
        for npu in npus_in(self._scan).values():
            sizes = (npu.memory_mib, npu.ai_cores, npu.ai_cpus)
            recorder.save(rows.Chip(npu.physical_id, npu.name, npu.variant, npu.version, *sizes, npu.health))
        for device in hold.devices.values():
            if device.kind == NVIDIA:
                continue
            if obstacle := self._obstacle(device):
                recorder.save(rows.NotRecorded(f"the vNPUs of {device_name(device)}", obstacle))
                continue
            for trial in self._try_templates(device, hold):
                recorder.save(trial)

    def _obstacle(self, device: Device) -> str | None:
        """Why no vNPU can be tried on it."""
        for note in device.notes:
            if note.startswith(WHOLE_ONLY):
                return f"the {device.kind} is {note}"
        if not self._chip(device).templates:
            return f"the {device.kind} has no templates"
        if npus_in(self._scan)[device.id].vnpus is None:
            return f"only root may make vNPUs on the {device.kind}"
        return None

    def _try_templates(self, device: Device, hold: Hold) -> list[rows.Vnpus]:
        assert self._dcmi is not None
        if device.id not in self._trials:
            chip, npu = self._chip(device), npus_in(self._scan)[device.id]
            trials = []
            for template in chip.templates:
                hold.keep()
                count = _placed_on_one_chip(device, chip, template)
                trials.append(_fill_chip(self._dcmi, npu, chip, template, count))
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
    elif npu.memory_mib < _LEAST_PART_OF_MEMORY * chip.allocatable_mib and not chip.is_half_size(npu.memory_mib):
        faults.append(f"an {chip.word} has {npu.memory_mib} MiB, and the catalog says {chip.allocatable_mib}")
    return faults


def _placed_on_one_chip(device: Device, chip: Chip, template: Template) -> int:
    """How many of the template the scheduler would put on the chip."""
    rule = TemplateRule(chip)
    request = Request(device.kind, 1, template.memory_mib, cores=chip.percent(template), template=template.name)
    used, count = IDLE, 0
    while rule.check(device, used, request) is None:
        used = rule.add(used, rule.cost(rule.cut(device, request)))
        count += 1
    return count


def _fill_chip(dcmi: Dcmi, npu: Npu, chip: Chip, template: Template, count: int) -> rows.Vnpus:
    """Makes that many vNPUs, reads each back, and destroys them. A vNPU would outlive us, and even a reboot."""
    made: list[Vnpu] = []
    refusal = None
    with uninterrupted(), ExitStack() as stack:
        for _ in range(count):
            try:
                vnpu_id = dcmi.create_vnpu(npu.address, template.name)
            except DriverError as error:
                refusal = str(error)
                break
            stack.callback(_destroy, dcmi, npu, vnpu_id)
            vnpu = dcmi.vnpu(npu.address, vnpu_id)
            if vnpu is None:
                refusal = f"vNPU {vnpu_id} was made, but the driver doesn't list it"
                break
            made.append(vnpu)
    found = [rows.MadeVnpu(vnpu.template, vnpu.ai_cores, vnpu.memory_mib, vnpu.group) for vnpu in made]
    return rows.Vnpus(chip.word, template.name, count, found, refusal)


def _destroy(dcmi: Dcmi, npu: Npu, vnpu_id: int) -> None:
    try:
        dcmi.destroy_vnpu(npu.address, vnpu_id)
    except DriverError as error:
        command = f"npu-smi set -t destroy-vnpu -i {npu.address.card} -c {npu.address.chip} -v {vnpu_id}"
        raise DriverError(f"vNPU {vnpu_id} can't be destroyed: {error}. Remove it with: {command}") from None


def judge_templates(chip: Chip, trials: list[rows.Vnpus]) -> Verdict:
    faults = []
    for template, trial in zip(chip.templates, trials, strict=True):
        if fault := _template_fault(template, trial):
            faults.append(f"{template.name} on an {chip.word}: {fault}")
    if faults:
        return Verdict("fail", "; ".join(faults))
    made = ", ".join(f"{trial.asked} {trial.template}" for trial in trials)
    return Verdict("pass", f"an {chip.word} took {made}, each of the catalog's size")


def _template_fault(template: Template, trial: rows.Vnpus) -> str | None:
    if trial.asked == 0:
        return "the scheduler would fit none on an idle chip"
    if trial.refusal is not None:
        return f"the driver made {len(trial.made)} where the scheduler would place {trial.asked}: {trial.refusal}"
    for vnpu in trial.made:
        if vnpu.template != template.name:
            return f"the driver calls it {vnpu.template!r}"
        if vnpu.ai_cores != template.ai_cores:
            return f"it has {vnpu.ai_cores} AI cores, and the catalog says {template.ai_cores}"
        if vnpu.memory_mib is None or vnpu.memory_mib < _LEAST_PART_OF_MEMORY * template.memory_mib:
            return f"it has {vnpu.memory_mib or 'no'} MiB, and the catalog says {template.memory_mib}"
    return None
