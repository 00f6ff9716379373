"""The parts of a Kubernetes Pod that Aliquot reads."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, TypeVar

from msgspec import Struct, field

from aliquot.model.request import Role
from aliquot.support.quantity import RawQuantity

T = TypeVar("T")


class ApiObject(Struct, frozen=True, rename="camel"):
    """A Kubernetes object, or a part of one. Its fields are in camelCase, and those not declared are passed over."""


class OwnerReference(ApiObject, frozen=True):
    kind: str = ""
    uid: str = ""
    controller: bool = False
    name: str = ""
    api_version: str = ""


class Metadata(ApiObject, frozen=True):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.owner_references if owner.controller), None)


class ClaimUse(ApiObject, frozen=True):
    """A container's use of one of its pod's claims: of one request, or of them all."""

    name: str = ""
    request: str = ""


class ResourceLists(ApiObject, frozen=True):
    limits: dict[str, RawQuantity] = {}
    requests: dict[str, RawQuantity] = {}
    claims: tuple[ClaimUse, ...] = ()


class FieldRef(ApiObject, frozen=True):
    field_path: str = ""


class ValueSource(ApiObject, frozen=True):
    field_ref: FieldRef | None = None


class EnvVar(ApiObject, frozen=True):
    name: str
    value: str = ""
    value_from: ValueSource | None = None


class EnvSource(ApiObject, frozen=True):
    prefix: str = ""


class SecurityContext(ApiObject, frozen=True):
    privileged: bool = False


class Port(ApiObject, frozen=True):
    host_port: int = 0
    protocol: str = "TCP"


class Container(ApiObject, frozen=True):
    name: str
    image: str = ""
    resources: ResourceLists = ResourceLists()
    env: tuple[EnvVar, ...] = ()
    env_from: tuple[EnvSource, ...] = ()
    security_context: SecurityContext = SecurityContext()
    restart_policy: str = ""
    ports: tuple[Port, ...] = ()


class SpreadConstraint(ApiObject, frozen=True):
    when_unsatisfiable: str = ""


class Taint(ApiObject, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""


class Toleration(Taint, frozen=True):
    operator: str = "Equal"

    def covers(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect):
            return False
        if self.operator == "Exists":
            return self.key in ("", taint.key)
        return self.key == taint.key and self.value == taint.value


class WorkloadRef(ApiObject, frozen=True):
    """How a pod names its gang in Kubernetes 1.35."""

    name: str = ""
    pod_group: str = ""
    pod_group_replica_key: str = ""


class SchedulingGroup(ApiObject, frozen=True):
    """How a pod names its gang from Kubernetes 1.36 on."""

    pod_group_name: str = ""


class SchedulingGate(ApiObject, frozen=True):
    name: str = ""


class PodClaim(ApiObject, frozen=True):
    """A name within a pod for a ResourceClaim, or for the one that Kubernetes makes from a template."""

    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PodSpec(ApiObject, frozen=True):
    containers: tuple[Container, ...]
    init_containers: tuple[Container, ...] = ()
    node_name: str = ""
    scheduler_name: str = ""
    restart_policy: str = ""
    runtime_class_name: str = ""
    priority: int = 0
    priority_class_name: str = ""
    preemption_policy: str = ""
    active_deadline_seconds: int | None = None
    termination_grace_period_seconds: int = 30
    resources: ResourceLists = ResourceLists()
    overhead: dict[str, RawQuantity] = {}
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()
    affinity: dict[str, dict[str, Any]] = {}
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    scheduling_gates: tuple[SchedulingGate, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()
    workload_ref: WorkloadRef | None = None
    scheduling_group: SchedulingGroup | None = None

    def required(self, affinity: str) -> Any:
        """Return the hard part of nodeAffinity, podAffinity or podAntiAffinity, if there is one."""
        return self.affinity.get(affinity, {}).get("requiredDuringSchedulingIgnoredDuringExecution")

    def in_start_order(self) -> Iterator[tuple[Container, Role]]:
        for container in self.init_containers:
            yield container, "sidecar" if container.restart_policy == "Always" else "init"
        for container in self.containers:
            yield container, "app"

    def tolerates(self, taints: Iterable[Taint]) -> bool:
        return all(self._tolerates_one(taint) for taint in taints)

    def _tolerates_one(self, taint: Taint) -> bool:
        return any(toleration.covers(taint) for toleration in self.tolerations)

    def has_affinity_across_namespaces(self) -> bool:
        return any(term.get("namespaces") or "namespaceSelector" in term for term in self._pod_affinity_terms())

    def _pod_affinity_terms(self) -> Iterator[dict[str, Any]]:
        """Yield the terms of the pod's affinity and anti-affinity to other pods, both required and preferred."""
        for key in ("podAffinity", "podAntiAffinity"):
            for entries in self.affinity.get(key, {}).values():
                if not isinstance(entries, list):
                    continue
                for entry in entries:
                    # A preferred term is wrapped, with its weight beside it.
                    term = entry.get("podAffinityTerm", entry) if isinstance(entry, dict) else None
                    if isinstance(term, dict):
                        yield term

    def has_soft_preference(self) -> bool:
        if any(rules.get("preferredDuringSchedulingIgnoredDuringExecution") for rules in self.affinity.values()):
            return True
        return any(spread.when_unsatisfiable == "ScheduleAnyway" for spread in self.topology_spread_constraints)


class ContainerState(ApiObject, frozen=True):
    running: ApiObject | None = None


class ContainerStatus(ApiObject, frozen=True):
    name: str
    state: ContainerState = ContainerState()
    container_id: str = field(default="", name="containerID")


class Condition(ApiObject, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class PodStatus(ApiObject, frozen=True):
    phase: str = ""
    qos_class: str = ""
    conditions: tuple[Condition, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    ephemeral_container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[PodClaim, ...] = ()

    def running(self) -> set[str]:
        """Return the names of the containers that are running."""
        statuses = self.init_container_statuses + self.container_statuses
        return {status.name for status in statuses if status.state.running is not None}


class Pod(ApiObject, frozen=True):
    spec: PodSpec
    metadata: Metadata = Metadata()
    status: PodStatus = PodStatus()

    @property
    def ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    def why_unscheduled(self) -> str:
        """Return what its scheduler last said when it found no node for the pod, if it has said anything."""
        for condition in self.status.conditions:
            if condition.type == "PodScheduled" and condition.status == "False":
                return condition.message or condition.reason
        return ""


def seconds_of(timestamp: str | None) -> float | None:
    """Return one of Kubernetes' timestamps in seconds since 1970, or None if there is none that can be read."""
    try:
        return datetime.fromisoformat(timestamp).timestamp() if timestamp else None
    except ValueError:
        return None


def phases(containers: Sequence[tuple[Role, T]]) -> list[list[T]]:
    """Group the containers that run together: each init container with the sidecars before it, then the rest.

    Kubernetes charges a pod for the largest of them.
    """
    together: list[list[T]] = []
    running: list[T] = []
    for role, item in containers:
        if role == "init":
            together.append([*running, item])
        else:
            running.append(item)
    return [*together, running]
