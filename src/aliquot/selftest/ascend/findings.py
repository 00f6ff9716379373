"""Boils the chips' rows down to a few figures, which can be set beside another recording's. No I/O."""

from collections.abc import Iterator

from aliquot.selftest.ascend import rows
from aliquot.selftest.ascend.names import VNPUS_PART
from aliquot.selftest.recording.contents import Recording
from aliquot.selftest.recording.finding import Finding


def of_chips(recording: Recording) -> Iterator[Finding]:
    one_of_each_name = {chip.name: chip for chip in recording.all(rows.Chip)}
    for chip in one_of_each_name.values():
        sizes = {"AI cores": chip.ai_cores, "AI CPUs": chip.ai_cpus, "MiB": chip.memory_mib}
        for what, number in sizes.items():
            value = "unknown" if number is None else number
            yield Finding(VNPUS_PART, f"the {what} of a {chip.name}", value, factor=1.01)
    for row in recording.all(rows.Vnpus):
        vnpus = f"{row.template} on an {row.chip}"
        yield Finding(VNPUS_PART, f"how many {vnpus} were made", f"{len(row.made)} of {row.asked}")
        if row.made:
            yield Finding(VNPUS_PART, f"the AI cores of a {vnpus}", row.made[0].ai_cores)
            memory_mib = row.made[0].memory_mib or "unknown"
            yield Finding(VNPUS_PART, f"the memory of a {vnpus}", memory_mib, " MiB", factor=1.01)
