"""The cluster's admission and placement, with no cluster."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.kube.objects.hand_off import HandOffTable
from aliquot.kube.objects.quotas import account_of
from aliquot.kube.plan.node_file import DescribedNode
from aliquot.kube.plan.workloads import Workload
from aliquot.kube.scheduler.sample import Sample
from aliquot.kube.webhook.admission import admit, runtime_class
from aliquot.model.fit_failure import DeviceFitFailure, Reason
from aliquot.model.request import JobRequest
from aliquot.placement.fleet import Allocation, Fleet
from aliquot.placement.placer import Placer
from aliquot.placement.policy import Policy
from aliquot.placement.reasons import NodeFitFailure, summarize
from aliquot.podspec.pod import Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.errors import InputError

_HOSTNAME = "kubernetes.io/hostname"


class Planned(Struct, frozen=True):
    name: str
    status: Literal["placed", "pending", "refused", "skipped"]
    allocation: Allocation | None = None
    reason: str = ""
    warnings: tuple[str, ...] = ()


class Planner:
    def __init__(self, nodes: list[DescribedNode], config: Config, policy: Policy, live: Fleet | None = None) -> None:
        """`live` holds a real cluster's nodes and pods. There, a label that no node has is no oversight."""
        self.fleet = live or Fleet(config)
        self.placer = Placer(self.fleet, policy)
        self.hand_offs = HandOffTable(config)  # Only real nodes have any.
        self._is_live = live is not None
        self._reader = PodReader(config)
        self._pods_offered = 0
        self._taints = {each.node.name: each.taints for each in nodes}
        self._labels = {each.node.name: {_HOSTNAME: each.node.name, **each.labels} for each in nodes}
        self._label_keys = {key for labels in self._labels.values() for key in labels}
        for each in nodes:
            self.fleet.set_node(each.node)

    def learn_from(self, running: Iterable[Pod]) -> None:
        sample = Sample()
        for pod in running:
            allocation = self.fleet.allocations.get(pod.metadata.uid)
            if allocation and allocation.grants:
                sample.add(pod)
        sample.teach(self.placer.mix, self._reader)

    def plan(self, workload: Workload, source: str) -> Iterator[Planned]:
        pod = workload.pod
        if pod is None:
            reason = f"{source}: the kind {workload.kind} can't be expanded into pods. Plan its pod template as a Pod."
            yield Planned(workload.name, "refused", reason=reason)
            return
        nodes = self._selected_nodes(pod)
        one_per_node = workload.kind == "DaemonSet"
        names = workload.names(len(nodes) if one_per_node else workload.replicas)
        try:
            reading = admit(pod, self._reader)
        except InputError as refusal:
            yield from (Planned(name, "refused", reason=f"{source}: {refusal}") for name in names)
            return

        request = reading.job_request
        warnings = (*workload.warnings, *reading.warnings, *self._unchecked_resources(pod))
        if request is None:
            yield from (Planned(name, "skipped", warnings=warnings) for name in names)
            return
        warnings += tuple(self._unchecked_constraints(pod))

        previous: Planned | None = None
        for index, name in enumerate(names):
            if one_per_node:
                planned = self._place(name, pod, request, [nodes[index]])
            elif previous and previous.status == "pending":
                planned = replace(previous, name=name)  # Replicas are alike, so the rest won't fit either.
            else:
                planned = self._place(name, pod, request, nodes)
            previous = planned
            yield replace(planned, warnings=warnings)

    def _place(self, name: str, pod: Pod, request: JobRequest, nodes: list[str]) -> Planned:
        closed = self._closed_nodes(pod, request)
        usable = [node for node in nodes if node not in closed]
        if nodes and not usable:
            return Planned(name, "pending", reason=closed[nodes[0]])

        self._pods_offered += 1
        id = str(self._pods_offered)  # Names may repeat between files.
        self.placer.learn(id, request)
        account = account_of(pod)._replace(namespace=pod.metadata.namespace or "default")
        request = self.fleet.quotas.limited(request, account)
        allocation = self.placer.place(request, usable)
        if allocation is None:
            return Planned(name, "pending", reason=self._why_pending(request, usable))
        self.fleet.hold(id, replace(allocation, account=account))
        return Planned(name, "placed", allocation)

    def _closed_nodes(self, pod: Pod, request: JobRequest) -> Mapping[str, str]:
        """Return the nodes whose container runtime would give the pod no device, each with the reason."""
        its_class = pod.spec.runtime_class_name or runtime_class(pod, request, self._reader.config)
        return self.hand_offs.closed_to(request, its_class or "")

    def _why_pending(self, request: JobRequest, nodes: list[str]) -> str:
        failures = self.placer.fit_failures(request, nodes)
        if not failures:
            mismatch = NodeFitFailure(DeviceFitFailure(Reason.NodeSelectorMismatch))
            failures = dict.fromkeys(self._labels, mismatch)
        return summarize(failures)

    def _selected_nodes(self, pod: Pod) -> list[str]:
        wanted = pod.spec.node_selector
        if not self._is_live:
            wanted = {key: value for key, value in wanted.items() if key in self._label_keys}
        return [
            name
            for name, labels in self._labels.items()
            if wanted.items() <= labels.items() and pod.spec.tolerates(self._taints[name])
        ]

    def _unchecked_resources(self, pod: Pod) -> Iterator[str]:
        for container, _ in pod.spec.in_start_order():
            for name in container.resources.limits | container.resources.requests:
                if "/" in name and not self._reader.names.is_ours(name):
                    yield f'container "{container.name}": {name} is not served by Aliquot, and is not checked.'

    def _unchecked_constraints(self, pod: Pod) -> Iterator[str]:
        """Name what kube-scheduler would also weigh."""
        for key in pod.spec.node_selector:
            if not self._is_live and key not in self._label_keys:
                yield f"nodeSelector {key} is not checked, as no node in the file has that label."
        if pod.spec.affinity or pod.spec.topology_spread_constraints:
            yield "affinity and topologySpreadConstraints are checked only by kube-scheduler."
