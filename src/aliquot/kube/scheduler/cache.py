"""What the scheduler knows of the cluster, kept in step with its watches. No I/O."""

from dataclasses import dataclass
from sys import intern

from msgspec.structs import replace

from aliquot.kube.objects.hand_off import HandOffTable, read_hand_offs
from aliquot.kube.objects.held import held_grants
from aliquot.kube.objects.injection import CLAIM_ANNOTATION
from aliquot.kube.objects.nodes import NodeObject, read_node
from aliquot.kube.objects.quotas import QuotaObject, account_of, read_limits
from aliquot.kube.scheduler.bound_pods import Residents
from aliquot.kube.scheduler.preemption.preemption import Preemption
from aliquot.kube.scheduler.sample import Sample
from aliquot.kube.scheduler.unschedulable import UnschedulablePods
from aliquot.model.request import JobRequest
from aliquot.placement.fleet import Allocation, Fleet, Node
from aliquot.placement.placer import Placer
from aliquot.placement.policy import Policy
from aliquot.placement.quota import QuotaLimit
from aliquot.podspec.host_requests import host_requests
from aliquot.podspec.pod import Pod, Taint
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.errors import InputError


@dataclass
class AssumedPod:
    """A pod between filter and the watch showing it bound."""

    pod: Pod
    demand: JobRequest | None
    since: float
    holding: Allocation | None = None
    binding: bool = False  # a bind has been sent, and may have succeeded
    checked: float = 0


class SchedulerCache:
    def __init__(self, reader: PodReader, policy: Policy) -> None:
        self.fleet = Fleet(reader.config)
        self.quotas = self.fleet.quotas
        self.hand_offs = HandOffTable(reader.config)
        self.residents = Residents()
        self.placer = Placer(self.fleet, policy)
        self.waiting = UnschedulablePods(self.placer)
        self.preemption = Preemption(self.placer, self.residents, self.waiting)
        self._reader = reader
        self._sample: Sample | None = Sample()  # until `resume`
        self._booked: dict[str, AssumedPod] = {}
        self._soft_taints: dict[str, tuple[Taint, ...]] = {}
        self._unknown: dict[str, str] = {}  # pod, to the node that it keeps closed
        self._claimants: dict[str, Pod] | None = {}  # pods with an earlier leader's claim, until `resume`

    def pod_changed(self, pod: Pod) -> None:
        uid, node = pod.metadata.uid, pod.spec.node_name
        if pod.ended:
            self.forget(uid)
        elif node:
            self._seat(pod)
        elif self._claimants is not None and CLAIM_ANNOTATION in pod.metadata.annotations:
            self._claimants[uid] = pod

    def forget(self, uid: str) -> None:
        self._stop_scheduling(uid)
        self._release(uid)
        if resident := self.residents.leave(uid):
            self.preemption.tenants_changed(resident.node)
        if node := self._unknown.pop(uid, None):
            self._count_unknown(node, -1)
            self.waiting.room_appeared(node)

    def pods_listed(self, uids: set[str], began: float) -> None:
        for uid in {*self.residents, *self._booked, *self.preemption.pods(began), *(self._claimants or ())} - uids:
            if uid not in self._booked or self._booked[uid].since < began:
                self.forget(uid)
        self.waiting.keep_only(uids, began)

    def node_changed(self, changed: NodeObject) -> None:
        known = self.fleet.state(changed.metadata.name).node
        node = replace(read_node(changed, self._reader.config), unknown_holders=known.unknown_holders)
        if soft_taints := changed.soft_taints():
            self._soft_taints[node.name] = soft_taints
        else:
            self._soft_taints.pop(node.name, None)
        if node != known:
            self.fleet.set_node(node)
            self.waiting.room_appeared(node.name)
            self.preemption.tenants_changed(node.name)
        if self.hand_offs.set(node.name, read_hand_offs(changed.metadata.annotations)):
            self.waiting.runtime_changed(node.name)
        self.preemption.node_changed(changed)

    def node_deleted(self, name: str) -> None:
        self._soft_taints.pop(name, None)
        if self.hand_offs.set(name, None):
            self.waiting.runtime_changed(name)
        self.fleet.set_node(Node(name, (), unknown_holders=self.fleet.state(name).node.unknown_holders))

    def nodes_listed(self, names: set[str], began: float) -> None:
        for name in self.fleet.nodes.keys() - names:
            self.node_deleted(name)

    def quota_changed(self, quota: QuotaObject) -> None:
        self._set_quota(quota.key, read_limits(quota, self._reader))

    def quota_deleted(self, key: str) -> None:
        self._set_quota(key, ())

    def quotas_listed(self, keys: set[str], began: float) -> None:
        for key in {f"{namespace}/{name}" for namespace, own in self.quotas.limits.items() for name in own} - keys:
            self.quota_deleted(key)

    def _set_quota(self, key: str, caps: tuple[QuotaLimit, ...]) -> None:
        namespace, _, name = key.partition("/")
        if self.quotas.set(namespace, name, caps):
            self.waiting.quota_changed(namespace)
            self.preemption.quota_changed(namespace)

    def _seat(self, pod: Pod) -> None:
        uid, node = pod.metadata.uid, pod.spec.node_name
        self._stop_scheduling(uid)
        self.residents.enter(pod)
        self.preemption.tenants_changed(node)
        grants = held_grants(pod, self._reader)
        try:
            # After a resize that can't be done, its spec is not what it holds.
            # Too little is safe: kube-scheduler checks too.
            is_stuck = any(condition.reason == "Infeasible" for condition in pod.status.conditions)
            cpu_milli, memory_bytes = (0, 0) if is_stuck else host_requests(pod.spec)
        except InputError:
            cpu_milli = memory_bytes = 0
        holding = Allocation(intern(node), grants or (), cpu_milli, memory_bytes, account_of(pod) if grants else None)
        if self.fleet.allocations.get(uid) != holding:
            self._release(uid)
            self.fleet.hold(uid, holding)
            if grants and self._sample:
                self._sample.add(pod)
        if grants:
            self.preemption.lowest_priority = min(self.preemption.lowest_priority, pod.spec.priority)
        if grants is None and uid not in self._unknown:
            self._unknown[uid] = node
            self._count_unknown(node, +1)
        elif grants is not None and uid in self._unknown:
            del self._unknown[uid]
            self._count_unknown(node, -1)
            self.waiting.room_appeared(node)

    def _stop_scheduling(self, uid: str) -> None:
        self._booked.pop(uid, None)
        self.waiting.leave(uid)
        self.preemption.withdraw(uid)
        self.preemption.claims.pop(uid, None)
        if self._claimants:
            self._claimants.pop(uid, None)

    def _release(self, uid: str) -> None:
        if holding := self.fleet.release(uid):
            self.waiting.released(holding)
            if holding.account and holding.account.namespace in self.quotas.limits:
                self.preemption.quota_changed(holding.account.namespace)

    def _count_unknown(self, name: str, change: int) -> None:
        node = self.fleet.state(name).node
        self.fleet.set_node(replace(node, unknown_holders=node.unknown_holders + change))
