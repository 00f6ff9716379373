"""Fills a chip with each of the catalog's templates, and judges the vNPUs that the driver made."""

from contextlib import ExitStack

from aliquot.drivers.ascend.dcmi import Dcmi, Npu, Vnpu
from aliquot.drivers.errors import DriverError
from aliquot.model.device import Device
from aliquot.model.request import Request
from aliquot.model.usage import IDLE
from aliquot.selftest.ascend import rows
from aliquot.selftest.results import Verdict
from aliquot.selftest.signals import uninterrupted
from aliquot.vendors.ascend.catalog import Chip, Template
from aliquot.vendors.ascend.templates import TemplateRule

# The sizes in Huawei's tables are nominal. Some boards keep an eighth of a template's memory for the driver.
LEAST_PART_OF_MEMORY = 0.85


def placed_on_one_chip(device: Device, chip: Chip, template: Template) -> int:
    """Return how many of the template the scheduler would put on the chip."""
    rule = TemplateRule(chip)
    request = Request(
        device.kind, count=1, memory_mib=template.memory_mib, cores=chip.percent(template), template=template.name
    )
    used = IDLE
    count = 0
    while rule.check(device, used, request) is None:
        used = rule.add(used, rule.cost(rule.cut(device, request)))
        count += 1
    return count


def fill_chip(dcmi: Dcmi, npu: Npu, chip: Chip, template: Template, count: int) -> rows.Vnpus:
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
        if vnpu.memory_mib is None or vnpu.memory_mib < LEAST_PART_OF_MEMORY * template.memory_mib:
            return f"it has {vnpu.memory_mib or 'no'} MiB, and the catalog says {template.memory_mib}"
    return None
