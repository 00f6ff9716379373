"""Generated workloads, for what the trace lacks. Each takes a policy and a seed, and gives the percentage allocated."""

import heapq
import random
from statistics import fmean

from aliquot.config.config import Config
from aliquot.model.request import ContainerRequest, JobRequest, Request
from aliquot.placement.fleet import Fleet, Node
from aliquot.placement.placer import Placer
from aliquot.vendors.ascend.kinds import chips_in, offer_npu
from aliquot.vendors.nvidia.kinds import NVIDIA, offer_gpu

CONFIG = Config()
LOAD = 1.3
GPU_MIB = 81920


class Cluster:
    """Nodes of eight devices, with plenty of CPU. A slice counts as the mean of its shares of memory and compute."""

    def __init__(self, policy, kinds):
        self.fleet = Fleet(CONFIG)
        self.placer = Placer(self.fleet, policy)
        self.devices, self.allocated, self.offered = 8 * len(kinds), 0, 0
        for at, kind in enumerate(kinds):
            self.fleet.set_node(Node(f"node-{at}", tuple(device(kind, index) for index in range(8))))

    def offer(self, request):
        """Its owner, if it was placed."""
        self.offered += 1
        owner, demand = str(self.offered), JobRequest((ContainerRequest("main", request),))
        self.placer.learn(owner, demand)
        if holding := self.placer.place(demand):
            self.fleet.hold(owner, holding)
            self.allocated += size(request)
            return owner
        return None

    def release(self, owner, request):
        self.fleet.release(owner)
        self.allocated -= size(request)

    def fill(self, draw):
        asked = 0
        while True:
            request = draw()
            asked += size(request)
            if asked > LOAD * self.devices:
                return self.percent
            self.offer(request)

    @property
    def percent(self):
        return 100 * self.allocated / self.devices


def device(kind, index):
    if kind == NVIDIA:
        return offer_gpu(CONFIG.offer, str(index), "A100", index, GPU_MIB)
    return offer_npu(CONFIG.offer, str(index), kind, index, chips_in(CONFIG.kinds)[kind])


def size(request):
    whole_mib = GPU_MIB if request.kind == NVIDIA else chips_in(CONFIG.kinds)[request.kind].allocatable_mib
    return request.count * ((request.memory_mib or whole_mib) / whole_mib + request.cores / 100) / 2


def drawing(chance, requests):
    """Each seed has its own popularities."""
    weights = [chance.uniform(0.2, 1) / request.count for request in requests]
    return lambda: chance.choices(requests, weights)[0]


def share(memory_percent, cores):
    return Request(NVIDIA, 1, GPU_MIB * memory_percent // 100, cores=cores)


def ascend(policy, seed):
    """Every template of the 910B3 and the 310P, and whole chips by ones, twos and fours."""
    chance, words, requests = random.Random(seed), ("Ascend910B3", "Ascend310P"), []
    for word in words:
        chip = chips_in(CONFIG.kinds)[word]
        requests += [Request(word, 1, t.memory_mib, cores=chip.percent(t), template=t.name) for t in chip.templates]
        requests += [Request(word, count) for count in (1, 2, 4)]
    return Cluster(policy, words * 25).fill(drawing(chance, requests))


def uneven(policy, seed):
    """Twelve shapes whose memory and compute are drawn apart, from 10 to 70%, and whole GPUs."""
    chance = random.Random(seed)
    requests = [share(chance.randrange(10, 75, 5), chance.randrange(10, 75, 5)) for _ in range(12)]
    return Cluster(policy, [NVIDIA] * 50).fill(drawing(chance, [*requests, Request(NVIDIA), Request(NVIDIA, 2)]))


def shifting(policy, seed):
    """Pods leave after random times. Three mixes follow each other, and the figure is the mean over time."""
    chance, cluster, leaving, samples = random.Random(seed), Cluster(policy, [NVIDIA] * 25), [], []
    now = 0  # in mean lifetimes
    for phase, (least, most) in enumerate(((10, 45), (30, 85), (10, 85)), 1):
        requests = [share(percent, percent) for percent in chance.sample(range(least, most), 6)]
        draw = drawing(chance, [*requests, Request(NVIDIA), Request(NVIDIA, 4)])
        rate = LOAD * cluster.devices / fmean(size(draw()) for _ in range(1000))
        while (now := now + chance.expovariate(rate)) < 4 * phase:
            while leaving and leaving[0][0] <= now:
                cluster.release(*heapq.heappop(leaving)[1:])
            if now > 2:  # It has filled by then.
                samples.append((cluster.percent, 1 / rate))
            request, end = draw(), now + chance.expovariate(1)
            if owner := cluster.offer(request):
                heapq.heappush(leaving, (end, owner, request))
    return fmean(*zip(*samples, strict=True))


MIXES = {"Ascend templates": ascend, "memory and compute differ": uneven, "pods leave, mix shifts": shifting}
