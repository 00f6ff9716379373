"""What the scheduler knows of the cluster, kept in step with its watches. No I/O.

A pod's states, with the methods that move it between them:

                 assume_pod               assume_pod               add_pod
    Pending ----(filter)----> Assumed ----(bind)----> Binding ----(watch)----> Bound
       ^                         |                       |
       |   forget_pod: filtered  |   forget_pod: the     |
       |   again, or expired     |   bind has certainly  |
       |                         |   failed              |
       +-------------------------+-----------------------+

The watch may show a pod bound in any state, and `remove_pod` ends any state.

- A pending pod holds nothing, unless preemption has nominated it for some room. If it fitted nowhere, it waits in
  `unschedulable`.
- The queue may keep room for a pending pod under another name. A member of a starting gang holds its room from
  before its filter, and keeps it if it is forgotten.
- An assumed pod holds the slices that the filter chose. If the choice of node was left to kube-scheduler, it holds
  none until its bind.
- A binding pod never expires, because its bind may have succeeded.
- A bound pod holds what its grants guarantee, and any growth that `resizer` has promised it.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from sys import intern

from msgspec.structs import replace

from aliquot.kube.objects.gangs.membership import membership
from aliquot.kube.objects.hand_off import HandOffTable, read_hand_offs
from aliquot.kube.objects.held import held_grants
from aliquot.kube.objects.injection import DEVICE_SCHEDULER_NAMES, NOMINATION_ANNOTATION
from aliquot.kube.objects.nodes import NodeObject, read_node
from aliquot.kube.objects.quotas import QuotaObject, account_of, read_limits
from aliquot.kube.scheduler.bound_pods import BoundPods
from aliquot.kube.scheduler.claims.claiming import ClaimingPods
from aliquot.kube.scheduler.gangs.gangs import Gangs
from aliquot.kube.scheduler.gangs.starts import Starts
from aliquot.kube.scheduler.holds.holds import Holds
from aliquot.kube.scheduler.node_catalog import NodeCatalog
from aliquot.kube.scheduler.node_traits import NodeTraits
from aliquot.kube.scheduler.notices import Notices
from aliquot.kube.scheduler.preemption.preemption import Preemption
from aliquot.kube.scheduler.queue.capacity import Capacity
from aliquot.kube.scheduler.queue.fitting import Fitter
from aliquot.kube.scheduler.queue.hopes import Hopes
from aliquot.kube.scheduler.queue.order import Order
from aliquot.kube.scheduler.queue.parts import Arrival, Parts
from aliquot.kube.scheduler.queue.queue import Queue
from aliquot.kube.scheduler.queue.reservations import Reservations
from aliquot.kube.scheduler.queue.waiting import WaitingPods
from aliquot.kube.scheduler.resizes.resizer import Resizer
from aliquot.kube.scheduler.sample import Sample, teach_one
from aliquot.kube.scheduler.unschedulable import UnschedulablePods
from aliquot.model.grant import Grant
from aliquot.model.request import JobRequest
from aliquot.placement.fleet import Allocation, Fleet, Node
from aliquot.placement.placer import Placer
from aliquot.placement.policy import Policy
from aliquot.placement.quota import QuotaLimit
from aliquot.podspec.host_requests import host_requests
from aliquot.podspec.other_needs import readable_needs
from aliquot.podspec.pod import Metadata, Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.errors import InputError

# kube-scheduler never says that it has given up on a pod. A bind that comes later than this is checked afresh.
RESERVATION_S = 30
CONFIRM_S = 15  # how long the watch gets to show a bind before the pod is looked up


@dataclass
class AssumedPod:
    """A pod between the filter and the watch showing it bound."""

    pod: Pod
    request: JobRequest | None  # None if it asks for no device
    since: float
    allocation: Allocation | None = None
    binding: bool = False  # A bind has been sent, and may have succeeded.
    checked: float = 0  # when its bind began, or it was last looked up


class SchedulerCache:
    def __init__(self, reader: PodReader, policy: Policy) -> None:
        self.reader = reader
        self.fleet = Fleet(reader.config)
        self.quotas = self.fleet.quotas
        self.hand_offs = HandOffTable(reader.config)
        self.node_traits = NodeTraits(reader.names)
        self.bound_pods = BoundPods()
        self.placer = Placer(self.fleet, policy)
        self.unschedulable = UnschedulablePods(self.placer)
        self.holds = Holds(self.fleet, self.bound_pods, self.unschedulable)
        self.preemption = Preemption(self.placer, self.bound_pods, self.unschedulable)
        self.clock: Callable[[], float] = time.monotonic  # for the watches' events, which carry no time
        self.nodes = NodeCatalog(reader.config)
        self.notices = Notices()
        self.claiming = ClaimingPods(reader.config)
        self.gangs = Gangs(self.fleet)
        self.starts = Starts(self.fleet, self.notices, self._give_back)
        self.queue = self._new_queue()
        self.resizer = Resizer(reader.config, self.fleet, self.bound_pods, self._arriving_room, recount=self.add_pod)
        self._assumed: dict[str, AssumedPod] = {}
        self._unknown_holders: dict[str, str] = {}  # a pod whose devices we can't name, to the node that it closes
        # Until this replica leads: our pending pods by UID, which an earlier leader may be binding or have nominated.
        self.unbound: dict[str, Pod] = {}
        self._is_leading = False
        self._sample: Sample | None = Sample()  # of the first list of pods, until the mix has learnt from it

    def _new_queue(self) -> Queue:
        order = Order(self.placer, self.nodes)
        reservations = Reservations(self.fleet, order, self.notices, self.unschedulable.released)
        fitter = Fitter(self.placer, self.nodes, self.node_traits, self.hand_offs, self.gangs, order, reservations)
        parts = Parts(
            settings=self.reader.config.queue,
            names=self.reader.names,
            fleet=self.fleet,
            nodes=self.nodes,
            bound_pods=self.bound_pods,
            unschedulable=self.unschedulable,
            preemption=self.preemption,
            holds=self.holds,
            gangs=self.gangs,
            starts=self.starts,
            waiting=WaitingPods(self.reader, self.gangs, self._is_placed),
            order=order,
            reservations=reservations,
            fitter=fitter,
            hopes=Hopes(self.fleet, self.nodes, self.bound_pods, fitter, self.reader.names),
            capacity=Capacity(self.fleet, self.nodes, fitter),
            notices=self.notices,
            arriving=self._arriving,
        )
        return Queue(parts)

    def learn_from_listed(self) -> None:
        """Learn the mix from the running pods, unless that is done. A standby then learns from each that is bound."""
        if self._sample:
            self._sample.teach(self.placer.mix, self.reader)
            self._sample = None

    def finish_sync(self) -> list[Pod]:
        """Begin to lead. Return the pending pods that an earlier leader nominated."""
        self.learn_from_listed()
        nominated = [pod for pod in self.unbound.values() if NOMINATION_ANNOTATION in pod.metadata.annotations]
        self._is_leading = True
        self.unbound = {}
        return nominated

    def _learn_from_bound(self, pod: Pod) -> None:
        if self._sample:
            self._sample.add(pod)
        else:
            teach_one(self.placer.mix, self.reader, pod)

    # Assumed pods

    def assume_pod(self, assumed: AssumedPod) -> None:
        """Record a pod as assumed or binding. The fleet must already hold its allocation."""
        self._assumed[assumed.pod.metadata.uid] = assumed

    def forget_pod(self, uid: str) -> None:
        """Make an assumed pod pending again. A nominated one gets its nominated room back."""
        if self._assumed.pop(uid, None) is None or uid in self.starts.by_member:
            return
        self._release(uid)
        if nomination := self.preemption.nominations.get(uid):
            self.fleet.hold(uid, nomination.allocation)

    def _give_back(self, uid: str) -> None:
        if not self.may_be_bound(uid):
            self._assumed.pop(uid, None)
            self._release(uid)

    def _arriving(self) -> dict[str, Arrival]:
        pods = {uid: assumed.pod for uid, assumed in self._assumed.items()}
        pods |= {uid: start.pods[uid].pod for uid, start in self.starts.by_member.items()}
        held = self.fleet.allocations
        return {uid: Arrival(held[uid], pod.spec.priority) for uid, pod in pods.items() if uid in held}

    def _arriving_room(self) -> list[Allocation]:
        return [arrival.allocation for arrival in self._arriving().values()]

    def _is_placed(self, uid: str) -> bool:
        return uid in self._assumed or uid in self.fleet.allocations

    def assumed_pod(self, uid: str) -> AssumedPod | None:
        return self._assumed.get(uid)

    def may_be_bound(self, uid: str) -> bool:
        if assumed := self._assumed.get(uid):
            return assumed.binding
        return uid in self.bound_pods

    def expire(self, now: float) -> None:
        """Forget the assumed pods that kube-scheduler never came to bind."""
        for uid, assumed in list(self._assumed.items()):
            if not assumed.binding and now - assumed.since > RESERVATION_S:
                self.forget_pod(uid)

    def unconfirmed(self, now: float) -> list[Metadata]:
        """Return the pods that the watch has long failed to show bound. One that ended during a list never will be."""
        late = []
        for assumed in self._assumed.values():
            if assumed.binding and now - assumed.checked > CONFIRM_S:
                assumed.checked = now
                late.append(assumed.pod.metadata)
        return late

    # The watch of pods

    def pod_changed(self, pod: Pod) -> None:
        if pod.ended:
            self.remove_pod(pod.metadata.uid, has_succeeded=pod.status.phase == "Succeeded")
        elif pod.spec.node_name:
            self.add_pod(pod)
        else:
            self.claiming.pod_pending(pod)
            self.queue.pod_pending(pod, self.clock())
            if not self._is_leading and pod.spec.scheduler_name in DEVICE_SCHEDULER_NAMES:
                self.unbound[pod.metadata.uid] = pod

    def add_pod(self, pod: Pod) -> None:
        """Record a bound pod, or a change to one."""
        uid = pod.metadata.uid
        node = pod.spec.node_name
        self._stop_scheduling(uid)
        declared = membership(pod)
        known = self.bound_pods.get(uid)
        needs = known.needs if known else readable_needs(pod, self.reader.names)
        self.bound_pods.add(pod, is_in_gang=declared is not None, needs=needs)
        self.preemption.candidates_changed(node)

        grants = self.resizer.pod_bound(pod, held_grants(pod, self.reader))
        allocation = _allocation_of(pod, grants or ())
        if self.fleet.allocations.get(uid) != allocation:
            self._release(uid)
            self.fleet.hold(uid, allocation)
            if grants and not self._is_leading:
                self._learn_from_bound(pod)
        if grants:
            self.preemption.note_priority(pod.spec.priority)
        if grants is None:
            self._add_unknown_holder(uid, node)
        else:
            self._remove_unknown_holder(uid)
        self.holds.pod_bound(pod)
        self.queue.pod_bound(pod, declared, holds_devices=bool(grants), now=self.clock())

    def remove_pod(self, uid: str, has_succeeded: bool = False) -> None:
        """Drop all that is known of a pod that has ended or gone."""
        self.queue.pod_removed(uid, has_succeeded, self.clock())
        self._stop_scheduling(uid)
        self._release(uid)
        self.resizer.pod_removed(uid)
        if bound := self.bound_pods.remove(uid):
            self.preemption.candidates_changed(bound.node)
        self._remove_unknown_holder(uid)

    def pods_listed(self, uids: set[str], began: float) -> None:
        known = {*self.bound_pods, *self._assumed, *self.preemption.pods(began), *self.unbound, *self.claiming.pods}
        known |= self.queue.parts.waiting.known(began)
        for uid in known - uids:
            assumed = self._assumed.get(uid)
            # A pod that was assumed after the list began may be too new to be in it.
            if assumed is None or assumed.since < began:
                self.remove_pod(uid)
        self.unschedulable.keep_only(uids, began)

    def _stop_scheduling(self, uid: str) -> None:
        self._assumed.pop(uid, None)
        self.unschedulable.remove(uid)
        self.preemption.dequeue(uid)
        self.preemption.nominations.pop(uid, None)
        self.unbound.pop(uid, None)
        self.claiming.remove(uid)

    def _release(self, uid: str) -> None:
        allocation = self.fleet.release(uid)
        if allocation is None:
            return
        self.unschedulable.released(allocation)
        if allocation.account:
            for namespace in self.quotas.sharing_limits(allocation.account.namespace):
                self.preemption.quota_changed(namespace)

    def _add_unknown_holder(self, uid: str, node: str) -> None:
        if uid not in self._unknown_holders:
            self._unknown_holders[uid] = node
            self._count_unknown_holders(node, +1)

    def _remove_unknown_holder(self, uid: str) -> None:
        if node := self._unknown_holders.pop(uid, None):
            self._count_unknown_holders(node, -1)
            self.unschedulable.room_appeared(node)

    def _count_unknown_holders(self, name: str, change: int) -> None:
        node = self.fleet.state(name).node
        self.fleet.set_node(replace(node, unknown_holders=node.unknown_holders + change))

    # The watch of nodes

    def node_changed(self, changed: NodeObject) -> None:
        name = changed.metadata.name
        known = self.fleet.state(name).node
        node = read_node(changed, self.reader.config)
        node = replace(node, unknown_holders=known.unknown_holders)
        node = self.holds.node_changed(changed, node)
        if self.holds.entries:
            self.queue.earmarks.give_way_to_holds()
        self.nodes.node_changed(changed, node)
        self.node_traits.node_changed(changed, offers_devices=bool(node.devices))
        if node != known:
            self.fleet.set_node(node)
            self.unschedulable.room_appeared(name)
            self.preemption.candidates_changed(name)
        if self.hand_offs.set(name, read_hand_offs(changed.metadata.annotations)):
            self.unschedulable.runtime_changed(name)
        self.preemption.node_changed(changed)
        self.resizer.node_changed(changed.metadata)

    def node_deleted(self, name: str) -> None:
        self.nodes.node_deleted(name)
        self.node_traits.node_deleted(name)
        self.holds.node_deleted(name)
        self.resizer.node_deleted(name)
        if self.hand_offs.remove(name):
            self.unschedulable.runtime_changed(name)
        # Its pods may outlive it, and still be there if it comes back.
        known = self.fleet.state(name).node
        self.fleet.set_node(Node(name, devices=(), unknown_holders=known.unknown_holders))

    def nodes_listed(self, names: set[str], began: float) -> None:
        for name in {*self.fleet.nodes, *self.node_traits.nodes()} - names:
            self.node_deleted(name)

    # The watch of quotas, whose keys are NAMESPACE/NAME

    def quota_changed(self, quota: QuotaObject) -> None:
        self._set_quota(quota.key, read_limits(quota, self.reader))

    def quota_deleted(self, key: str) -> None:
        self._set_quota(key, ())

    def quotas_listed(self, keys: set[str], began: float) -> None:
        known: set[str] = set()
        for namespace, names in self.quotas.limits.items():
            known.update(f"{namespace}/{name}" for name in names)
        for key in known - keys:
            self.quota_deleted(key)

    def _set_quota(self, key: str, limits: tuple[QuotaLimit, ...]) -> None:
        namespace, _, name = key.partition("/")
        if self.quotas.set(namespace, name, limits):
            self.unschedulable.quota_changed(namespace)
            self.preemption.quota_changed(namespace)


def _allocation_of(pod: Pod, grants: tuple[Grant, ...]) -> Allocation:
    cpu_milli, memory_bytes = _cpu_and_memory(pod)
    account = account_of(pod) if grants else None
    return Allocation(intern(pod.spec.node_name), grants, cpu_milli, memory_bytes, account)


def _cpu_and_memory(pod: Pod) -> tuple[int, int]:
    """Return what a bound pod takes of its node. Too little is safe, because kube-scheduler checks too."""
    if any(condition.reason == "Infeasible" for condition in pod.status.conditions):
        return 0, 0  # After a resize that can't be done, its spec is not what it holds.
    try:
        return host_requests(pod.spec)
    except InputError:
        return 0, 0
