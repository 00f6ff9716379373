import pytest

from tests.helpers import container, gpu, npu, pod, sidecar
from tests.planning import a10, chips, config_from, node, plan, where


@pytest.mark.parametrize(
    ("device", "limits", "reason"),
    [
        (
            chips("910B3"),
            [npu("910B3", memory=m) for m in (32768, 16384, 32768)],
            "32768 MiB of a device, and the most free is 16384 MiB",
        ),
        (chips("310P"), [npu("310P", memory=1)] * 8, "the most free is 23 MiB"),
        (chips("910A"), [npu("910A", memory=1)] * 17, "the most free is 0 MiB"),
        (chips("910ProB"), [npu("910ProB", memory=1)] * 16, "2 AI cores, and the most free is 0"),
        (
            chips("910B3"),
            [npu("910B3", memory=1), npu("910B3")],
            "65536 MiB of a device, and the most free is 49152 MiB",
        ),
        (chips("310P"), [npu("310P"), npu("310P", memory=1)], "the most free is 0 MiB"),
        (chips("310P", memory=12288), [npu("310P", memory=6144)] * 3, "the most free is 0 MiB"),
        (chips("310P", memory=12288), [npu("310P", memory=20000)], "the most free is 12288 MiB"),
        (chips("310P", memory=21525), [npu("310P", memory=21527)] * 2, "the most free is 0 MiB"),
        (a10(), [gpu(mem=20000), gpu(mem=5000)], "the most free is 4576 MiB"),
        (a10(), [gpu(mem=1, cores=80), gpu(mem=1, cores=30)], "free beside that memory is 20%"),
        (a10(), [gpu(mem=1)] * 11, "0 of a device's 10 slots"),
        (a10(), [gpu(mem=1), gpu(mem=1, cores=100)], "ExclusiveDeviceAllocateConflict"),
        (a10(), [gpu(mem=1, cores=100), gpu(mem=1)], "CardComputeUnitsExhausted"),
        (a10(2), [gpu(3, mem=1)], "needs 3 GPUs, each with 1 MiB: the most that fit on one node is 2"),
        (a10(healthy=False), [gpu()], "CardNotHealth"),
        (a10(), [npu("910B3")], "needs 1 whole Ascend910B3: the node offers none"),
    ],
)
def test_all_but_the_last_fit(device, limits, reason):
    *earlier, last = plan(map(pod, limits), node(device))
    assert all(result["status"] == "placed" for result in earlier)
    assert last["status"] == "pending"
    assert reason in last["reason"]


def test_ai_cores_bind_when_memory_does_not():
    chip = {
        "chipName": "X",
        "commonWord": "AscendX",
        "memoryAllocatable": 1000,
        "aiCore": 10,
        "templates": [{"name": "t", "memory": 100, "aiCore": 4}],
    }
    result = plan([pod(npu("X", memory=1))] * 3, node(chips("X")), config=config_from({"vnpus": [chip]}))
    assert "4 AI cores, and the most free is 2" in result[2]["reason"]


def test_a_pending_pod_hears_the_most_that_any_node_has_free():
    pods = [pod(gpu(mem=m)) for m in (20000, 15000, 24000)]
    reason = plan(pods, node(a10(), count=2))[2]["reason"]
    assert "2 nodes" in reason
    assert "the most free is 9576 MiB" in reason


def test_scaling_and_split_count():
    config = config_from({"nvidia": {"deviceMemoryScaling": 2, "deviceCoreScaling": 3, "deviceSplitCount": 3}})
    pods = [pod(gpu(percentage=25, cores=100))] * 3 + [pod(gpu(mem=1))]
    result = plan(pods, node(a10()), config=config)
    assert where(result) == ["n-0/0"] * 3 + ["pending"]
    assert result[0]["containers"][0]["devices"][0]["memory_mib"] == 12288


def test_whole_910cs_are_whole_modules():
    pods = [pod(npu("910C", memory=1)), pod(npu("910C")), pod(npu("910C", 2))]
    assert where(plan(pods, node(chips("910C", 5)))) == ["n-0/0", "n-0/2 n-0/3", "pending"]


def test_host_cpu_and_memory_are_charged_as_kubernetes_does():
    def needing(cpu, init_cpu=0, memory="1Gi"):
        return pod(gpu(mem=1) | {"cpu": cpu, "memory": memory}, initContainers=[container("init", {"cpu": init_cpu})])

    result = plan(
        [needing("500m", 3), needing("1001m"), needing(1, memory="8Gi"), needing(1)], node(a10(), cpu=4, memory="8Gi")
    )
    assert where(result) == ["n-0/0", "pending", "pending", "n-0/0"]
    assert "needs 1001m CPU, and the most free is 1000m" in result[1]["reason"]


@pytest.mark.parametrize(
    ("init", "charged_mib"),
    [
        ([container("a", gpu(mem=9000)), container("b", gpu(mem=8000))], 9000),
        ([container("a", gpu(mem=1000))], 5000),
        ([sidecar("s", gpu(mem=2000))], 7000),
        ([sidecar("s", gpu(mem=2000)), container("a", gpu(mem=9000))], 11000),
        ([container("a", gpu(mem=9000)), sidecar("s", gpu(mem=2000))], 9000),
    ],
)
def test_init_containers_and_sidecars_are_charged_as_cpu_is(init, charged_mib):
    first, probe = plan([pod(gpu(mem=5000), initContainers=init), pod(gpu(mem=24576))], node(a10()))
    assert [c["name"] for c in first["containers"]] == [c["name"] for c in init] + ["main"]
    assert f"the most free is {24576 - charged_mib} MiB" in probe["reason"]


def test_an_init_container_reuses_its_pods_device():
    pods = [pod(gpu(), initContainers=[container("init", gpu())])] * 2
    assert where(plan(pods, node(a10(2)))) == ["n-0/0 n-0/0", "n-0/1 n-0/1"]
