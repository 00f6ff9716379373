"""Keeps the store's list of workloads in step with the pods, and says which runs are whose. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from aliquot.kube.objects.gangs.membership import GangKey
from aliquot.kube.objects.right_sizing import Workload, digest
from aliquot.rightsize.members import Member

MOST_IN_A_NAMESPACE = 200
MOST_BYTES = 900_000  # A ConfigMap holds 1 MiB.

_MOST_BYTES_IN_A_NAMESPACE = MOST_BYTES // 5  # A gang with long names takes several times the usual.
_BYTES_TO_GROW = 500  # what a workload may yet gain: a cut, an undoing and its pods
_REMEMBERED_PODS = 12
_POD_DIGEST_LENGTH = 8
_MOST_PEERS = 8
_SEEN_STEP_S = 3600  # so that the store is not written for every pass


@lru_cache(2**16)
def pod_digest(name: str) -> str:
    return digest(name)[:_POD_DIGEST_LENGTH]


def updated(stored: Iterable[Workload], members: Sequence[Member], now: int, window_s: float) -> dict[str, Workload]:
    """Return the workloads by key, with those that have opted in, and without those that nothing is left of."""
    by_key: dict[str, list[Member]] = defaultdict(list)
    variants: dict[str, set[str]] = defaultdict(set)  # by name
    for member in members:
        by_key[member.key].append(member)
        variants[member.workload].add(member.variant)
    workloads = {each.key: each for each in stored if each.key in by_key or now - each.last_seen <= window_s}
    for workload in workloads.values():
        variants[workload.name].add(workload.variant)

    known_pods = {(workload.name, pod) for workload in workloads.values() for pod in workload.pods}
    for key, its_members in by_key.items():
        if key not in workloads and any(member.policy and not member.is_elastic for member in its_members):
            has_changed = len(variants[its_members[0].workload]) > 1
            workloads[key] = _new(its_members, now, known_pods, has_changed=has_changed)

    owners = {(member.workload, pod_digest(member.pod.metadata.name)): member.key for member in members}
    peers = _peers(members)
    for key, workload in workloads.items():
        # A StatefulSet's pod comes back under its name, maybe as another variant.
        pods = tuple(pod for pod in workload.pods if owners.get((workload.name, pod), key) == key)
        workload = replace(workload, pods=pods, peers=peers.get(key, workload.peers))
        workloads[key] = _seen(workload, by_key[key], now) if key in by_key else workload
    return _within_limits(workloads, by_key)


def _new(members: Sequence[Member], now: int, known_pods: set[tuple[str, str]], *, has_changed: bool) -> Workload:
    """If the workload has another variant, what it used before these pods says nothing of them."""
    first = members[0]
    evidence_from = 0
    if has_changed:
        # A pod's image can be changed while it runs.
        is_renamed = any((first.workload, pod_digest(member.pod.metadata.name)) in known_pods for member in members)
        evidence_from = now if is_renamed else min(member.created or now for member in members)
    return Workload(first.workload, first.variant, None, first_seen=now, last_seen=now, evidence_from=evidence_from)


def _seen(workload: Workload, members: Sequence[Member], now: int) -> Workload:
    """The newest pod has the latest word on the mode and the bounds."""
    oldest_first = sorted(members, key=lambda member: (member.created, member.pod.metadata.name))
    newest = next((member for member in reversed(oldest_first) if member.is_live), oldest_first[-1])
    policy = None if newest.is_elastic else newest.policy
    bounds = policy.bounds if policy else workload.bounds
    names = [pod_digest(member.pod.metadata.name) for member in oldest_first]
    earlier_names = [name for name in workload.pods if name not in names]
    placed = next((member for member in oldest_first if member.slices and not member.is_manual), None)
    return replace(
        workload,
        mode=policy.mode if policy else None,
        bounds=bounds,
        cut=workload.cut if policy and bounds == workload.bounds else None,
        asked=workload.asked or (placed.asked if placed else None),
        is_soft=placed.slices[0].mode == "soft" if placed else workload.is_soft,
        is_service=newest.pod.spec.restart_policy == "Always",
        last_seen=now if now - workload.last_seen > _SEEN_STEP_S else workload.last_seen,
        pods=tuple((earlier_names + names)[-_REMEMBERED_PODS:]),
    )


def gangs_of(members: Iterable[Member]) -> list[list[Member]]:
    """Return the live members of each gang that asked for the same."""
    gangs: dict[tuple[GangKey, str], list[Member]] = defaultdict(list)
    for member in members:
        if member.gang and member.is_live:
            gangs[member.gang, member.own_request].append(member)
    return list(gangs.values())


def _peers(members: Iterable[Member]) -> dict[str, tuple[str, ...]]:
    peers: dict[str, set[str]] = defaultdict(set)
    for gang in gangs_of(members):
        keys = {member.key for member in gang}
        for key in keys:
            peers[key].update(sorted(keys)[: _MOST_PEERS + 1])
    return {key: tuple(sorted(keys - {key})[:_MOST_PEERS]) for key, keys in peers.items()}


def _within_limits(workloads: dict[str, Workload], with_pods: Mapping[str, object]) -> dict[str, Workload]:
    """Those that have been cut come first, and then those with pods, the oldest first."""

    def rank(workload: Workload) -> tuple[bool, bool, int, str]:
        has_lessons = bool(workload.cut or workload.undoing)
        return not has_lessons, workload.key not in with_pods, workload.first_seen, workload.key

    kept = {}
    counts: Counter[str] = Counter()
    bytes_by_namespace: Counter[str] = Counter()
    total_bytes = 0
    for workload in sorted(workloads.values(), key=rank):
        size = len(msgspec.json.encode(replace(workload, cut=None, undoing=None, pods=()))) + _BYTES_TO_GROW
        namespace = workload.namespace
        is_within_share = bytes_by_namespace[namespace] + size <= _MOST_BYTES_IN_A_NAMESPACE
        if counts[namespace] < MOST_IN_A_NAMESPACE and is_within_share and total_bytes + size <= MOST_BYTES:
            kept[workload.key] = workload
            counts[namespace] += 1
            bytes_by_namespace[namespace] += size
            total_bytes += size
    return kept
