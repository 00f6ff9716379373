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
    """Return the worst status of several verdicts. A failure has only the failures' details."""
    failed = [verdict for verdict in verdicts if verdict.status == "fail"]
    if failed:
        return Verdict("fail", _details(failed))
    if any(verdict.status == "skip" for verdict in verdicts):
        return Verdict("skip", _details(verdicts))
    return Verdict("pass", _details(verdicts))


def _details(verdicts: list[Verdict]) -> str:
    return "; ".join(verdict.detail for verdict in verdicts)
