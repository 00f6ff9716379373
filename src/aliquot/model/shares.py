"""A device's use, divided among its owners. Unknown is None."""

from typing import NamedTuple

from msgspec import Struct

from aliquot.model.holding import Holding, Owner
from aliquot.model.readings import Missing


class ContainerUse(Struct, frozen=True):
    """One container's part of the use of a slice that several share."""

    container: str
    memory_used_bytes: int | None
    compute_used_ratio: float | None


class SliceUse(Struct, frozen=True):
    """Compute is a share of the whole device, from 0 to 1. The field names are keys of the page's JSON."""

    owner: Owner
    memory_used_bytes: int | None
    memory_limit_bytes: int | None
    compute_used_ratio: float | None
    compute_limit_ratio: float | None  # None too where there is no cap
    part: str = ""  # its partition's profile or template
    part_id: int | None = None  # that partition's id
    claim: str = ""  # as in Holding
    containers: tuple[ContainerUse, ...] = ()  # If several share it: `owner` is the first, and the use above is of all.
    memory_guaranteed_bytes: int | None = None  # of a slice that may borrow. The rest of its limit is a loan.


class Shares(NamedTuple):
    slices: tuple[SliceUse, ...]
    unowned_memory_bytes: int | None
    unowned_compute_ratio: float | None
    why_missing: Missing  # for the figures that are None
    holdings: tuple[Holding, ...]  # one for each slice
