"""The devices, what pods ask of them, and what that takes."""

from typing import NamedTuple

from benchmarks.faults.audit.mig import PROFILES, profile_for

MIG_MODEL = "A100-MIG"
# How a pod asks: by limits, by limits that only a device plugin may serve, or by a claim that its author wrote.
LIMITS, PLUGIN_ONLY, TEMPLATE, CLAIM = "limits", "plugin only", "template", "claim"
WRITTEN = (TEMPLATE, CLAIM)


class Use(NamedTuple):
    slots: int = 0
    memory_mib: int = 0
    cores: int = 0  # percent of a GPU, or AI cores
    ai_cpus: int = 0


# Written out from HAMi 2.10's device configuration and the cards' sizes. Templates are smallest first.
# The 910B2's vir03_1c_8g is left out, since Huawei's driver refuses it.
CAPACITY = {
    "A10": Use(10, 24576, 100),
    "A100": Use(10, 81920, 100),
    "A100-40GB": Use(10, 40960, 100),
    MIG_MODEL: Use(7, 80384, 100),
    "Ascend910B2": Use(8, 65536, 24, 6),
    "Ascend910B3": Use(4, 65536, 20, 7),
    "Ascend310P": Use(7, 21527, 8, 7),
}
DRIVERS_MIB = 767  # the most that the driver of any of these GPUs keeps for itself
NEVER_LENT_MIB = 1024  # of each device, as docs/resize.md says
TEMPLATES = {
    "Ascend910B2": {"vir06_1c_16g": Use(1, 16384, 6, 1), "vir12_3c_32g": Use(1, 32768, 12, 3)},
    "Ascend910B3": {"vir05_1c_16g": Use(1, 16384, 5, 1), "vir10_3c_32g": Use(1, 32768, 10, 3)},
    "Ascend310P": {"vir01": Use(1, 3072, 1, 1), "vir02": Use(1, 6144, 2, 2), "vir04": Use(1, 12288, 4, 4)},
}


class Device(NamedTuple):
    id: str
    node: str
    pool: str
    model: str
    dra: bool = False  # whether its node uses DRA

    @property
    def kind(self):
        return self.model if self.model in TEMPLATES else "nvidia"

    @property
    def is_mig(self):
        return self.model == MIG_MODEL

    def can_deliver(self, delivery):
        return delivery != PLUGIN_ONLY if self.dra else delivery not in WRITTEN


class Ask(NamedTuple):
    """One container's request, as its author wrote it. No memory means whole devices."""

    kind: str
    count: int = 1
    memory_mib: int = 0
    cores: int = 0
    percentage: int = 0
    container: str = "main"
    init: bool = False
    lasting: bool = False  # In a pod with a claim, an init container's vNPU is there until the pod ends.

    @property
    def ends_early(self):
        return self.init and not self.lasting


class Job(NamedTuple):
    pool: str
    asks: tuple[Ask, ...]
    only: str | None = None  # the one device that it accepts
    priority: int = 0
    namespace: str = "default"
    gang: str | None = None  # All of a gang's members have the same Job.
    size: int = 1  # of its gang
    guarded: bool = False  # by the disruption budget
    delivery: str = LIMITS
    # These three are about its first container, which is resized only if it runs a program that allocates.
    program: bool = False
    ceiling_mib: int = 0
    cut_from_mib: int = 0

    @property
    def kind(self):
        return self.asks[0].kind


def total(uses):
    return Use(*map(sum, zip(*uses, strict=True)))


def within(use, device):
    return all(used <= most for used, most in zip(use, CAPACITY[device.model], strict=True))


def cut(ask, device):
    """The template that a request calls for on a device, and what it takes of the device."""
    whole = CAPACITY[device.model]
    if device.is_mig:
        name = profile_for(ask)
        return name, Use(1, PROFILES[name].memory_mib, PROFILES[name].cores)
    if device.kind == "nvidia":
        memory_mib = ask.memory_mib or whole.memory_mib * ask.percentage // 100
        return None, Use(1, memory_mib, ask.cores) if memory_mib else whole
    covering = (item for item in TEMPLATES[device.model].items() if 0 < ask.memory_mib <= item[1].memory_mib)
    return next(covering, (None, whole))


def charge(placed):
    """On each device, the larger of the containers' sum and of each init container. Takes (ask, device) pairs."""
    charged = {}
    for device in {device for _, device in placed}:
        here = [(ask.ends_early, cut(ask, device)[1]) for ask, other in placed if other == device]
        phases = [total(use for init, use in here if not init), *(use for init, use in here if init)]
        charged[device] = Use(*map(max, zip(*phases, strict=True)))
    return charged


def admits(device, held, more):
    """Whether a device is sure to have room for more, beside the uses that it holds."""
    if not within(total([*held, more]), device):
        return False
    if device.kind == "nvidia":
        return total(held).cores < 100 and not (held and more.cores == 100)
    if device.model == "Ascend310P" and more.cores > 1:
        # Cores come in four groups of two, and nobody is told which one-core vNPUs share a group.
        return sum((use.cores + 1) // 2 for use in [*held, more]) <= 4
    return True
