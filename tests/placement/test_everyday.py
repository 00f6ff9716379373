"""The default policy on clusters that are far from full: it keeps devices and nodes whole, as binpack does."""

import random
from typing import NamedTuple

import pytest

from aliquot.config.config import Config
from aliquot.model.request import ContainerRequest, JobRequest, Request
from aliquot.model.trace import TraceNode, TracePod
from aliquot.placement.fleet import Fleet, Node
from aliquot.placement.placer import Placer
from aliquot.placement.policy import DEFAULT_POLICY, POLICIES
from aliquot.placement.replay import replay
from aliquot.vendors.ascend.kinds import chips_in, offer_npu
from aliquot.vendors.nvidia.kinds import NVIDIA, offer_gpu

CONFIG = Config()
CHIPS = chips_in(CONFIG.kinds)
GPU_MIB = 81920


class Machine(NamedTuple):
    width: int = 8
    gpu_mib: int = GPU_MIB
    milli_per_device: int = 12_000


class Packed(NamedTuple):
    devices_used: int
    takes_whole_node_job: bool


def job(request, cpu_milli=0):
    return JobRequest((ContainerRequest("main", request),), cpu_milli=cpu_milli)


def device(kind, index, gpu_mib=GPU_MIB):
    if kind == NVIDIA:
        return offer_gpu(CONFIG.offer, str(index), f"GPU of {gpu_mib}", index, gpu_mib)
    return offer_npu(CONFIG.offer, str(index), kind, index, CHIPS[kind])


def pack(policy, kind, nodes, jobs, whole_job_milli=0):
    fleet = Fleet(CONFIG)
    placer = Placer(fleet, POLICIES[policy])
    for number, node in enumerate(nodes):
        devices = tuple(device(kind, index, node.gpu_mib) for index in range(node.width))
        fleet.set_node(Node(f"node-{number}", devices, cpu_milli=node.milli_per_device * node.width))
    for number, each in enumerate(jobs):
        placer.learn(str(number), each)
        if allocation := placer.place(each):
            fleet.hold(str(number), allocation)
    devices_used = sum(1 for state in fleet.nodes.values() for usage in state.used if usage.slots)
    widest = max(node.width for node in nodes)
    whole_job = job(Request(kind, widest), whole_job_milli * widest)
    return Packed(devices_used, placer.place(whole_job) is not None)


def share_of_a_device(request):
    if request.memory_mib is None:
        return 1
    whole_mib = GPU_MIB if request.kind == NVIDIA else CHIPS[request.kind].allocatable_mib
    return max(request.memory_mib / whole_mib, request.cores / 100)


def small_cluster(chance):
    kind = chance.choice([NVIDIA, NVIDIA, "Ascend910B3", "Ascend310P"])
    node_count = chance.randint(1, 8)
    widths = chance.choice([[8] * node_count, [4] * node_count, chance.choices([2, 4, 8], k=node_count)])
    memories = chance.choice([[GPU_MIB], [GPU_MIB, 24576]])
    cpus = chance.choice([[12_000], [6000, 16_000]])
    nodes = [Machine(width, chance.choice(memories), chance.choice(cpus)) for width in widths]
    if kind == NVIDIA:
        cores = chance.choice([[0], range(10, 70, 5)])
        sizes = [
            Request(kind, 1, chance.randrange(4000, min(memories), 500), cores=chance.choice(cores)) for _ in range(5)
        ]
    else:
        chip = CHIPS[kind]
        sizes = [Request(kind, 1, t.memory_mib, cores=chip.percent(t), template=t.name) for t in chip.templates]
    sizes = chance.sample([*sizes, Request(kind)], chance.randint(1, 3))
    kinds_of_job = [job(size, int(share_of_a_device(size) * chance.choice([0, 4000, 14000]))) for size in sizes]

    room = chance.uniform(0.1, 0.6) * sum(widths)
    jobs = []
    while True:
        drawn = chance.choice(kinds_of_job)
        room -= share_of_a_device(drawn.containers[0].request)
        if room < 0:
            break
        jobs.append(drawn)
    if chance.random() < 0.5:
        jobs.sort(key=kinds_of_job.index)  # One Deployment after another.
    return kind, nodes, jobs, chance.choice([0, 10_000])


@pytest.mark.slow
def test_200_small_clusters_are_packed_as_tightly_as_by_binpack():
    took_more_devices = []
    for seed in range(200):
        cluster = small_cluster(random.Random(seed))
        ours = pack(DEFAULT_POLICY, *cluster)
        binpack = pack("binpack", *cluster)
        assert ours.takes_whole_node_job or not binpack.takes_whole_node_job, seed
        if ours.devices_used > binpack.devices_used:
            took_more_devices.append(seed)
    assert len(took_more_devices) <= 10, took_more_devices


@pytest.mark.parametrize("node_count", [2, 40])
@pytest.mark.parametrize("sizes_mib", [[30000], [36000], range(30000, 36000, 1000)])
def test_slices_of_which_two_fill_a_gpu_go_in_pairs(node_count, sizes_mib):
    jobs = [job(Request(NVIDIA, 1, sizes_mib[number % len(sizes_mib)], cores=0)) for number in range(12)]
    assert pack(DEFAULT_POLICY, NVIDIA, [Machine()] * node_count, jobs) == Packed(6, takes_whole_node_job=True)


def test_a_first_small_slice_does_not_draw_the_larger_ones_onto_small_gpus():
    jobs = [job(Request(NVIDIA, 1, size_mib, cores=0)) for size_mib in [4500] + [13500] * 12]
    assert pack(DEFAULT_POLICY, NVIDIA, [Machine(), Machine(gpu_mib=24576)], jobs) == Packed(3, True)


def test_no_remainders_are_kept_for_a_deployment_that_is_complete():
    jobs = [job(Request(NVIDIA, 1, size_mib, cores=0)) for size_mib in [45000] * 30 + [32000] * 60]
    assert pack(DEFAULT_POLICY, NVIDIA, [Machine()] * 40, jobs).devices_used == 30 + 15


def test_pods_with_no_device_leave_the_last_whole_node_alone():
    nodes = [TraceNode(f"n{number}", 96_000, 1000, 8, "A100") for number in range(2)]
    pods = [TracePod("small", 8000, 1, 1, 500), *[TracePod("etl", 20_000, 1, 0, 0)] * 4]
    pods.append(TracePod("train", 90_000, 1, 8, 1000))
    assert [each.node for each in replay(pods, nodes, POLICIES[DEFAULT_POLICY]).outcomes] == ["n0"] * 5 + ["n1"]
