"""The room that a waiting pod has been promised, and how the pod records that."""

from dataclasses import dataclass

import msgspec

from aliquot.kube.objects.injection import NOMINATION_ANNOTATION
from aliquot.placement.fleet import Allocation, Fleet
from aliquot.podspec.pod import Pod

NOMINATION_VERSION = 1


class NominationRecord(msgspec.Struct):
    """A nomination as its pod's annotation stores it, for the next leader to take up."""

    version: int
    node: str
    victims: frozenset[str]


@dataclass
class Nomination:
    pod: Pod
    allocation: Allocation
    victims: frozenset[str]  # the UIDs of the pods that have to be gone first
    since: float
    next_try: float = 0
    carried_out: bool = False  # It is recorded, and its victims have been told to go.
    free_since: float | None = None  # when its last victim was seen to be gone

    @property
    def node(self) -> str:
        return self.allocation.node

    def is_held(self, fleet: Fleet) -> bool:
        """Whether what its pod holds is the nominated room, and not slices that are about to be bound."""
        return fleet.allocations.get(self.pod.metadata.uid) is self.allocation

    def annotation(self) -> str:
        record = NominationRecord(NOMINATION_VERSION, self.node, self.victims)
        return msgspec.json.encode(record, order="deterministic").decode()


def read_nomination(pod: Pod) -> NominationRecord | None:
    """Return the pod's recorded nomination, if any. A pod with one that can't be read waits like any other."""
    try:
        record = msgspec.json.decode(pod.metadata.annotations[NOMINATION_ANNOTATION], type=NominationRecord)
    except (KeyError, msgspec.DecodeError, RecursionError):
        return None
    return record if record.version == NOMINATION_VERSION else None
