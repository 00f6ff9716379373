"""Offers a trace's pods to the placer one at a time. Each is placed at once or dropped, and none leaves."""

import random
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aliquot.config.config import Config
from aliquot.model.device import Device
from aliquot.model.request import ContainerRequest, JobRequest, Preferences, Request, Selector
from aliquot.model.trace import MAX_PODS, WHOLE, TraceNode, TracePod
from aliquot.placement.fleet import Allocation, Fleet, Node
from aliquot.placement.placer import Placer
from aliquot.placement.policy import Policy
from aliquot.placement.prices import Ints
from aliquot.support.errors import InputError
from aliquot.support.quantity import MIB
from aliquot.vendors.nvidia.kinds import NVIDIA

_NO_SPLIT_COUNT = 10**6
_MOST_SHAPES = 1024


class Outcome(NamedTuple):
    node: str | None  # None: dropped
    devices: tuple[int, ...] = ()


class Shares(NamedTuple):
    """Percentages of all GPU capacity, which add up to 100."""

    allocated: float
    too_small: float
    wrong_model: float
    no_cpu: float
    no_host_memory: float
    idle: float


class Replay(NamedTuple):
    outcomes: list[Outcome]  # for each offer
    shares: Shares


def at_load(pods: Sequence[TracePod], nodes: Sequence[TraceNode], load: float, seed: int) -> list[TracePod]:
    """The FGD paper's offers: shuffled, less random pods or with random repeats after them, to just under the load."""
    chance, offers = random.Random(seed), list(pods)
    asked, target = sum(pod.total_milli for pod in pods), load * WHOLE * sum(node.gpus for node in nodes)
    if not asked:
        raise InputError("no pod asks for a GPU, so no number of them makes a load. Leave it out.")
    chance.shuffle(offers)
    if asked >= target:
        while asked > target:
            asked -= offers.pop().total_milli  # After a shuffle the last is a random one.
        return offers
    while (asked := asked + (pod := chance.choice(pods)).total_milli) <= target:
        offers.append(pod)
        if len(offers) > MAX_PODS:
            raise InputError(f"{load:g} takes more than {MAX_PODS:,} pods. Lower it, or give fewer nodes.")
    return offers


def replay(
    offers: Sequence[TracePod], nodes: Sequence[TraceNode], policy: Policy, kube_cpu_pods: bool = False
) -> Replay:
    """With `kube_cpu_pods`, those that ask for no GPU go where the default kube-scheduler would put them."""
    # A selector matches parts of names, and A10 must not match A100.
    tags = {model: f"<{at}>" for at, model in enumerate(dict.fromkeys(node.model for node in nodes))}
    fleet, free = Fleet(Config()), _Free(nodes)
    placer = Placer(fleet, policy)
    for node in nodes:
        devices = (Device(str(at), NVIDIA, tags[node.model], at, WHOLE, _NO_SPLIT_COUNT) for at in range(node.gpus))
        fleet.set_node(Node(node.name, tuple(devices), frozenset(), node.cpu_milli, node.memory_mib * MIB))
    outcomes = []
    for number, pod in enumerate(offers):
        demand = _demand(pod, tags)
        placer.learn(str(number), demand)
        if kube_cpu_pods and not pod.gpus:
            name = free.kube_choice(pod)
            holding = None if name is None else Allocation(name, (), demand.cpu_milli, demand.host_memory_bytes)
        else:
            holding = placer.place(demand)
        if holding:
            fleet.hold(str(number), holding)
            indices = tuple(piece.index for grant in holding.grants for piece in grant.slices)
            free.take(pod, holding.node, indices)
        outcomes.append(Outcome(holding.node, indices) if holding else Outcome(None))
    return Replay(outcomes, free.shares(offers))


def _demand(pod: TracePod, tags: dict[str, str]) -> JobRequest:
    """A share is of memory alone, since the trace has one figure for a device."""
    claims = (ContainerRequest("", Request(NVIDIA, pod.gpus, pod.gpu_milli, cores=0)),) if pod.gpus else ()
    models = tuple(sorted({tags.get(model, "<absent>") for model in pod.models}))
    preferences = Preferences({NVIDIA: Selector(models)} if models and claims else {})
    return JobRequest(claims, preferences, pod.cpu_milli, pod.memory_mib * MIB)


class _Free:
    """What is left of each node."""

    def __init__(self, nodes: Sequence[TraceNode]) -> None:
        self._nodes = nodes
        self._position = {node.name: at for at, node in enumerate(nodes)}
        self._capacity: Ints = np.array([[node.cpu_milli for node in nodes], [node.memory_mib for node in nodes]])
        self._host = self._capacity.copy()
        counts = np.array([node.gpus for node in nodes])
        self._gpus: Ints = WHOLE * (np.arange(counts.max())[:, None] < counts)  # by device, then by node
        self._total = int(self._gpus.sum())

    def take(self, pod: TracePod, node: str, devices: tuple[int, ...]) -> None:
        at = self._position[node]
        self._host[:, at] -= pod.cpu_milli, pod.memory_mib
        for device in devices:
            self._gpus[device, at] -= pod.gpu_milli

    def kube_choice(self, pod: TracePod) -> str | None:
        """LeastAllocated plus BalancedAllocation, each a whole number up to 100. Ties go to the earlier node."""
        rest, capacity = self._host - [[pod.cpu_milli], [pod.memory_mib]], np.maximum(self._capacity, 1)
        least_allocated = (100 * rest // capacity).sum(axis=0) // 2
        cpu, memory = rest / capacity
        balanced = np.floor(100 * (1 - abs(cpu - memory) / 2))
        score = np.where((rest >= 0).all(axis=0), least_allocated + balanced, -1)
        return self._nodes[int(score.argmax())].name if score.max() >= 0 else None

    def shares(self, offers: Sequence[TracePod]) -> Shares:
        """Each GPU pod offered has an equal say in what the free capacity is: idle, or the first thing in its way."""
        pods = [pod._replace(name="") for pod in offers if pod.gpus]
        if len(set(pods)) > _MOST_SHAPES:
            pods = random.Random(0).sample(pods, _MOST_SHAPES)
        free = self._gpus.sum(axis=0)
        models, model_at = np.unique([node.model for node in self._nodes], return_inverse=True)
        lost = np.zeros(4)
        for pod, count in Counter(pods).items():
            roomy = self._gpus >= pod.gpu_milli
            allowed = np.array([not pod.models or model in pod.models for model in models])[model_at]
            left = [free, (self._gpus * roomy).sum(axis=0) * (roomy.sum(axis=0) >= pod.gpus)]
            for passes in (allowed, self._host[0] >= pod.cpu_milli, self._host[1] >= pod.memory_mib):
                left.append(left[-1] * passes)
            lost -= count * np.diff(np.sum(left, axis=1))
        lost /= max(1, len(pods))
        parts = self._total - free.sum(), *lost, max(0, free.sum() - lost.sum())
        return Shares(*(100 * float(part) / self._total for part in parts))
