"""What a pod says of itself that bears on its size. No I/O."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from aliquot.kube.objects import resizes, right_sizing
from aliquot.kube.objects.gangs.membership import GangKey, membership
from aliquot.kube.objects.injection import read_grants
from aliquot.kube.objects.resizes import Record, Request, Wish
from aliquot.kube.objects.right_sizing import Amount, Note, Notes
from aliquot.model import request as requests
from aliquot.model.grant import Slice
from aliquot.podspec import elastic
from aliquot.podspec.claims import possible_holders, users_of
from aliquot.podspec.pod import ApiObject, ContainerState, ContainerStatus, Pod, PodStatus, seconds_of
from aliquot.podspec.pod_requests import PodReader
from aliquot.podspec.resizable import wants_resizable
from aliquot.podspec.right_sizing import Policy, read_policy
from aliquot.podspec.workloads import workload_name
from aliquot.support.errors import InputError

REQUEST_PREFIX = "rightsize-"  # of the ids of our resizes


class _Ending(ApiObject, frozen=True):
    exit_code: int = 0
    finished_at: str | None = None


class _State(ContainerState, frozen=True):
    terminated: _Ending | None = None


class _ContainerStatus(ContainerStatus, frozen=True):
    state: _State = _State()
    last_state: _State = _State()


class _Status(PodStatus, frozen=True):
    init_container_statuses: tuple[_ContainerStatus, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()


class WatchedPod(Pod, frozen=True):
    """A pod, and how its containers last ended."""

    status: _Status = _Status()


@dataclass(frozen=True)
class Member:
    """A container that asks for devices, or a written claim's request."""

    pod: WatchedPod
    holder: str
    workload: str
    own_request: str  # the digest of what its author asked for
    variant: str
    policy: Policy | None
    note: Note | None
    asked: Amount | None  # None until it is placed, if that depends on the device
    slices: tuple[Slice, ...]
    is_fixed: bool  # It can't be resized.
    is_manual: bool  # Its owner has resized it.
    is_elastic: bool
    gang: GangKey | None

    @property
    def key(self) -> str:
        return right_sizing.workload_key(self.workload, self.variant)

    @property
    def size(self) -> Amount | None:
        return _size_of(self.slices)

    @property
    def created(self) -> int:
        return int(seconds_of(self.pod.metadata.creation_timestamp) or 0)

    @property
    def is_live(self) -> bool:
        return not (self.pod.ended or self.pod.metadata.deletion_timestamp)

    @property
    def is_running(self) -> bool:
        return self.is_live and self.pod.status.phase == "Running" and bool(self.slices)

    def last_crash(self) -> tuple[float, int] | None:
        """Return the time and the exit status of its latest failure. Being deleted or evicted is none."""
        status = self.pod.status
        is_disrupted = any(each.type == "DisruptionTarget" and each.status == "True" for each in status.conditions)
        if is_disrupted or self.pod.metadata.deletion_timestamp:
            return None
        users = users_of(self.pod, self.holder)
        crashes = []
        for container in status.init_container_statuses + status.container_statuses:
            for ending in (container.state.terminated, container.last_state.terminated):
                if container.name in users and ending and ending.exit_code:
                    crashes.append((seconds_of(ending.finished_at) or 0, ending.exit_code))
        return max(crashes, default=None)


class PodView(NamedTuple):
    pod: WatchedPod
    members: tuple[Member, ...] = ()
    notes: Notes = Notes(version=1)
    problem: str = ""  # why it is not right-sized, with the fix


def view(pod: WatchedPod, reader: PodReader) -> PodView:
    try:
        return _view(pod, reader)
    except InputError as error:
        return PodView(pod, problem=str(error))


def _view(pod: WatchedPod, reader: PodReader) -> PodView:
    annotations = pod.metadata.annotations
    job_request = reader.read(pod).job_request
    if job_request is None:
        return PodView(pod)
    notes = right_sizing.read_notes(annotations)
    granted = {grant.container: grant.slices for grant in read_grants(pod)}
    roles = {container.name: role for container, role in possible_holders(pod)}
    kinds = Counter(asker.container for asker in job_request.containers)
    holders = [holder for holder, count in kinds.items() if count == 1 and roles[holder] != "init"]
    images = {container.name: container.image for container, _ in pod.spec.in_start_order()}
    gang = membership(pod)

    members = []
    problem = ""
    for asker in job_request.containers:
        holder = asker.container
        if holder not in holders:
            continue
        try:
            policy = read_policy(annotations, holder, holders)
        except InputError as error:
            policy, problem = None, str(error)
        note = notes.containers.get(holder)
        slices = granted.get(holder, ())
        own_request = note.own_request if note else right_sizing.request_digest(asker.request)
        asked = note.asked if note else _asked(asker.request, slices)
        is_resized_by_hand = note is None and _size_of(slices) not in (None, asked)
        members.append(
            Member(
                pod=pod,
                holder=holder,
                workload=workload_name(pod.metadata.namespace, pod.metadata.name, holder),
                own_request=own_request,
                variant=right_sizing.variant_of(own_request, [images[name] for name in users_of(pod, holder)]),
                policy=policy,
                note=note,
                asked=asked,
                slices=slices,
                is_fixed=note.is_fixed if note else _is_fixed(pod, asker.request, slices, reader),
                is_manual=holder in notes.manual or is_resized_by_hand or _has_owners_resize(pod, holder),
                is_elastic=elastic.loan_ceiling_mib(annotations, holder) > 0,
                gang=gang.gang if gang else None,
            )
        )
    return PodView(pod, tuple(members), notes, problem)


def _size_of(slices: tuple[Slice, ...]) -> Amount | None:
    if not slices:
        return None
    return Amount(max(1, min(piece.guaranteed_mib for piece in slices)), min(100, slices[0].cores))


def _asked(request: requests.Request, slices: tuple[Slice, ...]) -> Amount | None:
    """Return the size that the request gets, which for a share of a device or a partition depends on the device."""
    if not slices or request.memory_mib is None or slices[0].template:
        return _size_of(slices)
    is_whole = request.cores == slices[0].cores == 100 and slices[0].guaranteed_mib > request.memory_mib
    return _size_of(slices) if is_whole else Amount(request.memory_mib, request.cores)


def _is_fixed(pod: Pod, request: requests.Request, slices: tuple[Slice, ...], reader: PodReader) -> bool:
    vendor = reader.config.vendor_of(request.kind)
    if any(vendor.why_fixed(piece.mode, piece.template) for piece in slices):
        return True
    # The grant decides, since the pod may have opted in only after it was bound.
    is_counted = slices[0].resizable if slices else wants_resizable(pod.metadata.annotations)
    if is_counted and vendor.is_limited(request.mode):
        return False
    # No limiter counts what any other job with whole GPUs holds.
    is_whole = request.memory_mib is None and request.memory_percent == request.cores == 100
    return is_whole and request.mode != "soft"


def _has_owners_resize(pod: Pod, holder: str) -> bool:
    """One that was refused has changed nothing."""
    request = resizes.readable(Request, pod.metadata.annotations)
    if request is None or request.id.startswith(REQUEST_PREFIX) or request.container not in ("", holder):
        return False
    answer = record_of(pod).answer
    return not (answer and answer.request == request.id and answer.refusal)


def record_of(pod: Pod) -> Record:
    return resizes.readable(Record, pod.metadata.annotations) or Record(version=1)


def is_being_resized(pod: Pod) -> bool:
    record = record_of(pod)
    request = resizes.readable(Request, pod.metadata.annotations)
    wish = resizes.readable(Wish, pod.metadata.annotations)
    is_unanswered = request is not None and (record.answer is None or record.answer.request != request.id)
    return is_unanswered or record.step is not None or (wish is not None and wish.number != record.wish)
