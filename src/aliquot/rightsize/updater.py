"""Works out the next change to one pod, which brings a container to the size that it should have. No I/O."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from aliquot.kube.objects import resizes, right_sizing
from aliquot.kube.objects.resizes import Request
from aliquot.kube.objects.right_sizing import NOTES_ANNOTATION, Amount, Note, Notes
from aliquot.model.resize import Size
from aliquot.podspec import elastic
from aliquot.podspec.pod import Metadata
from aliquot.rightsize.members import REQUEST_PREFIX, Member, PodView, is_being_resized, record_of

_FIRST_WAIT_S = 60
_LONGEST_WAIT_S = 3600
_LONGEST_REASON = 300


class Target(NamedTuple):
    size: Amount
    why: str


class Patch(NamedTuple):
    """It names the pod's version, so it fails if the pod has changed in any way."""

    pod: Metadata
    annotations: dict[str, str | None]
    request: Request | None = None


def next_patch(view: PodView, targets: Mapping[str, Target], now: int) -> Patch | None:
    """`targets` is by holder. One that has none stays as it is."""
    pod = view.pod
    is_idle = not is_being_resized(pod)
    containers = {}
    request = None
    for member in view.members:
        note = member.note
        if note:
            note = replace(note, is_announced=True)
        target = targets.get(member.holder)
        if is_idle:
            note = _settled(member, note, target)
        may_ask = is_idle and request is None and member.is_running and not member.is_manual
        if may_ask and target and (size := _size_to_ask(member, note, target.size, now)):
            request_id = REQUEST_PREFIX + right_sizing.digest(pod.metadata.uid, pod.metadata.resource_version)
            reason = f"right-sizing: {target.why}"[:_LONGEST_REASON]
            request = Request(1, request_id, member.holder, size.memory_mib, size.cores, reason)
            note = _asking(member, note, request, now)
        if note:
            containers[member.holder] = note

    # The owner's request shows that a container was resized by hand only until the next takes its place.
    manual = view.notes.manual
    if is_idle and (request or view.notes.containers):
        manual = tuple(member.holder for member in view.members if member.is_manual)
    notes = Notes(version=1, containers=containers, manual=manual)
    annotations: dict[str, str | None] = {NOTES_ANNOTATION: right_sizing.written_notes(notes)}
    if is_idle and (containers or view.notes.containers):
        annotations[elastic.CUT_ANNOTATION] = elastic.written_cuts(_former_sizes(notes))
    if request:
        annotations |= resizes.written(request)
    changed = {key: value for key, value in annotations.items() if pod.metadata.annotations.get(key) != value}
    return Patch(pod.metadata, changed, request) if changed else None


def _settled(member: Member, note: Note | None, target: Target | None) -> Note | None:
    """Take in the answer to the last request. Return None once the container has nothing to be given back."""
    size = member.size
    if note is None or size is None:
        return note
    if note.request:
        answer = record_of(member.pod).answer
        refusal = answer.refusal if answer and answer.request == note.request else None
        # Its device may be smaller than the size that it was cut from, and can still give it more at its limit.
        was_to_grow = note.memory_mib > size.memory_mib
        is_fixed = refusal is not None and refusal.cause == "impossible" and not was_to_grow
        note = replace(note, request=None, is_fixed=is_fixed, refusals=note.refusals + 1 if refusal else 0)
    note = replace(note, memory_mib=size.memory_mib)
    # The pod's own spec has the cut size if it was cut at admission, so only the note says what it asked for.
    is_at_rest = size == note.asked and (target is None or target.size == size)
    is_needed = note.admission or not (is_at_rest or member.is_manual)
    return note if is_needed else None


def _size_to_ask(member: Member, note: Note | None, wanted: Amount, now: int) -> Size | None:
    size = member.size
    if size is None or size == wanted or member.is_fixed or (note and note.is_fixed):
        return None
    memory_mib = wanted.memory_mib if wanted.memory_mib != size.memory_mib else None
    cores = wanted.cores if wanted.cores != size.cores else None
    if note is None or not note.refusals:
        return Size(memory_mib, cores)

    # A device may have room for one figure and not for the other.
    ways = [Size(memory_mib, cores)]
    if memory_mib is not None and cores is not None:
        ways += [Size(memory_mib=memory_mib), Size(cores=cores)]
    rounds, way = divmod(note.refusals, len(ways))
    wait_s = min(_LONGEST_WAIT_S, _FIRST_WAIT_S * 2 ** min(rounds - 1, 10))
    if way == 0 and now < note.at + wait_s:
        return None
    return ways[way]


def _asking(member: Member, note: Note | None, request: Request, now: int) -> Note:
    assert member.asked, "it has been placed"
    note = note or Note(member.asked, member.own_request, at=now, memory_mib=0)
    memory_mib = request.memory_mib or note.memory_mib
    return replace(note, at=now, memory_mib=memory_mib, request=request.id, wish=record_of(member.pod).wish)


def _former_sizes(notes: Notes) -> dict[str, Size]:
    """Return what the scheduler may give each container back."""
    return {
        holder: Size(note.asked.memory_mib, note.asked.cores)
        for holder, note in notes.containers.items()
        if not note.is_fixed and holder not in notes.manual
    }
