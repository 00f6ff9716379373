"""A pod with all that kube-scheduler reads of it, which is more than our scheduler has to."""

from typing import Any

from aliquot.podspec.pod import Pod, PodSpec, PodStatus


class FullSpec(PodSpec, frozen=True):
    volumes: tuple[dict[str, Any], ...] = ()


class FullStatus(PodStatus, frozen=True):
    nominated_node_name: str = ""


class FullPod(Pod, frozen=True):
    spec: FullSpec
    status: FullStatus = FullStatus()


def full_name(pod: Pod) -> str:
    return f"{pod.metadata.namespace}/{pod.metadata.name}"
