"""Runs each job as a Kubernetes Job, with the work folder on a volume that has the same path as here."""

import asyncio
import os
import re
import sys
from collections.abc import Coroutine, Sequence
from contextlib import AsyncExitStack
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from shlex import join
from typing import Any, TypeVar
from urllib.parse import quote

from aliquot.flow.executors.base import Job, Say
from aliquot.flow.executors.device_limits import device_limits
from aliquot.flow.executors.remote import BusyError, Remote, State
from aliquot.flow.settings.profiles import Site
from aliquot.flow.settings.resources import Resources
from aliquot.flow.workdir.folder import LOG, WRAPPER, read_text
from aliquot.flow.workdir.scripts import SAMPLER_PYTHON
from aliquot.kube.client.api import Api, ApiError, connect
from aliquot.support.errors import InputError

T = TypeVar("T")
_LABELS = {"app.kubernetes.io/managed-by": "aliquot-flow"}
_SELECTOR = {"labelSelector": "app.kubernetes.io/managed-by=aliquot-flow"}
_TICKET = ".command.job"
# A Job that waits for a reason with any of these words in it will never start.
_NEVER_STARTS = ("InvalidImageName", "ErrImageNeverPull", "denied the request", "is invalid")
_USUAL_GRACE_S = 30  # Kubernetes' own default
# An evicted pod is soon gone. With this rule its Job fails for a reason that says so, and that stays.
_NOTE_DISRUPTION = {"rules": [{"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
_INTERRUPTIONS = ("DeadlineExceeded", "NodeLost", "NodeShutdown", "Shutdown", "Terminated", "Preempting")  # of a pod
_SIGNAL_BASE = 128  # A container that a signal ended exits with this plus the signal's number.


def job_name(job: Job) -> str:
    """Return the Job's name. It is kept in the folder, so that sending a job twice makes one Job."""
    name = read_text(job.folder, _TICKET)
    if not name:
        stem = re.sub(r"[^a-z0-9]+", "-", job.name.lower())[:30].strip("-") or "task"
        name = f"{stem}-{os.urandom(8).hex()}"
        (job.folder / _TICKET).write_text(name)
    return name


def _merged(ours: Any, theirs: Any) -> Any:
    """Lay the user's part of a manifest over ours. Tables are merged, lists are joined, and the rest is replaced."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours | {key: _merged(ours.get(key), value) for key, value in theirs.items()}
    if isinstance(ours, list) and isinstance(theirs, list):
        return ours + theirs
    return theirs


def manifest(job: Job, site: Site) -> dict[str, Any]:
    asked = job.resources
    pod_overrides = dict(asked.pod)
    container_overrides = pod_overrides.pop("container", {})
    metadata_overrides = pod_overrides.pop("metadata", {})
    memory = {"memory": f"{asked.memory_mib}Mi"} if asked.memory_mib else {}
    limits = memory | device_limits(asked)
    volumes = [(f"shared-{index}", path, pvc) for index, (path, pvc) in enumerate(site.volumes)]
    container = {
        "name": "task",
        "image": asked.image,
        # The kubelet takes $$ for $, and would expand $(NAME).
        "command": ["bash", "-c", f'exec bash "$0"/{WRAPPER} >> "$0"/{LOG} 2>&1', str(job.folder).replace("$", "$$")],
        "resources": {"requests": {"cpu": asked.cpus, **memory}, "limits": limits},
        "volumeMounts": [{"name": name, "mountPath": path} for name, path, _ in volumes],
    }
    if asked.gpus:
        container["env"] = [{"name": SAMPLER_PYTHON, "value": sys.executable.replace("$", "$$")}]
    pod = {
        "restartPolicy": "Never",
        "activeDeadlineSeconds": asked.time_s,
        "terminationGracePeriodSeconds": max(asked.kill_wait_s, _USUAL_GRACE_S),
        "automountServiceAccountToken": False,
        "securityContext": {"runAsUser": os.getuid(), "runAsGroup": os.getgid()},
        "containers": [_merged(container, container_overrides)],
        "volumes": [{"name": name, "persistentVolumeClaim": {"claimName": pvc}} for name, _, pvc in volumes],
    }
    template = {"metadata": _merged({"labels": _LABELS}, metadata_overrides), "spec": _merged(pod, pod_overrides)}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": job_name(job), "labels": _LABELS},
        "spec": {
            "backoffLimit": 0,
            "podFailurePolicy": _NOTE_DISRUPTION,
            "ttlSecondsAfterFinished": 600,
            "template": template,
        },
    }


class Kubernetes(Remote):
    def __init__(self, site: Site, say: Say) -> None:
        super().__init__(site, say)
        self.inherited = {}
        self._loop = asyncio.new_event_loop()
        self._stack = AsyncExitStack()
        self._namespace = f"namespaces/{quote(site.namespace, safe='')}"
        self._jobs_path = f"/apis/batch/v1/{self._namespace}/jobs"
        self._listed: set[str] = set()

    def _wait(self, call: Coroutine[Any, Any, T]) -> T:
        try:
            return self._loop.run_until_complete(call)
        except ApiError as error:
            is_throttled = error.status == HTTPStatus.TOO_MANY_REQUESTS
            if error.may_have_applied or is_throttled or "exceeded quota" in str(error):
                raise BusyError(f"{error}.") from None
            raise

    @cached_property
    def _api(self) -> Api:
        path = Path(self.site.kubeconfig).expanduser() if self.site.kubeconfig else None
        return self._wait(self._stack.enter_async_context(connect(path)))

    def grant(self, name: str, resources: Resources) -> Resources:
        if not resources.image:
            raise InputError("on Kubernetes it needs an image that has bash. Set `image` in the profile.")
        is_mounted = any(Path.cwd().is_relative_to(path) for path, _ in self.site.volumes)
        if not is_mounted and not resources.pod.get("volumes"):
            raise InputError(f'pods must see {Path.cwd()}. Set volumes = {{"/its/mount" = "CLAIM"}} in the profile.')
        device_limits(resources)  # This refuses what no node could give.
        assert self._api  # A bad kubeconfig is told before anything is staged.
        return resources

    def batches(self, jobs: Sequence[Job]) -> list[list[Job]]:
        return [[job] for job in jobs]

    def send(self, jobs: list[Job]) -> None:
        (job,) = jobs
        try:
            self._wait(self._api.post(self._jobs_path, manifest(job, self.site)))
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:  # With a conflict, an earlier try went through.
                raise
        job.id = job_name(job)

    def _list(self, path: str, query: dict[str, str]) -> list[dict[str, Any]]:
        return list(self._wait(self._api.get(path, dict[str, Any], query))["items"])

    def states(self) -> dict[str, State]:
        listed = self._list(self._jobs_path, _SELECTOR)
        pods = self._list(f"/api/v1/{self._namespace}/pods", _SELECTOR)
        pod_statuses = {pod["metadata"]["labels"].get("job-name"): pod["status"] for pod in pods}
        self._listed = {job_object["metadata"]["name"] for job_object in listed}
        ours = {job.id: job for job in self.jobs if job.id}
        states = {}
        for name in ours.keys() - self._listed:
            states[name] = State(alive=False, problem=f"the Job {name} was deleted")
        for job_object in listed:
            name = job_object["metadata"]["name"]
            states[name] = self._state(job_object, pod_statuses.get(name), ours.get(name))
        return states

    def _state(self, job_object: dict[str, Any], pod_status: dict[str, Any] | None, ours: Job | None) -> State:
        """Return a Job's state. If it is ours, tell the user why it waits, and delete it if it can never start."""
        status = job_object["status"]
        conditions = _true_conditions(status)
        if interruption := _why_interrupted(conditions, pod_status or {}):
            return State(alive=False, problem=f"Kubernetes ended it: {interruption}", interrupted=True)
        problem = ""
        if pod_status is not None:
            problem = _why_killed(pod_status)
        elif status.get("failed"):
            problem = "its pod was deleted"
        if ours and not conditions:
            reason = self._why_no_pod(job_object) if pod_status is None else _why_waiting(pod_status)
            if any(words in reason for words in _NEVER_STARTS):
                self.kill([job_object["metadata"]["name"]])
                problem = f"it can't start: {reason}"
            elif reason:
                self.say(f"{ours.name} is waiting: {reason}")
        has_ended = "Complete" in conditions or "Failed" in conditions
        return State(alive=not problem and not has_ended, problem=problem)

    def _why_no_pod(self, job_object: dict[str, Any]) -> str:
        """Return why the Job's pod was refused, which only its events tell."""
        query = {"fieldSelector": f"involvedObject.uid={job_object['metadata']['uid']},reason=FailedCreate"}
        try:
            events = self._list(f"/api/v1/{self._namespace}/events", query)
        except ApiError:
            return ""
        return str(events[0]["message"]) if events else ""

    def find(self, job: Job) -> str | None:
        name = read_text(job.folder, _TICKET)
        return name if name in self._listed else None

    def kill(self, ids: list[str]) -> None:
        for name in ids:
            self._wait(self._api.delete(f"{self._jobs_path}/{name}"))

    def cancel_commands(self, jobs: Sequence[Job]) -> list[str]:
        names = [job.id for job in jobs if job.id]
        flags = [f"--namespace={self.site.namespace}"]
        if self.site.kubeconfig:
            flags.append(f"--kubeconfig={os.path.expanduser(self.site.kubeconfig)}")
        return [join(["kubectl", *flags, "delete", "job", *names])] if names else []

    def close(self) -> None:
        self._loop.run_until_complete(self._stack.aclose())
        self._loop.close()


def _container_state(pod_status: dict[str, Any], kind: str) -> dict[str, Any]:
    """Return the details of the task's container if it is in this kind of state, and otherwise {}."""
    for container in pod_status.get("containerStatuses", ()):
        if container["name"] == "task":
            return dict(container["state"].get(kind, {}))
    return {}


def _true_conditions(status: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the conditions that hold for a Job or a pod, by their types."""
    return {each["type"]: each for each in status.get("conditions", ()) if each["status"] == "True"}


def _why_interrupted(job_conditions: dict[str, dict[str, Any]], pod_status: dict[str, Any]) -> str:
    """Return "" unless the pod has ended by its time limit, by eviction or with its node."""
    if pod_status.get("phase") == "Failed":
        if pod_status.get("reason") in _INTERRUPTIONS:
            return f"{pod_status['reason']} {pod_status.get('message', '')}".strip()
        if disruption := _true_conditions(pod_status).get("DisruptionTarget"):
            return f"{disruption.get('reason')} {disruption.get('message', '')}".strip()
    for kind in ("FailureTarget", "Failed"):
        if job_conditions.get(kind, {}).get("reason") == "PodFailurePolicy":
            return "its pod was evicted, or lost with its node"
    return ""


def _why_killed(pod_status: dict[str, Any]) -> str:
    """Return "" for a pod that has not failed, or whose task failed by itself and will write its exit status."""
    if pod_status.get("phase") != "Failed":
        return ""
    terminated = _container_state(pod_status, "terminated")
    reason = pod_status.get("reason")
    if not reason and terminated.get("reason") != "Error":  # That one says only that the status was not 0.
        reason = terminated.get("reason")
    if reason:
        message = pod_status.get("message") or terminated.get("message") or ""
        return f"Kubernetes ended it: {reason} {message}".strip()
    code = terminated.get("exitCode", 0)
    return f"it was killed by signal {code - _SIGNAL_BASE}" if code > _SIGNAL_BASE else ""


def _why_waiting(pod_status: dict[str, Any]) -> str:
    waiting = _container_state(pod_status, "waiting")
    if waiting.get("message"):
        return f"{waiting.get('reason')}: {waiting['message']}"
    for condition in pod_status.get("conditions", ()):
        if condition.get("reason") == "Unschedulable":
            return str(condition.get("message", ""))
    return ""
