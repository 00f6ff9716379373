import itertools
import random

import pytest

from tests.helpers import container, gpu, npu, pod
from tests.planning import a10, chips, node, plan, where

MIXED = node(
    a10(uuids=["GPU-a"]),
    {"model": "NVIDIA A100-SXM4-80GB", "memory": "80Gi", "uuids": ["GPU-b"]},
    {"model": "Tesla T4", "memory": 15360, "uuids": ["GPU-c"]},
    chips("910B3", 2, uuids=["npu-a", "npu-b"]),
)


@pytest.mark.parametrize(
    ("limits", "annotations", "expected"),
    [
        (gpu(), {"nvidia.com/use-gputype": "V100, t4"}, "n-0/2"),
        (gpu(2), {"nvidia.com/use-gputype": "A10"}, "n-0/0 n-0/1"),
        (
            gpu(),
            {"nvidia.com/use-gputype": "A10", "nvidia.com/nouse-gputype": "A100", "nvidia.com/nouse-gpuuuid": "GPU-a"},
            "pending",
        ),
        (gpu(), {"nvidia.com/nouse-gputype": "nvidia"}, "n-0/2"),
        (gpu(), {"nvidia.com/use-gputype": "", "nvidia.com/vgpu-mode": "hami-core"}, "n-0/0"),
        (gpu(), {"nvidia.com/use-gpuuuid": " GPU-b ,GPU-z"}, "n-0/1"),
        (gpu(), {"nvidia.com/nouse-gpuuuid": "GPU-a,GPU-b"}, "n-0/2"),
        (npu("910B3"), {"hami.io/use-Ascend910B3-uuid": "npu-b"}, "n-0/4"),
        (npu("910"), {"hami.io/no-use-Ascend910-uuid": "npu-a", "nvidia.com/use-gputype": "T4"}, "n-0/4"),
    ],
)
def test_selectors(limits, annotations, expected):
    assert where(plan([pod(limits, annotations=annotations)], MIXED)) == [expected]


def test_cordoned_devices_are_closed():
    cordoned = node(a10(2), annotations={"hami.io/device-cordon": "n-0/0"})
    assert where(plan([pod(gpu())] * 2, cordoned)) == ["n-0/1", "pending"]


@pytest.mark.parametrize(
    ("policy", "annotations", "second"),
    [
        ("hami", {}, "n-0/1"),
        ("binpack", {}, "n-0/0"),
        ("spread", {}, "n-1/0"),
        ("hami", {"hami.io/node-scheduler-policy": "spread"}, "n-1/0"),
        ("spread", {"hami.io/node-scheduler-policy": "binpack", "hami.io/gpu-scheduler-policy": "binpack"}, "n-0/0"),
        ("binpack", {"hami.io/gpu-scheduler-policy": "mutex,binpack"}, "n-0/1"),
    ],
)
def test_policies_and_the_pods_own_say(policy, annotations, second):
    pods = [pod(gpu(mem=1000)), pod(gpu(mem=1000), annotations=annotations)]
    assert where(plan(pods, node(a10(2), count=2), policy=policy)) == ["n-0/0", second]


@pytest.mark.parametrize(("policy", "expected"), [("hami", "n-0/0"), ("binpack", "n-0/1")])
def test_hami_compares_unlike_gpus_before_it_adds_the_request(policy, expected):
    # The small one is the emptier now, and would be the fuller with the pod.
    small_and_large = node(a10(uuids=["small"]), a10(memory=81920, uuids=["large"]))
    pods = [
        pod(gpu(mem=1000), annotations={"nvidia.com/use-gpuuuid": "small"}),
        pod(gpu(mem=8000), annotations={"nvidia.com/use-gpuuuid": "large"}),
        pod(gpu(mem=20000)),
    ]
    assert where(plan(pods, small_and_large, policy=policy))[2] == expected


def test_hami_leaves_a_chips_cores_out_of_a_nodes_fullness():
    # By slots and memory, three quarters come to 1.5 and a whole chip to 1.25. With cores, both would be 2.25.
    def on(uuid, limits):
        return pod(limits, annotations={"hami.io/use-Ascend910B3-uuid": uuid})

    nodes = [node(chips("910B3", 2, uuids=[f"{name}0", f"{name}1"]), name=name) for name in "ab"]
    quarter = npu("910B3", memory=16384)
    pods = [on("a0", npu("910B3")), *[on("b0", quarter)] * 3, pod(quarter)]
    assert where(plan(pods, *nodes))[-1] == "b-0/1"


def test_scoring_weights():
    def third(weights):
        last = pod(gpu(mem=1), annotations={"hami.io/device-scoring-weights": weights})
        return where(plan([pod(gpu(mem=20000)), pod(gpu(mem=1, cores=50)), last], node(a10(2))))[2]

    assert [third("slot=1,core=0,memory=1"), third("slot=1,core=1,memory=0")] == ["n-0/1", "n-0/0"]


def test_numa():
    two_sockets = node(a10(1, numa=1), a10(2, numa=0), a10(1, numa=1))
    bound = {"nvidia.com/numa-bind": "true"}
    result = plan([pod(gpu(3), annotations=bound), pod(gpu(2), annotations=bound)], two_sockets)
    assert where(result) == ["pending", "n-0/0 n-0/3"]
    assert "on one NUMA node is 2" in result[0]["reason"]
    assert where(plan([pod(gpu(), annotations={"hami.io/gpu-scheduler-policy": "numa"})], two_sockets)) == ["n-0/1"]


def test_several_chips_prefer_one_network():
    pods = [pod(npu("910B3", count)) for count in (3, 2, 3)]
    assert where(plan(pods, node(chips("910B3", 4, group=0), chips("910B3", 4, group=1)))) == [
        "n-0/0 n-0/1 n-0/2",
        "n-0/4 n-0/5",
        "n-0/3 n-0/6 n-0/7",
    ]


def test_a_linked_set_on_an_emptier_node_beats_a_split_one():
    linked = node(a10(2, group=0), a10(2, group=1), count=2)
    pods = [pod(gpu(mem=20000), annotations={"nvidia.com/use-gpuuuid": id}) for id in ("n-0/0", "n-0/2")]
    assert where(plan([*pods, pod(gpu(2))], linked))[2] == "n-1/0 n-1/1"


def test_topology_aware_leaves_linked_gpus_for_others():
    single = pod(gpu(), annotations={"hami.io/gpu-scheduler-policy": "topology-aware"})
    assert where(plan([single], node(a10(2, group=0), a10()))) == ["n-0/2"]


def some_assignment_fits(asks, sizes):
    """Try every way of giving each ask, a count of devices and the MiB on each, devices of these sizes."""
    choices = [itertools.combinations(range(len(sizes)), count) for count, _ in asks]
    for assignment in itertools.product(*choices):
        free_mib = list(sizes)
        for (_, mib), devices in zip(asks, assignment, strict=True):
            for device in devices:
                free_mib[device] -= mib
        if min(free_mib) >= 0:
            return True
    return False


def test_a_pod_is_placed_exactly_when_some_assignment_fits():
    rng = random.Random(3)
    outcomes = set()
    for _ in range(300):
        sizes = [rng.choice((8, 12, 16)) for _ in range(rng.randint(1, 4))]
        asks = [(rng.choice((1, 1, 2)), rng.randint(1, 10)) for _ in range(rng.randint(1, 4))]
        possible = some_assignment_fits(asks, sizes)
        manifest = pod(containers=[container(f"c{n}", gpu(count, mem=mib)) for n, (count, mib) in enumerate(asks)])
        [result] = plan(
            [manifest], node(*(a10(memory=size) for size in sizes)), policy=rng.choice(("binpack", "spread"))
        )
        assert (result["status"] == "placed") == possible, (sizes, asks)
        outcomes.add(possible)
    assert outcomes == {True, False}
