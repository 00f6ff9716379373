"""Offers a trace's pods to the placer one at a time. Each is placed at once or dropped, and none leaves."""

import random
from collections.abc import Sequence
from typing import NamedTuple

from aliquot.model.trace import MAX_PODS, WHOLE, TraceNode, TracePod
from aliquot.placement.policy import Policy
from aliquot.placement.trace_cluster import Outcome, Shares, TraceCluster
from aliquot.support.errors import InputError


class Replay(NamedTuple):
    outcomes: list[Outcome]  # for each offer
    shares: Shares


def at_load(pods: Sequence[TracePod], nodes: Sequence[TraceNode], load: float, seed: int) -> list[TracePod]:
    """Return offers that ask for just under `load` times the nodes' GPUs, as the FGD paper makes them.

    The pods are shuffled. Then random ones are dropped, or random repeats are added at the end.
    """
    asked = sum(pod.total_milli for pod in pods)
    if not asked:
        raise InputError("no pod asks for a GPU, so no number of them makes a load. Leave it out.")
    target = load * WHOLE * sum(node.gpus for node in nodes)
    chance = random.Random(seed)
    offers = list(pods)
    chance.shuffle(offers)
    if asked >= target:
        while asked > target:
            asked -= offers.pop().total_milli  # After a shuffle the last is a random one.
        return offers
    while True:
        repeat = chance.choice(pods)
        asked += repeat.total_milli
        if asked > target:
            return offers
        offers.append(repeat)
        if len(offers) > MAX_PODS:
            raise InputError(f"{load:g} takes more than {MAX_PODS:,} pods. Lower it, or give fewer nodes.")


def replay(
    offers: Sequence[TracePod], nodes: Sequence[TraceNode], policy: Policy, kube_cpu_pods: bool = False
) -> Replay:
    """Offer each pod in turn.

    With `kube_cpu_pods`, those that ask for no GPU go where the default kube-scheduler would put them.
    """
    cluster = TraceCluster(nodes, policy, kube_cpu_pods)
    outcomes = [cluster.offer(number, pod) for number, pod in enumerate(offers)]
    return Replay(outcomes, cluster.free.shares(offers))
