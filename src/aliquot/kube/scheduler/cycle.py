"""The scheduler's decisions: its answers to kube-scheduler's filter, prioritize, preempt and bind calls. No I/O.

A pod's slices are held from the moment they are chosen. They are let go only when the pod has ended, or when no
bind that carries them can succeed any more.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from aliquot.kube.objects.injection import is_injected
from aliquot.kube.objects.quotas import account_of
from aliquot.kube.scheduler.cache import AssumedPod, SchedulerCache
from aliquot.kube.scheduler.claims.claiming import why_claims_are_unserved
from aliquot.kube.scheduler.preemption.nominations import Nomination, read_nomination
from aliquot.kube.scheduler.ranking import Ranker
from aliquot.kube.scheduler.unschedulable import WaitingPod
from aliquot.model.hand_off import GpuNames
from aliquot.model.request import JobRequest
from aliquot.placement.fleet import Allocation
from aliquot.placement.reasons import NodeFitFailure, summarize
from aliquot.placement.search import Fit, fit
from aliquot.podspec.pod import Pod
from aliquot.support.errors import InputError

_MAY_BE_BOUND = "an earlier bind of this pod may have succeeded"
_MOST_NODES_FOR_A_GANG = 32


class FilterResult(NamedTuple):
    nodes: list[str]
    refused: dict[str, str]  # node to reason


class SchedulingCycle:
    def __init__(self, cache: SchedulerCache) -> None:
        self.cache = cache
        self.ranker = Ranker(cache)

    def resume(self, now: float) -> None:
        """Once everything has been listed: learn from the running pods, and take up an earlier leader's nominations."""
        nominated = self.cache.finish_sync()
        for pod in sorted(nominated, key=lambda pod: -pod.spec.priority):
            record = read_nomination(pod)
            if record is None:
                continue
            with suppress(InputError):
                if request := self._read_request(pod):
                    self.cache.preemption.nominate(pod, request, record.node, record.victims, now)
        self.cache.queue.resume(now)

    def filter(self, pod: Pod, nodes: Sequence[str], now: float) -> FilterResult:
        """Choose among the nodes that kube-scheduler's own filters passed, and assume the pod if any will do."""
        uid = pod.metadata.uid
        self._dequeue(uid)
        if self.cache.may_be_bound(uid):
            # Its slices stay where they are until the earlier bind's fate is known, and then the pod is woken.
            return FilterResult(nodes=[], refused=dict.fromkeys(nodes, _MAY_BE_BOUND))
        self.cache.forget_pod(uid)
        try:
            request = self._read_request(pod)
        except InputError as error:
            return FilterResult(nodes=[], refused=dict.fromkeys(nodes, str(error)))
        if request is None:
            self.cache.assume_pod(AssumedPod(pod, request=None, since=now))
            return FilterResult(nodes=list(nodes), refused={})

        self.cache.preemption.note_priority(pod.spec.priority)
        self.cache.placer.mix.learn(uid, request)
        closed = self._closed_nodes(pod, request)
        usable = [node for node in nodes if node not in closed] if closed else nodes
        given = self.cache.queue.filter(pod, request, usable, now)
        if isinstance(given, str):
            # The reason is the gang's and no node's, and a gang's hundreds of members would each repeat it for all.
            return FilterResult(nodes=[], refused=dict.fromkeys(nodes[:_MOST_NODES_FOR_A_GANG], given))
        held = given or self.cache.holds.claim(pod, request, usable)
        if isinstance(held, Allocation):
            self.cache.assume_pod(AssumedPod(pod, request, now, held))
            return FilterResult(nodes=[held.node], refused={})
        if held:
            return FilterResult(nodes=[], refused=dict.fromkeys(nodes, held))
        if chosen := self._choose_and_assume(pod, request, usable, now):
            return FilterResult(nodes=chosen, refused={})
        if outranked := self.cache.queue.refused(pod, request, usable, now):
            self.cache.assume_pod(AssumedPod(pod, request, now, outranked))
            return FilterResult(nodes=[outranked.node], refused={})

        self._enqueue(pod, request, usable, closed, now)
        refused = self._explain(pod, request, usable)
        self.cache.queue.explain(uid, refused)
        if nomination := self.cache.preemption.nominations.get(uid):
            self._review_nomination(nomination, refused, closed)
        if closed:
            refused |= {node: closed[node] for node in nodes if node in closed}
        return FilterResult(nodes=[], refused=refused)

    def prioritize(self, uid: str, nodes: Sequence[str]) -> str | None:
        """Return the node that the policy would pick, for a kube-scheduler whose configuration doesn't ask `ranker`."""
        assumed = self.cache.assumed_pod(uid)
        if assumed is None or assumed.request is None:
            return None
        allocation = self.cache.placer.place(assumed.request, nodes)
        return allocation.node if allocation else None

    def preempt(self, pod: Pod, proposals: Mapping[str, frozenset[str]], now: float) -> None:
        """Take note of kube-scheduler's proposals: by node, the pods without which its own filters would pass."""
        if self.cache.may_be_bound(pod.metadata.uid) or self.cache.holds.is_heir(pod):
            return
        try:
            request = self._read_request(pod)
        except InputError:
            return
        if request is None or not self.cache.queue.leaves_to_preemption(pod, request, now):
            return
        self.cache.forget_pod(pod.metadata.uid)
        closed = self._closed_nodes(pod, request)
        usable = {node: victims for node, victims in proposals.items() if node not in closed}
        self.cache.preemption.enqueue_proposals(pod, request, now, usable)

    def begin_bind(self, pod: Pod, node: str, now: float) -> Allocation | None:
        """Check and reserve in one step, unless the filter already has. Raise InputError if the pod can't go there."""
        uid = pod.metadata.uid
        if self.cache.may_be_bound(uid):
            raise InputError(_MAY_BE_BOUND)
        assumed = self.cache.assumed_pod(uid)
        request = assumed.request if assumed else self._read_request(pod)
        if request:
            self.cache.queue.check_bind(pod, is_assumed=assumed is not None)
        allocation = self._allocation_on(node, pod, request) if request else None
        self._dequeue(uid)
        self.cache.assume_pod(AssumedPod(pod, request, now, allocation, binding=True, checked=now))
        return allocation

    def bind_failed(self, uid: str) -> None:
        """Release the pod's slices. Call this only once the bind is certain never to succeed."""
        self.cache.forget_pod(uid)

    def gpu_names(self, pod: Pod, node: str) -> GpuNames | None:
        """Return how that node's runtime for this pod wants GPUs named, or None if the node uses DRA instead."""
        if self.cache.hand_offs.uses_dra(node):
            return None
        if hand_off := self.cache.hand_offs.of(node, pod.spec.runtime_class_name):
            return hand_off.names
        return self.cache.reader.config.gpu_names_on(node) or "uuid"  # An older agent doesn't say.

    def _read_request(self, pod: Pod) -> JobRequest | None:
        if known := self.cache.queue.parts.waiting.known_request(pod):
            return known
        if reason := why_claims_are_unserved(pod, self.cache.reader.config):
            raise InputError(reason)
        request = self.cache.reader.read(pod).job_request
        if request and not is_injected(pod, request, self.cache.reader.config):
            raise InputError(
                "the pod was created without Aliquot's webhook, or under another device configuration. Create it again."
            )
        return request

    def _closed_nodes(self, pod: Pod, request: JobRequest) -> Mapping[str, str]:
        """Return the nodes whose container runtime would not give the pod its devices, each with the reason."""
        return self.cache.hand_offs.closed_to(request, pod)

    def _choose_and_assume(self, pod: Pod, request: JobRequest, nodes: Sequence[str], now: float) -> list[str]:
        """Return the nodes that kube-scheduler may choose from. The pod is assumed if there are any."""
        is_nominated = pod.metadata.uid in self.cache.preemption.nominations
        if pod.spec.has_soft_preference() and not is_nominated:
            # Only kube-scheduler can weigh the pod's preferences, so nothing is reserved until the bind.
            allocation = None
            limited = self.cache.quotas.limited(request, account_of(pod))
            chosen = self.cache.resizer.loans.unlent_first(self.cache.placer.fitting(limited, nodes))
            self.ranker.leave_choice(pod.metadata.uid, now, filtered=chosen)
        else:
            allocation = self._reserve(pod, request, nodes)
            chosen = [allocation.node] if allocation else []
        if chosen:
            self.cache.assume_pod(AssumedPod(pod, request, now, allocation))
        return chosen

    def _allocation_on(self, node: str, pod: Pod, request: JobRequest) -> Allocation:
        """Return what the filter reserved on this node, or else reserve there now. Raise InputError if neither."""
        uid = pod.metadata.uid
        if reason := self._closed_nodes(pod, request).get(node):
            self.cache.forget_pod(uid)
            raise InputError(f"on {node} {reason}")
        assumed = self.cache.assumed_pod(uid)
        if assumed and assumed.allocation and assumed.allocation.node == node:
            return assumed.allocation
        self.cache.forget_pod(uid)
        allocation = self._reserve(pod, request, [node])
        if allocation is None:
            failures = self._fit_failures(pod, request, [node])
            raise InputError(f"{node} has no room any more: {summarize(failures)}")
        return allocation

    def _reserve(self, pod: Pod, request: JobRequest, nodes: Sequence[str]) -> Allocation | None:
        """Choose a node and devices, and hold them in the fleet. A nominated pod tries its nominated node first."""
        uid = pod.metadata.uid
        fleet = self.cache.fleet
        account = account_of(pod)
        nomination = self.cache.preemption.nominations.get(uid)
        fleet.release(uid)  # Its nominated room is no obstacle to itself.
        request = self.cache.quotas.limited(request, account)

        allocation = None
        if nomination and nomination.node in nodes:
            allocation = self._fit_nominated(nomination, request)
        if allocation is None:
            allocation = self._place(pod, request, nodes)
        if allocation is None:
            if nomination:
                fleet.hold(uid, nomination.allocation)
            return None

        allocation = replace(allocation, account=account)
        fleet.hold(uid, allocation)
        if nomination:
            self.cache.unschedulable.released(nomination.allocation)
        return allocation

    def _fit_nominated(self, nomination: Nomination, request: JobRequest) -> Allocation | None:
        """Fit a pod on its nominated node, if all of its victims have gone."""
        preemption = self.cache.preemption
        if preemption.victims_left(nomination):
            return None
        policy = self.cache.placer.policy
        state = self.cache.fleet.state(nomination.node)
        result = fit(state, request, policy)
        if not isinstance(result, Fit):
            state = state.without(preemption.counted_twice(nomination))
            state = state.without(self.cache.queue.outranked_room(nomination.pod, nomination.node))
            result = fit(state, request, policy)
        return result.allocation if isinstance(result, Fit) else None

    def _place(self, pod: Pod, request: JobRequest, nodes: Sequence[str]) -> Allocation | None:
        """Return the policy's choice. A node with a soft taint that the pod doesn't tolerate is a last resort."""
        for group in self.cache.node_traits.least_tainted_first(nodes, pod.spec):
            if allocation := self.cache.resizer.loans.place_around(partial(self.cache.placer.place, request), group):
                return allocation
        return None

    def _enqueue(
        self, pod: Pod, request: JobRequest, nodes: Sequence[str], closed: Mapping[str, str], now: float
    ) -> None:
        """Have a pod that fits nowhere wait for room, and be considered for preemption."""
        shared_nodes = self.cache.unschedulable.intern_nodes(nodes)
        waiting = WaitingPod(pod.metadata, pod.spec.priority, request, account_of(pod), shared_nodes, now, closed)
        self.cache.unschedulable.add(waiting)
        if self.cache.queue.leaves_to_preemption(pod, request, now):
            self.cache.preemption.enqueue(pod, request, now, shared_nodes)

    def _dequeue(self, uid: str) -> None:
        self.cache.unschedulable.remove(uid)
        self.cache.preemption.dequeue(uid)

    def _explain(self, pod: Pod, request: JobRequest, nodes: Sequence[str]) -> dict[str, str]:
        """Return, by node, why the pod doesn't fit there."""
        limited = self.cache.quotas.limited(request, account_of(pod))
        return self.cache.placer.explain(limited, nodes).by_node(nodes)

    def _fit_failures(self, pod: Pod, request: JobRequest, nodes: Sequence[str]) -> dict[str, NodeFitFailure]:
        limited = self.cache.quotas.limited(request, account_of(pod))
        return self.cache.placer.fit_failures(limited, nodes)

    def _review_nomination(self, nomination: Nomination, refused: dict[str, str], closed: Mapping[str, str]) -> None:
        """For a nominated pod that fits nowhere: say in `refused` what it waits for, or drop a useless nomination."""
        preemption = self.cache.preemption
        node = nomination.node
        if node in closed:
            preemption.drop(nomination)
        elif node in refused:
            if count := preemption.victims_left(nomination):
                refused[node] = f"the pod is nominated to {node}, where {count} must leave first"
            else:
                preemption.drop(nomination)
