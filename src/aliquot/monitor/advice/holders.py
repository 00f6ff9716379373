"""Whose a series is, however its labels were scraped, and which workload a pod belongs to."""

from collections.abc import Mapping
from typing import NamedTuple

from aliquot.model.holding import SHARED
from aliquot.monitor.advice.runs import Dialect
from aliquot.podspec.workloads import workload_name


class Holder(NamedTuple):
    cluster: str
    namespace: str
    workload: str
    instance: str  # the pod, or the job and its machine
    dialect: Dialect


def node_of(labels: Mapping[str, str]) -> str:
    return _first_of(labels, "Hostname", "hostname", "instance")


def holder_of(labels: Mapping[str, str], is_renamed: bool) -> Holder | None:
    """`is_renamed`: the scraper is known to move workloads' labels to exported_*, so plain ones are its own."""
    if job := labels.get("job_id") or labels.get("hpc_job"):
        return _job_holder(labels, job)
    # Each may have been renamed by the scraper, or have dcgm-exporter's older name.
    pod = _first_of(labels, "exported_pod", "pod_name")
    if not pod and not is_renamed:
        pod = labels.get("pod", "")
    namespace = _first_of(labels, "exported_namespace", "pod_namespace", "namespace")
    claim = labels.get("claim")
    asker = claim or container_of(labels)
    if not pod or asker == SHARED:
        return None
    workload = workload_name(namespace, pod, asker)
    return Holder(labels.get("cluster", ""), namespace, workload, instance=pod, dialect="claim" if claim else "pod")


def container_of(labels: Mapping[str, str]) -> str:
    return _first_of(labels, "exported_container", "container_name", "container")


def may_be_scrapers(labels: Mapping[str, str]) -> bool:
    """Return whether the pod label may be the exporter's own, which a scraper gives to a free GPU's series."""
    if "exported_pod" in labels or "pod_name" in labels:
        return False
    pod = labels.get("pod", "")
    return "exporter" in pod or "dcgm" in pod


def _job_holder(labels: Mapping[str, str], job: str) -> Holder:
    is_slurm = "hpc_job" in labels
    workload = f"job {job}"
    if user := labels.get("user"):
        workload = f"{user}: Slurm jobs" if is_slurm else f"{user}: jobs"
    return Holder(
        cluster=labels.get("cluster", ""),
        namespace="",
        workload=workload,
        instance=f"{node_of(labels)}/{job}",
        dialect="plain" if is_slurm else "command",
    )


def _first_of(labels: Mapping[str, str], *names: str) -> str:
    for name in names:
        if value := labels.get(name):
            return value
    return ""
