"""Says why there is no plan, whichever pods were to opt in."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from aliquot.kube.defrag.pods import FullPod
from aliquot.kube.defrag.survey import Survey
from aliquot.model.fit_failure import Reason
from aliquot.model.request import JobRequest
from aliquot.placement.defrag.pinned import TIGHTEST, fit_pinned
from aliquot.placement.defrag.problem import Job
from aliquot.placement.fleet import NodeState
from aliquot.placement.reasons import NodeFitFailure, summarize
from aliquot.placement.search import check_node, fit
from aliquot.support.text import plural


def why_nowhere_else(survey: Survey, pod: FullPod, nodes: set[str]) -> str | None:
    """Return why a running pod fits none of these nodes as they are, or None if it fits one."""
    fleet = survey.cluster.cache.fleet
    job = survey.jobs[pod.metadata.uid]
    quotas = fleet.quotas.only(job.account.namespace)
    quotas.charge(job.account, fleet.allocations[job.id].grants, sign=-1)
    request = quotas.limited(job.request, job.account)
    states = {node: fleet.state(node) for node in nodes}
    fitting, reasons = _try_nodes(survey, pod, job, request, states, survey.spare)
    if fitting:
        return None
    return f"it fits no other node: {'; '.join(reasons)}" if reasons else "there is no other node to put it on"


def why_no_room(survey: Survey, pod: FullPod, waiting: Job) -> tuple[str, dict[str, list[str]]]:
    """Return why no moves make room for a pod, and by UID why the pods on its likeliest node can't leave."""
    cluster = survey.cluster
    fleet = cluster.cache.fleet
    residents = defaultdict(list)
    for uid in survey.jobs:
        residents[fleet.allocations[uid].node].append(uid)
    vacated = {}
    spare = {}
    for node in survey.spare:
        vacated[node] = fleet.state(node).without(fleet.allocations[uid] for uid in residents[node])
        spare[node] = survey.spare[node].copy()
        for uid in residents[node]:
            spare[node].update(dict(survey.jobs[uid].needs))

    request = fleet.quotas.limited(waiting.request, waiting.account)
    fitting, reasons = _try_nodes(survey, pod, waiting, request, vacated, spare)
    if not fitting:
        why = "; ".join(reasons) or "no node offers a device"
        in_the_way = _taking_the_host(survey, request, [vacated[node] for node in sorted(waiting.nodes)])
        return f"it would not fit even if every pod with a device left: {why}", in_the_way

    likeliest = min(fitting, key=lambda node: (len(residents[node]), node))
    in_the_way = {}
    for uid in residents[likeliest]:
        in_the_way[uid] = list(survey.blockers[uid])
        if reason := why_nowhere_else(survey, cluster.pods[uid], survey.spare.keys() - {likeliest}):
            in_the_way[uid].append(reason)
    return f"the pods in its way, as on {likeliest}, have no room to go to", in_the_way


def _taking_the_host(survey: Survey, request: JobRequest, vacated: Iterable[NodeState]) -> dict[str, list[str]]:
    """Return, by UID, the pods with no device whose CPU or memory keeps the pod off one of these nodes."""
    cache = survey.cluster.cache
    allocations = cache.fleet.allocations
    for state in vacated:
        node = state.node.name
        plain = {uid: allocations[uid] for uid in cache.bound_pods.on(node) if not allocations[uid].grants}
        state = state.without(plain.values())
        if not fit_pinned(state, request, None):
            continue
        # They come back in turn, the smallest first, for as long as the pod still fits.
        in_the_way = {}
        for uid in sorted(plain, key=lambda uid: (allocations[uid].cpu_milli, allocations[uid].host_memory_bytes, uid)):
            state.add(plain[uid])
            if check_node(state, request):
                state.remove(plain[uid])
                in_the_way[uid] = [f"it has CPU or memory that is needed on {node}, and pods with no device stay"]
        if in_the_way:
            return in_the_way
    return {}


def _try_nodes(
    survey: Survey,
    pod: FullPod,
    job: Job,
    request: JobRequest,
    states: Mapping[str, NodeState],
    spare: Mapping[str, Counter[str]],
) -> tuple[list[str], list[str]]:
    """Return the nodes that the pod would fit in these states, and a sentence for each reason against the others."""
    fitting = []
    failures = {}
    shortages: Counter[str] = Counter()
    for node in sorted(job.nodes & states.keys()):
        result = fit(states[node], request, TIGHTEST)
        lacking = [name for name, amount in job.needs if amount > spare[node][name]]
        if isinstance(result, NodeFitFailure):
            failures[node] = result
        elif lacking:
            shortages[lacking[0]] += 1
        else:
            fitting.append(node)

    reasons = survey.node_filter.explain(pod, request, set(states))
    reasons += [f"{plural(count, 'node')}: it has no {name} to spare" for name, count in shortages.items()]
    # Nodes with only another kind of device are worth a mention only if there are no others.
    is_telling = any(failure.cause.reason != Reason.NoSuchDevice for failure in failures.values())
    if is_telling or (failures and not reasons):
        reasons.insert(0, summarize(failures))
    return fitting, reasons
