"""Why a request doesn't fit on a device, in numbers."""

from enum import IntEnum, auto
from typing import NamedTuple


class Reason(IntEnum):
    """In the order checked, so that a later one came closer to fitting. HAMi's names, where it has one."""

    NodeSelectorMismatch = auto()
    NoSuchDevice = auto()
    NodeHasUnknownHolders = auto()
    NodeInsufficientCpu = auto()
    NodeInsufficientMemory = auto()
    CardNotHealth = auto()
    CardCordoned = auto()
    CardTypeMismatch = auto()
    CardUuidMismatch = auto()
    CardNotSliceable = auto()
    CardTimeSlicingExhausted = auto()
    CardInsufficientMemory = auto()
    CardInsufficientCore = auto()
    CardInsufficientAiCore = auto()
    CardInsufficientAiCpu = auto()
    CardInsufficientGroup = auto()
    ExclusiveDeviceAllocateConflict = auto()
    CardComputeUnitsExhausted = auto()
    CardModeConflict = auto()
    NodeInsufficientDevice = auto()
    NumaNotFit = auto()
    HccsCountNotAllowed = auto()
    HccsRingNotFit = auto()
    HccsPairsNotFit = auto()
    ResourceQuotaNotFit = auto()


class DeviceFitFailure(NamedTuple):
    """Why one device won't do. Of two misfits, the greater came closer."""

    reason: Reason
    free: int = 0
    need: int = 0
