"""Decides the next write for each pod that is being resized. No I/O.

    a request or a wish --> proposed --(no loan is in the way)--> written as a step --(the agent's report)--> served
             |                  |
             +------------------+--(no room, or the loans don't come back)--> served with a refusal

Growth is set aside from the moment it is proposed, and what a shrink gives up is freed only when the watch shows the
new grant. A proposal is never dropped while a write that carries it could still succeed.
"""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.kube.objects.resizes import Request, Step, Wish
from aliquot.kube.scheduler.bound_pods import BoundPods
from aliquot.kube.scheduler.notices import Event
from aliquot.kube.scheduler.resizes import writes
from aliquot.kube.scheduler.resizes.accounts import LoanAccounts
from aliquot.kube.scheduler.resizes.loans import Loans
from aliquot.kube.scheduler.resizes.planning import Planner, trial_step, yielding_step
from aliquot.kube.scheduler.resizes.pods import ResizingPod, ResizingPods, Write
from aliquot.kube.scheduler.resizes.recall import Recall, ask_to_yield
from aliquot.model.device import INVENTORY_ANNOTATION, agent_resizes
from aliquot.model.grant import Grant
from aliquot.model.resize import Refusal, ResizeRefusedError
from aliquot.placement.fleet import Allocation, Fleet
from aliquot.podspec.pod import Metadata, Pod

RECALL_S = 45  # how long growth waits for lent memory: enough for a borrower that doesn't yield to be evicted
_NEIGHBOURS_S = 2  # how long a wish waits for other borrowers to yield. Its allocation waits for 5.
_YIELDED_LATELY_S = 2  # Nobody is asked to yield for a wish more often, since that costs three writes.
_PAUSE_S = 10


class Resizer:
    def __init__(
        self,
        config: Config,
        fleet: Fleet,
        bound_pods: BoundPods,
        arriving: Callable[[], Iterable[Allocation]],
        recount: Callable[[Pod], None],
    ) -> None:
        """`recount` takes a bound pod in again, which makes the fleet hold what `pod_bound` returns."""
        self.pods = ResizingPods()
        self.loans = Loans(fleet, bound_pods, self.pods, arriving)
        self.recall = Recall(fleet, self.pods, self.loans)
        self.on_change: Callable[[], None] = lambda: None
        self._accounts = LoanAccounts(fleet)
        self._planner = Planner(config, fleet, self.loans, self._accounts)
        self._recount = recount
        self._events: list[Event] = []

    # The watches

    def pod_bound(self, pod: Pod, held: tuple[Grant, ...] | None) -> tuple[Grant, ...] | None:
        """Return what the fleet is to hold for a pod that holds this by its own record. None is for unknown devices."""
        if held is None:
            self.pod_removed(pod.metadata.uid)
            return None
        resizing = self.pods.pod_bound(pod)
        self.recall.look_at(pod.spec.node_name)
        if resizing is None:
            self._accounts.refund(pod.metadata.uid)
            return held
        self._accounts.charge(resizing)
        if resizing.has_work:
            self.on_change()
        if resizing.proposal is None:
            return held
        return tuple(grant.guaranteed() for grant in resizing.set_aside())

    def pod_removed(self, uid: str) -> None:
        self.pods.remove(uid)
        self._accounts.refund(uid)

    def node_changed(self, node: Metadata) -> None:
        for resizing in self.pods.on(node.name):
            self._accounts.charge(resizing)  # A team's share depends on the size of the device.
        if agent_resizes(node.annotations.get(INVENTORY_ANNOTATION, "")):
            self._planner.able_nodes.add(node.name)
        else:
            self.node_deleted(node.name)

    def node_deleted(self, name: str) -> None:
        self._planner.able_nodes.discard(name)

    def may_grow(self) -> dict[str, Pod]:
        """Return, by UID, the pods on which an earlier leader could be writing a step."""
        return {each.uid: each.pod for each in self.pods if each.request or each.wish}

    # The keeper

    def next_writes(self, now: float) -> list[Write]:
        """Return the writes that have become due. Each is to be sent until its outcome is certain."""
        due = []
        for resizing in self.pods:
            if resizing.has_work and resizing.write is None and now >= resizing.paused_until:
                resizing.write = self._next_write(resizing, now)
                if resizing.write:
                    due.append(resizing.write)
        return due

    def is_awaited(self, write: Write) -> bool:
        resizing = self.pods.by_uid.get(write.pod.uid)
        return resizing is not None and resizing.write is write

    def write_refused(self, write: Write, now: float) -> None:
        """Call this only if the write is certain never to succeed, and would be refused again."""
        if self.is_awaited(write):
            resizing = self.pods.by_uid[write.pod.uid]
            resizing.write = None
            resizing.paused_until = now + _PAUSE_S
            self._propose(resizing, None)

    def take_events(self) -> list[Event]:
        events = self._events
        self._events = []
        return events

    # One pod

    def _next_write(self, resizing: ResizingPod, now: float) -> Write | None:
        self._tell_of_problem(resizing)
        if step := resizing.record.step:
            report = resizing.report
            if report is None or report.step != step.number:
                return None
            return writes.finishing(resizing, step, report, self._planner.devices_of(resizing.node), now)
        if resizing.must_yield:
            # This comes first, even in the place of growth that waits: others wait for it.
            self._propose_yielding(resizing)
        refusal = None if resizing.proposal else self._propose_next(resizing, now)
        if resizing.proposal is None:
            return refusal
        return self._begin(resizing, resizing.proposal, now)

    def _propose(self, resizing: ResizingPod, step: Step | None) -> None:
        resizing.proposal = step
        self._recount(resizing.pod)

    def _propose_yielding(self, resizing: ResizingPod) -> None:
        if resizing.proposal and resizing.proposal.yielding:
            return
        if resizing.proposal and not resizing.awaited_growth():
            self._propose(resizing, None)  # It may be a loan of the very memory that is wanted, so it is decided anew.
        grant = resizing.grant_of(resizing.must_yield.pop())
        if grant and any(piece.borrowed_mib for piece in grant.slices):
            guarantees_mib = [piece.guaranteed_mib for piece in grant.slices]
            self._propose(resizing, yielding_step(resizing, grant, guarantees_mib))

    def _propose_next(self, resizing: ResizingPod, now: float) -> Write | None:
        """Propose a step for its wish, for which an allocation waits, or for its request. Return any refusal."""
        if resizing.wish:
            return self._propose_for_wish(resizing, resizing.wish, now)
        if resizing.request:
            return self._propose_for_request(resizing, resizing.request, now)
        return None

    def _propose_for_request(self, resizing: ResizingPod, request: Request, now: float) -> Write | None:
        try:
            self._propose(resizing, self._planner.for_request(resizing, request))
        except ResizeRefusedError as error:
            return writes.refusing(resizing, request.id, None, error.refusal, now)
        return None

    def _propose_for_wish(self, resizing: ResizingPod, wish: Wish, now: float) -> Write | None:
        try:
            self._propose(resizing, self._planner.for_wish(resizing, wish))
        except ResizeRefusedError as error:
            if error.refusal.cause == "no-room" and self._waits_for_neighbours(resizing, wish, now):
                return None
            return writes.refusing(resizing, None, wish.number, error.refusal, now)
        return None

    def _waits_for_neighbours(self, resizing: ResizingPod, wish: Wish, now: float) -> bool:
        """Have the other borrowers on its devices yield what they don't hold. Return whether any has yet to."""
        grant = resizing.grant_of(wish.container)
        device_ids = [piece.id for piece in grant.slices] if grant else []
        since = _waiting_since(resizing, now)
        neighbours = [other for other in self.pods.on(resizing.node) if other is not resizing and not other.is_evicted]
        have_yielded = ask_to_yield(neighbours, device_ids, since - _YIELDED_LATELY_S, now)
        return not have_yielded and now - since < _NEIGHBOURS_S

    def _begin(self, resizing: ResizingPod, step: Step, now: float) -> Write | None:
        """Write the step, once any lent memory that its guarantee grows into has come back."""
        grant = resizing.grant_of(step.container)
        growth = resizing.awaited_growth()
        if grant is None or self.loans.is_clear(Allocation(resizing.node, (replace(grant, slices=growth),))):
            return writes.beginning(resizing, step)
        if step.request is not None and step.container not in resizing.passed_trial:
            # Nobody is evicted for a limiter that would refuse any size. One that has wished is known to take it.
            trial = trial_step(resizing, grant, step.request)
            self._propose(resizing, trial)
            return writes.beginning(resizing, trial)
        since = _waiting_since(resizing, now)
        ask_to_yield([resizing], [piece.id for piece in growth], since, now)  # Its other containers may borrow.
        self.recall.look_at(resizing.node)
        if now - since < RECALL_S:
            return None
        self._propose(resizing, None)
        refusal = Refusal("no-room", "the memory is lent to an elastic container, which has not given it back.")
        return writes.refusing(resizing, step.request, step.wish, refusal, now)

    def _tell_of_problem(self, resizing: ResizingPod) -> None:
        """A request that can't be read has no id to be answered by."""
        if resizing.problem and resizing.problem != resizing.told_problem:
            self._events.append(Event(resizing.pod.metadata, "ResizeRefused", resizing.problem, is_warning=True))
        resizing.told_problem = resizing.problem


def _waiting_since(resizing: ResizingPod, now: float) -> float:
    if resizing.waiting_since is None:
        resizing.waiting_since = now
    return resizing.waiting_since
