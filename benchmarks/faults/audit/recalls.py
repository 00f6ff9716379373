"""Judges the eviction of borrowers: leniently amid the churn, and exactly in a cluster at rest."""

from benchmarks.faults.audit.devices import CAPACITY, NEVER_LENT_MIB

GRACE_S = 10  # A pod that is evicted for a loan gets at most this long to end, and any other as long as it asks for.


def is_recall(pod):
    """Whether a pod's deletion is marked as the end of a loan."""
    given_s = pod["metadata"].get("deletionGracePeriodSeconds")
    return given_s == GRACE_S < pod["spec"].get("terminationGracePeriodSeconds", 0)


def unjust_recalls(audit):
    """The evictions for a loan that were wrong in any state that the scheduler could have been looking at."""
    for name in audit.recalled:
        at = audit.evicted[name]
        since = audit.horizon(at)
        states = audit.sizes[name].during(since, at)
        if not states[-1].borrows:
            yield f"guaranteed pod harmed: {name} was evicted for a loan, and had none"
        elif not _is_wanted(audit, name, since, at):
            yield f"needless victim: the borrower {name} was evicted, and nobody wanted its memory"
        elif not (states[-1].step or audit.was_failing(since, at) or any(state.takes_back for state in states)):
            yield f"needless victim: the borrower {name} was evicted without being asked to give back"


def _is_wanted(audit, victim, since, at):
    """Whether a pod waited that could have been placed beside the victim, or a neighbour asked for a guarantee."""
    devices = set(audit.devices_of(victim))
    for name, (created, until) in audit.waits.items():
        is_waiting = created <= at and until >= since
        if is_waiting and name != victim and audit.could_use(name, devices):
            return True
    neighbours = [pod for name, pod in audit.sizes.items() if name != victim and devices & set(audit.devices_of(name))]
    return any(first <= at and last >= since for pod in neighbours for first, last, *_ in pod.asked)


def judge_recall(device, borrowers, guaranteed_mib, victims):
    """What is wrong with the victims on one device at rest, where other pods are now guaranteed so much.

    `borrowers` has the priority, the guarantee and what it holds of each pod with a ceiling, by name.
    """

    def is_enough(gone):
        staying = [sizes for name, (_, *sizes) in borrowers.items() if name not in gone]
        if all(held_mib <= own_mib for own_mib, held_mib in staying):
            return True
        return guaranteed_mib + sum(map(max, staying)) <= CAPACITY[device.model].memory_mib - NEVER_LENT_MIB

    def turn(name):
        priority, own_mib, held_mib = borrowers[name]
        return priority, own_mib - held_mib

    holders = {name for name, (_, own_mib, held_mib) in borrowers.items() if held_mib > own_mib}
    for victim in sorted(victims):
        others = victims - {victim}
        if victim not in holders:
            yield f"guaranteed pod harmed: {victim} held no more than its guarantee, among {borrowers}"
        elif is_enough(others):
            yield f"needless victim: the borrower {victim} could have stayed, among {borrowers}"
        elif any(turn(name) < turn(victim) and is_enough(others | {name}) for name in holders - victims):
            yield f"wrong victim: it was not the turn of {victim}, among {borrowers}"
