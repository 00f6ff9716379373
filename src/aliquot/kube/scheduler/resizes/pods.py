"""The bound pods that are being resized, or that borrow memory. No I/O."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from aliquot.kube.objects import resizes
from aliquot.kube.objects.injection import read_grants
from aliquot.kube.objects.resizes import Record, Report, Request, Step, Wish
from aliquot.kube.scheduler.notices import Event
from aliquot.model.grant import Grant, Slice
from aliquot.placement.fleet import Rules, charge
from aliquot.podspec.pod import Metadata, Pod
from aliquot.support.errors import InputError

_KEYS = (resizes.REQUEST_ANNOTATION, resizes.RECORD_ANNOTATION, resizes.WISH_ANNOTATION)


class Write(NamedTuple):
    """A change to a pod. It names the pod's version, so it can't succeed once the pod has changed in any way."""

    pod: Metadata
    annotations: dict[str, str]
    event: Event | None = None  # for when it has succeeded


@dataclass(eq=False)
class ResizingPod:
    pod: Pod
    grants: tuple[Grant, ...] = ()  # with their loans. There are none if HAMi placed the pod.
    record: Record = field(default_factory=lambda: Record(version=1))
    request: Request | None = None  # These two are None once they have been served.
    wish: Wish | None = None
    report: Report | None = None
    problem: str = ""  # why its request can't be read
    # A step that has been decided, and isn't on the pod yet. Its room is set aside as if it were.
    proposal: Step | None = None
    waiting_since: float | None = None  # when its request or wish began to wait for others' loans
    write: Write | None = None  # that has been sent, and whose outcome the watch has yet to show
    paused_until: float = 0  # after the API server has refused a write
    asked_to_yield: dict[str, float] = field(default_factory=dict)  # when each container last was
    must_yield: set[str] = field(default_factory=set)  # the containers whose yielding step has yet to be proposed
    passed_trial: set[str] = field(default_factory=set)  # the containers whose limiter is known to be resizable
    is_evicted: bool = False
    evicted_at: float = 0
    told_problem: str = ""
    told_of_denial: float | None = None

    @property
    def uid(self) -> str:
        return self.pod.metadata.uid

    @property
    def node(self) -> str:
        return self.pod.spec.node_name

    @property
    def is_settled(self) -> bool:
        """Whether its grants say exactly what its limits are, and nothing is about to change them."""
        if self.record.step or self.write or self.must_yield:
            return False
        return self.proposal is None or bool(self.awaited_growth())

    @property
    def has_work(self) -> bool:
        if self.request or self.wish or self.proposal:
            return True
        return not self.is_settled or self.problem != self.told_problem

    def awaited_growth(self) -> tuple[Slice, ...]:
        """Return the slices whose limits are to rise as guarantees, in a step that has yet to be written."""
        step = self.proposal
        grant = self.grant_of(step.container) if step else None
        if step is None or grant is None or self.write:
            return ()
        pairs = zip(grant.slices, step.slices, strict=True)
        return tuple(new for old, new in pairs if new.memory_mib > old.memory_mib and not new.borrowed_mib)

    def grant_of(self, container: str) -> Grant | None:
        return next((grant for grant in self.grants if grant.container == container), None)

    def set_aside(self) -> tuple[Grant, ...]:
        """Return the most that its limits can be, loans included."""
        return resizes.set_aside(self.grants, self.record.step or self.proposal)

    def lent_mib(self, rules: Rules) -> Counter[str]:
        """Return how much it may hold of each device beyond what the fleet counts for it, by the device's id."""
        limits = self.set_aside()
        guarantees = charge([grant.guaranteed() for grant in limits], rules)
        lent: Counter[str] = Counter()
        for device_id, usage in charge(limits, rules).items():
            lent[device_id] = usage.memory_mib - guarantees[device_id].memory_mib
        return +lent

    def borrows(self) -> bool:
        return any(piece.borrowed_mib for grant in self.set_aside() for piece in grant.slices)

    def take_in(self, pod: Pod) -> None:
        """Take in a version of the pod whose grants and record can be read."""
        annotations = pod.metadata.annotations
        if pod.metadata.resource_version != self.pod.metadata.resource_version:
            self.write = None  # It is in this version, or can no longer succeed.
        self.pod = pod
        self.grants = read_grants(pod)
        self.record = resizes.read(Record, annotations) or Record(version=1)
        self.report = resizes.readable(Report, annotations)
        self._take_in_asks()
        if self.proposal and not self.write and not self._is_still_wanted(self.proposal):
            self.proposal = None

    def _take_in_asks(self) -> None:
        annotations = self.pod.metadata.annotations
        before = (self.request, self.wish)
        self.problem = ""
        try:
            request = resizes.read(Request, annotations)
        except InputError as error:
            request = None
            self.problem = str(error)
        answer = self.record.answer
        is_answered = request is not None and answer is not None and answer.request == request.id
        self.request = None if is_answered else request
        wish = resizes.readable(Wish, annotations)
        self.wish = wish if wish and wish.number != self.record.wish else None
        if (self.request, self.wish) != before:
            self.waiting_since = None

    def _is_still_wanted(self, proposal: Step) -> bool:
        if self.record.steps >= proposal.number:
            return False  # It is on the pod now.
        if proposal.request is not None:
            return self.request is not None and self.request.id == proposal.request
        if proposal.wish is not None:
            return self.wish is not None and self.wish.number == proposal.wish
        return True


class ResizingPods:
    """Most pods are never here, and cost only a look at their annotations."""

    def __init__(self) -> None:
        self.by_uid: dict[str, ResizingPod] = {}
        self._by_node: dict[str, dict[str, ResizingPod]] = {}

    def __iter__(self) -> Iterator[ResizingPod]:
        return iter(list(self.by_uid.values()))

    def on(self, node: str) -> list[ResizingPod]:
        return list(self._by_node.get(node, {}).values())

    def pod_bound(self, pod: Pod) -> ResizingPod | None:
        """Take in a pod whose devices are known. Return it if it is being resized or borrows."""
        uid = pod.metadata.uid
        known = self.by_uid.get(uid)
        if known is None and not any(key in pod.metadata.annotations for key in _KEYS):
            return None
        resizing = known or ResizingPod(pod)
        resizing.take_in(pod)
        # One that has been told something stays, so as not to be told again at its every change.
        has_been_told = resizing.problem or resizing.told_of_denial is not None
        if not (resizing.has_work or resizing.borrows() or has_been_told):
            self.remove(uid)
            return None
        self.by_uid[uid] = resizing
        self._by_node.setdefault(resizing.node, {})[uid] = resizing
        return resizing

    def remove(self, uid: str) -> None:
        if resizing := self.by_uid.pop(uid, None):
            on_node = self._by_node[resizing.node]
            del on_node[uid]
            if not on_node:
                del self._by_node[resizing.node]
