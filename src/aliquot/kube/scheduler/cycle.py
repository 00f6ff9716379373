"""The scheduler's decisions: which pods are about to hold slices, and which wait. No I/O.

A pod's slices are held from the moment they are chosen. They are let go only when the pod has ended, or when no
bind that carries them can succeed any more.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from aliquot.config.config import GpuNames
from aliquot.kube.objects.injection import is_injected
from aliquot.kube.objects.quotas import account_of
from aliquot.kube.scheduler.cache import AssumedPod, SchedulerCache
from aliquot.kube.scheduler.preemption.nominations import read_claim
from aliquot.kube.scheduler.unschedulable import Waiting
from aliquot.model.request import JobRequest
from aliquot.placement.fleet import Allocation
from aliquot.placement.reasons import NodeFitFailure, by_cause, summarize
from aliquot.placement.search import Fit, fit
from aliquot.podspec.pod import Metadata, Pod
from aliquot.support.errors import InputError

# kube-scheduler never says that it has given up on a pod. A bind that comes later than this is checked afresh.
RESERVATION_S = 30
CONFIRM_S = 15


class FilterResult(NamedTuple):
    nodes: list[str]
    refused: dict[str, str]  # node to reason


class SchedulingCycle(SchedulerCache):
    def filter(self, pod: Pod, nodes: Sequence[str], now: float) -> FilterResult:
        uid = pod.metadata.uid
        self.waiting.leave(uid)
        self.preemption.withdraw(uid)
        if self._is_committed(uid):
            # Its slices stay where they are until the earlier bind's fate is known, and then the pod is woken.
            return FilterResult([], dict.fromkeys(nodes, "an earlier bind of this pod may have succeeded"))
        self._unbook(uid)
        try:
            demand = self._demand(pod)
        except InputError as error:
            return FilterResult([], dict.fromkeys(nodes, str(error)))
        if demand is None:
            self._booked[uid] = AssumedPod(pod, None, now)
            return FilterResult(list(nodes), {})

        closed = self.hand_offs.closed_to(demand, pod.spec.runtime_class_name)
        offered = nodes
        if closed:
            nodes = [node for node in offered if node not in closed]
        self.preemption.lowest_priority = min(self.preemption.lowest_priority, pod.spec.priority)
        self.placer.mix.learn(uid, demand)
        holding, claim = None, self.preemption.claims.get(uid)
        if not claim and pod.spec.has_soft_preference():
            chosen = self.placer.fitting(self.quotas.limited(demand, account_of(pod)), nodes)
        else:
            holding = self._reserve(pod, demand, nodes)
            chosen = [holding.node] if holding else []
        if chosen:
            self._booked[uid] = AssumedPod(pod, demand, now, holding)
            return FilterResult(chosen, {})

        waiting = Waiting(pod.metadata, pod.spec.priority, demand, account_of(pod), frozenset(nodes), now, closed)
        self.preemption.ask(pod, demand, now, self.waiting.enter(waiting))
        causes = by_cause(self._shortfalls(pod, demand, nodes))
        refused = {node: text for text, named in causes for node in named}
        if claim and claim.holding.node in refused:
            if count := self.preemption.awaited(claim):
                refused[claim.holding.node] = f"room is claimed on {claim.holding.node}, where {count} must leave first"
            else:
                self.preemption.drop(claim)
        if claim and claim.holding.node in closed:
            self.preemption.drop(claim)
        if closed:
            refused |= {node: closed[node] for node in offered if node in closed}
        return FilterResult([], refused)

    def offer(self, pod: Pod, offers: Mapping[str, frozenset[str]], now: float) -> None:
        """By node, the pods without which kube-scheduler's own filters would pass."""
        with suppress(InputError):
            if not self._is_committed(pod.metadata.uid) and (demand := self._demand(pod)):
                self._unbook(pod.metadata.uid)
                closed = self.hand_offs.closed_to(demand, pod.spec.runtime_class_name)
                usable = {node: victims for node, victims in offers.items() if node not in closed}
                self.preemption.offer(pod, demand, now, usable)

    def favourite(self, uid: str, nodes: Sequence[str]) -> str | None:
        """The node that the policy would pick, for kube-scheduler to break its ties with."""
        booking = self._booked.get(uid)
        if booking is None or booking.demand is None:
            return None
        holding = self.placer.place(booking.demand, nodes)
        return holding.node if holding else None

    def filtered_pod(self, uid: str) -> Pod | None:
        return self._booked[uid].pod if uid in self._booked else None

    def begin_bind(self, pod: Pod, node: str, now: float) -> Allocation | None:
        """Check and reserve in one step, unless filter already has. Raises InputError if the pod can't go there."""
        uid = pod.metadata.uid
        if self._is_committed(uid):
            raise InputError("an earlier bind of this pod may have succeeded")
        booking = self._booked.get(uid)
        demand, holding = (booking.demand, booking.holding) if booking else (self._demand(pod), None)
        if demand and (reason := self.hand_offs.closed_to(demand, pod.spec.runtime_class_name).get(node)):
            self._unbook(uid)
            raise InputError(f"on {node} {reason}")
        if demand and (holding is None or holding.node != node):
            self._unbook(uid)
            holding = self._reserve(pod, demand, [node])
            if holding is None:
                raise InputError(f"{node} has no room any more: {summarize(self._shortfalls(pod, demand, [node]))}")
        self.waiting.leave(uid)
        self.preemption.withdraw(uid)
        self._booked[uid] = AssumedPod(pod, demand, now, holding, binding=True, checked=now)
        return holding

    def gpu_names(self, pod: Pod, node: str) -> GpuNames:
        """How that node's runtime for this pod wants GPUs named. An older agent doesn't say."""
        if hand_off := self.hand_offs.of(node, pod.spec.runtime_class_name):
            return hand_off.names
        return self._reader.config.gpu_names_on(node) or "uuid"

    def bind_failed(self, uid: str) -> None:
        """Call only once the bind is certain never to succeed."""
        self._unbook(uid)

    def expire(self, now: float) -> None:
        for uid, booking in list(self._booked.items()):
            if not booking.binding and now - booking.since > RESERVATION_S:
                self._unbook(uid)

    def unconfirmed(self, now: float) -> list[Metadata]:
        """Pods that the watch has long failed to show bound. One that ended during a new list never will be."""
        late = [each for each in self._booked.values() if each.binding and now - each.checked > CONFIRM_S]
        for booking in late:
            booking.checked = now
        return [booking.pod.metadata for booking in late]

    def resume(self, now: float) -> None:
        """Once everything has been listed: learn from the running pods, and take up the earlier leader's claims."""
        if self._sample:
            self._sample.teach(self.placer.mix, self._reader)
        self._sample = None
        claimants, self._claimants = self._claimants or {}, None
        for pod in sorted(claimants.values(), key=lambda pod: -pod.spec.priority):
            with suppress(InputError):
                if (recorded := read_claim(pod)) and (demand := self._demand(pod)):
                    self.preemption.claim(pod, demand, recorded.node, recorded.victims, now)

    def _reserve(self, pod: Pod, demand: JobRequest, nodes: Sequence[str]) -> Allocation | None:
        uid, account = pod.metadata.uid, account_of(pod)
        claim = self.preemption.claims.get(uid)
        self.fleet.release(uid)  # Its claim is no obstacle to itself.
        demand = self.quotas.limited(demand, account)
        found = None
        if claim and claim.holding.node in nodes and not self.preemption.awaited(claim):
            state = self.fleet.state(claim.holding.node)
            fits = (
                fit(each, demand, self.placer.policy)
                for each in (state, state.without(self.preemption.siblings(claim)))
            )
            found = next((each.allocation for each in fits if isinstance(each, Fit)), None)
        if found := found or self._place(pod, demand, nodes):
            self.fleet.hold(uid, found := replace(found, account=account))
            if claim:
                self.waiting.released(claim.holding)
        elif claim:
            self.fleet.hold(uid, claim.holding)
        return found

    def _place(self, pod: Pod, demand: JobRequest, nodes: Sequence[str]) -> Allocation | None:
        """The policy's choice. A node with a soft taint that the pod doesn't tolerate is a last resort."""
        best = self.placer.place(demand, nodes)
        if best is None or not self._should_avoid(pod, best.node):
            return best
        preferred = [node for node in nodes if not self._should_avoid(pod, node)]
        return self.placer.place(demand, preferred) or best

    def _should_avoid(self, pod: Pod, node: str) -> bool:
        return node in self._soft_taints and not pod.spec.tolerates(self._soft_taints[node])

    def _shortfalls(self, pod: Pod, demand: JobRequest, nodes: Sequence[str]) -> dict[str, NodeFitFailure]:
        return self.placer.fit_failures(self.quotas.limited(demand, account_of(pod)), nodes)

    def _unbook(self, uid: str) -> None:
        """Back to waiting, with its claim if it has one."""
        if self._booked.pop(uid, None):
            self._release(uid)
            if claim := self.preemption.claims.get(uid):
                self.fleet.hold(uid, claim.holding)

    def _is_committed(self, uid: str) -> bool:
        return self._booked[uid].binding if uid in self._booked else uid in self.residents

    def _demand(self, pod: Pod) -> JobRequest | None:
        demand = self._reader.read(pod).job_request
        if demand and not is_injected(pod, demand, self._reader.config):
            raise InputError(
                "the pod was created without Aliquot's webhook, or under another device configuration. Create it again."
            )
        return demand
