"""The outcome of one of `aliquot doctor`'s checks."""

from typing import Literal, NamedTuple


class Check(NamedTuple):
    name: str
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    fix: str = ""
