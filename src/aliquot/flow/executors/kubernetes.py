"""Runs each job as a Kubernetes Job, with the work folder on a volume that has the same path as here."""

import asyncio
import os
import re
from collections.abc import Coroutine, Sequence
from contextlib import AsyncExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from aliquot.flow.executors.base import Job, Say
from aliquot.flow.executors.remote import BusyError, Remote, State
from aliquot.flow.settings.profiles import Site
from aliquot.flow.settings.resources import Resources
from aliquot.flow.workdir.folder import LOG, WRAPPER, read_text
from aliquot.kube.client.api import Api, ApiError, connect
from aliquot.support.errors import InputError

T = TypeVar("T")
_OURS = {"app.kubernetes.io/managed-by": "aliquot-flow"}
_SELECTOR = {"labelSelector": "app.kubernetes.io/managed-by=aliquot-flow"}
_TICKET = ".command.job"
_NEVER_STARTS = ("InvalidImageName", "ErrImageNeverPull")


def job_name(job: Job) -> str:
    """It is kept in the folder, so sending it twice makes one Job."""
    if not (name := read_text(job.folder, _TICKET)):
        stem = re.sub(r"[^a-z0-9]+", "-", job.name.lower())[:30].strip("-") or "task"
        (job.folder / _TICKET).write_text(name := f"{stem}-{os.urandom(8).hex()}")
    return name


def _merged(ours: Any, theirs: Any) -> Any:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours | {key: _merged(ours.get(key), value) for key, value in theirs.items()}
    return ours + theirs if isinstance(ours, list) and isinstance(theirs, list) else theirs


def manifest(job: Job, site: Site) -> dict[str, Any]:
    asked, extra = job.resources, dict(job.resources.pod)
    memory = {"memory": f"{asked.memory_mib}Mi"} if asked.memory_mib else {}
    devices = {"gpu": asked.gpus, "gpumem": asked.gpu_memory_mib, "gpucores": asked.gpu_cores}
    if asked.gpu_cores and not asked.gpu_memory_mib:  # as `aliquot run --cores` does
        devices["gpumem-percentage"] = asked.gpu_cores
    limits = memory | {f"nvidia.com/{name}": size for name, size in devices.items() if size and asked.gpus}
    volumes = [(f"shared-{n}", path, claim) for n, (path, claim) in enumerate(site.volumes)]
    container = {
        "name": "task",
        "image": asked.image,
        # The kubelet takes $$ for $, and would expand $(NAME).
        "command": ["bash", "-c", f'exec bash "$0"/{WRAPPER} >> "$0"/{LOG} 2>&1', str(job.folder).replace("$", "$$")],
        "resources": {"requests": {"cpu": asked.cpus, **memory}, "limits": limits},
        "volumeMounts": [{"name": name, "mountPath": path} for name, path, _ in volumes],
    }
    pod = {
        "restartPolicy": "Never",
        "activeDeadlineSeconds": asked.time_s,
        "automountServiceAccountToken": False,
        "securityContext": {"runAsUser": os.getuid(), "runAsGroup": os.getgid()},
        "containers": [_merged(container, extra.pop("container", {}))],
        "volumes": [{"name": name, "persistentVolumeClaim": {"claimName": claim}} for name, _, claim in volumes],
    }
    template = {"metadata": _merged({"labels": _OURS}, extra.pop("metadata", {})), "spec": _merged(pod, extra)}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": job_name(job), "labels": _OURS},
        "spec": {"backoffLimit": 0, "ttlSecondsAfterFinished": 600, "template": template},
    }


class Kubernetes(Remote):
    def __init__(self, site: Site, say: Say) -> None:
        super().__init__(site, say)
        self._loop, self._stack = asyncio.new_event_loop(), AsyncExitStack()
        self._namespace = f"namespaces/{quote(site.namespace, safe='')}"
        self._jobs_path = f"/apis/batch/v1/{self._namespace}/jobs"
        self._listed: set[str] = set()

    def _wait(self, call: Coroutine[Any, Any, T]) -> T:
        try:
            return self._loop.run_until_complete(call)
        except ApiError as error:
            if error.may_have_applied or error.status == 429 or "exceeded quota" in str(error):
                raise BusyError(f"{error}.") from None
            raise

    @cached_property
    def _api(self) -> Api:
        path = Path(self.site.kubeconfig).expanduser() if self.site.kubeconfig else None
        return self._wait(self._stack.enter_async_context(connect(path)))

    def grant(self, name: str, resources: Resources) -> Resources:
        if not resources.image:
            raise InputError("on Kubernetes it needs an image that has bash. Set `image` in the profile.")
        if not (resources.pod.get("volumes") or any(Path.cwd().is_relative_to(path) for path, _ in self.site.volumes)):
            raise InputError(f'pods must see {Path.cwd()}. Set volumes = {{"/its/mount" = "CLAIM"}} in the profile.')
        assert self._api  # A bad kubeconfig is told before anything is staged.
        return resources

    def batches(self, jobs: Sequence[Job]) -> list[list[Job]]:
        return [[job] for job in jobs]

    def send(self, jobs: list[Job]) -> None:
        try:
            self._wait(self._api.post(self._jobs_path, manifest(jobs[0], self.site)))
        except ApiError as error:
            if error.status != 409:
                raise
        jobs[0].id = job_name(jobs[0])

    def _list(self, path: str, query: dict[str, str]) -> list[dict[str, Any]]:
        return list(self._wait(self._api.get(path, dict[str, Any], query))["items"])

    def states(self) -> dict[str, State]:
        jobs, ours = self._list(self._jobs_path, _SELECTOR), {job.id: job for job in self.jobs}
        pods = self._list(f"/api/v1/{self._namespace}/pods", _SELECTOR)
        statuses = {pod["metadata"]["labels"].get("job-name"): pod["status"] for pod in pods}
        self._listed = {job["metadata"]["name"] for job in jobs}
        states = {name: State(False, f"the Job {name} was deleted") for name in ours.keys() - self._listed if name}
        for job in jobs:
            name, status = job["metadata"]["name"], job["status"]
            ends = {c["type"] for c in status.get("conditions", ()) if c["status"] == "True"}
            if name in statuses:
                problem = _killed(statuses[name])
            else:
                problem = "its pod was deleted" if status.get("failed") else ""
            if (
                name in ours
                and not ends
                and (why := _waiting(statuses[name]) if name in statuses else self._refusal(job))
            ):
                if any(words in why for words in (*_NEVER_STARTS, "denied the request", "is invalid")):
                    self.kill([name])
                    problem = f"it can't start: {why}"
                else:
                    self.say(f"{ours[name].name} is waiting: {why}")
            states[name] = State(not problem and not ends & {"Complete", "Failed"}, problem)
        return states

    def _refusal(self, job: dict[str, Any]) -> str:
        """Why a Job has no pod is told only in its events."""
        query = {"fieldSelector": f"involvedObject.uid={job['metadata']['uid']},reason=FailedCreate"}
        try:
            return next((str(event["message"]) for event in self._list(f"/api/v1/{self._namespace}/events", query)), "")
        except ApiError:
            return ""

    def find(self, job: Job) -> str | None:
        return name if (name := read_text(job.folder, _TICKET)) in self._listed else None

    def kill(self, ids: list[str]) -> None:
        for name in ids:
            self._wait(self._api.delete(f"{self._jobs_path}/{name}"))

    def close(self) -> None:
        self._loop.run_until_complete(self._stack.aclose())
        self._loop.close()


def _state(status: dict[str, Any], kind: str) -> dict[str, Any]:
    return next((c["state"].get(kind, {}) for c in status.get("containerStatuses", ()) if c["name"] == "task"), {})


def _killed(status: dict[str, Any]) -> str:
    """Empty for a task that failed by itself, whose exit status is on its way."""
    end = _state(status, "terminated")
    if status.get("phase") != "Failed":
        return ""
    if reason := status.get("reason") or (end.get("reason") != "Error" and end.get("reason")):
        return f"Kubernetes ended it: {reason} {status.get('message') or end.get('message') or ''}".strip()
    code = end.get("exitCode", 0)
    return f"it was killed by signal {code - 128}" if code > 128 else ""


def _waiting(status: dict[str, Any]) -> str:
    if (waiting := _state(status, "waiting")).get("message"):
        return f"{waiting.get('reason')}: {waiting['message']}"
    return next((c.get("message", "") for c in status.get("conditions", ()) if c.get("reason") == "Unschedulable"), "")
