"""Sets what one recording found beside what another did. No I/O."""

from typing import Literal

from msgspec import Struct

from aliquot.selftest.recording.contents import Recording
from aliquot.selftest.recording.finding import Finding, Headline
from aliquot.selftest.registry import selftest_classes


class Compared(Struct, frozen=True):
    part: str
    subject: str
    status: Literal["same", "differs", "unmatched"]
    recorded: str
    other: str | None  # None if the other recording has nothing on the subject


def _findings(recording: Recording) -> dict[str, Finding]:
    by_subject = {}
    for selftest_class in selftest_classes():
        for finding in selftest_class.findings(recording):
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


def headlines(recording: Recording) -> list[Headline]:
    found: list[Headline] = []
    for selftest_class in selftest_classes():
        found += selftest_class.headlines(recording)
    return found
