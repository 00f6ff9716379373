"""The pods that a manifest would create."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from aliquot.kube.plan.kubernetes_keys import kubernetes_layout
from aliquot.model.device import Natural
from aliquot.podspec.pod import ApiObject, Metadata, Pod
from aliquot.support.documents import convert
from aliquot.support.errors import InputError, closest, located
from aliquot.support.keys import MAX_STRAYS, KeyCheck, StrayKey, refusal

MAX_PODS = 100_000
MAX_NAME = 253  # characters, as in Kubernetes


class _Header(ApiObject, frozen=True):
    kind: str
    metadata: Metadata = Metadata()


class _ReplicatedSpec(ApiObject, frozen=True):
    template: Pod
    replicas: Natural = 1

    def template_and_count(self) -> tuple[Pod, int]:
        return self.template, self.replicas


class _Replicated(ApiObject, frozen=True):
    spec: _ReplicatedSpec


class _JobSpec(ApiObject, frozen=True):
    template: Pod
    parallelism: Natural = 1
    completions: Natural | None = None

    def template_and_count(self) -> tuple[Pod, int]:
        if self.completions is None:
            return self.template, self.parallelism
        return self.template, min(self.parallelism, self.completions)


class _Job(ApiObject, frozen=True):
    spec: _JobSpec


class _CronJobSpec(ApiObject, frozen=True):
    job_template: _Job

    def template_and_count(self) -> tuple[Pod, int]:
        return self.job_template.spec.template_and_count()


class _CronJob(ApiObject, frozen=True):
    spec: _CronJobSpec


_CONTROLLERS: dict[str, type[_Replicated | _Job | _CronJob]] = {
    "CronJob": _CronJob,
    "DaemonSet": _Replicated,
    "Deployment": _Replicated,
    "Job": _Job,
    "ReplicaSet": _Replicated,
    "ReplicationController": _Replicated,
    "StatefulSet": _Replicated,
}


class Workload(NamedTuple):
    kind: str
    name: str
    pod: Pod | None  # None: it holds pod specs in a form that we can't expand
    replicas: int = 1
    warnings: tuple[str, ...] = ()

    def names(self, count: int) -> Sequence[str]:
        return [self.name] if self.kind == "Pod" else [f"{self.name}-{index}" for index in range(count)]


class _Object(NamedTuple):
    """A Kubernetes object of a file, out of any list that held it."""

    place: str  # such as: document 2: item 1: Pod "web"
    kind: str
    name: str
    namespace: str
    content: dict[str, Any]

    def is_list(self) -> bool:
        return self.kind.endswith("List") and "spec" not in self.content

    def is_custom(self) -> bool:
        """Whether its API group has a domain. Other projects reuse Kubernetes' kinds there, as Volcano does Job."""
        return "." in str(self.content.get("apiVersion", ""))

    def is_controller(self) -> bool:
        return self.kind in _CONTROLLERS and not self.is_custom()

    def stray_keys(self) -> list[StrayKey]:
        if self.is_list():
            return KeyCheck(self.content, kubernetes_layout("List")).strays
        if self.kind == "Pod" or self.is_controller():
            return KeyCheck(self.content, kubernetes_layout(self.kind)).strays
        return []


def read_workloads(documents: list[Any]) -> Iterator[Workload]:
    """Yield the workloads in a file's documents. Raise InputError with every key that is misspelt or misplaced."""
    checked: list[tuple[_Object, tuple[str, ...]]] = []
    mistakes: list[str] = []
    for number, document in enumerate(documents, 1):
        for found in _objects(document, f"document {number}", implied_kind=None):
            warnings = []
            for stray in found.stray_keys():
                if _is_mistake(stray):
                    mistakes.append(f"{found.place}: {stray}")
                else:
                    warnings.append(str(stray._replace(guess="")))
            if len(mistakes) >= MAX_STRAYS:
                raise refusal(mistakes)
            checked.append((found, tuple(warnings)))
    if mistakes:
        raise refusal(mistakes)

    for found, its_warnings in checked:
        with located(found.place):
            workload = _workload(found)
        if workload is not None:
            yield workload._replace(warnings=its_warnings)


def _is_mistake(stray: StrayKey) -> bool:
    """Whether to refuse a key, rather than warn of it."""
    if stray.layout.strict:
        return True
    if stray.key in ("apiVersion", "kind"):  # A whole Pod was pasted in as a template, and nothing is lost.
        return False
    # A key that resembles none that we know may belong to a newer Kubernetes.
    return bool(stray.guess)


def _objects(document: Any, place: str, implied_kind: str | None) -> Iterator[_Object]:
    if isinstance(document, list):
        for number, item in enumerate(document, 1):
            yield from _objects(item, f"{place}: item {number}", implied_kind)
        return

    with located(place):
        if not isinstance(document, dict) or not document.get("kind", implied_kind):
            raise InputError("not a Kubernetes object. Give it a kind, such as Pod or Deployment.")
        header = convert({"kind": implied_kind, **document}, _Header)
    kind = header.kind
    name = header.metadata.name or header.metadata.generate_name.rstrip("-") or kind.lower()
    if len(name) > MAX_NAME and _holds_containers(document):
        raise InputError(f"{place}: the name has {len(name):,} characters, and may have {MAX_NAME}. Shorten it.")
    found = _Object(f'{place}: {kind} "{name}"', kind, name, header.metadata.namespace, document)
    yield found

    if found.is_list():
        with located(place):
            items = convert(document.get("items", []), list[Any])
        # The API leaves the kind off the items of a typed list.
        yield from _objects(items, place, implied_kind=kind.removesuffix("List") or None)


def _workload(found: _Object) -> Workload | None:
    if found.kind == "Pod":
        return Workload(found.kind, found.name, convert(found.content, Pod))
    if found.is_controller():
        pod, replicas = convert(found.content, _CONTROLLERS[found.kind]).spec.template_and_count()
        if replicas > MAX_PODS:
            raise InputError(
                f"{replicas:,} replicas are more than the {MAX_PODS:,} pods that a plan takes. Ask for fewer."
            )
        metadata = replace(pod.metadata, namespace=found.namespace)
        return Workload(found.kind, found.name, replace(pod, metadata=metadata), replicas)
    if found.is_list() or not _holds_containers(found.content):
        return None
    if not found.is_custom() and (meant := closest(found.kind, ["Pod", *_CONTROLLERS], likeness=0.85)):
        raise InputError(f"Kubernetes has no such kind. Did you mean {meant}?")
    return Workload(found.kind, found.name, pod=None)


def _holds_containers(value: Any) -> bool:
    if isinstance(value, list):
        return any(_holds_containers(item) for item in value)
    if not isinstance(value, dict):
        return False
    return isinstance(value.get("containers"), list) or _holds_containers(list(value.values()))
