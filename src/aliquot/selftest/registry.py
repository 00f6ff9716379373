"""The one table of selftests. `aliquot selftest --help` reads it, so a vendor's code is loaded only on demand."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from aliquot.selftest.ascend import names as ascend_names
from aliquot.selftest.nvidia import names as nvidia_names

if TYPE_CHECKING:
    from aliquot.selftest.base import VendorSelftest


class Entry(NamedTuple):
    checks: tuple[str, ...]
    parts: tuple[str, ...]  # of a recording
    load: Callable[[], "type[VendorSelftest[Any]]"]


def _load_nvidia() -> "type[VendorSelftest[Any]]":
    from aliquot.selftest.nvidia.selftest import NvidiaSelftest

    return NvidiaSelftest


def _load_ascend() -> "type[VendorSelftest[Any]]":
    from aliquot.selftest.ascend.selftest import AscendSelftest

    return AscendSelftest


# By the vendor's name. Checks run in this order, and parts are recorded in the opposite one. So the slowest vendor
# goes first here, and a recording that is cut short still has the others' parts.
SELFTESTS = {
    "nvidia": Entry(nvidia_names.CHECKS, nvidia_names.PARTS, _load_nvidia),
    "ascend": Entry(ascend_names.CHECKS, ascend_names.PARTS, _load_ascend),
}


def selftest_classes() -> "list[type[VendorSelftest[Any]]]":
    return [entry.load() for entry in SELFTESTS.values()]
