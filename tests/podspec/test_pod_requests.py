import pytest

from tests.helpers import container, gpu, npu, pod
from tests.planning import a10, chips, config_from, node, plan

EVERY_CHIP = [node(chips(c, 4), name=c.lower()) for c in ("910A", "910B2", "910B3", "910B4-1", "910B4", "310P", "910C")]


def planned(manifest):
    return plan([manifest], node(a10(2)), *EVERY_CHIP)[0]


def slices(result):
    assert result["status"] == "placed", result["reason"]
    return [(d["memory_mib"], d["cores"], d["template"]) for d in result["containers"][0]["devices"]]


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        (npu("910", memory=2000), [(16384, 25, "vir05_1c_16g")]),
        (npu("910B", memory=16384), [(16384, 25, "vir05_1c_16g")]),
        (npu("910B3", memory=16385), [(32768, 50, "vir10_3c_32g")]),
        (npu("910B3", memory="16Gi"), [(16384, 25, "vir05_1c_16g")]),
        (npu("910B3", memory=0), [(16384, 25, "vir05_1c_16g")]),
        (npu("910B3", memory=2000, core=26), [(32768, 50, "vir10_3c_32g")]),
        (npu("910B3", core=25), [(16384, 25, "vir05_1c_16g")]),
        (npu("910B3", memory=2000, core=51), [(65536, 100, None)]),
        (npu("910B3", core=0), [(65536, 100, None)]),
        (npu("910B3", 2, memory=40000), [(65536, 100, None)] * 2),
        (npu("910A", memory=4000), [(4096, 12, "vir04")]),
        (npu("910B2", memory=1), [(16384, 25, "vir06_1c_16g")]),
        (npu("910B4-1", memory=9000), [(16384, 25, "vir05_1c_16g")]),
        (npu("910B4", memory=9000), [(16384, 50, "vir10_3c_16g")]),
        (npu("310P", memory=1024), [(3072, 12, "vir01")]),
        (npu("310P", core=13), [(6144, 25, "vir02")]),
        (npu("310P", memory=20000), [(21527, 100, None)]),
        (npu("910C", memory=16384), [(16384, 25, "vir05_1c_16g")]),
        (npu("910C", 4), [(65536, 100, None)] * 4),
        (gpu(), [(24576, 100, None)]),
        (gpu(2, mem="3k"), [(3000, 0, None)] * 2),
        (gpu(mem="16Gi", cores=30), [(16384, 30, None)]),
        (gpu(cores=30), [(24576, 30, None)]),
        (gpu(percentage=33), [(8110, 0, None)]),
        (gpu(percentage=100), [(24576, 100, None)]),
        (gpu(mem=0), [(24576, 0, None)]),
        (gpu(None, mem=3000), [(3000, 0, None)]),
        (gpu(mem=3000, priority=1), [(3000, 0, None)]),
    ],
)
def test_requests_round_without_remark(limits, expected):
    result = planned(pod(limits))
    assert (slices(result), result["warnings"]) == (expected, [])


@pytest.mark.parametrize(
    ("limits", "expected", "warning"),
    [
        (
            {"huawei.com/ascend910": 1, "huawei.com/ascend910-memory": 2000},
            [(16384, 25, "vir05_1c_16g")],
            "read huawei.com/ascend910 as",
        ),
        (npu("310") | npu("310P", None, memory=1024), [(3072, 12, "vir01")], "as huawei.com/Ascend310P"),
        (npu("310P") | {"huawe.com/Ascend310P-memory": 1024}, [(3072, 12, "vir01")], "read huawe.com/"),
        (npu("310P", None, memory=1024), [(3072, 12, "vir01")], "one chip is assumed"),
        (npu("310P", memory=24576), [(21527, 100, None)], "21527 are usable"),
        (npu("910A", memory=2184), [(2048, 6, "vir02")], "really has 2048"),
        (npu("910A", memory=17476), [(16384, 50, "vir16")], "really has 16384"),
        (npu("910C"), [(65536, 100, None)] * 2, "come in pairs"),
        (gpu(mem=3000, percentage=50), [(3000, 0, None)], "wins over"),
        (gpu(mem=3000, cores=150), [(3000, 100, None)], "150 counts as 100"),
        (gpu(mem="16G"), [(15259, 0, None)], "as 15259 MiB"),
        (gpu(mem=3000, priority=0), [(3000, 0, None)], "not paused"),
    ],
)
def test_requests_that_work_with_a_warning(limits, expected, warning):
    result = planned(pod(limits))
    assert slices(result) == expected
    assert warning in result["warnings"][0]


def variable(name, value):
    return pod(containers=[container("main", gpu(), env=[{"name": name, "value": value}])])


@pytest.mark.parametrize(
    ("manifest", "reason"),
    [
        (
            pod(npu("910", 2, memory=2000)),
            'container "main": huawei.com/Ascend910-memory needs huawei.com/Ascend910: 1, not 2',
        ),
        (pod(npu("910B3", 2, core=25)), "Ascend910B3-core needs"),
        (pod(npu("310P", memory=24577)), "one Ascend310P has 24576"),
        (pod(npu("910B3", core=101)), "from 0 to 100"),
        (pod(npu("910C", 3)), "come in pairs"),
        (pod(npu("310")), "huawei.com/Ascend310 is not a resource"),
        (pod(npu("910B3") | npu("310P")), "one kind of Ascend chip"),
        (pod(npu("910B3") | npu("910", 2)), "differ"),
        (pod({"nvidia.com/gpumemory": 1}), "Did you mean nvidia.com/gpumem?"),
        (pod({"nvidia.com/mig-1g.5gb": 1}), "nvidia.com/mig-1g.5gb: Aliquot makes MIG instances by size"),
        (pod({"nvidia.com/gpu.shared": 1}), "nvidia.com/gpu.shared: MPS"),
        (pod(gpu(0.5)), "not a whole number"),
        (pod(gpu(-1)), "negative"),
        (pod(gpu(0, mem=3000)), "nvidia.com/gpu is 0"),
        (pod(gpu(percentage=101)), "from 0 to 100"),
        (pod(gpu(None, priority=1)), "needs nvidia.com/gpu"),
        (pod(resources={"limits": gpu()}), "set on the whole pod"),
        (pod(containers=[{"name": "a", "resources": {"limits": gpu(), "requests": gpu(2)}}]), "limit and request"),
        (pod(gpu(), annotations={"nvidia.com/vgpu-mode": "mps"}), "vgpu-mode: mps"),
        (pod(npu("910B3"), annotations={"huawei.com/vnpu-mode": "enpu"}), "Write hami-core for a soft slice"),
        (pod(gpu(), annotations={"nvidia.com/numa-bind": "maybe"}), "numa-bind"),
        (pod(gpu(), annotations={"hami.io/gpu-scheduler-policy": "tight"}), "'tight' is not a policy"),
        (pod(gpu(), annotations={"hami.io/device-scoring-weights": "slot=0,core=0,memory=0"}), "not all 0"),
        (pod(gpu(), annotations={"hami.io/device-cordon": "x"}), "belongs on a node"),
        (pod(gpu(), annotations={"hami.io/use-MLU-uuid": "x"}), "names no known chip"),
        (pod(gpu(), labels={"hami.io/webhook": "ignore"}), "hami.io/webhook"),
        (pod(gpu(), nodeName="n-0"), "nodeName"),
        (pod(gpu(), schedulerName="yunikorn"), "schedulerName yunikorn"),
        (pod(initContainers=[container("i", gpu(), securityContext={"privileged": True})]), '"i" is privileged'),
        (variable("ASCEND_RUNTIME_OPTIONS", "NODRV,VIRTUAL"), "ASCEND_RUNTIME_OPTIONS"),
        (pod(containers=[container("main", envFrom=[{"prefix": " "}])]), "envFrom prefix"),
        (variable("MOUNT_BY_RUNTIME_FOR_DP", ""), "MOUNT_BY_RUNTIME_FOR_DP"),
    ],
)
def test_refusals_by_name(manifest, reason):
    result = planned(manifest)
    assert (result["status"], result["node"], result["containers"]) == ("refused", None, [])
    assert reason in result["reason"]


@pytest.mark.parametrize("limits", [None, {"cpu": 1}, gpu(0), npu("910B3", 0), {"nvidia.com/hostdev": 1}])
def test_a_pod_that_asks_for_none_of_our_devices_is_skipped(limits):
    assert planned(pod(limits, nodeName="anywhere"))["status"] == "skipped"


def test_no_count_is_implied_when_the_default_is_zero():
    [result] = plan([pod(gpu(None, mem=1))], node(a10()), config=config_from({"nvidia": {"defaultGPUNum": 0}}))
    assert "Say how many GPUs" in result["reason"]


def test_a_misspelt_annotation_is_pointed_out():
    [warning] = planned(pod(gpu(), annotations={"nvidia.com/use-gputypes": "A100"}))["warnings"]
    assert "Did you mean nvidia.com/use-gputype?" in warning


@pytest.mark.parametrize(
    ("place", "key", "meant"),
    [
        ("annotations", "Nvidia.com/use-gputype", "nvidia.com/use-gputype"),
        ("annotations", "use-gputype", "nvidia.com/use-gputype"),
        ("annotations", "hami.oi/gpu-scheduler-policy", "hami.io/gpu-scheduler-policy"),
        ("labels", "nvidia.com/use-gputype", "the annotation nvidia.com/use-gputype"),
    ],
)
def test_an_annotation_with_a_wrong_prefix_or_in_the_wrong_place_is_pointed_out(place, key, meant):
    [warning] = planned(pod(gpu(), **{place: {key: "H100", "example.org/team": "vision"}}))["warnings"]
    assert warning.endswith(f"{key} has no effect. Did you mean {meant}?")


def test_containers_that_ask_alike_each_get_their_own_slice_and_warning():
    limits = npu("910B3", None, memory=2000)
    result = planned(pod(containers=[container("first", limits), container("second", limits)]))
    assert [each["devices"][0]["memory_mib"] for each in result["containers"]] == [16384, 16384]
    first, second = ([text for text in result["warnings"] if f'"{name}"' in text] for name in ("first", "second"))
    assert first
    assert second == [text.replace('"first"', '"second"') for text in first]
