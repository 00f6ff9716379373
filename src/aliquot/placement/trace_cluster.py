"""A trace's nodes behind the placer, and what is left of them."""

import random
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aliquot.config.config import Config
from aliquot.model.device import Device
from aliquot.model.request import ContainerRequest, JobRequest, Preferences, Request, Selector
from aliquot.model.trace import WHOLE, TraceNode, TracePod
from aliquot.placement.fleet import Allocation, Fleet, Node
from aliquot.placement.placer import Placer
from aliquot.placement.policy import Policy
from aliquot.placement.prices import Ints
from aliquot.support.quantity import MIB
from aliquot.vendors.nvidia.kinds import NVIDIA

_UNLIMITED_SLOTS = 10**6  # Any number of a trace's pods may share a GPU.
_MOST_SHAPES = 1024


class Outcome(NamedTuple):
    node: str | None  # None: dropped
    devices: tuple[int, ...] = ()  # indices


class Shares(NamedTuple):
    """Percentages of all GPU capacity, which add up to 100."""

    allocated: float
    too_small: float
    wrong_model: float
    no_cpu: float
    no_host_memory: float
    idle: float


class TraceRoom(NamedTuple):
    """What is free on one node."""

    cpu_milli: int
    memory_mib: int
    gpu_milli: Ints  # of each GPU
    model: str


class TraceCluster:
    """Pods are known by their number in the trace."""

    def __init__(self, nodes: Sequence[TraceNode], policy: Policy, kube_cpu_pods: bool) -> None:
        """With `kube_cpu_pods`, pods that ask for no GPU go where the default kube-scheduler would put them."""
        # A selector matches parts of names, and A10 must not match A100. So each model goes by a tag, such as <0>.
        models = dict.fromkeys(node.model for node in nodes)
        self._tags = {model: f"<{number}>" for number, model in enumerate(models)}
        self._kube_cpu_pods = kube_cpu_pods
        self._fleet = Fleet(Config())
        self._placer = Placer(self._fleet, policy)
        for node in nodes:
            self._fleet.set_node(_fleet_node(node, self._tags[node.model]))
        self.free = FreeCapacity(nodes)

    def offer(self, number: int, pod: TracePod) -> Outcome:
        """Place the pod if it fits anywhere."""
        job = _job_request(pod, self._tags)
        self._placer.learn(str(number), job)
        allocation = self._choose(pod, job)
        if allocation is None:
            return Outcome(node=None)
        self._fleet.hold(str(number), allocation)
        indices = tuple(piece.index for grant in allocation.grants for piece in grant.slices)
        self.free.take(pod, allocation.node, indices)
        return Outcome(allocation.node, indices)

    def remove(self, number: int, pod: TracePod, outcome: Outcome) -> None:
        """Free what `offer` gave the pod."""
        assert outcome.node is not None, "only a placed pod can leave"
        self._fleet.release(str(number))
        self.free.take(pod, outcome.node, outcome.devices, sign=-1)

    def _choose(self, pod: TracePod, job: JobRequest) -> Allocation | None:
        if pod.gpus or not self._kube_cpu_pods:
            return self._placer.place(job)
        name = self.free.kube_choice(pod)
        if name is None:
            return None
        return Allocation(name, (), job.cpu_milli, job.host_memory_bytes)


def _fleet_node(node: TraceNode, model: str) -> Node:
    """Return the node for the placer. A trace has one figure for a GPU, so each thousandth of one is a MiB."""
    devices = tuple(
        Device(id=str(index), kind=NVIDIA, model=model, index=index, memory_mib=WHOLE, slots=_UNLIMITED_SLOTS)
        for index in range(node.gpus)
    )
    return Node(node.name, devices, cpu_milli=node.cpu_milli, host_memory_bytes=node.memory_mib * MIB)


def _job_request(pod: TracePod, tags: dict[str, str]) -> JobRequest:
    """Return what a pod asks for. Its share of a GPU is of memory alone."""
    containers: tuple[ContainerRequest, ...] = ()
    selectors = {}
    if pod.gpus:
        request = Request(NVIDIA, count=pod.gpus, memory_mib=pod.gpu_milli, cores=0)
        containers = (ContainerRequest("", request),)
        if pod.models:
            allowed = {tags.get(model, "<absent>") for model in pod.models}
            selectors[NVIDIA] = Selector(models=tuple(sorted(allowed)))
    return JobRequest(containers, Preferences(selectors), pod.cpu_milli, pod.memory_mib * MIB)


class FreeCapacity:
    """What is left of each node. Each array's last axis is the nodes."""

    def __init__(self, nodes: Sequence[TraceNode]) -> None:
        self._nodes = nodes
        self._position_of = {node.name: position for position, node in enumerate(nodes)}
        # These two have a row for CPU, and a row for memory.
        self._host_capacity: Ints = np.array([[node.cpu_milli for node in nodes], [node.memory_mib for node in nodes]])
        self._host_free = self._host_capacity.copy()
        gpu_counts = np.array([node.gpus for node in nodes])
        has_gpu = np.arange(gpu_counts.max())[:, None] < gpu_counts
        self._gpu_free: Ints = np.where(has_gpu, WHOLE, 0)  # in thousandths, with a row for each index
        self._gpu_capacity = int(self._gpu_free.sum())

    def take(self, pod: TracePod, node: str, indices: tuple[int, ...], sign: int = 1) -> None:
        """Take what the pod asks for, or with a sign of -1 give it back."""
        position = self._position_of[node]
        self._host_free[:, position] -= (sign * pod.cpu_milli, sign * pod.memory_mib)
        for index in indices:
            self._gpu_free[index, position] -= sign * pod.gpu_milli

    def of_node(self, name: str) -> TraceRoom:
        position = self._position_of[name]
        cpu_milli, memory_mib = self._host_free[:, position]
        return TraceRoom(cpu_milli, memory_mib, self._gpu_free[:, position], self._nodes[position].model)

    def kube_choice(self, pod: TracePod) -> str | None:
        """Return the node that kube-scheduler would give a pod with no GPU. Ties go to the earlier node.

        Its score is LeastAllocated plus BalancedAllocation, each a whole number up to 100.
        """
        left_over = self._host_free - [[pod.cpu_milli], [pod.memory_mib]]
        capacity = np.maximum(self._host_capacity, 1)
        least_allocated = (100 * left_over // capacity).sum(axis=0) // 2
        cpu_share, memory_share = left_over / capacity
        balanced = np.floor(100 * (1 - abs(cpu_share - memory_share) / 2))
        fits = (left_over >= 0).all(axis=0)
        score = np.where(fits, least_allocated + balanced, -1)
        if score.max() < 0:
            return None
        return self._nodes[int(score.argmax())].name

    def shares(self, offers: Sequence[TracePod]) -> Shares:
        """Return where the GPU capacity went.

        Each GPU pod offered has an equal say in what the free capacity is: idle, or the first thing in its way.
        """
        pods = [pod._replace(name="") for pod in offers if pod.gpus]  # With no names, pods of one shape are equal.
        if len(set(pods)) > _MOST_SHAPES:
            pods = random.Random(0).sample(pods, _MOST_SHAPES)
        free = self._gpu_free.sum()
        models, model_of_node = np.unique([node.model for node in self._nodes], return_inverse=True)
        free_cpu_milli, free_memory_mib = self._host_free

        lost = np.zeros(4)  # to each obstacle, in the order of Shares
        for pod, count in Counter(pods).items():
            has_room = self._gpu_free >= pod.gpu_milli
            usable = np.where(has_room, self._gpu_free, 0).sum(axis=0)
            is_allowed_model = np.array([not pod.models or model in pod.models for model in models])
            # The nodes that get past each obstacle.
            checks = (
                has_room.sum(axis=0) >= pod.gpus,
                is_allowed_model[model_of_node],
                free_cpu_milli >= pod.cpu_milli,
                free_memory_mib >= pod.memory_mib,
            )
            before = free
            for obstacle, passes in enumerate(checks):
                usable = np.where(passes, usable, 0)
                after = usable.sum()
                lost[obstacle] += count * (before - after)
                before = after
        lost /= max(1, len(pods))

        allocated = self._gpu_capacity - free
        idle = max(0, free - lost.sum())
        return Shares(*(100 * float(part) / self._gpu_capacity for part in (allocated, *lost, idle)))
