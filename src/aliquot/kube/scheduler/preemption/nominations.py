"""The room that a waiting pod has been promised, and how the pod records that."""

from dataclasses import dataclass

import msgspec

from aliquot.kube.objects.injection import CLAIM_ANNOTATION
from aliquot.placement.fleet import Allocation, Fleet
from aliquot.podspec.pod import Pod

CLAIM_VERSION = 1


class Recorded(msgspec.Struct):
    version: int
    node: str
    victims: frozenset[str]


@dataclass
class Nomination:
    pod: Pod
    holding: Allocation
    victims: frozenset[str]  # the UIDs of the pods that have to be gone first
    since: float
    next_try: float = 0
    carried_out: bool = False  # it is recorded, and its victims have been told to go
    free_since: float | None = None

    def is_idle(self, fleet: Fleet) -> bool:
        """Whether what its pod holds is the claim, and not slices that are about to be bound."""
        return fleet.allocations.get(self.pod.metadata.uid) is self.holding

    def annotation(self) -> str:
        return msgspec.json.encode(
            Recorded(CLAIM_VERSION, self.holding.node, self.victims), order="deterministic"
        ).decode()


def read_claim(pod: Pod) -> Recorded | None:
    """None too for one that can't be read: the pod then waits like any other."""
    try:
        recorded = msgspec.json.decode(pod.metadata.annotations[CLAIM_ANNOTATION], type=Recorded)
    except (KeyError, msgspec.DecodeError, RecursionError):
        return None
    return recorded if recorded.version == CLAIM_VERSION else None
