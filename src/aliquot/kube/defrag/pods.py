"""A pod with all that kube-scheduler reads of it, which is more than our scheduler has to."""

from typing import Any

from aliquot.podspec.pod import ApiObject, Container, Pod, PodSpec, PodStatus


class Port(ApiObject, frozen=True):
    host_port: int = 0
    protocol: str = "TCP"


class FullContainer(Container, frozen=True):
    ports: tuple[Port, ...] = ()


class FullSpec(PodSpec, frozen=True):
    containers: tuple[FullContainer, ...]
    init_containers: tuple[FullContainer, ...] = ()
    volumes: tuple[dict[str, Any], ...] = ()
    resource_claims: tuple[ApiObject, ...] = ()
    scheduling_gates: tuple[ApiObject, ...] = ()
    termination_grace_period_seconds: int = 30

    def required(self, affinity: str) -> Any:
        """Return the hard part of nodeAffinity, podAffinity or podAntiAffinity, if there is one."""
        return self.affinity.get(affinity, {}).get("requiredDuringSchedulingIgnoredDuringExecution")


class FullStatus(PodStatus, frozen=True):
    nominated_node_name: str = ""


class FullPod(Pod, frozen=True):
    spec: FullSpec
    status: FullStatus = FullStatus()


def full_name(pod: Pod) -> str:
    return f"{pod.metadata.namespace}/{pod.metadata.name}"
