"""Sends a pod that asks for no device to Aliquot's kube-scheduler, in the namespaces that have opted in."""

from aliquot.kube.objects.injection import CPU_SCHEDULER_NAME
from aliquot.kube.webhook.mutation import Json
from aliquot.podspec.pod import Pod
from aliquot.podspec.pod_requests import PodReader
from aliquot.support.documents import convert

CPU_PODS_LABEL = "aliquot.io/place-cpu-pods"  # "true" on a namespace opts in, and "false" on a pod opts out


def route_cpu_pod(raw: Json, reader: PodReader) -> None:
    """Name our scheduler in a new pod, unless it is better left where it is. Raise InputError if it can't be read."""
    pod = convert(raw, Pod)
    if pod.spec.node_name or pod.spec.scheduler_name not in ("", "default-scheduler"):
        return
    # It has only one node to go to, and that node may need it before anything of ours can run.
    if any(owner.get("kind") == "DaemonSet" for owner in raw.get("metadata", {}).get("ownerReferences") or ()):
        return
    # Each kube-scheduler allocates DRA devices from its own cache, so two could hand out the same one.
    if raw["spec"].get("resourceClaims"):
        return
    if reader.read(pod).job_request is None:
        raw["spec"]["schedulerName"] = CPU_SCHEDULER_NAME
