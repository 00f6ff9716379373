"""Finds what a run never put to the test. A check that had nothing to look at has shown nothing."""

from benchmarks.faults.audit.devices import CLAIM, LIMITS, PLUGIN_ONLY, TEMPLATE
from benchmarks.faults.audit.mig import PROFILES

_CHANGES = ("grown", "shrunk", "grown and shrunk at once", "lent")
_ENDS_OF_REQUESTS = ("superseded", "withdrawn", "refused: no-room", "refused: over quota", "refused: holds-more")
_ENDS_OF_LOANS = ("given back", "held on to", "recalled")


def by_the_churn(audit):
    """For each thing that the churn must bring about, the complaint if it doesn't, and whether it has."""
    met = {limit.sort for limit in audit.limits_met}
    return {
        "no gang started": any(gang.has_started for gang in audit.gangs.values()),
        "no pod met a ResourceQuota": "ResourceQuota" in met,
        "no pod met a team's ceiling": "ceiling" in met,
    }


def under_dra(audit, kills, bound_while_down):
    """The same for a run with DRA. `kills` counts those of the DRA node's agent and kubelet."""
    started = audit.dra_node.started_at.keys()
    deliveries = {audit.jobs[name].delivery for name in started}
    cuts = {each for name in started for each in audit.cuts[name]}
    by_plugin = {audit.jobs[name].delivery for name in audit.bound.keys() - audit.on_dra_nodes}
    return {
        "no pod with limits ran on the DRA node": LIMITS in deliveries,
        "no pod with a template ran on the DRA node": TEMPLATE in deliveries,
        "no pod with a written claim ran on the DRA node": CLAIM in deliveries,
        "no vNPU was made": bool(cuts - PROFILES.keys()),
        "no MIG instance was made": bool(cuts & PROFILES.keys()),
        "no pod with a claim went to a device plugin": LIMITS in by_plugin,
        "no pod without a claim went to a device plugin": PLUGIN_ONLY in by_plugin,
        "the DRA node's kubelet was never killed": kills["kubelet"] > 0,
        "no pod ran that had reached the DRA node while its agent was down": bool(started & bound_while_down),
    }


def of_resizes(audit, kills):
    """The same for changes of size. `kills` counts those of the stand-in agent, by the point of a step."""
    happened = {f"no slice was {sort}": audit.resizes[sort] > 0 for sort in _CHANGES}
    happened |= {f"no request was {sort}": audit.resizes[sort] > 0 for sort in _ENDS_OF_REQUESTS}
    happened |= {f"no loan was {sort}": audit.resizes[sort] > 0 for sort in _ENDS_OF_LOANS}
    happened |= {f"no agent was killed {point}": count > 0 for point, count in kills.items()}
    changed = [name for name, pod in audit.sizes.items() if pod.now.granted != pod.states[0].granted]
    refused = [allocation for allocation in audit.in_force.allocations if not allocation.has_fitted]
    return happened | {
        "no cut was undone": audit.resizes["cut undone"] > 0,
        "no limit changed on a real kubelet": any(audit.jobs[name].pool != "fake" for name in changed),
        "no limit was seen to change in a limiter": audit.in_force.changes_seen > 0,
        "no allocation was refused": bool(refused),
    }


def untested(by_the_run, left_pending, reclaimed):
    at_quiet_points = {"no pod had to wait at a quiet point": any(left_pending), "nothing was reclaimed": reclaimed}
    happened = by_the_run | at_quiet_points
    return [f"{lack}, so the run shows nothing about that" for lack, has in happened.items() if not has]
