"""Who holds which device, as the kubelet, the ledger or Slurm tells it."""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from aliquot.model.grant import Slice

SHARED = "(shared)"  # in place of a container's name, where a figure is of several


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
        noun = "Slurm job" if self.slurm else "job"
        return f"{self.user} {noun} {self.job_id}".strip()


class Holding(Struct, frozen=True):
    """What one owner was given of one device."""

    owner: Owner
    device: str  # its UUID, or another name that its meter gives it, such as gpu0 or nvidia1/gi7
    whole: bool = False  # nobody else is given any of it
    memory_mib: int | None = None  # the limit
    cores: int | None = None  # the cap, in percent
    used_bytes: int | None = None  # as its limiter counts
    template: str | None = None
    partition_id: int | None = None  # of the partition that was made from the template
    replica: str | None = None  # its number, where another plugin offers a device several times
    position: int | None = None  # among its owner's devices
    start: int | None = None  # a MIG instance's first position, where `device` names only its GPU and profile
    claim: str = ""  # CLAIM.REQUEST, for a slice of a claim that the pod's author wrote
    sharers: tuple[Owner, ...] = ()  # the pod's other containers that use that same slice
    guaranteed_mib: int | None = None  # of a slice that may borrow: the part of its limit that can't be taken back
    is_soft: bool = False  # a share of an Ascend chip that a limiter holds

    @property
    def users(self) -> tuple[Owner, ...]:
        return (self.owner, *self.sharers)

    @property
    def joint_owner(self) -> Owner:
        """Whose the figures of the whole slice are."""
        return replace(self.owner, container=SHARED) if self.sharers else self.owner


def holding_of_slice(owner: Owner, piece: Slice, *, whole: bool) -> Holding:
    """Return a granted slice at the size that is in force."""
    may_borrow = piece.ceiling_mib or piece.borrowed_mib
    return Holding(
        owner,
        piece.id,
        whole=whole,
        memory_mib=piece.memory_mib,
        cores=piece.cores,
        template=piece.template,
        guaranteed_mib=piece.guaranteed_mib if may_borrow else None,
        is_soft=piece.mode == "soft",
    )


def instances_name(gpu: str, profile: str) -> str:
    """Return the name that all of a GPU's MIG instances of one profile have. Their ids are unknown to a grant."""
    return f"{gpu}/{profile}"


class PodDetails(Struct, frozen=True):
    uid: str
    container_id: str
    labels: dict[str, str]


class OwnerReport(NamedTuple):
    """One source's answer to who holds what, and whose some processes are."""

    holdings: list[Holding]
    pids: dict[int, Owner]  # of the processes asked about, those that are this source's
    details: dict[Owner, PodDetails] = {}
    problems: dict[str, str | None] = {}  # by the name of what was asked; None where it answered
    complete: bool = True  # False if some of its owners' processes may have gone unrecognised
    # A process of each owner, by which an outer source can tell that the owner runs inside one of its own.
    leaders: dict[Owner, int] = {}
    names: dict[Owner, str] = {}  # what users called their jobs
