"""Who holds which device, as the kubelet, the ledger or Slurm tells it."""

from typing import NamedTuple

from msgspec import Struct


class Owner(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """A container, or a user's job."""

    namespace: str = ""
    pod: str = ""
    container: str = ""
    user: str = ""
    job_id: str = ""
    slurm: bool = False

    def __str__(self) -> str:
        if self.pod:
            return f"{self.namespace}/{self.pod}/{self.container}"
        return f"{self.user} {'Slurm ' * self.slurm}job {self.job_id}".strip()


class Holding(Struct, frozen=True):
    owner: Owner
    device: str  # a UUID, nvidia<minor>, gpu<index> or npu<physical id>; then /gi<id> for a MIG instance
    whole: bool = False  # nobody else is given any of it
    memory_mib: int | None = None  # the limit
    cores: int | None = None  # the cap, in percent
    used_bytes: int | None = None  # as its limiter counts
    template: str | None = None
    vnpu: int | None = None
    replica: str | None = None  # its number, where another plugin offers a GPU several times
    position: int | None = None  # among its owner's devices


class PodDetails(Struct, frozen=True):
    uid: str
    container_id: str
    labels: dict[str, str]


class OwnerReport(NamedTuple):
    holdings: list[Holding]
    pids: dict[int, Owner]  # of the processes asked about, those that are this source's
    details: dict[Owner, PodDetails] = {}
    problems: dict[str, str | None] = {}  # by the name of what was asked; None where it answered
    complete: bool = True  # False if some of its owners' processes may have gone unrecognised
    leaders: dict[
        Owner, int
    ] = {}  # a process of each owner, by which an outer source can tell that it is one of its own
