"""Judges evictions: leniently amid the churn, where the scheduler's view lags, and exactly in a cluster at rest.

- A job may evict its own team's pods of a lower priority.
- It may evict another team's only while that team borrows: those of a lower priority, or any if the job is within its
  own team's guarantee.
- A gang goes as one. Its members are alike, so what allows the first to go allows the rest.
"""

from collections import defaultdict
from math import inf

from benchmarks.faults.audit.devices import Use
from benchmarks.faults.audit.tenancy import ROUNDING, least_share, share


def _objection(tenancy, job, victim, is_guaranteed, is_borrowing):
    """Why a job may not evict a victim, if it may not."""
    is_own = tenancy.team_of(job) == tenancy.team_of(victim)
    if victim.kind != job.kind or (victim.gang and victim.gang == job.gang):
        return "wrong victim"
    if victim.priority >= job.priority and (is_own or not is_guaranteed):
        return "wrong victim"
    return None if is_own or is_borrowing else "guarantee broken"


def _units(audit, names):
    """The pods that go together, by pod or gang."""
    units = defaultdict(list)
    for name in names:
        units[audit.jobs[name].gang or name].append(name)
    return units


# Amid the churn


def unjust_evictions(audit):
    """The evictions that no job was entitled to, in any state that the scheduler could have been looking at."""
    preempted = [name for name in audit.evicted if name not in audit.recalled]
    for key, (first, *_) in _units(audit, preempted).items():
        victim, at = audit.jobs[first], audit.evicted[first]
        since = audit.horizon(at)
        is_borrowing = _may_have_borrowed(audit, victim, since, at)
        objections = set()
        for job in _claimants(audit, victim, since, at):
            is_guaranteed = _may_have_been_guaranteed(audit, job, since, at)
            objections.add(_objection(audit.tenancy, job, victim, is_guaranteed, is_borrowing))
        if None in objections:
            continue
        if "guarantee broken" in objections:
            yield f"guarantee broken: {key} was evicted for another team, while its own borrowed nothing"
        else:
            yield f"wrong victim: {key} was evicted, and no waiting job had a higher priority or a guarantee to claim"


def _claimants(audit, victim, since, at):
    """The jobs that waited in that time, and that the victim's devices or quota could have served."""
    for name, (created, until) in audit.waits.items():
        job = audit.jobs[name]
        if created > at or until < since or (job.gang and audit.gangs[job.gang].completed_at > at):
            continue
        if job.pool == victim.pool or audit.tenancy.team_of(job) == audit.tenancy.team_of(victim):
            yield job


def _uses(audit, job, since, at):
    """Each amount of the job's kind of device that its team used in that time."""
    timeline = audit.team_uses[audit.tenancy.team_of(job).name, job.kind]
    earlier = [0, *(use for moment, use in timeline if moment < since)]
    return [earlier[-1], *(use for moment, use in timeline if since <= moment <= at)]


def _may_have_borrowed(audit, victim, since, at):
    """Room counts as a team's from when it is given, so the pods that were bound soon afterwards count too."""
    team = audit.tenancy.team_of(victim)
    promised = 0
    for name, first_share in audit.shares.items():
        job, (created, bound_at) = audit.jobs[name], audit.waits[name]
        if job.namespace not in team.namespaces or job.kind != victim.kind:
            continue
        if audit.horizon(bound_at) <= at and created <= at < bound_at:
            promised += first_share
        if job.program:
            promised += _growth_asked(audit, name, at)
    most = min(max(_uses(audit, victim, since, at)) + promised, team.ceiling.get(victim.kind, inf))
    return most > audit.tenancy.guarantee_of(victim)


def _growth_asked(audit, name, at):
    """The share that a pod may have been promised, for a resize whose step was yet to be written."""
    pod, growth = audit.sizes[name], 0
    for first, last, memory_mib, cores in pod.asked:
        if first <= at <= last:
            size = pod.during(at, at)[0].set_aside[0]
            has = Use(1, size.guaranteed_mib, size.cores)
            wants = Use(1, max(memory_mib, has.memory_mib), max(cores, has.cores))
            growth = sum(share(wants, device) - share(has, device) for device in audit.devices_of(name))
    return growth


def _may_have_been_guaranteed(audit, job, since, at):
    """Of a gang, only one member may have been waiting."""
    least = min(least_share(job, devices[0]) for devices in audit.room.nodes_for(job).values())
    return min(_uses(audit, job, since, at)) + least <= audit.tenancy.guarantee_of(job) + ROUNDING


# At rest, where one job arrives and no other waits


def is_owed_room(room, job):
    """Whether a job doesn't fit, but would without the pods that it may evict whatever else it takes."""
    tenancy = room.tenancy
    needs = job.size * room.dearest(job, "share")
    is_guaranteed = room.team_use(job) + needs <= tenancy.guarantee_of(job)
    evictable = []
    for name, holding in room.holdings.items():
        victim = holding.job
        borrows_all = not tenancy.guarantee_of(victim)
        if not victim.guarded and not _objection(tenancy, job, victim, is_guaranteed, borrows_all):
            evictable.append(name)
    return not room.place(job, job.size) and bool(room.without(evictable).place(job, job.size))


def judge_claim(audit, before, members, victims):
    """What is wrong with the victims of one job. `before` is the room as the job found it, and `members` are bound."""
    job, tenancy = audit.jobs[members[0]], audit.tenancy
    claim = f"{job.gang or members[0]}, which evicted {sorted(victims)}"
    takes = sum(audit.shares[name] for name in members)
    is_guaranteed = before.team_use(job) + takes <= tenancy.guarantee_of(job) + ROUNDING
    units = _units(audit, victims)
    for key, names in units.items():
        if before.without(set(victims) - set(names)).place(job, job.size):
            yield f"needless victim: {key} could have stayed beside {claim}"

    # A team must still borrow when each of its victims goes. That is likeliest if the largest goes last.
    room = before
    shares = {name: holding.cost["share"] for name, holding in before.holdings.items()}
    for key, names in sorted(units.items(), key=lambda unit: sum(shares[name] for name in unit[1])):
        victim = audit.jobs[names[0]]
        is_borrowing = room.team_use(victim) > tenancy.guarantee_of(victim)
        if objection := _objection(tenancy, job, victim, is_guaranteed, is_borrowing):
            yield f"{objection}: {key} should not have gone for {claim}"
        room = room.without(names)
