"""Sets what one recording found beside what another did. No I/O."""

from typing import Literal

from msgspec import Struct

from aliquot.selftest.nvidia.recording import findings
from aliquot.selftest.nvidia.recording.findings import Finding
from aliquot.selftest.nvidia.recording.sample_model import of_samples
from aliquot.selftest.recording.file import Recording

_READERS = (
    of_samples,
    findings.of_memory,
    findings.of_caps,
    findings.of_time_slices,
    findings.of_calls,
    findings.of_frameworks,
    findings.of_kernel_names,
    findings.of_fields,
    findings.of_ascend,
)


class Compared(Struct, frozen=True):
    part: str
    subject: str
    status: Literal["same", "differs", "unmatched"]
    recorded: str
    other: str | None  # None if the other recording has nothing on the subject


def _findings(recording: Recording) -> dict[str, Finding]:
    by_subject = {}
    for read in _READERS:
        for finding in read(recording):
            by_subject[finding.subject] = finding
    return by_subject


def compare(recording: Recording, other: Recording) -> list[Compared]:
    theirs = _findings(other)
    compared = []
    for subject, ours in _findings(recording).items():
        if subject not in theirs:
            compared.append(Compared(ours.part, subject, "unmatched", str(ours), None))
            continue
        status: Literal["same", "differs"] = "same" if ours.is_like(theirs[subject]) else "differs"
        compared.append(Compared(ours.part, subject, status, str(ours), str(theirs[subject])))
    return compared
