"""What a check comes to."""

from typing import Literal, NamedTuple

from msgspec import Struct

from aliquot.support.errors import AliquotError

REPORT_VERSION = 1

Status = Literal["pass", "fail", "skip"]


class Verdict(NamedTuple):
    status: Status
    detail: str


class Check(Struct, frozen=True):
    name: str
    status: Status
    detail: str


class CannotLookError(AliquotError):
    """Something other than Aliquot or the driver keeps a check from being made. It is skipped."""


class DisturbedError(AliquotError):
    """Someone else has started to use a device, so the selftest has to leave it at once."""

    exit_status = 2


def judged(is_right: bool, detail: str) -> Verdict:
    return Verdict("pass" if is_right else "fail", detail)


def combined(verdicts: list[Verdict]) -> Verdict:
    """The worst of several, with the details of those that are as bad."""
    statuses = {verdict.status for verdict in verdicts}
    worst: Status = "fail" if "fail" in statuses else "skip" if "skip" in statuses else "pass"
    shown = [verdict for verdict in verdicts if worst != "fail" or verdict.status == "fail"]
    return Verdict(worst, "; ".join(verdict.detail for verdict in shown))
