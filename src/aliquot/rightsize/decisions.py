"""One pass of the controller: from the pods, their use and the store, to all that is to be written. No I/O."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from aliquot.kube.objects.right_sizing import Amount, Store, Workload
from aliquot.monitor.advice.rules import LEAST_SAVING, Rules
from aliquot.podspec.pod import Metadata
from aliquot.podspec.right_sizing import MODE_ANNOTATION
from aliquot.rightsize import registry
from aliquot.rightsize.evidence import Evidence
from aliquot.rightsize.members import Member, PodView
from aliquot.rightsize.recommender import Recommendation, Relatives, recommend
from aliquot.rightsize.updater import Patch, Target, next_patch

VALID_S = 3600  # how long new pods are cut after Prometheus was last read
_RENEW_S = 300
_MOST_PODS_TOLD = 20  # of one workload's suggestion


class Event(NamedTuple):
    pod: Metadata
    reason: str
    message: str
    is_warning: bool = False


class Decisions(NamedTuple):
    store: Store
    recommendations: list[Recommendation]
    patches: list[Patch]
    events: list[Event]


def decide(
    store: Store, views: Sequence[PodView], evidence: Evidence | None, rules: Rules, window_s: float, now: int
) -> Decisions:
    """`views` has every pod that asks for devices. `evidence` is None while Prometheus can't be read."""
    members = [member for view in views for member in view.members]
    workloads = registry.updated(store.workloads, members, now, window_s)
    relatives = _relatives(workloads, members)
    found = {key: recommend(workload, relatives[key], evidence, rules, now) for key, workload in workloads.items()}
    found = _alike_in_gangs(found)

    events = [event for view in views for event in _pod_events(view, found)]
    for key, recommendation in found.items():
        found[key], told = _with_events(recommendation, relatives[key].members)
        events += told

    held = _held_by_gangs(members)
    patches = []
    for view in views:
        targets = {}
        for member in view.members:
            is_held = (view.pod.metadata.uid, member.holder) in held
            if target := _target(member, found.get(member.key), may_cut=evidence is not None and not is_held):
                targets[member.holder] = target
        if view.members and (targets or view.notes.containers) and (patch := next_patch(view, targets, now)):
            patches.append(patch)

    valid_until = store.valid_until
    if evidence is not None and not now + VALID_S - _RENEW_S < valid_until <= now + VALID_S:
        valid_until = now + VALID_S
    recommendations = [found[key] for key in sorted(found)]
    stored = Store(valid_until=valid_until, workloads=tuple(each.workload for each in recommendations))
    return Decisions(stored, recommendations, patches, events)


def _relatives(workloads: Mapping[str, Workload], members: Sequence[Member]) -> dict[str, Relatives]:
    by_key: dict[str, list[Member]] = defaultdict(list)
    pods: dict[str, dict[str, str]] = defaultdict(dict)  # the key of each pod's workload, by name and then by digest
    for workload in workloads.values():
        pods[workload.name] |= dict.fromkeys(workload.pods, workload.key)
    for member in members:
        by_key[member.key].append(member)
        pods[member.workload][registry.pod_digest(member.pod.metadata.name)] = member.key
    return {
        key: Relatives(by_key[key], {pod for pod, owner in pods[workload.name].items() if owner != key})
        for key, workload in workloads.items()
    }


def _alike_in_gangs(found: Mapping[str, Recommendation]) -> dict[str, Recommendation]:
    """Give the workloads that ask for the same in one gang the largest of their cuts, or none unless all have one."""
    alike = dict(found)
    for key, recommendation in found.items():
        workload = recommendation.workload
        if not (workload.cut and workload.peers):
            continue
        peers = [found[peer].workload if peer in found else None for peer in workload.peers]
        is_report = workload.mode == "report"
        cuts = [peer.cut for peer in peers if peer and peer.cut and (is_report or peer.mode != "report")]
        if len(cuts) < len(peers):
            why = "not all the members of its gang that ask for the same can be cut."
            alike[key] = Recommendation(replace(workload, cut=None), "keep", why)
            continue
        cuts.append(workload.cut)
        size = _enough_for_all([cut.size for cut in cuts], workload)
        most_mib = min(each.bounds.max_memory or size.memory_mib for each in (workload, *peers) if each)
        if size.memory_mib > most_mib:
            why = "another member of its gang needs more than the max-memory of one."
            alike[key] = Recommendation(replace(workload, cut=None), "keep", why)
            continue
        written = _largest([cut.written or cut.size for cut in cuts]) if workload.cut.written else None
        cut = replace(workload.cut, size=size, written=written)
        alike[key] = recommendation._replace(workload=replace(workload, cut=cut))
    return alike


def _enough_for_all(sizes: Sequence[Amount], workload: Workload) -> Amount:
    """A member that could do with no cap may need more than another's low one, so then they all keep their own."""
    largest = _largest(sizes)
    if largest.cores and workload.asked and not all(size.cores for size in sizes):
        return replace(largest, cores=workload.asked.cores)
    return largest


def _largest(amounts: Sequence[Amount]) -> Amount:
    return Amount(max(amount.memory_mib for amount in amounts), max(amount.cores for amount in amounts))


def _held_by_gangs(members: Sequence[Member]) -> set[tuple[str, str]]:
    """Return the pod's UID and the holder of each member whose gang has one that can't follow a cut."""
    held: set[tuple[str, str]] = set()
    for gang in registry.gangs_of(members):
        if not all(_can_be_cut(member) for member in gang):
            held.update((member.pod.metadata.uid, member.holder) for member in gang)
    return held


def _can_be_cut(member: Member) -> bool:
    is_automatic = member.policy is not None and member.policy.mode == "auto"
    return is_automatic and not (member.is_manual or member.is_elastic or member.is_fixed)


def _target(member: Member, recommendation: Recommendation | None, *, may_cut: bool) -> Target | None:
    size, asked = member.size, member.asked
    if size is None or asked is None:
        return None
    workload = recommendation.workload if recommendation else None
    policy = member.policy
    is_opted_in = policy is not None and policy.mode != "report" and not member.is_elastic
    if not (recommendation and workload and policy and is_opted_in and policy.bounds == workload.bounds):
        return Target(asked, "the pod no longer opts in, or its image or bounds have changed.") if member.note else None
    cut = workload.cut
    if cut is None or workload.mode == "report":
        return Target(asked, f"the cut is undone, as {recommendation.why}") if member.note else None
    if cut.written:
        return None

    wanted = Amount(min(cut.size.memory_mib, asked.memory_mib), cut.size.cores)
    if not (may_cut and _can_be_cut(member)):
        # It may still need more. One that can't be resized keeps a target, and with it the note that says so.
        if member.note is None:
            return None
        if member.is_fixed:
            return Target(wanted, recommendation.why)
        wanted = _largest([size, wanted])
    return Target(wanted, recommendation.why)


def _pod_events(view: PodView, found: Mapping[str, Recommendation]) -> Iterator[Event]:
    pod = view.pod.metadata
    if view.problem and MODE_ANNOTATION in pod.annotations and not view.pod.ended:
        yield Event(pod, "NotRightSized", view.problem, is_warning=True)
    for member in view.members:
        note = member.note
        if note and note.admission and not note.is_announced:
            recommendation = found.get(member.key)
            cut = recommendation.workload.cut if recommendation else None
            size = member.size or (cut.size if cut else f"{note.memory_mib} MiB")
            yield Event(pod, "RightSized", f"{member.holder} asked for {note.asked}, and was admitted with {size}.")
        is_left_out = member.policy and member.is_live and not member.is_elastic and member.key not in found
        if is_left_out:
            why = "the store is full, or this namespace has its share of it. Opt some workloads out."
            yield Event(pod, "NotRightSized", why, is_warning=True)


def _with_events(recommendation: Recommendation, members: Sequence[Member]) -> tuple[Recommendation, list[Event]]:
    """Return the events of a cut that has just been undone, or of a suggestion that is new, which is then noted."""
    workload = recommendation.workload
    live = [member for member in members if member.is_live]
    if signal := recommendation.signal:
        told = [member for member in members if member.pod.metadata.name == signal.pod_name] or live[:1]
        message = f"{signal.why}, so the pods of {workload.name} go back to {workload.asked}."
        message += " One that can't be resized, or whose device has no room, has to be created again."
        return recommendation, [Event(member.pod.metadata, "CutWithdrawn", message, is_warning=True) for member in told]

    size = workload.cut.size if workload.cut else None
    is_withdrawn = size is None and recommendation.status in ("keep", "at-limit")
    is_new = _differs(size, workload.reported) and (size is not None or is_withdrawn)
    if workload.mode != "report" or not is_new or not live:
        return recommendation, []
    message = f"could do with {size} in place of {workload.asked}" if size else f"should keep {workload.asked}"
    events = [
        Event(member.pod.metadata, "RightSizeSuggested", f"{member.holder} {message}: {recommendation.why}")
        for member in live[:_MOST_PODS_TOLD]
    ]
    return recommendation._replace(workload=replace(workload, reported=size)), events


def _differs(size: Amount | None, reported: Amount | None) -> bool:
    if size is None or reported is None:
        return size != reported
    return size.cores != reported.cores or abs(size.memory_mib / reported.memory_mib - 1) > LEAST_SAVING
