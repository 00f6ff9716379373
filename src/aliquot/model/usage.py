"""How much of one device is taken."""

from operator import add, sub
from typing import NamedTuple


class Usage(NamedTuple):
    slots: int = 0
    memory_mib: int = 0
    cores: int = 0
    ai_cores: int = 0
    ai_cpus: int = 0
    groups: int = 0  # core groups that a vNPU has to itself
    halves: int = 0  # one-core vNPUs, which share a group in twos
    # The most groups that those can be occupying. The driver pairs them in the order they start, which we
    # don't see, so one that leaves may free no group: this only falls when there are fewer halves than groups.
    half_groups: int = 0
    # How an Ascend chip is held. One pod may hold it both ways, in its init container and then in another.
    wholes: int = 0
    vnpus: int = 0

    def plus(self, other: "Usage") -> "Usage":
        total = Usage._make(map(add, self, other))
        return total._replace(half_groups=max(self.half_groups, (total.halves + 1) // 2)) if total.halves else total

    def minus(self, other: "Usage") -> "Usage":
        rest = Usage._make(map(sub, self, other))
        return rest._replace(half_groups=min(self.half_groups, rest.halves)) if self.halves else rest

    def peak(self, other: "Usage") -> "Usage":
        return Usage(*map(max, self, other))


IDLE = Usage()
