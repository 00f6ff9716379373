"""Keeps the pleas of pods that fit nowhere, and the room that is made for each until it is bound. No I/O.

A claim's slices are held on top of its victims', so nobody else is offered either. They are never bound as they
stand: the pod is fitted afresh.
"""

import math
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from aliquot.kube.objects.budgets import Budgets
from aliquot.kube.objects.nodes import NodeObject
from aliquot.kube.objects.quotas import account_of
from aliquot.kube.scheduler.bound_pods import BoundPod, Residents
from aliquot.kube.scheduler.preemption.evaluator import PreemptionEvaluator, Preemptor
from aliquot.kube.scheduler.preemption.nominations import Nomination
from aliquot.kube.scheduler.unschedulable import UnschedulablePods
from aliquot.model.request import JobRequest
from aliquot.placement.fleet import Allocation
from aliquot.placement.placer import Placer
from aliquot.placement.search import Fit, fit
from aliquot.podspec.pod import Metadata, Pod

GATHER_S = 0.25  # for kube-scheduler to follow its filter call with the nodes that lack CPU or memory
KEEP_S = 30  # how long freed room waits for its pod
SPARE_S = 30  # how long a pod is left alone after its eviction was refused
REVIEW_S = 2
GIVE_UP_S = 20  # how long a claim is tried while the API server gives no clear answer


class Preemption:
    def __init__(self, placer: Placer, residents: Residents, waiting: UnschedulablePods) -> None:
        self.claims: dict[str, Nomination] = {}
        self.budgets = Budgets()
        self.lowest_priority: float = math.inf  # of any device pod seen
        self._fleet, self._residents, self._waiting, self._placer = placer.fleet, residents, waiting, placer
        self._pleas: dict[str, Preemptor] = {}
        self._thwarted: dict[str, Preemptor] = {}
        self._changed: set[str] = set()
        self._dropped: list[Metadata] = []
        self._reviewed = (-math.inf, 0)
        self._eased = False
        self._victims = PreemptionEvaluator(placer, residents, self.budgets, self.claims)

    def ask(self, pod: Pod, demand: JobRequest, now: float, nodes: frozenset[str]) -> None:
        if pod.spec.priority > self.lowest_priority and self._may_preempt(pod):
            self._plea(pod, demand, now).nodes = nodes

    def offer(self, pod: Pod, demand: JobRequest, now: float, offers: Mapping[str, frozenset[str]]) -> None:
        if self._may_preempt(pod):
            self._plea(pod, demand, now).offers = offers

    def withdraw(self, uid: str) -> None:
        """What kube-scheduler said of the pod's nodes no longer holds."""
        self._pleas.pop(uid, None)
        self._thwarted.pop(uid, None)

    def pods(self, before: float) -> set[str]:
        pleas = (*self._pleas.values(), *self._thwarted.values())
        return {*self.claims, *(plea.pod.metadata.uid for plea in pleas if plea.since < before)}

    def node_changed(self, node: NodeObject) -> None:
        name = node.metadata.name
        self._victims.node_changed(node)
        for claim in [claim for claim in self.claims.values() if claim.holding.node == name]:
            if not self._victims.admits(name, claim.pod):
                self.drop(claim)

    def tenants_changed(self, node: str) -> None:
        if self._thwarted:
            self._changed.add(node)

    def quota_changed(self, namespace: str) -> None:
        self._eased |= any(plea.pod.metadata.namespace == namespace for plea in self._thwarted.values())

    def claim(self, pod: Pod, demand: JobRequest, node: str, victims: frozenset[str], now: float) -> Nomination | None:
        """Checked against the present, since it may have been planned a while ago, or by an earlier leader."""
        there = victims & self._residents.on(node)
        state = self._fleet.state(node).without(self._victims.tenant(uid).allocation for uid in there)
        result = fit(state, self._fleet.quotas.limited(demand, account_of(pod)), self._placer.policy)
        outranks = all(
            self._residents[uid].leaving or self._residents[uid].priority < pod.spec.priority for uid in there
        )
        if not (isinstance(result, Fit) and outranks and self._victims.admits(node, pod)):
            self._dropped.append(pod.metadata)
            return None
        holding = replace(result.allocation, account=account_of(pod))
        self.claims[pod.metadata.uid] = Nomination(pod, holding, victims, now)
        self._fleet.hold(pod.metadata.uid, holding)
        return self.claims[pod.metadata.uid]

    async def next_claim(self, now: float) -> Nomination | None:
        """One whose victims are now to be evicted. It is returned again until it is carried out or dropped."""
        for claim in [claim for claim in self.claims.values() if not claim.carried_out and claim.next_try <= now]:
            if now - claim.since <= GIVE_UP_S:
                return claim
            self.give_up(claim, self.to_evict(claim), now)
        due = [plea for plea in self._pleas.values() if now - plea.since >= GATHER_S]
        if not due:
            await self._review(now)
            return None
        plea = min(due, key=lambda each: (-each.pod.spec.priority, each.since))
        eviction = await self._victims.plan(plea, {*plea.nodes, *plea.offers})
        if self._pleas.get(uid := plea.pod.metadata.uid) is not plea:
            return None
        if eviction is None:
            for alike in [each for each in due if each.likeness() == plea.likeness()]:
                if self._pleas.get(alike.pod.metadata.uid) is alike:
                    self._thwarted[alike.pod.metadata.uid] = self._pleas.pop(alike.pod.metadata.uid)
            return None
        del self._pleas[uid]
        if self._fits_as_things_are(plea):
            self._dropped.append(plea.pod.metadata)
            return None
        for tenant in eviction.awaited:
            if tenant.id in self.claims:
                self.drop(self.claims[tenant.id])
        victims = frozenset(t.id for t in (*eviction.victims, *eviction.awaited) if t.id in self._residents)
        # Those that only kube-scheduler knows to be in the way, and that are leaving already.
        victims |= plea.offers.get(eviction.allocation.node, frozenset())
        return self.claim(plea.pod, plea.demand, eviction.allocation.node, victims, now)

    def siblings(self, claim: Nomination) -> list[Allocation]:
        """Other claims on its node whose room is still held by their victims, and so would count twice."""
        others = (
            each for each in self.claims.values() if each is not claim and each.holding.node == claim.holding.node
        )
        return [each.holding for each in others if each.is_idle(self._fleet) and self.awaited(each)]

    def to_evict(self, claim: Nomination) -> dict[str, BoundPod]:
        there = {uid: self._residents[uid] for uid in sorted(claim.victims) if uid in self._residents}
        return {uid: resident for uid, resident in there.items() if not resident.leaving}

    def still_wants(self, claim: Nomination) -> bool:
        """False once its pod has gone, or found other room."""
        return self.claims.get(claim.pod.metadata.uid) is claim and claim.is_idle(self._fleet)

    def evicted(self, uid: str) -> None:
        """The watch will say so too, but maybe not before the next pod's turn."""
        if resident := self._residents.get(uid):
            self._residents[uid] = replace(resident, leaving=True)
            if budget := self._victims.tenant(uid).budget:
                self.budgets.allowed[budget] -= 1

    def give_up(self, claim: Nomination, spared: Iterable[str], now: float) -> None:
        """The next claim will name other victims."""
        self._victims.spare(spared, now + SPARE_S)
        self.drop(claim)

    def awaited(self, claim: Nomination) -> int:
        return sum(uid in self._residents for uid in claim.victims)

    def drop(self, claim: Nomination) -> None:
        uid = claim.pod.metadata.uid
        if self.claims.get(uid) is claim:
            del self.claims[uid]
            self._dropped.append(claim.pod.metadata)
            if claim.is_idle(self._fleet):
                self._fleet.release(uid)
                self._waiting.released(claim.holding)

    def to_wake(self, now: float) -> list[Metadata]:
        """Those whose victims have just gone."""
        woken = []
        for claim in list(self.claims.values()):
            if not self._fleet.state(claim.holding.node).node.devices:
                self.drop(claim)
            elif claim.free_since is None and not self.awaited(claim):
                claim.free_since = now
                woken.append(claim.pod.metadata)
            elif claim.free_since is not None and now - claim.free_since > KEEP_S:
                self.drop(claim)
        return woken

    def to_start_over(self) -> list[Metadata]:
        """Pods to wake with no claim recorded, so that kube-scheduler says afresh where they could run."""
        dropped, self._dropped = self._dropped, []
        return dropped

    def _may_preempt(self, pod: Pod) -> bool:
        return pod.spec.preemption_policy != "Never" and pod.metadata.uid not in self.claims

    def _plea(self, pod: Pod, demand: JobRequest, now: float) -> Preemptor:
        self._thwarted.pop(pod.metadata.uid, None)
        plea = self._pleas.get(pod.metadata.uid)
        if plea is None or now - plea.since > GATHER_S:
            plea = self._pleas[pod.metadata.uid] = Preemptor(pod, demand, now)
        return plea

    def _fits_as_things_are(self, plea: Preemptor) -> bool:
        demand = self._fleet.quotas.limited(plea.demand, account_of(plea.pod))
        return self._placer.place(demand, plea.nodes) is not None

    async def _review(self, now: float) -> None:
        """Send back to kube-scheduler the pods for which evicting has become enough, or allowed."""
        when, budgets = self._reviewed
        if now - when < REVIEW_S:
            return
        fewer_spared = self._victims.stop_sparing(now)
        anywhere = self._eased or budgets != self.budgets.version or fewer_spared
        changed, self._changed = self._changed, set()
        self._eased, self._reviewed = False, (now, self.budgets.version)
        hopeless: list[object] = []
        for uid, plea in list(self._thwarted.items()) if anywhere or changed else ():
            if plea.likeness() in hopeless:
                continue
            nodes = {*plea.nodes, *plea.offers}
            if not await self._victims.plan(plea, nodes if anywhere else nodes & changed):
                hopeless = [plea.likeness(), *hopeless[:15]]
            elif self._thwarted.pop(uid, None):
                self._dropped.append(plea.pod.metadata)
