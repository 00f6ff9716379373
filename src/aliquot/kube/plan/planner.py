"""The cluster's admission and placement, with no cluster."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from aliquot.config.config import Config
from aliquot.kube.objects.hand_off import HandOffTable
from aliquot.kube.objects.quotas import account_of
from aliquot.kube.plan.node_file import DescribedNode
from aliquot.kube.plan.node_selection import NodeSelector, Selection
from aliquot.kube.plan.workloads import Workload
from aliquot.kube.scheduler.sample import Sample
from aliquot.kube.webhook.admission import admit, runtime_class
from aliquot.model.fit_failure import DeviceFitFailure, Reason
from aliquot.model.request import JobRequest
from aliquot.placement.fleet import Allocation, Fleet
from aliquot.placement.placer import Placer
from aliquot.placement.policy import Policy
from aliquot.placement.reasons import Cause, NodeFitFailure, summarize_causes
from aliquot.podspec.pod import Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.errors import InputError


class Planned(Struct, frozen=True):
    name: str
    status: Literal["placed", "pending", "refused", "skipped"]
    allocation: Allocation | None = None
    reason: str = ""
    warnings: tuple[str, ...] = ()

    def text_length(self) -> int:
        containers = [grant.container for grant in self.allocation.grants] if self.allocation else []
        return sum(map(len, (self.name, self.reason, *self.warnings, *containers)))


class Planner:
    def __init__(self, nodes: list[DescribedNode], config: Config, policy: Policy, live: Fleet | None = None) -> None:
        """`live` holds a real cluster's nodes and pods. There, a label that no node has is no oversight."""
        self.fleet = live or Fleet(config)
        self.placer = Placer(self.fleet, policy)
        self.hand_offs = HandOffTable(config)  # Only real nodes have any.
        self._is_live = live is not None
        self._reader = PodReader(config)
        self._pods_offered = 0
        self._was_pending = False  # the last pod
        self._selector = NodeSelector(nodes)
        for each in nodes:
            self.fleet.set_node(each.node)

    def learn_from(self, running: Iterable[Pod]) -> None:
        sample = Sample()
        for pod in running:
            allocation = self.fleet.allocations.get(pod.metadata.uid)
            if allocation and allocation.grants:
                sample.add(pod)
        sample.teach(self.placer.mix, self._reader)

    def pod_count(self, workload: Workload) -> int:
        if workload.pod and workload.kind == "DaemonSet":
            return len(self._selected_nodes(workload.pod))
        return workload.replicas

    def plan(self, workload: Workload, source: str) -> Iterator[Planned]:
        pod = workload.pod
        if pod is None:
            reason = f"{source}: the kind {workload.kind} can't be expanded into pods. Plan its pod template as a Pod."
            yield Planned(workload.name, "refused", reason=reason)
            return
        nodes = self._selected_nodes(pod)
        one_per_node = workload.kind == "DaemonSet"
        names = workload.names(self.pod_count(workload))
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
                planned = self._place(name, pod, request, Selection([nodes[index]]))
            elif previous and previous.status == "pending":
                planned = replace(previous, name=name)  # Replicas are alike, so the rest won't fit either.
            else:
                planned = self._place(name, pod, request, nodes)
            previous = planned
            yield replace(planned, warnings=warnings)

    def _place(self, name: str, pod: Pod, request: JobRequest, nodes: Selection) -> Planned:
        closed = self._closed_nodes(pod, request)
        usable = nodes.without(closed)
        if nodes and not usable:
            return Planned(name, "pending", reason=closed[nodes[0]])

        self._pods_offered += 1
        id = str(self._pods_offered)  # Names may repeat between files.
        self.placer.learn(id, request)
        account = account_of(pod)._replace(namespace=pod.metadata.namespace or "default")
        request = self.fleet.quotas.limited(request, account)
        # Once the nodes are full, most pods are pending, and it saves time to start with why.
        causes = self._causes(request, usable) if self._was_pending else []
        is_hopeless = causes and sum(cause.node_count for cause in causes) == len(usable)
        allocation = None if is_hopeless else self.placer.place(request, usable)
        self._was_pending = allocation is None
        if allocation is None:
            return Planned(name, "pending", reason=self._why_pending(causes or self._causes(request, usable)))
        self.fleet.hold(id, replace(allocation, account=account))
        return Planned(name, "placed", allocation)

    def _closed_nodes(self, pod: Pod, request: JobRequest) -> Mapping[str, str]:
        """Return the nodes whose container runtime would give the pod no device, each with the reason."""
        its_class = pod.spec.runtime_class_name or runtime_class(pod, request, self._reader.config)
        return self.hand_offs.closed_to(request, its_class or "")

    def _causes(self, request: JobRequest, nodes: Selection) -> list[Cause]:
        return self.placer.explain(request, nodes).causes if nodes else []

    def _why_pending(self, causes: list[Cause]) -> str:
        if not causes and self._selector.names:
            mismatch = NodeFitFailure(DeviceFitFailure(Reason.NodeSelectorMismatch))
            causes = [Cause(mismatch, len(self._selector.names))]
        return summarize_causes(causes)

    def _selected_nodes(self, pod: Pod) -> Selection:
        wanted = pod.spec.node_selector
        if not self._is_live:
            wanted = {key: value for key, value in wanted.items() if key in self._selector.label_keys}
        return self._selector.select(wanted, pod.spec.tolerations)

    def _unchecked_resources(self, pod: Pod) -> Iterator[str]:
        for container, _ in pod.spec.in_start_order():
            for name in container.resources.limits | container.resources.requests:
                if "/" in name and not self._reader.names.is_ours(name):
                    yield f'container "{container.name}": {name} is not served by Aliquot, and is not checked.'

    def _unchecked_constraints(self, pod: Pod) -> Iterator[str]:
        """Name what kube-scheduler would also weigh."""
        for key in pod.spec.node_selector:
            if not self._is_live and key not in self._selector.label_keys:
                yield f"nodeSelector {key} is not checked, as no node in the file has that label."
        if pod.spec.affinity or pod.spec.topology_spread_constraints:
            yield "affinity and topologySpreadConstraints are checked only by kube-scheduler."
