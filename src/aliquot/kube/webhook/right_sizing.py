"""Cuts a new pod's requests to what the right-sizing controller has published for its workload."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import attrgetter

from msgspec.structs import replace

from aliquot.kube.client.api import Api
from aliquot.kube.client.watch import Watch
from aliquot.kube.objects import right_sizing
from aliquot.kube.objects.right_sizing import NOTES_ANNOTATION, Admission, Note, Notes, Store, StoreObject, Workload
from aliquot.kube.webhook.mutation import Json
from aliquot.kube.webhook.old_agents import ask_for_namespace
from aliquot.model.request import Request
from aliquot.model.resize import Size
from aliquot.podspec import elastic
from aliquot.podspec.claims import is_claimed
from aliquot.podspec.kai import asks_kai_for_a_gpu
from aliquot.podspec.pod import Pod
from aliquot.podspec.pod_requests import PodReader, spell_figure
from aliquot.podspec.right_sizing import BOUNDS_ANNOTATION, MODE_ANNOTATION, read_policy
from aliquot.podspec.workloads import likely_name, workload_name
from aliquot.support.documents import convert
from aliquot.support.errors import InputError

_SIGNS = frozenset({MODE_ANNOTATION, BOUNDS_ANNOTATION, NOTES_ANNOTATION})
_log = logging.getLogger(__name__)


class PublishedCuts:
    """The store, as last seen. While it is missing, stale or unreadable, it has no cuts."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._valid_until = 0
        self._workloads: dict[str, Workload] = {}

    async def follow(self, api: Api) -> None:
        watch = Watch(StoreObject, attrgetter("metadata.name"), self.read, self._deleted, self._listed)
        path = right_sizing.stores_path(await ask_for_namespace(api))
        await watch.run(api, path, f"metadata.name={right_sizing.STORE_NAME}")

    def read(self, stored: StoreObject) -> None:
        try:
            self.adopt(stored.read())
        except InputError as error:
            _log.warning("no new pod is right-sized: %s", error)
            self.adopt(Store())

    def adopt(self, store: Store) -> None:
        self._valid_until = store.valid_until
        self._workloads = {workload.key: workload for workload in store.workloads if workload.cut}

    def of(self, key: str) -> Workload | None:
        return self._workloads.get(key) if self._clock() < self._valid_until else None

    def _deleted(self, name: str) -> None:
        self.adopt(Store())

    def _listed(self, names: set[str], began: float) -> None:
        if not names:
            self.adopt(Store())


def concerns_right_sizing(raw: Json) -> bool:
    metadata = raw.get("metadata") or {}
    return not _SIGNS.isdisjoint(metadata.get("annotations") or ()) or MODE_ANNOTATION in (metadata.get("labels") or ())


def right_size(raw: Json, namespace: str, reader: PodReader, cuts: PublishedCuts) -> list[str]:
    """Edit a new pod in place, and return warnings for its author. Doing it again changes nothing."""
    _restore(raw, reader)
    pod = convert(raw, Pod)
    annotations = pod.metadata.annotations
    if MODE_ANNOTATION not in annotations:
        is_attempt = BOUNDS_ANNOTATION in annotations or MODE_ANNOTATION in pod.metadata.labels
        return [f"it is not right-sized without the annotation {MODE_ANNOTATION}."] if is_attempt else []
    requests = _requests(pod, reader)
    try:
        chosen = dict(_choose(pod, namespace, requests, cuts))
    except InputError as error:
        return [f"it is not right-sized: {error}"]

    notes = {name: _cut(_container(raw, name), requests[name], workload, reader) for name, workload in chosen.items()}
    if not notes:
        return []
    for name, request in _requests(convert(raw, Pod), reader).items():
        if admission := name in notes and notes[name].admission:
            admission = replace(admission, cut_request=right_sizing.request_digest(request))
            notes[name] = replace(notes[name], admission=admission, memory_mib=request.memory_mib or 0)
    _annotate(raw, notes)
    return [f'container "{name}" is right-sized to {each.cut.size}.' for name, each in chosen.items() if each.cut]


def _requests(pod: Pod, reader: PodReader) -> dict[str, Request]:
    """Return the request of each lasting container that asks for one kind of device."""
    job_request = reader.read(pod).job_request
    askers = job_request.containers if job_request else ()
    names = [asker.container for asker in askers]
    init_names = {container.name for container, role in pod.spec.in_start_order() if role == "init"}
    return {
        asker.container: asker.request
        for asker in askers
        if names.count(asker.container) == 1 and asker.container not in init_names and not is_claimed(asker.container)
    }


def _choose(
    pod: Pod, namespace: str, requests: dict[str, Request], cuts: PublishedCuts
) -> Iterator[tuple[str, Workload]]:
    annotations = pod.metadata.annotations
    for container, _ in pod.spec.in_start_order():
        if container.name not in requests:
            continue
        policy = read_policy(annotations, container.name, requests)
        is_elastic = elastic.loan_ceiling_mib(annotations, container.name) > 0
        if policy is None or policy.mode == "report" or is_elastic or asks_kai_for_a_gpu(pod):
            continue
        name = workload_name(namespace, likely_name(pod.metadata), container.name)
        variant = right_sizing.variant_of(right_sizing.request_digest(requests[container.name]), [container.image])
        workload = cuts.of(right_sizing.workload_key(name, variant))
        if workload and workload.asked and workload.bounds == policy.bounds:
            yield container.name, workload


def _cut(container: Json, request: Request, workload: Workload, reader: PodReader) -> Note:
    cut = workload.cut
    assert cut is not None, "only such a workload is published"
    assert workload.asked is not None, "or chosen"
    kind = reader.config.kinds[request.kind]
    size = cut.written or cut.size
    figures = {"count": request.count, "memory": size.memory_mib}
    if size.cores or not cut.written:
        figures["cores"] = size.cores
    names = kind.resources.by_role()
    limits = {names[role]: spell_figure(kind, role, figure) for role, figure in figures.items()}

    own_limits = _take_limits(container, reader)
    priority = {name: value for name, value in own_limits.items() if name == kind.resources.priority}
    container["resources"]["limits"] |= priority | limits
    return Note(
        asked=workload.asked,
        own_request=right_sizing.request_digest(request),
        at=cut.since,
        memory_mib=0,
        admission=Admission(own_limits, cut_request="none"),
        is_announced=False,
        is_fixed=cut.written is not None,
    )


def _restore(raw: Json, reader: PodReader) -> None:
    """Undo our own edits, as a pod has them when another webhook sends it back, or when it is a copy."""
    annotations = raw["metadata"].get("annotations") or {}
    if NOTES_ANNOTATION not in annotations:
        return
    notes = Notes(version=1)
    with suppress(InputError):
        notes = right_sizing.read_notes(annotations)
    del annotations[NOTES_ANNOTATION]
    annotations.pop(elastic.CUT_ANNOTATION, None)
    for name, request in _requests(convert(raw, Pod), reader).items():
        admission = notes.containers[name].admission if name in notes.containers else None
        # Other limits than those that we wrote are the author's own.
        if admission and admission.cut_request == right_sizing.request_digest(request):
            container = _container(raw, name)
            _take_limits(container, reader)
            ours = {key: value for key, value in admission.own_limits.items() if reader.names.is_ours(key)}
            container["resources"]["limits"] |= ours


def _take_limits(container: Json, reader: PodReader) -> dict[str, str]:
    """Remove what a container asks of devices, and return it."""
    taken: dict[str, str] = {}
    for side in ("requests", "limits"):
        written = container["resources"].get(side) or {}
        taken |= {name: str(value) for name, value in written.items() if reader.names.is_ours(name)}
        container["resources"][side] = {name: value for name, value in written.items() if name not in taken}
    return taken


def _annotate(raw: Json, notes: dict[str, Note]) -> None:
    annotations = raw["metadata"]["annotations"]
    annotations[NOTES_ANNOTATION] = right_sizing.written_notes(Notes(version=1, containers=notes))
    former = {name: Size(note.asked.memory_mib, note.asked.cores) for name, note in notes.items() if not note.is_fixed}
    if former:
        annotations[elastic.CUT_ANNOTATION] = elastic.written_cuts(former)


def _container(raw: Json, name: str) -> Json:
    containers: list[Json] = [*(raw["spec"].get("initContainers") or ()), *raw["spec"]["containers"]]
    return next(container for container in containers if container["name"] == name)
