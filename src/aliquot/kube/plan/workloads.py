"""The pods that a manifest would create."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from aliquot.model.device import Natural
from aliquot.podspec.pod import ApiObject, Metadata, Pod
from aliquot.support.documents import convert
from aliquot.support.errors import InputError, located

MAX_PODS = 100_000


class _Header(ApiObject, frozen=True):
    kind: str
    metadata: Metadata = Metadata()


class _Replicas(ApiObject, frozen=True):
    template: Pod
    replicas: Natural = 1

    def pods(self) -> tuple[Pod, int]:
        return self.template, self.replicas


class _Job(ApiObject, frozen=True):
    template: Pod
    parallelism: Natural = 1
    completions: Natural | None = None

    def pods(self) -> tuple[Pod, int]:
        return self.template, self.parallelism if self.completions is None else min(self.parallelism, self.completions)


class _ReplicatedWorkload(ApiObject, frozen=True):
    spec: _Replicas


class _JobWorkload(ApiObject, frozen=True):
    spec: _Job


class _Cron(ApiObject, frozen=True):
    job_template: _JobWorkload

    def pods(self) -> tuple[Pod, int]:
        return self.job_template.spec.pods()


class _CronWorkload(ApiObject, frozen=True):
    spec: _Cron


_WORKLOADS: dict[str, type[_ReplicatedWorkload | _JobWorkload | _CronWorkload]] = {
    **dict.fromkeys(
        ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet"), _ReplicatedWorkload
    ),
    "Job": _JobWorkload,
    "CronJob": _CronWorkload,
}


class Workload(NamedTuple):
    kind: str
    name: str
    pod: Pod | None  # None: it holds pod specs in a form that we can't expand
    replicas: int = 1

    def names(self, count: int) -> Sequence[str]:
        return [self.name] if self.kind == "Pod" else [f"{self.name}-{index}" for index in range(count)]


def read_workloads(documents: list[Any]) -> Iterator[Workload]:
    for number, document in enumerate(documents, 1):
        with located(f"document {number}"):
            workloads = list(_read(document, None))
        yield from workloads


def _read(document: Any, implied_kind: str | None) -> Iterator[Workload]:
    if isinstance(document, list):
        for index, item in enumerate(document):
            with located(f"item {index + 1}"):
                yield from _read(item, implied_kind)
        return
    if not isinstance(document, dict) or not document.get("kind", implied_kind):
        raise InputError("not a Kubernetes object. Give it a kind, such as Pod or Deployment.")
    header = convert({"kind": implied_kind, **document}, _Header)
    kind, metadata = header.kind, header.metadata
    name = metadata.name or metadata.generate_name.rstrip("-") or kind.lower()
    if kind.endswith("List") and "spec" not in document:
        # The API leaves the kind off the items of a typed list.
        yield from _read(convert(document.get("items", []), list[Any]), kind.removesuffix("List") or None)
    elif kind == "Pod":
        with located(f'Pod "{name}"'):
            _check_resource_keys(document)
            yield Workload(kind, name, convert(document, Pod))
    elif kind in _WORKLOADS and str(document.get("apiVersion", "v1")).count(".") == 0:
        with located(f'{kind} "{name}"'):
            _check_resource_keys(document)
            pod, replicas = convert(document, _WORKLOADS[kind]).spec.pods()
            if replicas > MAX_PODS:
                raise InputError(
                    f"{replicas:,} replicas are more than the {MAX_PODS:,} pods that a plan takes. Ask for fewer."
                )
        yield Workload(kind, name, replace(pod, metadata=replace(pod.metadata, namespace=metadata.namespace)), replicas)
    elif _holds_containers(document):
        yield Workload(kind, name, None)


def _check_resource_keys(value: Any) -> None:
    """kubectl refuses a misspelt `limits`. Passing over it would drop the request."""
    if isinstance(value, dict):
        resources = value.get("resources") if "name" in value else None
        for key in resources if isinstance(resources, dict) else ():
            if key not in ("limits", "requests", "claims"):
                raise InputError(f'container "{value["name"]}": resources has no key {key}. Use limits or requests.')
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _check_resource_keys(item)


def _holds_containers(value: Any) -> bool:
    if isinstance(value, dict):
        return isinstance(value.get("containers"), list) or any(map(_holds_containers, value.values()))
    return isinstance(value, list) and any(map(_holds_containers, value))
