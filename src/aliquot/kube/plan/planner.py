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
from aliquot.placement.quota import Account
from aliquot.placement.reasons import NodeFitFailure, summarize
from aliquot.podspec.pod import Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.errors import InputError

_HOSTNAME = "kubernetes.io/hostname"


class Planned(Struct, frozen=True):
    name: str
    status: Literal["placed", "pending", "refused", "skipped"]
    holding: Allocation | None = None
    reason: str = ""
    warnings: tuple[str, ...] = ()


class Planner:
    def __init__(self, nodes: list[DescribedNode], config: Config, policy: Policy, live: Fleet | None = None) -> None:
        """`live` holds a real cluster's nodes and pods. There, a label that no node has is no oversight."""
        self.fleet, self._live = live or Fleet(config), bool(live)
        self._taints = {node.name: taints for node, _, taints in nodes}
        self._offered = 0
        self.hand_offs = HandOffTable(config)  # Only real nodes have any.
        self._reader = PodReader(config)
        self.placer = Placer(self.fleet, policy)
        self._labels = {node.name: {_HOSTNAME: node.name, **labels} for node, labels, _ in nodes}
        self._label_keys = {key for labels in self._labels.values() for key in labels}
        for node, *_ in nodes:
            self.fleet.set_node(node)

    def learn_from(self, running: Iterable[Pod]) -> None:
        sample = Sample()
        for pod in running:
            if (holding := self.fleet.allocations.get(pod.metadata.uid)) and holding.grants:
                sample.add(pod)
        sample.teach(self.placer.mix, self._reader)

    def plan(self, workload: Workload, source: str) -> Iterator[Planned]:
        pod = workload.pod
        if pod is None:
            reason = f"{source}: the kind {workload.kind} can't be expanded into pods. Plan its pod template as a Pod."
            yield Planned(workload.name, "refused", reason=reason)
            return
        selected = self._selected(pod)
        per_node = workload.kind == "DaemonSet"
        names = workload.names(len(selected) if per_node else workload.replicas)
        try:
            reading = admit(pod, self._reader)
        except InputError as refusal:
            yield from (Planned(name, "refused", reason=f"{source}: {refusal}") for name in names)
            return
        warnings = (*reading.warnings, *self._unchecked(pod, reading.job_request))
        account = account_of(pod)._replace(namespace=pod.metadata.namespace or "default")
        closed = self._closed_to(pod, reading.job_request)
        last: Planned | None = None
        for index, name in enumerate(names):
            if reading.job_request is None:
                last = Planned(name, "skipped", warnings=warnings)
            elif last and last.status == "pending" and not per_node:
                last = Planned(name, "pending", reason=last.reason, warnings=warnings)
            else:
                nodes = [selected[index]] if per_node else selected
                usable = [node for node in nodes if node not in closed]
                if nodes and not usable:
                    last = Planned(name, "pending", reason=closed[nodes[0]], warnings=warnings)
                else:
                    last = self._place(name, reading.job_request, account, usable, warnings)
            yield last

    def _closed_to(self, pod: Pod, demand: JobRequest | None) -> Mapping[str, str]:
        if demand is None:
            return {}
        given = pod.spec.runtime_class_name or runtime_class(pod, demand, self._reader.config)
        return self.hand_offs.closed_to(demand, given or "")

    def _place(
        self, name: str, demand: JobRequest, account: Account, nodes: list[str], warnings: tuple[str, ...]
    ) -> Planned:
        self._offered += 1  # Names may repeat between files.
        self.placer.learn(id := str(self._offered), demand)
        demand = self.fleet.quotas.limited(demand, account)
        holding = self.placer.place(demand, nodes)
        if holding is None:
            shortfalls = self.placer.fit_failures(demand, nodes)
            shortfalls = shortfalls or dict.fromkeys(
                self._labels, NodeFitFailure(DeviceFitFailure(Reason.NodeSelectorMismatch))
            )
            return Planned(name, "pending", reason=summarize(shortfalls), warnings=warnings)
        self.fleet.hold(id, replace(holding, account=account))
        return Planned(name, "placed", holding, warnings=warnings)

    def _selected(self, pod: Pod) -> list[str]:
        wanted = {key: value for key, value in pod.spec.node_selector.items() if self._live or key in self._label_keys}
        return [
            name
            for name, labels in self._labels.items()
            if wanted.items() <= labels.items() and pod.spec.tolerates(self._taints[name])
        ]

    def _unchecked(self, pod: Pod, demand: JobRequest | None) -> Iterator[str]:
        """What kube-scheduler would also weigh."""
        for container, _ in pod.spec.in_start_order():
            for name in {**container.resources.limits, **container.resources.requests}:
                if "/" in name and not self._reader.names.is_ours(name):
                    yield f'container "{container.name}": {name} is not served by Aliquot, and is not checked.'
        if demand:
            for key in () if self._live else pod.spec.node_selector.keys() - self._label_keys:
                yield f"nodeSelector {key} is not checked, as no node in the file has that label."
            if pod.spec.affinity or pod.spec.topology_spread_constraints:
                yield "affinity and topologySpreadConstraints are checked only by kube-scheduler."
