"""Takes lent memory back for those who are guaranteed it. No I/O.

Every borrower on the device first yields what it doesn't hold. Only if that is too little is any of them evicted.
"""

from collections import Counter
from collections.abc import Collection, Sequence

from aliquot.kube.scheduler.resizes.loans import Loans
from aliquot.kube.scheduler.resizes.pods import ResizingPod, ResizingPods
from aliquot.placement.defrag.pinned import devices_of
from aliquot.placement.fleet import Fleet, charge

# A borrower that hasn't yielded by then is taken to hold it all. Its node's agent may be away, or it may have made its
# own pod impossible to change.
YIELD_S = 15
# A victim that is still there by then is not counted on, so other borrowers may have to go. A policy may bar its
# eviction, or it was already ending: a kubelet doesn't shorten a grace period that has begun.
LEAVE_S = 60


def ask_to_yield(pods: Sequence[ResizingPod], device_ids: Collection[str], since: float, now: float) -> bool:
    """Have each of these pods yield its loans of the devices, once after `since`. Return whether all have."""
    have_yielded = True
    for resizing in pods:
        for grant in resizing.set_aside():
            if not any(piece.borrowed_mib and piece.id in device_ids for piece in grant.slices):
                continue
            asked = resizing.asked_to_yield.get(grant.container)
            if asked is None or asked < since:
                resizing.asked_to_yield[grant.container] = now
                resizing.must_yield.add(grant.container)
            if not resizing.is_settled:
                have_yielded = False
    return have_yielded


class Recall:
    def __init__(self, fleet: Fleet, pods: ResizingPods, loans: Loans) -> None:
        self._fleet = fleet
        self._pods = pods
        self._loans = loans
        self._owed_since: dict[str, dict[str, float]] = {}  # by node, and then by device

    def look_at(self, node: str) -> None:
        """Take note that more may be guaranteed on the node than its borrowers leave."""
        if self._pods.on(node):
            self._owed_since.setdefault(node, {})

    def victims(self, now: float) -> list[ResizingPod]:
        """Have borrowers yield where memory is owed. Return those that are to be evicted, each only once."""
        victims = []
        for node, earlier in list(self._owed_since.items()):
            owed = self._loans.owed_mib(node)
            if not owed:
                del self._owed_since[node]
                continue
            self._owed_since[node] = {device_id: earlier.get(device_id, now) for device_id in owed}
            victims += self._victims_on(node, owed, now)
        return victims

    def confirm(self, victim: ResizingPod) -> bool:
        """Return whether a victim still has a loan that is owed, and otherwise spare it. An eviction can be delayed."""
        if self._pods.by_uid.get(victim.uid) is not victim:
            return False
        owed = self._loans.owed_mib(victim.node)
        victim.is_evicted = bool(owed & victim.lent_mib(self._fleet.rules))
        return victim.is_evicted

    def _victims_on(self, node: str, owed: Counter[str], now: float) -> list[ResizingPod]:
        staying = [each for each in self._pods.on(node) if not (each.is_evicted or self._owes_only_itself(each))]
        for resizing in self._pods.on(node):
            if resizing.is_evicted and now - resizing.evicted_at < LEAVE_S:
                owed = owed - self._freed_by(resizing)

        overdue: Counter[str] = Counter()
        for device_id, owed_mib in owed.items():
            since = self._owed_since[node][device_id]
            have_yielded = ask_to_yield(staying, [device_id], since, now)
            if have_yielded or now - since > YIELD_S:
                overdue[device_id] = owed_mib

        victims = self._fewest(staying, overdue)
        for victim in victims:
            victim.is_evicted = True
            victim.evicted_at = now
        return victims

    def _owes_only_itself(self, borrower: ResizingPod) -> bool:
        """Whether its own resize is all that waits for its loans. That must not be the end of the pod."""
        if not borrower.awaited_growth():
            return False
        awaited = {id for allocation in self._loans.arriving_on(borrower.node) for id in devices_of(allocation)}
        for other in self._pods.on(borrower.node):
            if other is not borrower:
                awaited.update(piece.id for piece in other.awaited_growth())
        return awaited.isdisjoint(borrower.lent_mib(self._fleet.rules))

    def _fewest(self, pods: Sequence[ResizingPod], owed: Counter[str]) -> list[ResizingPod]:
        """Return borrowers whose leaving frees what is owed, of which none could be spared."""
        chosen = []
        freed: Counter[str] = Counter()
        for borrower in sorted(pods, key=self._eviction_order):
            lent = borrower.lent_mib(self._fleet.rules)
            if any(lent[device_id] for device_id in owed - freed):
                chosen.append(borrower)
                freed += self._freed_by(borrower)
        if owed - freed:
            return []  # They would be evicted in vain.
        for borrower in chosen[::-1]:
            without = freed - self._freed_by(borrower)
            if not owed - without:
                chosen.remove(borrower)
                freed = without
        return chosen

    def _eviction_order(self, borrower: ResizingPod) -> tuple[bool, int, int]:
        """One that is leaving anyway goes first. Then, as in a kubelet, the lowest priority and the largest loan."""
        is_staying = borrower.pod.metadata.deletion_timestamp is None
        return is_staying, borrower.pod.spec.priority, -borrower.lent_mib(self._fleet.rules).total()

    def _freed_by(self, borrower: ResizingPod) -> Counter[str]:
        held = charge(borrower.set_aside(), self._fleet.rules)
        return Counter({device_id: usage.memory_mib for device_id, usage in held.items()})
