"""Works out whom to evict for one pod. It changes no booking, and does no I/O."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from aliquot.kube.objects.budgets import Budgets
from aliquot.kube.objects.nodes import NodeObject
from aliquot.kube.objects.quotas import account_of
from aliquot.kube.scheduler.bound_pods import Residents
from aliquot.kube.scheduler.preemption.nominations import Nomination
from aliquot.model.request import JobRequest
from aliquot.placement.eviction import CandidateNode, CandidateVictim, Eviction, fewest
from aliquot.placement.fleet import Allocation
from aliquot.placement.placer import Placer
from aliquot.placement.quota import least_spending, overspent
from aliquot.podspec.pod import Pod, Taint


@dataclass
class Preemptor:
    pod: Pod
    demand: JobRequest
    since: float
    nodes: frozenset[str] = frozenset()  # where only devices are lacking
    offers: Mapping[str, frozenset[str]] = field(default_factory=dict)  # where else it could run, once these pods go

    def likeness(self) -> object:
        """Equal for pleas that must get the same answer."""
        return self.pod.spec.priority, account_of(self.pod), self.demand, self.nodes, self.offers


class PreemptionEvaluator:
    def __init__(
        self, placer: Placer, residents: Residents, budgets: Budgets, claims: Mapping[str, Nomination]
    ) -> None:
        self._placer, self._fleet, self._residents = placer, placer.fleet, residents
        self._budgets, self._claims = budgets, claims
        self._spared: dict[str, float] = {}
        self._barriers: dict[str, tuple[Taint, ...]] = {}

    def node_changed(self, node: NodeObject) -> None:
        if barriers := node.hard_taints():
            self._barriers[node.metadata.name] = barriers
        else:
            self._barriers.pop(node.metadata.name, None)

    def admits(self, node: str, pod: Pod) -> bool:
        return pod.spec.tolerates(self._barriers.get(node, ()))

    def spare(self, uids: Iterable[str], until: float) -> None:
        self._spared |= dict.fromkeys(uids, until)

    def stop_sparing(self, now: float) -> bool:
        """Whether any pod's time was up."""
        before = len(self._spared)
        self._spared = {uid: until for uid, until in self._spared.items() if until > now}
        return len(self._spared) < before

    async def plan(self, plea: Preemptor, nodes: Iterable[str]) -> Eviction | None:
        demand = self._fleet.quotas.limited(plea.demand, account_of(plea.pod))
        if overspent(demand.quota_remaining, least_spending(demand)):
            return None
        emptying = {each.node for each in self._residents.values() if each.leaving}
        ordered = sorted(nodes, key=lambda node: (node not in emptying, node))
        sites = []
        for count, site in enumerate(self._sites(plea, ordered), 1):
            sites.append(site)
            if count % 100 == 0:
                await asyncio.sleep(0)
        # On copies, since the search can take seconds, and binds and the webhook share this thread.
        budgets = defaultdict(int, self._budgets.allowed)
        return await asyncio.to_thread(fewest, sites, demand, self._placer.policy, budgets) if sites else None

    def _sites(self, plea: Preemptor, nodes: list[str]) -> Iterator[CandidateNode]:
        priority = plea.pod.spec.priority
        for node in nodes:
            claims = {uid: claim for uid, claim in self._claims.items() if claim.holding.node == node}
            outranked = [
                CandidateVictim(uid, claim.holding)
                for uid, claim in claims.items()
                if claim.pod.spec.priority < priority and claim.is_idle(self._fleet)
            ]
            # kube-scheduler's offer knows nothing of claims, so it may promise the same CPU or port again.
            if not self.admits(node, plea.pod) or (node in plea.offers and len(claims) > len(outranked)):
                continue
            here, in_the_way = self._residents.on(node), plea.offers.get(node, frozenset())
            leaving = {uid for uid in here if self._residents[uid].leaving}
            lower = {uid for uid in here - leaving if self._residents[uid].priority < priority} - self._spared.keys()
            required = (in_the_way & here) - leaving
            free = [*map(self.tenant, sorted(leaving)), *outranked]
            if required <= lower and (lower or free):
                others = (self.tenant(uid) for uid in sorted(lower - required))
                evictable = [tenant for tenant in others if tenant.allocation.grants]
                yield CandidateNode(
                    self._fleet.state(node).without(), evictable, free, [*map(self.tenant, sorted(required))]
                )

    def tenant(self, uid: str) -> CandidateVictim:
        resident = self._residents[uid]
        # A pod that isn't ready draws on no budget. Whether it may go at all, the dry run will tell.
        budget = self._budgets.covering(resident.namespace, resident.labels) if resident.ready else None
        holding = self._fleet.allocations.get(uid) or Allocation(resident.node, ())
        return CandidateVictim(uid, holding, resident.priority, resident.created, budget)
