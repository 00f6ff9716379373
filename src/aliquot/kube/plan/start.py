"""The cluster as a plan finds it: its nodes, its quotas, and what its pods hold."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from aliquot.config.hami.ascend import with_mode_of
from aliquot.kube.objects.held import checked_grants
from aliquot.kube.objects.quotas import QuotaObject, account_of, read_limits
from aliquot.kube.plan.inputs import Inputs
from aliquot.kube.plan.node_file import DescribedNode
from aliquot.kube.plan.notes import Notes
from aliquot.kube.plan.saved_nodes import read_saved_nodes
from aliquot.model.grant import Grant
from aliquot.model.request import JobRequest
from aliquot.placement.fleet import Allocation, Fleet
from aliquot.placement.policy import POLICIES
from aliquot.placement.search import Fit, fit
from aliquot.podspec.host_requests import host_requests
from aliquot.podspec.pod import Metadata, Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.errors import InputError
from aliquot.vendors.registry import all_vendors


@dataclass
class Start:
    reader: PodReader
    fleet: Fleet  # Its allocations are by pod UID.
    notes: Notes
    nodes: dict[str, DescribedNode] = field(default_factory=dict)
    pods: dict[str, Pod] = field(default_factory=dict)  # by UID: those that exist and have not ended
    quotas: dict[str, QuotaObject] = field(default_factory=dict)  # by NAMESPACE/NAME
    unknown_holders: set[str] = field(default_factory=set)  # the UIDs of the pods whose devices the plan can't name

    def bound_pods(self) -> list[Pod]:
        return [pod for pod in self.pods.values() if pod.spec.node_name]

    def add_saved(self, inputs: Inputs, described: Iterable[DescribedNode] = ()) -> None:
        """Add what the files have. A nodes file's entry takes the place of a saved node of the same name."""
        by_name = {each.node.name: each for each in described}
        saved = [node for name, node in inputs.nodes.items() if name not in by_name]
        if not inputs.nodes:
            devices = [device for each in by_name.values() for device in each.node.devices]
            self.reader = PodReader(with_mode_of(devices, self.reader.config))
        self.add_nodes([*read_saved_nodes(saved, self.reader.config, self.notes), *by_name.values()])
        self.add_quotas(inputs.quotas)
        self._add_pods(inputs.saved_pods.values())

    def add_nodes(self, nodes: Iterable[DescribedNode]) -> None:
        for each in nodes:
            self.nodes[each.node.name] = each
            self.fleet.set_node(each.node)

    def add_quotas(self, quotas: Iterable[QuotaObject]) -> None:
        """A quota takes the place of an earlier one of its name, as `kubectl apply` would have it."""
        for quota in quotas:
            self.quotas[quota.key] = quota
            self.fleet.quotas.set(quota.metadata.namespace, quota.metadata.name, read_limits(quota, self.reader))

    def _add_pods(self, pods: Iterable[Pod]) -> None:
        """Add saved pods, once all nodes are in. Those that are bound hold their CPU, memory and devices."""
        unrecorded = []
        for pod in pods:
            if pod.ended or pod.metadata.uid in self.pods:
                continue
            self.pods[pod.metadata.uid] = pod
            if not pod.spec.node_name:
                continue
            try:
                self._hold(pod, self._recorded_grants(pod))
            except InputError as error:
                unrecorded.append((pod, str(error)))
        # These come last, so that none is assumed to be on a device that a record gives to another.
        for pod, why in unrecorded:
            self._add_unrecorded(pod, why)

    def _recorded_grants(self, pod: Pod) -> tuple[Grant, ...]:
        grants = checked_grants(pod, self.reader)
        described = self.nodes.get(pod.spec.node_name)
        if not grants:
            return grants
        if described is None:
            self.notes.add("node", pod.spec.node_name, "pods with devices run there, but the plan has no such node.")
        elif described.node.devices and not described.has_inventory:
            ids = {device.id for device in described.node.devices}
            if any(piece.id not in ids for grant in grants for piece in grant.slices):
                raise InputError("its record names a device that the node doesn't list")
        return grants

    def _add_unrecorded(self, pod: Pod, why: str) -> None:
        name = f"{pod.metadata.namespace}/{pod.metadata.name}"
        described = self.nodes.get(pod.spec.node_name)
        if described is None or not described.node.devices:
            self._hold(pod, ())
            self.unknown_holders.add(pod.metadata.uid)
            self.notes.add("pod", name, "its devices are not counted, as the plan has none on its node.")
            return
        # Where the agent runs, the scheduler doesn't guess, and so neither may a plan.
        grants = () if described.has_inventory else self._assumed_grants(pod)
        self._hold(pod, grants)
        if grants:
            self.notes.add("pod", name, "nothing says which of its node's devices it has, so the plan chose some.")
            return
        self.unknown_holders.add(pod.metadata.uid)
        node = self.fleet.state(pod.spec.node_name).node
        self.fleet.set_node(replace(node, unknown_holders=node.unknown_holders + 1))
        self.notes.add("pod", name, f"its devices are unknown, so its node takes no device pod: {why.rstrip('.')}.")

    def _assumed_grants(self, pod: Pod) -> tuple[Grant, ...]:
        """Return what the pod's limits would get on its node, or nothing if they don't fit."""
        # Its mode decides how its limits are read. Its preferences no longer matter, valid or not.
        modes: dict[str, str] = {}
        for vendor in all_vendors():
            if mode := vendor.asked_mode(pod.metadata.annotations):
                modes |= vendor.mode_annotations(mode)
        try:
            request = self.reader.read(Pod(pod.spec, Metadata(annotations=modes))).job_request
        except InputError:
            return ()
        if request is None:
            return ()
        result = fit(self.fleet.state(pod.spec.node_name), JobRequest(request.containers), POLICIES["binpack"])
        return result.allocation.grants if isinstance(result, Fit) else ()

    def _hold(self, pod: Pod, grants: Sequence[Grant]) -> None:
        cpu_milli = memory_bytes = 0
        with suppress(InputError):  # The scheduler counts none for such a pod either.
            cpu_milli, memory_bytes = host_requests(pod.spec)
        account = account_of(pod) if grants else None
        allocation = Allocation(pod.spec.node_name, tuple(grants), cpu_milli, memory_bytes, account)
        self.fleet.hold(pod.metadata.uid, allocation)
